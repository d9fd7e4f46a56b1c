import shutil

import pytest
import soundfile
import torch

import uwsep
from uwsep.models.model_file import read_tensors
from uwsep.support.locking import lock_directory
from uwsep.training.run_directory import RunDirectory
from uwsep.training.tasks.deep_clustering.task import DeepClusteringTask

RUN_FILE_NAMES = {"model.safetensors", "checkpoint.safetensors", "log.csv", "curves.png"}


@pytest.fixture
def data_directory(recordings_directory, tmp_path):
    return shutil.copytree(recordings_directory, tmp_path / "data")


@pytest.fixture
def run_directory(tmp_path):
    return tmp_path / "run"


@pytest.fixture
def train(recipe, data_directory, run_directory):
    def train_steps(steps, **overrides):
        return uwsep.train(recipe | overrides, run_directory, data=data_directory, steps=steps)

    return train_steps


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def read_steps(log_path):
    return [int(line.split(",")[0]) for line in log_path.read_text("utf-8").splitlines()[1:]]


def test_other_audio_with_same_names_and_sizes_is_rejected(train, data_directory, run_directory):
    train(1)
    expected_files, path = read_files(run_directory), data_directory / "hum" / "0.wav"
    samples, sample_rate = soundfile.read(path, dtype="int16")
    samples[len(samples) // 2] ^= 1
    soundfile.write(path, samples, sample_rate)
    with pytest.raises(uwsep.InputError, match="the audio or its labels differ"):
        train(1)
    assert read_files(run_directory) == expected_files


def test_unrelated_files_do_not_block_resume(train, data_directory, run_directory):
    train(1)
    (data_directory / "hum" / "Thumbs.db").write_bytes(b"thumbnails")
    (data_directory / "notes.txt").write_text("calm sea", encoding="utf-8")
    train(2)
    assert read_steps(run_directory / "log.csv") == [1, 2]
    assert set(read_files(run_directory)) == RUN_FILE_NAMES


@pytest.mark.parametrize("name", ["log.csv", "curves.png"])
def test_new_run_rejects_existing_user_file(train, run_directory, name):
    run_directory.mkdir()
    (run_directory / name).write_bytes(b"step,depth\n1,20\n")
    with pytest.raises(uwsep.InputError, match=f"{name} is not from this run"):
        train(1)
    assert read_files(run_directory) == {name: b"step,depth\n1,20\n"}


def test_resume_preserves_edited_log_and_curves(train, run_directory):
    train(1)
    edited_files = {}
    for name in ("log.csv", "curves.png"):
        content = bytearray((run_directory / name).read_bytes())
        content[len(content) // 2] ^= 1
        (run_directory / name).write_bytes(content)
        edited_files[name] = bytes(content)
    train(2)
    train(3)
    files = read_files(run_directory)
    assert edited_files.items() <= files.items()
    assert set(files) == RUN_FILE_NAMES | {"log-2.csv", "curves-2.png"}
    assert read_steps(run_directory / "log-2.csv") == [1, 2, 3]


def test_run_interrupted_before_first_checkpoint_restarts(train, run_directory, monkeypatch):
    def raise_keyboard_interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(DeepClusteringTask, "compute_validation_scores", raise_keyboard_interrupt)
        with pytest.raises(KeyboardInterrupt):
            train(3)
    assert read_steps(run_directory / "log.csv") == [1, 2]
    train(3)
    assert set(read_files(run_directory)) == RUN_FILE_NAMES


def test_locked_directory_is_rejected(train, run_directory):
    with lock_directory(run_directory), pytest.raises(uwsep.InputError, match="another run"):
        train(1)
    assert not read_files(run_directory)


def test_run_that_wrote_before_lock_is_detected(train, data_directory, run_directory):
    late_run = RunDirectory(run_directory, data_directory)
    train(1)
    with pytest.raises(uwsep.InputError, match="another run wrote"), late_run.lock_for_writing():
        pass


@pytest.mark.parametrize("is_header_changed", [False, True])
def test_corrupt_checkpoint_is_rejected(train, run_directory, is_header_changed):
    train(1)
    content = bytearray((path := run_directory / "checkpoint.safetensors").read_bytes())
    content[content.index(b'"step\\":1') + 8 if is_header_changed else -3] ^= 2
    path.write_bytes(content)
    with pytest.raises(uwsep.InputError, match=r"checkpoint\.safetensors is corrupt.*checksum"):
        train(3)


def test_fine_tuning_keeps_vessel_directories_as_separate_stems(data_directory, run_directory):
    for old_name, name in {"hum": "tug", "ping": "tanker", "whistle": "ambient"}.items():
        (data_directory / old_name).rename(data_directory / name)
    network = {"sample_rate": 4000, "n_fft": 256, "cells": 32, "context_frames": 32}
    network |= {"widths": [8, 8, 8, 32], "cropped_cells": [], "ultrasonic_cells": 0}
    recipe = {"extends": "stems-fine-tune", "network": network, "data": {"validation_examples": 3}}
    model_path = uwsep.train(recipe, run_directory, data=data_directory, steps=1)
    shipped_stems = uwsep.load_model("stems").settings.stems
    assert set(uwsep.load_model(model_path).settings.stems) == {*shipped_stems, "tanker", "tug"}


def test_exported_dataset_is_not_mistaken_for_stems(run_directory, tmp_path):
    uwsep.simulate("bubbly-lines", tmp_path / "dataset", count=10).export_wav(tmp_path / "export")
    with pytest.raises(uwsep.InputError, match="mixtures with their sources"):
        uwsep.train("stems-fine-tune", run_directory, data=tmp_path / "export", steps=1)


def test_resume_does_not_need_parent(train, trained_model, run_directory, tmp_path):
    parent_path = shutil.copy(trained_model, tmp_path / "parent.safetensors")
    overrides = {"start_from": str(parent_path), "network": {}}
    states = []
    for is_parent_deleted in (False, True):
        shutil.rmtree(run_directory, ignore_errors=True)
        train(1, **overrides).unlink()
        if is_parent_deleted:
            parent_path.unlink()
        train(2, **overrides)
        states.append(read_tensors(run_directory / "checkpoint.safetensors", "checkpoint")[1])
    torch.testing.assert_close(*states, rtol=0, atol=0)
    assert uwsep.load_model(run_directory).scaling == uwsep.load_model(trained_model).scaling


def test_finished_run_rejects_changed_parent_or_override(train, trained_model, tmp_path):
    parent_path = shutil.copy(trained_model, tmp_path / "parent.safetensors")
    model_path = train(1, start_from=str(parent_path), network={})
    with pytest.raises(uwsep.InputError, match="the recipe differs"):
        train(1, start_from=str(parent_path), network={"layers": 2})  # the default value
    shutil.copy(model_path, parent_path)
    with pytest.raises(uwsep.InputError, match="earlier version"):
        train(1, start_from=str(parent_path), network={})
