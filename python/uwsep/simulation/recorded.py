"""Sampling a scenario's recorded sources from audio files, with no overlap between splits."""

import functools
import math
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from uwsep.audio.reading import open_recording, read_first_channel
from uwsep.datasets.corpus import Clip, list_clips
from uwsep.simulation.scenario import Scenario
from uwsep.simulation.sections.source import RECORDING_KIND, SourceSection
from uwsep.support.errors import InputError

FINGERPRINT_BYTES = 1 << 16
BLOCK_SECONDS = 4
# Every read decodes these formats from the start, so they are read in fewer, longer blocks.
UNSEEKABLE_SUFFIXES = {".mp3", ".ogg", ".opus"}
UNSEEKABLE_BLOCK_SAMPLES = 1 << 18
MAX_EXCERPT_ATTEMPTS = 20


class SourceFile(NamedTuple):
    """A manifest entry for a source audio file. `split` is empty if the file is split in time."""

    path: str
    name: str
    category: str
    label: str
    recording: str
    split: str
    samples: int
    fingerprint: str


def find_source_files(scenario: Scenario, paths: Sequence[Path]) -> list[SourceFile]:
    """Return the files for the recorded sources: `paths`, or the contents of one directory."""
    recorded_sources = [source for source in scenario.sources if source.kind == RECORDING_KIND]
    if not paths:
        if any("fallback" not in source.explicit_parameters for source in recorded_sources):
            raise InputError("the scenario has recorded sources: specify --recordings")
        return []
    if not recorded_sources:
        raise InputError(f'recordings were given, but no source has kind = "{RECORDING_KIND}"')
    for path in paths:
        if not path.exists():
            raise InputError(f"there is no recording or directory of recordings at {path}")
    if len(paths) == 1 and paths[0].is_dir():
        root, clips = paths[0], _list_matching_clips(recorded_sources, paths[0])
        class_count = len({_get_class(source) for source in recorded_sources})
        if len(clips) != len(recorded_sources) or class_count > 1:
            return [_read_file_metadata(clip, root, scenario.sample_rate) for clip in clips]
        paths = [clip.path for clip in clips]
    if len(paths) != len(recorded_sources):
        raise InputError(
            "specify one directory of recordings, or one file for each of the "
            f"{len(recorded_sources)} recorded sources, not {len(paths)}"
        )
    return [
        _read_file_metadata(Clip(path, "", path.name), path.parent, scenario.sample_rate)
        for path in paths
    ]


class SourceFileSampler:
    """Samples excerpts from the files available to each recorded source in each split."""

    def __init__(self, scenario: Scenario, source_files: Sequence[SourceFile]) -> None:
        self._scenario = scenario
        self._candidates: dict[tuple[int, str], list[SourceFile]] = {}
        recorded_sources = [
            (index, source)
            for index, source in enumerate(scenario.sources)
            if source.kind == RECORDING_KIND and source_files
        ]
        for file_index, (source_index, source) in enumerate(recorded_sources):
            for split in (split for split, weight in scenario.splits if weight):
                candidates = [
                    file
                    for file in source_files
                    if file.split == split and _matches_class(file, source)
                ]
                self._candidates[source_index, split] = (
                    candidates if source_files[0].split else [source_files[file_index]]
                )
                if not self._candidates[source_index, split]:
                    raise InputError(
                        f"source {scenario.source_names[source_index]} has no recording in the "
                        f"{split} split: add recordings, change [splits], or specify one file "
                        "for each source"
                    )

    def has_files(self, source_index: int, split: str) -> bool:
        return (source_index, split) in self._candidates

    def sample_excerpt(
        self,
        rng: np.random.Generator,
        source_index: int,
        split: str,
        window: slice,
        length: int,
        used_recordings: set[str],
    ) -> tuple[np.ndarray, dict[str, Any]]:
        """Return `length` samples for a source, and the file and offset of their `window`.

        Recordings in `used_recordings` are skipped if the split has others. The selected recording
        is added to that set.
        """
        candidates, sample_rate = self._candidates[source_index, split], self._scenario.sample_rate
        for _ in range(MAX_EXCERPT_ATTEMPTS):
            source_file = candidates[rng.integers(len(candidates))]
            if source_file.recording in used_recordings:
                unused = [file for file in candidates if file.recording not in used_recordings]
                unused = unused or candidates
                source_file = unused[rng.integers(len(unused))]
            range_start, range_stop = self._get_split_range(source_file, split, length)
            if range_stop - range_start >= length:
                start = int(rng.integers(range_start, range_stop - length + 1))
            else:
                unused_sample_count = source_file.samples - (window.stop - window.start)
                min_offset, max_offset = sorted((unused_sample_count, 0))
                start = int(rng.integers(min_offset, max_offset + 1)) - window.start
            signal = _read_excerpt(source_file, sample_rate, start, start + length)
            if signal[window].any():
                used_recordings.add(source_file.recording)
                return signal, {
                    "kind": RECORDING_KIND,
                    "file": source_file.name,
                    "recording": source_file.recording,
                    "offset": (start + window.start) / sample_rate,
                }
        raise InputError(f"{source_file.path} is mostly digital silence: trim or remove it")

    def _get_split_range(self, source_file: SourceFile, split: str, length: int) -> tuple[int, int]:
        """Return the half-open sample range of `source_file` that is assigned to `split`."""
        if source_file.split:
            return 0, source_file.samples
        weights = dict(self._scenario.splits)
        preceding_weights = list(weights.values())[: list(weights).index(split)]
        range_start, range_stop = (
            round(source_file.samples * sum(included_weights) / sum(weights.values()))
            for included_weights in (preceding_weights, [*preceding_weights, weights[split]])
        )
        if range_stop - range_start < length:
            sample_rate = self._scenario.sample_rate
            raise InputError(
                f"{source_file.path} is too short: its {split} range lasts "
                f"{(range_stop - range_start) / sample_rate:.3g} s, "
                f"but an example requires {length / sample_rate:.3g} s"
            )
        return range_start, range_stop


