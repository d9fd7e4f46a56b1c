import csv
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from itertools import pairwise

import numpy as np
import pytest
import torch

import uwsep
from uwsep.models.model_file import read_tensors
from uwsep.simulation.three_chirps import RATE, three_chirps
from uwsep.support.toml_files import list_shipped_names
from uwsep.training import schedule
from uwsep.training.recipe import TrainingSettings
from uwsep.training.task_registry import SHIPPED_RECIPE_DIRECTORY, load_recipe
from uwsep.training.tasks.deep_clustering.task import DeepClusteringTask


def read_log(directory):
    with (directory / "log.csv").open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def read_checkpoint(directory):
    header, tensors = read_tensors(directory / "checkpoint.safetensors", "checkpoint")
    return json.loads(header), tensors


def write_toml(recipe, path):
    lines = [f"task = {json.dumps(recipe['task'])}"]
    for name, table in recipe.items():
        if name != "task":
            lines += [
                f"[{name}]",
                *(f"{key} = {json.dumps(value)}" for key, value in table.items()),
            ]
    path.write_text("\n".join(lines), encoding="utf-8")
    return path


def test_training_converges_and_writes_run_files(trained_model):
    log = read_log(trained_model.parent)
    losses = [float(row["loss"]) for row in log]
    assert np.mean(losses[-20:]) < 0.3 * losses[0]
    assert float(log[-1]["validation_similarity_unseen"]) > 0.95
    names = {path.name for path in trained_model.parent.iterdir()}
    assert names == {"model.safetensors", "checkpoint.safetensors", "log.csv", "curves.png"}


def test_killed_run_resumes_to_identical_weights(recipe, recordings_directory, tmp_path):
    recipe["training"] |= {"steps": 200, "average": 0.9, "validations": 3}
    uwsep.train(recipe, tmp_path / "uninterrupted", data=recordings_directory)

    recipe["machine"] |= {"checkpoint_seconds": 0.1, "workers": 1}
    file, run_directory = write_toml(recipe, tmp_path / "recipe.toml"), tmp_path / "killed"
    command_line = [
        sys.executable,
        "-m",
        "uwsep",
        "train",
        file,
        "-o",
        run_directory,
        "--data",
        recordings_directory,
    ]
    with subprocess.Popen(command_line) as process:
        while process.poll() is None and not (run_directory / "curves.png").exists():
            time.sleep(0.01)
        time.sleep(0.03)
        process.kill()
    assert 0 < read_checkpoint(run_directory)[0]["step"] < 200
    recipe["machine"] |= {"checkpoint_seconds": 60, "workers": 0}
    uwsep.train(recipe, run_directory, data=recordings_directory)

    torch.testing.assert_close(
        read_checkpoint(run_directory)[1],
        read_checkpoint(tmp_path / "uninterrupted")[1],
        rtol=0,
        atol=0,
    )
    models = (
        uwsep.load_model(directory).state_dict()
        for directory in (run_directory, tmp_path / "uninterrupted")
    )
    torch.testing.assert_close(*models, rtol=0, atol=0)
    logs = (read_log(directory) for directory in (run_directory, tmp_path / "uninterrupted"))
    resumed, uninterrupted = ([row["step"] for row in log] for log in logs)
    assert resumed == uninterrupted
    assert not list(run_directory.glob("*-2.*"))


def test_two_processes_match_one_with_double_batch_size(recipe, recordings_directory, tmp_path):
    recipe["network"] |= {"input_dropout": 0, "hidden_dropout": 0}
    recipe["training"] |= {"optimiser": "sgd", "learning_rate": 1.0}
    recipe["machine"] |= {"precision": "float32"}
    uwsep.train(recipe, tmp_path / "one", data=recordings_directory, device="cpu")
    recipe["training"]["batch_size"] //= 2
    recipe["machine"]["devices"] = 2
    file = write_toml(recipe, tmp_path / "recipe.toml")
    command_line = [
        "train",
        file,
        "-o",
        tmp_path / "two",
        "--data",
        recordings_directory,
        "--device",
        "cpu",
    ]
    # A SLURM job with one task must still use both devices.
    environment = os.environ | {"SLURM_NTASKS": "1", "SLURM_NTASKS_PER_NODE": "1"}
    environment |= dict.fromkeys(["SLURM_PROCID", "SLURM_LOCALID", "SLURM_NODEID"], "0")
    completed_process = subprocess.run(
        [sys.executable, "-m", "uwsep", *command_line],
        capture_output=True,
        timeout=200,
        env=environment,
    )
    assert completed_process.returncode == 0, completed_process.stderr
    assert len(completed_process.stdout.splitlines()) == 1
    torch.testing.assert_close(*(read_checkpoint(tmp_path / name)[1] for name in ("one", "two")))


