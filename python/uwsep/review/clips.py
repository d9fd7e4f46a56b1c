"""Exporting accepted events as audio clips with spectrogram images."""

import csv
import re
import warnings
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from uwsep.annotations.raven import Box
from uwsep.annotations.results import read_results
from uwsep.annotations.verdicts import Verdict, read_verdicts
from uwsep.audio.reading import PathLike
from uwsep.audio.writing import write_audio
from uwsep.review.excerpts import ExcerptReader
from uwsep.review.rendering import COLORMAP, compute_spectrogram, select_view
from uwsep.support.atomic import write_atomically
from uwsep.support.errors import InputError
from uwsep.support.progress import show_progress_bar
from uwsep.support.text import escape_control_characters, escape_table_cell

_INDEX_FILE_NAME = "clips.csv"
_INDEX_COLUMNS = (
    *("clip", "label", "stem", "recording", "channel", "clip_start_s"),
    *("begin_s", "end_s", "low_hz", "high_hz", "error"),
)
_MAX_NAME_LENGTH = 50


def export_clips(
    directory: PathLike,
    output_directory: PathLike,
    *,
    recordings: PathLike | None = None,
    model: PathLike | None = None,
    show_progress: bool = True,
) -> list[Path]:
    """Write a WAV clip and a PNG image of each accepted event, and return the clips' paths.

    Clips have the recording's own samples, and are in one subdirectory per label. `clips.csv` lists
    their sources. An event whose recording can't be read is listed with its error, with a warning.

    Args:
        directory: Results that have been reviewed.
        output_directory: A new or empty directory.
        recordings: A directory to search for recordings that have moved.
        model: The model that detected the events, if the stems weren't saved and it has moved.
        show_progress: Whether to show a progress bar on stderr.
    """
    verdicts = read_verdicts(read_results(directory, recordings))
    with closing(ExcerptReader(model)) as reader:
        return write_clips(verdicts, reader, Path(output_directory).expanduser(), show_progress)


def write_clips(
    verdicts: Iterable[Verdict], reader: ExcerptReader, output_directory: Path, show_progress: bool
) -> list[Path]:
    """Export the accepted ones of `verdicts`, as `export_clips` describes."""
    accepted = [verdict for verdict in verdicts if verdict.decision == "accepted"]
    if not accepted:
        raise InputError("no event has been accepted, so there is nothing to export")
    if output_directory.exists() and (
        output_directory.is_file() or any(output_directory.iterdir())
    ):
        raise InputError(f"{output_directory} is not empty: export to a new directory")
    accepted.sort(key=lambda verdict: (verdict.recording.stored_path, verdict.box.begin_s))
    used_names: set[str] = set()
    label_directories = {
        label: _reserve_name(_make_file_name(label), used_names)
        for label in sorted({_get_label(verdict) for verdict in accepted})
    }
    rows, clip_paths = [], []
    with show_progress_bar("Exporting", len(accepted), show=show_progress) as advance_progress:
        for verdict in accepted:
            box, label, recording = verdict.box, _get_label(verdict), verdict.recording
            base_name = f"{_make_file_name(recording.paths[0].stem)}_{box.begin_s:.3f}s"
            name = _reserve_name(f"{label_directories[label]}/{base_name}", used_names) + ".wav"
            clip_start_s, message = None, ""
            try:
                clip_start_s = _write_clip(verdict, reader, output_directory / name)
                clip_paths.append(output_directory / name)
            except InputError as error:
                name, message = "", str(error)
            rows.append(
                [
                    *map(escape_table_cell, (name, label, verdict.stem, str(recording.paths[0]))),
                    *(box.channel_index, clip_start_s, box.begin_s, box.end_s),
                    *(box.low_hz, box.high_hz, escape_table_cell(message)),
                ]
            )
            advance_progress(1)
    if errors := [row[-1] for row in rows if row[-1]]:
        if not clip_paths:
            raise InputError(f"no clip could be exported: {errors[0]}")
        warnings.warn(f"{len(errors)} of {len(rows)} clips failed: {errors[0]}", stacklevel=3)
    with (
        write_atomically(output_directory / _INDEX_FILE_NAME) as path,
        path.open("w", encoding="utf-8", newline="") as file,
    ):
        csv.writer(file).writerows([_INDEX_COLUMNS, *rows])
    return clip_paths


