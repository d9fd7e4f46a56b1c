"""The multichannel Wiener filter for one block, given the source trajectories."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from uwsep.audio.excerpts import compute_peak_amplitude, remove_dc_offset
from uwsep.doa.geometry import ArrayGeometry
from uwsep.doa.trajectories import SourceTrajectory
from uwsep.dsp.beamforming import apply_wiener_filter
from uwsep.dsp.transform import Transform

_MISMATCH_FRACTION = 3e-4  # of a source's power, which is uncorrelated between hydrophones
_RELATIVE_RMS_FLOOR, _ABSOLUTE_RMS_FLOOR = 1e-3, 1e-20


@dataclass(frozen=True, kw_only=True)
class BlockFilter:
    """Separates `sources` from each other, from `interferers`, and from sea and sensor noise."""

    sources: list[SourceTrajectory]
    interferers: list[SourceTrajectory]
    channels: np.ndarray
    geometry: ArrayGeometry
    transform: Transform
    sample_rate: float
    n_iter: int

    def __call__(self, samples: np.ndarray, start: int, track_count: int) -> np.ndarray:
        """Return `(track_count, samples)`. Tracks beyond `len(sources)` are zero."""
        sample_count = samples.shape[-1]
        tracks = np.zeros((track_count, sample_count), samples.dtype)
        if not self.sources:
            return tracks
        mixture = samples[self.channels]
        mixture /= (peak_amplitude := compute_peak_amplitude(mixture))
        mixture = remove_dc_offset(mixture).astype(np.float32, copy=False)
        rms = np.sqrt(np.vecdot(mixture, mixture) / sample_count)
        rms = np.maximum(rms, _RELATIVE_RMS_FLOOR * rms.max() + _ABSOLUTE_RMS_FLOOR)
        spectrum = self.transform.stft(np.divide(mixture, rms[:, None], out=mixture))

        trajectories = self.sources + self.interferers
        times_s = (start + np.arange(spectrum.shape[-1]) * self.transform.hop) / self.sample_rate
        delays_s = np.array([trajectory.interpolate_delays(times_s) for trajectory in trajectories])
        source_coherences = [
            self._compute_source_coherence(
                source_delays_s.mean(axis=1), np.exp(trajectory.average_log_gains(times_s)) / rms
            )
            for trajectory, source_delays_s in zip(trajectories, delays_s, strict=True)
        ]
        phase_cycles = delays_s * self.sample_rate / self.transform.n_fft
        coherences = np.array(source_coherences + self._noise_coherences, np.float32)
        estimates = apply_wiener_filter(spectrum, phase_cycles, coherences, self.n_iter)
        source_count = len(self.sources)
        tracks[:source_count] = self.transform.istft(estimates[:source_count], sample_count)
        tracks *= peak_amplitude * float(rms[0])
        return tracks

    def _compute_source_coherence(self, delays_s: np.ndarray, gains: np.ndarray) -> np.ndarray:
        _, sensor_coherence = self._noise_coherences
        coherence = self.geometry.compute_source_coherence(self._frequencies_hz, delays_s)
        coherence += _MISMATCH_FRACTION * sensor_coherence
        return coherence * (np.outer(gains, gains) / np.mean(gains**2))[..., None]

    @cached_property
    def _frequencies_hz(self) -> np.ndarray:
        return np.fft.rfftfreq(self.transform.n_fft, 1 / self.sample_rate).astype(np.float32)

    @cached_property
    def _noise_coherences(self) -> list[np.ndarray]:
        """The coherence of diffuse sea noise, and of uncorrelated sensor noise."""
        diffuse = self.geometry.compute_diffuse_coherence(self._frequencies_hz)
        identity = np.broadcast_to(np.eye(len(diffuse))[..., None], diffuse.shape)
        return [diffuse + _MISMATCH_FRACTION * identity, identity]
