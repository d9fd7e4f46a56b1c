"""The compiled range march of the one-way equation for bubbly water."""

from typing import Any, NamedTuple

import numpy as np

from uwsep._core import native
from uwsep.support.parallel.cancellation import raise_if_cancelled

# These limit one uninterruptible kernel call to about 0.1 s, for a batch of `MAX_BATCH_SAMPLES`.
MAX_BATCH_SAMPLES = 1 << 18
_MAX_SAMPLE_STEPS_PER_CALL = 1 << 24


class OneWayProblem(NamedTuple):
    """The one-way equation on one grid. Spectra have `n_fft // 2 + 1` bins.

    `n_fft` and `frame_length` are multiples of 64, and 1, 3 or 5 times a power of two. The
    compiled march takes NumPy arrays of one precision, and PyTorch's takes tensors.

    Attributes:
        filters: `(7, bins)`: the factors from W to W_t and to W_tt, from N to W, from the source's
            Q to W, from N to the bound wave's W, from W to Q, and from N to Q.
        weights: `(distances, 7, bins)`: the propagator and the weight of N for half a step, the
            propagator for a step, the weights of the first, middle and last stages of Cox and
            Matthews' exponential Runge–Kutta method, and the propagator for all the steps.
        weight_indices: Each row's index into `weights`.
        taper: `(n_fft,)`: the fade of the upsampled frame.
        quadratic: With `n_iter` above 0, N is the spectrum of w_t² + w (w_tt + `quadratic` w).
        feedback: With `n_iter` 0, N is the spectrum of (w + `feedback` w²)².
        n_iter: Fixed-point iterations of W and N.
        frame_length: The length of the padded signal, before upsampling to `n_fft`.
        padding_factor: Resampling uses FFTs of this many frames.
        left_padding: The zeros before the signal in its frame.
        step_count: Steps in range.
        check_interval: Steps between measurements of the aliasing ratio, counted from the last.
        max_aliasing_ratio: A row may terminate early at this ratio.
    """

    filters: Any
    weights: Any
    weight_indices: np.ndarray
    taper: Any
    quadratic: float
    feedback: float
    n_iter: int
    frame_length: int
    padding_factor: int
    left_padding: int
    step_count: int
    check_interval: int
    max_aliasing_ratio: float


def march_over_range(problem: OneWayProblem, q: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the distortion of each row of `q`, `(rows, samples)`, and each row's aliasing ratio.

    That is the maximum amplitude in the top quarter of the grid's band, relative to the signal's.
    From `max_aliasing_ratio` up, the row's distortion is invalid.
    """
    state = np.empty((len(q), 2, problem.filters.shape[1]), problem.filters.dtype)
    distortion, aliasing_ratios = np.zeros_like(q), np.zeros(len(q), q.dtype)
    # A row's rounding depends on where the calls are split, so that depends only on the grid.
    samples_per_step = max(len(problem.taper), MAX_BATCH_SAMPLES) * (
        2 * problem.n_iter + 2 if problem.n_iter else 1
    )
    steps_per_call = max(_MAX_SAMPLE_STEPS_PER_CALL // samples_per_step, 1)
    for begin_step in range(0, problem.step_count, steps_per_call):
        raise_if_cancelled()
        end_step = min(begin_step + steps_per_call, problem.step_count)
        native.bubble_march(problem, q, begin_step, end_step, state, aliasing_ratios, distortion)
        if not any(ratio < problem.max_aliasing_ratio for ratio in aliasing_ratios.tolist()):
            break
    return distortion, aliasing_ratios
