"""Scoring a model on many mixtures, with confidence intervals."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from uwsep.datasets.dataset import Dataset
from uwsep.datasets.mixtures import Trial
from uwsep.dsp.decibels import power_to_db
from uwsep.evaluation.candidates import Candidate
from uwsep.evaluation.scores import evaluate
from uwsep.evaluation.trials import TrialRequest
from uwsep.support.errors import InputError
from uwsep.support.progress import show_progress_bar

METRICS = ("similarity", "si_sdr", "si_sdr_improvement", "psr", "sdr", "mse", "rho", "pearson")
MAX_SCORE_DB = 100
"""Scores in dB are clipped to ± this, since a silent or perfect track's ∓∞ has no finite mean."""
_DECIBEL_METRICS = ("si_sdr", "si_sdr_improvement", "sdr", "sir_m_db")
_BOOTSTRAP_RESAMPLE_COUNT = 2000

type ScoreRow = tuple[int, str, dict[str, float]]
"""A mixture's index, a source's name and its scores."""


class ModelScores(Mapping[str, np.ndarray]):
    """Each metric by name, as its mean for each source in `names`.

    The metrics are those of `Scores`, except BSS Eval's. `sir_m_db` is SIR_M in dB. Scores in dB
    are clipped to ±100.

    Attributes:
        names: The kinds of source.
        count: The number of scored mixtures.
        rows: For each source of each mixture: the mixture's index, the name and the scores.
    """

    def __init__(self, rows: Sequence[ScoreRow]) -> None:
        if not rows:
            raise InputError("there is nothing to score: data has no example that is not silent")
        self.rows = rows
        self.names = tuple(dict.fromkeys(name for _, name, _ in rows))
        self.count = len({mixture_index for mixture_index, _, _ in rows})

    def __getitem__(self, measure: str) -> np.ndarray:
        return np.array([self.mean(measure, name) for name in self.names])

    def __iter__(self) -> Iterator[str]:
        return iter(self.rows[0][2])

    def __len__(self) -> int:
        return len(self.rows[0][2])

    def __repr__(self) -> str:
        lines = (f"  {key}: {np.array2string(means, precision=3)}" for key, means in self.items())
        return "\n".join(
            [f"Mean scores on {self.count} mixtures of {', '.join(self.names)}", *lines]
        )

    def mean(self, measure: str, name: str | None = None) -> float:
        """Return the mean of `measure` for the source `name`, or by default for all sources."""
        return float(self.compute_mixture_means(measure, name).mean())

    def interval(self, measure: str, name: str | None = None) -> tuple[float, float]:
        """Return the 95% confidence interval of `mean`, by a percentile bootstrap over mixtures.

        It covers the sampling variance of the mixtures, but not that of the source recordings.
        """
        return compute_interval(self.compute_mixture_means(measure, name))

    def summary(self) -> dict[str, Any]:
        """Return every mean and confidence interval as JSON-serialisable values."""

        def summarise_source(name: str | None) -> dict[str, Any]:
            return {
                key: {"mean": self.mean(key, name), "interval": list(self.interval(key, name))}
                for key in self
            }

        sources = {name: summarise_source(name) for name in self.names}
        return {"mixtures": self.count, "sources": sources, "all": summarise_source(None)}

    def compute_mixture_means(self, metric: str, name: str | None = None) -> np.ndarray:
        """Return each mixture's mean of `metric`, for the source `name` or for all sources."""
        if name not in (None, *self.names):
            raise KeyError(f"there is no source {name!r} among {', '.join(self.names)}")
        selected_rows = [
            (mixture_index, scores[metric])
            for mixture_index, source_name, scores in self.rows
            if name in (None, source_name)
        ]
        _, groups = np.unique([index for index, _ in selected_rows], return_inverse=True)
        return np.bincount(groups, [score for _, score in selected_rows]) / np.bincount(groups)


