import itertools
import tracemalloc

import numpy as np
import pytest
import torch
from torch.utils.data import default_collate

import uwsep
from uwsep.audio.writing import write_audio
from uwsep.datasets.corpus import list_clips
from uwsep.models.stems.network import StemNetwork, StemSettings
from uwsep.models.stems.settings import ULTRASONIC_SLOWDOWN
from uwsep.simulation.generators.table import GENERATORS
from uwsep.training.task_registry import load_recipe
from uwsep.training.tasks.stems import bank as bank_module
from uwsep.training.tasks.stems.bank import StemBank
from uwsep.training.tasks.stems.recipe import StemDataSettings
from uwsep.training.tasks.stems.task import StemsTask

SAMPLE_RATE = 8000


def write_recordings(directory, kinds):
    for stem, (kind, parameters) in kinds.items():
        for seed in range(3):
            samples = GENERATORS[kind](
                np.random.default_rng(seed), 5 * SAMPLE_RATE, SAMPLE_RATE, **parameters
            )
            write_audio(directory / stem / f"{seed}.wav", samples, SAMPLE_RATE)
    return directory


def test_stem_bank_separates_event_from_background_noise(tmp_path):
    time_s = np.arange(6 * SAMPLE_RATE) / SAMPLE_RATE
    ping = np.sin(2 * np.pi * 1000 * time_s) * np.exp(-(((time_s - 4) / 0.2) ** 2))
    write_audio(
        tmp_path / "sonar/a.wav",
        ping + np.random.default_rng(0).normal(0, 0.2, len(time_s)),
        SAMPLE_RATE,
    )
    rng = np.random.default_rng(0)
    bank = StemBank(list_clips(tmp_path), StemDataSettings(), 48_000)
    clip = bank.sample_clip(rng, "sonar")
    assert uwsep.evaluate(ping, clip.read_excerpt(0, len(ping))[0])["si_sdr"][0] > 13
    assert all(
        3 < clip.sample_excerpt_start(rng, SAMPLE_RATE // 2) / SAMPLE_RATE < 4.5 for _ in range(9)
    )


@pytest.mark.parametrize(
    ("other_hz", "limits"),
    [
        (60, {"lowest": {"sonar/b*": 500, "other*": 3000}}),
        (3000, {"highest": {"sonar/b*": 2000, "other*": 500}}),
    ],
)
def test_stem_bank_assigns_frequencies_outside_band_to_background(tmp_path, other_hz, limits):
    time_s = np.arange(6 * SAMPLE_RATE) / SAMPLE_RATE
    ping, pulse = np.sin(2 * np.pi * np.outer([1000, other_hz], time_s)) * np.exp(
        -(((time_s - 4) / 0.2) ** 2)
    )
    write_audio(tmp_path / "sonar/Bay.wav", ping + 3 * pulse, SAMPLE_RATE)
    bank = StemBank(list_clips(tmp_path), StemDataSettings(**limits), 48_000)
    clip = bank.sample_clip(np.random.default_rng(0), "sonar")
    scores = uwsep.evaluate([ping, pulse], clip.read_excerpt(0, len(ping)))
    assert scores.assignment.tolist() == [0, 1]
    assert scores["si_sdr"].min() > 25


def test_ultrasonic_bank_holds_only_the_slowed_down_events_above_the_band(tmp_path):
    time_s = np.arange(16 * SAMPLE_RATE) / (4 * SAMPLE_RATE)
    ping, call = np.sin(2 * np.pi * np.outer([10_000, 2000], time_s)) * np.exp(
        -(((time_s - 2) / 0.05) ** 2)
    )
    write_audio(tmp_path / "sonar/wideband.wav", ping + 3 * call, 4 * SAMPLE_RATE)
    write_audio(tmp_path / "sonar/narrowband.wav", ping, SAMPLE_RATE)
    bank = StemBank(list_clips(tmp_path), StemDataSettings(), SAMPLE_RATE, is_ultrasonic=True)
    [[clip]] = bank.recordings_by_stem["sonar"]
    power = np.abs(np.fft.rfft(clip.read_excerpt(0, len(ping))[0])) ** 2
    frequencies_hz = np.fft.rfftfreq(len(ping), 1 / clip.sample_rate)
    assert (
        power[np.abs(frequencies_hz - 10_000 / ULTRASONIC_SLOWDOWN) < 8].sum() > 0.999 * power.sum()
    )


def test_stem_bank_retains_every_sample_outside_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(bank_module, "_MAX_SEGMENT_SAMPLES", 100_000)
    samples = np.random.default_rng(0).standard_normal(450_000, np.float32)
    write_audio(tmp_path / "ship/a.wav", samples, SAMPLE_RATE)
    tracemalloc.start()
    bank = StemBank(list_clips(tmp_path), StemDataSettings(), 48_000)
    retained_bytes, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    [clips] = bank.recordings_by_stem["ship"]
    actual = np.hstack([clip.read_excerpt(0, clip.sample_count)[0] for clip in clips])
    np.testing.assert_allclose(actual, samples, atol=0.05)
    assert retained_bytes < samples.nbytes / 4


def test_groups_share_sampling_weight(tmp_path):
    rng = np.random.default_rng(0)
    for name, length in {"other": 500, **{f"harbour{index}": 600 for index in range(9)}}.items():
        write_audio(tmp_path / f"ship/{name}.wav", rng.normal(size=length), SAMPLE_RATE)
    bank = StemBank(list_clips(tmp_path), StemDataSettings(groups={"*harbour*": 1}), 48_000)
    is_other = [bank.sample_clip(rng, "ship").sample_count == 500 for _ in range(400)]
    assert np.mean(is_other) == pytest.approx(0.5, abs=0.08)


def test_validation_patterns_select_held_out_recordings(tmp_path):
    write_recordings(tmp_path, {"pump": ("lines", {}), "ambient": ("sea-noise", {})})
    (tmp_path / "manifest.csv").write_text(
        "path,stem,split\n"
        + "".join(
            f"{stem}/{index}.wav,{stem},{'test' if index == 2 else 'train'}\n"
            for stem in ("pump", "ambient")
            for index in range(3)
        )
    )

    def count_training_recordings(patterns):
        data = {"validation": patterns, "validation_examples": 3}
        task = StemsTask(load_recipe({"task": "stems", "data": data}), tmp_path)
        return {
            stem: len(recordings)
            for stem, recordings in task.sampler.bank.recordings_by_stem.items()
        }

    assert (
        count_training_recordings(["*another directory*"])
        == count_training_recordings(None)
        == {"pump": 1, "ambient": 1}
    )
    assert count_training_recordings([]) == {"pump": 2, "ambient": 2}
    assert count_training_recordings(["pump/1*", "*/2.wav"]) == {"pump": 1, "ambient": 2}


def test_adopt_relabels_clips_except_test_split(tmp_path):
    kinds = {"pump": ("lines", {}), "ambient": ("sea-noise", {}), "unsorted": ("lines", {})}
    write_recordings(tmp_path, kinds)
    rows = [
        f"{stem}/{index}.wav,{stem},{'test' if index == 2 else 'train'}\n"
        for stem in kinds
        for index in range(3)
    ]
    (tmp_path / "manifest.csv").write_text("path,stem,split\n" + "".join(rows))
    data = {"adopt": {"Pump": ["unsorted/*"]}, "validation": [], "validation_examples": 3}
    task = StemsTask(load_recipe({"task": "stems", "data": data}), tmp_path)
    recording_counts = {
        stem: len(recordings) for stem, recordings in task.sampler.bank.recordings_by_stem.items()
    }
    assert recording_counts == {"pump": 4, "ambient": 2}


@pytest.mark.parametrize("buffer_steps", [0, 11])
def test_resumed_run_yields_identical_mixtures(tmp_path, buffer_steps):
    write_recordings(tmp_path, {"biological": ("calls", {}), "ambient": ("sea-noise", {})})
    recipe = {"task": "stems", "network": {"n_fft": 256, "cells": 32, "context_frames": 32}}
    recipe["data"] = {"validation_examples": 6, "synthetic": {"biological": {"pulses": 0.3}}}
    recipe["data"]["buffer_steps"] = buffer_steps
    task = StemsTask(load_recipe(recipe), tmp_path)

    def load_batches(batch_size, start_step):
        for step in itertools.count(start_step):
            yield default_collate(
                [
                    task.generate_example(np.random.default_rng([step, index]), 0)
                    for index in range(batch_size)
                ]
            )

    *_, previous, expected = itertools.islice(task.iterate_batches(load_batches, 0), 12)
    torch.testing.assert_close(
        next(task.iterate_batches(load_batches, 11)), expected, rtol=0, atol=0
    )
    assert not torch.equal(previous["power"], expected["power"])


def test_validation_scores_each_faint_stem_except_masker(tmp_path):
    write_recordings(tmp_path, dict.fromkeys("abcd", ("sea-noise", {})))
    recipe = {"task": "stems", "network": {"n_fft": 256, "cells": 32, "context_frames": 32}}
    task = StemsTask(load_recipe(recipe | {"data": {"validation_examples": 3}}), tmp_path)
    scores = task.compute_validation_scores(task.build_network().requires_grad_(False))
    assert [name for name in scores if "faint_" in name] == ["faint_b", "faint_c", "faint_d"]


@pytest.mark.parametrize("parent_has_detectors", [False, True])
def test_inherit_preserves_output_when_adding_energy_detectors(parent_has_detectors):
    torch.manual_seed(0)
    settings = {"n_fft": 256, "cells": 32, "attention_blocks": 1}
    parent = StemNetwork(
        StemSettings(**settings, energy_detectors=parent_has_detectors)
    ).requires_grad_(False)
    parent.shares.weight.normal_()
    child = StemNetwork(StemSettings(**settings, energy_detectors=True)).requires_grad_(False)
    child.inherit(parent)
    power = torch.rand(1, 32, 32)
    torch.testing.assert_close(child(power), parent(power))
    assert parent(power).std() > 0.05


def test_fine_tuning_learns_custom_stems(tmp_path):
    kinds = {"Cod": ("calls", {"pitch": 150}), "pump": ("lines", {}), "ambient": ("sea-noise", {})}
    data = write_recordings(tmp_path / "data", kinds)
    path = uwsep.train(
        "stems-fine-tune", tmp_path / "run", data=data, steps=12, show_progress=False
    )
    rng = np.random.default_rng(9)
    sea, cod = (
        GENERATORS["sea-noise"](rng, 4 * SAMPLE_RATE, SAMPLE_RATE),
        GENERATORS["calls"](rng, 4 * SAMPLE_RATE, SAMPLE_RATE, pitch=150),
    )
    cod /= cod.std()
    result = uwsep.separate(sea + cod, SAMPLE_RATE, model=path)
    assert set(result.names) == {"cod", "pump", *uwsep.load_model("stems").settings.stems}
    assert uwsep.evaluate({"ambient": sea, "cod": cod}, result)["si_sdr_improvement"].min() > 3


def test_directory_with_one_stem_raises(tmp_path):
    data = write_recordings(tmp_path / "data", {"pump": ("lines", {})})
    with pytest.raises(uwsep.InputError, match=r"2 to 32 subdirectories.*pump"):
        uwsep.train({"task": "stems"}, tmp_path / "run", data=data, steps=1)


def test_fine_tuning_treats_gusts_in_clips_of_a_new_stem_as_background(tmp_path):
    time_s = np.arange(20 * SAMPLE_RATE) / SAMPLE_RATE
    calls = np.sin(2 * np.pi * 900 * time_s) * (time_s % 4 > 3.5)
    wind = np.random.default_rng(0).normal(0, 0.3, len(time_s)) * 3 ** np.sin(time_s)
    write_audio(tmp_path / "cod/a.wav", 0.1 * (calls + wind), SAMPLE_RATE)
    write_recordings(tmp_path, {"pump": ("lines", {})})
    recipe = load_recipe({"extends": "stems-fine-tune", "data": {"validation_examples": 3}})
    bank, rng = StemsTask(recipe, tmp_path).sampler.bank, np.random.default_rng(0)
    event = bank.sample_clip(rng, "cod").read_excerpt(0, len(calls))[0]
    assert uwsep.evaluate(calls, event)["si_sdr"][0] > 12
    assert not bank.sample_clip(rng, "pump").is_event
