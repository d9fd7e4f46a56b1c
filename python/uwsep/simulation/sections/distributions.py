"""Scenario values that are constants or distributions, such as `{ uniform = [1, 2] }`."""

import math
from typing import Annotated, Any, Self

import numpy as np
from pydantic import ConfigDict, Field, PlainValidator, TypeAdapter, model_validator

from uwsep.support.errors import InputError
from uwsep.support.toml_files import Section


class Distribution(Section):
    """A uniform, log-uniform or categorical distribution. Integer bounds give integer values."""

    uniform: tuple[Any, Any] | None = None
    log_uniform: tuple[Any, Any] | None = None
    choice: tuple[Any, ...] | None = Field(default=None, min_length=1)

    @model_validator(mode="after")
    def _check_single_form(self) -> Self:
        if len(self.get_arguments()) != 1:
            raise InputError("specify exactly one of uniform, log_uniform and choice")
        return self

    def get_arguments(self) -> dict[str, tuple[Any, ...]]:
        """Return the fields that are set: the name of the distribution and its arguments."""
        return {form: values for form, values in self if values is not None}

    def sample_value(self, rng: np.random.Generator) -> Any:
        if self.choice:
            return self.choice[rng.integers(len(self.choice))]
        ((low, high),) = self.get_arguments().values()
        is_integer = isinstance(low, int)
        if self.uniform:
            return int(rng.integers(low, high + 1)) if is_integer else rng.uniform(low, high)
        value = min(max(math.exp(rng.uniform(math.log(low), math.log(high))), low), high)
        return round(value) if is_integer else value


def create_distribution_validator(value_type: Any, *, allow_list: bool = False) -> PlainValidator:
    """Accept a `value_type` or a distribution of them, or with `allow_list` a list of either."""
    config = ConfigDict(allow_inf_nan=False)
    validate_scalar = TypeAdapter(value_type, config=config).validate_python

    def validate_value(value: Any) -> Any:
        if allow_list and isinstance(value, list | tuple):
            return TypeAdapter(
                list[Annotated[Any, create_distribution_validator(value_type)]]
            ).validate_python(value)
        if not isinstance(value, dict):
            return validate_scalar(value)
        ((form, values),) = Distribution.model_validate(value).get_arguments().items()
        values = tuple(map(validate_scalar, values))
        if form != "choice":
            low, high = values
            if not all(isinstance(bound, int | float) for bound in values):
                raise InputError(f"{form} needs two numbers: use choice for {list(values)}")
            if not 0 <= high - low < math.inf:
                raise InputError(f"{form} is [{low}, {high}], but must be ordered from low to high")
            if form == "log_uniform" and low <= 0:
                raise InputError(f"the lower bound of log_uniform must be above 0, not {low}")
        return Distribution.model_validate({form: values})

    return PlainValidator(validate_value)


def sample_value(value: Any, rng: np.random.Generator) -> Any:
    """Return `value` as plain data, with each distribution in it replaced by a sample."""
    if isinstance(value, Distribution):
        return value.sample_value(rng)
    if isinstance(value, list):
        return [sample_value(item, rng) for item in value]
    if isinstance(value, dict | Section):
        return {
            key: sample_value(item, rng) for key, item in dict(value).items() if item is not None
        }
    return value


def sample_per_item(value: Any, count: int, rng: np.random.Generator) -> list[Any]:
    """Sample each item if `value` is a list. Otherwise, sample `value` `count` times."""
    return sample_value(value if isinstance(value, list) else [value] * count, rng)


def check_list_length(value: Any, name: str, count: int, item_name: str) -> None:
    """Raise `InputError` if `value` is a list whose length is not `count`."""
    if isinstance(value, list) and len(value) != count:
        raise InputError(f"{name} has {len(value)} values, but there are {count} {item_name}")


def get_extreme_values(value: Any) -> list[Any]:
    """Return values whose minimum and maximum bound the results of `sample_value`."""
    if isinstance(value, list):
        return [bound for item in value for bound in get_extreme_values(item)]
    return list(*value.get_arguments().values()) if isinstance(value, Distribution) else [value]


_Positive = Annotated[float, Field(gt=0, le=1e9)]
_Number = Annotated[float, Field(ge=-1e9, le=1e9)]
Number = Annotated[Any, create_distribution_validator(_Number)]
Positive = Annotated[Any, create_distribution_validator(_Positive)]
NumberOrList = Annotated[Any, create_distribution_validator(_Number, allow_list=True)]
PositiveOrList = Annotated[Any, create_distribution_validator(_Positive, allow_list=True)]
