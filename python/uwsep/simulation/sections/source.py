"""A scenario's `[[sources]]` tables."""

import functools
import inspect
import re
from typing import Annotated, Any, Self

import numpy as np
from pydantic import ConfigDict, TypeAdapter, ValidationError, field_validator, model_validator

from uwsep.simulation.generators.random_defaults import sample_missing_parameters
from uwsep.simulation.generators.table import GENERATORS
from uwsep.simulation.sections.distributions import (
    Positive,
    create_distribution_validator,
    sample_value,
)
from uwsep.support.errors import InputError
from uwsep.support.text import FILE_NAME_PATTERN
from uwsep.support.toml_files import Section, check_choice, format_validation_error

RECORDING_KIND = "recording"


class SourceSection(Section):
    """One source. Extra keys are its generator's parameters, or `class` and `fallback`."""

    model_config = ConfigDict(extra="allow")

    kind: str
    name: str | None = None
    rms: Positive | None = None
    peak: Positive | None = None

    @model_validator(mode="before")
    @classmethod
    def _validate_parameters(cls, table: Any) -> Any:
        if not isinstance(table, dict):
            return table
        if "kind" not in table:
            raise InputError(
                f"kind is missing: choose from {', '.join([*GENERATORS, RECORDING_KIND])}"
            )
        check_choice(table["kind"], [*GENERATORS, RECORDING_KIND], "kind")
        validators = _get_parameter_validators(table["kind"])
        validated = dict(table)
        for key, value in table.items():
            check_choice(key, [*cls.model_fields, *validators], "key")
            try:
                validated[key] = (
                    validators[key].validate_python(value) if key in validators else value
                )
            except ValidationError as error:
                raise InputError(f"{key}: {format_validation_error(error)}") from None
        if "fallback" in table:
            check_choice(table["fallback"], GENERATORS, "fallback")
        return validated

    @field_validator("name")
    @classmethod
    def _validate_name(cls, name: str | None) -> str | None:
        if name is not None and (
            not re.fullmatch(FILE_NAME_PATTERN, name) or name.lower() == "mixture"
        ):
            raise InputError(
                f"{name!r} is not a valid file name: use up to 50 characters, with none of "
                '/ \\ : * ? " < > |, and not "mixture"'
            )
        return name

    @model_validator(mode="after")
    def _check_single_level(self) -> Self:
        if self.rms is not None and self.peak is not None:
            raise InputError("specify rms or peak, not both")
        return self

    @property
    def explicit_parameters(self) -> dict[str, Any]:
        """The kind-specific keys, sorted so that sampling is independent of their file order."""
        return dict(sorted((self.model_extra or {}).items()))

    def generate_signal(
        self, rng: np.random.Generator, window: slice, length: int, sample_rate: int
    ) -> tuple[np.ndarray, dict[str, Any]]:
        """Return `length` samples, of which `window` is the example, and the sampled parameters."""
        is_recorded = self.kind == RECORDING_KIND
        kind = self.explicit_parameters["fallback"] if is_recorded else self.kind
        explicit_parameters = {} if is_recorded else sample_value(self.explicit_parameters, rng)
        generator, sample_count = GENERATORS[kind], window.stop - window.start
        parameters = sample_missing_parameters(
            generator, rng, sample_count, sample_rate, explicit_parameters
        )
        arguments = dict(parameters)
        if "start" in arguments:
            arguments["start"] += window.start / sample_rate
        return generator(rng, length, sample_rate, **arguments), {"kind": kind, **parameters}

    def scale_to_level(
        self, rng: np.random.Generator, signal: np.ndarray, window: slice
    ) -> tuple[np.ndarray, dict[str, float]]:
        """Return `signal` scaled to a sampled level in Pa over `window`, and that level."""
        key, compute_level = (
            ("rms", _compute_rms) if self.peak is None else ("peak", _compute_peak_amplitude)
        )
        level = sample_value(self.peak or self.rms or 1.0, rng)
        # Limit the gain, so that loud context around a quiet window stays in the channel's range.
        current_level = max(compute_level(signal[window]), compute_level(signal) / 4)
        scaled = signal * (level / current_level) if current_level > 0 else signal
        return scaled.astype(np.float32, copy=False), {key: level}


@functools.cache
def _get_parameter_validators(kind: str) -> dict[str, TypeAdapter[Any]]:
    if kind == RECORDING_KIND:
        return dict.fromkeys(["class", "fallback"], TypeAdapter(str))
    parameters = inspect.signature(GENERATORS[kind]).parameters
    return {
        name: TypeAdapter(Annotated[Any, create_distribution_validator(parameter.annotation)])
        for name, parameter in list(parameters.items())[3:]
    }


def _compute_rms(signal: np.ndarray) -> float:
    return float(np.sqrt(np.square(signal, dtype=float).mean()))


def _compute_peak_amplitude(signal: np.ndarray) -> float:
    return float(np.abs(signal).max())
