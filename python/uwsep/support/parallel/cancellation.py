"""Cooperative cancellation of tasks that run on worker threads or processes."""

import threading
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from typing import Protocol


class CancelEvent(Protocol):
    """A `threading.Event` or a `multiprocessing.Event`."""

    def is_set(self) -> bool: ...


class _ThreadState(threading.local):
    cancel_event: CancelEvent | None = None


_thread_state = _ThreadState()


def raise_if_cancelled() -> None:
    """Raise `CancelledError` if this thread's task is cancelled. Call it between long steps."""
    if (cancel_event := _thread_state.cancel_event) and cancel_event.is_set():
        raise CancelledError


def set_cancel_event(cancel_event: CancelEvent | None) -> None:
    """Set the event that `raise_if_cancelled` tests in this thread."""
    _thread_state.cancel_event = cancel_event


@contextmanager
def cancellation_scope(cancel_event: CancelEvent | None) -> Iterator[None]:
    """Use `cancel_event` in this thread within the context. None keeps the current event."""
    previous_event = _thread_state.cancel_event
    set_cancel_event(cancel_event or previous_event)
    try:
        yield
    finally:
        set_cancel_event(previous_event)
