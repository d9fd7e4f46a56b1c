import numpy as np
import pytest
import soundfile
import torch

import uwsep
from uwsep import InputError
from uwsep.audio.resampling import resample_audio
from uwsep.training.task_registry import TASKS, load_recipe
from uwsep.training.tasks.waveform import load_first_examples


def compute_mean_sdr(model, dataset_directory):
    return uwsep.evaluate_model(model, dataset_directory).mean("sdr")


def compute_snr_db(actual, expected):
    return 10 * np.log10(np.square(expected).sum() / np.square(actual - expected).sum())


@pytest.mark.parametrize("kind", ["rann", "rnn", "transformer", "u-net"])
def test_end_to_end_networks_learn_sources_in_pascals(kind, train_model, dataset_directory):
    model = train_model("end-to-end", 50, 0.02, kind=kind, width=16, blocks=1, heads=2, dropout=0)
    assert compute_mean_sdr(model, dataset_directory) > 2.5


def test_single_tap_filter_matches_numpy_lstsq(train_model, dataset_directory):
    examples = load_first_examples(uwsep.load_dataset(dataset_directory, "train"), 10**6)
    mixtures, sources = (x.mT.flatten(0, 1).numpy() for x in examples)
    taps = uwsep.load_model(train_model("least-squares", taps=1)).taps.detach()
    np.testing.assert_allclose(taps[..., 0].T, np.linalg.lstsq(mixtures, sources)[0], rtol=1e-4)


def test_physics_model_outperforms_linear_filter(physics_model, train_model, dataset_directory):
    assert (
        compute_mean_sdr(physics_model, dataset_directory)
        > compute_mean_sdr(train_model("least-squares", taps=21), dataset_directory) + 10
    )


def test_physics_model_corrects_wrong_initial_distances(
    physics_model, train_model, dataset_directory
):
    model = uwsep.load_model(train_model("physics", taps=21, distances=[9600, 8000]))
    assert (model.distances * model.gains).tolist() == pytest.approx([8000, 10_000], rel=0.03)
    assert (
        compute_mean_sdr(model, dataset_directory)
        > compute_mean_sdr(physics_model, dataset_directory) - 2
    )


def test_gradient_steps_update_distance_and_gain(physics_model, train_model):
    updated_model = uwsep.load_model(train_model("physics", 2, 1e-5, taps=21))
    assert (
        updated_model.corrections - uwsep.load_model(physics_model).corrections
    ).abs().min() > 1e-7


def test_epoch_contains_each_example_once(dataset_directory):
    task = TASKS["end-to-end"](load_recipe("rann-lines"), dataset_directory)
    first_samples = [task.generate_example(None, index)["mixture"][0, 0] for index in range(2 * 28)]
    assert len(set(first_samples[:28])) == 28
    assert set(first_samples[:28]) == set(first_samples[28:])
    assert first_samples[:28] != first_samples[28:]


def test_physics_model_is_continuous_across_blocks(physics_model, bubbly_scene):
    audio = np.tile(bubbly_scene[1] - bubbly_scene[1].mean(axis=1, keepdims=True), 3)[:, :42_000]
    audio -= audio.mean(axis=1, keepdims=True)
    with torch.no_grad():
        expected = uwsep.load_model(physics_model)(torch.from_numpy(audio[None]))[0].numpy()
    actual = uwsep.separate(audio, 4000, model=physics_model).sources
    assert np.abs(actual - expected).max() < 0.02 * expected.std()


def test_waveform_tracks_are_in_input_units(physics_model, dataset_directory):
    example = uwsep.load_dataset(dataset_directory, "test")[0]
    mixture, expected = example["mixture"], example["sources"]
    calibrated = uwsep.separate(
        mixture / [[1000], [100]], 4000, model=physics_model, full_scale_db=[180, 160]
    )
    assert (calibrated.names, calibrated.residual) == (("ferry", "tug"), None)
    assert compute_snr_db(1000 * calibrated.sources, expected) > 20
    uncalibrated = uwsep.separate(mixture / 1000, 4000, model=physics_model)
    assert uncalibrated.details["full_scale_db"] == pytest.approx([180, 180], abs=1)
    assert compute_snr_db(1000 * uncalibrated.sources, expected) > 15


