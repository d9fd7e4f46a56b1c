"""Comparing several methods on the same mixtures."""

import csv
import io
import itertools
import json
import math
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from uwsep.datasets.dataset import Dataset
from uwsep.datasets.mixtures import Trial
from uwsep.evaluation.baselines import apply_oracle_mask, repeat_mixture
from uwsep.evaluation.candidates import Candidate
from uwsep.evaluation.model_scores import ModelScores, ScoreRow, compute_interval, score_result
from uwsep.evaluation.trials import TrialRequest
from uwsep.support.errors import InputError
from uwsep.support.preserving import write_preserving
from uwsep.support.progress import show_progress_bar
from uwsep.support.text import escape_control_characters, escape_table_cell

_BASELINES = {"mixture": repeat_mixture, "oracle mask": apply_oracle_mask}
_CSV_METRICS = ("si_sdr", "si_sdr_improvement", "similarity", "sdr")


class Comparison(Mapping[str, ModelScores]):
    """Each method's `ModelScores` by name, then those of `"mixture"` and `"oracle mask"`.

    Printing it gives the table, whose paired differences are from the first method.

    Attributes:
        count: The number of scored mixtures.
        real_time_factors: Each method's wall time, divided by the duration of the audio.
    """

    def __init__(self, scores: dict[str, ModelScores], real_time_factors: dict[str, float]) -> None:
        self._scores, self.real_time_factors = scores, real_time_factors
        self._first_name = next(iter(scores))
        self.count = scores[self._first_name].count

    def __getitem__(self, name: str) -> ModelScores:
        return self._scores[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._scores)

    def __len__(self) -> int:
        return len(self._scores)

    def __repr__(self) -> str:
        header = ["method", "SI-SDR, dB", "SI-SDR gain, dB", "similarity"]
        rows = [[*header, "paired difference, dB", "real-time factor"]]
        for name, scores in self.items():
            cells = [
                format_estimate(scores.mean(metric), scores.interval(metric), precision)
                for metric, precision in zip(_CSV_METRICS, (".1f", ".1f", ".3f"), strict=False)
            ]
            difference = format_estimate(*self.compute_difference(name, self._first_name), "+.1f")
            factor = self.real_time_factors.get(name)
            cells += ["" if name == self._first_name else difference]
            rows.append([name, *cells, "" if factor is None else f"{factor:.2g}"])
        rows = [list(map(escape_control_characters, row)) for row in rows]
        name_width, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
        lines = [
            "  ".join(
                [name.ljust(name_width), *map(str.rjust, cells, widths, strict=True)]
            ).rstrip()
            for name, *cells in rows
        ]
        return "\n".join(
            [
                *lines,
                f"Means over {self.count} mixtures, with 95% confidence intervals. "
                f"Differences are in SI-SDR, from {rows[1][0]}.",
            ]
        )

    def compute_difference(
        self, name: str, other_name: str, metric: str = "si_sdr"
    ) -> tuple[float, tuple[float, float]]:
        """Return the mean of `name` minus `other_name` on each mixture, and its 95% interval."""
        scores, other_scores = (self[x].compute_mixture_means(metric) for x in (name, other_name))
        return float((scores - other_scores).mean()), compute_interval(scores - other_scores)

    def summary(self) -> dict[str, Any]:
        """Return each method's scores, real-time factor and SI-SDR difference from every other."""
        methods = {}
        for name, scores in self.items():
            differences = {x: self.compute_difference(name, x) for x in self if x != name}
            methods[name] = {
                **scores.summary(),
                "real_time_factor": self.real_time_factors.get(name),
                "si_sdr_differences": {
                    other_name: {"mean": mean, "interval": list(interval)}
                    for other_name, (mean, interval) in differences.items()
                },
            }
        return {"mixtures": self.count, "methods": methods}

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the table to a `.csv` file, or `summary` to a `.json` file.

        A different file of that name is moved to `superseded/`.
        """
        path = validate_table_path(path)
        if path.suffix.lower() == ".csv":
            text = self._format_csv()
        else:
            # Strict JSON has no NaN, which is the interval of a single mixture.
            summary = json.loads(json.dumps(self.summary()), parse_constant=lambda _: None)
            text = json.dumps(summary, indent=2) + "\n"
        with write_preserving(path) as temporary_path:
            temporary_path.write_text(text, encoding="utf-8", newline="")

    def _format_csv(self) -> str:
        writer = csv.writer(text := io.StringIO())
        estimate_columns = [
            f"{metric}{suffix}"
            for metric in (*_CSV_METRICS, "si_sdr_difference")
            for suffix in ("", "_lower", "_upper")
        ]
        writer.writerow(["method", "mixtures", *estimate_columns, "real_time_factor"])
        for name, scores in self.items():
            estimates = [(scores.mean(metric), scores.interval(metric)) for metric in _CSV_METRICS]
            estimates.append(self.compute_difference(name, self._first_name))
            values = [value for mean, interval in estimates for value in (mean, *interval)]
            values.append(self.real_time_factors.get(name, math.nan))
            cells = ["" if math.isnan(value) else f"{value:.6g}" for value in values]
            writer.writerow([escape_table_cell(name), self.count, *cells])
        return text.getvalue()


def compare_models(
    models: Sequence[Any] | Mapping[str, Any],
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
) -> Comparison:
    """Score several methods on the same mixtures, beside the mixture and the oracle mask.

    The other arguments are those of `evaluate_model`. Each of `options` goes to the methods that
    take it.

    Args:
        models: A list of anything that `evaluate_model` takes, or a mapping from row names to
            them. An item may also be a dict of arguments of `separate`, such as
            `{"method": "auxiva", "n_iter": 10}`.

    Examples:
        >>> import tempfile, uwsep
        >>> with tempfile.TemporaryDirectory() as data:
        ...     _ = uwsep.simulate("three-chirps", data, count=10)
        ...     comparison = uwsep.compare_models(["spatial"], data)
        >>> list(comparison), comparison.compute_difference("spatial", "mixture")[0] > 10
        (['spatial', 'mixture', 'oracle mask'], True)
    """
    candidates = _create_candidates(models, {"device": device, "seed": seed}, options)
    request = TrialRequest(data, split, count, kinds, n_sources, seconds, sample_rate, seed)
    count, trials = request.open_trials(list(candidates.values()))
    rows: dict[str, list[ScoreRow]] = {name: [] for name in (*candidates, *_BASELINES)}
    elapsed_s, duration_s = dict.fromkeys(candidates, 0.0), 0.0
    with show_progress_bar("Scoring", count, show=show_progress) as advance_progress:
        for index, trial in enumerate(trials):
            duration_s += trial.mixture.shape[1] / trial.sample_rate
            for name, candidate in candidates.items():
                new_rows, trial_elapsed_s = _score_and_time(name, candidate, trial, index)
                rows[name] += new_rows
                elapsed_s[name] += trial_elapsed_s
            for name, estimate_sources in _BASELINES.items():
                rows[name] += score_result(trial, estimate_sources(trial), index)
            advance_progress(1)
    scores = {name: ModelScores(method_rows) for name, method_rows in rows.items()}
    return Comparison(scores, {name: total_s / duration_s for name, total_s in elapsed_s.items()})


def format_estimate(mean: float, interval: tuple[float, float], precision: str) -> str:
    """Return `mean (lower, upper)`, or only the mean if the interval is NaN."""
    bounds = ", ".join(f"{bound:{precision}}" for bound in interval)
    return f"{mean:{precision}}" + ("" if math.isnan(interval[0]) else f" ({bounds})")


def validate_table_path(path: str | os.PathLike[str]) -> Path:
    """Return `path`, if `Comparison.save` can write it."""
    path = Path(path).expanduser()
    if path.suffix.lower() not in (".csv", ".json") or path.is_dir():
        raise InputError(f"can't write the table to {path}: name a .csv or a .json file")
    return path


def _score_and_time(
    name: str, candidate: Candidate, trial: Trial, index: int
) -> tuple[list[ScoreRow], float]:
    try:
        if index == 0:  # Imports and other one-time costs are not part of the real-time factor.
            candidate.separate_trial(trial)
        start_time = time.perf_counter()
        result = candidate.separate_trial(trial)
        elapsed_s = time.perf_counter() - start_time
        return score_result(trial, result, index), elapsed_s
    except InputError as error:
        raise InputError(f"can't score {name} on mixture {index}: {error}") from error


def _create_candidates(
    models: Any, common_options: dict[str, Any], options: dict[str, Any]
) -> dict[str, Candidate]:
    if isinstance(models, Mapping):
        named_models = [(str(name), model) for name, model in models.items()]
    else:
        models = models if isinstance(models, list | tuple) else [models]
        named_models = [(_describe_model(model), model) for model in models]
    if not named_models:
        raise InputError("models is empty: pass a model, a method's name or a function")
    candidates: dict[str, Candidate] = {}
    for name, model in named_models:
        arguments = dict(model) if isinstance(model, Mapping) else {"model": model}
        candidate = Candidate(arguments.pop("model", None), common_options | arguments)
        shared_options = {key: options[key] for key in options.keys() & candidate.option_names}
        candidate.options = shared_options | candidate.options
        unique_names = itertools.chain([name], (f"{name} ({n})" for n in itertools.count(2)))
        candidates[next(x for x in unique_names if x not in (*candidates, *_BASELINES))] = candidate
    for option_name in options:
        if not any(option_name in candidate.option_names for candidate in candidates.values()):
            raise InputError(f"none of {', '.join(candidates)} takes {option_name}: omit it")
    return candidates


def _describe_model(model: Any) -> str:
    if isinstance(model, Mapping):
        names = [_describe_model(model[key]) for key in ("model", "method") if key in model]
        settings = [f"{k}={v}" for k, v in model.items() if k not in ("model", "method")]
        return " ".join(names + settings)
    if isinstance(model, str | os.PathLike):
        return os.fspath(model)
    return getattr(model, "__name__", type(model).__name__)
