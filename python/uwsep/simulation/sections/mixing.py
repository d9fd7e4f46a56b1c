"""A scenario's `[mixing]` table, of one of four kinds."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
from pydantic import BeforeValidator, Field, SerializeAsAny

from uwsep.channel import mixing
from uwsep.simulation.sections.distributions import (
    Distribution,
    Number,
    NumberOrList,
    Positive,
    PositiveOrList,
    check_list_length,
    create_distribution_validator,
    get_extreme_values,
    sample_per_item,
    sample_value,
)
from uwsep.support.errors import InputError
from uwsep.support.toml_files import Section, check_choice

MAX_CHANNEL_COUNT = 256
MAX_DELAY_S = 60.0
MAX_MATRIX_ATTEMPTS = 1000


class MixingOperator(NamedTuple):
    """One example's mixing: its parameters, left and right context in samples, and function."""

    parameters: dict[str, Any]
    context_lengths: tuple[int, int]
    mix_signals: Callable[[np.ndarray], np.ndarray]


class MixingSection(Section):
    """The interface shared by all kinds of `[mixing]` table."""

    @property
    @abstractmethod
    def channel_count(self) -> int: ...

    @abstractmethod
    def check_source_count(self, source_count: int) -> None:
        """Raise `InputError` if this table is inconsistent with `source_count`."""

    @abstractmethod
    def sample_operator(
        self, rng: np.random.Generator, source_count: int, sample_rate: int
    ) -> MixingOperator: ...


class InstantaneousMixing(MixingSection):
    kind: Literal["instantaneous", "post-nonlinear"] = "instantaneous"
    matrix: list[list[Number]] | None = Field(
        default=None, min_length=1, max_length=MAX_CHANNEL_COUNT
    )
    channels: int | None = Field(default=None, ge=1, le=MAX_CHANNEL_COUNT)
    min_angle: float | None = Field(default=None, ge=0, lt=90)

    @property
    def channel_count(self) -> int:
        return len(self.matrix) if self.matrix else self.channels or 2

    def check_source_count(self, source_count: int) -> None:
        for row in self.matrix or []:
            check_list_length(row, "a row of mixing.matrix", source_count, "sources")
        if self.matrix and self.channels:
            check_list_length(self.matrix, "mixing.matrix", self.channels, "channels")
        if self.matrix and self.min_angle is not None:
            raise InputError("specify mixing.matrix or mixing.min_angle, not both")

    def sample_operator(
        self, rng: np.random.Generator, source_count: int, sample_rate: int
    ) -> MixingOperator:
        matrix = sample_value(self.matrix, rng) or self._sample_matrix(rng, source_count)
        parameters = {"kind": self.kind, "matrix": matrix}
        return MixingOperator(
            parameters, (0, 0), lambda signals: mixing.mix_instantaneous(signals, matrix)
        )

    def _sample_matrix(self, rng: np.random.Generator, source_count: int) -> list[list[float]]:
        """Return a matrix of positive unit-norm columns, pairwise at least `min_angle` apart."""
        min_angle_deg = min(15, 135 / source_count**2) if self.min_angle is None else self.min_angle
        for _ in range(MAX_MATRIX_ATTEMPTS):
            matrix = np.abs(rng.standard_normal((self.channel_count, source_count)))
            matrix /= np.linalg.norm(matrix, axis=0)
            max_cosine = np.triu(np.einsum("cs,ct->st", matrix, matrix), 1).max()
            if self.channel_count == 1 or max_cosine <= np.cos(np.radians(min_angle_deg)):
                return matrix.tolist()
        raise InputError(
            f"no random matrix had {source_count} columns {min_angle_deg:g}° apart "
            f"in {MAX_MATRIX_ATTEMPTS} attempts: lower mixing.min_angle"
        )


