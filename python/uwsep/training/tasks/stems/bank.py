"""Each stem's clips, decoded once into a temporary file and read back in excerpts.

Memory holds only an index, whatever the corpus's size, and loader workers share the file. It has
no name, so the operating system frees it even if training is killed.
"""

import itertools
import tempfile
import threading
import weakref
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from fnmatch import fnmatchcase
from typing import NamedTuple

import numpy as np

from uwsep.audio.reading import open_recording, read_first_channel
from uwsep.datasets.corpus import Clip
from uwsep.models.stems.settings import ULTRASONIC_SLOWDOWN
from uwsep.support.parallel.thread_limits import get_thread_count
from uwsep.training.tasks.stems.event_extraction import (
    ACTIVITY_INTERVAL_S,
    compute_interval_power,
    extract_event,
)
from uwsep.training.tasks.stems.recipe import StemDataSettings

_MAX_SEGMENT_SAMPLES = 1 << 22  # a longer clip is split into equal segments: 87 s at 48 kHz
_MAX_DECODING_THREADS = 16  # each takes up to 0.4 GB
_MIN_ACTIVITY = 0.003  # a segment whose activity never exceeds this is discarded
_MIN_RMS = 1e-20  # avoids division by zero when a silent segment is normalised
_MIN_ACTIVE_POWER = 1e-6  # relative to the segment's mean power
_ULTRASONIC_BAND_START = 0.8  # as a fraction of the Nyquist frequency of the network
_DTYPE = np.dtype(np.float32)


class SampleFile:
    """An append-only temporary file of float32 samples."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 (the finaliser closes it)
        self._lock = threading.Lock()
        weakref.finalize(self, self._file.close)

    def append_samples(self, samples: np.ndarray) -> int:
        """Write `samples` in C order, and return the index of the first."""
        with self._lock:
            offset = self._file.tell()
            self._file.write(np.ascontiguousarray(samples, _DTYPE).data)
            self._file.flush()
        return offset // _DTYPE.itemsize

    def map_samples(self, start: int, shape: tuple[int, int]) -> np.ndarray:
        """Return a read-only view of the samples from index `start`."""
        return np.memmap(self._file, _DTYPE, "r", start * _DTYPE.itemsize, shape)


class StemClip(NamedTuple):
    """One segment of a clip, with zero mean and unit RMS at its own sample rate."""

    file: SampleFile
    offset: int
    """The index in `file` of `(sample_count, signal_count)`: the signal, then an event's noise."""
    sample_count: int
    sample_rate: float
    is_event: bool
    activity: np.ndarray
    """The sampling weight of each `ACTIVITY_INTERVAL_S` as the anchor of an excerpt."""

    def sample_excerpt_start(self, rng: np.random.Generator, length: int) -> int:
        """Return a random start index, which is negative only if `length` exceeds the clip's."""
        interval_index = rng.choice(len(self.activity), p=self.activity / self.activity.sum())
        anchor_index = (interval_index + rng.random()) * ACTIVITY_INTERVAL_S * self.sample_rate
        start = anchor_index - rng.uniform(0.1, 0.9) * length
        unused_sample_count = self.sample_count - length
        return int(np.clip(start, min(unused_sample_count, 0), max(unused_sample_count, 0)))

    def read_excerpt(self, start: int, length: int) -> np.ndarray:
        """Return `(signal_count, length)`, zero-padded for an event and otherwise mirrored."""
        signal_count = 1 + self.is_event
        first, stop = max(start, 0), min(start + length, self.sample_count)
        shape = stop - first, signal_count
        signals = self.file.map_samples(self.offset + first * signal_count, shape).T
        padding = [(0, 0), (first - start, start + length - stop)]
        return np.pad(signals, padding) if self.is_event else np.pad(signals, padding, "symmetric")


