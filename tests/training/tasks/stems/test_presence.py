import numpy as np
import pytest
import torch

import uwsep
from uwsep.audio.writing import write_audio
from uwsep.datasets.corpus import list_clips
from uwsep.models.stems.network import StemNetwork, StemSettings
from uwsep.training.tasks.stems.losses import compute_presence_loss
from uwsep.training.tasks.stems.presence import PresenceSampler
from uwsep.training.tasks.stems.recipe import StemDataSettings

SAMPLE_RATE = 2000
NETWORK = {"n_fft": 6144, "event_head": True, "cropped_cells": (112, 176)}
LABELS = {"present": {"biological": ["biological/*"]}, "absent": {"biological": ["ambient/*"]}}


@pytest.fixture
def corpus_directory(tmp_path):
    time_s = np.arange(2 * SAMPLE_RATE) / SAMPLE_RATE
    call = 2 * np.sin(2 * np.pi * 150 * time_s) * np.exp(-(((time_s - 1) / 0.2) ** 2))
    for seed in range(3):
        noise = np.random.default_rng(seed).standard_normal((2, len(time_s)))
        write_audio(tmp_path / f"in/biological/{seed}.wav", call + noise[0], SAMPLE_RATE)
        write_audio(tmp_path / f"in/ambient/{seed}.wav", noise[1], SAMPLE_RATE)
    return tmp_path / "in"


def create_sampler(directory, labels, **overrides):
    network = StemNetwork(StemSettings(**NETWORK | overrides))
    data = StemDataSettings(**labels)
    return PresenceSampler(list_clips(directory), data, network.settings, network.cells)


def test_only_present_excerpts_hold_the_call(corpus_directory):
    excerpts = create_sampler(corpus_directory, LABELS).sample_excerpts(
        np.random.default_rng(0), 40
    )
    power = excerpts["presence_power"]
    assert power.shape == (40, 64, 112)
    assert set(excerpts["presence_stems"]) == {3}
    band_power = power[..., 14:26].reshape(40, -1)  # 110 to 200 Hz
    prominence = band_power.max(axis=1) / np.median(band_power, axis=1)
    np.testing.assert_array_equal(prominence > 30, excerpts["presence_labels"])


@pytest.mark.parametrize(
    ("labels", "overrides"),
    [({}, {}), ({"present": LABELS["present"]}, {}), (LABELS, {"event_head": False})],
)
def test_no_excerpts_without_both_labels_and_an_event_head(corpus_directory, labels, overrides):
    sampler = create_sampler(corpus_directory, labels, **overrides)
    assert sampler.sample_excerpts(np.random.default_rng(0), 4) == {}


@pytest.mark.parametrize(
    ("logit", "is_present", "expected"),
    [(0, True, np.log(2)), (-30, True, 30), (-30, False, 0), (30, False, np.log(5))],
)
def test_presence_loss_is_bounded_only_for_absent_clips(logit, is_present, expected):
    logits = torch.full((1, 3, 16), -50.0)
    logits[0, 0], logits[0, 1, 4:6] = 50, logit
    batch = {"presence_stems": torch.tensor([1]), "presence_labels": torch.tensor([is_present])}
    assert compute_presence_loss(logits, batch).item() == pytest.approx(expected, abs=1e-5)


def test_training_logs_the_presence_loss(corpus_directory, tmp_path):
    recipe = {
        "task": "stems",
        "network": NETWORK | {"widths": [8, 8, 8, 32], "attention_blocks": 0, "context_frames": 64},
        "data": LABELS | {"validation_examples": 3},
        "training": {"steps": 2, "batch_size": 2},
        "machine": {"workers": 0},
    }
    uwsep.train(recipe, tmp_path / "run", data=corpus_directory)
    log = np.genfromtxt(tmp_path / "run/log.csv", delimiter=",", names=True)
    assert (log["presence"] > 0).all()
