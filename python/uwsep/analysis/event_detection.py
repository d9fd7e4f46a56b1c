"""Finding events in separated tracks: their times, bands, scores and confidences."""

import bisect
import sys
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
lazy from scipy import special

from uwsep.analysis.detection_runs import DetectedFrame, DetectionRun
from uwsep.dsp.fft_sizes import round_fft_size
from uwsep.dsp.spectra import StreamingSpectrum, sum_bands

CONTINUOUS_TRACKS = ("ship", "ambient", "residual")
_HOP_DURATION_S = 0.032
_BANDS_PER_OCTAVE = 8
_MAX_GAP_S = 0.3
_MAX_EVENT_DURATION_S = 60
_RELATIVE_POWER_FLOOR = 1e-7  # of a frame's power, since masks are arbitrary in an empty band
_ABSOLUTE_POWER_FLOOR = 1e-36  # avoids 0 / 0 in digital silence

# With activity from the separator, a frame belongs to an event above both of these.
_MIN_ACTIVITY_LOGIT = -2.5
_MIN_ACTIVE_POWER_RATIO = 0.02
_CALIBRATED_TRACK = "biological"  # the only stem with annotated events
# The log-odds that its event is real are a linear function of the event's peak activity.
# experiments/confidence_fit.py fits it for the shipped model, on the validation split.
_CONFIDENCE_SLOPE, _CONFIDENCE_INTERCEPT = 0.42, -1.13
# Without activity, a frame needs this ratio in some band.
_MIN_POWER_RATIO = 10**0.3
_MIN_SCORE = 15.0
_EVEN_ODDS_SCORE = 60.0  # The odds that such an event is real are proportional to its score.


class Event(NamedTuple):
    """A run of frames in which one track is active in one channel."""

    track_name: str
    channel_index: int
    """Its index among the channels of the signals."""
    start_sample: int
    stop_sample: int
    low_hz: float
    high_hz: float
    score: float
    """The dB by which the track exceeds the sum of the others, summed over bands and frames."""
    confidence: float
    """The estimated probability that the event is real."""
    label: str = ""
    """The label that an adapted model gives it. `confidence` is then the label's probability."""
    peak_activity: float = np.inf
    """The highest of the separator's log-odds, or infinity if it has none."""


