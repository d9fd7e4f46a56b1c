"""Each track's contribution to the input's level, broadband and in decidecade bands.

A track's power is defined as its cross-power with the input. The tracks sum to the input, so the
cross-powers sum to its power. Auto-powers don't: two masks of 0.5 each give a quarter of the power.
"""

import csv
import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import TextIO

import numpy as np

from uwsep.analysis.recording_info import RecordingInfo
from uwsep.audio.calibration_curves import CalibrationCurve
from uwsep.dsp.decibels import power_to_db
from uwsep.dsp.spectra import StreamingSpectrum
from uwsep.support.text import escape_table_cell

_BAND_EDGE_RATIO = 10**0.05  # a band's upper edge over its centre frequency
_RELATIVE_BANDWIDTH = _BAND_EDGE_RATIO - 1 / _BAND_EDGE_RATIO
_MIN_BINS_WITHOUT_LEAKAGE = 3.5  # a centred tone loses 0.5 dB at 2.3 bins, and 0.03 dB at 3.6
_POWER_FLOOR = 1e-300  # avoids 0 / 0 in digital silence


class LevelsTable:
    """Streams one CSV row per interval, channel and track. Intervals restart after each gap."""

    def __init__(
        self,
        file: TextIO,
        recording_info: RecordingInfo,
        track_names: Sequence[str],
        interval_s: float,
        full_scale_db: np.ndarray | None,
        curve: CalibrationCurve | None = None,
    ) -> None:
        self._recording_info = recording_info
        self._labels = [escape_table_cell(name) for name in ("input", *track_names)]
        self._offsets_db = np.zeros(1) if full_scale_db is None else full_scale_db
        self._unit = "dB re full scale" if full_scale_db is None and not curve else "dB re 1 uPa"
        sample_rate = recording_info.sample_rate
        hop, hops_per_interval = _select_hop(interval_s, sample_rate)
        centres_hz = _select_band_centres(sample_rate / (2 * hop), sample_rate)
        self._create_accumulator = partial(
            _PowerAccumulator, sample_rate, hop, hop * hops_per_interval, centres_hz, curve
        )
        self._accumulator = self._create_accumulator()
        self._processed_sample_count = self._written_sample_count = 0
        self._writer = csv.writer(file, lineterminator="\n")
        columns = ["file", "channel", "start_s", "end_s", "time", "track", "unit", "broadband"]
        columns += map(format_band_name, centres_hz)
        self._writer.writerow(columns)

    def add_chunk(self, signals: np.ndarray, *, is_last: bool) -> None:
        """Process the next `(1 + tracks, channels, samples)`: the input, then the tracks.

        `is_last` is unused, since `recording_info` gives the end of each segment.
        """
        parts = self._recording_info.split_at_gaps(signals, self._processed_sample_count)
        self._processed_sample_count += signals.shape[-1]
        for part, is_segment_end in parts:
            for sample_count, power in self._accumulator.push_samples(part, is_last=is_segment_end):
                self._write_interval(sample_count, power)
            if is_segment_end:
                self._accumulator = self._create_accumulator()

    def _write_interval(self, sample_count: int, power: np.ndarray) -> None:
        info, start_sample = self._recording_info, self._written_sample_count
        self._written_sample_count += sample_count
        power = np.maximum(power, 0)
        power[1:] *= power[0] / np.maximum(power[1:].sum(axis=0), _POWER_FLOOR)
        levels_db = power_to_db(np.where(power > 0, power, np.nan)) + self._offsets_db[:, None]
        start_s = (info.start_frame + start_sample) / info.sample_rate
        end_s = start_s + sample_count / info.sample_rate
        time_cells = f"{start_s:.3f}", f"{end_s:.3f}", info.format_time(start_sample)
        file_name = escape_table_cell(info.file_name)
        rows_by_channel = levels_db.transpose(1, 0, 2).tolist()
        for channel_index, rows in zip(info.channel_indices, rows_by_channel, strict=True):
            for label, row in zip(self._labels, rows, strict=True):
                level_cells = ["" if math.isnan(level) else f"{level:.2f}" for level in row]
                self._writer.writerow(
                    [file_name, channel_index, *time_cells, label, self._unit, *level_cells]
                )


class _BandAnalyser:
    """Computes each signal's cross-power with the first, per hop, in consecutive bands."""

    def __init__(
        self, sample_rate: float, hop: int, edges_hz: np.ndarray, curve: CalibrationCurve | None
    ) -> None:
        self._spectrum = StreamingSpectrum(hop, sample_rate)
        self._bin_count = int(np.searchsorted(self._spectrum.frequencies, edges_hz[-1])) + 1
        weights = self._spectrum.compute_band_weights(edges_hz)
        if curve:
            gains = 10 ** (curve.get_offsets_db(self._spectrum.frequencies) / 10)
            weights = (weights * gains[:, None]).tocsr()
        self._band_weights = weights[: self._bin_count].T.tocsr()
        self.hop, self.processed_sample_count = hop, 0

    def push_samples(self, signals: np.ndarray, *, is_last: bool) -> np.ndarray:
        """Return `(hops, signals, channels, bands)` for the newly complete hops."""
        spectra = self._spectrum.push_samples(signals, is_last=is_last)[..., : self._bin_count]
        spectra = np.moveaxis(spectra, 2, 0)
        cross_power = np.empty((*spectra.shape[:-1], self._band_weights.shape[0]))
        # One spectrum at a time stays in the cache, and SciPy then needs no transposed copy.
        for hop_index, channel_index in np.ndindex(len(spectra), spectra.shape[2]):
            signal_spectra = spectra[hop_index, :, channel_index]
            products = (signal_spectra * signal_spectra[0].conj()).real
            cross_power[hop_index, :, channel_index] = [self._band_weights @ x for x in products]
        return cross_power


