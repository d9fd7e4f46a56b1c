"""One pass over a recording, which detects and tracks its sources before separation."""

from collections.abc import Iterator

import numpy as np

from uwsep.audio.excerpts import compute_peak_amplitude, remove_dc_offset
from uwsep.audio.recording import Recording
from uwsep.doa.correlation import Correlator, cycles_to_phasors
from uwsep.doa.geometry import ArrayGeometry
from uwsep.doa.mixture import PointModel
from uwsep.doa.points import TimeFrequencyPoints, sample_points
from uwsep.doa.search import SourceSearch
from uwsep.doa.trajectories import Observation, SourceTracker
from uwsep.dsp.transform import Transform

_FFT_LENGTHS_PER_SEGMENT = 32
_MAX_EVIDENCE_ROWS = 120
_MAGNITUDE_EPSILON = 1e-9  # for points of unit length
_RESPONSIBILITY_FLOOR = 1e-20


class DoaEstimator:
    """Tracks sources segment by segment, on the `channels` whose array is `geometry`.

    Attributes:
        tracker: The source trajectories.
        direction_evidence: `(times, directions)`: the log-likelihood ratio of a source in each
            direction of `geometry.direction_grid`.
    """

    def __init__(
        self,
        recording: Recording,
        channels: np.ndarray,
        geometry: ArrayGeometry,
        transform: Transform,
    ) -> None:
        self._recording, self._channels, self.transform = recording, channels, transform
        self.geometry, self.tracker = geometry, SourceTracker(geometry)
        self.duration_s = recording.frame_count / recording.sample_rate
        segment_length = _FFT_LENGTHS_PER_SEGMENT * transform.n_fft
        self._segment_count = max(round(recording.frame_count / segment_length), 1)
        self._bin_width_hz = recording.sample_rate / transform.n_fft
        if geometry.offsets_s is None:
            self._max_delay_s = max(1 / (8 * self._bin_width_hz), 1.25 * geometry.aperture_time_s)
            grid_delays_s = np.zeros((0, geometry.channel_count))
        else:
            self._max_delay_s = 1.25 * geometry.aperture_time_s
            _, grid_delays_s = geometry.direction_grid
        self._grid_arrivals = np.zeros((len(grid_delays_s), 3, geometry.channel_count))
        self._grid_arrivals[:, 0] = grid_delays_s
        row_count = np.clip(recording.frame_count // (2 * transform.n_fft), 1, _MAX_EVIDENCE_ROWS)
        self.direction_evidence = np.zeros((row_count, len(self._grid_arrivals)))

    def track_sources(self, min_count: int, max_count: int) -> None:
        """Detect `min_count` to `max_count` sources in each segment, and add them to `tracker`."""
        for segment_index in range(self._segment_count):
            observations = self._observe_segment(segment_index, min_count, max_count)
            self.tracker.add_segment(list(observations))

    def estimate_extra_delays(
        self, observation: Observation, extra_channels: np.ndarray
    ) -> np.ndarray:
        """Return the delays of `observation`, in seconds, at channels not used for tracking."""
        channels = np.concatenate([self._channels, extra_channels])
        points, centre_time_s = self._sample_segment(observation.segment_index, channels)
        assert points is not None
        tracked_values, extra_values = np.split(points.values, [self.geometry.channel_count])
        delays_s, delay_rates, _ = observation.arrival[..., None]
        elapsed_s = points.times_s + centre_time_s - observation.time_s
        steering = cycles_to_phasors(points.frequencies_hz * (delays_s + delay_rates * elapsed_s))
        beam = (tracked_values * steering).mean(axis=0)
        coherence = abs(beam) / (abs(tracked_values).mean(axis=0) + _MAGNITUDE_EPSILON)
        weighted_beam = beam.conj() * points.weights * coherence**8
        correlator = Correlator(points.frequencies_hz, self._bin_width_hz, self._max_delay_s)
        lag_scale_s = self.geometry.aperture_time_s
        return np.array(
            [correlator.find_peak_lags(x * weighted_beam, 1, lag_scale_s)[0] for x in extra_values]
        )

    def _sample_segment(
        self, segment_index: int, channels: np.ndarray
    ) -> tuple[TimeFrequencyPoints | None, float]:
        """Return a segment's points, and the time in seconds to which their times are relative."""
        sample_rate, hop = self._recording.sample_rate, self.transform.hop
        start, stop = (
            self._recording.frame_count * index // self._segment_count
            for index in (segment_index, segment_index + 1)
        )
        audio = self._recording.read(start, stop)[channels]
        audio /= compute_peak_amplitude(audio)
        spectrum = self.transform.stft(remove_dc_offset(audio).astype(np.float32, copy=False))
        if spectrum.shape[-1] > 16:  # The truncation at each end leaks into every bin.
            spectrum, start = spectrum[..., 1:-2], start + hop
        centre_time_s = (start + (spectrum.shape[-1] - 1) / 2 * hop) / sample_rate
        points = sample_points(
            spectrum, self._bin_width_hz, hop / sample_rate, self.geometry.aperture_time_s
        )
        return points, centre_time_s

    def _observe_segment(
        self, segment_index: int, min_count: int, max_count: int
    ) -> Iterator[Observation]:
        points, centre_time_s = self._sample_segment(segment_index, self._channels)
        if points is None:
            return
        removed_log_gains = points.log_gains - points.log_gains.mean()
        predicted_arrivals = np.array(self.tracker.predict_arrivals(centre_time_s))
        predicted_arrivals = predicted_arrivals.reshape(-1, 3, self.geometry.channel_count)
        predicted_arrivals[:, 2] -= removed_log_gains
        search = SourceSearch(
            PointModel(points, self.geometry),
            Correlator(points.frequencies_hz, self._bin_width_hz, self._max_delay_s),
            np.r_[self._grid_arrivals, predicted_arrivals],
        )
        if direction_count := len(self._grid_arrivals):
            grid_densities = search.prior_densities[:direction_count]
            self._accumulate_evidence(points, centre_time_s, grid_densities)
        for arrival, strength, responsibilities in search.detect_sources(min_count, max_count):
            weights = responsibilities + _RESPONSIBILITY_FLOOR
            weights = weights / weights.sum()
            mean_time_s = float(weights @ points.times_s)
            time_std_s = float(np.sqrt(weights @ (points.times_s - mean_time_s) ** 2))
            arrival[0] += mean_time_s * arrival[1]
            arrival[2] += removed_log_gains
            time_s = centre_time_s + mean_time_s
            yield Observation(segment_index, time_s, time_std_s, strength, arrival)

    def _accumulate_evidence(
        self, points: TimeFrequencyPoints, centre_time_s: float, densities: np.ndarray
    ) -> None:
        """Add each point's evidence for each direction to its row of `direction_evidence`."""
        row_count = len(self.direction_evidence)
        rows = ((centre_time_s + points.times_s) / self.duration_s * row_count).astype(int)
        evidence = np.log(0.9 + 0.1 * densities) * points.weights
        # The points are sorted by time, so each row's points are contiguous.
        rows, start_indices = np.unique(rows.clip(0, row_count - 1), return_index=True)
        self.direction_evidence[rows] += np.add.reduceat(evidence, start_indices, axis=1).T
