"""The mixtures on which methods are scored: from a dataset, an export or recordings."""

import os
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from uwsep.audio.reading import open_recording, read_audio
from uwsep.datasets.corpus import list_clips
from uwsep.datasets.dataset import Dataset, load_dataset
from uwsep.datasets.mixtures import MixtureSampler, Trial, is_dataset, iterate_dataset_trials
from uwsep.datasets.premixed import PremixedExample, find_premixed_examples, select_premixed_split
from uwsep.datasets.splits import SPLITS
from uwsep.evaluation.candidates import Candidate
from uwsep.separation.method_selection import MAX_SOURCES
from uwsep.support.checks import validate_integer, validate_positive_number
from uwsep.support.errors import InputError
from uwsep.support.toml_files import check_choice

_DEFAULT_MIXTURE_COUNT = 100
_MAX_MIXTURE_DURATION_S = 3600
_SAMPLE_RATE_PROBE_COUNT = 32


@dataclass(frozen=True)
class TrialRequest:
    """The arguments of `evaluate_model` that select the mixtures."""

    data: str | os.PathLike[str] | Dataset
    split: str | None
    count: int | None
    kinds: Sequence[str]
    n_sources: int | None
    seconds: float
    sample_rate: float | None
    seed: int

    def open_trials(self, candidates: Sequence[Candidate]) -> tuple[int, Iterator[Trial]]:
        """Return the number of mixtures, and the mixtures. Recordings suit `candidates`."""
        data = self.data
        split = self.split or (data.split if isinstance(data, Dataset) else None)
        check_choice(split or "test", SPLITS, "split")
        count = None if self.count is None else validate_integer(self.count, "count")
        seed = validate_integer(self.seed, "seed", minimum=0)
        examples = [] if is_dataset(data) else find_premixed_examples(data)
        if not (examples or is_dataset(data)):
            count = count or _DEFAULT_MIXTURE_COUNT
            return count, self._mix_recordings(candidates, split or "test", count, seed)
        if self.kinds or self.n_sources or self.sample_rate:
            raise InputError(
                f"{os.fspath(data)} is mixed already: omit kinds, n_sources and sample_rate"
            )
        if examples:
            examples = select_premixed_split(examples, split)[:count]
            return len(examples), map(_read_trial, examples)
        dataset = load_dataset(data, split or "test")
        count = min(count or len(dataset), len(dataset))
        return count, iterate_dataset_trials(dataset, count)

    def _mix_recordings(
        self, candidates: Sequence[Candidate], split: str, count: int, seed: int
    ) -> Iterator[Trial]:
        if validate_positive_number(self.seconds, "seconds") > _MAX_MIXTURE_DURATION_S:
            raise InputError(
                f"seconds is {self.seconds}, above the limit of {_MAX_MIXTURE_DURATION_S:,}"
            )
        if self.sample_rate is None:
            rates = [candidate.sample_rate for candidate in candidates if candidate.sample_rate]
            sample_rate = max(rates) if rates else self._find_median_sample_rate()
        else:
            sample_rate = validate_positive_number(self.sample_rate, "sample_rate")
        kinds = [self.kinds] if isinstance(self.kinds, str) else self.kinds
        default_kinds = next((x.training_kinds for x in candidates if x.training_kinds), ())
        sampler = MixtureSampler.from_directory(self.data, split, sample_rate, kinds, default_kinds)
        n_sources = max(len(sampler.kinds), 2) if self.n_sources is None else self.n_sources
        n_sources = validate_integer(n_sources, "n_sources", minimum=2, maximum=MAX_SOURCES)
        return sampler.generate_trials(count, self.seconds, [n_sources], seed)

    def _find_median_sample_rate(self) -> float:
        clips, sample_rates = list_clips(self.data), []
        for clip in clips[:: -(-len(clips) // _SAMPLE_RATE_PROBE_COUNT)]:
            with open_recording(clip.path) as recording:
                sample_rates.append(recording.sample_rate)
        return statistics.median_high(sample_rates)


def _read_trial(example: PremixedExample) -> Trial:
    """Read the mixture, and the first channel of each source."""
    (mixture, sample_rate), sources = read_audio(example.mixture_path), []
    for path in example.source_paths.values():
        source, source_rate = read_audio(path)
        if (source.shape[1], source_rate) != (mixture.shape[1], sample_rate):
            raise InputError(
                f"{path} has {source.shape[1]:,} frames at {source_rate:,} Hz, but its mixture "
                f"has {mixture.shape[1]:,} at {sample_rate:,} Hz: they must be equal"
            )
        sources.append(source[0])
    return Trial(tuple(example.source_paths), np.array(sources), mixture, sample_rate)