class _PowerAccumulator:
    """Averages each signal's cross-power with the first over the intervals of one segment."""

    def __init__(
        self,
        sample_rate: float,
        hop: int,
        interval_length: int,
        centres_hz: np.ndarray,
        curve: CalibrationCurve | None,
    ) -> None:
        self._interval_length, self._band_count = interval_length, len(centres_hz)
        # A tone would leak out of a band of few bins, so those bands get a window twice as long.
        bin_counts = centres_hz * _RELATIVE_BANDWIDTH * 2 * hop / sample_rate
        narrow_count = int((bin_counts < _MIN_BINS_WITHOUT_LEAKAGE).sum())
        edges_hz = np.append(centres_hz / _BAND_EDGE_RATIO, centres_hz[-1:] * _BAND_EDGE_RATIO)
        self._analysers = [
            (
                slice(2 + start, 2 + stop),
                _BandAnalyser(sample_rate, length, edges_hz[start : stop + 1], curve),
            )
            for start, stop, length in (
                (0, narrow_count, 2 * hop),
                (narrow_count, len(centres_hz), hop),
            )
            if start < stop
        ]
        self._has_curve = curve is not None
        if curve:  # The broadband power must then come from the spectrum.
            analyser = _BandAnalyser(sample_rate, hop, np.array([0, sample_rate / 2]), curve)
            self._analysers.append((slice(0, 1), analyser))
        # Each value is `(signals, channels, 2 + bands)`. The last axis has the sum of products
        # with the input, the sum of samples, and then each band's cross-energy with the input.
        self._sums_by_interval: dict[int, np.ndarray] = {}
        self._sample_count = 0

    def push_samples(
        self, signals: np.ndarray, *, is_last: bool
    ) -> Iterator[tuple[int, np.ndarray]]:
        """Yield each complete interval's length, and its `(signals, channels, 1 + bands)` power."""
        offset = self._sample_count
        self._sample_count += signals.shape[-1]
        intervals = self._iterate_intervals(offset, self._sample_count, signals)
        for sums, start, stop in () if self._has_curve else intervals:
            samples = signals[..., start - offset : stop - offset].astype(np.float64)
            sums[..., 0] += np.einsum("tcs,cs->tc", samples, samples[0])
            sums[..., 1] += samples.sum(axis=-1)
        complete_count = self._sample_count
        for columns, analyser in self._analysers:
            for band_power in analyser.push_samples(signals, is_last=is_last):
                hop_start = analyser.processed_sample_count
                analyser.processed_sample_count += analyser.hop
                hop_stop = min(analyser.processed_sample_count, self._sample_count)
                for sums, start, stop in self._iterate_intervals(hop_start, hop_stop, signals):
                    sums[..., columns] += band_power * (stop - start)
            complete_count = min(complete_count, analyser.processed_sample_count)
        for index in list(self._sums_by_interval):
            length = min(self._interval_length, complete_count - index * self._interval_length)
            if length < self._interval_length and not is_last:
                break
            sums = self._sums_by_interval.pop(index) / length
            power = sums[..., 1:]
            # Subtract the product of the means, since a DC offset is a recorder artefact.
            power[..., 0] = sums[..., 0] - power[..., 0] * power[0, :, 0]
            yield length, power

    def _iterate_intervals(
        self, start: int, stop: int, signals: np.ndarray
    ) -> Iterator[tuple[np.ndarray, int, int]]:
        """Yield the sums of each interval that overlaps `start` to `stop`, and the overlap."""
        while start < stop:
            index = start // self._interval_length
            if index not in self._sums_by_interval:
                self._sums_by_interval[index] = np.zeros((*signals.shape[:2], 2 + self._band_count))
            overlap_stop = min(stop, (index + 1) * self._interval_length)
            yield self._sums_by_interval[index], start, overlap_stop
            start = overlap_stop


def format_band_name(centre_hz: float) -> str:
    """Return the column name of a decidecade band, such as `band_63.1_hz`."""
    return f"band_{float(f'{centre_hz:.3g}'):.10g}_hz"


def _select_hop(interval_s: float, sample_rate: float) -> tuple[int, int]:
    """Return the hop in samples, of at most 1 s, and the number of hops per interval, at least 2.

    The hop divides the interval exactly if any candidate does.
    """
    interval_length = max(round(interval_s * sample_rate), 2)
    min_hop_count = max(math.ceil(interval_s), 2)
    candidates = range(min_hop_count, 4 * min_hop_count)
    hop_count = next((count for count in candidates if interval_length % count == 0), min_hop_count)
    return max(round(interval_length / hop_count), 1), hop_count


def _select_band_centres(bin_width_hz: float, sample_rate: float) -> np.ndarray:
    """Return the decidecade centres in Hz whose bands span two bins and end below Nyquist."""
    centres_hz = 10 ** (np.arange(10, 64) / 10)
    is_resolved = centres_hz * _RELATIVE_BANDWIDTH >= 2 * bin_width_hz
    return centres_hz[is_resolved & (centres_hz * _BAND_EDGE_RATIO <= sample_rate / 2)]
