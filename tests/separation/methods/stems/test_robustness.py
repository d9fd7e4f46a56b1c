"""The shipped model's attribution survives what happens to real recordings."""

import csv
from pathlib import Path

import numpy as np
import pytest
from disturbances import (
    DISTURBANCES,
    SAMPLE_RATE,
    TIME_S,
    apply_disturbance,
    compute_fractions,
    generate_background,
    measure_fraction_change,
)
from hypothesis import example, given, settings
from hypothesis import strategies as st

import uwsep
from uwsep.audio.writing import write_audio
from uwsep.datasets.corpus import list_clips, load_clip
from uwsep.simulation.generators.table import GENERATORS

MAX_FRACTION_CHANGE = 0.1


@pytest.mark.parametrize("name", DISTURBANCES)
@settings(max_examples=6)
@given(seed=st.integers(0, 999), start_s=st.floats(0, 3), duration_s=st.floats(0.05, 2.5))
@example(seed=620, start_s=0, duration_s=2)  # a vessel with few cues of a ship
def test_disturbance_leaves_fractions_of_other_parts_unchanged(name, seed, start_s, duration_s):
    change = measure_fraction_change(name, generate_background(seed), start_s, duration_s)
    assert change < MAX_FRACTION_CHANGE


@pytest.mark.xfail(strict=True, reason="cutting this vessel short shifts its split as much")
def test_fade_leaves_fractions_of_ambiguous_vessel_unchanged():
    assert measure_fraction_change("fade", generate_background(244), 2, 2) < MAX_FRACTION_CHANGE


@pytest.mark.parametrize("name", DISTURBANCES)
def test_disturbance_leaves_fractions_of_real_ships_unchanged(field_data, name):
    clips = [x for x in list_clips(field_data / "recordings", "train") if x.category == "ship"]
    assert clips
    for clip in clips[::3]:
        samples = np.resize(load_clip(clip, SAMPLE_RATE), len(TIME_S))
        assert measure_fraction_change(name, samples / samples.std(), 2.5, 2) < MAX_FRACTION_CHANGE


def detect_stems(directory):
    """Return the stems that have events, by the name of each recording in `directory / "in"`."""
    batch = uwsep.separate_files(
        directory / "in", directory / "out", tables_only=True, events=True, show_progress=False
    )
    stems_by_name = {}
    for path, output_directory in batch.separated.items():
        with (output_directory / "events.txt").open(encoding="utf-8") as file:
            rows = csv.DictReader(file, delimiter="\t")
            stems_by_name[path.stem] = {row["Annotation"] for row in rows}
    return stems_by_name


def test_disturbances_are_not_biological_events(tmp_path):
    for seed in range(4):
        for name in DISTURBANCES:
            disturbed, _ = apply_disturbance(name, generate_background(seed), 1 + seed, 1.3)
            write_audio(tmp_path / f"in/{name} {seed}.wav", disturbed, SAMPLE_RATE)
    stems_by_name = detect_stems(tmp_path)
    assert len(stems_by_name) == 4 * len(DISTURBANCES)
    assert [name for name, stems in stems_by_name.items() if "biological" in stems] == []


@pytest.mark.parametrize("frequency_hz", [50, 60, 120, 400, 1000])
@pytest.mark.parametrize("amplitude", [1, 3, 30])
def test_steady_hum_is_background(frequency_hz, amplitude):
    hum = amplitude * np.sin(2 * np.pi * frequency_hz * TIME_S)
    result = uwsep.separate((generate_background(1) + hum).astype(np.float32), SAMPLE_RATE)
    assert compute_fractions(result["ship"] + result["ambient"], hum) > 0.8


@pytest.mark.parametrize("duration_s", [7, 18, 27])
def test_loud_mains_hum_is_not_a_biological_event(tmp_path, duration_s):
    time_s = np.arange(duration_s * 2000) / 2000
    for seed in range(4):
        noise = GENERATORS["sea-noise"](np.random.default_rng(seed), len(time_s), 2000)
        samples = noise + 30 * np.sin(2 * np.pi * 50 * time_s)
        write_audio(tmp_path / f"in/{seed}.wav", samples.astype(np.float32), 2000)
    assert ["biological" in stems for stems in detect_stems(tmp_path).values()] == [False] * 4


@pytest.mark.parametrize("amplitude", [3, 30])
@pytest.mark.parametrize("plateau_s", [0, 3])
def test_airguns_are_impulsive(plateau_s, amplitude):
    sample_rate, fractions = 2000, []
    for rng in map(np.random.default_rng, range(64)):
        shots = GENERATORS["seismic-survey"](
            rng, 24 * sample_rate, sample_rate, plateau=plateau_s, decay=5
        )
        shots *= amplitude / shots.std()
        samples = shots + GENERATORS["sea-noise"](rng, len(shots), sample_rate)
        result = uwsep.separate(samples.astype(np.float32), sample_rate)
        fractions.append(compute_fractions(result["impulsive"], shots))
    assert np.mean(fractions) > 0.9


