"""A scenario's `[noise]` table."""

from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from uwsep.channel.noise import add_noise
from uwsep.simulation.generators.random_defaults import sample_missing_parameters
from uwsep.simulation.generators.sea import sea_noise
from uwsep.simulation.sections.distributions import create_distribution_validator, sample_value
from uwsep.support.toml_files import Section


class NoiseSection(Section):
    """Additive noise, independent between channels."""

    snr_db: Annotated[Any, create_distribution_validator(Annotated[float, Field(ge=-100, le=200)])]
    kind: Annotated[Any, create_distribution_validator(Literal["white", "sea-noise"])] = "white"

    def apply_noise(
        self, rng: np.random.Generator, mixture: np.ndarray, sample_rate: int
    ) -> tuple[np.ndarray, dict[str, Any]]:
        """Return `mixture` with noise added, and the sampled parameters."""
        parameters = sample_value(self, rng)
        if parameters["kind"] == "white":
            noise = rng.standard_normal(mixture.shape, np.float32)
        else:
            sample_count = mixture.shape[1]
            sea_parameters = sample_missing_parameters(
                sea_noise, rng, sample_count, sample_rate, {}
            )
            noise = np.array(
                [sea_noise(rng, sample_count, sample_rate, **sea_parameters) for _ in mixture]
            )
            parameters |= sea_parameters
        return add_noise(mixture, noise, parameters["snr_db"]), parameters