def _get_class(source: SourceSection) -> str:
    return source.explicit_parameters.get("class", "").lower()


def _matches_class(clip: Clip | SourceFile, source: SourceSection) -> bool:
    return _get_class(source) in ("", clip.category, clip.label.lower()) or not clip.category


def _list_matching_clips(sources: Sequence[SourceSection], directory: Path) -> list[Clip]:
    clips = list_clips(directory, classes=["ship"])  # `_matches_class` also tries each label
    # If there are class subdirectories, top-level files belong to no class and are ignored.
    clips = [clip for clip in clips if clip.category] or clips
    for source in sources:
        if not any(_matches_class(clip, source) for clip in clips):
            classes = ", ".join(sorted({clip.category for clip in clips}))
            raise InputError(
                f"{directory} has no class {_get_class(source)!r}, only {classes}: "
                "specify the directory of one class, or change the source's class"
            )
    return [clip for clip in clips if any(_matches_class(clip, source) for source in sources)]


def _read_file_metadata(clip: Clip, root: Path, sample_rate: int) -> SourceFile:
    with open_recording(clip.path) as recording:
        sample_count = int(recording.frame_count * sample_rate // recording.sample_rate)
    file_size = clip.path.stat().st_size
    with clip.path.open("rb") as file:
        file.seek(max(file_size - FINGERPRINT_BYTES, 0) // 2)
        fingerprint = f"{file_size}:{zlib.crc32(file.read(FINGERPRINT_BYTES)):08x}"
    name = clip.path.relative_to(root) if clip.path.is_relative_to(root) else clip.path
    return SourceFile(
        path=str(clip.path.absolute()),
        name=name.as_posix(),
        category=clip.category,
        label=clip.label,
        recording=clip.recording,
        split=clip.split or "",
        samples=sample_count,
        fingerprint=fingerprint,
    )


def _read_excerpt(source_file: SourceFile, sample_rate: int, start: int, stop: int) -> np.ndarray:
    """Return `start:stop` of the first channel without DC offset, zero-padded outside the file."""
    block_s = BLOCK_SECONDS
    if Path(source_file.path).suffix.lower() in UNSEEKABLE_SUFFIXES:
        block_s = max(block_s, UNSEEKABLE_BLOCK_SAMPLES // sample_rate)
    block_length = block_s * sample_rate
    signal = np.zeros(stop - start, np.float32)
    stop_block = math.ceil(min(stop, source_file.samples) / block_length)
    for block_index in range(max(start, 0) // block_length, stop_block):
        chunk_start = max(start, block_index * block_length)
        chunk = _read_block(source_file, sample_rate, block_index * block_s, block_s)
        chunk = chunk[chunk_start - block_index * block_length :]
        offset = chunk_start - start
        signal[offset : offset + len(chunk)] = chunk[: stop - chunk_start]
    file_samples = signal[max(-start, 0) : source_file.samples - start]
    if file_samples.size:
        file_samples -= file_samples.mean()
    return signal


@functools.lru_cache(maxsize=128)
def _read_block(
    source_file: SourceFile, sample_rate: int, start_s: int, duration_s: int
) -> np.ndarray:
    # Integer seconds are sample boundaries at both rates. One second of context on each side
    # keeps the resampler's edge transients out of the block.
    context_s = min(start_s, 1)
    with open_recording(source_file.path) as recording:
        file_sample_rate = int(recording.sample_rate)
        start = (start_s - context_s) * file_sample_rate
        stop = (start_s + duration_s + 1) * file_sample_rate
        # `_read_excerpt` removes the DC offset after resampling, over the excerpt only.
        audio = read_first_channel(recording, sample_rate, start, stop, remove_dc=False)
    return audio[context_s * sample_rate : (context_s + duration_s) * sample_rate].copy()
