"""`custom`: the caller's function or `torch.nn.Module`, applied block by block."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from uwsep.audio.blocks import iterate_overlapping_blocks
from uwsep.audio.recording import Recording
from uwsep.audio.resampling import resample_blocks
from uwsep.separation.methods.custom.alignment import SourceAligner, fit_gains
from uwsep.separation.methods.custom.calling import FunctionOutput, create_caller, is_torch_module
from uwsep.separation.separator import BlockResult, Separator, TrackLayout, make_source_names
from uwsep.support.checks import validate_positive_number
from uwsep.support.errors import InputError

DEFAULT_MODEL: str | None = None

_BLOCK_DURATION_S = 30.0
_MAX_DEFAULT_BLOCK_SAMPLES = 1 << 24  # over all channels
_CONTEXT_FRACTION = 1 / 8  # of a block, on each side
_READ_LENGTH = 1 << 16


def get_track_layout(options: Mapping[str, Any], channel_count: int) -> TrackLayout:
    """Return an estimate, since the tracks are unknown until the function has run."""
    return TrackLayout(make_source_names(options.get("n_sources", 2)), is_estimate=True)


def create_separator(
    recording: Recording,
    *,
    function: Callable[..., Any],
    n_sources: int | None = None,
    block_seconds: float | None = None,
    rescale: bool | None = None,
    device: str = "auto",
) -> Separator:
    """Run `function` on overlapping blocks, and keep each source on one track.

    Args:
        recording: It is resampled to `function.sample_rate`, if that attribute exists.
        function: `(mixture, sample_rate) -> sources`, or a module that maps
            `(batch, channels, samples)` to `(batch, sources, samples)`.
        n_sources: The number of tracks. By default, the number that the first block gives.
        block_seconds: The duration of a block without its context. By default, 30 s.
        rescale: Whether to fit each source's gain to the mixture. By default, only for a module,
            since a scale-invariant loss leaves its gains arbitrary.
        device: The device that runs a module.
    """
    sample_rate = validate_positive_number(
        getattr(function, "sample_rate", None) or recording.sample_rate, "sample_rate"
    )
    sample_rate = int(sample_rate) if sample_rate.is_integer() else sample_rate
    if block_seconds is None:
        max_length = _MAX_DEFAULT_BLOCK_SAMPLES // recording.channel_count
        block_length = min(round(_BLOCK_DURATION_S * sample_rate), max_length)
    else:
        block_length = round(validate_positive_number(block_seconds, "block_seconds") * sample_rate)
    if not (context_length := int(_CONTEXT_FRACTION * block_length)):
        raise InputError(f"block_seconds is {block_seconds}, which is under 8 samples")
    rescale = is_torch_module(function) if rescale is None else rescale
    call_function = create_caller(function, sample_rate, device)

    first_block = next(
        iterate_overlapping_blocks(
            resample_blocks(
                recording.iterate_blocks(_READ_LENGTH), recording.sample_rate, sample_rate
            ),
            math.ceil(recording.frame_count * sample_rate / recording.sample_rate),
            block_length,
            context_length,
        )
    )
    first_output = call_function(first_block.samples)
    names = first_output.names or make_source_names(n_sources or len(first_output.audio))
    if n_sources not in (None, len(names)):
        raise InputError(f"the function names {len(names)} sources, but n_sources is {n_sources}")
    output_channel_count = first_output.audio.shape[1]
    aligner = None if first_output.names else SourceAligner()
    cached_outputs = [(first_block.samples, first_output)]

    def separate_block(samples: np.ndarray, start: int) -> BlockResult:
        cached_samples, output = cached_outputs.pop() if cached_outputs else (None, None)
        if output is None or not np.array_equal(samples, np.asarray(cached_samples)):
            output = call_function(samples)
        location = f"at {start / sample_rate:.6g} s of {recording.name}"
        audio = _arrange_tracks(output, names, output_channel_count, location)
        if rescale:
            audio *= fit_gains(audio, samples[:output_channel_count])[:, None, None]
        return BlockResult(aligner.align_block(audio, samples, start) if aligner else audio)

    return Separator(
        names=names,
        separate_block=separate_block,
        sample_rate=sample_rate,
        block_length=block_length,
        context_length=context_length,
        crossfade_length=context_length // 2,
        is_multichannel=output_channel_count > 1,
        details={"function": getattr(function, "__name__", type(function).__name__)},
    )


def _arrange_tracks(
    output: FunctionOutput, names: tuple[str, ...], channel_count: int, location: str
) -> np.ndarray:
    """Return `(len(names), channel_count, samples)`. A source that `output` lacks is silent."""
    source_count, output_channel_count, sample_count = output.audio.shape
    if not np.isfinite(output.audio).all():
        raise InputError(f"the function returned NaN or infinite samples {location}")
    if output_channel_count != channel_count:
        raise InputError(
            f"the function returned {output_channel_count} channels per source {location}, "
            f"but {channel_count} in the first block"
        )
    if unknown_names := [name for name in output.names if name not in names]:
        raise InputError(
            f"the function returned the source {unknown_names[0]!r} {location}, but not in the "
            "first block: return every name for every block"
        )
    if source_count > len(names):
        raise InputError(
            f"the function returned {source_count} sources {location}, but there are "
            f"{len(names)} tracks: set n_sources to its maximum track count"
        )
    tracks = np.zeros((len(names), channel_count, sample_count), output.audio.dtype)
    tracks[[names.index(name) for name in output.names] or slice(source_count)] = output.audio
    return tracks
