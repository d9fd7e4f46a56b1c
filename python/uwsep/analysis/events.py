"""Writing events as a Raven selection table."""

from collections.abc import Sequence
from typing import TextIO

import numpy as np

from uwsep.analysis.confidence import DEFAULT_MIN_CONFIDENCE
from uwsep.analysis.event_detection import Event, EventDetector
from uwsep.analysis.recording_info import RecordingInfo
from uwsep.support.text import escape_table_cell
lazy from uwsep.analysis.adapted_events import AdaptedEventDetector
lazy from uwsep.models.stems.detector import Detector

_COLUMNS = (
    *("Selection", "View", "Channel", "Begin Time (s)", "End Time (s)", "Low Freq (Hz)"),
    *("High Freq (Hz)", "Annotation", "Score", "Begin File", "Confidence"),
    "Begin Clock Time",
)


class EventsTable:
    """Streams one row for each event whose confidence is at least `min_confidence`.

    With the `detectors` of an adapted model, the table has a `Label` column.
    """

    def __init__(
        self,
        file: TextIO,
        recording_info: RecordingInfo,
        track_names: Sequence[str],
        min_confidence: float = DEFAULT_MIN_CONFIDENCE,
        detectors: Sequence[Detector] = (),
    ) -> None:
        self._file, self._recording_info = file, recording_info
        self._min_confidence = min_confidence
        arguments = (
            recording_info.sample_rate,
            track_names,
            recording_info.list_segment_stops()[:-1],
        )
        self._detector = (
            AdaptedEventDetector(*arguments, detectors) if detectors else EventDetector(*arguments)
        )
        self._has_labels = bool(detectors)
        self._selection_count = 0
        print(*_COLUMNS, *["Label"] * self._has_labels, sep="\t", file=file)

    def add_activity(self, times_s: np.ndarray, activity: np.ndarray) -> None:
        """See `EventDetector.add_activity`."""
        self._detector.add_activity(times_s, activity)

    def add_chunk(self, signals: np.ndarray, *, is_last: bool) -> None:
        """Process the next `(1 + tracks, channels, samples)`: the input, then the tracks."""
        for event in self._detector.add_chunk(signals, is_last=is_last):
            if event.confidence >= self._min_confidence:
                self._write_selection(event)

    def _write_selection(self, event: Event) -> None:
        info = self._recording_info
        sample_range = np.minimum([event.start_sample, event.stop_sample], info.frame_count)
        begin_s, end_s = (info.start_frame + sample_range) / info.sample_rate
        self._selection_count += 1
        cells = (
            self._selection_count,
            "Spectrogram 1",
            info.channel_indices[event.channel_index] + 1,
            f"{begin_s:.3f}",
            f"{end_s:.3f}",
            f"{event.low_hz:.1f}",
            f"{event.high_hz:.1f}",
            escape_table_cell(event.track_name),
            f"{event.score:.1f}",
            escape_table_cell(info.file_name),
            f"{event.confidence:.4f}",
            info.format_time(event.start_sample),
            *[escape_table_cell(event.label)] * self._has_labels,
        )
        print(*cells, sep="\t", file=self._file)
