"""Separating an iterable of blocks into chunks of stems."""

import itertools
import os
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from uwsep.audio.live_recording import LiveRecording
from uwsep.audio.recording import ArrayRecording, check_audio_limits
from uwsep.separation.driver import separate_chunks
from uwsep.separation.live.latency import (
    DEFAULT_LATENCY_S,
    STREAM_METHOD,
    create_live_separator,
    resolve_stream_options,
    validate_latency,
)
from uwsep.separation.result import Separation
from uwsep.support.checks import validate_array, validate_positive_number
from uwsep.support.errors import InputError

_STREAM_NAME = "the stream"


def separate_stream(
    blocks: Iterable[ArrayLike],
    sample_rate: float,
    *,
    latency: float = DEFAULT_LATENCY_S,
    model: Any = None,
    device: str = "auto",
) -> Iterator[Separation]:
    """Separate a live stream into stems, in constant memory.

    The result doesn't depend on how the input is split into blocks. If `blocks` raises an exception
    or yields an invalid block, the preceding samples are yielded before the exception propagates.

    Args:
        blocks: Consecutive `(samples,)` or `(channels, samples)` arrays, of any lengths. Each is
            copied, so the producer may reuse its buffer.
        sample_rate: In hertz.
        latency: The maximum input, in seconds, that is read beyond a sample before it is yielded,
            from 0.25. A lower latency costs more computation and agrees less with `separate`.
        model: A stems model: a file, a shipped model's name, or a loaded model.
        device: The network's device: `"auto"`, `"cpu"` or `"cuda"`.

    Returns:
        An iterator of consecutive chunks, which join to the input's length.

    Examples:
        >>> import numpy as np, uwsep
        >>> rng = np.random.default_rng(0)
        >>> blocks = (rng.normal(size=800) for _ in range(60))
        >>> [chunk["ship"].shape for chunk in uwsep.separate_stream(blocks, 8000)]
        [(32768,), (15232,)]
    """
    if isinstance(blocks, str | bytes | os.PathLike) or not isinstance(blocks, Iterable):
        raise InputError(
            f"blocks must be an iterable of arrays, not a {type(blocks).__name__}: for a file, "
            "use uwsep.separate_files"
        )
    if getattr(blocks, "ndim", None) in (1, 2):  # Its rows could be channels or blocks.
        raise InputError("blocks is one array: pass [audio], or a list of its blocks")
    check_audio_limits(_STREAM_NAME, validate_positive_number(sample_rate, "sample_rate"), 1)
    # The arguments are validated and the model is loaded now, before the first block is consumed.
    latency_s, options = validate_latency(latency), resolve_stream_options(model, device)
    return _iterate_separations(iter(blocks), sample_rate, latency_s, options)


def _iterate_separations(
    blocks: Iterator[ArrayLike], sample_rate: float, latency_s: float, options: dict[str, Any]
) -> Iterator[Separation]:
    arrays = (validate_array(block, f"a block of {_STREAM_NAME}") for block in blocks)
    if (first_block := next((array for array in arrays if array.size), None)) is None:
        return
    head, has_channel_axis = ArrayRecording(first_block, sample_rate), np.ndim(first_block) == 2
    recording = LiveRecording(
        _STREAM_NAME,
        itertools.chain([first_block], blocks),
        head.sample_rate,
        head.channel_count,
        head.dtype,
    )
    separator = create_live_separator(recording, latency_s, options)
    channels = slice(None) if has_channel_axis else 0
    for _, sources, residual in separate_chunks(recording, separator):
        assert residual is not None
        yield Separation(
            separator.names,
            sources[:, channels].copy(),  # A view would retain the block's context too.
            residual[channels],
            recording.sample_rate,
            STREAM_METHOD,
        )
    recording.raise_deferred_error()
