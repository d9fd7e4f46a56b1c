"""Events from an adapted model: labelled calls, and stem events corrected for the site's noise."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy import ndimage, special

from uwsep.analysis.event_detection import Event, EventDetector
from uwsep.dsp.decibels import power_to_db
from uwsep.models.stems.detector import (
    DETECTOR_STRIDE,
    FLOOR_CONTEXT_FRAMES,
    BandPowerStream,
    Detector,
    get_call_window,
    pool_call_log_odds,
    whiten_power,
)
from uwsep.models.stems.detector_settings import DetectorOutput

_BLOCK_FRAMES = 256
_CONTEXT_FRAMES = 2 * FLOOR_CONTEXT_FRAMES + 32  # covers the floor, the network and a long call
_MAX_CALL_REACH_FRAMES = 48  # from a call's peak to either end
_MIN_CANDIDATE_LOG_ODDS = -9.0  # the least that the table's four decimals show
_PEAK_DROP = 1.5  # a call extends while its log-odds are positive, or within this of the peak
_SITE_HISTORY_S = 120  # exceeds the longest stem event
_MIN_CALL_SNR = 3.0  # of a band, for it to count towards a call's frequency range


class _Block(NamedTuple):
    """A detector's output for one channel. The frames outside `core` are context."""

    channel_index: int
    first_frame: int
    core: range
    snr: np.ndarray
    log_odds: np.ndarray


class _DetectorStream:
    """Runs a detector on fixed blocks, so that its output is independent of the chunk sizes."""

    def __init__(self, detector: Detector, sample_rate: float) -> None:
        self.detector, self.settings = detector, detector.settings
        self._bands = BandPowerStream(detector.settings, sample_rate)
        self.hop, self.hop_s = self._bands.hop, self._bands.hop / sample_rate
        self.processed_frame_count = 0
        self._first_frame = 0
        self._power: list[np.ndarray] = []

    def push_samples(self, samples: np.ndarray, *, is_last: bool) -> Iterator[_Block]:
        """Append `(channels, samples)`, and yield each block that is now complete."""
        self._power.append(self._bands.push_samples(samples, is_last=is_last))
        power = np.concatenate(self._power, axis=1)
        frame_count = self._first_frame + power.shape[1]
        while frame_count - self.processed_frame_count > (
            0 if is_last else _BLOCK_FRAMES + _CONTEXT_FRAMES
        ):
            start = self.processed_frame_count - self._first_frame
            core = range(start, min(start + _BLOCK_FRAMES, power.shape[1]))
            for channel_index, channel_power in enumerate(power):
                snr = whiten_power(channel_power[: core.stop + _CONTEXT_FRAMES])
                log_odds = self.detector.compute_log_odds(snr)
                yield _Block(channel_index, self._first_frame, core, snr, log_odds)
            self.processed_frame_count += len(core)
            discarded_count = max(core.stop - _CONTEXT_FRAMES, 0)
            self._first_frame += discarded_count
            power = power[:, discarded_count:]
        self._power = [power]


