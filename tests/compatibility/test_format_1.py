"""Files written by uwsep 0.1.0 must still open, resume, extend and be skipped."""

import csv
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

import uwsep
from uwsep.simulation.generators.table import GENERATORS

FIXTURE_DIRECTORY = Path(__file__).parent / "format_1"
INPUT_PATH = Path("inputs/site_20240102_030405.wav")
INPUT_MODIFIED_NS = 1_700_000_000 * 10**9
HASHES = json.loads((FIXTURE_DIRECTORY / "hashes.json").read_bytes())
EXPECTED = load_file(FIXTURE_DIRECTORY / "expected.safetensors")
RUN_NAMES = list(HASHES["model_sha256"])
TRAINING_DATA = dict.fromkeys(RUN_NAMES, "datasets/generated") | {
    "stems": "clips",
    "embedding": "clips",
}
METHOD_OPTIONS = {"embedding": {"n_sources": 2, "soft_masks": True}}
DATASET_RECORDINGS = {"generated": None, "recorded": "clips"}
BATCH_OPTIONS = {
    "stems": {
        "model": "runs/stems",
        "stems": "sonar",
        "format": "flac",
        "levels": True,
        "events": True,
        "full_scale_db": 170,
        "utc_offset": 0,
    },
    "auxiva": {"method": "auxiva", "n_sources": 2, "n_iter": 5, "end": 1.0},
    "post-nonlinear": {
        "water": uwsep.BubblyWater(),
        "distances": [100, 120],
        "full_scale_db": 150,
        "end": 0.5,
    },
}


@pytest.fixture(autouse=True)
def copy_fixtures(tmp_path, monkeypatch):
    """Run each test in a copy of the fixtures, and restore the input's modification time."""
    monkeypatch.chdir(shutil.copytree(FIXTURE_DIRECTORY, tmp_path / "format_1"))
    os.utime(INPUT_PATH, ns=(INPUT_MODIFIED_NS, INPUT_MODIFIED_NS))


def assert_close(actual, expected, tolerance=1e-3):
    """Compare relative to the peak of `expected`, since rounding differs between CPUs."""
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * np.abs(expected).max())


def assert_examples_match(dataset, name, example_count):
    for key in ("mixture", "sources"):
        actual = np.stack([example[key] for example in dataset])
        assert_close(actual, EXPECTED[f"datasets.{name}.{key}"][:example_count])


def read_files(directory):
    return {path: path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()}


def read_header(path):
    with safe_open(path, framework="numpy") as file:
        return json.loads(file.metadata()["uwsep"])


def read_metadata(output_directory):
    (path,) = Path(output_directory).glob("*/separation.json")
    return json.loads(path.read_bytes())


def update_json(path, **fields):
    path.write_text(json.dumps(json.loads(path.read_bytes()) | fields), encoding="utf-8")


@pytest.mark.parametrize("name", RUN_NAMES)
def test_model_reproduces_stored_output(name, monkeypatch):
    # The stored stems used one set of masks for both channels, although their mixtures differ.
    monkeypatch.setattr("uwsep.separation.methods.stems.method.group_channels", lambda *_: [[0, 1]])
    samples, sample_rate = soundfile.read(INPUT_PATH, start=4000, stop=5500, dtype="float32")
    model = uwsep.load_model(f"runs/{name}/model.safetensors")
    options = METHOD_OPTIONS.get(name, {})
    separation = uwsep.separate(samples.T, sample_rate, model=model, device="cpu", **options)
    assert_close(separation.sources, EXPECTED[f"separated.{name}"])


@pytest.mark.parametrize("name", RUN_NAMES)
def test_model_sha256_is_unchanged(name):
    options = METHOD_OPTIONS.get(name, {})
    uwsep.separate_files(INPUT_PATH, "output", model=f"runs/{name}", end=0.5, **options)
    assert read_metadata("output")["model_sha256"] == HASHES["model_sha256"][name]


