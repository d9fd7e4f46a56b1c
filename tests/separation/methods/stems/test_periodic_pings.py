"""An exact period tells an echosounder from a train of clicks."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from uwsep.models.stems.settings import DEFAULT_STEMS
from uwsep.separation.methods.stems.estimator import MaskEstimate
from uwsep.separation.methods.stems.periodic_pings import find_ping_periods, move_periodic_pings

HOP_DURATION_S, FRAME_COUNT, CELL_COUNT = 0.003, 3000, 48
SONAR, BIOLOGICAL = DEFAULT_STEMS.index("sonar"), DEFAULT_STEMS.index("biological")


def generate_noise(rng):
    return rng.gamma(4, 0.25, (FRAME_COUNT, CELL_COUNT)).astype(np.float32)


def generate_pulses(times_s, cells, peak_power=30):
    """Return the power of impulses in Hann frames of four hops."""
    offsets = (np.arange(FRAME_COUNT)[:, None] - times_s / HOP_DURATION_S).clip(-2, 2)
    power = np.zeros((FRAME_COUNT, CELL_COUNT), np.float32)
    power[:, cells] = peak_power * np.sum(np.cos(np.pi * offsets / 4) ** 4, axis=1, keepdims=True)
    return power


def generate_snaps(rng):
    return generate_pulses(rng.uniform(0, 9, 100), np.s_[:])


def create_animal_estimate():
    masks = np.zeros((len(DEFAULT_STEMS), FRAME_COUNT, CELL_COUNT), np.float32)
    activity = np.full(masks.shape[:2], -9, np.float32)
    masks[BIOLOGICAL], activity[BIOLOGICAL] = 1, 5
    return MaskEstimate(masks, activity)


@settings(max_examples=25)
@given(seed=st.integers(0, 999), period_s=st.floats(0.05, 1))
def test_period_is_found_among_snaps(seed, period_s):
    rng = np.random.default_rng(seed)
    pings = generate_pulses(np.arange(rng.uniform(0, period_s), 9, period_s), np.s_[20:28])
    power = generate_noise(rng) + generate_snaps(rng) + pings
    ratios = np.array([*find_ping_periods(power, HOP_DURATION_S)]) * HOP_DURATION_S / period_s
    assert len(ratios) > 0
    np.testing.assert_allclose(ratios, ratios.round(), rtol=0.002)


@settings(max_examples=25)
@given(seed=st.integers(0, 999), interval_s=st.floats(0.01, 1))
def test_clicks_with_a_jitter_of_5_percent_have_no_period(seed, interval_s):
    rng = np.random.default_rng(seed)
    times_s = np.cumsum(interval_s * rng.lognormal(0, 0.05, round(9 / interval_s)))
    power = generate_noise(rng) + generate_pulses(times_s, np.s_[20:28])
    assert [*find_ping_periods(power, HOP_DURATION_S)] == []


@pytest.mark.parametrize("noise_gain", [0, 1])
def test_noise_and_silence_have_no_period(noise_gain):
    power = noise_gain * generate_noise(np.random.default_rng(0))
    assert [*find_ping_periods(power, HOP_DURATION_S)] == []


def test_two_sounders_move_to_sonar_and_snaps_stay():
    rng = np.random.default_rng(0)
    pings = generate_pulses(np.arange(0.1, 9, 0.31), np.s_[4:12])
    pings += generate_pulses(np.arange(0.2, 9, 0.47), np.s_[32:40])
    snaps, estimate = generate_snaps(rng), create_animal_estimate()
    power = generate_noise(rng) + pings + snaps
    move_periodic_pings(estimate, power, DEFAULT_STEMS, HOP_DURATION_S)
    np.testing.assert_allclose(estimate.masks.sum(axis=0), 1, atol=1e-6)
    assert np.average(estimate.masks[SONAR], weights=pings) > 0.95
    assert np.average(estimate.masks[BIOLOGICAL], weights=snaps) > 0.95
