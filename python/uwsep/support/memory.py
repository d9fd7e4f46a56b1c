"""Controlling when freed memory returns to the operating system."""

import ctypes
import sys
from functools import cache

import numpy as np

_MAX_DYNAMIC_THRESHOLD_BYTES = 32 << 20


@cache
def retain_freed_buffers() -> None:
    """Make glibc reuse buffers of a few megabytes, instead of faulting in new pages for each.

    Its thresholds rise to the size of the largest buffer freed so far. This one is never touched.
    """
    np.empty(_MAX_DYNAMIC_THRESHOLD_BYTES - (1 << 16), np.uint8)


def release_freed_memory() -> None:
    """Trim glibc's heaps, which keep what worker threads freed and other threads can't reuse."""
    if sys.platform == "linux" and (malloc_trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        malloc_trim(0)
