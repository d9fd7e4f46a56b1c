"""Random gains for a batch of sources, which model propagation and the recorder in each cell."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from uwsep.models.stems.cells import FrequencyCells
from uwsep.training.tasks.stems.planning import View

UNLIMITED_BANDWIDTH_HZ = 1e9
MIN_ROLL_OFF = 1e-3
"""The narrowest roll-off, as a fraction of the upper cutoff frequency."""

_BANDWIDTHS_HZ = (
    *(300, 500, 1000, 1000, 2000, 2500, 3000, 4000, 6000, 8000, 11_025, 12_000),
    *(16_000, 16_000, 16_000, 16_000, 22_050),
)
_MIN_CELL_WIDTH_HZ = 1e-3
_POWER_EPSILON = 1e-30  # avoids division by zero for a silent mixture
_MAX_TIME_KNOTS = 12  # of a fading pattern


class GainAugmenter:
    """Samples amplitude gains `(count, frames, cells)`. Time-invariant gains have one frame.

    No sampled bandwidth is much below `min_bandwidth_hz`.
    """

    def __init__(
        self, cells: FrequencyCells, view: View, device: torch.device, min_bandwidth_hz: float = 0
    ) -> None:
        self.generator = torch.Generator(device)
        edges = cells.edges[view.cells.start : view.cells.stop + 1]
        edges_hz = torch.tensor((edges - 0.5) / cells.frame_duration_s)
        max_bandwidth_hz = float(edges_hz[-1])
        edges_hz = edges_hz.to(device, torch.float32)
        self.lower_edges_hz = edges_hz[:-1]
        self.widths_hz = edges_hz.diff().clamp_min(_MIN_CELL_WIDTH_HZ)
        centres_hz = self.lower_edges_hz + self.widths_hz / 2
        self.frequencies_hz = centres_hz.clamp_min(0.3 / cells.frame_duration_s)
        self.octaves = torch.log2(self.frequencies_hz / 10 + 1)
        frame_indices = torch.arange(view.frame_count, device=device)[:, None]
        self.times_s = frame_indices * (cells.frame_duration_s / 4)
        self.bin_counts = self.widths_hz * cells.frame_duration_s
        bandwidths_hz = [hz for hz in _BANDWIDTHS_HZ if min_bandwidth_hz <= hz < max_bandwidth_hz]
        self.bandwidths_hz = torch.tensor(bandwidths_hz or [max_bandwidth_hz], device=device)

    def compute_passband_gains(
        self, low_hz: Tensor | float, high_hz: Tensor | float, roll_off: Tensor | float
    ) -> Tensor:
        """Return band-pass gains that fall to zero over the top fraction `roll_off` of the band."""
        in_band_fraction = ((high_hz - self.lower_edges_hz) / self.widths_hz).clamp(0, 1)
        centres_hz = self.lower_edges_hz + in_band_fraction * self.widths_hz / 2
        taper = ((1 - centres_hz / high_hz) / roll_off).clamp(0, 1)
        return taper**2 * in_band_fraction.sqrt() / (1 + (low_hz / self.frequencies_hz) ** 4)

    def sample_recorder_gains(self, count: int) -> Tensor:
        """Return passbands of random bandwidth and roll-off, so that neither identifies a stem."""
        low_hz = torch.where(
            self._sample_bernoulli(count, 0.4), 20, 5 * 40 ** self._sample_uniform(count, 0, 1) ** 2
        )
        high_hz = self._sample_bandwidths(count, 0.6)
        # A lossy codec drops its top bands in some frames only.
        frame_noise = self._sample_normal(count, len(self.times_s), 1)
        is_dropped = frame_noise > 2 * self._sample_uniform(count, -1, 1)
        has_codec = self._sample_bernoulli(count, 0.08)
        high_hz = high_hz * (1 - is_dropped * has_codec * self._sample_uniform(count, 0, 0.2))
        roll_off = self._sample_uniform(count, -0.03, 0.13).clamp_min(MIN_ROLL_OFF)
        return self.compute_passband_gains(low_hz, high_hz, roll_off)

    def sample_source_filter_gains(self, count: int) -> Tensor:
        """Return passbands that band-limit a few of the sources before they are mixed."""
        low_hz = self._sample_bernoulli(count, 0.08) * 20 * 20 ** self._sample_uniform(count, 0, 1)
        high_hz = self._sample_bandwidths(count, 0.15)
        return self.compute_passband_gains(low_hz, high_hz, self._sample_uniform(count, 0.01, 0.2))

    def sample_propagation_gains(self, is_diffuse: Tensor) -> Tensor:
        """Return the frequency response and fading of each source's propagation path.

        Multipath interference applies to every point source, and to few for which `is_diffuse`.
        """
        count, device = len(is_diffuse), self.frequencies_hz.device
        has_multipath = ~is_diffuse[:, None, None] | self._sample_bernoulli(count, 0.15)
        cell_count = len(self.frequencies_hz)
        cell_indices = torch.arange(cell_count, device=device)
        # Most responses are nearly flat, since the spectral shape identifies the source.
        strength = self._sample_uniform(count, 0, 1) + self._sample_bernoulli(count, 0.25)
        shape_db = 3.5 * self._sample_curves(self.octaves.expand(count, 1, -1), 1, 24)
        tilt_db = 1.8 * self._sample_normal(count, 1, 1) * (self.octaves - 6)
        static_db = strength * (shape_db + tilt_db)
        ripple_positions = cell_indices / 8 ** self._sample_uniform(count, 0, 1)
        ripple = self._sample_curves(ripple_positions, 1, cell_count + 2)
        static_db += has_multipath * self._sample_uniform(count, -2, 3).clamp_min(0) * ripple

        # Without fading, the network overfits the stationarity of the few ships in its data, and
        # assigns any fluctuation to the biological stem.
        wideband_db = self._sample_fading_db(
            self.octaves / self._sample_uniform(count, 0.5, 4), 0.4, 48
        )
        narrowband_db = self._sample_fading_db(
            cell_indices / self._sample_uniform(count, 1.5, 8), 1.2, cell_count
        )
        has_fading = self._sample_bernoulli(count, 0.6)
        gain_db = static_db + has_fading * (wideband_db + has_multipath * narrowband_db)
        return torch.exp(gain_db * (math.log(10) / 20)) * self._sample_lloyd_mirror(has_multipath)

    def sample_limiter_gains(self, power: Tensor) -> Tensor:
        """Return `(count, frames, 1)`, which keep each frame of `power` near the median level."""
        whitened_power = power / (power.mean(dim=1, keepdim=True) + _POWER_EPSILON)
        frame_levels = whitened_power.mean(dim=2, keepdim=True) + _POWER_EPSILON
        headroom = 1.2 * 2 ** self._sample_uniform(len(power), 0, 1) ** 2
        limits = headroom * frame_levels.sort(dim=1).values[:, power.shape[1] // 2, None]
        return (limits / frame_levels).clamp_max(1).sqrt()

    def sample_disturbance_gains(self, count: int) -> Tensor:
        """Return `(count, frames, 1)`, with a gain step, a fade or a gap in some recordings."""
        start_s = self.times_s[-1] * self._sample_uniform(count, -0.4, 1)
        duration_s = 0.15 * 80 ** self._sample_uniform(count, 0, 1)
        ramp_s = 0.06 * 50 ** self._sample_uniform(count, 0, 1) ** 2
        elapsed_s = self.times_s - start_s
        progress = (torch.minimum(elapsed_s, duration_s - elapsed_s) / ramp_s).clamp(0, 1)
        depth_db = torch.where(
            self._sample_bernoulli(count, 0.7),
            self._sample_uniform(count, -25, 15),
            self._sample_uniform(count, -100, -25),
        )
        return 10 ** (self._sample_bernoulli(count, 0.12) * depth_db * progress / 20)

    def sample_step_leakage(self, power: Tensor, disturbance_gains: Tensor) -> Tensor:
        """Return the power of the click that each abrupt change of gain adds to `power`."""
        squared_steps = disturbance_gains.diff(dim=1, prepend=disturbance_gains[:, :1]).square()
        squared_steps = functional.avg_pool1d(squared_steps.mT, 3, 1, 1).mT
        spectrum = power.mean(dim=1, keepdim=True) + _POWER_EPSILON
        frame_energy = spectrum.sum(dim=2, keepdim=True)
        bins = self.frequencies_hz * self.bin_counts / self.widths_hz
        centroid = (spectrum * bins).sum(dim=2, keepdim=True) / frame_energy
        frame_energy /= disturbance_gains.square().mean(dim=1, keepdim=True)
        # A step's spectrum falls as 1 / f², and its height is the waveform's value at that time.
        leakage = frame_energy * self._sample_normal(len(power), 1, 1).square() * self.bin_counts
        leakage *= (spectrum > 2 * _POWER_EPSILON) / (bins.square() + centroid.square())
        return 0.5 * squared_steps * leakage

    def sample_quantisation_noise(self, power: Tensor) -> Tensor:
        """Return the power of white noise 45 to 90 dB below some of the mixtures in `power`."""
        count = len(power)
        density = power.mean(dim=(1, 2), keepdim=True) / self.bin_counts.mean()
        density *= self._sample_bernoulli(count, 0.3) * 10 ** self._sample_uniform(count, -9, -4.5)
        # The Wilson–Hilferty approximation of a gamma variate. A Hann window correlates bins.
        variance = 1 / (9 * (self.bin_counts / 1.94).clamp_min(1))
        cube_root = 1 - variance + variance.sqrt() * self._sample_normal(*power.shape)
        return density * self.bin_counts * cube_root.abs() ** 3

    def _sample_lloyd_mirror(self, has_multipath: Tensor) -> Tensor:
        """Return the gains from an inverted surface reflection, whose delay drifts with time."""
        count = len(has_multipath)
        delay_s = 10 ** self._sample_uniform(count, -3.7, -1.5)
        has_reflection = has_multipath * self._sample_bernoulli(count, 0.3)
        depth = has_reflection * self._sample_uniform(count, 0.3, 0.95)
        depth = (
            depth * torch.sinc(self.widths_hz * delay_s) * torch.exp(-self.frequencies_hz / 4000)
        )
        drift = self._sample_bernoulli(count, 0.4) * 0.05 * self._sample_normal(count, 1, 1)
        phase_cycles = delay_s * (1 + drift * self.times_s) * self.frequencies_hz
        return (1 - depth * torch.cos(2 * math.pi * phase_cycles)).sqrt()

    def _sample_fading_db(self, positions: Tensor, min_period_s: float, knot_count: int) -> Tensor:
        """Return gains in dB that decorrelate over one unit of `positions` and a random period."""
        count = len(positions)
        period_s = min_period_s * 6 ** self._sample_uniform(count, 0, 1)
        period_s = period_s.clamp_min(self.times_s[-1] / (_MAX_TIME_KNOTS - 2))
        time_positions = self.times_s / period_s + self._sample_uniform(count, 0, 1)
        time_knots = torch.arange(_MAX_TIME_KNOTS, device=time_positions.device)
        interpolation_weights = (1 - (time_positions - time_knots).abs()).clamp_min(0)
        depth_db = 4 * self._sample_uniform(count, 0, 1) ** 2
        curves = self._sample_curves(positions, _MAX_TIME_KNOTS, knot_count)
        return (depth_db * interpolation_weights) @ curves

    def _sample_curves(self, positions: Tensor, curve_count: int, knot_count: int) -> Tensor:
        """Return `(count, curve_count, cells)`: normal variates at unit spacing, interpolated."""
        count = len(positions)
        positions = (positions + self._sample_uniform(count, 0, 1)).expand(-1, curve_count, -1)
        knots = self._sample_normal(count, curve_count, knot_count + 1)
        indices = positions.long().clamp_max(knot_count - 1)
        return knots.gather(2, indices).lerp(knots.gather(2, indices + 1), positions.frac())

    def _sample_bandwidths(self, count: int, probability: float) -> Tensor:
        """Return bandwidths in Hz, each of which is limited with the given `probability`."""
        indices = self._sample_uniform(count, 0, len(self.bandwidths_hz) - 1e-3).long()
        factors = self._sample_uniform(count, 0.8, 1.3).clamp_max(1)
        is_limited = self._sample_bernoulli(count, probability)
        return torch.where(
            is_limited, self.bandwidths_hz[indices] * factors, UNLIMITED_BANDWIDTH_HZ
        )

    def _sample_uniform(self, count: int, low: float, high: float) -> Tensor:
        values = self.frequencies_hz.new_empty(count, 1, 1)
        return values.uniform_(low, high, generator=self.generator)

    def _sample_bernoulli(self, count: int, probability: float) -> Tensor:
        return self._sample_uniform(count, 0, 1) < probability

    def _sample_normal(self, *shape: int) -> Tensor:
        return self.frequencies_hz.new_empty(shape).normal_(generator=self.generator)
