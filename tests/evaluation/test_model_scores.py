import json

import numpy as np
import pytest
import soundfile
from typer.testing import CliRunner

import uwsep
from uwsep.cli.main import app
from uwsep.datasets.mixtures import MixtureSampler
from uwsep.evaluation.model_scores import ModelScores

SAMPLE_RATE = 4000
BANDS_HZ = {"hum": (100, 300), "ping": (700, 900), "whistle": (1400, 1700)}


def generate_band_noise(rng, low_hz, high_hz):
    """Return one second of band-limited noise with a peak amplitude of 1."""
    spectrum = np.fft.rfft(rng.normal(size=SAMPLE_RATE))
    frequencies_hz = np.fft.rfftfreq(SAMPLE_RATE, 1 / SAMPLE_RATE)
    noise = np.fft.irfft(spectrum * ((frequencies_hz > low_hz) & (frequencies_hz < high_hz)))
    return (noise / np.abs(noise).max()).astype(np.float32)


@pytest.fixture(scope="module")
def recordings_directory(tmp_path_factory):
    directory, rng = tmp_path_factory.mktemp("recordings"), np.random.default_rng(0)
    for kind, band_hz in BANDS_HZ.items():
        (directory / kind).mkdir()
        for index in range(4):
            noise = generate_band_noise(rng, *band_hz)
            soundfile.write(directory / kind / f"{index}.wav", noise, SAMPLE_RATE)
    return directory


@pytest.fixture(scope="module")
def trained_model(recordings_directory, tmp_path_factory):
    """The path of a model that separates the kinds in `BANDS_HZ`."""
    recipe = {
        "task": "deep-clustering",
        "network": {"sample_rate": SAMPLE_RATE, "n_fft": 64, "hop": 32, "context_frames": 16}
        | {"layers": 1, "hidden": 16, "dimensions": 6, "hidden_dropout": 0.1},
        "data": {"seconds": 0.5, "labels": "energy", "pieces": 2, "noise_share": 0.3}
        | {"validation_mixtures": 2},
        "training": {"steps": 150, "batch_size": 4, "learning_rate": 0.02, "validations": 1},
        "machine": {"workers": 0, "threads": 1},
    }
    run_directory = tmp_path_factory.mktemp("run")
    return uwsep.train(recipe, run_directory, data=recordings_directory, show_progress=False)


def run_evaluate(*arguments):
    return (
        CliRunner().invoke(app, ["evaluate", *map(str, arguments)], catch_exceptions=False).stdout
    )


def test_mixture_sampler_follows_equations_20_to_23(recordings_directory):
    sampler = MixtureSampler.from_directory(recordings_directory, "train", 8000, ["Ping", "hum"])
    for trial in sampler.generate_trials(6, 2.5, [2, 3], seed=0):
        peaks = np.abs(trial.sources).max(axis=1)
        assert set(trial.names) == {"ping", "hum"}
        assert trial.sources.shape[1] == 20_000
        assert ((peaks >= 0.75) & (peaks <= 1)).all()
        np.testing.assert_allclose(trial.sources.mean(axis=1), 0, atol=0.01)
        np.testing.assert_array_equal(trial.mixture[0], trial.sources.sum(axis=0))


def test_confidence_interval_matches_normal_theory_over_mixtures():
    values = np.random.default_rng(0).normal(size=400)
    # Two sources with perfectly correlated scores must not narrow the interval.
    scores = ModelScores(
        [(index, name, {"x": value}) for index, value in enumerate(values) for name in "ab"]
    )
    expected = values.mean() + np.array([-1.96, 1.96]) * values.std() / 20
    np.testing.assert_allclose(scores.interval("x"), expected, atol=0.01)


def test_evaluate_model_scores_each_kind(trained_model, recordings_directory):
    scores = uwsep.evaluate_model(str(trained_model), str(recordings_directory), count=5, seconds=1)
    assert (scores.names, scores.count) == (("hum", "ping", "whistle"), 5)
    assert scores["similarity"].min() > 0.95
    assert scores["psr"].min() > 0.95
    assert scores["si_sdr_improvement"].min() > 10


def test_cli_prints_model_scores_as_table_or_json(trained_model, recordings_directory):
    command_line = (
        trained_model,
        "--data",
        recordings_directory,
        "--count",
        3,
        "--seconds",
        1,
        "--kinds",
        "hum, ping",
    )
    summary, table = json.loads(run_evaluate(*command_line, "--json")), run_evaluate(*command_line)
    score = summary["sources"]["ping"]["similarity"]
    assert (summary["mixtures"], list(summary["sources"])) == (3, ["hum", "ping"])
    assert score["interval"][0] <= score["mean"] <= score["interval"][1]
    assert f"{score['mean']:.3f}" in next(row for row in table.splitlines() if "ping" in row)


def test_cli_scores_estimate_files_against_reference_files(tmp_path):
    rng = np.random.default_rng(1)
    sources = np.stack([generate_band_noise(rng, *BANDS_HZ[kind]) for kind in ("hum", "ping")])
    sources /= np.linalg.norm(sources, axis=1, keepdims=True)
    tracks = {
        "references/a": sources[0],
        "references/b": sources[1],
        "mixture": sources.sum(axis=0),
    }
    tracks |= {"estimates/source_1": sources[1] + sources[0] / 10}
    tracks |= {"estimates/source_2": sources[0] + sources[1] / 100}
    for name, audio in tracks.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        soundfile.write(tmp_path / f"{name}.wav", audio, SAMPLE_RATE, "FLOAT")
    command_line = "--references", tmp_path / "references", "--estimates", tmp_path / "estimates"
    scores = json.loads(
        run_evaluate(*command_line, "--mixture", tmp_path / "mixture.wav", "--json")
    )
    assert (scores["names"], scores["assignment"]) == (["a", "b"], [1, 0])
    assert scores["si_sdr_improvement"] == pytest.approx([40, 20], abs=0.01)
    assert "SI-SDR" in run_evaluate(*command_line)


@pytest.mark.parametrize(
    "command_line", [[], ["model"], ["model", "--data", ".", "--estimates", "."]]
)
def test_cli_raises_on_incomplete_or_mixed_forms(command_line):
    with pytest.raises(uwsep.InputError, match="pass either"):
        run_evaluate(*command_line)
