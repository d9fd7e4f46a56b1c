"""A change of gain is removed from the network's input, and a sound is not."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from uwsep.separation.methods.stems.recorder_gain import equalise_gain

FRAMES, CELLS = np.arange(280)[:, None], np.arange(256)


def generate_background(seed, cell_count=256):
    rng = np.random.default_rng(seed)
    spectrum = 10 ** (rng.normal(0, 0.5, 256) - CELLS / 100) * (cell_count > CELLS)
    return (spectrum * rng.gamma(3, 1 / 3, (len(FRAMES), 256))).astype(np.float32)


def compute_equalised(power):
    result = power.astype(np.float32)
    equalise_gain(result)
    return result


@settings(max_examples=30)
@given(
    seed=st.integers(0, 999),
    cell_count=st.sampled_from([128, 176, 256]),
    start=st.integers(20, 220),
    ramp_length=st.sampled_from([1, 40]),
    gain_db=st.sampled_from([-30, -10, 10, 30]),
)
def test_step_or_fade_is_removed(seed, cell_count, start, ramp_length, gain_db):
    power = generate_background(seed, cell_count)
    gains = 10 ** (gain_db / 10 * ((FRAMES - start) / ramp_length).clip(0, 1))
    errors_db = 10 * np.log10(compute_equalised(power * gains).sum(axis=1) / power.sum(axis=1))
    assert np.std(errors_db) < 0.5


def test_step_is_removed_without_the_modulation_of_the_background():
    modulation_db = 2 * np.sin(2 * np.pi * FRAMES / 30)
    power = generate_background(0) * 10 ** (modulation_db / 10)
    stepped = (power * np.where(FRAMES < 120, 1, 100)).astype(np.float32)
    is_disturbed = equalise_gain(stepped)
    assert is_disturbed[112:128].all()
    assert is_disturbed.sum() < 30
    levels_db = 10 * np.log10(stepped).mean(axis=1)
    assert np.corrcoef(levels_db[140:], modulation_db[140:, 0])[0, 1] > 0.9


@settings(max_examples=30)
@given(seed=st.integers(0, 999), length=st.integers(5, 230), level_db=st.floats(10, 50))
def test_broadband_sound_with_another_spectrum_is_unchanged(seed, length, level_db):
    sound = generate_background(seed + 1) * 10 ** (level_db / 10 - CELLS / 150)
    power = generate_background(seed) + sound * ((FRAMES > 20) & (20 + length > FRAMES))
    np.testing.assert_array_equal(compute_equalised(power), power.astype(np.float32))


def test_background_is_restored_under_a_tone_without_its_calls():
    background = generate_background(0)
    call = 100 * background * ((FRAMES < 30) & (CELLS // 8 == 10))
    is_muted = (FRAMES >= 150) & (FRAMES < 210)
    power = np.where(is_muted, 1e3 * (CELLS == 120), background + call)
    ratios = compute_equalised(power)[150:210].mean(axis=0) / background.mean(axis=0)
    assert ratios[120] > 1e3
    np.testing.assert_allclose(np.delete(ratios, 120), 1, atol=0.4)


@pytest.mark.parametrize("shape", [(1, 256), (280, 256), (280, 32)])
def test_silence_is_unchanged(shape):
    assert not compute_equalised(np.zeros(shape)).any()
