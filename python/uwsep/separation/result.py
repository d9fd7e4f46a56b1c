"""The result of a separation."""

import itertools
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
lazy from matplotlib.figure import Figure

from uwsep.audio.writing import write_audio
from uwsep.dsp.transform import Transform
from uwsep.separation.separator import RESIDUAL
from uwsep.support.errors import InputError
lazy from uwsep.plots.notebook import render_tracks_html
lazy from uwsep.plots.spectrograms import plot_tracks


class MaskGrid(NamedTuple):
    """The STFT and the sample rate that define the masks' bins and frames."""

    transform: Transform
    sample_rate: float


@dataclass(frozen=True, eq=False, repr=False)
class Separation:
    """Separated tracks, at the input's sample rate, length and level, indexed by name or integer.

    Attributes:
        names: The name of each source.
        sources: `(sources, samples)`, or `(sources, channels, samples)` for the stems of a
            recording with several channels.
        residual: The input minus the sources, so that `sources.sum(0) + residual` is the input:
            every channel of it for stems, and otherwise the reference channel, which is the first
            that is not dead. None for a method that inverts a propagation channel.
        sample_rate: In hertz.
        method: The method that ran.
        details: The method's estimates, such as each source's delays.
        masks: `(sources, bins, frames)`, if `keep_masks` was set.
        mask_grid: The STFT and the sample rate of the masks.
        input_paths: The files that were separated, if the input was not an array of samples.
    """

    names: tuple[str, ...]
    sources: np.ndarray
    residual: np.ndarray | None
    sample_rate: float
    method: str
    details: dict[str, Any] = field(default_factory=dict)
    masks: np.ndarray | None = None
    mask_grid: MaskGrid | None = None
    input_paths: tuple[Path, ...] = ()

    @property
    def bearings(self) -> np.ndarray | None:
        """Each source's bearing, in degrees clockwise from +y, if positions were given."""
        bearings = self.details.get("bearings")
        return None if bearings is None else np.array(bearings, float)

    @property
    def tracks(self) -> dict[str, np.ndarray]:
        """Each source by name, then the residual."""
        tracks = dict(zip(self.names, self.sources, strict=True))
        return tracks if self.residual is None else tracks | {RESIDUAL: self.residual}

    def plot(self) -> Figure:
        """Return the input and every track as spectrograms, on one colour scale."""
        mixture = {} if self.residual is None else {"input": self.sources.sum(0) + self.residual}
        return plot_tracks(mixture | self.tracks, self.sample_rate)

    def save(self, folder: str | os.PathLike[str]) -> list[Path]:
        """Write each track to the directory `folder` as float WAV, and return the paths.

        A different file with a track's name moves to `superseded/` in that directory.

        Raises:
            InputError: If a track would replace the input. Nothing is written.
        """
        directory = Path(os.path.expanduser(folder))  # noqa: PTH111 (`Path` rejects `~name.wav`)
        paths = [directory / f"{name}.wav" for name in self.tracks]
        for path, input_path in itertools.product(paths, self.input_paths):
            if path.exists() and input_path.exists() and path.samefile(input_path):
                raise InputError(f"{path} is the input: save the tracks in another directory")
        for path, track in zip(paths, self.tracks.values(), strict=True):
            write_audio(path, track, self.sample_rate)
        return paths

    def _repr_html_(self) -> str:
        return render_tracks_html(repr(self), self.plot(), self.tracks, self.sample_rate)

    def __getitem__(self, key: str | int) -> np.ndarray:
        if not isinstance(key, str):
            return self.sources[key]
        if key not in self.tracks:
            raise KeyError(f"there is no track {key!r}: the tracks are {', '.join(self.tracks)}")
        return self.tracks[key]

    def __len__(self) -> int:
        return len(self.names)

    def __contains__(self, name: object) -> bool:
        return name in self.tracks

    def __repr__(self) -> str:
        duration_s = self.sources.shape[-1] / self.sample_rate
        return (
            f"<Separation by {self.method}: {', '.join(self.names)}; "
            f"{duration_s:.4g} s at {self.sample_rate:,} Hz>"
        )
