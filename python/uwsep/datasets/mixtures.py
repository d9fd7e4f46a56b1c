"""Mixtures of recordings for training and evaluation (Chen et al., eq. 20, 22 and 23)."""

import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from uwsep.datasets.corpus import list_clips, load_clip
from uwsep.datasets.dataset import Dataset
from uwsep.datasets.manifest import MANIFEST_FILE_NAME
from uwsep.datasets.premixed import find_premixed_examples
from uwsep.support.errors import InputError

PEAK_AMPLITUDE_RANGE = (0.75, 1.0)


class Trial(NamedTuple):
    """A mixture with its reference sources."""

    names: tuple[str, ...]
    sources: np.ndarray
    """`(sources, samples)`."""
    mixture: np.ndarray
    """`(channels, samples)`."""
    sample_rate: float


def is_dataset(directory: str | os.PathLike[str]) -> bool:
    """Return whether `directory` is a simulated dataset rather than a directory of recordings."""
    return (Path(directory).expanduser() / MANIFEST_FILE_NAME).is_file()


def iterate_dataset_trials(dataset: Dataset, count: int) -> Iterator[Trial]:
    """Yield a dataset's first `count` examples, or all if it has fewer."""
    for index in range(min(count, len(dataset))):
        example = dataset[index]
        yield Trial(dataset.names, example["sources"], example["mixture"], dataset.sample_rate)


class NoRecordingsError(InputError):
    """A split of a directory of recordings has no clips of a required kind."""


class MixtureSampler:
    """Samples sources at random from clips of several kinds.

    Args:
        recordings: For each kind, the clips of each of its recordings.
        sample_rate: The sample rate of the clips, in Hz.
    """

    def __init__(
        self, recordings: Mapping[str, Sequence[Sequence[np.ndarray]]], sample_rate: float
    ) -> None:
        self.recordings, self.sample_rate = recordings, sample_rate
        self.kinds = tuple(recordings)

    @classmethod
    def from_directory(
        cls,
        directory: str | os.PathLike[str],
        split: str,
        sample_rate: float,
        kinds: Sequence[str],
        default_kinds: Sequence[str] = (),
    ) -> Self:
        """Decode one split of a directory of recordings.

        If `kinds` is empty, use those of `default_kinds` that are present, or else every kind.
        """
        if find_premixed_examples(directory):
            raise InputError(
                f"{directory} contains mixtures with their sources, not a subdirectory of "
                "recordings per class: pass the dataset that it was exported from"
            )
        clips = list_clips(directory, classes=kinds or default_kinds)
        available_kinds = sorted({clip.category for clip in clips})
        kinds = kinds or [kind for kind in default_kinds if kind.lower() in available_kinds]
        for kind in kinds:
            if kind.lower() not in available_kinds:
                available_names = ", ".join(filter(None, available_kinds)) or "none"
                raise InputError(
                    f"{directory} has no subdirectory of {kind!r} recordings: "
                    f"it has {available_names}"
                )
        kinds = list(dict.fromkeys(kind.lower() for kind in kinds)) or available_kinds
        clips = [clip for clip in clips if clip.split == split and clip.category in kinds]
        if missing_kinds := set(kinds) - {clip.category for clip in clips}:
            raise NoRecordingsError(
                f"{directory} has no {split} recordings of {min(missing_kinds) or 'any kind'}: "
                "add recordings, since each is assigned to only one of train, validation and test"
            )
        # A memory-mapped file supports corpora larger than RAM and is shared by forked workers.
        with tempfile.TemporaryFile() as file:
            lengths = [file.write(load_clip(clip, sample_rate).data) // 4 for clip in clips]
            file.flush()
            decoded = np.asarray(np.memmap(file, np.float32, "r"))
        clips_by_kind: dict[str, dict[str, list[np.ndarray]]] = {kind: {} for kind in kinds}
        for clip, audio in zip(clips, np.split(decoded, np.cumsum(lengths)[:-1]), strict=True):
            clips_by_kind[clip.category].setdefault(clip.recording, []).append(audio)
        return cls(
            {kind: list(group.values()) for kind, group in clips_by_kind.items()}, sample_rate
        )

    def sample_kinds(self, rng: np.random.Generator, count: int) -> list[str]:
        """Return `count` kinds in `self.kinds` order, distinct unless there are too few."""
        kind_indices = np.resize(rng.permutation(len(self.kinds)), count)
        return [self.kinds[index] for index in np.sort(kind_indices)]

    def sample_windows(
        self, rng: np.random.Generator, kinds: Sequence[str], length: int
    ) -> list[tuple[np.ndarray, float]]:
        """Return a window of each of `kinds`, and the gain that scales its peak to 0.75–1.

        Recordings are sampled uniformly regardless of length. A clip below `length` is looped.
        """
        permutations = {kind: rng.permutation(len(self.recordings[kind])) for kind in self.kinds}
        windows = []
        for source_index, kind in enumerate(kinds):
            # Sources of the same kind come from different recordings.
            permutation, occurrence = permutations[kind], kinds[:source_index].count(kind)
            clips = self.recordings[kind][permutation[occurrence % len(permutation)]]
            clip = clips[int(rng.integers(len(clips)))]
            if len(clip) > length:
                window = clip[rng.integers(len(clip) - length + 1) :][:length]
            else:
                start = rng.integers(len(clip))
                window = np.concatenate([clip[start:], np.resize(clip, length - len(clip) + start)])
            peak = float(max(window.max(), -window.min()))
            windows.append((window, rng.uniform(*PEAK_AMPLITUDE_RANGE) / peak if peak else 0.0))
        return windows

    def generate_trials(
        self, count: int, seconds: float, n_sources: Sequence[int], seed: int
    ) -> Iterator[Trial]:
        """Yield `count` single-channel mixtures, cycling through the counts in `n_sources`."""
        length = max(round(seconds * self.sample_rate), 1)
        for index in range(count):
            # The third seed element separates these streams from training's `[seed, index]`.
            rng = np.random.default_rng([seed, index, 1])
            kinds = self.sample_kinds(rng, n_sources[index % len(n_sources)])
            windows = self.sample_windows(rng, kinds, length)
            sources = np.stack([gain * window for window, gain in windows])
            names = tuple(kind or "source" for kind in kinds)
            yield Trial(names, sources, sources.sum(axis=0, keepdims=True), self.sample_rate)
