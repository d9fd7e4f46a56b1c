"""Free-field scenes, whose delays and bearings are known exactly."""

import numpy as np
import pytest
from scipy import optimize

import uwsep

TETRAHEDRON = np.array([[1, 1, 1], [1, -1, -1], [-1, 1, -1], [-1, -1, 1]]) / np.sqrt(8)
SOUND_SPEED = 1500
OVERSAMPLING = 16


class FreeFieldScene:
    """Noise sources, added one at a time, and their images at each hydrophone."""

    def __init__(self, positions=TETRAHEDRON, sample_rate=8000, duration_s=4.0, seed=0):
        self.positions, self.sample_rate = np.asarray(positions, float), sample_rate
        self.times_s = np.arange(round(sample_rate * duration_s)) / sample_rate
        self.rng, self.images = np.random.default_rng(seed), []

    def add_source(self, bearing_deg, distance_m=500.0, band=(0.02, 0.8), envelope=None):
        """`bearing_deg` may vary with time. `band` is in fractions of the Nyquist frequency."""
        sample_count = len(self.times_s)
        spectrum = np.fft.rfft(self.rng.normal(size=sample_count))
        frequencies = np.linspace(0, 1, len(spectrum))
        # A random spectral envelope makes different sources dominate different bins.
        spectrum *= np.exp(np.interp(frequencies, np.linspace(0, 1, 40), self.rng.normal(size=40)))
        spectrum *= (frequencies >= band[0]) & (frequencies <= band[1])
        oversampled = np.fft.irfft(spectrum, OVERSAMPLING * sample_count)
        bearing_rad = np.radians(np.broadcast_to(bearing_deg, sample_count))
        direction = np.c_[np.sin(bearing_rad), np.cos(bearing_rad), 0 * bearing_rad]
        source_position = distance_m * direction + self.positions.mean(0)
        ranges_m = np.linalg.norm(source_position - self.positions[:, None], axis=-1)
        emission_times_s = self.times_s - (ranges_m - distance_m) / SOUND_SPEED
        indices = OVERSAMPLING * self.sample_rate * emission_times_s % len(oversampled)
        image = np.interp(indices, np.arange(len(oversampled)), oversampled) / ranges_m
        self.images.append(image / image.std() * (1 if envelope is None else envelope))
        self.last_source_delays_s = (ranges_m[:, 0] - ranges_m[0, 0]) / SOUND_SPEED
        return self

    def generate_mixture(self, noise_std=0.03):
        mixture = sum(self.images)
        return (mixture + noise_std * self.rng.normal(size=mixture.shape)).astype(np.float32)

    def run_beamform(self, audio=None, blind=False, **options):
        options = {"method": "beamform", "n_sources": len(self.images)} | options
        audio = self.generate_mixture() if audio is None else audio
        positions = None if blind else self.positions
        return uwsep.separate(audio, self.sample_rate, positions=positions, **options)

    def match_tracks(self, result, channel=0):
        """Return each source's scale-dependent SDR in dB, and the index of its track."""
        expected = np.array(self.images)[:, None, channel]
        sdr_db = 10 * np.log10((expected**2).sum(-1) / ((expected - result.sources) ** 2).sum(-1))
        source_indices, track_indices = optimize.linear_sum_assignment(sdr_db, maximize=True)
        return sdr_db[source_indices, track_indices], track_indices


@pytest.fixture
def create_scene():
    return FreeFieldScene