class EventDetector:
    """Finds the events of every track but the continuous ones, in a stream of chunks.

    No event spans one of `segment_stops`: the sorted sample indices at which recording paused.
    """

    def __init__(
        self, sample_rate: float, track_names: Sequence[str], segment_stops: Sequence[int] = ()
    ) -> None:
        self._track_names, self._segment_bounds = track_names, [0, *segment_stops, sys.maxsize]
        self._track_indices = [
            index for index, name in enumerate(track_names) if name not in CONTINUOUS_TRACKS
        ]
        hop = round_fft_size(_HOP_DURATION_S * sample_rate)
        self._spectrum = StreamingSpectrum(hop, sample_rate)
        self._hop_duration_s = hop / sample_rate
        # The lowest bands are single bins, and the others are logarithmically spaced.
        edge_bins = np.unique(np.geomspace(1, hop, int(_BANDS_PER_OCTAVE * np.log2(hop))).round())
        self._edges_hz = np.append(edge_bins[:-1] - 0.5, hop) * self._spectrum.frequencies[1]
        self._band_weights = self._spectrum.compute_band_weights(self._edges_hz).astype(np.float32)
        self._open_runs: dict[tuple[int, int], DetectionRun] = {}
        self._processed_frame_count = 0
        self._activity_blocks: list[tuple[np.ndarray, np.ndarray]] = []

    def add_activity(self, times_s: np.ndarray, activity: np.ndarray) -> None:
        """Store a separator's `(sources, channels, frames)` log-odds, ahead of the chunks."""
        self._activity_blocks.append((times_s, activity[self._track_indices]))

    def add_chunk(self, signals: np.ndarray, *, is_last: bool) -> list[Event]:
        """Process `(1 + tracks, channels, samples)`, input first, and return finished events."""
        rows = [0, *(index + 1 for index in self._track_indices)]
        spectra = self._spectrum.push_samples(signals[rows], is_last=is_last)
        track_power = sum_bands(np.abs(spectra[1:]) ** 2, self._band_weights)
        other_power = sum_bands(np.abs(spectra[0] - spectra[1:]) ** 2, self._band_weights)
        frame_power = (track_power + other_power).sum(axis=-1, keepdims=True)
        power_ratio = track_power / (
            other_power + _RELATIVE_POWER_FLOOR * frame_power + _ABSOLUTE_POWER_FLOOR
        )
        activity = self._take_activity(track_power.shape[2])
        if activity is None:
            activity = np.full(track_power.shape[:3], np.inf)
            is_detected = power_ratio.max(axis=-1) > _MIN_POWER_RATIO
            band_energy = track_power * (power_ratio > 1)
        else:
            is_detected = activity > _MIN_ACTIVITY_LOGIT
            is_detected &= power_ratio.max(axis=-1) > _MIN_ACTIVE_POWER_RATIO
            band_energy = track_power * np.minimum(power_ratio, 1)

        events = []
        for chunk_frame, track, channel in np.argwhere(is_detected.transpose(2, 0, 1)).tolist():
            frame_index = self._processed_frame_count + chunk_frame
            index = track, channel, chunk_frame
            events += self._close_events(frame_index)
            frame = DetectedFrame(
                frame_index, power_ratio[index].copy(), band_energy[index].copy(), activity[index]
            )
            self._open_runs.setdefault((track, channel), DetectionRun()).frames.append(frame)
        self._processed_frame_count += track_power.shape[2]
        return events + self._close_events(np.inf if is_last else self._processed_frame_count)

    def _take_activity(self, frame_count: int) -> np.ndarray | None:
        """Return the activity at the next `frame_count` frames, and discard what precedes them."""
        if not self._activity_blocks:
            return None
        times_s, activity = (
            np.concatenate(x, axis=-1) for x in zip(*self._activity_blocks, strict=True)
        )
        frames = self._processed_frame_count + np.arange(frame_count)
        indices = np.searchsorted(times_s[:-1], frames * self._hop_duration_s)
        first_retained = indices.max(initial=0)
        self._activity_blocks = [(times_s[first_retained:], activity[..., first_retained:])]
        return activity[..., indices]

    def _close_events(self, frame_index: float) -> list[Event]:
        """Return the events of each run that exceeds the maximum gap or duration."""
        events: list[Event] = []
        max_gap_frames = _MAX_GAP_S / self._hop_duration_s
        for key, run in list(self._open_runs.items()):
            is_gap_over = frame_index - run.last_frame - 1 > max_gap_frames
            duration_s = (frame_index - run.first_frame) * self._hop_duration_s
            _, segment_stop = self._get_segment(run)
            is_segment_over = (frame_index + 0.5) * self._spectrum.hop >= segment_stop
            if is_gap_over or duration_s > _MAX_EVENT_DURATION_S or is_segment_over:
                del self._open_runs[key]
                events += (self._describe_event(x, *key) for x in run.split_at_dips(max_gap_frames))
        return [x for x in events if self._activity_blocks or x.score >= _MIN_SCORE]

    def _get_segment(self, run: DetectionRun) -> list[int]:
        """Return the start and stop of the segment that holds the centre of the first frame."""
        index = bisect.bisect(self._segment_bounds, (run.first_frame + 0.5) * self._spectrum.hop)
        return self._segment_bounds[index - 1 : index + 1]

    def _describe_event(self, run: DetectionRun, track: int, channel: int) -> Event:
        low_band, high_band = run.find_band_range()
        track_name, score = self._track_names[self._track_indices[track]], run.compute_score()
        confidence = score / (score + _EVEN_ODDS_SCORE)
        if self._activity_blocks:
            log_odds = run.peak_activity
            if track_name == _CALIBRATED_TRACK:
                log_odds = _CONFIDENCE_SLOPE * log_odds + _CONFIDENCE_INTERCEPT
            confidence = float(special.expit(log_odds))
        segment_start, segment_stop = self._get_segment(run)
        return Event(
            track_name,
            channel,
            max(run.first_frame * self._spectrum.hop, segment_start),
            min((run.last_frame + 1) * self._spectrum.hop, segment_stop),
            float(self._edges_hz[low_band]),
            float(self._edges_hz[high_band + 1]),
            score,
            confidence,
            peak_activity=float(run.peak_activity),
        )
