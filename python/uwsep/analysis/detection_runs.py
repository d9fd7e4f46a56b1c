"""A run of frames in which one track is detected: its division into events, and their measures."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from uwsep.dsp.decibels import power_to_db

_MAX_SCORED_POWER_RATIO = 100
_BAND_QUANTILES = (0.01, 0.99)
# An event's frames have positive log-odds, or log-odds within this of the run's peak.
_MAX_ACTIVITY_DROP = 1.5


class DetectedFrame(NamedTuple):
    """One frame of one track in one channel."""

    frame_index: int
    power_ratio: np.ndarray
    """`(bands,)`: the track's power over that of everything else."""
    band_energy: np.ndarray
    """`(bands,)`: the track's power, where it is prominent."""
    activity: float
    """The separator's log-odds, or infinity if it has none."""


@dataclass
class DetectionRun:
    """Frames in time order, which may have gaps."""

    frames: list[DetectedFrame] = field(default_factory=list)

    @property
    def first_frame(self) -> int:
        """The index of the first frame."""
        return self.frames[0].frame_index

    @property
    def last_frame(self) -> int:
        """The index of the last frame."""
        return self.frames[-1].frame_index

    @property
    def peak_activity(self) -> float:
        """The highest log-odds."""
        return max(frame.activity for frame in self.frames)

    def split_at_dips(self, max_gap_frames: float) -> list[DetectionRun]:
        """Drop the frames of low activity, so that successive calls get an event each."""
        threshold = min(self.peak_activity - _MAX_ACTIVITY_DROP, 0)
        parts: list[DetectionRun] = []
        for frame in self.frames:
            if frame.activity >= threshold:
                if not parts or frame.frame_index - parts[-1].last_frame - 1 > max_gap_frames:
                    parts.append(DetectionRun())
                parts[-1].frames.append(frame)
        return parts

    def compute_score(self) -> float:
        """Return the positive power ratios in dB, summed over bands and frames."""
        ratios = np.array([frame.power_ratio for frame in self.frames], float)
        return float(power_to_db(ratios.clip(1, _MAX_SCORED_POWER_RATIO)).sum())

    def find_band_range(self) -> tuple[int, int]:
        """Return the first and the last of the bands that hold nearly all of the energy."""
        energy = np.sum([frame.band_energy for frame in self.frames], axis=0, dtype=float).cumsum()
        first, last = np.searchsorted(energy, np.multiply(_BAND_QUANTILES, energy[-1])).tolist()
        return first, last
