"""Loading a method, validating its options, and resolving `method="auto"`."""

import inspect
from collections.abc import Callable
from importlib import import_module
from typing import Any, cast

from uwsep.audio.recording import Recording
from uwsep.separation.separator import SeparationMethod, Separator
from uwsep.separation.table import CUSTOM_METHOD, METHODS
from uwsep.support.checks import validate_integer
from uwsep.support.errors import InputError
lazy from uwsep.doa.array_properties import get_blind_array_properties
lazy from uwsep.models.model_file import is_network
lazy from uwsep.models.stems.model import StemModel, resolve_model

MAX_SOURCES = 64
_MIN_BEAMFORM_DELAY_SAMPLES = 0.1
# Every method accepts these options. They are dropped if `create_separator` doesn't declare them.
_COMMON_OPTIONS = ("device", "seed", "full_scale_db")

type Method = str | Callable[..., Any]
"""A method's name, a function `(mixture, sample_rate) -> sources`, or a `torch.nn.Module`."""


def is_custom_method(value: object) -> bool:
    """Return whether `value` is a function or a module, other than one of uwsep's networks."""
    return callable(value) and not is_network(value)


def load_method(name: str) -> SeparationMethod:
    """Import the module of the method `name`: a key of `METHODS`, or `CUSTOM_METHOD`."""
    module_name = "custom.method" if name == CUSTOM_METHOD else METHODS[name]
    return cast(SeparationMethod, import_module(f"uwsep.separation.methods.{module_name}"))


def prepare_method(
    recording: Recording, method: Method, options: dict[str, Any]
) -> tuple[str, Separator]:
    """Return the name of the resolved method, and its separator for `recording`."""
    resolved_method, method_options = resolve_method(recording.channel_count, method, options)
    if _can_fall_back_to_spatial(method, resolved_method, method_options):
        # Beamforming needs delays. If the channels differ only in level, masking is far better.
        delay_s = get_blind_array_properties(recording).median_delay_s
        if delay_s * recording.sample_rate < _MIN_BEAMFORM_DELAY_SAMPLES:
            resolved_method, method_options = resolve_method(
                recording.channel_count, "spatial", options
            )
    separator = load_method(resolved_method).create_separator(recording, **method_options)
    return resolved_method, separator


def resolve_candidate_methods(
    channel_count: int, method: Method, options: dict[str, Any]
) -> dict[str, dict[str, Any]]:
    """Map each method that `prepare_method` may select to its options, the default one first."""
    resolved_method, method_options = resolve_method(channel_count, method, options)
    candidates = {resolved_method: method_options}
    if _can_fall_back_to_spatial(method, resolved_method, method_options):
        _, candidates["spatial"] = resolve_method(channel_count, "spatial", options)
    return candidates


def resolve_method(
    channel_count: int, method: Method, options: dict[str, Any]
) -> tuple[str, dict[str, Any]]:
    """Return the resolved method's name and its validated options, with `model` loaded."""
    options = {name: value for name, value in options.items() if value is not None}
    if callable(method):
        if "model" in options:
            raise InputError("method is a function or a network, so omit model")
        method, options["model"] = "auto", method
    if method not in ("auto", *METHODS):
        raise InputError(f"there is no method {method!r}: choose from auto, {', '.join(METHODS)}")
    if is_custom_method(options.get("model")):
        if method != "auto":
            raise InputError(f"method {method!r} can't run a function or a module: omit method")
        method, options["function"] = CUSTOM_METHOD, options.pop("model")
    if "n_sources" in options:
        options["n_sources"] = validate_integer(
            options["n_sources"], "n_sources", maximum=MAX_SOURCES
        )
    if "seed" in options:
        options["seed"] = validate_integer(options["seed"], "seed", minimum=0, maximum=2**32 - 1)
    if "model" in options:
        options["model"] = resolve_model(options["model"])
    if method == "auto":
        method = _select_method(channel_count, options)

    implementation = load_method(method)
    _, *parameters = inspect.signature(implementation.create_separator).parameters.values()
    option_names = [parameter.name for parameter in parameters]
    if implementation.DEFAULT_MODEL is not None and "model" not in options:
        options["model"] = resolve_model(implementation.DEFAULT_MODEL)
    if method != "stems" and "model" in options and isinstance(options["model"], StemModel):
        options["model"] = options["model"].network
    for name in options:
        if name not in (*option_names, *_COMMON_OPTIONS):
            raise InputError(
                f"method {method!r} takes no {name}: it takes {', '.join(option_names)}"
            )
    for parameter in parameters:
        if parameter.default is parameter.empty and parameter.name not in options:
            raise InputError(f"method {method!r} needs {parameter.name}")
    return method, {name: value for name, value in options.items() if name in option_names}


def _can_fall_back_to_spatial(
    method: Method, resolved_method: str, options: dict[str, Any]
) -> bool:
    return method == "auto" and resolved_method == "beamform" and set(options) == {"n_sources"}


def _select_method(channel_count: int, options: dict[str, Any]) -> str:
    if "model" in options:
        model_method = options["model"].method
        if model_method == "stems" and "n_sources" in options:
            return "deep-clustering"
        return model_method
    if "water" in options or "distances" in options:
        return "post-nonlinear"
    if "spacing" in options:
        return "spatial"
    if "positions" in options:
        return "beamform"
    if "n_sources" in options:
        return "beamform" if channel_count > 1 else "deep-clustering"
    return "stems"
