"""Thread counts of the compiled kernels and of PyTorch. This module never loads PyTorch."""

import importlib
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import NamedTuple

from uwsep._core import native
from uwsep.support.checks import validate_integer

_MAX_THREAD_COUNT = 4096


class _TorchLimit(NamedTuple):
    thread_id: int
    requested_count: int | None
    previous_count: int


_torch_limits_lock = threading.Lock()
_active_torch_limits: list[_TorchLimit] = []


def get_thread_count() -> int:
    """Return the number of threads that a kernel called from this thread uses."""
    return native.thread_count()


@contextmanager
def limit_threads(count: int) -> Iterator[None]:
    """Run the kernels that this thread calls on `count` threads.

    The default is `OMP_NUM_THREADS`, or else every core that the process may use. Results are
    the same for any count. PyTorch has a separate thread count.

    Examples:
        >>> import numpy as np, uwsep
        >>> with uwsep.limit_threads(1):
        ...     spectrum = uwsep.stft(np.ones(8000))
    """
    count = validate_integer(count, "count", maximum=_MAX_THREAD_COUNT)
    previous_count = native.limit_threads(count)
    try:
        yield
    finally:
        native.limit_threads(previous_count)


@contextmanager
def limit_torch_threads(count: int | None) -> Iterator[None]:
    """Run PyTorch on `count` threads within the context, if PyTorch is already imported.

    With `count=None` the thread count is only restored on exit, which reverts the effect of
    `set_worker_torch_threads` on threads that start later.
    """
    if (torch := _get_loaded_torch()) is None:
        yield
        return
    thread_id = threading.get_ident()
    with _torch_limits_lock:
        current_count = previous_count = torch.get_num_threads()
        if current_count == count and all(
            limit.thread_id != thread_id for limit in _active_torch_limits
        ):
            # A new thread inherits another thread's limit, so restore the count from before it.
            previous_count = next(
                (
                    limit.previous_count
                    for limit in _active_torch_limits
                    if limit.requested_count == count
                ),
                current_count,
            )
        _active_torch_limits.append(new_limit := _TorchLimit(thread_id, count, previous_count))
        if count is not None and not current_count == count == 1:
            torch.set_num_threads(count)
    try:
        yield
    finally:
        with _torch_limits_lock:
            _active_torch_limits.remove(new_limit)
            if not previous_count == count == 1:
                torch.set_num_threads(previous_count)


def set_worker_torch_threads(count: int) -> None:
    """Set PyTorch's thread count for the lifetime of a pool worker, if PyTorch is imported.

    Each change clears PyTorch's kernel caches, so a worker does not restore it between tasks.
    """
    if (torch := _get_loaded_torch()) and torch.get_num_threads() != count:
        torch.set_num_threads(count)


def _get_loaded_torch() -> ModuleType | None:
    # Another thread may be importing it. `import_module` waits for that; `sys.modules` does not.
    return importlib.import_module("torch") if "torch" in sys.modules else None