def _get_label(verdict: Verdict) -> str:
    return verdict.label or verdict.stem or "unlabelled"


def _make_file_name(text: str) -> str:
    """Return `text` as a file name that is valid on every file system."""
    name = re.sub(r"[^\w .+-]", "_", text)[:_MAX_NAME_LENGTH].strip(". ") or "_"
    is_windows_device = re.fullmatch(r"(?i)(con|prn|aux|nul|com\d|lpt\d)(\..*)?", name)
    return f"_{name}" if is_windows_device else name


def _reserve_name(name: str, used_names: set[str]) -> str:
    """Return `name`, with a number if needed to be unique on a case-insensitive file system."""
    unique_name, number = name, 1
    while unique_name.casefold() in used_names:
        number += 1
        unique_name = f"{name}_{number}"
    used_names.add(unique_name.casefold())
    return unique_name


def _write_clip(verdict: Verdict, reader: ExcerptReader, path: Path) -> float:
    """Write the clip and its image, and return the clip's start within the recording."""
    recording, layout = verdict.recording, reader.get_layout(verdict.recording)
    view = select_view(verdict.box, layout.get_extent(verdict.box.channel_index))
    tracks = {"mixture": reader.read_mixture(recording, view)}
    if verdict.stem:
        try:
            samples = reader.read_stem(recording, view, verdict.stem)
            is_substitute = reader.get_model_warning(recording, verdict.stem)
            tracks[verdict.stem + " (from a different model)" * bool(is_substitute)] = samples
        except InputError as error:
            warnings.warn(f"an image shows only the mixture: {error}", stacklevel=2)
    write_audio(path, tracks["mixture"], layout.sample_rate)
    figure = _plot_clip(tracks, layout.sample_rate, view, verdict.box)
    title = f"{_get_label(verdict)}: {recording.paths[0].name}, channel {view.channel_index + 1}"
    figure.suptitle(escape_control_characters(title), parse_math=False, fontsize="medium")
    with write_atomically(path.with_suffix(".png")) as image_path:
        figure.savefig(image_path, format="png", pil_kwargs={"compress_level": 1})
    return round(view.begin_s * layout.sample_rate) / layout.sample_rate


def _plot_clip(tracks: dict[str, np.ndarray], sample_rate: float, view: Box, box: Box) -> Figure:
    spectrograms = [compute_spectrogram(x, sample_rate, view.high_hz) for x in tracks.values()]
    min_db, max_db = spectrograms[0].compute_colour_limits()
    figure = Figure((8, 5), dpi=100)
    margins = {"left": 0.11, "right": 0.98, "top": 0.92, "bottom": 0.1, "hspace": 0.06}
    axes = figure.subplots(len(tracks), sharex=True, squeeze=False, gridspec_kw=margins)[:, 0]
    for axis, name, spectrogram in zip(axes, tracks, spectrograms, strict=True):
        axis.imshow(
            spectrogram.levels_db,
            COLORMAP,
            vmin=min_db,
            vmax=max_db,
            aspect="auto",
            origin="lower",
            extent=(view.begin_s, view.end_s, 0, view.high_hz),
        )
        size = box.end_s - box.begin_s, min(box.high_hz, view.high_hz) - box.low_hz
        axis.add_patch(Rectangle((box.begin_s, box.low_hz), *size, fill=False, color="cyan"))
        axis.text(0.01, 0.96, name, c="white", va="top", parse_math=False, transform=axis.transAxes)
        axis.set_ylabel("Frequency (Hz)")
        axis.ticklabel_format(useOffset=False, style="plain")
    axes[-1].set_xlabel("Time in the recording (s)")
    return figure
