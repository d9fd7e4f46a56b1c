"""Other recordings and synthetic clips that replace some sources of a kind with few recordings."""

from collections.abc import Collection
from pathlib import Path

import numpy as np

from uwsep.datasets.corpus import list_clips
from uwsep.datasets.mixtures import MixtureSampler
from uwsep.simulation.generators.sea import weather
from uwsep.simulation.generators.shaping import normalise_rms
from uwsep.simulation.generators.table import GENERATORS
from uwsep.support.toml_files import check_choice

_SNR_RANGE_DB = (0, 30)  # of a synthetic clip, since a real one also has its own noise


def load_substitutes(
    names: Collection[str],
    directory: Path | None,
    sample_rate: float,
    clip_count: int,
    duration_s: float,
) -> MixtureSampler:
    """Return the training recordings of each name's subdirectory, or else its generator's clips."""
    clips = list_clips(directory) if directory and names else []
    categories = {clip.category for clip in clips}
    recordings = {}
    for name in sorted(names):
        if directory and name.lower() in categories:
            sampler = MixtureSampler.from_directory(directory, "train", sample_rate, [name])
            recordings[name] = sampler.recordings[name.lower()]
        else:
            check_choice(name, [*sorted(categories), *GENERATORS], "subdirectory or generator")
            length = max(round(duration_s * sample_rate), 1)
            recordings[name] = [
                [_generate_clip(name, index, length, sample_rate)] for index in range(clip_count)
            ]
    return MixtureSampler(recordings, sample_rate)


def _generate_clip(kind: str, index: int, length: int, sample_rate: float) -> np.ndarray:
    rng = np.random.default_rng([index, *kind.encode()])
    signal, noise = (
        normalise_rms(x(rng, length, sample_rate)) for x in (GENERATORS[kind], weather)
    )
    return (signal + 10 ** (-rng.uniform(*_SNR_RANGE_DB) / 20) * noise).astype(np.float32)
