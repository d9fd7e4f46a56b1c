"""The block driver, which runs any method over a recording of any length in constant memory."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import closing
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from uwsep.audio.blocks import Block, SampleQueue, iterate_overlapping_blocks
from uwsep.audio.recording import Recording
from uwsep.audio.resampling import resample_blocks
from uwsep.dsp.subtraction import subtract_sources
from uwsep.separation.separator import BlockResult, Separator
from uwsep.support.errors import InputError
from uwsep.support.parallel.executors import map_in_order

# These limits count the samples of all channels.
_MAX_CHUNK_SAMPLES = 1 << 18
_MAX_PART_SAMPLES = 1 << 21
_MAX_CONCURRENT_SAMPLES = 1 << 22


class OutputChunk(NamedTuple):
    """Consecutive samples of the result, at the recording's sample rate."""

    input_samples: np.ndarray
    """`(channels, samples)`: the input channels that `get_output_channels` selects."""
    sources: np.ndarray
    """`(sources, channels, samples)`."""
    residual: np.ndarray | None
    """`(channels, samples)`: `input_samples` minus the sources, if the method has a residual."""


def get_output_channels(recording: Recording, separator: Separator) -> slice:
    """Return the input channels that the tracks correspond to: all, or the reference channel."""
    if separator.is_multichannel:
        return slice(0, recording.channel_count)
    return slice(separator.reference_channel, separator.reference_channel + 1)


def separate_chunks(
    recording: Recording,
    separator: Separator,
    masks: list[np.ndarray] | None = None,
    receive_activity: Callable[[np.ndarray, np.ndarray], None] | None = None,
) -> Iterator[OutputChunk]:
    """Yield the result in time order. If `masks` is a list, append each block's masks to it.

    A live recording's samples are yielded as soon as their block is separated, and its
    `frame_count` is final before the last chunk.

    If the method estimates activity, `receive_activity` gets each block's frame times in seconds
    and its `BlockResult.activity`, before any chunk that contains those times is yielded.
    """
    sample_rate, working_rate = recording.sample_rate, separator.sample_rate
    output_channels = get_output_channels(recording, separator)
    channel_count = output_channels.stop - output_channels.start
    input_block_length = round(separator.block_length * sample_rate / working_rate)
    chunk_length = max(min(input_block_length, _MAX_CHUNK_SAMPLES // channel_count), 1)
    input_queue = SampleQueue()

    def read_chunks() -> Iterator[np.ndarray]:
        for samples in recording.iterate_blocks(chunk_length):
            input_queue.append_samples(samples[output_channels])
            yield samples

    working_frame_count = int(np.ceil(recording.frame_count * working_rate / sample_rate))
    blocks = iterate_overlapping_blocks(
        resample_blocks(read_chunks(), sample_rate, working_rate),
        None if recording.is_live else working_frame_count,
        separator.block_length,
        separator.context_length,
        separator.extra_past_length,
    )
    max_concurrency = min(
        round(working_frame_count / separator.block_length),
        _MAX_CONCURRENT_SAMPLES // (separator.block_length * recording.channel_count),
    )
    block_results = map_in_order(
        partial(_separate_block, separator),
        _link_blocks(blocks),
        # Concurrent blocks are read ahead, which would multiply a live recording's latency.
        max_concurrency if separator.has_independent_blocks and not recording.is_live else 1,
    )
    source_stream = _crossfade_blocks(block_results, separator, masks, receive_activity)
    source_queue = SampleQueue(resample_blocks(source_stream, working_rate, sample_rate))
    start = 0
    with closing(block_results):
        while start < recording.frame_count:
            # A chunk ends where a block does, which saves copying both.
            # Resampling may leave the sources a few samples short, and the queue then pads them.
            ready_count = source_queue.prefetch(1) or chunk_length
            if not (length := min(ready_count, chunk_length, recording.frame_count - start)):
                break
            start += length
            sources = source_queue.take_samples(length)
            input_samples = input_queue.take_samples(length)
            sources = sources.astype(recording.dtype, copy=False)
            residual, is_finite = subtract_sources(input_samples, sources)
            if not is_finite:
                raise InputError(
                    f"separating {recording.name} overflowed {recording.dtype}: "
                    "scale its samples down"
                )
            yield OutputChunk(input_samples, sources, residual if separator.has_residual else None)


class _SeparatedBlock(NamedTuple):
    block: Block
    result: BlockResult
    parts: Iterable[np.ndarray]
    """The sources from the block's start to the end of its crossfade into the next block."""


class _LinkedBlock(NamedTuple):
    """A block, with the input and the output of its `BlockResult.apply_history`."""

    block: Block
    previous_history: Future[Any]
    history: Future[Any]


def _link_blocks(blocks: Iterable[Block]) -> Iterator[_LinkedBlock]:
    history: Future[Any] = Future()
    history.set_result(None)
    for block in blocks:
        previous_history, history = history, Future()
        yield _LinkedBlock(block, previous_history, history)


def _separate_block(separator: Separator, linked_block: _LinkedBlock) -> _SeparatedBlock:
    """Run the method. A long result is computed in parts, as the caller consumes them."""
    block, history = linked_block.block, None
    try:
        result = separator.separate_block(block.samples, block.offset)
        if result.apply_history:
            duration_s = (block.stop - block.start) / separator.sample_rate
            history = result.apply_history(linked_block.previous_history.result(), duration_s)
    finally:  # The next block waits for this, even after an error.
        linked_block.history.set_result(history)
    channel_count, length = block.samples.shape
    start = block.start - block.offset
    stop = min(block.stop - block.offset + separator.crossfade_length, length)
    if not callable(audio := result.audio):
        return _SeparatedBlock(
            block, result, [audio.reshape(len(audio), -1, length)[..., start:stop]]
        )
    # Each crossfade lies within one part.
    part_length = max(_MAX_PART_SAMPLES // channel_count, separator.crossfade_length, 1)
    part_count = max((stop - start) // part_length, 1)
    bounds = [start + (stop - start) * index // part_count for index in range(part_count + 1)]
    parts = (audio(*part_bounds) for part_bounds in pairwise(bounds))
    return _SeparatedBlock(block, result, list(parts) if part_count == 1 else parts)


def _crossfade_blocks(
    separated_blocks: Iterable[_SeparatedBlock],
    separator: Separator,
    retained_masks: list[np.ndarray] | None,
    receive_activity: Callable[[np.ndarray, np.ndarray], None] | None,
) -> Iterator[np.ndarray]:
    """Trim each block's context, and crossfade its start with the previous block's overlap."""
    overlap = None
    for (samples, offset, start, stop), (_, masks, activity, _), parts in separated_blocks:
        start, stop = start - offset, stop - offset
        if separator.transform:
            hop = separator.transform.hop
            frames = slice(start // hop, None if stop == samples.shape[-1] else stop // hop)
            if retained_masks is not None and masks is not None:
                retained_masks.append((masks() if callable(masks) else masks)[..., frames])
            if receive_activity and activity is not None:
                indices = offset + np.arange(activity.shape[-1])[frames] * hop
                receive_activity(indices / separator.sample_rate, activity[..., frames])
        for audio in parts:
            if overlap is not None and (length := overlap.shape[-1]):
                fade_in = np.sin(np.pi / 2 * (np.arange(length) + 0.5) / length) ** 2
                crossfade = audio[..., :length]
                crossfade[:] = overlap + (crossfade - overlap) * fade_in.astype(audio.dtype)
            overlap = audio[..., stop - start :].copy()
            yield audio[..., : stop - start]
            start += audio.shape[-1]