def test_schedule_spans_max_minutes(recipe, recordings_directory, tmp_path):
    uwsep.train(recipe, tmp_path, data=recordings_directory, max_minutes=0.02)
    log = read_log(tmp_path)
    assert float(log[-2]["minutes"]) <= 0.02 <= float(log[-1]["minutes"])
    for row, next_row in pairwise(log):
        if float(row["minutes"]) > 0.01:
            assert float(next_row["learning_rate"]) < 0.02 * 0.5 / 0.6 + 1e-3


def test_learning_rate_has_warm_up_plateau_and_decay():
    training = TrainingSettings(learning_rate=2, warm_up=0.1, decay=0.5)
    learning_rates = [
        schedule.compute_learning_rate(training, fraction) for fraction in (0.05, 0.1, 0.5, 0.75, 1)
    ]
    assert learning_rates == pytest.approx([1, 2, 2, 1, 0])


@pytest.mark.skipif(os.name != "posix", reason="needs SIGSTOP")
def test_clock_excludes_suspended_time():
    script = (
        "import os, signal, time\n"
        "from uwsep.training.schedule import ActiveTimeClock as Clock\n"
        "Clock.POLL_INTERVAL_S, Clock.MAX_INTERVAL_S = 0.01, 0.1\n"
        "with Clock(10) as clock:\n"
        "    time.sleep(0.3); print(clock.get_elapsed_s())\n"
        "    os.kill(os.getpid(), signal.SIGSTOP)\n"
        "    print(clock.get_elapsed_s())"
    )
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as process:
        os.waitpid(process.pid, os.WUNTRACED)
        time.sleep(1)
        process.send_signal(signal.SIGCONT)
        before, after = map(float, process.stdout.read().split())
    assert before > 10.1
    assert after - before < 0.9


def test_best_model_is_saved_instead_of_last(recipe, recordings_directory, tmp_path, monkeypatch):
    scores = iter([0.1, 0.7, float("nan")])
    monkeypatch.setattr(
        DeepClusteringTask, "compute_validation_scores", lambda *_: {"score": next(scores)}
    )
    recipe["training"]["validations"] = 3
    provenance = uwsep.load_model(
        uwsep.train(recipe, tmp_path, data=recordings_directory)
    ).provenance
    assert (provenance["steps"], provenance["validation"]) == (4, {"score": 0.7})


def test_divergence_raises_and_saves_no_model(recipe, recordings_directory, tmp_path, monkeypatch):
    def compute_nan_loss(self, network, batch, progress_fraction):
        return {"loss": network.dense.bias.sum() * torch.nan}

    monkeypatch.setattr(DeepClusteringTask, "compute_losses", compute_nan_loss)
    for steps in (3, 100):
        with pytest.raises(uwsep.InputError, match="diverged"):
            uwsep.train(recipe, tmp_path / str(steps), data=recordings_directory, steps=steps)
    assert not list(tmp_path.glob("*/model.safetensors"))


def test_run_directory_rejects_different_recipe_or_data(recipe, recordings_directory, tmp_path):
    path = uwsep.train(recipe, tmp_path / "run", data=recordings_directory)
    expected_bytes = path.read_bytes()
    moved = shutil.copytree(recordings_directory, tmp_path / "moved")
    assert uwsep.train(recipe, tmp_path / "run", data=moved) == path
    (moved / "hum" / "0.wav").unlink()
    for other_recipe, data in ((recipe, moved), (recipe | {"seed": 1}, recordings_directory)):
        with pytest.raises(uwsep.InputError, match="another recipe or other data"):
            uwsep.train(other_recipe, tmp_path / "run", data=data)
    assert path.read_bytes() == expected_bytes


