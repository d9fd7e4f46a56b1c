"""The example pipeline: source generation, mixing, propagation and additive noise."""

import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np

from uwsep.datasets.shards import Example
from uwsep.simulation.recorded import SourceFile, SourceFileSampler
from uwsep.simulation.scenario import MAX_EXAMPLE_BYTES, Scenario
from uwsep.simulation.sections.channel import ChannelRealisation
from uwsep.simulation.sections.distributions import get_extreme_values
from uwsep.support.errors import InputError
from uwsep.support.parallel.cancellation import raise_if_cancelled

# Each stage has its own random stream, so changing the noise does not change the sources.
MIXING_STREAM, CHANNEL_STREAM, NOISE_STREAM, FIRST_SOURCE_STREAM = range(4)
CREST_FACTOR = 5  # The assumed peak-to-RMS ratio of a source.
MAX_INTERPRETER_BOUND_SAMPLES = 2048


@dataclass
class _NoiselessExample:
    """An example before noise is added. `mixture` has propagation context around `window`."""

    index: int
    mixture: np.ndarray
    window: slice
    sources: np.ndarray
    realisation: ChannelRealisation | None
    parameters: dict[str, Any]


class ExampleGenerator:
    """Generates a scenario's examples, each as a pure function of the seed and its index."""

    def __init__(
        self, scenario: Scenario, seed: int, source_files: Sequence[SourceFile] = ()
    ) -> None:
        self._scenario, self._seed = scenario, seed
        self._file_sampler = SourceFileSampler(scenario, source_files)
        self._split_cycle = scenario.splits.compute_cycle()
        # On short arrays, threads spend longer exchanging the GIL than NumPy computes without it.
        # So one thread at a time generates signals, while the others propagate theirs.
        is_short = scenario.sample_count <= MAX_INTERPRETER_BOUND_SAMPLES
        # A directory of recordings is the exception, since decoding releases the GIL for long.
        use_lock = is_short and len(source_files) <= len(scenario.sources)
        self._interpreter_lock = threading.Lock() if use_lock else nullcontext()
        self._expected_peak_pa = sum(
            max(get_extreme_values(source.peak or source.rms or 1.0))
            * (1 if source.peak else CREST_FACTOR)
            for source in scenario.sources
        )

    def generate_examples(self, indices: Sequence[int]) -> list[Example]:
        """Return the examples at `indices`, batching those with the same channel realisation."""
        with self._interpreter_lock:
            examples = [self._mix_sources(index) for index in indices]
        batches = defaultdict(list)
        for example in examples:
            if example.realisation:
                # Batching does not speed up the FDTD, and cancellation is checked between batches.
                batch_id = example.index if example.realisation.needs_fdtd else None
                batches[example.realisation, example.mixture.shape, batch_id].append(example)
        for (realisation, *_), batch in batches.items():
            self._propagate_batch(realisation, batch)
        with self._interpreter_lock:
            return [self._finalise_example(example) for example in examples]

    def check_first_examples(self) -> None:
        """Generate the first example of each split up to propagation, to raise errors early."""
        for split in dict.fromkeys(self._split_cycle):
            self._mix_sources(self._split_cycle.index(split))

    def _create_rng(self, index: int, stream: int) -> np.random.Generator:
        return np.random.default_rng(np.random.SeedSequence(self._seed, spawn_key=(index, stream)))

    def _mix_sources(self, index: int) -> _NoiselessExample:
        raise_if_cancelled()
        scenario, sample_rate = self._scenario, self._scenario.sample_rate
        split = self._split_cycle[index % len(self._split_cycle)]
        with _prefix_errors(f"example {index}"):
            rng = self._create_rng(index, MIXING_STREAM)
            mixing = scenario.mixing[rng.integers(len(scenario.mixing))]
            operator = mixing.sample_operator(rng, len(scenario.sources), sample_rate)
            realisation, channel_context, channel_parameters = None, 0, {}
            if scenario.channel:
                realisation, values = scenario.channel.sample_parameters(
                    self._create_rng(index, CHANNEL_STREAM), scenario.channel_count
                )
                channel_context = realisation.compute_context_length(
                    sample_rate, values["distances"], self._expected_peak_pa
                )
                channel_parameters = {"channel": values}
            window_start = operator.context_lengths[0] + channel_context
            window = slice(window_start, window_start + scenario.sample_count)
            length = window.stop + channel_context + operator.context_lengths[1]
            if length / scenario.sample_count * scenario.example_bytes > 2 * MAX_EXAMPLE_BYTES:
                raise InputError(
                    f"echoes and dispersion require {length:,} samples: shorten the paths"
                )
            signals, source_parameters = self._generate_sources(index, split, window, length)
        mixture = operator.mix_signals(signals)
        return _NoiselessExample(
            index,
            mixture[:, window.start - channel_context : window.stop + channel_context],
            slice(channel_context, channel_context + scenario.sample_count),
            signals[:, window].copy(),
            realisation,
            {
                "split": split,
                "sources": source_parameters,
                "mixing": operator.parameters,
                **channel_parameters,
            },
        )

    def _generate_sources(
        self, index: int, split: str, window: slice, length: int
    ) -> tuple[np.ndarray, list[dict[str, Any]]]:
        signals = np.empty((len(self._scenario.sources), length), np.float32)
        source_parameters = []
        used_recordings: set[str] = set()
        for source_index, source in enumerate(self._scenario.sources):
            rng = self._create_rng(index, FIRST_SOURCE_STREAM + source_index)
            with _prefix_errors(f"sources[{source_index}]"):
                if self._file_sampler.has_files(source_index, split):
                    signal, values = self._file_sampler.sample_excerpt(
                        rng, source_index, split, window, length, used_recordings
                    )
                else:
                    signal, values = source.generate_signal(
                        rng, window, length, self._scenario.sample_rate
                    )
            signals[source_index], level = source.scale_to_level(rng, signal, window)
            source_parameters.append(values | level)
        return signals, source_parameters

    def _propagate_batch(
        self, realisation: ChannelRealisation, batch: list[_NoiselessExample]
    ) -> None:
        raise_if_cancelled()
        mixtures = np.array([example.mixture for example in batch])
        distances = np.array([example.parameters["channel"]["distances"] for example in batch])
        try:
            received_pressures = realisation.propagate_mixtures(
                mixtures, self._scenario.sample_rate, distances
            )
        except InputError as error:
            if len(batch) == 1:
                raise InputError(f"example {batch[0].index}: {error}") from None
            # Retry individually, so that the error identifies the failing example.
            for example in batch:
                self._propagate_batch(realisation, [example])
            return
        for example, received_pressure in zip(batch, received_pressures, strict=True):
            example.mixture = received_pressure

    def _finalise_example(self, example: _NoiselessExample) -> Example:
        mixture, parameters = example.mixture[:, example.window], example.parameters
        if noise := self._scenario.noise:
            rng = self._create_rng(example.index, NOISE_STREAM)
            mixture, parameters["noise"] = noise.apply_noise(
                rng, mixture, self._scenario.sample_rate
            )
        return Example(mixture, example.sources, parameters)


@contextmanager
def _prefix_errors(prefix: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{prefix}: {error}") from None
