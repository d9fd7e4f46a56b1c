"""The range march in PyTorch, for gradients and GPUs. It is the compiled march's reference."""

import torch
from torch import Tensor
from torch.fft import irfft, rfft

from uwsep.dsp.bubble_march import OneWayProblem
from uwsep.support.parallel.cancellation import raise_if_cancelled

# Avoids division by zero for a silent signal.
_ENERGY_EPSILON = 1e-36


def march_tensors_over_range(problem: OneWayProblem, q: Tensor) -> tuple[Tensor, Tensor]:
    """Return what `uwsep.dsp.bubble_march.march_over_range` does, for tensors."""
    n_fft, taper, left_padding = len(problem.taper), problem.taper, problem.left_padding
    coarse_length = problem.padding_factor * problem.frame_length
    fine_length = problem.padding_factor * n_fft
    source_to_volume, term_to_bound_volume, volume_to_pressure, term_to_pressure = problem.filters[
        3:
    ]
    weights = problem.weights
    half_propagator, half_weight, propagator, weight_1, weight_23, weight_4, linear_response = (
        weights if len(weights) == 1 else weights[problem.weight_indices]
    ).unbind(1)

    padded = torch.nn.functional.pad(q, (left_padding, 0))
    upsampled = _resample_by_fft(padded, coarse_length, fine_length)
    spectrum = rfft(upsampled[:, :n_fft] * taper, norm="forward")
    source_volume = spectrum * source_to_volume
    volume = source_volume - _compute_term(problem, source_volume) * term_to_bound_volume
    aliasing_ratio = torch.zeros_like(q[:, 0])
    energy = _compute_energy(spectrum).clamp(min=_ENERGY_EPSILON)
    for step in range(problem.step_count):
        raise_if_cancelled()
        linear_midpoint = half_propagator * volume
        term_1 = _compute_term(problem, volume)
        stage = torch.addcmul(linear_midpoint, half_weight, term_1)
        term_2 = _compute_term(problem, stage)
        term_3 = _compute_term(problem, torch.addcmul(linear_midpoint, half_weight, term_2))
        stage = (half_propagator * stage).addcmul_(
            half_weight, term_3.add(term_1, alpha=-0.5), value=2
        )
        volume = (propagator * volume).addcmul_(weight_1, term_1)
        volume.addcmul_(weight_23, term_2 + term_3)
        volume.addcmul_(weight_4, _compute_term(problem, stage))
        if (problem.step_count - 1 - step) % problem.check_interval == 0:
            top_band_energy = _compute_energy(volume[:, 3 * n_fft // 8 :])
            aliasing_ratio = torch.maximum(aliasing_ratio, (top_band_energy / energy).sqrt())
            if not (aliasing_ratio < problem.max_aliasing_ratio).any():
                break

    distortion = (volume - linear_response * source_volume) * volume_to_pressure
    distortion = distortion + _compute_term(problem, volume) * term_to_pressure
    distortion = irfft(distortion, norm="forward") * taper
    distortion = _resample_by_fft(distortion, fine_length, coarse_length)
    return distortion[:, left_padding : left_padding + q.shape[1]], aliasing_ratio


def _compute_term(problem: OneWayProblem, volume: Tensor) -> Tensor:
    """Return N from the forward wave's part of W."""
    if not problem.n_iter:
        w = irfft(volume, norm="forward")
        w = torch.addcmul(w, w, w, value=problem.feedback)
        return rfft(w * w, norm="forward")
    term = _compute_right_hand_side(problem, volume)
    for _ in range(problem.n_iter):
        term = _compute_right_hand_side(problem, torch.addcmul(volume, problem.filters[2], term))
    return term


def _compute_right_hand_side(problem: OneWayProblem, volume: Tensor) -> Tensor:
    w = irfft(volume, norm="forward")
    w_t, w_tt = irfft(volume[:, None] * problem.filters[:2], norm="forward").unbind(1)
    return rfft(torch.addcmul(w_t * w_t, w, w_tt.add(w, alpha=problem.quadratic)), norm="forward")


def _resample_by_fft(signals: Tensor, input_length: int, output_length: int) -> Tensor:
    """Zero-pad `signals` to `input_length`, and resample their common band to `output_length`."""
    spectrum = rfft(signals, input_length, norm="forward")
    spectrum = spectrum[:, : min(input_length, output_length) // 2 + 1]
    # The Nyquist bin of the coarser grid corresponds to two bins of the finer.
    spectrum[:, -1] *= 0.5 if output_length > input_length else 2
    return irfft(spectrum, output_length, norm="forward")


def _compute_energy(spectrum: Tensor) -> Tensor:
    return torch.view_as_real(spectrum.detach()).flatten(1).square().sum(1)
