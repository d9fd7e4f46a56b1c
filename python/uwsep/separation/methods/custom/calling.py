"""Calling the caller's function or module on one block, and validating what it returns."""

import copy
import itertools
import re
import sys
import threading
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
lazy import torch

from uwsep.separation.result import Separation
from uwsep.separation.separator import RESIDUAL, make_source_names
from uwsep.support.checks import validate_real_array
from uwsep.support.errors import InputError
from uwsep.support.text import FILE_NAME_PATTERN
lazy from uwsep.models.devices import resolve_device  # loads PyTorch

# A batch runs its recordings on threads, but a function may share state, such as an estimator.
_function_lock = threading.RLock()


class FunctionOutput(NamedTuple):
    """The sources of one block."""

    audio: np.ndarray
    """`(sources, channels, samples)`, with one channel or all of the mixture's."""
    names: tuple[str, ...]
    """Empty if the sources are unnamed, so that their order is arbitrary."""


def is_torch_module(value: object) -> bool:
    """Return whether `value` is a `torch.nn.Module`, without importing PyTorch."""
    return "torch" in sys.modules and isinstance(value, torch.nn.Module)


def create_caller(
    function: Callable[..., Any], sample_rate: float, device: str
) -> Callable[[np.ndarray], FunctionOutput]:
    """Return a function of a `(channels, samples)` block, which it does not modify."""
    if is_torch_module(function):
        return _create_module_caller(function, resolve_device(device))

    def call_function(mixture: np.ndarray) -> FunctionOutput:
        with _function_lock:
            return _convert_output(function(mixture.copy(), sample_rate), mixture)

    return call_function


def _create_module_caller(
    module: Any, device: torch.device
) -> Callable[[np.ndarray], FunctionOutput]:
    """The caller's `module` keeps its mode and its device: it is copied if either must change."""
    tensors = list(itertools.chain(module.parameters(), module.buffers()))
    dtype = next((x.dtype for x in tensors if x.is_floating_point()), torch.float32)
    is_on_device = all(
        x.device.type == device.type and device.index in (None, x.device.index) for x in tensors
    )
    if not is_on_device or any(submodule.training for submodule in module.modules()):
        module = copy.deepcopy(module).to(device).eval()
    input_device = next(module.parameters(), torch.empty(0, device=device)).device

    def call_module(mixture: np.ndarray) -> FunctionOutput:
        with torch.no_grad():
            output = module(torch.from_numpy(mixture.copy()).to(input_device, dtype)[None])
        if not isinstance(output, torch.Tensor) or output.ndim < 3 or len(output) != 1:
            actual = tuple(output.shape) if isinstance(output, torch.Tensor) else type(output)
            raise InputError(
                f"given (batch, channels, samples) = {(1, *mixture.shape)}, the module must return "
                f"a tensor of shape (batch, sources, samples), not {actual}"
            )
        return _convert_output(output[0], mixture)

    return call_module


def _convert_output(output: Any, mixture: np.ndarray) -> FunctionOutput:
    names: tuple[str, ...] = ()
    if isinstance(output, Separation):
        is_numbered = output.names == make_source_names(len(output))
        output = output.sources if is_numbered else output.tracks
    if isinstance(output, Mapping):
        names = tuple(name for name in output if name != RESIDUAL)
        _check_names(names)
        output = [output[name] for name in names]
    if output is None:
        raise InputError("the function returned None: return the sources, as (sources, samples)")
    audio = validate_real_array(output, "the function's result")
    shape, (channel_count, sample_count) = audio.shape, mixture.shape
    if (
        not 1 <= len(shape) <= 3
        or not audio.size
        or shape[-1] != sample_count
        or (len(shape) == 3 and shape[1] not in (1, channel_count))
    ):
        raise InputError(
            f"given (channels, samples) = {mixture.shape}, the function must return "
            f"(sources, {sample_count}) or (sources, {channel_count}, {sample_count}), not {shape}"
        )
    audio = audio.reshape(shape[0] if len(shape) > 1 else 1, -1, sample_count)
    return FunctionOutput(audio.astype(mixture.dtype), names)


def _check_names(names: tuple[str, ...]) -> None:
    for name in names:
        is_file_name = isinstance(name, str) and re.fullmatch(FILE_NAME_PATTERN, name)
        if not is_file_name or name.startswith(".") or name.casefold() in ("input", RESIDUAL):
            raise InputError(
                f"the function returned the source name {name!r}: use a file name of at most 50 "
                "characters, other than 'input' and 'residual'"
            )
    if len({name.casefold() for name in names}) < len(names):
        raise InputError(f"the function returned source names that differ only in case: {names}")
