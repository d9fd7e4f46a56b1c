"""Separating the band above the network's own, as if the recording were slowed down.

Slowing shortens the frames, so that they resolve the clicks of a train. The factor is the same at
every sample rate, so that a cell has one frequency, which helps to tell a porpoise from a sonar.
"""

import numpy as np

from uwsep.dsp.cell_filter import CellMasks
from uwsep.models.stems.cells import RELATIVE_POWER_FLOOR
from uwsep.models.stems.settings import MIN_ULTRASONIC_PATCHES, PATCH_SIZE, ULTRASONIC_SLOWDOWN
from uwsep.separation.methods.stems.band_edge import BOUNDARY_FRAME_COUNT
from uwsep.separation.methods.stems.estimator import MaskEstimate, MaskEstimator
from uwsep.separation.methods.stems.gaps import restore_gap_frames
from uwsep.separation.methods.stems.periodic_pings import move_periodic_pings

_CROSSOVER_START = 0.96  # as a fraction of the network's Nyquist frequency, where it ends
# Activity counts only where this fraction of a transient above the reference is ultrasonic. The
# click of a gain step or of a tone's onset has less, since its spectrum falls as 1 / f².
_MIN_ULTRASONIC_FRACTION = 0.2
_CONTEXTS_PER_SEGMENT = 2  # halves the number of calls, whose overhead matters with so few cells
_REFERENCE_START = 0.1  # as a fraction of the network's Nyquist frequency


def compute_ultrasonic_weights(n_fft: int, sample_rate: float, crossover_hz: float) -> np.ndarray:
    """Return the fraction of each STFT bin that the slowed-down pass separates."""
    frequencies = np.fft.rfftfreq(n_fft, 1 / sample_rate) / crossover_hz
    return np.interp(frequencies, [_CROSSOVER_START, 1], [0, 1]).astype(np.float32)


class UltrasonicBand:
    """Estimates the masks above `crossover_hz`, for blocks at `sample_rate`."""

    def __init__(self, estimator: MaskEstimator, sample_rate: float, crossover_hz: float) -> None:
        self._estimator, settings = estimator, estimator.model.settings
        slowed_rate = min(sample_rate / ULTRASONIC_SLOWDOWN, settings.sample_rate)
        self._cells, self._transform = estimator.model.cells.adapt_to_sample_rate(slowed_rate)
        self._weights = compute_ultrasonic_weights(self._transform.n_fft, sample_rate, crossover_hz)
        self._hop_duration_s = self._transform.hop / sample_rate
        first_cell = settings.first_ultrasonic_cell
        self._edges = self._cells.edges[first_cell:]
        patch_count = int(np.searchsorted(self._edges[::PATCH_SIZE], len(self._weights)))
        self._cell_range = slice(
            first_cell, first_cell + PATCH_SIZE * max(patch_count, MIN_ULTRASONIC_PATCHES)
        )
        crossover_bin = self._weights.argmax()
        self._crossover_index = np.searchsorted(self._edges[1:-1], crossover_bin, "right")
        reference_cell = np.searchsorted(self._cells.edges, _REFERENCE_START * crossover_bin)
        self._reference_cells = slice(reference_cell, first_cell)

    def estimate_masks(
        self, samples: np.ndarray, is_valid: np.ndarray
    ) -> tuple[CellMasks, np.ndarray | None]:
        """Return the masks of `(channels, samples)`, and any activity in the audible band's frames.

        `is_valid` is whether each of those frames is clear of gaps.
        """
        power = self._cells.compute_power(samples, self._transform).sum(axis=0)
        power /= power.max() or 1
        min_power = RELATIVE_POWER_FLOOR * power.sum() / len(power)
        reference_power = power[:, self._reference_cells].sum(axis=1)
        transient_power = (reference_power - np.median(reference_power)).clip(0)
        power = power[:, self._cell_range]
        bounds = np.linspace(0, len(power), len(is_valid) + 1).astype(int)
        is_valid = is_valid.repeat(np.diff(bounds))
        for frames in (power, power[::-1]):  # The discontinuity at each end would be a click.
            frames[:BOUNDARY_FRAME_COUNT] = frames[min(BOUNDARY_FRAME_COUNT, len(frames) - 1)]
        estimate = restore_gap_frames(self._estimate_segments(power[is_valid]), is_valid)
        stems = self._estimator.model.settings.stems
        move_periodic_pings(estimate, power, stems, self._hop_duration_s)
        masks = CellMasks(self._transform, estimate.masks, self._edges, self._weights)
        if estimate.activity is None:
            return masks, None

        stem_power = estimate.masks * power
        thresholds = _MIN_ULTRASONIC_FRACTION * (stem_power.sum(axis=-1) + transient_power)
        ultrasonic_power = stem_power[..., self._crossover_index :].sum(axis=-1)
        activity = np.where(ultrasonic_power > thresholds + min_power, estimate.activity, -np.inf)
        return masks, np.maximum.reduceat(activity, bounds[:-1], axis=1)

    def _estimate_segments(self, power: np.ndarray) -> MaskEstimate:
        """Run the network on consecutive parts of `power`."""
        segment_frames = _CONTEXTS_PER_SEGMENT * self._estimator.model.settings.context_frames
        segment_count = max(round(len(power) / segment_frames), 1)
        estimates = [
            self._estimator.estimate_masks(segment, self._cell_range.start)
            for segment in np.array_split(power, segment_count)
        ]
        activities = [x.activity for x in estimates if x.activity is not None]
        return MaskEstimate(
            np.concatenate([estimate.masks for estimate in estimates], axis=1),
            np.concatenate(activities, axis=1) if activities else None,
        )
