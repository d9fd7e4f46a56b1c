"""A scenario's `[channel]` table: propagation of each mixture through bubbly water."""

from dataclasses import dataclass, fields
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, field_validator, model_validator

from uwsep.channel.arguments import MAX_DISTANCE_M, accuracy_db_to_tolerance
from uwsep.channel.fdtd.solver import DEFAULT_ACCURACY_DB as FDTD_ACCURACY_DB
from uwsep.channel.profile import bubble_layer
from uwsep.channel.propagation import SPECTRAL_ACCURACY_DB, context_samples, propagate
from uwsep.channel.water import BubblyWater
from uwsep.simulation.sections.distributions import (
    Number,
    Positive,
    check_list_length,
    create_distribution_validator,
    get_extreme_values,
    sample_per_item,
    sample_value,
)
from uwsep.support.errors import InputError
from uwsep.support.toml_files import Section, check_choice

DistanceMetres = Annotated[float, Field(ge=0, le=MAX_DISTANCE_M)]
# Context lengths are rounded up to a multiple of this, so that similar examples share a batch.
CONTEXT_ALIGNMENT_SAMPLES = 16


@dataclass(frozen=True)
class ChannelRealisation:
    """The channel of one example. Examples with equal realisations propagate as one batch."""

    water: BubblyWater
    solver: str
    profile: tuple[tuple[float, float], ...] | None
    accuracy_db: float | None

    @property
    def needs_fdtd(self) -> bool:
        return self.profile is not None or self.solver == "fdtd"

    def compute_context_length(
        self, sample_rate: int, distances: list[float], peak_pa: float
    ) -> int:
        """Return the number of context samples required on each side of an example."""
        # Clamp the peak: `propagate_mixtures` reports pressures outside the model's range.
        peak_pa = min(peak_pa, -self.water.pressure_range[0])
        context_length = context_samples(
            sample_rate, max(distances), self.water, profile=self.profile, peak=peak_pa
        )
        return -(-context_length // CONTEXT_ALIGNMENT_SAMPLES) * CONTEXT_ALIGNMENT_SAMPLES

    def propagate_mixtures(
        self, mixtures: np.ndarray, sample_rate: int, distances: np.ndarray
    ) -> np.ndarray:
        options: dict[str, Any] = {"profile": self.profile, "accuracy_db": self.accuracy_db}
        return propagate(mixtures, sample_rate, distances, self.water, self.solver, **options)


class LayerSection(Section):
    """The only interval of the path that contains bubbles, in metres."""

    start: Annotated[Any, create_distribution_validator(DistanceMetres)] = 0.0
    thickness: Positive


class ChannelSection(Section):
    """Propagation distances, water properties and solver options."""

    distances: Annotated[Any, create_distribution_validator(DistanceMetres, allow_list=True)]
    solver: Literal["auto", "fdtd", "spectral"] = "auto"
    accuracy_db: float | None = Field(None, ge=20, le=90)
    water: dict[str, Number] = Field(default_factory=dict)
    layer: LayerSection | None = None

    @field_validator("water")
    @classmethod
    def _validate_water(cls, water: dict[str, Any]) -> dict[str, Any]:
        for key, value in water.items():
            check_choice(key, [field.name for field in fields(BubblyWater)], "key")
            for bound in get_extreme_values(value):
                BubblyWater(**{key: bound})
        return dict(sorted(water.items()))

    @model_validator(mode="after")
    def _validate_layer(self) -> Self:
        if self.layer:
            if self.solver == "spectral":
                raise InputError('channel.layer causes reflections, so it requires solver = "fdtd"')
            end_m = max(get_extreme_values(self.layer.start)) + max(
                get_extreme_values(self.layer.thickness)
            )
            if end_m > (min_distance_m := min(get_extreme_values(self.distances))):
                raise InputError(
                    f"channel.layer extends to {end_m:g} m, but channel.distances "
                    f"includes {min_distance_m:g} m"
                )
        return self

    @property
    def fdtd_distance_m(self) -> float:
        """The maximum length of the interval that is known to require the FDTD solver."""
        if self.layer:
            return max(get_extreme_values(self.layer.thickness))
        return max(get_extreme_values(self.distances)) if self.solver == "fdtd" else 0.0

    @property
    def solver_tolerance(self) -> float:
        """The maximum relative RMS error that the solver aims for."""
        default_db = SPECTRAL_ACCURACY_DB if self.solver == "spectral" else FDTD_ACCURACY_DB
        return accuracy_db_to_tolerance(self.accuracy_db, default_db)

    def check_channel_count(self, channel_count: int) -> None:
        check_list_length(self.distances, "channel.distances", channel_count, "channels")

    def sample_parameters(
        self, rng: np.random.Generator, channel_count: int
    ) -> tuple[ChannelRealisation, dict[str, Any]]:
        """Return a realisation and its sampled parameters, with one distance per channel."""
        distances = sample_per_item(self.distances, channel_count, rng)
        water = BubblyWater(**sample_value(self.water, rng))
        parameters = {"distances": distances, "water": dict(vars(water)), "solver": self.solver}
        profile = None
        if self.layer:
            parameters["layer"] = layer = sample_value(self.layer, rng)
            profile = tuple(bubble_layer(**layer, void_fraction=water.void_fraction))
        return ChannelRealisation(water, self.solver, profile, self.accuracy_db), parameters
