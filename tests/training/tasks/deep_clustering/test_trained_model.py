import tracemalloc

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

import uwsep
from uwsep.audio.reading import open_recording
from uwsep.audio.resampling import resample_audio
from uwsep.separation.driver import separate_chunks
from uwsep.separation.methods.deep_clustering import embedding_sampling
from uwsep.separation.methods.deep_clustering.method import create_separator

SAMPLE_RATE = 4000


@pytest.fixture(scope="module")
def model(trained_model):
    return uwsep.load_model(trained_model)


def compute_similarity(sources, result):
    return uwsep.evaluate(sources, result)["similarity"]


@pytest.mark.parametrize("soft_masks", [False, True])
@pytest.mark.parametrize("sample_rate", [SAMPLE_RATE, 11_025, 96_000])
def test_track_assignment_is_stable_across_blocks(model, generate_sources, sample_rate, soft_masks):
    sources = resample_audio(generate_sources(5 * SAMPLE_RATE), SAMPLE_RATE, sample_rate)
    result = uwsep.separate(
        sources.sum(0), sample_rate, model=model, n_sources=3, soft_masks=soft_masks
    )
    assert result.method == "deep-clustering"
    assert compute_similarity(sources, result).min() > 0.97


def test_centres_are_sampled_from_whole_recording_with_leading_silence(model, generate_sources):
    sources = generate_sources(40 * SAMPLE_RATE)
    sources[:, : 10 * SAMPLE_RATE] = 0
    sources[2, : 30 * SAMPLE_RATE] = 0
    result = uwsep.separate(sources.sum(0), SAMPLE_RATE, model=model, n_sources=3)
    assert compute_similarity(sources, result).min() > 0.95


@pytest.mark.parametrize(("gain", "offset"), [(1e-15, 0), (1e12, 0), (1, 50)])
def test_separation_is_invariant_to_gain_and_offset(model, generate_sources, gain, offset):
    audio = generate_sources(SAMPLE_RATE).sum(axis=0).astype(float)
    expected, actual = (
        uwsep.separate(mixture, SAMPLE_RATE, model=model, n_sources=3).sources
        for mixture in (audio, gain * audio + offset)
    )
    np.testing.assert_allclose(actual / gain, expected, atol=1e-3)


@given(
    length=st.integers(1, 5000),
    n_sources=st.integers(1, 9),
    soft_masks=st.booleans(),
    dtype=st.sampled_from([np.float32, np.float64]),
)
def test_tracks_equal_masked_mixture_across_block_boundaries(
    model, length, n_sources, soft_masks, dtype
):
    audio = np.random.default_rng(length).normal(size=length).astype(dtype)
    options = {"n_sources": n_sources, "soft_masks": soft_masks, "keep_masks": True}
    result = uwsep.separate(audio, SAMPLE_RATE, model=model, **options)
    assert (result.sources.shape, result.sources.dtype) == ((n_sources, length), dtype)
    assert result.masks.shape[1:] == model.transform.stft(audio).shape
    if not soft_masks:
        np.testing.assert_allclose(result.sources.sum(0), audio - audio.mean(), atol=1e-4)
    if length <= 2 * model.context_frames * model.transform.hop:
        spectrum = model.transform.stft(audio - audio.mean())
        expected = model.transform.istft(spectrum, length, result.masks)
        np.testing.assert_allclose(result.sources, expected, atol=1e-4)


@pytest.mark.parametrize("value", [0, 0.25])
def test_silent_input_gives_silent_tracks(model, value):
    result = uwsep.separate(np.full(3000, value, "f"), SAMPLE_RATE, model=model, n_sources=2)
    assert not result.sources.any()
    assert (result.residual == value).all()


def test_noise_cluster_moves_noise_to_residual(model, generate_sources):
    sources = generate_sources(3 * SAMPLE_RATE)
    noise = np.random.default_rng(0).normal(size=3 * SAMPLE_RATE) * sources.sum(axis=0).std()
    baseline, denoised = (
        uwsep.separate(
            sources.sum(0) + noise,
            SAMPLE_RATE,
            model=model,
            n_sources=3,
            noise_cluster=noise_cluster,
        )
        for noise_cluster in (False, True)
    )
    assert len(denoised) == 3
    assert (
        compute_similarity(sources, denoised).mean()
        > compute_similarity(sources, baseline).mean() + 0.05
    )
    assert np.corrcoef(denoised.residual, noise)[0, 1] > 0.5


def test_peak_memory_is_independent_of_duration(model, generate_sources, tmp_path, monkeypatch):
    monkeypatch.setattr(embedding_sampling, "MAX_SAMPLED_BLOCKS", 8)
    peak_bytes = []
    for index, duration_s in enumerate((5, 5, 50)):  # The first iteration includes imports.
        soundfile.write(
            tmp_path / f"{index}.wav",
            generate_sources(duration_s * SAMPLE_RATE).mean(axis=0),
            SAMPLE_RATE,
        )
        tracemalloc.start()
        with open_recording(tmp_path / f"{index}.wav") as recording:
            for _ in separate_chunks(
                recording, create_separator(recording, n_sources=3, model=model)
            ):
                pass
        peak_bytes.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peak_bytes[2] < 1.2 * peak_bytes[1]
