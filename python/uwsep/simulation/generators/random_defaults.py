"""Random defaults for generator parameters, sampled separately so that datasets can store them."""

import functools
import math
from collections.abc import Callable
from typing import Annotated, Any

import numpy as np
from pydantic import Field

# The dict holds the parameters determined so far, plus `seconds` and `sample_rate`.
type ParameterSampler = Callable[[np.random.Generator, dict[str, Any]], Any]
type SourceGenerator = Callable[..., np.ndarray]

Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Fraction = Annotated[float, Field(ge=0, le=1)]
Decibels = Annotated[float, Field(ge=-200, le=200)]

# The highest sampled frequency, as a fraction of the sample rate.
MAX_NORMALISED_FREQUENCY = 0.45


def add_random_defaults(
    **samplers: ParameterSampler,
) -> Callable[[SourceGenerator], SourceGenerator]:
    """Make a generator's parameters optional. Omitted ones are sampled in keyword order."""

    def decorator(generator: SourceGenerator) -> SourceGenerator:
        @functools.wraps(generator)
        def wrapper(
            rng: np.random.Generator, samples: int, sample_rate: float, **explicit_parameters: Any
        ) -> np.ndarray:
            parameters = sample_missing_parameters(
                wrapper, rng, samples, sample_rate, explicit_parameters
            )
            return generator(rng, samples, sample_rate, **parameters)

        wrapper.__dict__["samplers"] = samplers
        return wrapper

    return decorator


def override_random_defaults(
    generator: SourceGenerator, **samplers: ParameterSampler
) -> SourceGenerator:
    """Return a copy of `generator` in which `samplers` replace the defaults of the same names."""
    decorator = add_random_defaults(**generator.__dict__["samplers"] | samplers)
    return decorator(generator.__dict__["__wrapped__"])


def sample_missing_parameters(
    generator: SourceGenerator,
    rng: np.random.Generator,
    sample_count: int,
    sample_rate: float,
    explicit_parameters: dict[str, Any],
) -> dict[str, Any]:
    """Return `explicit_parameters` plus a sampled value for each omitted parameter."""
    parameters = {"seconds": sample_count / sample_rate, "sample_rate": sample_rate}
    parameters |= explicit_parameters
    samplers: dict[str, ParameterSampler] = getattr(generator, "samplers", {})
    for name, sampler in samplers.items():
        if name not in parameters:
            parameters[name] = sampler(rng, parameters)
    return {name: parameters[name] for name in (*samplers, *explicit_parameters)}


def sample_log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    """Sample a value between `low` and `high` whose logarithm is uniformly distributed."""
    return math.exp(rng.uniform(math.log(low), math.log(high)))


def sample_frequency(
    rng: np.random.Generator, low_hz: float, high_hz: float, sample_rate: float
) -> float:
    """Sample a log-uniform frequency in Hz, lowering the range if it exceeds the usable band."""
    max_hz = min(high_hz, MAX_NORMALISED_FREQUENCY * sample_rate)
    return sample_log_uniform(rng, min(low_hz, max_hz / 3), max_hz)


def create_uniform_sampler(low: float, high: float) -> ParameterSampler:
    return lambda rng, _: rng.uniform(low, high)


def create_log_uniform_sampler(low: float, high: float) -> ParameterSampler:
    return lambda rng, _: sample_log_uniform(rng, low, high)


def create_choice_sampler(*values: Any) -> ParameterSampler:
    return lambda rng, _: values[rng.integers(len(values))]


def create_frequency_sampler(low_hz: float, high_hz: float) -> ParameterSampler:
    return lambda rng, parameters: sample_frequency(rng, low_hz, high_hz, parameters["sample_rate"])