def compute_interval(values: np.ndarray) -> tuple[float, float]:
    """Return the 95% percentile bootstrap interval of the mean, or NaN for a single value."""
    if len(values) < 2:
        return np.nan, np.nan
    rng = np.random.default_rng(0)
    bootstrap_means = [
        values[rng.integers(0, len(values), len(values))].mean()
        for _ in range(_BOOTSTRAP_RESAMPLE_COUNT)
    ]
    lower_bound, upper_bound = np.quantile(bootstrap_means, [0.025, 0.975])
    return float(lower_bound), float(upper_bound)


def evaluate_model(
    model: Any,
    data: str | os.PathLike[str] | Dataset,
    *,
    split: str | None = None,
    count: int | None = None,
    kinds: Sequence[str] = (),
    n_sources: int | None = None,
    seconds: float = 6.0,
    sample_rate: float | None = None,
    device: str = "auto",
    seed: int = 0,
    show_progress: bool = False,
    **options: Any,
) -> ModelScores:
    """Separate many mixtures with a model, and score the results.

    Args:
        model: A model file, a run directory, a shipped model's name or a loaded model; a built-in
            method's name; a function `(mixture, sample_rate) -> sources`; or a `torch.nn.Module`.
        data: A dataset from `simulate`, its export as WAV files, or a directory of recordings,
            which are mixed at equal peak amplitudes.
        split: `"train"`, `"validation"` or `"test"`. By default the test split, or the split that
            a loaded dataset was opened with.
        count: The number of mixtures: by default a dataset's entire split, or 100 for recordings.
        kinds: The subdirectories of recordings to mix. By default those that the model was
            trained on, or else all.
        n_sources: The number of sources in each mixture of recordings. By default one per kind.
        seconds: The duration of each mixture of recordings.
        sample_rate: The rate at which recordings are mixed, in Hz. By default the model's, or else
            the median of the recordings'.
        device: The network's device.
        seed: The random seed for the mixing and the method.
        show_progress: Whether to show a progress bar on stderr.
        **options: Options of `separate`, such as `method` or `soft_masks`.

    Examples:
        >>> import tempfile, uwsep
        >>> with tempfile.TemporaryDirectory() as data:
        ...     _ = uwsep.simulate("three-chirps", data, count=10)
        ...     scores = uwsep.evaluate_model("stems", data, method="deep-clustering")
        >>> scores.count, scores["similarity"].shape
        (2, (3,))
    """
    candidate = Candidate(model, {"device": device, "seed": seed, **options})
    request = TrialRequest(data, split, count, kinds, n_sources, seconds, sample_rate, seed)
    count, trials = request.open_trials([candidate])
    rows = []
    with show_progress_bar("Scoring", count, show=show_progress) as advance_progress:
        for mixture_index, trial in enumerate(trials):
            rows += score_result(trial, candidate.separate_trial(trial), mixture_index)
            advance_progress(1)
    return ModelScores(rows)


def score_trials(network: Any, trials: Iterable[Trial], **options: Any) -> ModelScores:
    """Score `network` on each of `trials`. `options` are passed to `separate`."""
    separate_trial = Candidate(network, options).separate_trial
    return ModelScores(
        [*score_result(trial, separate_trial(trial), index) for index, trial in enumerate(trials)]
    )


def score_result(trial: Trial, result: Any, mixture_index: int) -> list[ScoreRow]:
    """Return a row for each non-silent source of `trial`, given its separation `result`."""
    active_indices = np.flatnonzero(trial.sources.any(axis=1))
    if not len(active_indices):
        return []
    names = [trial.names[index] for index in active_indices]
    references = {
        name if names.count(name) == 1 else f"{name} {index}": trial.sources[index]
        for name, index in zip(names, active_indices, strict=True)
    }
    scores = evaluate(references, result, mixture=trial.mixture[0])
    metrics = {key: scores[key] for key in METRICS if key in scores}
    if "sir_m" in scores:
        with np.errstate(divide="ignore"):
            metrics["sir_m_db"] = power_to_db(scores["sir_m"])
    for key in metrics.keys() & _DECIBEL_METRICS:
        metrics[key] = metrics[key].clip(-MAX_SCORE_DB, MAX_SCORE_DB)
    return [
        (mixture_index, name, {key: float(values[index]) for key, values in metrics.items()})
        for index, name in enumerate(names)
    ]
