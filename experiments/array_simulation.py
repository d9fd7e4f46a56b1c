"""A shallow-water simulation for the array experiments, with multipath, noise and motion."""

from dataclasses import dataclass
from functools import cache
from typing import Self

import numpy as np
from scipy import fft, optimize

from uwsep.audio.reading import open_recording
from uwsep.audio.resampling import resample_audio
from uwsep.datasets.corpus import list_clips

SAMPLE_RATE, SOUND_SPEED = 16_000, 1500.0
TETRAHEDRON = np.array([[1, 1, 1], [1, -1, -1], [-1, 1, -1], [-1, -1, 1]]) / np.sqrt(8)
_OVERSAMPLING = 8
_LEAD_IN_S = 0.5
_MIN_ERROR_ENERGY = 1e-300
_MIN_SI_SDR_RATIO = 1e-3  # -30 dB


class SegmentSampler:
    """Samples segments from a directory of recordings, high-pass filtered at 20 Hz."""

    def __init__(self, directory: str, split: str) -> None:
        self._clips = list_clips(directory, split)

    def sample_segment(self, kind: str, duration_s: float, rng: np.random.Generator) -> np.ndarray:
        """Return the loudest of four segments of one clip, with 1 s extra for path delays."""
        paths = [clip.path for clip in self._clips if clip.category == kind]
        audio = _load_clip(paths[rng.integers(len(paths))])
        length = int((duration_s + 1) * SAMPLE_RATE)
        audio = np.resize(audio, max(len(audio), length + SAMPLE_RATE))
        starts = rng.integers(len(audio) - length, size=4)
        return max((audio[start : start + length] for start in starts), key=np.std)


@cache
def _load_clip(path: str) -> np.ndarray:
    with open_recording(path) as recording:
        audio = recording.read(0, int(40 * recording.sample_rate))[0].astype(np.float32)
        audio = resample_audio(audio - audio.mean(), recording.sample_rate, SAMPLE_RATE)
    n_fft = fft.next_fast_len(len(audio), real=True)
    response = 1 - 1 / (1 + (fft.rfftfreq(n_fft, 1 / SAMPLE_RATE) / 20) ** 8)
    return fft.irfft(fft.rfft(audio, n_fft) * response.astype(np.float32), n_fft)[: len(audio)]


@dataclass
class Waveguide:
    """Water of constant depth, with hydrophones that have small position and gain errors."""

    depth_m: float
    bottom_reflection: float
    positions_m: np.ndarray
    gains: np.ndarray

    @classmethod
    def sample_for_array(cls, positions_m: np.ndarray, rng: np.random.Generator) -> Self:
        """Return a random waveguide, with the array at two thirds of its depth."""
        depth_m = rng.uniform(25, 80)
        positions_m = (
            positions_m + rng.normal(0, 0.003, positions_m.shape) - [0, 0, 2 * depth_m / 3]
        )
        gains = 10 ** (rng.uniform(-1, 1, (len(positions_m), 1)) / 20)
        return cls(depth_m, rng.uniform(0.3, 0.6), positions_m, gains)

    def propagate_source(
        self, source: np.ndarray, start_position: np.ndarray, end_position: np.ndarray
    ) -> np.ndarray:
        """Return `(channels, samples)` at unit RMS, for a source that moves in a straight line."""
        oversampled = resample_audio(source, SAMPLE_RATE, _OVERSAMPLING * SAMPLE_RATE)
        slopes = np.diff(oversampled)
        sample_indices = np.arange(len(source) - SAMPLE_RATE)
        knots = np.linspace(0, len(sample_indices), 200)
        trajectory = np.linspace(start_position, end_position, len(knots))
        min_distance_m = np.linalg.norm(trajectory - self.positions_m[0], axis=1).min()
        received = np.zeros((len(self.positions_m), len(sample_indices)), np.float32)
        for order in range(-2, 3):
            for sign in (1, -1):
                image = trajectory * [1, 1, sign] + [0, 0, 2 * order * self.depth_m]
                reflection_gain = sign * (-self.bottom_reflection) ** abs(order)
                for channel, position in zip(received, self.positions_m, strict=True):
                    knot_distances_m = np.linalg.norm(image - position, axis=1)
                    distances_m = np.interp(sample_indices, knots, knot_distances_m)
                    offsets_s = _LEAD_IN_S - (distances_m - min_distance_m) / SOUND_SPEED
                    indices = (sample_indices + offsets_s * SAMPLE_RATE) * _OVERSAMPLING
                    floors = indices.astype(int)
                    interpolated = oversampled[floors] + slopes[floors] * (indices - floors)
                    channel += interpolated * reflection_gain / distances_m
        return received * self.gains / received.std()

    def generate_noise(self, sample_count: int, rng: np.random.Generator) -> np.ndarray:
        """Return isotropic ambient noise at -20 dB, plus sensor noise at -30 dB."""
        frequencies_hz = fft.rfftfreq(sample_count, 1 / SAMPLE_RATE)
        spectrum = np.zeros((len(self.positions_m), len(frequencies_hz)), complex)
        offsets_m = self.positions_m - self.positions_m[0]
        for direction in rng.normal(size=(40, 3)):
            advances_s = offsets_m @ direction / np.linalg.norm(direction) / SOUND_SPEED
            phase_cycles = np.outer(advances_s, frequencies_hz) + rng.random(len(frequencies_hz))
            phase = (2 * np.pi * phase_cycles).astype(np.float32)
            spectrum += np.cos(phase) + 1j * np.sin(phase)
        ambient = fft.irfft(spectrum / np.sqrt(frequencies_hz + 100), sample_count)
        return 0.1 * self.gains * ambient / ambient.std() + 0.03 * rng.normal(size=ambient.shape)


def bearing_to_position(bearing_deg: float, distance_m: float, depth_m: float) -> np.ndarray:
    """Return x, y and z in metres."""
    angle = np.radians(bearing_deg)
    return np.array([distance_m * np.sin(angle), distance_m * np.cos(angle), -depth_m])


def compute_si_sdr(estimate: np.ndarray, reference: np.ndarray) -> float:
    """Return the scale-invariant signal-to-distortion ratio in dB, with a floor of -30 dB."""
    estimate, reference = estimate.astype(float), reference.astype(float)
    target_energy = (estimate @ reference) ** 2 / (reference @ reference)
    error_energy = max(estimate @ estimate - target_energy, _MIN_ERROR_ENERGY)
    return 10 * np.log10(max(target_energy / error_energy, _MIN_SI_SDR_RATIO))


def compute_si_sdr_improvements(
    estimates: np.ndarray, references: np.ndarray, mixture: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each reference's improvement in dB under the best assignment, and that assignment."""
    improvements_db = np.array(
        [
            [compute_si_sdr(estimate, reference) for estimate in estimates]
            - compute_si_sdr(mixture, reference)
            for reference in references
        ]
    )
    rows, assignment = optimize.linear_sum_assignment(improvements_db, maximize=True)
    return improvements_db[rows, assignment], assignment