def test_fine_tuning_inherits_parent_settings_and_weights(
    trained_model, recordings_directory, tmp_path
):
    recipe = {
        "task": "deep-clustering",
        "start_from": str(trained_model),
        "network": {"dimensions": 3},
    }
    recipe |= {"data": {"validation_mixtures": 1}, "training": {"learning_rate": 1e-9}}
    child = uwsep.load_model(uwsep.train(recipe, tmp_path, data=recordings_directory, steps=1))
    parent = uwsep.load_model(trained_model)
    assert child.settings == parent.settings.model_copy(update={"dimensions": 3})
    torch.testing.assert_close(child.recurrent.state_dict(), parent.recurrent.state_dict())


def test_simulated_dataset_supports_training_and_evaluation(recipe, tmp_path):
    uwsep.simulate("three-chirps", tmp_path / "data", count=10)
    recipe["network"] |= {"sample_rate": 50_000, "n_fft": 256, "hop": 128, "context_frames": 64}
    recipe["training"] |= {"steps": 150, "batch_size": 2}
    model = uwsep.train(recipe, tmp_path / "run", data=tmp_path / "data")
    scores = uwsep.evaluate_model(model, tmp_path / "data")
    assert scores.count == 2
    assert scores.mean("similarity", "chirp-3") > 0.9

    # The dataset's sources are unscaled, but the labels must have the gains of channel 0.
    task = DeepClusteringTask(load_recipe(recipe | {"data": {"pieces": 20}}), tmp_path / "data")
    rng, dataset = np.random.default_rng(0), task.splits["known"]
    segments = task.segment_sampler.sample_from_dataset(rng, dataset, add_noise=False)
    is_loud = segments.mixture > 0.1 * segments.mixture.max()
    assert np.median(segments.sources.sum(0)[is_loud] / segments.mixture[is_loud]) == pytest.approx(
        1, abs=0.1
    )


def test_chirps_recipe_separates_three_chirps(tmp_path):
    model, chirps = uwsep.train("deep-clustering-chirps", tmp_path), three_chirps()
    result = uwsep.separate(chirps.sum(axis=0), RATE, model=model, n_sources=3)
    assert uwsep.evaluate(chirps, result)["similarity"].min() >= 0.85


def test_paper_recipe_trains_saves_loads_and_separates(recordings_directory, tmp_path):
    recipe = load_recipe("deep-clustering-paper").model_dump()
    # experiments/deep_clustering_cost.py runs the full-width network.
    recipe["network"] |= {"hidden": 8}
    recipe["data"] |= {"validation_mixtures": 1, "seconds": 1}
    recipe["training"] |= {"batch_size": 1, "validations": 1}
    model = uwsep.train(recipe, tmp_path, data=recordings_directory, steps=2)
    assert all(np.isfinite(float(row["loss"])) for row in read_log(tmp_path))
    audio = np.random.default_rng(0).normal(size=20_000)
    result = uwsep.separate(audio, 44_100, model=model, n_sources=2, keep_masks=True)
    assert result.masks.shape[:2] == (2, 706)
    np.testing.assert_allclose(result.sources.sum(axis=0), audio - audio.mean(), atol=1e-6)


@pytest.mark.parametrize("name", list_shipped_names(SHIPPED_RECIPE_DIRECTORY))
def test_shipped_recipe_has_run_length(name):
    training = load_recipe(name).training
    assert training.steps or training.max_minutes


@pytest.mark.parametrize(
    ("overrides", "arguments", "expected_message"),
    [
        ({"task": "deep-clusterin"}, {}, "did you mean 'deep-clustering'"),
        ({"format_version": 2, "later": 1}, {}, "upgrade uwsep"),
        ({"training": {"step": 1}}, {}, "training: unknown key 'step'"),
        ({"training": {}}, {}, "no length"),
        ({"network": {"n_fft": 64}}, {}, "at most half of n_fft"),
        ({"data": {"kinds": ["boat"]}}, {}, "no subdirectory of 'boat'.*hum, ping, whistle"),
        ({}, {"data": None}, "needs data"),
        ({}, {"data": "nowhere"}, "no directory nowhere"),
        ({}, {"device": "gpu"}, "device must be"),
        ({}, {"max_minutes": -1}, "max_minutes must be a positive"),
    ],
)
def test_invalid_argument_raises_and_writes_nothing(
    recipe, recordings_directory, tmp_path, overrides, arguments, expected_message
):
    with pytest.raises(uwsep.InputError, match=expected_message):
        uwsep.train(
            recipe | overrides, tmp_path / "run", **{"data": recordings_directory} | arguments
        )
    assert not (tmp_path / "run").exists()
