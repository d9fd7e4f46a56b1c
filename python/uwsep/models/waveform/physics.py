"""A physics-informed model: back-propagation through the bubble channel, then a FIR filter."""

from dataclasses import fields
from typing import Annotated

import numpy as np
import torch
from pydantic import Field, field_validator
from torch import Tensor, nn
lazy from scipy.optimize import minimize

from uwsep.channel.arguments import MAX_DISTANCE_M
from uwsep.channel.propagation import back_propagate, context_samples
from uwsep.channel.steepness import check_reversibility
from uwsep.channel.water import BubblyWater
from uwsep.models.waveform.least_squares import (
    FilterSettings,
    apply_filter,
    compute_window_gram,
    solve_filter,
    solve_normal_equations,
)
from uwsep.models.waveform.network import WaveformNetwork
from uwsep.support.errors import InputError
from uwsep.support.toml_files import check_choice

_ACCURACY_DB = 45
# Adam gives every weight the same step size, and the log corrections need a larger one than taps.
_CORRECTION_SCALE = 100
# Estimation of the ranges and gains: samples used, filter length, and maximum factor of change.
_CHANNEL_FIT_SAMPLES = 1 << 14
_CHANNEL_FIT_TAPS = 17
_MAX_CORRECTION_FACTOR = 2
# Keeps the logarithm of a zero error finite, in Pa².
_ERROR_POWER_FLOOR = 1e-30


class PhysicsSettings(FilterSettings):
    """The `[network]` table of a `physics` recipe."""

    taps: int = Field(default=301, ge=3)
    water: dict[str, float | None] | None = None
    """Arguments of `BubblyWater`. Training takes omitted ones from the dataset."""
    distances: tuple[Annotated[float, Field(ge=0, le=MAX_DISTANCE_M)], ...] | None = None
    """The initial distance to each channel, in metres. By default, the dataset's."""

    @field_validator("water")
    @classmethod
    def _validate_water(cls, water: dict | None) -> dict | None:
        for key in water or ():
            check_choice(key, [field.name for field in fields(BubblyWater)], "key")
        BubblyWater(**water or {})
        return water


