import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import signal

import uwsep
from uwsep.channel import mixing
from uwsep.simulation.examples import ExampleGenerator
from uwsep.simulation.scenario import SHIPPED_SCENARIO_DIRECTORY, Scenario, Splits, load_scenario
from uwsep.support.toml_files import list_shipped_names

ECHO_MIXING = {"kind": "echoes", "positions": [[0, 0, 0], [1, 0, -2]], "ranges": [300, 80]}
ECHO_MIXING |= {"source_depths": 5, "array_depth": 20, "water_depth": 40}


def generate_examples(scenario, indices):
    return ExampleGenerator(load_scenario(scenario), seed=0).generate_examples(indices)


def compute_snr_db(reference, error):
    return 10 * np.log10(np.sum(reference**2) / np.sum(error**2))


@pytest.mark.parametrize("name", list_shipped_names(SHIPPED_SCENARIO_DIRECTORY))
def test_example_is_invariant_to_batching(name):
    count = 2 if name == "bubbly-wake" else 9
    batch = generate_examples(name, range(count))
    with uwsep.limit_threads(1):
        for index in (count - 1, 0):
            (unbatched,) = generate_examples(name, [index])
            assert unbatched.mixture.tobytes() == batch[index].mixture.tobytes()
            assert unbatched.parameters == batch[index].parameters


@pytest.mark.parametrize("name", list_shipped_names(SHIPPED_SCENARIO_DIRECTORY))
def test_scenario_round_trips_through_json(name):
    scenario = load_scenario(name)
    assert Scenario.model_validate(scenario.model_dump(mode="json", exclude_none=True)) == scenario


def test_three_chirps_match_paper():
    expected = np.zeros((3, 50_000))
    sweeps = [(6e3, 8e3, 5000, 15_000), (6.5e3, 10e3, 25_000, 10_000), (12e3, 15e3, 30_000, 15_000)]
    for row, (low, high, start, count) in zip(expected, sweeps, strict=True):
        row[start : start + count] = signal.chirp(np.arange(count) / 5e4, low, count / 5e4, high)
    for mixture, sources, parameters in generate_examples("three-chirps", range(4)):
        np.testing.assert_allclose(sources, expected, atol=1e-5)
        matrix = np.array(parameters["mixing"]["matrix"])
        assert np.diff(np.sort(np.degrees(np.arctan2(*matrix)))).min() >= 15
        clean = matrix @ sources
        assert compute_snr_db(clean, mixture - clean) == pytest.approx(
            parameters["noise"]["snr_db"], abs=0.01
        )


def test_bubbly_lines_match_steady_state_propagation():
    scenario = load_scenario("bubbly-lines").model_dump(exclude_none=True, exclude={"noise"})
    ((mixture, sources, _),) = generate_examples(scenario, [0])
    np.testing.assert_allclose(np.sqrt(np.mean(sources**2, axis=1)), 100, rtol=1e-5)
    periodic_mixture = [[0.45, 0.13], [0.21, 0.43]] @ np.tile(
        sources[:, :200], 20
    )  # their common period
    for received_pressure, transmitted_pressure, distance in zip(
        mixture, periodic_mixture, (10_000, 12_000), strict=True
    ):
        expected = uwsep.propagate(transmitted_pressure, 4000, distance, solver="spectral")[
            2000:2500
        ]
        assert compute_snr_db(expected, received_pressure - expected) > 40
        assert compute_snr_db(expected, transmitted_pressure[:500] - expected) < 10


def test_echo_mixing_has_no_onset_transient(minimal_scenario):
    tones = [
        {"kind": "lines", "fundamental": frequency_hz, "harmonics": 3}
        for frequency_hz in (100, 140)
    ]
    scenario = minimal_scenario | {"sources": tones, "mixing": ECHO_MIXING, "noise": None}
    ((mixture, sources, parameters),) = generate_examples(scenario, [0])
    del parameters["mixing"]["kind"]
    max_reflections = parameters["mixing"].pop("bounces")
    paths = mixing.compute_echo_paths(**parameters["mixing"], max_reflections=max_reflections)
    expected = mixing.mix_paths(np.tile(sources, 20), paths, 4000)[:, 2000:2200]
    assert compute_snr_db(expected, mixture - expected) > 80


def test_source_start_is_relative_to_first_example_sample(minimal_scenario):
    chirp = {"kind": "chirp", "start": 0.01, "duration": 0.02, "taper": 0}
    ((_, sources, _),) = generate_examples(
        minimal_scenario | {"sources": [chirp] * 2, "mixing": ECHO_MIXING}, [0]
    )
    assert np.flatnonzero(sources[0])[[0, -1]].tolist() == [40, 119]


