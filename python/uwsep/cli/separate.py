"""`uwsep separate`."""

import json
import warnings
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from uwsep.analysis.confidence import DEFAULT_MIN_CONFIDENCE
from uwsep.cli.output import JsonFlag, print_json, print_message
from uwsep.cli.user_code import import_user_method
from uwsep.separation.table import METHODS
from uwsep.support.errors import InputError
from uwsep.support.text import escape_control_characters, split_comma_list
lazy from uwsep.channel.water import BubblyWater
lazy from uwsep.cli.separate_pipe import run_pipe_command
lazy from uwsep.separation.files import FailedFilesWarning, separate_files
lazy from uwsep.support.parallel.executors import open_dask_executor

_METHOD_HELP = f"auto, {', '.join(METHODS)}."


def run_separate_command(
    paths: Annotated[
        list[Path], typer.Argument(help="Audio files, directories of them, or - for a live pipe.")
    ],
    out: Annotated[Path, Option("--out", "-o", help="The output directory.")] = Path("separated"),
    method: Annotated[str, Option(help=_METHOD_HELP)] = "auto",
    n_sources: Annotated[int | None, Option(help="The number of sources.")] = None,
    model: Annotated[str | None, Option(help="A model file, instead of the shipped one.")] = None,
    positions: Annotated[Path | None, Option(help="A CSV of each hydrophone's x, y, z.")] = None,
    array: Annotated[bool, Option("--array", help="Each file is one hydrophone.")] = False,
    channels: Annotated[str | None, Option(help="Zero-based channel indices: 0,2.")] = None,
    start: Annotated[float, Option(help="The start time, in seconds.")] = 0.0,
    end: Annotated[float | None, Option(help="The end time, in seconds.")] = None,
    stems: Annotated[list[str] | None, Option(help="Tracks to write: ship,sonar.")] = None,
    remove: Annotated[list[str] | None, Option(help="Write the input minus this stem.")] = None,
    format: Annotated[str, Option(help="wav (floating point) or flac (24 bits).")] = "wav",
    tables_only: Annotated[bool, Option("--tables-only", help="Write no audio.")] = False,
    levels: Annotated[bool, Option("--levels", help="Write band levels as CSV.")] = False,
    interval: Annotated[float, Option(help="Averaging time of levels, in seconds.")] = 1.0,
    events: Annotated[bool, Option("--events", help="Write a Raven selection table.")] = False,
    min_confidence: Annotated[
        float, Option(help="List events of at least this confidence, from 0 to 1.")
    ] = DEFAULT_MIN_CONFIDENCE,
    plot: Annotated[bool, Option("--plot", help="Plot spectrograms, and any bearings.")] = False,
    full_scale_db: Annotated[
        str | None, Option(help="dB re 1 µPa of a sample value of 1; or 170,171 for two channels.")
    ] = None,
    calibration: Annotated[
        Path | None, Option(help="A CSV of frequency and dB, for levels and plots.")
    ] = None,
    peak_volts: Annotated[
        float | None,
        Option(help="For a curve of sensitivities: the converter's peak voltage over the gain."),
    ] = None,
    utc_offset: Annotated[
        float | None, Option(help="Hours by which the recorder's clock is ahead of UTC.")
    ] = None,
    time_format: Annotated[
        str | None, Option(help="strptime format of times in file names, such as %d%m%y_%H%M.")
    ] = None,
    latency: Annotated[float | None, Option(help="A pipe's maximum delay, in seconds [5].")] = None,
    start_time: Annotated[
        str | None, Option(help="The clock time at which a pipe starts: now, or ISO 8601.")
    ] = None,
    sample_rate: Annotated[int | None, Option(help="Raw PCM: the sample rate, in Hz.")] = None,
    channel_count: Annotated[int | None, Option(help="Raw PCM: the number of channels.")] = None,
    encoding: Annotated[str | None, Option(help="Raw PCM: s16le, s24le, f32le and so on.")] = None,
    spacing: Annotated[float | None, Option(help="spatial: the array aperture, in metres.")] = None,
    sound_speed: Annotated[float | None, Option(help="In metres per second [1500].")] = None,
    n_fft: Annotated[int | None, Option(help="Samples per frame, for array methods.")] = None,
    hop: Annotated[int | None, Option(help="The STFT hop, in samples.")] = None,
    window: Annotated[str | None, Option(help="spatial: the window's name.")] = None,
    features: Annotated[str | None, Option(help="spatial: polar or complex.")] = None,
    plain: Annotated[
        bool, Option("--plain", help="spatial: the paper's algorithm, unmodified.")
    ] = False,
    n_iter: Annotated[int | None, Option(help="Iterations, for the array methods.")] = None,
    noise_cluster: Annotated[
        bool, Option("--noise-cluster", help="deep-clustering: add a cluster for noise.")
    ] = False,
    soft_masks: Annotated[
        bool, Option("--soft-masks", help="deep-clustering: use soft masks, not binary ones.")
    ] = False,
    water: Annotated[
        str | None,
        Option(help="post-nonlinear: bubble parameters, as in radius=1e-4,void_fraction=1e-5."),
    ] = None,
    distances: Annotated[
        str | None, Option(help="post-nonlinear: metres to each channel, as in 10000,12000.")
    ] = None,
    option: Annotated[
        list[str] | None,
        Option(metavar="NAME=VALUE", help="Any other option of the method, as in n_components=4."),
    ] = None,
    device: Annotated[str, Option(help="The network's device: auto, cpu or cuda.")] = "auto",
    seed: Annotated[int, Option(help="The seed for random initialisation.")] = 0,
    scheduler: Annotated[str | None, Option(help="The address of a Dask scheduler.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Separate recordings into tracks. Running it again skips finished recordings."""
    arguments: dict[str, Any] = {
        "paths": paths,
        "out": out,
        "method": import_user_method(method),
        "n_sources": n_sources,
        "model": model,
        "positions": positions,
        "array": array,
        "channels": parse_numbers(channels, int, "--channels"),
        "start": start,
        "end": end,
        "stems": stems,
        "remove": remove,
        "format": format,
        "tables_only": tables_only,
        "levels": levels,
        "interval": interval,
        "events": events,
        "min_confidence": min_confidence,
        "plot": plot,
        "full_scale_db": parse_numbers(full_scale_db, float, "--full-scale-db"),
        "calibration": calibration,
        "peak_volts": peak_volts,
        "utc_offset": utc_offset,
        "time_format": time_format,
        "device": device,
        "seed": seed,
        # Method-specific options are None when absent, since other methods reject them.
        "spacing": spacing,
        "sound_speed": sound_speed,
        "n_fft": n_fft,
        "hop": hop,
        "window": window,
        "features": features,
        "plain": plain or None,
        "n_iter": n_iter,
        "noise_cluster": noise_cluster or None,
        "soft_masks": soft_masks or None,
        "water": None if water is None else _parse_water(water),
        "distances": parse_numbers(distances, float, "--distances"),
    }
    stream_arguments = {
        "latency": latency,
        "start_time": start_time,
        "sample_rate": sample_rate,
        "channel_count": channel_count,
        "encoding": encoding,
    }
    if Path("-") in paths:
        run_pipe_command(
            arguments | {"option": option, "scheduler": scheduler},
            stream_arguments,
            as_json=as_json,
        )
    for name, value in stream_arguments.items():
        if value is not None:
            raise InputError(f"--{name.replace('_', '-')} applies only to a pipe, given as -")
    arguments |= dict(_parse_method_option(text, arguments) for text in option or ())
    with open_dask_executor(scheduler) as executor, warnings.catch_warnings():
        warnings.simplefilter("ignore", FailedFilesWarning)
        batch = separate_files(**arguments, executor=executor)

    for error_message in batch.failed.values():
        print_message(f"error: {error_message}")
    if as_json:
        print_json(
            {
                status: {str(path): str(value) for path, value in outcomes.items()}
                for status, outcomes in vars(batch).items()
            }
        )
    elif directories := [*batch.separated.values(), *batch.skipped.values()]:
        summary = (
            f"{len(batch.separated)} separated, {len(batch.skipped)} already done, "
            f"{len(batch.failed)} failed. "
            f"Results are in {directories[0] if len(directories) == 1 else out}"
        )
        typer.echo(escape_control_characters(summary))
    raise typer.Exit(1 if batch.failed else 0)


def _parse_method_option(text: str, flag_names: Collection[str]) -> tuple[str, Any]:
    """Parse `NAME=VALUE`. `VALUE` is decoded as JSON if possible, and is otherwise a string."""
    name, separator, value = (part.strip() for part in text.partition("="))
    name = name.replace("-", "_")
    if name in flag_names:
        raise InputError(f"{name} has a dedicated flag: use --{name.replace('_', '-')}")
    if not separator or name in ("executor", "show_progress"):
        raise InputError(f"--option must set a method's option, as in n_components=4, not {text!r}")
    try:
        return name, json.loads(value)
    except ValueError:
        return name, value


def _parse_water(text: str) -> BubblyWater:
    try:
        pairs = (item.split("=") for item in split_comma_list(text) if item)
        return BubblyWater(**{name.strip(): float(value) for name, value in pairs})
    except (TypeError, ValueError) as error:
        raise InputError(f"--water must be like radius=1e-4,void_fraction=1e-5: {error}") from None


def parse_numbers[NumberT](
    text: str | None, parse_number: Callable[[str], NumberT], flag: str
) -> list[NumberT] | None:
    try:
        return None if text is None else [parse_number(item) for item in split_comma_list(text)]
    except ValueError:
        raise InputError(f"{flag} must be comma-separated numbers, not {text!r}") from None
