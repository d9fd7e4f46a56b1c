"""FFT sizes with small prime factors, which transform fastest."""

import math

import numpy as np

_MAX_CHEAP_SIZE = 1024


def round_fft_size(size: float) -> int:
    """Return the multiple of 4 nearest to `size` whose only prime factors are 2, 3 and 5."""
    odd_factors = (3**i * 5**j for i in range(6) for j in range(4))
    candidates = (factor << max(2, round(np.log2(max(size, 4) / factor))) for factor in odd_factors)
    return min(candidates, key=lambda candidate: abs(candidate - size))


def find_nearest_fft_size(size: int) -> int:
    """Return the nearest size with no prime factor above 13, or `size` if any FFT of it is cheap.

    These sizes are denser than those of `round_fft_size`: the change is at most 2%.
    """
    if size <= _MAX_CHEAP_SIZE:
        return size
    step = 16 if size > 2 * _MAX_CHEAP_SIZE else 4  # `SingleSignalFft` needs 16 on AVX2.
    candidates = range(size // step * 9 // 10, size // step * 11 // 10)
    # A number divides a high power of 2 * 3 * 5 * 7 * 11 * 13 only if it has no other prime factor.
    fast_sizes = (step * count for count in candidates if pow(30_030, 64, count) == 0)
    return min(fast_sizes, key=lambda candidate: abs(candidate - size))


def round_up_fft_size(size: float, multiple: int = 1) -> int:
    """Round `size` up to 4, 5 or 6 times a power of two, and to a multiple of `multiple`.

    `multiple` must be a power of two. The sizes are sparse, so signals of similar length share one.
    """
    step = max(1 << max(math.ceil(math.log2(max(size, 1) / 8)), 0), multiple)
    step_count = math.ceil(size / step)
    return step * (8 if step_count == 7 else max(step_count, 1))
