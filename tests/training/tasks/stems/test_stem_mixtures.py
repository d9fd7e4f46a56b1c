import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.data import default_collate

from uwsep.models.stems.cells import FrequencyCells
from uwsep.models.stems.network import StemSettings
from uwsep.training.tasks.stems.augmentation import GainAugmenter
from uwsep.training.tasks.stems.mixtures import SketchedSource, StemBatchMixer, pack_sketches
from uwsep.training.tasks.stems.planning import (
    EVENT_NOISE_INDEX,
    UNLABELLED_INDEX,
    StemRoles,
    View,
    plan_mixtures,
    sample_view,
)
from uwsep.training.tasks.stems.sketches import Sketcher, compute_sketch_power

SAMPLE_RATE = 48_000


def generate_noise_spectrum(rng, cells, frame_count=32, sample_rate=SAMPLE_RATE):
    transform = cells.create_fast_transform(sample_rate)
    return transform.stft(rng.standard_normal(frame_count * transform.hop - 1, np.float32)).T


def compute_statistics(spectra, stem_indices, cells):
    sketcher = Sketcher(cells)
    sketches = torch.from_numpy(
        np.stack([sketcher.compute_sketch(spectrum) for spectrum in spectra])
    )
    batch = sketcher.compute_mixture_statistics(
        sketches,
        compute_sketch_power(sketches),
        np.zeros(len(stem_indices), int),
        np.array(stem_indices),
        2,
        View(len(spectra[0]), slice(0, cells.cell_count)),
    )
    return {name: tensor[0].double().numpy() for name, tensor in batch.items()}


def sample_mixtures(seed, cells, sources, roles, mixture_count=12, masked_fraction=0):
    sketcher = Sketcher(cells)
    batch = default_collate(
        [
            pack_sketches(
                [
                    SketchedSource(stem_index, sketcher.compute_sketch(spectrum))
                    for stem_index, spectrum in sources
                ]
            )
        ]
    )
    settings = StemSettings(cells=cells.cell_count, context_frames=32)
    mixer = StemBatchMixer(
        sketcher, settings, roles, batch, buffer_length=1, masked_fraction=masked_fraction
    )
    mixer.store_batch(0, batch)
    rng = np.random.default_rng(seed)
    return mixer.sample_mixtures(rng, mixture_count, sample_view(rng, settings))


