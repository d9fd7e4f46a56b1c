"""Loading references and estimates from arrays, mappings, files, directories and results."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from uwsep.audio.finding import find_audio_files
from uwsep.audio.reading import is_path_input, read_audio
from uwsep.separation.result import Separation
from uwsep.separation.separator import RESIDUAL
from uwsep.support.checks import validate_samples
from uwsep.support.errors import InputError


class TrackSet(NamedTuple):
    """Tracks of equal shape."""

    audio: np.ndarray
    """`(sources, channels, samples)`, which may be a view of the caller's array."""
    names: tuple[str, ...]
    """One name per source, or empty if the sources are unnamed."""
    sample_rates: frozenset[float]
    """The distinct sample rates, which arrays don't contribute to."""


def is_plain_array(tracks: Any) -> bool:
    """Return whether `tracks` is array-like, so that only its shape says what its axes are."""
    return not (isinstance(tracks, Separation | Mapping) or is_path_input(tracks))


def load_track_set(tracks: Any, label: str) -> TrackSet:
    """Convert any input form of `evaluate` to a `TrackSet`. `label` names `tracks` in errors."""
    if isinstance(tracks, Separation):
        return _stack_tracks(tracks.sources, tracks.names, {tracks.sample_rate}, label)
    if isinstance(tracks, Mapping):
        return _load_named_tracks(list(tracks.items()), label)
    if not is_path_input(tracks):
        return _stack_tracks(tracks, (), set(), label)
    paths = [Path(path) for path in (tracks if isinstance(tracks, list | tuple) else [tracks])]
    if len(paths) == 1 and paths[0].is_dir():
        paths = _find_track_files(paths[0])
    elif len(paths) == 1:  # A single file has one source per channel.
        audio, sample_rate = read_audio(paths[0])
        names = (paths[0].stem,) if len(audio) == 1 else ()
        return _stack_tracks(audio, names, {sample_rate}, label)
    return _load_named_tracks([(path.stem, path) for path in paths], label)


def _find_track_files(directory: Path) -> list[Path]:
    audio_paths = find_audio_files(directory, recursive=False)
    track_paths = [path for path in audio_paths if path.stem not in ("mixture", RESIDUAL)]
    if not track_paths:
        raise InputError(f"{directory} contains no audio files")
    return track_paths


def _load_named_tracks(named_tracks: Sequence[tuple[str, Any]], label: str) -> TrackSet:
    tracks: list[np.ndarray] = []
    sample_rates = set()
    for name, track in named_tracks:
        if is_path_input(track):
            track, sample_rate = read_audio(track)
            sample_rates.add(sample_rate)
        tracks.append(np.atleast_2d(validate_samples(track, f"{label} {name!r}")))
        if tracks[-1].shape != tracks[0].shape:
            raise InputError(
                f"{label} {name!r} has shape {tracks[-1].shape}, and {named_tracks[0][0]!r} has "
                f"{tracks[0].shape}: they must have the same channel count and length"
            )
    return _stack_tracks(tracks, tuple(str(name) for name, _ in named_tracks), sample_rates, label)


def _stack_tracks(
    tracks: Any, names: tuple[str, ...], sample_rates: set[float], label: str
) -> TrackSet:
    audio = np.atleast_2d(validate_samples(tracks, label))
    if audio.ndim > 3 or len(audio) > max(audio.shape[-1], 8):
        raise InputError(
            f"{label} must have shape (sources, samples) or (sources, channels, samples), "
            f"with time last, not {audio.shape}"
        )
    audio = audio.reshape(len(audio), -1, audio.shape[-1])
    return TrackSet(audio, names, frozenset(sample_rates))
