"""Fitting a separator's blocks to a latency."""

import dataclasses
from typing import Any

from uwsep.audio.recording import Recording
from uwsep.models.stems.settings import PATCH_SIZE
from uwsep.separation.method_selection import load_method, resolve_method
from uwsep.separation.separator import Separator
from uwsep.support.checks import validate_positive_number
from uwsep.support.errors import InputError

STREAM_METHOD = "stems"
DEFAULT_LATENCY_S, MIN_LATENCY_S = 5.0, 0.25
_RESAMPLING_DELAY_S = 0.05  # an upper bound for both of the driver's conversions
_MIN_CONTEXT_FRAMES = 2  # half of an STFT window
_MIN_CONTEXT_FRACTION = 1 / 6  # of the latency


def validate_latency(latency: float) -> float:
    """Return `latency` in seconds, or raise `InputError` if it is below `MIN_LATENCY_S`."""
    if (latency_s := validate_positive_number(latency, "latency")) < MIN_LATENCY_S:
        raise InputError(f"latency must be at least {MIN_LATENCY_S} s, not {latency}")
    return latency_s


def resolve_stream_options(model: Any, device: str) -> dict[str, Any]:
    """Return the options of `create_live_separator`, with `model` loaded."""
    return resolve_method(1, STREAM_METHOD, {"model": model, "device": device})[1]


def create_live_separator(
    recording: Recording, latency_s: float, options: dict[str, Any]
) -> Separator:
    """Return a separator that needs at most `latency_s` of input beyond any sample.

    Its blocks are shorter than those of a file, and past samples make up the difference, so the
    network's input keeps the length that it was trained on.
    """
    separator = load_method(STREAM_METHOD).create_separator(recording, **options)
    assert separator.transform is not None
    hop, sample_rate = separator.transform.hop, separator.sample_rate
    delay_s = 0 if sample_rate == recording.sample_rate else _RESAMPLING_DELAY_S
    frame_count = int((latency_s - delay_s) * sample_rate / hop)
    if frame_count <= _MIN_CONTEXT_FRAMES:
        raise InputError(
            f"latency is {latency_s:g} s, but this model needs more than "
            f"{(_MIN_CONTEXT_FRAMES + 1) * hop / sample_rate + delay_s:.3f} s"
        )
    context_frames = max(int(_MIN_CONTEXT_FRACTION * frame_count), _MIN_CONTEXT_FRAMES)
    block_frames = frame_count - min(context_frames, separator.context_length // hop)
    # The network is not shift-invariant within a patch, so blocks keep to a file's patch grid.
    block_frames -= block_frames % min(PATCH_SIZE, 1 << (block_frames.bit_length() - 1))
    block_length = min(block_frames * hop, separator.block_length)
    context_length = min(frame_count * hop - block_length, separator.context_length)
    past_length = separator.block_length - block_length + separator.context_length
    return dataclasses.replace(
        separator,
        block_length=block_length,
        context_length=context_length,
        extra_past_length=past_length - context_length,
        crossfade_length=min(separator.crossfade_length, context_length // 2, block_length),
    )