@given(st.integers(0, 999), st.sampled_from([(96, 1e-4), (32, 0.05)]))
def test_mixture_statistics_give_mask_error_exactly_in_narrow_cells(seed, case):
    cell_count, tolerance = case
    rng, cells = np.random.default_rng(seed), FrequencyCells(cell_count, 256, SAMPLE_RATE)
    spectra = [
        generate_noise_spectrum(rng, cells, sample_rate=sample_rate)
        for sample_rate in (SAMPLE_RATE, SAMPLE_RATE // 2, SAMPLE_RATE)
    ]
    padded = [np.pad(spectrum, [(0, 0), (0, 129 - spectrum.shape[1])]) for spectrum in spectra]
    statistics = compute_statistics(padded, [0, 1, 0], cells)
    mask = rng.random((32, cells.cell_count))
    expected = np.linalg.norm(mask[:, cells.cell_of_bin] * sum(padded) - padded[0] - padded[2]) ** 2
    actual = np.sum(mask**2 * statistics["power"] - 2 * mask * statistics["cross_power"][0])
    assert actual + statistics["energy"][0] == pytest.approx(expected, rel=tolerance)


def test_sketched_mixture_has_variance_of_true_mixture():
    rng, cells = np.random.default_rng(0), FrequencyCells(256, 6144, SAMPLE_RATE)
    spectra = [generate_noise_spectrum(rng, cells, 400) for _ in range(2)]
    exact, sketched = (
        cells.pool_bins(abs(sum(spectra)) ** 2),
        compute_statistics(spectra, [0, 1], cells)["power"],
    )
    relative_deviations = [
        (power.std(0) / power.mean(0)).reshape(8, -1).mean(1) for power in (exact, sketched)
    ]
    np.testing.assert_allclose(*relative_deviations, rtol=0.04)


@given(st.integers(0, 9999), st.lists(st.integers(0, 2), min_size=1, max_size=4), st.booleans())
def test_mixtures_are_non_silent_and_single_stem_has_all_energy(seed, stem_indices, has_background):
    rng, cells = np.random.default_rng(seed), FrequencyCells((64, 256)[seed % 2], 256, SAMPLE_RATE)
    sources = [
        (index, generate_noise_spectrum(rng, cells) * 10.0 ** rng.integers(-6, 6))
        for index in [*stem_indices, EVENT_NOISE_INDEX]
    ]
    batch = sample_mixtures(
        seed, cells, sources, StemRoles(3, [0] * has_background, [0]), masked_fraction=seed % 3 / 2
    )
    assert (batch["energy"].sum(dim=1) > 0).all()
    assert batch["energy"].max() < 1e4
    has_one_stem = (batch["energy"] > 0).sum(dim=1) == 1
    cross_energy = batch["cross_power"][has_one_stem].sum((1, 2, 3))
    np.testing.assert_allclose(batch["energy"][has_one_stem].sum(1), cross_energy, 1e-3)


def test_source_outside_recorder_passband_is_dropped():
    rng, cells = np.random.default_rng(0), FrequencyCells(64, 512, SAMPLE_RATE)
    # The noise is low enough that no propagation tilt raises it to the whistle's level.
    whistle = generate_noise_spectrum(rng, cells) * np.where(
        np.arange(257) == 240, np.float32(1), 1e-5
    )
    batch = sample_mixtures(
        0,
        cells,
        [(0, generate_noise_spectrum(rng, cells)), (1, whistle)],
        StemRoles(2, [0], []),
        200,
    )
    is_present = batch["energy"][:, 1] > 0
    assert 20 < is_present.sum() < 150
    in_band = batch["cross_power"][is_present, 1, :, cells.cell_of_bin[240]].sum(dim=1)
    assert (in_band > 0.5 * batch["energy"][is_present, 1]).all()


def test_event_noise_joins_background_at_recorded_level():
    rng, cells = np.random.default_rng(0), FrequencyCells(64, 512, SAMPLE_RATE)
    sources = [
        (1, generate_noise_spectrum(rng, cells)),
        (EVENT_NOISE_INDEX, generate_noise_spectrum(rng, cells) / 100),
    ]
    energy = sample_mixtures(0, cells, sources, StemRoles(2, [0], []), 50)["energy"]
    assert (energy[:, 0] / energy[:, 1]).median() == pytest.approx(1e-4, rel=0.3)


def test_masking_attenuates_event_to_in_band_noise_level():
    rng, cells = np.random.default_rng(0), FrequencyCells(64, 512, SAMPLE_RATE)
    tone = generate_noise_spectrum(rng, cells) * (np.arange(257) == 8)
    sources, roles = [(0, generate_noise_spectrum(rng, cells)), (1, tone)], StemRoles(2, [0], [])
    unmasked, masked = (
        sample_mixtures(0, cells, sources, roles, 200, fraction) for fraction in (0, 1)
    )
    torch.testing.assert_close(masked["energy"][:, 0], unmasked["energy"][:, 0])
    assert (masked["energy"][:, 1] <= unmasked["energy"][:, 1] * 1.001).all()

    def compute_snr_db(batch):
        noise_power, tone_power = (
            batch["cross_power"][(unmasked["energy"] > 0).all(1), :, :, 8].sum(2).T
        )
        return 10 * (tone_power / noise_power).abs().log10().median()

    assert compute_snr_db(unmasked) > 15 > 8 > compute_snr_db(masked) > 0


def test_unlabelled_background_merges_background_stems():
    rng, cells = np.random.default_rng(0), FrequencyCells(64, 512, SAMPLE_RATE)
    sources = [(index, generate_noise_spectrum(rng, cells)) for index in (UNLABELLED_INDEX, 1, 2)]
    batch = sample_mixtures(0, cells, sources, StemRoles(3, [0, 1], []), 100)
    is_unlabelled, is_present = batch["is_unlabelled"], batch["energy"] > 0
    assert 20 < is_unlabelled.sum() < 90
    assert not is_present[is_unlabelled, 1].any()
    assert not is_present[~is_unlabelled, 0].any()


def test_activity_marks_only_frames_of_event():
    rng, cells = np.random.default_rng(0), FrequencyCells(64, 512, SAMPLE_RATE)
    burst = generate_noise_spectrum(rng, cells) * (np.arange(32) // 8 == 2)[:, None]
    sources = [(0, generate_noise_spectrum(rng, cells)), (1, burst)]
    activity = sample_mixtures(0, cells, sources, StemRoles(2, [0], []), 100)["activity"][:, 1]
    assert (activity[:, 4:6] > 0.5).float().mean() > 0.3
    assert activity[:, [0, 1, 2, 3, 6, 7]].max() < 1e-3


def test_passband_gain_retains_in_band_fraction_of_cell():
    cells = FrequencyCells(32, 6144, SAMPLE_RATE)
    gain = GainAugmenter(cells, View(1, slice(0, 32)), torch.device("cpu")).compute_passband_gains(
        0.0, 16_000, 1e-6
    )
    assert (gain.numpy() ** 2 @ np.diff(cells.edges)) == pytest.approx(2048.5, abs=0.1)


def test_limiter_attenuates_only_transient_frames():
    cells = FrequencyCells(64, 512, SAMPLE_RATE)
    augmenter = GainAugmenter(cells, View(32, slice(32, 64)), torch.device("cpu"))
    power = torch.ones(20, 32, 32)
    power[:, 7] = 1000
    limited = power * augmenter.sample_limiter_gains(power).square()
    assert ((limited[:, 7] > 1) & (limited[:, 7] < 2.5)).all()
    torch.testing.assert_close(limited[:, 8:], power[:, 8:])


def test_ultrasonic_mixtures_omit_foreground_stems_without_ultrasound():
    sources = {
        "stem_indices": np.array([0, 1, 1, 2]),
        "is_ultrasonic": np.array([False, True, False, False]),
        "energy_maps": np.full((4, 2, 4), 1 / 8),
    }
    audible, ultrasonic = (
        plan_mixtures(np.random.default_rng(0), sources, StemRoles(3, [0], []), View(32, x), 100)
        for x in (slice(0, 64), slice(32, 64))
    )
    assert set(audible.buffer_rows) == {0, 2, 3}
    assert set(ultrasonic.buffer_rows) == {0, 1, 2}