class PhysicsNetwork(WaveformNetwork):
    """Extrapolates the mixture, inverts the channel, and filters the result.

    1. Linear prediction adds half a filter length at each end, so that the ends are estimated as
       accurately as the middle.
    2. Each channel is multiplied by its gain, and back-propagated over its range. Both are
       learned, and together they compensate for an error in the bubbles' radius or void fraction.
    3. A FIR filter demixes and denoises. Its input also includes the received mixture, whose
       harmonics carry information about the sources.
    """

    Settings = PhysicsSettings
    prediction: Tensor

    def __init__(self, settings: PhysicsSettings) -> None:
        super().__init__(settings)
        channel_count, tap_count = settings.channels, settings.taps
        self.water = BubblyWater(**settings.water or {})  # type: ignore[arg-type]
        self.corrections = nn.Parameter(torch.zeros(2, channel_count))
        self.taps = nn.Parameter(torch.zeros(len(settings.names), 2 * channel_count, tap_count))
        prediction = torch.zeros(2, channel_count * tap_count, channel_count * (tap_count // 2))
        self.register_buffer("prediction", prediction)

    @property
    def distances(self) -> Tensor:
        """Each channel's range, in metres."""
        initial_distances_m = self.corrections.new_tensor(self.settings.distances or 0)
        return initial_distances_m * (_CORRECTION_SCALE * self.corrections[0]).exp()

    @property
    def gains(self) -> Tensor:
        """The gain applied to each channel before back-propagation."""
        return (_CORRECTION_SCALE * self.corrections[1]).exp()

    @property
    def margin(self) -> int:
        max_distance_m = self.distances.max().item()
        return self.settings.taps + context_samples(self.sample_rate, max_distance_m, self.water)

    def forward(self, mixture: Tensor) -> Tensor:
        with torch.autocast(mixture.device.type, enabled=False):
            return apply_filter(self._compute_features(mixture), self.taps)

    def fit(self, mixtures: Tensor, sources: Tensor) -> None:
        """Estimate the three stages in sequence, after which gradient descent changes little."""
        tap_count, sample_count = self.settings.taps, mixtures.shape[-1]
        if sample_count < tap_count + tap_count // 2:
            raise InputError(
                f"network.taps is {tap_count}, but examples of {sample_count} samples allow only "
                "two thirds as many taps: lower it, or simulate longer examples"
            )
        super().fit(mixtures, sources)
        self._fit_prediction(mixtures)
        example_count = max(_CHANNEL_FIT_SAMPLES // sample_count, 1)
        self._fit_channel(
            *(signals[:example_count, :, :_CHANNEL_FIT_SAMPLES] for signals in (mixtures, sources))
        )
        with torch.no_grad():
            self.taps.data = solve_filter(self._compute_features(mixtures), sources)

    def _compute_features(self, mixture: Tensor) -> Tensor:
        extended = self._extrapolate_ends(mixture)
        return torch.cat([self._invert_channel(extended), extended], 1)

    def _extrapolate_ends(self, mixture: Tensor) -> Tensor:
        tap_count = self.settings.taps
        padding = max(tap_count - mixture.shape[-1], 0)
        ends = (
            nn.functional.pad(mixture[..., :tap_count], (0, padding)),
            nn.functional.pad(mixture[..., -tap_count:], (padding, 0)),
        )
        predicted = torch.stack(ends).flatten(2) @ self.prediction
        prefix, suffix = predicted.unflatten(2, (-1, tap_count // 2))
        return torch.cat([prefix, mixture, suffix], 2)

    def _invert_channel(self, mixture: Tensor) -> Tensor:
        gains, distances_m, sample_rate = self.gains[:, None], self.distances, self.sample_rate
        pressure_pa = mixture * gains
        check_reversibility(
            pressure_pa.numpy(force=True), sample_rate, distances_m.numpy(force=True), self.water
        )
        transmitted_pa = back_propagate(
            pressure_pa, sample_rate, distances_m, self.water, accuracy_db=_ACCURACY_DB
        )
        return transmitted_pa / gains

    def _fit_prediction(self, mixtures: Tensor) -> None:
        tap_count, horizon = self.settings.taps, self.settings.taps // 2
        gram = compute_window_gram(mixtures, tap_count + horizon)
        backward_slices = slice(horizon, None), slice(horizon)
        forward_slices = slice(tap_count), slice(tap_count, None)
        for index, (inputs, targets) in enumerate([backward_slices, forward_slices]):
            rows = gram[:, inputs].flatten(0, 1)
            self.prediction[index] = solve_normal_equations(
                rows[..., inputs].flatten(1), rows[..., targets].flatten(1)
            )

    def _fit_channel(self, mixtures: Tensor, sources: Tensor) -> None:
        """Find the ranges and gains that minimise the error of the optimal short filter.

        The filter is solved again at each evaluation. In joint gradient descent it would adapt to
        the current ranges and gains, and slow their convergence.
        """
        extended = self._extrapolate_ends(mixtures)
        trim_length = max(self.settings.taps - _CHANNEL_FIT_TAPS, 0) // 2

        def set_corrections(log_factors: np.ndarray) -> None:
            corrections = torch.tensor(log_factors / _CORRECTION_SCALE)
            self.corrections.data = corrections.float().view(2, -1)

        def compute_loss_and_gradient(log_factors: np.ndarray) -> tuple[float, np.ndarray]:
            set_corrections(log_factors)
            inverted = self._invert_channel(extended)
            inverted = inverted[..., trim_length : extended.shape[-1] - trim_length]
            estimates = apply_filter(inverted, solve_filter(inverted.detach(), sources))
            loss = ((estimates - sources).square().mean() + _ERROR_POWER_FLOOR).log()
            (gradient,) = torch.autograd.grad(loss, self.corrections)
            return loss.item(), gradient.flatten().double().numpy() / _CORRECTION_SCALE

        max_log_factor = np.log(_MAX_CORRECTION_FACTOR)
        with torch.enable_grad():
            result = minimize(
                compute_loss_and_gradient,
                np.zeros(self.corrections.numel()),
                jac=True,
                bounds=[(-max_log_factor, max_log_factor)] * self.corrections.numel(),
                options={"maxfun": 20},
                tol=1e-3,
            )
        set_corrections(result.x)
