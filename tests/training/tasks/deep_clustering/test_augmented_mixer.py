import numpy as np
import pytest
import torch

import uwsep
from uwsep.datasets.mixtures import MixtureSampler
from uwsep.dsp.spectra import pool_bins
from uwsep.models.embedding import EmbeddingSettings
from uwsep.training.tasks.deep_clustering.augmented_mixer import (
    AugmentationSettings,
    AugmentedMixer,
)

SAMPLE_RATE = 4000
SETTINGS = EmbeddingSettings(sample_rate=SAMPLE_RATE, n_fft=256, hop=128, context_frames=8)


def generate_tone(frequency_hz, length=3 * SAMPLE_RATE):
    return np.sin(2 * np.pi * frequency_hz * np.arange(length) / SAMPLE_RATE).astype(np.float32)


def create_mixer(recordings, settings=SETTINGS, **augmentation):
    sampler = MixtureSampler(recordings, SAMPLE_RATE)
    return AugmentedMixer(sampler, settings, AugmentationSettings(**augmentation), 1, 2)


def sample_batch(mixer, source_counts=(2,), noise_share=0, batch_size=32):
    rng = np.random.default_rng(0)
    parameters = mixer.sample_parameters(rng, batch_size, source_counts, noise_share)
    batch = mixer.mix_batch({key: torch.from_numpy(x) for key, x in parameters.items()}, "energy")
    return parameters, batch["power"].numpy(), batch["labels"].numpy()


@pytest.mark.parametrize("bands", [None, 24])
def test_untransformed_mixture_equals_stft_of_summed_sources(bands):
    settings = SETTINGS.model_copy(update={"bands": bands})
    clips = np.random.default_rng(0).standard_normal((2, 3 * 4096), np.float32)
    mixer = create_mixer({"a": [[clips[0]]], "b": [[clips[1]]]}, settings, probability=0)
    parameters, power, _ = sample_batch(mixer, batch_size=4)

    for example, segment in np.ndindex(4, 2):
        starts, gains = (parameters[key][example, :, segment] for key in ("starts", "gains"))
        mixture = gains @ clips.ravel()[starts[:, None] + np.arange(7 * 128 + 256)]
        # Frame 0 of `stft` is centred on the first sample.
        spectrum = settings.create_transform().stft(mixture).T[1:9]
        expected = pool_bins(np.abs(spectrum) ** 2, settings.compute_band_edges())
        np.testing.assert_allclose(power[example, segment], expected, rtol=1e-3, atol=1e-4)


def test_labels_follow_shifted_tones_and_power_is_preserved():
    recordings = {"a": [[generate_tone(500)]], "b": [[generate_tone(500)]]}
    parameters, power, labels = sample_batch(create_mixer(recordings, probability=1))

    peak_bins = labels[:, :, 0].sum(axis=2).argmax(axis=-1)
    np.testing.assert_allclose(peak_bins, 32 * parameters["pitch_ratios"], atol=1.5)
    assert np.ptp(peak_bins) > 25
    np.testing.assert_allclose(labels.sum(axis=(1, 2, 3, 4)), 1, rtol=1e-4)
    is_separated = np.ptp(peak_bins, axis=1) > 6
    level_db = 10 * np.log10(power[is_separated, 0].mean(axis=(1, 2)))
    assert np.abs(level_db).max() < 3.2  # the level jitter, around a mean power of 1


def test_sources_of_one_kind_are_distinct_recordings():
    recordings = {"a": [[generate_tone(frequency_hz)] for frequency_hz in (250, 500, 1000)]}
    _, _, labels = sample_batch(create_mixer(recordings, probability=0), source_counts=[3])
    peak_bins = labels.sum(axis=(2, 3)).argmax(axis=-1)
    assert (np.sort(peak_bins) == [16, 32, 64]).all()


def test_source_counts_and_noise_share_are_respected():
    recordings = {str(hz): [[generate_tone(hz)]] for hz in (250, 500, 1000)}
    _, _, labels = sample_batch(create_mixer(recordings), [2, 3], 0.25, batch_size=400)
    np.testing.assert_allclose(labels.any(axis=(2, 3, 4)).mean(0), [1, 1, 0.5, 0.25], atol=0.07)


def test_substitutes_replace_their_fractions_of_one_kind():
    sampler, substitutes = (
        MixtureSampler({str(hz): [[generate_tone(hz)]] for hz in frequencies_hz}, SAMPLE_RATE)
        for frequencies_hz in ((250, 500), (1000, 1500))
    )
    augmentation = AugmentationSettings(
        probability=0, substitutes={"500": {"1500": 0.5, "1000": 0.2}}
    )
    mixer = AugmentedMixer(sampler, SETTINGS, augmentation, 1, 2, substitutes)
    peak_bins = sample_batch(mixer, batch_size=600)[2].sum(axis=(2, 3)).argmax(axis=-1)
    fractions = np.bincount(peak_bins.ravel())[[16, 32, 64, 96]] / 600
    np.testing.assert_allclose(fractions, [1, 0.3, 0.2, 0.5], atol=0.06)


def test_silent_and_short_clips_give_finite_batches():
    recordings = {"a": [[np.zeros(100, np.float32)]], "b": [[np.zeros(1, np.float32)]]}
    recordings["b"].append([generate_tone(1900, 50)])
    _, power, labels = sample_batch(create_mixer(recordings, pitch_octaves=4), noise_share=0.5)
    assert np.isfinite(power).all()
    assert np.isfinite(labels).all()
    assert power.any()


def test_augmented_training_separates_new_sources(
    recipe, recordings_directory, generate_sources, tmp_path
):
    recipe["data"]["augmentation"] = {"pitch_octaves": 0.1}
    model_path = uwsep.train(
        recipe, tmp_path, data=recordings_directory, steps=120, show_progress=False
    )
    sources = generate_sources(SAMPLE_RATE)
    separation = uwsep.separate(sources.sum(axis=0), SAMPLE_RATE, model=model_path, n_sources=3)
    assert uwsep.evaluate(sources, separation)["similarity"].min() > 0.95


def test_augmentation_rejects_dominant_labels(recipe, recordings_directory, tmp_path):
    recipe["data"] |= {"augmentation": {}, "labels": "dominant"}
    with pytest.raises(uwsep.InputError, match='requires labels = "energy"'):
        uwsep.train(recipe, tmp_path, data=recordings_directory)


def test_augmentation_rejects_simulated_dataset(recipe, tmp_path):
    uwsep.simulate("three-chirps", tmp_path / "data", count=10)
    recipe["data"]["augmentation"] = {}
    with pytest.raises(uwsep.InputError, match="is a simulated dataset"):
        uwsep.train(recipe, tmp_path / "run", data=tmp_path / "data")
