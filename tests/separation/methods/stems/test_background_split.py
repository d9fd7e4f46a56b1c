"""The split between `ship` and `ambient` is steady in steady noise, and follows real changes."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import uwsep
from uwsep.separation.methods.stems.background_split import (
    average_split,
    copy_split,
    measure_backgrounds,
)
from uwsep.simulation.generators.table import GENERATORS

INDICES = [0, 2]
SAMPLE_RATE = 8000


def run_blocks(ship_fractions, levels_db):
    """Return each block's averaged ship fraction, where a third stem takes a fifth of the power."""
    history, results = None, []
    for fraction, level_db in zip(ship_fractions, levels_db, strict=True):
        masks = np.empty((3, 4, 6), np.float32)
        masks.T[:] = 0.8 * fraction, 0.2, 0.8 * (1 - fraction)
        power = measure_backgrounds(masks, np.full((4, 6), 10 ** (level_db / 10)), INDICES)
        history = average_split(masks, INDICES, power, history, 8)
        results.append(masks[0].mean() / 0.8)
    return results


def test_copied_split_keeps_each_sum_and_the_other_stems():
    masks = np.empty((3, 4, 6), np.float32)
    masks.T[:] = 0.1, 0.2, 0.7
    source_masks = np.empty((3, 2, 6), np.float32)
    source_masks[:, 0].T[:], source_masks[:, 1].T[:] = (0.5, 0.5, 0), (0.25, 0.5, 0.25)
    copy_split(masks, source_masks, np.array([True, False, True, False]), INDICES)
    ship_masks = 0.8 * np.array([1, 0.75, 0.5, 0.75])
    np.testing.assert_allclose(masks[..., 0], [ship_masks, [0.2] * 4, 0.8 - ship_masks], atol=1e-6)


def test_steady_noise_gets_the_running_mean():
    fractions = [1, 0, 0.5, 0.9, 0, 1]
    expected = np.cumsum(fractions) / np.arange(1, 7)
    np.testing.assert_allclose(run_blocks(fractions, [0] * 6), expected, atol=1e-6)


def test_average_forgets_with_a_time_constant_of_a_minute():
    results = run_blocks([1] * 50 + [0] * 15, [0] * 65)
    assert results[-1] == pytest.approx((1 - 8 / 60) ** 15, abs=1e-5)


@pytest.mark.parametrize("change_db", [-15, 15])
def test_change_of_level_discards_the_history(change_db):
    results = run_blocks([0] * 8 + [1], [0] * 8 + [change_db])
    assert results[-1] == pytest.approx(1, abs=1e-4)


@given(seed=st.integers(0, 999), scale=st.sampled_from([0, 1e-25, 1, 1e25]))
def test_masks_stay_a_partition_and_other_stems_are_unchanged(seed, scale):
    rng, history = np.random.default_rng(seed), None
    for _ in range(3):
        masks = rng.dirichlet([0.1] * 3, (4, 6)).transpose(2, 0, 1).astype(np.float32)
        expected = masks[1].copy()
        power = scale * rng.random((4, 6)) * (rng.random(6) < 0.7)
        history = average_split(
            masks, INDICES, measure_backgrounds(masks, power, INDICES), history, 8
        )
        np.testing.assert_allclose(masks.sum(axis=0), 1, atol=1e-6)
        np.testing.assert_array_equal(masks[1], expected)
        assert masks.min() > -1e-6


def test_ship_level_is_steady_in_a_stationary_mixture():
    rng, sample_count = np.random.default_rng(0), 164 * SAMPLE_RATE
    noise = GENERATORS["sea-noise"](rng, sample_count, SAMPLE_RATE, gusts=0)
    rumble = np.convolve(rng.normal(size=sample_count), np.hanning(40), "same")
    mixture = noise + rumble / rumble.std()
    products = uwsep.separate(mixture, SAMPLE_RATE)["ship"] * mixture
    fractions = products.reshape(20, -1).mean(axis=1) / mixture.var()
    assert np.abs(np.diff(fractions[5:])).max() < 0.1
