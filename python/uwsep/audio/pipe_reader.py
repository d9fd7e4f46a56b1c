"""Draining a pipe on a thread, so that a recorder never overruns while a block is separated."""

import os
import threading

_READ_BYTES = 1 << 16
_POLL_INTERVAL_S = 0.1  # a signal handler sets `stop_event`, and can't notify a condition safely


class PipeReader:
    """Buffers a file descriptor's bytes. After `stop_event` is set, they end with the buffer.

    Attributes:
        max_buffered_bytes: Reading pauses above this, so a fast producer can't exhaust memory.
    """

    def __init__(self, descriptor: int, stop_event: threading.Event) -> None:
        self.max_buffered_bytes = 1 << 20
        self._stop_event, self._condition = stop_event, threading.Condition()
        self._buffer, self._has_ended = bytearray(), False
        self._error: OSError | None = None
        threading.Thread(target=self._fill_buffer, args=[descriptor], daemon=True).start()

    def peek_bytes(self, count: int) -> bytes:
        """Return the next `count` bytes without consuming them. There are fewer only at the end."""
        with self._condition:
            while len(self._buffer) < count and not (self._has_ended or self._stop_event.is_set()):
                self._condition.wait(_POLL_INTERVAL_S)
            if len(self._buffer) < count and self._error:
                raise self._error
            return bytes(self._buffer[:count])

    def read_bytes(self, count: int) -> bytes:
        """Consume and return `peek_bytes(count)`."""
        data = self.peek_bytes(count)
        with self._condition:
            del self._buffer[: len(data)]
            self._condition.notify_all()
        return data

    def read_frames(self, frame_bytes: int, max_bytes: int) -> bytes:
        """Wait for one frame, and return the buffered whole frames. At the end, return none."""
        self.peek_bytes(frame_bytes)
        count = min(len(self._buffer), max_bytes)
        return self.read_bytes(count - count % frame_bytes)

    def skip_bytes(self, count: int) -> None:
        """Discard `count` bytes, or all that remain."""
        while count > 0 and (data := self.read_bytes(min(count, _READ_BYTES))):
            count -= len(data)

    def _fill_buffer(self, descriptor: int) -> None:
        try:
            while not self._stop_event.is_set() and (data := os.read(descriptor, _READ_BYTES)):
                with self._condition:
                    self._buffer += data
                    self._condition.notify_all()
                    while (
                        len(self._buffer) > self.max_buffered_bytes
                        and not self._stop_event.is_set()
                    ):
                        self._condition.wait(_POLL_INTERVAL_S)
        except OSError as error:
            self._error = error
        with self._condition:
            self._has_ended = True
            self._condition.notify_all()
