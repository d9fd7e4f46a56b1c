"""Scoring a model's events table on held-out examples."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import stats

from uwsep.adaptation.annotations import Annotation
from uwsep.adaptation.examples import iterate_excerpts
from uwsep.adaptation.grids import MAX_CLIP_S
from uwsep.analysis.adapted_events import AdaptedEventDetector
from uwsep.analysis.confidence import DEFAULT_MIN_CONFIDENCE
from uwsep.analysis.event_detection import Event
from uwsep.audio.recording import ArrayRecording
from uwsep.models.stems.detector import Detector
from uwsep.models.stems.network import StemNetwork
from uwsep.separation.driver import separate_chunks
from uwsep.separation.methods.stems.method import create_separator

_MIN_CONTEXT_S = 6.0
_CONTEXT_FRAMES = 80


class HeldOutScores(NamedTuple):
    """A model's results on the held-out examples, at the default `min_confidence`."""

    missed_count: int
    """The calls that no event of their label overlaps."""
    false_count: int
    """The rejected events and background segments that an event overlaps."""
    auc: float
    """The area under the ROC curve of `Confidence`, or NaN without both kinds of example."""


def compute_confidences(
    network: StemNetwork,
    detector_sets: Sequence[Sequence[Detector]],
    examples: Sequence[Annotation],
    stems: set[str],
) -> dict[Annotation, list[float]]:
    """Return each example's highest `Confidence` under each of `detector_sets`.

    Only the events of `stems` count in a background segment.
    """
    hops_s = [detector.settings.hop_s for detectors in detector_sets for detector in detectors]
    context_s = max(_MIN_CONTEXT_S, _CONTEXT_FRAMES * max(hops_s))
    confidences = {}
    for example, samples, start_s in iterate_excerpts(examples, context_s, MAX_CLIP_S):
        sample_rate = example.source.sample_rate
        confidences[example] = [
            max(
                (x.confidence for x in events if _is_match(x, example, start_s, stems)), default=0.0
            )
            for events in detect_events(network, detector_sets, samples, sample_rate)
        ]
    return confidences


def summarise_confidences(is_call: np.ndarray, confidences: np.ndarray) -> HeldOutScores:
    """Return the scores of the `confidences` of examples, of which `is_call` are positive."""
    is_listed = confidences >= DEFAULT_MIN_CONFIDENCE
    return HeldOutScores(
        int((is_call & ~is_listed).sum()),
        int((~is_call & is_listed).sum()),
        compute_auc(confidences[is_call], confidences[~is_call]),
    )


def compute_auc(positive_scores: np.ndarray, negative_scores: np.ndarray) -> float:
    """Return the area under the ROC curve, or NaN if either class is empty."""
    if not (pair_count := len(positive_scores) * len(negative_scores)):
        return np.nan
    return float(stats.mannwhitneyu(positive_scores, negative_scores).statistic / pair_count)


def detect_events(
    network: StemNetwork,
    detector_sets: Sequence[Sequence[Detector]],
    samples: np.ndarray,
    sample_rate: float,
) -> list[list[Event]]:
    """Separate `samples` once, and return their events under each of `detector_sets`."""
    recording = ArrayRecording(samples, sample_rate)
    separator = create_separator(recording, model=network, device="cpu")
    event_detectors = [
        AdaptedEventDetector(sample_rate, separator.names, (), x) for x in detector_sets
    ]

    def receive_activity(times_s: np.ndarray, activity: np.ndarray) -> None:
        for event_detector in event_detectors:
            event_detector.add_activity(times_s, activity)

    chunks = separate_chunks(recording, separator, receive_activity=receive_activity)
    signals = np.concatenate([[chunk.input_samples, *chunk.sources] for chunk in chunks], axis=-1)
    return [x.add_chunk(signals, is_last=True) for x in event_detectors]


def _is_match(event: Event, example: Annotation, start_s: float, stems: set[str]) -> bool:
    box, sample_rate = example.box, example.source.sample_rate
    begin_s, end_s = (start_s + x / sample_rate for x in (event.start_sample, event.stop_sample))
    overlap_s = min(end_s, box.end_s) - max(begin_s, box.begin_s)
    is_in_time = overlap_s >= 0.5 * min(end_s - begin_s, example.duration_s)
    is_in_band = event.low_hz <= box.high_hz and event.high_hz >= box.low_hz
    is_same_stem = event.track_name in ({example.stem} if example.stem in stems else stems)
    is_same_label = not (event.label and example.label) or event.label == example.label
    return is_in_time and is_in_band and is_same_stem and is_same_label