@pytest.mark.parametrize("fault", ["hiss", "dead"])
@settings(max_examples=4)
@given(seed=st.integers(0, 999))
def test_bad_channel_leaves_other_channel_unchanged(fault, seed):
    samples = generate_background(seed)
    hiss = 10 * np.random.default_rng(seed).standard_normal(len(samples), np.float32)
    bad_channel = samples + hiss if fault == "hiss" else 0 * samples
    actual = uwsep.separate(np.array([bad_channel, samples]), SAMPLE_RATE).sources[:, 1]
    np.testing.assert_allclose(actual, uwsep.separate(samples, SAMPLE_RATE).sources, atol=1e-3)


def test_model_with_mean_noise_floor_survives_gap():
    network = uwsep.load_model(Path(__file__).parents[3] / "compatibility/format_1/runs/stems")
    samples = generate_background(0)
    disturbed, is_undisturbed = apply_disturbance("gap", samples, 3, 1)
    actual, expected = (
        uwsep.separate(x, SAMPLE_RATE, model=network).sources[:, is_undisturbed]
        for x in (disturbed, samples)
    )
    assert np.linalg.norm(actual - expected) < 0.02 * np.linalg.norm(expected)


@pytest.mark.parametrize(
    ("sample_rate", "stem", "kind", "parameters"),
    [
        (96_000, "sonar", "echosounder", {"start_frequency": 38_000, "end_frequency": 38_000}),
        (512_000, "sonar", "echosounder", {"start_frequency": 2e5, "end_frequency": 2e5}),
        (192_000, "biological", "clicks", {"centre": 55_000, "bandwidth": 0.5, "rate": 15}),
        (384_000, "biological", "clicks", {"centre": 130_000, "bandwidth": 0.12, "rate": 30}),
    ],
)
def test_ultrasonic_source_reaches_its_stem(sample_rate, stem, kind, parameters):
    rng, sample_count = np.random.default_rng(0), 3 * sample_rate
    timing = {"duration": 0.001, "interval": 0.5} if stem == "sonar" else {"duration": 3}
    source = GENERATORS[kind](rng, sample_count, sample_rate, **parameters, **timing)
    source /= source.std()
    noise = GENERATORS["sea-noise"](rng, sample_count, sample_rate)
    result = uwsep.separate((source + noise).astype(np.float32), sample_rate)
    assert np.sum((result[stem] - source) ** 2) < 0.04 * np.sum(source**2)


@pytest.mark.parametrize("cycle_count", [6, 12])
@pytest.mark.parametrize("interval_s", [0.1, 0.35])
def test_short_pings_are_sonar_and_no_animal(tmp_path, cycle_count, interval_s):
    sample_rate, rng = 192_000, np.random.default_rng(0)
    parameters = {"start_frequency": 50_000, "end_frequency": 50_000, "interval": interval_s}
    pings = GENERATORS["echosounder"](
        rng, 5 * sample_rate, sample_rate, duration=cycle_count / 50_000, **parameters
    )
    pings /= pings.std()
    samples = (pings + GENERATORS["sea-noise"](rng, len(pings), sample_rate)).astype(np.float32)
    assert compute_fractions(uwsep.separate(samples, sample_rate)["sonar"], pings) > 0.9
    write_audio(tmp_path / "in/pings.wav", samples, sample_rate)
    assert detect_stems(tmp_path) == {"pings": {"sonar"}}


def test_only_clicks_are_biological_events_at_a_high_sample_rate(tmp_path):
    sample_rate, rng = 96_000, np.random.default_rng(0)
    time_s = np.arange(4 * sample_rate) / sample_rate
    is_inside = (time_s >= 1.3) & (time_s < 2.6)
    noise = GENERATORS["sea-noise"](rng, len(time_s), sample_rate)
    parameters = {"centre": 36_000, "bandwidth": 0.3, "rate": 15, "duration": 4}
    clicks = GENERATORS["clicks"](rng, len(time_s), sample_rate, **parameters)
    recordings = {
        "clicks": noise + 0.2 * is_inside * clicks / clicks.std(),
        "steps at the ends": noise + 30 * np.cos(2 * np.pi * 400 * time_s),
        "gap": noise * ~is_inside,
        "gain step": noise * np.where(time_s > 1.3, 10, 1),
        "tone": noise + 10 * np.cos(2 * np.pi * 1000 * time_s) * is_inside,
    }
    for name, samples in recordings.items():
        write_audio(tmp_path / f"in/{name}.wav", samples.astype(np.float32), sample_rate)
    stems_by_name = detect_stems(tmp_path)
    assert [name for name in recordings if "biological" in stems_by_name[name]] == ["clicks"]


@settings(max_examples=20)
@given(
    sample_rate=st.sampled_from([48_001, 50_000, 88_200, 250_000, 512_000, 1_000_000]),
    sample_count=st.sampled_from([1, 700, 5000, 150_000]),
    silent_fraction=st.sampled_from([0, 0.4, 1]),
)
def test_stems_hold_an_ultrasonic_input_of_any_length(sample_rate, sample_count, silent_fraction):
    samples = np.random.default_rng(0).standard_normal(sample_count, np.float32)
    samples[: round(silent_fraction * sample_count)] = 0
    residual = samples - uwsep.separate(samples, sample_rate).sources.sum(axis=0)
    assert np.sum(np.diff(residual) ** 2) <= 1e-3 * np.sum(samples**2)  # DC stays in the residual.
