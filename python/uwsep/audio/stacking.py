"""Opening one file per hydrophone as a single multichannel recording."""

import math
import re
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from datetime import datetime
from pathlib import Path

import numpy as np

from uwsep.audio.recording import Recording
from uwsep.audio.start_times import format_iso_time
from uwsep.audio.timeline import read_timeline
from uwsep.support.errors import InputError

_MAX_CHANNEL_NUMBER = 64
_TIME_ZONE_STEP_S = 900


def open_stacked_recording(
    paths: Sequence[Path], open_file: Callable[[Path], Recording]
) -> Recording:
    """Open each of `paths` with `open_file`, and stack their channels in `order_array_files`."""
    paths = order_array_files(paths)
    with ExitStack() as stack:
        parts = [stack.enter_context(open_file(path)) for path in paths]
        recording = StackedRecording(parts)
        check_synchronous_files(paths, recording.sample_rate)
        stack.pop_all()
    return recording


def order_array_files(paths: Sequence[Path]) -> list[Path]:
    """Return `paths` in numeric order if they are in alphabetical order, and otherwise unchanged.

    A shell's glob and `sorted` give 1, 10, 11, 2. Any other order is the caller's own choice.

    Examples:
        >>> [path.stem for path in order_array_files([Path(f"{n}.wav") for n in (1, 10, 2)])]
        ['1', '2', '10']
    """
    names = [path.as_posix() for path in paths]
    alphabetical_orders = (
        sorted(names),
        sorted(names, key=str.casefold),
        sorted(names, key=lambda name: re.sub(r"[\W_]", "", name.casefold())),  # as glibc's locales
        [path.as_posix() for path in sorted(paths)],
    )
    has_numbers_only = len({re.sub(r"\d+", "0", name.casefold()) for name in names}) == 1
    numbers = {path: [int(x) for x in re.findall(r"\d+", path.as_posix())] for path in paths}
    if names in alphabetical_orders and has_numbers_only:
        return sorted(paths, key=numbers.__getitem__)
    return list(paths)


def check_synchronous_files(
    paths: Sequence[Path], sample_rate: float, time_format: str | None = None
) -> None:
    """Raise `InputError` if the clock times of `paths` differ by a frame or more.

    The files are not aligned by those times, which are far coarser than an array's delays.
    """
    timelines = [
        (path, timeline)
        for path in paths
        if (timeline := read_timeline(path.expanduser(), sample_rate, time_format=time_format))
    ]
    ignores_fraction = all(
        _is_fraction_channel_number(path, timeline.start_times[0]) for path, timeline in timelines
    )
    for path, timeline in timelines[1:]:
        first_path, first_timeline = timelines[0]
        for frame_index in sorted({*first_timeline.first_frames, *timeline.first_frames}):
            times = [first_timeline.get_time(frame_index), timeline.get_time(frame_index)]
            if ignores_fraction:
                times = [time.replace(microsecond=0) for time in times]
            if (offset_s := _compute_offset_s(*times)) * sample_rate >= 1:
                raise InputError(
                    f"{first_path} and {path} start{' a segment' if frame_index else ''} "
                    f"{offset_s:.6g} s apart, at {' and '.join(map(format_iso_time, times))}: an "
                    "array's files must be sampled synchronously from one start time. Trim them "
                    "to a common first sample, or separate them one by one"
                )


def _is_fraction_channel_number(path: Path, time: datetime) -> bool:
    """Return whether the fraction of `time` is a small final number, as in `101500_002.wav`."""
    match = re.search(r"[._](\d{1,3})$", path.stem)
    if not match or int(match[1]) > _MAX_CHANNEL_NUMBER:
        return False
    return time.microsecond in (0, int(match[1].ljust(6, "0")))


def _compute_offset_s(first: datetime, second: datetime) -> float:
    """Return the absolute difference. If only one time has a zone, the other may be in any zone."""
    if (first.tzinfo is None) == (second.tzinfo is None):
        return abs((first - second).total_seconds())
    difference = first.replace(tzinfo=None) - second.replace(tzinfo=None)
    return abs(math.remainder(difference.total_seconds(), _TIME_ZONE_STEP_S))


class StackedRecording(Recording):
    """Recordings concatenated along the channel axis. Shorter ones are zero-padded."""

    def __init__(self, parts: Sequence[Recording]) -> None:
        longest = max(parts, key=lambda part: part.frame_count)
        for part in parts:
            if part.sample_rate != longest.sample_rate:
                raise InputError(
                    f"{part.name} is at {part.sample_rate} Hz and {longest.name} at "
                    f"{longest.sample_rate} Hz: an array's files must have the same sample rate"
                )
            max_padding = max(0.1 * longest.frame_count, 0.1 * part.sample_rate)
            if longest.frame_count - part.frame_count > max_padding:
                raise InputError(
                    f"{part.name} has {part.frame_count:,} frames and {longest.name} has "
                    f"{longest.frame_count:,}: an array's files must differ in length by at "
                    "most 10%"
                )
        self._parts = parts
        channel_count = sum(part.channel_count for part in parts)
        dtype = np.result_type(*(part.dtype for part in parts))
        name = f"the array of {parts[0].name}"
        super().__init__(name, longest.sample_rate, channel_count, longest.frame_count, dtype)

    def _read_samples(self, start: int, stop: int) -> np.ndarray:
        stacked, first_channel = np.zeros((self.channel_count, stop - start), self.dtype), 0
        for part in self._parts:
            samples = part.read(start, stop)
            stacked[first_channel : first_channel + len(samples), : samples.shape[1]] = samples
            first_channel += len(samples)
        return stacked

    def close(self) -> None:
        for part in self._parts:
            part.close()
