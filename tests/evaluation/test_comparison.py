import csv
import json
import shutil

import numpy as np
import pytest
import soundfile
import torch
from typer.testing import CliRunner

import uwsep
from uwsep.cli.main import app
from uwsep.datasets.mixtures import MixtureSampler, Trial
from uwsep.evaluation.baselines import apply_oracle_mask
from uwsep.evaluation.comparison import Comparison
from uwsep.evaluation.model_scores import ModelScores

MATRIX = [[1.0, 0.5], [0.3, -1.0]]
SCENARIO = f"""
sample_rate = 4000
seconds = 1
[[sources]]
name = "rising"
kind = "chirp"
start_frequency = 200
end_frequency = {{ uniform = [400, 600] }}
start = 0.05
duration = 0.6
rms = 1
[[sources]]
name = "falling"
kind = "chirp"
start_frequency = {{ uniform = [1400, 1600] }}
end_frequency = 1000
start = 0.3
duration = 0.6
rms = 1
[mixing]
matrix = {MATRIX}
"""


@pytest.fixture(scope="module")
def dataset_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("comparison")
    (directory / "scenario.toml").write_text(SCENARIO)
    uwsep.simulate(directory / "scenario.toml", directory / "data", count=20)
    uwsep.load_dataset(directory / "data").export_wav(directory / "export")
    return directory / "data"


def demix_with_leakage(mixture, sample_rate):
    """Return the sources in reverse order, each with the other 20 dB down."""
    return [[0.1, 1], [1, 0.1]] @ np.linalg.solve(MATRIX, mixture)


def run_evaluate(*arguments):
    result = CliRunner().invoke(app, ["evaluate", *map(str, arguments)], catch_exceptions=False)
    return result.stdout


def test_evaluate_model_accepts_function_module_and_method_name(dataset_directory):
    module = torch.nn.Conv1d(2, 2, 1, bias=False)
    module.weight.data = torch.tensor(demix_with_leakage(np.eye(2), 0)[..., None]).float()
    for model in (demix_with_leakage, module):
        scores = uwsep.evaluate_model(model, dataset_directory)
        assert (scores.names, scores.count) == (("rising", "falling"), 4)
        assert scores["si_sdr"] == pytest.approx([20, 20], abs=0.05)
    assert uwsep.evaluate_model("fastica", dataset_directory).mean("si_sdr") > 30


def test_function_is_scored_on_recordings_at_their_sample_rate(tmp_path):
    for kind, frequency_hz in (("hum", 100), ("whistle", 1000)):
        (tmp_path / kind).mkdir()
        for index in range(5):
            tone = np.sin(2 * np.pi * (frequency_hz + index) * np.arange(3000) / 3000)
            soundfile.write(tmp_path / kind / f"{index}.wav", tone, 3000)
    sample_rates = set()

    def copy_mixture(mixture, sample_rate):
        sample_rates.add(sample_rate)
        return [mixture[0], mixture[0]]

    scores = uwsep.evaluate_model(copy_mixture, tmp_path, count=2, seconds=1)
    assert (sample_rates, scores.mean("si_sdr_improvement")) == ({3000}, 0)


@pytest.mark.parametrize("layout", ["export", "split", "source_tree"])
def test_exported_examples_score_as_their_dataset_does(dataset_directory, tmp_path, layout):
    directory = dataset_directory.parent / "export"
    if layout == "source_tree":
        for name, tree_name in {"mixture": "mix", "rising": "s1", "falling": "s2"}.items():
            (tmp_path / "tt" / tree_name).mkdir(parents=True)
            for example in (directory / "test").iterdir():
                destination = tmp_path / "tt" / tree_name / f"{example.name}.wav"
                shutil.copy(example / f"{name}.wav", destination)
    directory = {"export": directory, "split": directory / "test", "source_tree": tmp_path}[layout]
    actual, expected = (uwsep.evaluate_model("auxiva", x) for x in (directory, dataset_directory))
    assert actual.count == expected.count
    assert actual.mean("si_sdr") == pytest.approx(expected.mean("si_sdr"))
    with pytest.raises(uwsep.InputError, match="mixtures with their sources"):
        MixtureSampler.from_directory(directory, "train", 4000, ())


