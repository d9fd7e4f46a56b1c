"""Single sources for the stem network's mixtures: augmented recordings, or synthetic signals.

Speed is perturbed by changing the STFT's frame length, and tempo by changing its hop.
"""

from collections.abc import Mapping

import numpy as np

from uwsep.dsp.transform import Transform
from uwsep.models.stems.cells import FrequencyCells
from uwsep.models.stems.settings import ULTRASONIC_SLOWDOWN
from uwsep.simulation.generators.reverberation import reverberate
from uwsep.simulation.generators.shaping import generate_smooth_noise
from uwsep.simulation.generators.table import GENERATORS
from uwsep.training.tasks.stems.bank import StemBank

# The probability that each generator runs at a sample rate of about 4 kHz. Most of these sources
# have low frequencies, and that rate is ten times cheaper.
_LOW_RATE_PROBABILITIES = {
    "calls": 0.5,
    "pulses": 0.55,
    "blasts": 0.55,
    "voices": 0.5,
    "moans": 1,
    "long-moans": 1,
    "airguns": 1,
    "seismic-survey": 0.85,
}
# The range of each generator's speed perturbation, relative to the default.
_SPEED_RANGES = {"moans": 1 / 3, "long-moans": 0.1, "mooring": 0}
_MIN_ULTRASONIC_FRACTION = 1e-3  # of a synthetic source's energy
_CLIPPING_PROBABILITY = 0.1
_MIN_RECORDED_WEIGHT = 1e-9  # keeps the total weight positive


class SourceSampler:
    """Samples source spectra, `(frames, bins)`, with no bins above a source's Nyquist frequency.

    Args:
        bank: The recorded clips.
        synthetic_fractions: By stem, the fraction of its sources from each kind of generator.
        cells: The frequency axis, which sets the frame duration.
        frame_count: The length of each spectrum.
    """

    def __init__(
        self,
        bank: StemBank,
        synthetic_fractions: Mapping[str, Mapping[str, float]],
        cells: FrequencyCells,
        frame_count: int,
    ) -> None:
        self.bank, self.synthetic_fractions = bank, synthetic_fractions
        self.cells, self.frame_count = cells, frame_count
        self._sample_rate = 2 * (cells.bin_count - 1) / cells.frame_duration_s

    def sample_recorded(self, rng: np.random.Generator, stem: str) -> np.ndarray:
        """Return an excerpt of a recording of `stem`, without augmentation."""
        return self._sample_excerpt(rng, stem, augment=False)[0]

    def sample_augmented(self, rng: np.random.Generator, stem: str) -> list[np.ndarray]:
        """Return a synthetic source or an augmented excerpt, optionally followed by its noise."""
        fractions = self.synthetic_fractions.get(stem, {})
        recorded_weight = max(1 - sum(fractions.values()), _MIN_RECORDED_WEIGHT)
        weights = np.append(list(fractions.values()), recorded_weight * (stem in self.bank))
        index = rng.choice(len(weights), p=weights / weights.sum())
        if index < len(fractions):
            return [self._synthesise_source(rng, list(fractions)[index])]
        return self._sample_excerpt(rng, stem, augment=True)

    def synthesise_ultrasonic(
        self, rng: np.random.Generator, kind: str, first_cell: int
    ) -> np.ndarray:
        """Return a slowed-down source from `first_cell` up, or zeros if it has too little there."""
        transform = self.cells.create_fast_transform(self._sample_rate)
        sample_rate = self._sample_rate * ULTRASONIC_SLOWDOWN
        samples = GENERATORS[kind](rng, self.frame_count * transform.hop - 1, sample_rate)
        spectrum = transform.stft(samples.astype(np.float32, copy=False)).T
        min_norm = _MIN_ULTRASONIC_FRACTION**0.5 * np.linalg.norm(spectrum)
        spectrum[:, : self.cells.edges[first_cell]] = 0
        return spectrum * (np.linalg.norm(spectrum) > min_norm)

    def _synthesise_source(self, rng: np.random.Generator, kind: str) -> np.ndarray:
        sample_rate = self._sample_rate
        if rng.random() < _LOW_RATE_PROBABILITIES.get(kind, 0):
            sample_rate = min(sample_rate, 4000 * 2 ** rng.triangular(-1, 0, 1))
        transform = self.cells.create_fast_transform(sample_rate)
        speed = 2 ** (rng.triangular(-1, 0, 0.6) * _SPEED_RANGES.get(kind, 1))
        samples = GENERATORS[kind](rng, self.frame_count * transform.hop - 1, sample_rate / speed)
        return transform.stft(_sample_clipping(rng, samples.astype(np.float32, copy=False))).T

    def _sample_excerpt(
        self, rng: np.random.Generator, stem: str, *, augment: bool
    ) -> list[np.ndarray]:
        clip = self.bank.sample_clip(rng, stem)
        max_shift_octaves = augment * (0.9 if rng.random() < 0.65 else 2.2)
        transform = self.cells.create_fast_transform(
            clip.sample_rate * 2 ** (max_shift_octaves * rng.triangular(-1, 0, 0.8))
        )
        # Only events change tempo: another hop would change the frame correlation of noise.
        if augment and clip.is_event and rng.random() < 0.5:
            hop = round(transform.hop * rng.uniform(0.65, 1.33))
            transform = Transform(transform.n_fft, max(min(hop, transform.n_fft // 3), 1))
        length = self.frame_count * transform.hop - 1
        signals = list(clip.read_excerpt(clip.sample_excerpt_start(rng, length), length))
        if not clip.is_event:
            samples = signals[0][:: -1 if augment and rng.random() < 0.3 else 1]
            return [transform.stft(_sample_clipping(rng, samples) if augment else samples).T]
        if not (augment and rng.random() < 0.4):
            del signals[1]
            if augment and rng.random() < 0.6:
                signals[0] = _warp_time(rng, signals[0])
        if augment and rng.random() < 0.25:
            decay_time_s, level_db = rng.uniform(0.2, 3), rng.uniform(-12, 6)
            signals[0] = reverberate(rng, signals[0], clip.sample_rate, decay_time_s, level_db)
        return [transform.stft(signal).T for signal in signals]


def _sample_clipping(rng: np.random.Generator, samples: np.ndarray) -> np.ndarray:
    """Occasionally clip all or part of `samples`, as an overloaded recorder does."""
    if rng.random() >= _CLIPPING_PROBABILITY:
        return samples
    limit = np.abs(samples).max() * np.float32(rng.uniform(0.1, 0.7))
    start, stop = (np.sort(rng.uniform(-0.5, 1.5, 2)).clip(0, 1) * len(samples)).astype(int)
    return np.concatenate(
        [samples[:start], samples[start:stop].clip(-limit, limit), samples[stop:]]
    )


def _warp_time(rng: np.random.Generator, samples: np.ndarray) -> np.ndarray:
    """Resample `samples` at a smoothly varying speed, which changes a call's frequency contour."""
    length = len(samples)
    depth = rng.uniform(0.03, 0.25)
    speed = np.exp(depth * generate_smooth_noise(rng, length, length, rng.uniform(0.08, 0.4)))
    positions = np.cumsum(speed, dtype=np.float64)
    warped = np.interp(positions * (length / positions[-1]), np.arange(length), samples)
    return warped.astype(np.float32)