class AdaptedEventDetector(EventDetector):
    """An `EventDetector` that applies the detectors of an adapted model.

    The events of a stem that has labels are replaced by the labels' calls. The confidence of other
    stems' events is multiplied by the probability that they are not the site's noise. A later
    detector overrides an earlier one's output of the same label, or for the site, stem.
    """

    def __init__(
        self,
        sample_rate: float,
        track_names: Sequence[str],
        segment_stops: Sequence[int],
        detectors: Sequence[Detector],
    ) -> None:
        super().__init__(sample_rate, track_names, segment_stops)
        self._sample_rate, self._sample_count = sample_rate, 0
        self._streams = [_DetectorStream(detector, sample_rate) for detector in detectors]
        outputs = [(x, *pair) for x in self._streams for pair in enumerate(x.settings.outputs)]
        self._labels = {x.label: (stream, index) for stream, index, x in outputs if x.label}
        self._sites = {x.stem: (stream, index) for stream, index, x in outputs if not x.label}
        self._labelled_stems = {x.stem for _, _, x in outputs if x.label}
        self._site_blocks: dict[_DetectorStream, list[_Block]] = {x: [] for x in self._streams}
        self._pending_events: list[Event] = []

    def add_chunk(self, signals: np.ndarray, *, is_last: bool) -> list[Event]:
        stem_events = super().add_chunk(signals, is_last=is_last)
        self._pending_events += [x for x in stem_events if x.track_name not in self._labelled_stems]
        self._sample_count += signals.shape[-1]
        events: list[Event] = []
        for stream in self._streams:
            for block in stream.push_samples(signals[0], is_last=is_last):
                if stream.settings.outputs[0].label:
                    events += self._find_calls(stream, block)
                else:
                    self._site_blocks[stream].append(block)
        return sorted(events + self._take_stem_events(is_last), key=lambda x: x.start_sample)

    def _take_stem_events(self, is_last: bool) -> list[Event]:
        """Return the pending events that their site detector has reached, corrected by it."""
        events, pending_events = [], []
        for event in self._pending_events:
            stream, index = self._sites.get(event.track_name, (None, 0))
            if stream is None:
                events.append(event)
            elif is_last or event.stop_sample <= stream.processed_frame_count * stream.hop:
                probability = self._compute_real_probability(event, stream, index)
                events.append(event._replace(confidence=event.confidence * probability))
            else:
                pending_events.append(event)
        self._pending_events = pending_events
        for stream, blocks in self._site_blocks.items():
            first_frame = stream.processed_frame_count - _SITE_HISTORY_S / stream.hop_s
            blocks[:] = [x for x in blocks if x.first_frame + x.core.stop > first_frame]
        return events

    def _compute_real_probability(self, event: Event, stream: _DetectorStream, index: int) -> float:
        """Return the highest probability in the event's box, or 1 if it is outside the grid."""
        settings = stream.settings
        centre_hz = (event.low_hz * event.high_hz) ** 0.5
        if not settings.low_hz <= centre_hz <= settings.high_hz:
            return 1.0
        low_band, high_band = settings.get_band_range(event.low_hz, event.high_hz)
        columns = _convert_to_steps(low_band, high_band)
        peaks = []
        for block in self._site_blocks[stream]:
            start = max(event.start_sample // stream.hop - block.first_frame, block.core.start)
            stop = min(-(-event.stop_sample // stream.hop) - block.first_frame, block.core.stop)
            if block.channel_index == event.channel_index and start < stop:
                cells = block.log_odds[:, index, _convert_to_steps(start, stop), columns]
                peaks.append(cells.max(axis=(1, 2)))
        return float(special.expit(np.max(peaks, axis=0).mean())) if peaks else 1.0

    def _find_calls(self, stream: _DetectorStream, block: _Block) -> Iterator[Event]:
        step_centres = (np.arange(block.log_odds.shape[2]) + 0.5) * DETECTOR_STRIDE - 0.5
        for index, output in enumerate(stream.settings.outputs):
            is_recorded = output.low_hz < self._sample_rate / 2
            if self._labels[output.label] != (stream, index) or not is_recorded:
                continue
            call_frames = max(round(output.duration_s / stream.hop_s), 1)
            nominal_call_frames = output.duration_s / stream.settings.hop_s
            member_log_odds = block.log_odds[:, index, :, 0]
            step_log_odds = member_log_odds.mean(axis=0)
            log_odds = np.interp(np.arange(len(block.snr)), step_centres, step_log_odds)
            for step, start, stop in _find_peaks(step_log_odds, log_odds, call_frames):
                peak_frame = min(int(step_centres[step]), len(block.snr) - 1)
                if peak_frame in block.core and block.snr[start:stop].std() > 0:
                    window = get_call_window(member_log_odds, step, nominal_call_frames)
                    confidence = float(special.expit(pool_call_log_odds(window)))
                    frames = start, peak_frame, stop
                    yield self._describe_call(stream, block, output, frames, confidence)

    def _describe_call(
        self,
        stream: _DetectorStream,
        block: _Block,
        output: DetectorOutput,
        frames: tuple[int, int, int],
        confidence: float,
    ) -> Event:
        """Return the event whose start, peak and stop in `block` are `frames`."""
        low_band, high_band = stream.settings.get_band_range(output.low_hz, output.high_hz)
        snr = ndimage.uniform_filter1d(block.snr[frames[0] : frames[2], low_band:high_band], 2, 0)
        excess = np.log(np.maximum(snr / _MIN_CALL_SNR, 1)).sum(axis=0) + 1e-3
        first, last = np.searchsorted(excess.cumsum(), np.array([0.03, 0.97]) * excess.sum())
        edges_hz = stream.settings.edges_hz[low_band:].clip(max=self._sample_rate / 2)
        start, peak, stop = ((block.first_frame + x) * stream.hop for x in frames)
        bound_index = np.searchsorted(self._segment_bounds, peak, "right")
        segment_start, segment_stop = self._segment_bounds[bound_index - 1 : bound_index + 1]
        return Event(
            output.stem,
            block.channel_index,
            max(start, segment_start),
            min(stop, segment_stop, self._sample_count),
            float(edges_hz[first]),
            float(edges_hz[last + 1]),
            float(power_to_db(snr.max(), 1)),
            confidence,
            output.label,
        )


def _convert_to_steps(start: int, stop: int) -> slice:
    return slice(start // DETECTOR_STRIDE, -(-stop // DETECTOR_STRIDE))


def _find_peaks(
    step_log_odds: np.ndarray, log_odds: np.ndarray, call_frames: int
) -> Iterator[tuple[int, int, int]]:
    """Yield the step of each peak, highest first, and the start and stop frames of its call."""
    is_peak = step_log_odds == ndimage.maximum_filter1d(step_log_odds, 3)
    steps = np.flatnonzero(is_peak & (step_log_odds > _MIN_CANDIDATE_LOG_ODDS))
    is_free = np.ones(len(log_odds), bool)
    for step in steps[np.argsort(-step_log_odds[steps], kind="stable")].tolist():
        centre = min(step * DETECTOR_STRIDE + DETECTOR_STRIDE // 2, len(log_odds) - 1)
        if not is_free[centre]:
            continue
        first = max(centre - _MAX_CALL_REACH_FRAMES, 0)
        frames = np.arange(first, min(centre + _MAX_CALL_REACH_FRAMES, len(log_odds)))
        is_inside = log_odds[frames] > min(step_log_odds[step] - _PEAK_DROP, 0)
        is_inside |= np.abs(frames + 0.5 - centre) <= call_frames / 2
        outside = frames[~(is_inside & is_free[frames])]
        start = int(outside[outside < centre].max(initial=first - 1)) + 1
        stop = int(outside[outside > centre].min(initial=frames[-1] + 1))
        is_free[max(start - call_frames // 4, 0) : stop + call_frames // 4] = False
        yield step, start, stop
