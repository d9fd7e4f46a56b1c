"""The description of the recording that a table is computed from."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from uwsep.audio.start_times import format_iso_time
from uwsep.audio.timeline import Timeline


@dataclass
class RecordingInfo:
    """The file, time range and channels that a table describes.

    The methods count samples from the first analysed one.
    """

    file_name: str
    sample_rate: float
    start_frame: int
    """The index in the file of the first analysed sample frame."""
    frame_count: int
    """For a live stream, an upper bound that the writer corrects before the last chunk."""
    channel_indices: Sequence[int]
    """The zero-based index in the file of each analysed channel."""
    timeline: Timeline | None
    """The clock time of the file's frames, if known."""

    def format_time(self, sample_index: int) -> str:
        """Return a sample's clock time in ISO 8601, or an empty string if it is unknown."""
        if self.timeline is None:
            return ""
        time = self.timeline.get_time(self.start_frame + sample_index)
        return format_iso_time(time, "milliseconds")

    def list_segment_stops(self) -> list[int]:
        """Return the exclusive end of each run of samples that was recorded without a gap."""
        first_frames = self.timeline.first_frames if self.timeline else ()
        starts = (frame - self.start_frame for frame in first_frames)
        return [*(start for start in starts if 0 < start < self.frame_count), self.frame_count]

    def split_at_gaps(self, chunk: np.ndarray, start: int) -> Iterator[tuple[np.ndarray, bool]]:
        """Split `(..., samples)` that begins at sample `start`, so that no part spans a gap.

        Yields each part, and whether it ends a segment.
        """
        stop, part_start = start + chunk.shape[-1], start
        for segment_stop in self.list_segment_stops():
            if part_start < min(segment_stop, stop):
                yield chunk[..., part_start - start : segment_stop - start], segment_stop <= stop
                part_start = segment_stop