def test_post_nonlinear_mixture_matches_stored_parameters(minimal_scenario):
    table = {"kind": "post-nonlinear", "channels": 3, "saturation": {"uniform": [5, 20]}}
    ((mixture, sources, parameters),) = generate_examples(
        minimal_scenario | {"mixing": table, "noise": None}, [0]
    )
    matrix, limit = parameters["mixing"]["matrix"], parameters["mixing"]["saturation"]
    np.testing.assert_allclose(mixture, limit * np.tanh(matrix @ sources / limit), atol=1e-4)


def test_parameters_follow_specified_distributions(minimal_scenario):
    source = {"kind": "lines", "harmonics": {"uniform": [2, 4]}, "decay": {"choice": [1, 2]}}
    source["rms"] = {"log_uniform": [1, 100]}
    parameters = [
        example.parameters["sources"][0]
        for example in generate_examples(minimal_scenario | {"sources": [source]}, range(300))
    ]
    assert {values["harmonics"] for values in parameters} == {2, 3, 4}
    assert {values["decay"] for values in parameters} == {1, 2}
    assert np.median([values["rms"] for values in parameters]) == pytest.approx(10, rel=0.35)


@given(st.lists(st.integers(0, 100), min_size=3, max_size=3).filter(any))
def test_split_cycle_matches_weights(weights):
    splits = Splits(train=weights[0], validation=weights[1], test=weights[2])
    cycle = splits.compute_cycle()
    for split, weight in splits:
        assert cycle.count(split) / len(cycle) == pytest.approx(weight / sum(weights), abs=0.002)


@pytest.mark.parametrize(
    ("overrides", "expected_message"),
    [
        ({"sample_rat": 1}, "unknown key 'sample_rat': did you mean 'sample_rate'"),
        ({"noise": {"snr": 3}}, "noise: unknown key 'snr': did you mean 'snr_db'"),
        ({"noise": {"snr_db": float("nan")}}, "noise.snr_db: should be"),
        ({"noise": {"snr_db": {"uniform": [9, 1]}}}, "from low to high"),
        ({"noise": {"snr_db": {"unifrom": [1, 9]}}}, "did you mean 'uniform'"),
        ({"sources": [{"kind": "shp"}]}, r"sources\[0\]: unknown kind 'shp': did you mean 'ship'"),
        ({"sources": [{"kind": "ship", "blade": 4}]}, "did you mean 'blades'"),
        ({"sources": [{"kind": "ship", "blades": 0}]}, "blades: should be greater"),
        ({"sources": [{"kind": "ship", "name": "../x"}]}, "is not a valid file name"),
        ({"sources": [{"kind": "lines", "fundamental": 3000}]}, "fundamental is 3000 Hz"),
        ({"sources": [{"kind": "recording"}]}, "--recordings"),
        ({"mixing": {"matrix": [[1, 2, 3]]}}, "has 3 values, but there are 2 sources"),
        ({"mixing": ECHO_MIXING | {"source_depths": 50}}, "source_depths reaches 50 m"),
        ({"channel": {"distances": [1, 2, 3]}}, "has 3 values, but there are 2 channels"),
        ({"channel": {"distances": 9, "water": {"radus": 1}}}, "did you mean 'radius'"),
        ({"channel": {"distances": 9, "water": {"void_fraction": 2}}}, "void_fraction must be"),
        ({"channel": {"distances": 9, "water": {"depth": {"uniform": [-5, 5]}}}}, "depth must be"),
        ({"seconds": 1}, "either samples or seconds"),
        ({"samples": 10**10}, "limit of 1 GiB"),
        ({"format_version": 2, "new_key": 1}, "upgrade uwsep"),
    ],
)
def test_invalid_scenario_raises_single_line_error_before_writing(
    minimal_scenario, tmp_path, overrides, expected_message
):
    with pytest.raises(uwsep.InputError, match=expected_message) as exception_info:
        uwsep.simulate(minimal_scenario | overrides, tmp_path / "data", count=2)
    assert "\n" not in str(exception_info.value)
    assert not (tmp_path / "data").exists()


def test_load_scenario_suggests_closest_name():
    with pytest.raises(uwsep.InputError, match="did you mean 'bubbly-lines'"):
        load_scenario("bubbly_lines")
