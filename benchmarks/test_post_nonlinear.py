"""Inverting the bubble channel, compared with the paper's RANN with random weights.

No other package inverts this channel. FastICA is much faster, but performs only the demixing.
"""

import tomllib
from functools import cache

import pytest

import uwsep
from uwsep.models.waveform.end_to_end import EndToEndNetwork, EndToEndSettings
from uwsep.models.waveform.physics import PhysicsNetwork, PhysicsSettings
from uwsep.simulation.examples import ExampleGenerator
from uwsep.simulation.scenario import SHIPPED_SCENARIO_DIRECTORY, load_scenario

SAMPLE_RATE, DISTANCES_M = 4000, (10_000, 12_000)


@cache
def generate_ship_mixture(duration_s):
    text = (SHIPPED_SCENARIO_DIRECTORY / "bubbly-ships.toml").read_text(encoding="utf-8")
    scenario = load_scenario(tomllib.loads(text) | {"samples": duration_s * SAMPLE_RATE})
    [example] = ExampleGenerator(scenario, seed=0).generate_examples([0])
    return example.mixture


@pytest.mark.parametrize(
    "implementation",
    ["uwsep", "uwsep, uncalibrated", "uwsep, physics model", "Song et al.'s RANN"],
)
@pytest.mark.parametrize("duration_s", [1, 30])
def test_channel_inversion(run_benchmark, duration_s, implementation):
    mixture = generate_ship_mixture(duration_s)
    options = {"device": "cpu", "full_scale_db": None if "uncalibrated" in implementation else 120}
    if "RANN" in implementation:
        mixture = mixture[:, : 2 * SAMPLE_RATE]
        options["model"] = EndToEndNetwork(EndToEndSettings())
    elif "physics" in implementation:
        options["model"] = PhysicsNetwork(PhysicsSettings(distances=DISTANCES_M))
    else:
        options |= {"water": uwsep.BubblyWater(), "distances": DISTANCES_M}
    run_benchmark(
        f"separate, bubble channel, 2 × {duration_s} s at 4 kHz",
        implementation,
        lambda: uwsep.separate(mixture, SAMPLE_RATE, **options),
        rounds=2,
        workload_fraction=mixture.shape[1] / (duration_s * SAMPLE_RATE),
    )