def test_references_may_be_a_whole_export(dataset_directory, tmp_path):
    export = dataset_directory.parent / "export"
    uwsep.separate_files(export.glob("test/*/mixture.wav"), tmp_path, method=demix_with_leakage)
    command_line = "--references", export, "--estimates", tmp_path
    scores = json.loads(run_evaluate(*command_line, "--json", "--bss-eval"))
    assert scores["examples"] == sorted(f"test/{x.name}" for x in (export / "test").iterdir())
    np.testing.assert_allclose(scores["si_sdr"], np.full((4, 2), 20), atol=0.05)
    assert f"{scores['examples'][-1]}/rising" in run_evaluate(*command_line)
    shutil.rmtree(next(tmp_path.glob("0*")))
    with pytest.raises(uwsep.InputError, match="one directory of estimates named"):
        run_evaluate(*command_line)


def test_paired_interval_excludes_variance_shared_by_both_methods():
    difficulty_db, noise_db = np.random.default_rng(0).normal(size=(2, 400)) * [[10], [1]]
    comparison = Comparison(
        {
            name: ModelScores([(index, "x", {"si_sdr": x}) for index, x in enumerate(values)])
            for name, values in {"a": difficulty_db, "b": difficulty_db + 1 + noise_db}.items()
        },
        {},
    )
    mean, interval = comparison.compute_difference("b", "a")
    assert mean == pytest.approx(1 + noise_db.mean())
    assert interval == pytest.approx(mean + np.array([-1.96, 1.96]) * noise_db.std() / 20, abs=0.01)


def test_oracle_mask_recovers_disjoint_sources_despite_mixing_gains():
    tones = np.sin(2 * np.pi * np.outer([300, 1100], np.arange(8000)) / 4000) * np.hanning(8000)
    images = tones * [[-3], [0.01]]
    trial = Trial(("a", "b"), tones, images.sum(axis=0, keepdims=True), 4000)
    assert uwsep.evaluate(images, apply_oracle_mask(trial))["sdr"].min() > 40


def test_cli_writes_one_table_as_text_csv_and_json(dataset_directory, tmp_path):
    (tmp_path / "=own.py").write_text(
        "import numpy as np\ndef demix(mixture, sample_rate):\n"
        f"    return [[0.1, 1], [1, 0.1]] @ np.linalg.solve({MATRIX}, mixture)\n"
    )
    own_method, paths = f"{tmp_path}/=own.py:demix", [tmp_path / "t.csv", tmp_path / "t.json"]
    text = run_evaluate(
        *(own_method, "--data", dataset_directory, "--method", "fastica", "--method", "auxiva"),
        *("-o", paths[0], "-o", paths[1]),
    )
    rows = {row["method"]: row for row in csv.DictReader(paths[0].read_text().splitlines())}
    methods = json.loads(paths[1].read_text())["methods"]
    assert (
        list(rows) == list(methods) == [own_method, "fastica", "auxiva", "mixture", "oracle mask"]
    )
    assert float(rows["mixture"]["si_sdr_difference"]) == pytest.approx(-20, abs=0.05)
    for name, line in zip(rows, text.splitlines()[1:], strict=False):
        mean = methods[name]["all"]["si_sdr"]["mean"]
        assert float(rows[name]["si_sdr"]) == pytest.approx(mean, rel=1e-5)
        assert line.removeprefix(name).split()[0] == f"{mean:.1f}"
        is_baseline = name in ("mixture", "oracle mask")
        assert (methods[name]["real_time_factor"] is None) == is_baseline


@pytest.mark.parametrize(
    ("models", "options", "expected_message"),
    [
        ([], {}, "models is empty"),
        (["fastica"], {"soft_masks": True}, "none of fastica takes soft_masks"),
        ([{"method": "fastika"}], {}, "fastica"),
        ({"mono": lambda x, _: x[:1]}, {}, "can't score mono on mixture 0: there are 2 references"),
    ],
)
def test_compare_models_raises_on_invalid_input(
    dataset_directory, models, options, expected_message
):
    with pytest.raises(uwsep.InputError, match=expected_message):
        uwsep.compare_models(models, dataset_directory, **options)
