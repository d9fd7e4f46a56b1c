"""Detecting pulses in a stream, and their metrics under ISO 18406.

Pulses are detected and measured on the input, so that no level depends on the separation.
"""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from scipy import fft, ndimage

from uwsep.audio.calibration_curves import CalibrationCurve
from uwsep.audio.recording import Recording
from uwsep.dsp.decibels import power_to_db
from uwsep.dsp.fft_sizes import round_up_fft_size
from uwsep.reporting.quality import has_clipping
from uwsep.reporting.weightings import HEARING_GROUPS, compute_weighting_gains

LEVEL_FIELDS = ("peak_db", "sel_db", "spl_db", *(f"sel_{name}_db" for name in HEARING_GROUPS))
PULSE_DTYPE = np.dtype(
    [
        ("time_s", "f8"),  # of the peak, since 1970
        ("file_offset_s", "f8"),
        ("duration_90_s", "f8"),
        *((name, "f8") for name in LEVEL_FIELDS),
        ("snr_db", "f8"),
        ("is_clipped", "?"),
        ("track_index", "i2"),  # of the track with the most energy, or -1 without separation
    ]
)
NON_IMPULSIVE_TRACKS = ("biological", "sonar")
"""A transient that the separation attributes to one of these tracks is not a pulse."""

# The envelope has one value for each cell of 10 ms. Counts below are of cells.
_CELL_S = 0.01
_MIN_CELL_SAMPLES = 4
_SMOOTHING_CELLS = 5
_SPACING_CELLS = 25  # a peak is the maximum within this distance
_RISE_CELLS = 25
_MAX_DECAY_CELLS = 300
_CONTEXT_CELLS = 500
_BLOCK_CELLS = 2000
_BACKGROUND_PERCENTILE = 25
_MIN_PEAK_RATIO = 10.0  # to the background, and to the minimum before the rise
_MIN_DECAY_RATIO = 10.0
_EDGE_RATIO = 2.0  # the pulse ends where it falls to this multiple of its base
_MIN_EDGE_FRACTION = 1e-4  # or to this fraction of its peak


class PulseDetector:
    """Finds each transient whose 50 ms energy rises by 10 dB within 0.25 s, and falls within 3 s.

    Args:
        recording: A second reader of the streamed audio, from which each pulse is measured.
        start_s: The time of its first frame, in seconds since 1970.
        track_names: The signals after the input.
        curve: The frequency-dependent calibration, if any.
    """

    def __init__(
        self,
        recording: Recording,
        start_s: float,
        track_names: Sequence[str],
        curve: CalibrationCurve | None,
    ) -> None:
        self._recording, self._start_s, self._curve = recording, start_s, curve
        self._track_names = track_names
        self._cell_length = max(round(_CELL_S * recording.sample_rate), _MIN_CELL_SAMPLES)
        self._remainder = np.empty((1 + len(track_names), 0), np.float32)
        # From `_first_cell`: each signal's cross-energy with the input, and then the input's mean.
        self._envelopes: list[np.ndarray] = []
        self._dc_offset = 0.0
        self._first_cell = self._searched_cell_count = self._previous_stop_cell = 0
        self._pulses: list[tuple] = []

    def add_chunk(self, signals: np.ndarray) -> None:
        """Process the next `(1 + tracks, samples)`: the input, then the tracks."""
        if self._remainder.size:
            signals = np.concatenate([self._remainder, signals], axis=1)
        cell_count = signals.shape[1] // self._cell_length
        self._remainder = signals[:, cell_count * self._cell_length :]
        cells = signals[:, : cell_count * self._cell_length].reshape(
            len(signals), cell_count, self._cell_length
        )
        # Subtracting each cell's mean rejects DC and flow noise.
        sums = np.einsum("tcs->tc", cells)
        means = sums[:1] / self._cell_length
        self._envelopes.append(np.concatenate([np.vecdot(cells, cells[0]) - sums * means, means]))
        end_cell = self._first_cell + sum(envelope.shape[1] for envelope in self._envelopes)
        while end_cell >= self._searched_cell_count + _BLOCK_CELLS + _CONTEXT_CELLS:
            self._search_block(_BLOCK_CELLS)

    def collect_pulses(self) -> np.ndarray:
        """Search the end of the stream, and return every pulse, with levels re full scale."""
        self._search_block(_BLOCK_CELLS + _CONTEXT_CELLS)
        return np.array(self._pulses, PULSE_DTYPE)

    def _search_block(self, cell_count: int) -> None:
        """Measure the pulses that peak in the next `cell_count` cells."""
        envelopes = np.concatenate(self._envelopes, axis=1)
        first_index = self._searched_cell_count - self._first_cell
        envelope = envelopes[0, : first_index + cell_count + _CONTEXT_CELLS]
        if transients := _find_transients(envelope):
            self._dc_offset = float(np.median(envelopes[-1, : len(envelope)]))
        for start, peak, stop, snr in transients:
            if first_index <= peak < first_index + cell_count:
                track_energy = envelopes[1:-1, start:stop].sum(axis=1)
                track_index = int(track_energy.argmax()) if self._track_names else -1
                if track_index < 0 or self._track_names[track_index] not in NON_IMPULSIVE_TRACKS:
                    start_cell = max(self._first_cell + start, self._previous_stop_cell)
                    self._add_pulse(start_cell, self._first_cell + stop, snr, track_index)
        self._searched_cell_count += cell_count
        retained_index = first_index + cell_count - _CONTEXT_CELLS
        self._envelopes = [envelopes[:, retained_index:]]
        self._first_cell += retained_index

    def _add_pulse(self, start_cell: int, stop_cell: int, snr: float, track_index: int) -> None:
        if stop_cell <= start_cell:
            return
        recording, sample_rate = self._recording, self._recording.sample_rate
        start, self._previous_stop_cell = start_cell * self._cell_length, stop_cell
        samples = recording.read(start, stop_cell * self._cell_length)[0]
        pressure = samples.astype(float) - self._dc_offset
        peak_index, duration_s, levels_db = measure_pulse(pressure, sample_rate, self._curve)
        offset_s = (start + peak_index) / sample_rate
        times_s = self._start_s + offset_s, recording.first_frame / sample_rate + offset_s
        self._pulses.append(
            (*times_s, duration_s, *levels_db, power_to_db(snr), has_clipping(samples), track_index)
        )