def test_waveform_accepts_silent_and_short_input(physics_model):
    assert not uwsep.separate(np.zeros((2, 300)), 4000, model=physics_model).sources.any()
    assert np.isfinite(uwsep.separate([[1.0, -1], [2, 0]], 4000, model=physics_model).sources).all()


def test_cli_separates_file_at_different_sample_rate(
    physics_model, dataset_directory, run_cli, tmp_path
):
    example = uwsep.load_dataset(dataset_directory, "test")[0]
    soundfile.write(
        tmp_path / "sea.wav", resample_audio(example["mixture"], 4000, 16_000).T / 1000, 16_000
    )
    completed_process = run_cli(
        "separate", "sea.wav", "--model", physics_model, "--full-scale-db", 180
    )
    assert completed_process.returncode == 0, completed_process.stderr
    tug, sample_rate = soundfile.read(tmp_path / "separated/sea/tug.wav")
    assert compute_snr_db(1000 * resample_audio(tug, sample_rate, 4000), example["sources"][1]) > 12


@pytest.mark.parametrize(
    ("channel_count", "options", "expected_message"),
    [
        (3, {}, "trained on 2 channels, but audio has 3"),
        (1, {}, "trained on 2 channels, but audio has 1"),
        (2, {"n_sources": 3}, "gives 2 sources"),
        (2, {"full_scale_db": 220}, "check full_scale_db"),
        (2, {"full_scale_db": -170}, "peak volts"),
        (2, {"model": "stems", "method": "waveform"}, "not 'waveform'"),
    ],
)
def test_waveform_raises_for_invalid_option(
    physics_model, channel_count, options, expected_message
):
    audio = np.random.default_rng(0).standard_normal((channel_count, 200))
    with pytest.raises(InputError, match=expected_message):
        uwsep.separate(audio, 4000, **{"model": physics_model} | options)


@pytest.mark.parametrize(
    ("task", "network", "expected_message"),
    [
        ("physics", {"taps": 201}, "examples of 250 samples"),
        ("physics", {"distances": [1000]}, "each of the 2 channels"),
        ("physics", {"water": {"radios": 1}}, "did you mean 'radius'"),
        ("physics", {"water": {"radius": 100}}, "100e-6"),
        ("physics", {"data": None}, "needs a simulated dataset"),
        ("least-squares", {"taps": 40}, "odd"),
        ("least-squares", {"taps": 9999}, "limit"),
        ("end-to-end", {"channels": 3}, "network.channels differs"),
        ("end-to-end", {"names": ["../a", "b"]}, "names"),
        ("end-to-end", {"heads": 7}, "heads must divide"),
    ],
)
def test_training_raises_for_invalid_recipe(train_model, task, network, expected_message):
    with pytest.raises(InputError, match=expected_message):
        train_model(task, **network)


def test_physics_task_reads_layer_and_channels_from_dataset(train_model, tmp_path):
    channel = {"distances": 500, "water": {"depth": 5}, "layer": {"start": 9, "thickness": 2}}
    scenario = {"sample_rate": 2000, "samples": 40, "mixing": {"channels": 3}, "channel": channel}
    scenario["sources"] = [{"kind": "lines", "fundamental": 100, "harmonics": 2}] * 2
    dataset_directory = uwsep.simulate(scenario, tmp_path, count=10).path
    model = uwsep.load_model(
        train_model("physics", data=dataset_directory, taps=5, water={"radius": 2e-4})
    )
    assert model.settings.distances == (2, 2, 2)
    assert model.water == uwsep.BubblyWater(depth=5, radius=2e-4)
