"""`uwsep evaluate`."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option
lazy import numpy as np

import uwsep
from uwsep.cli.output import JsonFlag, print_json, print_table
from uwsep.cli.user_code import import_user_method
from uwsep.separation.table import METHODS
from uwsep.support.errors import InputError
from uwsep.support.text import split_comma_list
lazy from uwsep.evaluation.candidates import get_option_names
lazy from uwsep.evaluation.comparison import format_estimate, validate_table_path
lazy from uwsep.evaluation.model_scores import ModelScores

_COLUMN_TITLES = {
    "similarity": "similarity",
    "si_sdr": "SI-SDR, dB",
    "si_sdr_improvement": "SI-SDR gain, dB",
    "sdr": "SDR, dB",
    "psr": "PSR",
    "sir_m_db": "SIR_M, dB",
    "pearson": "Pearson",
    "bss_sdr": "BSS SDR, dB",
    "bss_sir": "BSS SIR, dB",
    "bss_sar": "BSS SAR, dB",
}
_TRACKS_HELP = "A directory, a file with one track per channel, or one file per repetition."


def run_evaluate_command(
    models: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[MODEL]...",
            help="Model files, run directories, shipped models' names, or FILE.py:FUNCTION.",
        ),
    ] = None,
    data: Annotated[
        Path | None,
        Option(help="A dataset, its WAV export, or recordings with a subdirectory for each kind."),
    ] = None,
    split: Annotated[str | None, Option(help="train, validation or test (the default).")] = None,
    count: Annotated[
        int | None, Option(help="The mixture count: by default a split, or 100 for recordings.")
    ] = None,
    kinds: Annotated[str | None, Option(help="Subdirectories to mix, as in sonar,ship.")] = None,
    n_sources: Annotated[int | None, Option(help="Sources per mixture of recordings.")] = None,
    seconds: Annotated[
        float | None, Option(help="Duration of a mixture of recordings [6].")
    ] = None,
    sample_rate: Annotated[
        float | None, Option(help="The rate at which recordings are mixed, in Hz.")
    ] = None,
    method: Annotated[
        list[str] | None,
        Option(help="A method to compare; repeatable. One that takes a model runs each MODEL."),
    ] = None,
    soft_masks: Annotated[
        bool, Option("--soft-masks", help="deep-clustering: use soft masks, not binary ones.")
    ] = False,
    noise_cluster: Annotated[
        bool, Option("--noise-cluster", help="deep-clustering: add a cluster for noise.")
    ] = False,
    device: Annotated[str | None, Option(help="auto, cpu, cuda or cuda:N.")] = None,
    seed: Annotated[int | None, Option(help="The seed for the mixing and the method.")] = None,
    out: Annotated[
        list[Path] | None,
        Option("--out", "-o", help="Write the comparison to a .csv or .json file; repeatable."),
    ] = None,
    references: Annotated[
        list[Path] | None, Option(help=f"The true sources. {_TRACKS_HELP}")
    ] = None,
    estimates: Annotated[
        list[Path] | None, Option(help=f"The tracks to score. {_TRACKS_HELP}")
    ] = None,
    mixture: Annotated[Path | None, Option(help="The input, for the SI-SDR gain.")] = None,
    bss_eval: Annotated[
        bool, Option("--bss-eval", help="Add the BSS Eval scores, which are slow to compute.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Compare each MODEL and --method on --data, or score --estimates against --references."""
    model_arguments = {
        "data": data,
        "split": split,
        "count": count,
        "kinds": split_comma_list(kinds) if kinds else None,
        "n_sources": n_sources,
        "seconds": seconds,
        "sample_rate": sample_rate,
        "soft_masks": soft_masks or None,
        "noise_cluster": noise_cluster or None,
        "device": device,
        "seed": seed,
    }
    model_arguments = {name: value for name, value in model_arguments.items() if value is not None}
    if (models or method) and data and not (references or estimates or mixture or bss_eval):
        _print_comparison(
            _list_candidates(models or [], method or []), model_arguments, out or [], as_json
        )
    elif references and estimates and not (model_arguments or models or method or out):
        _print_track_scores(references, estimates, mixture, bss_eval, as_json)
    else:
        raise InputError(
            "pass either a MODEL or --method with --data, or --references and --estimates, "
            "with no options of the other form"
        )


def _list_candidates(models: list[str], methods: list[str]) -> dict[str, Any]:
    """Return the `models` argument of `compare_models`."""
    methods = [name for name in methods if name != "auto" or not models]
    model_methods = [
        name for name in methods if models and name in METHODS and "model" in get_option_names(name)
    ]
    candidates = {}
    for model in models:
        for name in model_methods or ["auto"]:
            label = f"{model} ({name})" if len(model_methods) > 1 else model
            candidates[label] = {"model": import_user_method(model), "method": name}
    for name in methods:
        if name not in model_methods:
            candidates[name] = {"method": import_user_method(name)}
    return candidates


def _print_comparison(
    candidates: dict[str, Any], arguments: dict[str, Any], output_paths: list[Path], as_json: bool
) -> None:
    output_paths = [validate_table_path(path) for path in output_paths]
    comparison = uwsep.compare_models(candidates, **arguments, show_progress=True)
    single_scores = next(iter(comparison.values())) if len(candidates) == 1 else None
    if as_json:
        print_json((single_scores.summary() if single_scores else {}) | comparison.summary())
    else:
        if single_scores:
            _print_source_scores(single_scores)
        typer.echo(comparison)
    for path in output_paths:
        comparison.save(path)


def _print_source_scores(scores: ModelScores) -> None:
    def format_score(key: str, name: str | None) -> str:
        precision = ".1f" if _COLUMN_TITLES[key].endswith("dB") else ".3f"
        return format_estimate(scores.mean(key, name), scores.interval(key, name), precision)

    # The table must fit a terminal, so some metrics appear only with --json.
    omitted_keys = ("sdr", "pearson") if "psr" in scores else ()
    keys = [key for key in _COLUMN_TITLES if key in scores and key not in omitted_keys]
    rows = (
        [name or "all", *(format_score(key, name) for key in keys)]
        for name in (*scores.names, None)
    )
    print_table(["source", *(_COLUMN_TITLES[key] for key in keys)], rows)
    typer.echo()


def _print_track_scores(
    references: list[Path],
    estimates: list[Path],
    mixture: Path | None,
    include_bss_eval: bool,
    as_json: bool,
) -> None:
    scores = uwsep.evaluate(references, estimates, mixture=mixture)
    keys = [key for key in scores if include_bss_eval or not key.startswith("bss_")]
    if as_json:
        values = {key: scores[key].tolist() for key in ("assignment", *keys)}
        examples = {"examples": scores.examples} if scores.examples else {}
        print_json({"names": scores.names, **examples, **values})
        return
    keys = [key for key in _COLUMN_TITLES if key in keys]
    example_count = len(scores.examples) or 1
    columns = [np.reshape(scores[key], (example_count, -1)) for key in keys]
    estimate_numbers = scores.assignment.reshape(example_count, -1) + 1
    rows = (
        [
            f"{example}/{name}" if example else name,
            estimate_numbers[example_index, index] or "none",
            *(_format_track_score(column[example_index, index]) for column in columns),
        ]
        for example_index, example in enumerate(scores.examples or [""])
        for index, name in enumerate(scores.names)
    )
    print_table(["reference", "estimate no.", *(_COLUMN_TITLES[key] for key in keys)], rows)


def _format_track_score(score: float) -> float | str:
    return "undefined" if np.isnan(score) else float(score)