@pytest.mark.parametrize("name", RUN_NAMES)
def test_checkpoint_resumes_to_stored_weights(name):
    run_directory = Path("runs", name)
    checkpoint_path = run_directory / "checkpoint.safetensors"
    initial = {key: tensor.copy() for key, tensor in load_file(checkpoint_path).items()}

    uwsep.train(f"recipes/{name}.toml", run_directory, data=TRAINING_DATA[name], device="cpu")

    actual = load_file(checkpoint_path)
    assert {key: tensor.shape for key, tensor in actual.items()} == {
        key: tensor.shape for key, tensor in initial.items()
    }
    with (run_directory / "log.csv").open(encoding="utf-8") as file:
        assert [row["step"] for row in csv.DictReader(file)] == ["1", "2", "3", "4"]
    # The optimisers amplify rounding errors in near-zero gradients, so compare norms.
    keys = [key for key in initial if key.startswith("network.")]
    expected = {key: EXPECTED[f"resumed.{name}.{key}"] for key in keys}
    error_norm, update_norm = (
        np.linalg.norm([np.linalg.norm(state[key] - expected[key]) for key in keys])
        for state in (actual, initial)
    )
    # The stems task now samples other mixtures, so only its optimiser's momentum is the same.
    assert error_norm < (0.95 if name == "stems" else 0.05) * update_norm


@pytest.mark.parametrize(("name", "fingerprint"), HASHES["run_fingerprints"].items())
def test_recipe_fingerprint_is_unchanged(name, fingerprint):
    # `train` returns a finished run without training, but raises if its fingerprint differs.
    run_directory = Path("finished")
    run_directory.mkdir()
    for file_name in ("model.safetensors", "checkpoint.safetensors"):
        source_path = Path("runs/filter", file_name)
        header = read_header(source_path)
        header.get("provenance", header)["run"] = fingerprint
        save_file(load_file(source_path), run_directory / file_name, {"uwsep": json.dumps(header)})
    expected_files = read_files(run_directory)
    uwsep.train(f"released_recipes/{name}.toml", run_directory, steps=2)
    assert read_files(run_directory) == expected_files


@pytest.mark.parametrize("name", DATASET_RECORDINGS)
def test_dataset_opens(name):
    dataset = uwsep.load_dataset(f"datasets/{name}")
    assert dataset.split_sizes() == {"train": 7, "validation": 1, "test": 2}
    assert_examples_match(dataset, name, 10)


@pytest.mark.parametrize(("name", "recordings"), DATASET_RECORDINGS.items())
def test_dataset_is_repaired_and_extended(name, recordings):
    directory = Path("datasets", name)
    stored_dataset = uwsep.load_dataset(directory)
    stored_parameters = stored_dataset.parameters(4)
    update_json(directory / "manifest.json", made_by="uwsep 0.0.1")  # Never the installed release.
    (directory / "shard-000001.safetensors").unlink()
    first_shard = directory / "shard-000000.safetensors"
    modified_ns = first_shard.stat().st_mtime_ns

    dataset = uwsep.simulate(
        f"scenarios/{name}.toml", directory, count=14, seed=7, recordings=recordings
    )

    assert dataset.manifest.identity == stored_dataset.manifest.identity
    assert dataset.manifest.made_by == "uwsep 0.0.1"
    assert first_shard.stat().st_mtime_ns == modified_ns
    assert dataset.parameters(4).keys() == stored_parameters.keys()
    assert_examples_match(dataset, name, 14)


@pytest.mark.parametrize("kind", [key.split(".")[1] for key in EXPECTED if "generators." in key])
def test_generator_reproduces_seeded_output(kind):
    actual = GENERATORS[kind](np.random.default_rng(0), 32_000, 16_000)
    assert_close(actual[::32], EXPECTED[f"generators.{kind}"])


@pytest.mark.parametrize("is_input_moved", [False, True])
@pytest.mark.parametrize("name", BATCH_OPTIONS)
def test_finished_batch_is_skipped(name, is_input_moved):
    output_directory = Path("batches", name)
    (metadata_path,) = output_directory.glob("*/separation.json")
    (stored_input,) = read_metadata(output_directory)["inputs"]
    stored_path = ("unmounted" / INPUT_PATH if is_input_moved else INPUT_PATH).resolve()
    update_json(metadata_path, inputs=[stored_input | {"path": str(stored_path)}])
    expected_files = read_files(output_directory)

    batch = uwsep.separate_files("inputs", output_directory, **BATCH_OPTIONS[name])

    assert batch.skipped == {INPUT_PATH: metadata_path.parent}
    assert not batch.separated
    assert read_files(output_directory) == expected_files
