"""Separating one recording into arrays."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from uwsep.audio.reading import PathLike, is_path_input, open_audio_input
from uwsep.separation.driver import separate_chunks
from uwsep.separation.method_selection import Method, prepare_method
from uwsep.separation.result import MaskGrid, Separation
from uwsep.support.checks import convert_to_array
from uwsep.support.errors import InputError


def separate(
    audio_or_path: ArrayLike | PathLike | Sequence[PathLike],
    sample_rate: float | None = None,
    *,
    method: Method = "auto",
    n_sources: int | None = None,
    model: Any = None,
    positions: ArrayLike | PathLike | None = None,
    device: str = "auto",
    seed: int = 0,
    keep_masks: bool = False,
    **method_options: Any,
) -> Separation:
    """Separate a recording into tracks, in memory. For long files, see `separate_files`.

    Args:
        audio_or_path: `(samples,)`, `(channels, samples)`, an audio file, or a list with one file
            for each hydrophone of an array.
        sample_rate: In hertz. Required for an array of samples.
        method: `"stems"`, `"spatial"`, `"deep-clustering"`, `"beamform"`, `"auxiva"`, `"ilrma"`,
            `"fastica"` or `"post-nonlinear"`. `"auto"` selects the method that `model` was trained
            for. With no model, it selects `"beamform"` given `positions`, the best method for the
            recording given `n_sources`, and otherwise `"stems"`. It may also be your own function
            `(mixture, sample_rate) -> sources`, or `torch.nn.Module`: see docs/own-methods.md.
        n_sources: The number of sources, for methods whose sources are unlabelled.
        model: A model file, a shipped model's name, or a loaded model.
        positions: Each hydrophone's x, y and z in metres, as `(channels, 3)` or a CSV file.
        device: The network's device: `"auto"`, `"cpu"` or `"cuda"`.
        seed: The random seed, for methods with random initialisation.
        keep_masks: Whether to return the masks, which `evaluate` needs for PSR and SIR_M.
        **method_options: Method-specific options.

    Examples:
        >>> import numpy as np, uwsep
        >>> tones = np.sin(np.outer([0.3, 1.1], np.arange(16_000)))
        >>> mixture = np.array([[1.0, 0.4], [0.3, 1.0]]) @ tones
        >>> result = uwsep.separate(mixture, 16_000, method="spatial", n_sources=2)
        >>> result.names, result.sources.shape
        (('source_1', 'source_2'), (2, 16000))
    """
    options = {
        "n_sources": n_sources,
        "model": model,
        "positions": positions,
        "device": device,
        "seed": seed,
        **method_options,
    }
    with open_audio_input(audio_or_path, sample_rate) as recording:
        method, separator = prepare_method(recording, method, options)
        if keep_masks and separator.transform is None:
            raise InputError(f"method {method!r} has no masks: omit keep_masks")
        channel_count = recording.channel_count if separator.is_multichannel else 1
        track_shape = (channel_count, recording.frame_count)
        sources = np.empty((len(separator.names), *track_shape), recording.dtype)
        residual = np.empty(track_shape, recording.dtype)
        masks: list[np.ndarray] | None = [] if keep_masks else None
        stop = 0
        for chunk in separate_chunks(recording, separator, masks):
            start, stop = stop, stop + chunk.input_samples.shape[-1]
            sources[..., start:stop] = chunk.sources
            if chunk.residual is not None:
                residual[:, start:stop] = chunk.residual

    has_channel_axis = (
        not is_path_input(audio_or_path) and convert_to_array(audio_or_path).ndim == 2
    )
    if channel_count == 1 and not (separator.is_multichannel and has_channel_axis):
        sources, residual = sources[:, 0], residual[0]
    return Separation(
        separator.names,
        sources,
        residual if separator.has_residual else None,
        recording.sample_rate,
        method,
        separator.details,
        np.concatenate(masks, axis=-1) if masks else None,
        MaskGrid(separator.transform, separator.sample_rate) if separator.transform else None,
        _resolve_input_paths(audio_or_path),
    )


def _resolve_input_paths(audio_or_path: Any) -> tuple[Path, ...]:
    if not is_path_input(audio_or_path):
        return ()
    paths = audio_or_path if isinstance(audio_or_path, list | tuple) else [audio_or_path]
    return tuple(Path(os.path.expanduser(path)).absolute() for path in paths)  # noqa: PTH111