class StemBank:
    """Samples a recording of a stem, then one of its clips, so that long ones don't dominate.

    Args:
        clips: The files to load. Each one's `category` is its stem.
        data: The recipe's `events`, `lowest`, `highest` and `groups` apply.
        max_sample_rate: Clips at a higher rate, in Hz, are resampled to this.
        is_ultrasonic: Whether to hold only the events above the Nyquist frequency of
            `max_sample_rate`, slowed down. Clips at a lower rate are omitted.
    """

    def __init__(
        self,
        clips: list[Clip],
        data: StemDataSettings,
        max_sample_rate: float,
        *,
        is_ultrasonic: bool = False,
    ) -> None:
        file = SampleFile()

        def cache_clip(clip: Clip) -> list[StemClip]:
            return list(_cache_segments(clip, data, max_sample_rate, file, is_ultrasonic))

        segments_by_recording: dict[tuple[str, str], list[StemClip]] = defaultdict(list)
        group_of_recording = {}
        with ThreadPoolExecutor(min(get_thread_count(), _MAX_DECODING_THREADS)) as executor:
            cached_clips = executor.map(cache_clip, clips)
            for clip, segments in zip(clips, cached_clips, strict=True):
                if segments:
                    key = clip.category, clip.recording
                    segments_by_recording[key] += segments
                    patterns = (x for x in data.groups if matches_pattern(clip, x))
                    group_of_recording[key] = clip.category, next(patterns, None)

        group_sizes = Counter(group_of_recording.values())
        self.recordings_by_stem: dict[str, list[list[StemClip]]] = {}
        weights_by_stem = defaultdict(list)
        for key, segments in segments_by_recording.items():
            stem, pattern = group = group_of_recording[key]
            weight = 1 if pattern is None else data.groups[pattern] / group_sizes[group]
            self.recordings_by_stem.setdefault(stem, []).append(segments)
            weights_by_stem[stem].append(weight * max(map(_compute_quality, segments)))
        self._probabilities = {stem: np.divide(x, sum(x)) for stem, x in weights_by_stem.items()}

    def __contains__(self, stem: str) -> bool:
        return stem in self.recordings_by_stem

    def sample_clip(self, rng: np.random.Generator, stem: str) -> StemClip:
        """Return a random clip of `stem`."""
        recordings = self.recordings_by_stem[stem]
        clips = recordings[rng.choice(len(recordings), p=self._probabilities[stem])]
        weights = np.array([_compute_quality(clip) for clip in clips])
        return clips[rng.choice(len(clips), p=weights / weights.sum())]


def matches_pattern(clip: Clip, pattern: str) -> bool:
    """Return whether the glob `pattern` matches `stem/file`, ignoring case.

    For a clip with an annotation, the name is `stem/annotation/directory/file`.
    """
    parts = [clip.annotation, clip.path.parent.name] if clip.annotation else []
    return fnmatchcase("/".join([clip.category, *parts, clip.path.name]).lower(), pattern.lower())


def matches_any_pattern(clip: Clip, patterns: Iterable[str]) -> bool:
    """Return whether `matches_pattern` holds for one of `patterns`."""
    return any(matches_pattern(clip, pattern) for pattern in patterns)


def select_training_clips(clips: list[Clip], patterns: tuple[str, ...]) -> list[Clip]:
    """Return the clips of the training split that match one of `patterns`."""
    return [x for x in clips if x.split == "train" and matches_any_pattern(x, patterns)]


def _compute_quality(clip: StemClip) -> float:
    """Return a sampling weight up to 1. Events with a high SNR make better targets."""
    return float(np.sqrt(clip.activity.max()))


def _cache_segments(
    clip: Clip,
    data: StemDataSettings,
    max_sample_rate: float,
    file: SampleFile,
    is_ultrasonic: bool,
) -> Iterator[StemClip]:
    """Write each usable segment of the clip's first channel to `file`, and yield its entry."""
    is_event = is_ultrasonic or clip.category in data.events
    band_hz = (
        max((hz for x, hz in data.lowest.items() if matches_pattern(clip, x)), default=0),
        min((hz for x, hz in data.highest.items() if matches_pattern(clip, x)), default=np.inf),
    )
    with open_recording(clip.path) as recording:
        sample_rate = read_rate = min(recording.sample_rate, max_sample_rate)
        if is_ultrasonic:
            if recording.sample_rate <= max_sample_rate:
                return
            read_rate = recording.sample_rate
            sample_rate = min(read_rate / ULTRASONIC_SLOWDOWN, max_sample_rate)
            band_hz = _ULTRASONIC_BAND_START * max_sample_rate / 2 * sample_rate / read_rate, np.inf
        sample_count = recording.frame_count * read_rate / recording.sample_rate
        segment_count = int(sample_count // _MAX_SEGMENT_SAMPLES) + 1
        bounds = np.linspace(0, recording.frame_count, segment_count + 1).astype(int).tolist()
        for start, stop in itertools.pairwise(bounds):
            samples = read_first_channel(recording, read_rate, start, stop, remove_dc=True)
            if is_ultrasonic:  # The audible band would dominate the normalisation.
                samples = np.diff(samples, prepend=samples[:1])
            samples /= max(float(samples.std()), _MIN_RMS)
            if is_event:
                event, activity = extract_event(
                    samples, sample_rate, *band_hz, unsteady_noise=data.unsteady_noise
                )
                signals = np.column_stack([event, samples - event])
            else:
                is_active = compute_interval_power(samples, sample_rate) > _MIN_ACTIVE_POWER
                signals, activity = samples, is_active.astype(float)
            if activity.max() > _MIN_ACTIVITY:
                offset = file.append_samples(signals)
                yield StemClip(file, offset, len(samples), sample_rate, is_event, activity)
