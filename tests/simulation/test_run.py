import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import soundfile

import uwsep
from uwsep import InputError
from uwsep.simulation.generators.table import GENERATORS
from uwsep.support.locking import lock_directory


def read_example_bytes(dataset):
    return [(example["mixture"].tobytes(), example["sources"].tobytes()) for example in dataset]


def get_modification_times(directory):
    return {path.name: path.stat().st_mtime_ns for path in directory.iterdir()}


def test_simulate_depends_only_on_scenario_seed_and_index(minimal_scenario, tmp_path):
    minimal_scenario |= {"channel": {"distances": [3000, 5000]}}
    expected = read_example_bytes(uwsep.simulate(minimal_scenario, tmp_path / "a", count=13))
    with ThreadPoolExecutor(3) as pool:
        other_dataset = uwsep.simulate(
            minimal_scenario | {"shard_size": 7}, tmp_path / "b", count=10, executor=pool
        )
    assert read_example_bytes(other_dataset) == expected[:10]
    assert (
        len(
            set(
                expected
                + read_example_bytes(
                    uwsep.simulate(minimal_scenario, tmp_path / "c", count=4, seed=1)
                )
            )
        )
        == 17
    )


def test_simulate_extends_dataset_with_larger_count(minimal_scenario, tmp_path):
    uwsep.simulate(minimal_scenario, tmp_path / "a", count=6)
    initial_times = get_modification_times(tmp_path / "a")
    uwsep.simulate(minimal_scenario, tmp_path / "a", count=6)
    assert get_modification_times(tmp_path / "a") == initial_times
    extended_dataset = uwsep.simulate(minimal_scenario, tmp_path / "a", count=11)
    assert read_example_bytes(extended_dataset) == read_example_bytes(
        uwsep.simulate(minimal_scenario, tmp_path / "b", count=11)
    )
    assert (
        get_modification_times(tmp_path / "a")["shard-000000.safetensors"]
        == initial_times["shard-000000.safetensors"]
    )


@pytest.mark.parametrize(
    ("overrides", "options", "expected_message"),
    [
        ({}, {"seed": 1}, "created with seed 0"),
        ({}, {"count": 3}, "created with 6 examples"),
        ({"noise": {"snr_db": 21}}, {}, "differs in noise"),
    ],
)
def test_simulate_raises_if_directory_contains_another_dataset(
    minimal_scenario, tmp_path, overrides, options, expected_message
):
    uwsep.simulate(minimal_scenario, tmp_path, count=6)
    initial_times = get_modification_times(tmp_path)
    with pytest.raises(InputError, match=expected_message):
        uwsep.simulate(minimal_scenario | overrides, tmp_path, **{"count": 6} | options)
    assert get_modification_times(tmp_path) == initial_times


def test_simulate_preserves_unrecognised_manifest(minimal_scenario, tmp_path):
    (tmp_path / "manifest.json").write_text("[]")
    with pytest.raises(InputError, match="is not 'uwsep-dataset'"):
        uwsep.simulate(minimal_scenario, tmp_path, count=1)
    assert (tmp_path / "manifest.json").read_text() == "[]"


def flip_bit(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize(
    "corrupt_file",
    [
        flip_bit,
        Path.unlink,
        lambda path: path.write_bytes(b""),
        lambda path: path.write_bytes(path.read_bytes()[:-9]),
        lambda path: shutil.copy(path.with_name("shard-000000.safetensors"), path),
    ],
)
def test_simulate_regenerates_corrupt_shard(minimal_scenario, tmp_path, corrupt_file):
    expected = read_example_bytes(uwsep.simulate(minimal_scenario, tmp_path, count=12))
    corrupt_file(tmp_path / "shard-000001.safetensors")
    with pytest.raises(InputError, match=r"shard-000001\.safetensors is (corrupt|missing)"):
        read_example_bytes(uwsep.load_dataset(tmp_path))
    assert read_example_bytes(uwsep.simulate(minimal_scenario, tmp_path, count=12)) == expected


def test_simulate_releases_directory_after_pressure_error(minimal_scenario, tmp_path):
    minimal_scenario |= {"channel": {"distances": 100}}
    with pytest.raises(InputError, match=r"example \d+: .*Pa"):
        uwsep.simulate(
            minimal_scenario | {"sources": [{"kind": "lines", "rms": 1e6}]}, tmp_path, count=8
        )
    assert len(uwsep.simulate(minimal_scenario, tmp_path, count=8)) == 8


def test_simulate_never_writes_nan(minimal_scenario, tmp_path, monkeypatch):
    monkeypatch.setitem(
        GENERATORS, "ship", lambda rng, samples, sample_rate: np.full(samples, np.nan)
    )
    monkeypatch.setattr(
        "uwsep.simulation.sections.source._get_parameter_validators", lambda kind: {}
    )
    with pytest.raises(InputError, match="not finite"):
        uwsep.simulate(minimal_scenario, tmp_path, count=8)
    assert not list(tmp_path.glob("*shard*"))


def test_simulate_raises_on_insufficient_disk_space(minimal_scenario, tmp_path):
    with pytest.raises(InputError, match=r"needs .* more, and its disk has"):
        uwsep.simulate(minimal_scenario | {"samples": 100_000}, tmp_path, count=10**9)


def test_cli_simulates_and_exports_dataset(run_cli, tmp_path):
    completed_process = run_cli(
        "simulate", "three-chirps", "-o", "data", "--count=3", "--export-wav=wav", "--json"
    )
    assert "3 examples of 1 s: about 3.0 MB in 1 shard" in completed_process.stderr
    assert json.loads(completed_process.stdout)["splits"] == {
        "train": 2,
        "validation": 0,
        "test": 1,
    }
    dataset = uwsep.load_dataset(tmp_path / "data")
    directory = tmp_path / "wav" / "test" / "000002"
    mixture, sample_rate = soundfile.read(directory / "mixture.wav", dtype="float32")
    assert sample_rate == 50_000
    np.testing.assert_array_equal(mixture.T, dataset[2]["mixture"])
    np.testing.assert_array_equal(
        soundfile.read(directory / "chirp-3.wav")[0], dataset[2]["sources"][2]
    )
    assert json.loads((directory / "parameters.json").read_text()) == dataset.parameters(2)
    other_dataset = uwsep.simulate("three-chirps", tmp_path / "other", count=1, seed=1)
    with pytest.raises(InputError, match="would overwrite"):
        other_dataset.export_wav(tmp_path / "wav")


def test_simulate_refuses_locked_directory(minimal_scenario, tmp_path):
    with lock_directory(tmp_path), pytest.raises(InputError, match="another run is writing"):
        uwsep.simulate(minimal_scenario, tmp_path, count=4)
    assert list(tmp_path.iterdir()) == []
