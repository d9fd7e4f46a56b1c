"""Splitting a stream of audio into overlapping blocks of another size."""

from collections import deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np


class SampleQueue:
    """Reads a stream of `(..., samples)` blocks in chunks of any length, zero-padded at its end."""

    def __init__(self, blocks: Iterable[np.ndarray] = ()) -> None:
        self._blocks = iter(blocks)
        self._buffer: deque[np.ndarray] = deque()
        self._empty_block = np.empty(0)  # has the stream's leading shape and dtype

    def append_samples(self, samples: np.ndarray) -> None:
        """Add `samples` after those that are buffered."""
        self._buffer.append(samples)

    def prefetch(self, count: int) -> int:
        """Read until `count` samples are buffered or the stream ends. Return the buffered count."""
        buffered_count = sum(part.shape[-1] for part in self._buffer)
        while buffered_count < count and (part := next(self._blocks, None)) is not None:
            self._buffer.append(part)
            buffered_count += part.shape[-1]
        return buffered_count

    def take_samples(self, count: int, overlap: int = 0) -> np.ndarray:
        """Return the next `count` samples. The last `overlap` of them also start the next chunk."""
        parts, buffer = [], self._buffer
        while count > 0:
            part = buffer.popleft() if buffer else next(self._blocks, None)
            if part is None:
                part = np.zeros((*self._empty_block.shape[:-1], count), self._empty_block.dtype)
            self._empty_block = part[..., :0]
            if part.shape[-1] > count:
                buffer.appendleft(part[..., count:])
            parts.append(part[..., :count])
            count -= part.shape[-1]
        chunk = np.concatenate(parts, axis=-1) if len(parts) > 1 else parts[0]
        if overlap:
            buffer.appendleft(chunk[..., -overlap:])
        return chunk


class Block(NamedTuple):
    """Samples from index `offset`. Those from `start` to `stop` are new; the rest are context."""

    samples: np.ndarray
    offset: int
    start: int
    stop: int


def iterate_overlapping_blocks(
    stream: Iterable[np.ndarray],
    frame_count: int | None,
    block_length: int,
    context_length: int,
    extra_past_length: int = 0,
) -> Iterator[Block]:
    """Split `frame_count` samples into blocks. A short last block merges with the previous one.

    If `frame_count` is None, the stream is split until it ends, and is never read more than
    `context_length` samples beyond a block.
    """
    queue, start = SampleQueue(stream), 0
    past_length = context_length + extra_past_length
    max_last_length = block_length + max(block_length // 4, context_length)
    while frame_count is None or start < frame_count:
        offset, stop = max(start - past_length, 0), start + block_length
        end = stop + context_length
        if frame_count is None and (available_end := offset + queue.prefetch(end - offset)) < end:
            frame_count = available_end
            continue
        if frame_count is not None and frame_count - start <= max_last_length:
            stop = end = frame_count
        overlap = end - max(stop - past_length, 0)
        yield Block(queue.take_samples(end - offset, overlap), offset, start, stop)
        start = stop
