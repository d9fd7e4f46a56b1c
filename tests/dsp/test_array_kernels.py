import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import uwsep
from uwsep.dsp import beamforming, demixing
from uwsep.reference import beamforming as beamforming_reference
from uwsep.reference import demixing as demixing_reference

seeds, channel_counts, bin_counts = st.integers(0, 999), st.integers(2, 7), st.integers(1, 40)


def generate_noise(rng, *shape):
    return rng.normal(size=shape) + 1j * rng.normal(size=shape)


def assert_close(actual, expected, relative_tolerance):
    np.testing.assert_allclose(actual, expected, atol=relative_tolerance * abs(expected).max())


def build_coherence_matrices(channel_count, bin_count, coherent_fractions):
    matrices = [
        (1 - fraction) * np.eye(channel_count) + fraction for fraction in coherent_fractions
    ]
    return np.repeat(np.array(matrices)[..., None], bin_count, axis=-1)


@given(seeds, channel_counts, bin_counts, st.integers(1, 12), st.integers(1, 3), st.integers(0, 6))
def test_wiener_filter_matches_reference(
    seed, channel_count, bin_count, frame_count, source_count, n_iter
):
    rng = np.random.default_rng(seed)
    spectrum = generate_noise(rng, channel_count, bin_count, frame_count)
    # Each source's delays change every 1 to 12 frames.
    phase_cycles = np.array(
        [
            np.repeat(rng.normal(0, 0.02, (channel_count, 12)), interval, axis=1)[:, :frame_count]
            for interval in rng.choice([1, 3, 12], source_count)
        ]
    )
    arguments = (
        spectrum,
        phase_cycles,
        build_coherence_matrices(channel_count, bin_count, [0.9] * source_count + [0.3, 0]),
        n_iter,
    )
    expected = beamforming_reference.apply_wiener_filter(*arguments)
    assert_close(beamforming.apply_wiener_filter(*arguments), expected, 1e-3)


@given(seeds, st.sampled_from([2, 3, 4, 8, 16]))
def test_wiener_filter_is_bounded_for_nearly_equal_channels(seed, channel_count):
    rng = np.random.default_rng(seed)
    spectrum = generate_noise(rng, 1, 16, 60) + 10.0 ** -(seed % 7) * generate_noise(
        rng, channel_count, 16, 60
    )
    spectrum *= 10 ** rng.uniform(-8, 3, (16, 60)) * (rng.random(60) > 0.2)
    coherence = build_coherence_matrices(channel_count, 16, [0.9997, 0.9997, 0.9997, 0])
    phase_cycles = np.broadcast_to(
        rng.normal(0, 1e-4, (2, channel_count, 1)), (2, channel_count, 60)
    )
    estimates = beamforming.apply_wiener_filter(spectrum, phase_cycles, coherence, 30)
    assert abs(estimates).max() < 10 * abs(spectrum).max()


@given(seeds, channel_counts, st.integers(1, 70), st.integers(1, 5))
def test_steering_misfit_matches_reference(seed, channel_count, point_count, candidate_count):
    rng = np.random.default_rng(seed)
    factors = rng.normal(size=(channel_count, channel_count + 2, point_count))
    arguments = (
        generate_noise(rng, channel_count, point_count),
        rng.uniform(0, 8000, point_count),
        rng.uniform(-2, 2, point_count),
        np.einsum("mkp,nkp->mnp", factors, factors),
        rng.normal(size=(candidate_count, 3, channel_count)) * [[1e-3], [1e-5], [0.3]],
    )
    expected = beamforming_reference.compute_steering_misfit(*arguments)
    np.testing.assert_allclose(beamforming.compute_steering_misfit(*arguments), expected, atol=1e-3)


@given(seeds, channel_counts, bin_counts, st.integers(0, 2), st.integers(0, 4))
def test_demixing_matches_reference(seed, channel_count, bin_count, extra_channel_count, n_iter):
    rng, source_count = np.random.default_rng(seed), max(channel_count - extra_channel_count, 1)
    frame_count, component_count = 200 + seed % 16, 1 + seed % 3
    spectrum = generate_noise(rng, channel_count, bin_count, frame_count)
    spectrum *= rng.uniform(0.3, 2, (channel_count, 1, frame_count))
    filters = demixing_reference.fit_auxiva(spectrum, source_count, n_iter)
    assert_close(demixing.fit_auxiva(spectrum, source_count, n_iter), filters, 1e-3)
    factors = [
        rng.uniform(0.1, 1, (source_count, component_count, size)) for size in spectrum.shape[1:]
    ]
    expected = demixing_reference.fit_ilrma(spectrum, *factors, n_iter)
    assert_close(demixing.fit_ilrma(spectrum, *factors, n_iter), expected, 1e-2)
    expected = demixing_reference.apply_filters(spectrum, filters)
    assert_close(demixing.apply_filters(spectrum, filters), expected, 1e-12)


@pytest.mark.parametrize("source_count", [2, 3])
def test_auxiva_matches_pyroomacoustics(source_count):
    bss = pytest.importorskip("pyroomacoustics").bss
    rng = np.random.default_rng(0)
    bursts = generate_noise(rng, 3, 9, 300) * rng.gamma(1, size=(3, 1, 300))
    spectrum = np.einsum("mkf,kft->mft", generate_noise(rng, 3, 3, 9), bursts)
    expected = bss.auxiva(spectrum.T, n_src=source_count, n_iter=10).T
    actual = demixing.apply_filters(spectrum, demixing.fit_auxiva(spectrum, source_count, 10))
    projection = abs(np.vecdot(actual, expected)) / np.linalg.norm(actual, axis=-1)
    np.testing.assert_allclose(projection, np.linalg.norm(expected, axis=-1), rtol=1e-4)


@pytest.mark.parametrize("method", ["beamform", "auxiva", "ilrma"])
def test_array_methods_are_invariant_to_thread_count(method):
    rng = np.random.default_rng(0)
    spectra = (
        generate_noise(rng, 2, 16_001) * np.repeat(rng.lognormal(size=(2, 41)), 400, 1)[:, :16_001]
    )
    delays_s = np.array([[0, 3, -1, 2], [0, -2, 4, 1]]) * 1e-4
    steering = np.exp(-2j * np.pi * delays_s[..., None] * np.fft.rfftfreq(32_000, 1 / 8000))
    audio = np.fft.irfft((spectra[:, None] * steering).sum(axis=0))
    audio = (audio / audio.std() + 0.03 * rng.normal(size=audio.shape)).astype(np.float32)
    results = []
    for thread_count in (1, 3):
        with uwsep.limit_threads(thread_count):
            results.append(uwsep.separate(audio, 8000, method=method, n_sources=2).sources)
    np.testing.assert_array_equal(*results)
