"""Excerpts of clips that are labelled only for the presence of a call, for the event head.

The mixtures hold only calls that are loud enough to extract from their noise. These excerpts keep
their noise, so they also train the head on faint calls.
"""

from dataclasses import replace

import numpy as np

from uwsep.datasets.corpus import Clip
from uwsep.models.stems.cells import FrequencyCells
from uwsep.models.stems.settings import PATCH_SIZE, StemSettings
from uwsep.training.tasks.stems.bank import StemBank, select_training_clips
from uwsep.training.tasks.stems.recipe import StemDataSettings

PRESENCE_KEYS = ("presence_power", "presence_stems", "presence_labels")
"""The entries that `PresenceSampler` adds to an example."""

_FRAME_COUNT = 4 * PATCH_SIZE
_PRESENT_PROBABILITY = 0.4
_MAX_SHIFT_OCTAVES = 0.25
_NOISE_PROBABILITY = 0.5
_NOISE_LEVEL_RANGE_DB = (-15, -2)  # relative to the excerpt, at the median bin
_TILT_DEVIATION = 0.3  # of the exponent of frequency by which the amplitude is scaled
_POWER_EPSILON = 1e-30  # avoids division by zero in an empty bin


class PresenceSampler:
    """Samples the training clips that match `data.present` and `data.absent`.

    Attributes:
        stem_indices: The stems that have clips of both labels. It is empty without an event head.
    """

    def __init__(
        self,
        clips: list[Clip],
        data: StemDataSettings,
        settings: StemSettings,
        cells: FrequencyCells,
    ) -> None:
        labelled_clips = [
            replace(clip, category=_format_category(index, is_present))
            for index, stem in enumerate(settings.stems)
            for is_present, patterns in enumerate([data.absent, data.present])
            for clip in select_training_clips(clips, patterns.get(stem, ()))
            if settings.event_head
        ]
        self._bank, self._cells = StemBank(labelled_clips, data, settings.sample_rate), cells
        self.stem_indices = [
            index
            for index in range(len(settings.stems))
            if all(_format_category(index, label) in self._bank for label in (False, True))
        ]
        sample_rates = (
            segments[0].sample_rate
            for index in self.stem_indices
            for segments in self._bank.recordings_by_stem[_format_category(index, True)]
        )
        nyquist_bin = max(sample_rates, default=0) / 2 * cells.frame_duration_s
        cell_counts = (x for x in settings.cropped_cells if cells.edges[x] >= nyquist_bin)
        self._cell_count = min(cell_counts, default=settings.cells)

    def sample_excerpts(self, rng: np.random.Generator, count: int) -> dict[str, np.ndarray]:
        """Return the `PRESENCE_KEYS` of `count` excerpts, or nothing if no stem has clips."""
        if not self.stem_indices:
            return {}
        stems = rng.choice(self.stem_indices, count)
        labels = rng.random(count) < _PRESENT_PROBABILITY
        power = np.stack([self._sample_power(rng, *x) for x in zip(stems, labels, strict=True)])
        return dict(zip(PRESENCE_KEYS, (power, stems, labels), strict=True))

    def _sample_power(
        self, rng: np.random.Generator, stem_index: int, is_present: bool
    ) -> np.ndarray:
        """Return `(frames, cells)`, at a random speed and tilt, and sometimes with more noise."""
        speed = 2 ** rng.uniform(-_MAX_SHIFT_OCTAVES, _MAX_SHIFT_OCTAVES)
        spectrum = self._sample_spectrum(rng, _format_category(stem_index, is_present), speed)
        if rng.random() < _NOISE_PROBABILITY:
            noise = self._sample_spectrum(rng, _format_category(stem_index, False), speed)
            bins = np.s_[:, : min(noise.shape[1], spectrum.shape[1])]
            signal_power, noise_power = (np.mean(abs(x[bins]) ** 2, 0) for x in (spectrum, noise))
            ratio = np.median(signal_power / (noise_power + _POWER_EPSILON))
            level_db = rng.uniform(*_NOISE_LEVEL_RANGE_DB)
            spectrum[bins] += np.sqrt(ratio) * 10 ** (level_db / 20) * noise[bins]
        gains = np.arange(1, spectrum.shape[1] + 1) ** rng.normal(0, _TILT_DEVIATION)
        power = (np.abs(spectrum * gains) ** 2).astype(np.float32)
        return self._cells.pool_bins(power)[:, : self._cell_count]

    def _sample_spectrum(self, rng: np.random.Generator, category: str, speed: float) -> np.ndarray:
        clip = self._bank.sample_clip(rng, category)
        transform = self._cells.create_fast_transform(clip.sample_rate * speed)
        length = _FRAME_COUNT * transform.hop - 1
        [samples] = clip.read_excerpt(clip.sample_excerpt_start(rng, length), length)
        return transform.stft(samples).T[:, : self._cells.edges[self._cell_count]]


def _format_category(stem_index: int, is_present: int) -> str:
    return f"{stem_index} {'present' if is_present else 'absent'}"
