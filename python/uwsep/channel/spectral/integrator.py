"""Integration of the one-way equation over range, on a given grid."""

from functools import lru_cache

import numpy as np

from uwsep.channel.spectral.arrays import Array, RowDistances, convert_like
from uwsep.channel.spectral.equation import Grid, OneWayEquation, SpectralMedium
from uwsep.dsp.bubble_march import OneWayProblem, march_over_range
lazy from uwsep.channel.spectral.torch_march import march_tensors_over_range

# From this aliasing ratio up, a result is invalid and the run may terminate early.
MAX_ALIASING_RATIO = 0.1
# The tables of larger grids are not cached, which limits the caches to about 50 MB.
_MAX_CACHED_N_FFT = 1 << 14

_get_cached_equation = lru_cache(maxsize=16)(OneWayEquation)
_get_cached_weights = lru_cache(maxsize=32)(OneWayEquation.compute_step_weights)


def integrate_over_range(
    q: Array, distances: RowDistances, medium: SpectralMedium, grid: Grid
) -> tuple[Array, Array]:
    """Propagate `q` over `distances`, and return the contribution of the nonlinear terms.

    Args:
        q: `(rows, samples)`, in units of γP₀. An array uses the compiled march, and a tensor
            PyTorch's.
        distances: Each row's distance, in the same library as `q`.
        medium: The water, the sample rate and the direction.
        grid: The discretisation.

    Returns:
        The distortion, shaped as `q`, and each row's aliasing ratio: the maximum amplitude in the
        top quarter of the grid's band, relative to the signal's. From `MAX_ALIASING_RATIO` up, the
        distortion is invalid.
    """
    is_compiled = isinstance(q, np.ndarray)
    use_cache = is_compiled and grid.n_fft <= _MAX_CACHED_N_FFT
    equation = (_get_cached_equation if use_cache else OneWayEquation)(
        medium, grid.frame_length, grid.n_fft, grid.n_iter > 0
    )
    get_weights = _get_cached_weights if use_cache else OneWayEquation.compute_step_weights
    filters = convert_like(equation.filters, q[0, :1] * 1j)
    weights, weight_indices = distances.tabulate_function(
        lambda distance_m: convert_like(get_weights(equation, distance_m, grid.step_count), filters)
    )
    # Dispersion mostly delays, so most of the padding follows the signal, or precedes it backwards.
    left_padding = (grid.frame_length - q.shape[1]) * (3 if medium.is_backward else 1) // 4
    problem = OneWayProblem(
        filters,
        weights,
        weight_indices,
        convert_like(equation.taper, q),
        equation.quadratic,
        equation.feedback,
        grid.n_iter,
        grid.frame_length,
        # The sharp band edge rings for long, so resampling needs more padding than the march.
        padding_factor=4 if grid.frame_length <= 4096 else 2,
        left_padding=left_padding,
        step_count=grid.step_count,
        check_interval=min(max(grid.step_count // 4, 1), 16),
        max_aliasing_ratio=MAX_ALIASING_RATIO,
    )
    return march_over_range(problem, q) if is_compiled else march_tensors_over_range(problem, q)
