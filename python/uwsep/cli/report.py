"""`uwsep report`."""

import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from uwsep.analysis.confidence import DEFAULT_MIN_CONFIDENCE
from uwsep.cli.output import JsonFlag, print_json, print_message
from uwsep.cli.separate import parse_numbers
from uwsep.support.errors import InputError
from uwsep.support.text import escape_control_characters
lazy from uwsep.reporting.report import create_report
lazy from uwsep.separation.files import FailedFilesWarning
lazy from uwsep.support.parallel.executors import open_dask_executor


def run_report_command(
    paths: Annotated[list[Path], typer.Argument(help="Audio files, or directories of them.")],
    out: Annotated[Path, Option("--out", "-o", help="The output directory.")] = Path("report"),
    full_scale_db: Annotated[
        list[str] | None,
        Option(help="dB re 1 µPa of a sample value of 1. Repeat RECORDER=VALUE for several."),
    ] = None,
    calibration: Annotated[
        list[str] | None, Option(help="A CSV of frequency and dB. Repeat RECORDER=CSV for several.")
    ] = None,
    peak_volts: Annotated[
        list[str] | None,
        Option(help="For a curve of sensitivities: the converter's peak voltage over the gain."),
    ] = None,
    utc_offset: Annotated[
        float | None, Option(help="UTC offset of the recorder's clock, in hours.")
    ] = None,
    time_format: Annotated[
        str | None, Option(help="The strptime format of unconventional times in file names.")
    ] = None,
    separation: Annotated[bool, Option(help="Divide the sound among sources.")] = True,
    model: Annotated[str | None, Option(help="A model file, instead of the shipped one.")] = None,
    device: Annotated[str, Option(help="The network's device: auto, cpu or cuda.")] = "auto",
    min_confidence: Annotated[
        float, Option(help="The minimum confidence of a listed event, from 0 to 1.")
    ] = DEFAULT_MIN_CONFIDENCE,
    channels: Annotated[str | None, Option(help="Zero-based channel indices: 0,2.")] = None,
    recorder_pattern: Annotated[
        str | None, Option(help="A regular expression that matches each path's recorder.")
    ] = None,
    scheduler: Annotated[str | None, Option(help="The address of a Dask scheduler.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Turn a deployment into a noise report. Running it again analyses only new files."""
    arguments: dict[str, Any] = {
        "full_scale_db": _parse_by_recorder(
            full_scale_db, "--full-scale-db", lambda text, flag: parse_numbers(text, float, flag)
        ),
        "calibration": _parse_by_recorder(calibration, "--calibration", lambda text, _: Path(text)),
        "peak_volts": _parse_by_recorder(peak_volts, "--peak-volts", _parse_number),
        "utc_offset": utc_offset,
        "time_format": time_format,
        "separation": separation,
        "model": model,
        "device": device,
        "min_confidence": min_confidence,
        "channels": parse_numbers(channels, int, "--channels"),
        "recorder_pattern": recorder_pattern,
    }
    with open_dask_executor(scheduler) as executor, warnings.catch_warnings():
        warnings.simplefilter("ignore", FailedFilesWarning)
        report = create_report(paths, out, **arguments, executor=executor)

    for error_message in report.failed.values():
        print_message(f"error: {error_message}")
    if as_json:
        print_json(vars(report) | {"failed": {str(k): v for k, v in report.failed.items()}})
    else:
        summary = (
            f"{len(report.analysed)} analysed, {len(report.skipped)} already done, "
            f"{len(report.failed)} failed. The report is {report.page}"
        )
        typer.echo(escape_control_characters(summary))
    raise typer.Exit(1 if report.failed else 0)


def _parse_by_recorder(
    texts: list[str] | None, flag: str, parse_value: Callable[[str, str], Any]
) -> Any:
    """Parse one `VALUE`, or any number of `RECORDER=VALUE` into a mapping."""
    if not texts:
        return None
    if len(texts) == 1 and ("=" not in texts[0] or Path(texts[0]).exists()):
        return parse_value(texts[0], flag)
    if not all("=" in text for text in texts):
        raise InputError(f"{flag} is repeated, so each must be RECORDER=VALUE, not {texts}")
    pairs = (text.partition("=") for text in texts)
    return {name.strip(): parse_value(value, flag) for name, _, value in pairs}


def _parse_number(text: str, flag: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise InputError(f"{flag} must be a number, not {text!r}") from None