class PostNonlinearMixing(InstantaneousMixing):
    saturation: Positive

    def sample_operator(
        self, rng: np.random.Generator, source_count: int, sample_rate: int
    ) -> MixingOperator:
        linear, limit = (
            super().sample_operator(rng, source_count, sample_rate),
            sample_value(self.saturation, rng),
        )
        parameters = {**linear.parameters, "saturation": limit}
        return MixingOperator(
            parameters,
            (0, 0),
            lambda signals: mixing.apply_saturation(linear.mix_signals(signals), limit),
        )


class DelayedMixing(MixingSection):
    kind: Literal["delayed", "echoes"]
    positions: list[list[Number]] = Field(min_length=1, max_length=MAX_CHANNEL_COUNT)
    bearings: NumberOrList = Distribution(uniform=(0.0, 360.0))
    sound_speed: Positive = 1500.0

    @property
    def channel_count(self) -> int:
        return len(self.positions)

    def check_source_count(self, source_count: int) -> None:
        if {len(position) for position in self.positions} not in ({2}, {3}):
            raise InputError("mixing.positions must all be [east, north] or [east, north, up]")
        for key in self._get_per_source_keys():
            check_list_length(getattr(self, key), f"mixing.{key}", source_count, "sources")

    def sample_operator(
        self, rng: np.random.Generator, source_count: int, sample_rate: int
    ) -> MixingOperator:
        per_source_keys = self._get_per_source_keys()
        values = {
            key: sample_per_item(value, source_count, rng)
            if key in per_source_keys
            else sample_value(value, rng)
            for key, value in self
            if key != "kind"
        }
        paths = self._compute_paths(**values)
        if (max_delay_s := np.abs(paths.delays).max()) > MAX_DELAY_S:
            raise InputError(
                f"a path delay of {max_delay_s:.3g} s is above the limit of {MAX_DELAY_S:g} s"
            )
        return MixingOperator(
            {"kind": self.kind, **values},
            paths.compute_context_lengths(sample_rate),
            lambda signals: mixing.mix_paths(signals, paths, sample_rate),
        )

    def _get_per_source_keys(self) -> tuple[str, ...]:
        return ("bearings",)

    def _compute_paths(self, **values: Any) -> mixing.MultipathResponse:
        return mixing.compute_plane_wave_paths(**values)


class EchoMixing(DelayedMixing):
    ranges: PositiveOrList
    source_depths: PositiveOrList
    array_depth: Positive
    water_depth: Positive
    bottom_reflection: Annotated[
        Any, create_distribution_validator(Annotated[float, Field(ge=-1, le=1)])
    ] = 0.5
    bounces: Annotated[Any, create_distribution_validator(Annotated[int, Field(ge=0, le=100)])] = 4

    def check_source_count(self, source_count: int) -> None:
        super().check_source_count(source_count)
        min_water_depth_m = min(get_extreme_values(self.water_depth))
        for key in ("source_depths", "array_depth"):
            if (max_depth_m := max(get_extreme_values(getattr(self, key)))) > min_water_depth_m:
                raise InputError(
                    f"mixing.{key} reaches {max_depth_m:g} m, "
                    f"which exceeds a water_depth of {min_water_depth_m:g} m"
                )

    def _get_per_source_keys(self) -> tuple[str, ...]:
        return "bearings", "ranges", "source_depths"

    def _compute_paths(self, **values: Any) -> mixing.MultipathResponse:
        max_reflections = values.pop("bounces")
        return mixing.compute_echo_paths(**values, max_reflections=max_reflections)


MIXING_SECTIONS: dict[str, type[MixingSection]] = {
    "instantaneous": InstantaneousMixing,
    "post-nonlinear": PostNonlinearMixing,
    "delayed": DelayedMixing,
    "echoes": EchoMixing,
}


def _parse_mixing_section(table: Any) -> MixingSection:
    kind = table.get("kind", "instantaneous") if isinstance(table, dict) else "instantaneous"
    check_choice(kind, MIXING_SECTIONS, "kind")
    return MIXING_SECTIONS[kind].model_validate(table)


AnyMixing = Annotated[SerializeAsAny[MixingSection], BeforeValidator(_parse_mixing_section)]
