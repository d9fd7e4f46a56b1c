"""Separate underwater sound: ships, sonar, blasts, animals and sea noise."""

lazy from uwsep.adaptation.run import adapt_model
lazy from uwsep.channel.field import pressure_field
lazy from uwsep.channel.profile import bubble_layer
lazy from uwsep.channel.propagation import back_propagate, context_samples, propagate
lazy from uwsep.channel.water import BubblyWater
lazy from uwsep.datasets.dataset import load_dataset
lazy from uwsep.dsp.clustering import k_means
lazy from uwsep.dsp.features import spatial_features
lazy from uwsep.dsp.transform import istft, stft
lazy from uwsep.evaluation.comparison import compare_models
lazy from uwsep.evaluation.model_scores import evaluate_model
lazy from uwsep.evaluation.scores import Scores, evaluate
lazy from uwsep.models.model_file import load_model
lazy from uwsep.reporting.report import create_report
lazy from uwsep.review.clips import export_clips
lazy from uwsep.review.server import review_events
lazy from uwsep.separation.files import separate_files
lazy from uwsep.separation.in_memory import separate
lazy from uwsep.separation.live.stream import separate_stream
lazy from uwsep.separation.result import Separation
lazy from uwsep.simulation.run import simulate
lazy from uwsep.support.errors import InputError
lazy from uwsep.support.parallel.thread_limits import limit_threads
lazy from uwsep.support.version import __version__
lazy from uwsep.training.run import train

__all__ = [
    "BubblyWater",
    "InputError",
    "Scores",
    "Separation",
    "__version__",
    "adapt_model",
    "back_propagate",
    "bubble_layer",
    "compare_models",
    "context_samples",
    "create_report",
    "evaluate",
    "evaluate_model",
    "export_clips",
    "istft",
    "k_means",
    "limit_threads",
    "load_dataset",
    "load_model",
    "pressure_field",
    "propagate",
    "review_events",
    "separate",
    "separate_files",
    "separate_stream",
    "simulate",
    "spatial_features",
    "stft",
    "train",
]
