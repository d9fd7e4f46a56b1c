"""The three chirps of Chen et al., Table 3."""

import numpy as np

from uwsep.simulation.examples import ExampleGenerator
from uwsep.simulation.scenario import load_scenario

_SCENARIO = load_scenario("three-chirps")
RATE = _SCENARIO.sample_rate


def three_chirps() -> np.ndarray:
    """Return `(3, 50000)`: one second of each chirp at `RATE`, with a peak of 1."""
    return ExampleGenerator(_SCENARIO, seed=0).generate_examples([0])[0].sources