def measure_pulse(
    pressure: np.ndarray, sample_rate: float, curve: CalibrationCurve | None = None
) -> tuple[int, float, np.ndarray]:
    """Return the index of the peak, the 90%-energy duration in seconds, and `LEVEL_FIELDS`.

    `curve` is applied as a zero-phase filter.
    """
    n_fft = round_up_fft_size(len(pressure) * (2 if curve else 1), multiple=2)
    spectrum = fft.rfft(pressure, n_fft)
    if curve:
        spectrum *= 10 ** (curve.get_offsets_db(fft.rfftfreq(n_fft, 1 / sample_rate)) / 20)
        pressure = fft.irfft(spectrum, n_fft)[: len(pressure)]
    squares = pressure**2
    cumulative_exposure = np.cumsum(squares) / sample_rate
    exposure = cumulative_exposure[-1]
    first_index, last_index = np.searchsorted(
        cumulative_exposure, [0.05, 0.95] * np.array(exposure)
    )
    duration_s = max(last_index - first_index, 1) / sample_rate
    bin_exposure = (spectrum.real**2 + spectrum.imag**2) * (2 / n_fft / sample_rate)
    weighted_exposures = np.einsum("b,gb->g", bin_exposure, _get_bin_gains(n_fft, sample_rate))
    peak_index = int(squares.argmax())
    powers = [squares[peak_index], exposure, 0.9 * exposure / duration_s, *weighted_exposures]
    return peak_index, duration_s, power_to_db(np.array(powers))


@lru_cache(maxsize=16)
def _get_bin_gains(n_fft: int, sample_rate: float) -> np.ndarray:
    gains = compute_weighting_gains(fft.rfftfreq(n_fft, 1 / sample_rate))
    return np.ascontiguousarray(gains.T, np.float32)


def _find_transients(envelope: np.ndarray) -> list[tuple[int, int, int, float]]:
    """Return the start, peak and stop cell of each transient, and its ratio to the background."""
    if len(envelope) <= _SMOOTHING_CELLS or not envelope.max() > 0:
        return []
    kernel = np.full(_SMOOTHING_CELLS, 1 / _SMOOTHING_CELLS)
    energy = np.maximum(np.convolve(envelope, kernel, "same"), 0)
    if energy.max() < _MIN_PEAK_RATIO * energy.min():
        return []
    # A dropout is not background, and the audio that follows one is no onset.
    is_dropout = ndimage.maximum_filter1d(energy <= 1e-12 * energy.max(), 2 * _SMOOTHING_CELLS - 1)
    if is_dropout.mean() < 0.5:
        background = np.percentile(energy[~is_dropout], _BACKGROUND_PERCENTILE)
    else:
        background = 1e-12 * energy.max()
    if energy.max() < _MIN_PEAK_RATIO * background:
        return []
    energy = np.maximum(energy, background)
    is_peak = energy == ndimage.maximum_filter1d(energy, 2 * _SPACING_CELLS + 1)
    onsets: list[tuple[int, int]] = []
    for peak in np.flatnonzero(is_peak & (energy >= _MIN_PEAK_RATIO * background)).tolist():
        rise = energy[max(peak - _RISE_CELLS, 0) : peak + 1]
        is_repeat = bool(onsets) and peak - onsets[-1][1] <= _SPACING_CELLS  # of a flat maximum
        if energy[peak] >= _MIN_PEAK_RATIO * rise.min() and not is_repeat:
            onsets.append((max(peak - _count_cells_to_edge(rise[::-1]) - 1, 0), peak))
    transients = []
    for index, (start, peak) in enumerate(onsets):
        next_start = onsets[index + 1][0] if index + 1 < len(onsets) else len(energy)
        decay = energy[peak : max(min(peak + _MAX_DECAY_CELLS, next_start), peak + 1)]
        if energy[peak] >= _MIN_DECAY_RATIO * decay.min() or peak + len(decay) >= next_start:
            stop = peak + min(_count_cells_to_edge(decay) + 1, len(decay))
            transients.append((start, peak, stop, energy[peak] / background))
    return transients


def _count_cells_to_edge(energy: np.ndarray) -> int:
    """Return the distance from the peak at index 0 to the first cell that is near the minimum."""
    return int(np.argmax(energy <= max(_EDGE_RATIO * energy.min(), _MIN_EDGE_FRACTION * energy[0])))
