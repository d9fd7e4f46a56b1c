"""Training runs of uwsep 0.1.0 resume, although its shipped recipes and model have changed."""

import json
import os
import shutil
from pathlib import Path

import pytest
from safetensors.torch import save_file

import uwsep
from uwsep.models.model_file import read_tensors
from uwsep.models.stems.network import StemNetwork, StemSettings
from uwsep.training import task_registry
from uwsep.training.fingerprints import hash_json

FIXTURE_DIRECTORY = Path(__file__).parent / "format_1"
FINGERPRINTS = json.loads((FIXTURE_DIRECTORY / "hashes.json").read_bytes())["run_fingerprints"]


@pytest.fixture(autouse=True)
def copy_fixtures(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FIXTURE_DIRECTORY, tmp_path / "format_1"))


def write_released_file(path, tensors, **fields):
    header = {"kind": path.stem, "format_version": 1, "written_by": "0.1.0"} | fields
    path.parent.mkdir(exist_ok=True)
    save_file(tensors, path, {"uwsep": json.dumps(header)})


@pytest.mark.parametrize(("name", "fingerprint"), FINGERPRINTS.items())
@pytest.mark.parametrize("is_extended", [False, True])
def test_run_is_recognised_by_released_recipe_name(name, fingerprint, is_extended, monkeypatch):
    monkeypatch.setattr(task_registry, "SHIPPED_RECIPE_DIRECTORY", Path("no-recipes"))
    for file_name in ("model.safetensors", "checkpoint.safetensors"):
        header_json, tensors = read_tensors(Path("runs/filter", file_name), Path(file_name).stem)
        header = json.loads(header_json)
        header.get("provenance", header)["run"] = fingerprint
        write_released_file(Path("finished", file_name), tensors, **header)
    recipe = {"extends": name} if is_extended else name
    assert uwsep.train(recipe, "finished", steps=2) == Path("finished/model.safetensors")


def test_finished_run_rejects_audio_modified_after_it():
    arguments, options = ("recipes/embedding.toml", "runs/embedding"), {"data": "clips", "steps": 2}
    for path in Path("clips").rglob("*.wav"):
        os.utime(path, (0, 0))
    assert uwsep.train(*arguments, **options) == Path("runs/embedding/model.safetensors")
    content = bytearray((path := Path("clips/ship/0.wav")).read_bytes())
    content[1000] ^= 1
    path.write_bytes(content)
    with pytest.raises(uwsep.InputError, match=r"0\.wav was modified after the run"):
        uwsep.train(*arguments, **options)


def test_run_resumes_twice_with_new_unrelated_file_and_longer_log():
    Path("clips/ship/Thumbs.db").write_bytes(b"thumbnails")
    with Path("runs/embedding/log.csv").open("ab") as file:  # as if killed after step 3
        file.write(b"3,0.01,0.002,0.1,5.5e-01,,\r\n")
    for steps in (3, 4):
        uwsep.train("recipes/embedding.toml", "runs/embedding", data="clips", steps=steps)
    lines = Path("runs/embedding/log.csv").read_text("utf-8").splitlines()
    assert [line.split(",")[0] for line in lines] == ["step", "1", "2", "3", "4"]
    # From the first resume, the checkpoint identifies the audio by its content.
    content = bytearray((path := Path("clips/ship/0.wav")).read_bytes())
    content[1000] ^= 1
    path.write_bytes(content)
    with pytest.raises(uwsep.InputError, match="the audio or its labels differ"):
        uwsep.train("recipes/embedding.toml", "runs/embedding", data="clips")


def test_fine_tuning_resumes_with_released_parent_settings_and_merged_vessels():
    Path("clips/ship").rename("clips/tug")
    shutil.copytree("clips/tug", "clips/tanker")
    network = {"sample_rate": 4000.0, "cells": 32, "widths": [8, 8, 8, 32]}
    recipe = {"task": "stems", "start_from": "stems", "network": network}
    recipe |= {"data": {"validation_examples": 3}, "training": {"batch_size": 1}}
    sizes = [
        (path.relative_to("clips").as_posix(), path.stat().st_size)
        for path in Path("clips").rglob("*.wav")
    ]
    expected_settings = StemSettings(
        **network,
        stems=("ship", "sonar"),
        n_fft=6144,
        context_frames=128,
        energy_detectors=True,
        dropout=0.1,
    )
    state = StemNetwork(expected_settings).state_dict()
    tensors = {f"network.{name}": tensor.contiguous() for name, tensor in state.items()}
    fingerprint = hash_json([recipe, sorted(sizes)])
    write_released_file(Path("run/checkpoint.safetensors"), tensors, run=fingerprint, step=1)

    assert uwsep.load_model(uwsep.train(recipe, "run", data="clips", steps=2)).settings == (
        expected_settings
    )
