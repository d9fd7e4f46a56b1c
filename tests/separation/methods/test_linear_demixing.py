import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import signal
from sklearn.decomposition import FastICA

import uwsep
from uwsep.separation.bss.joint_diagonalisation import compute_whitening
from uwsep.separation.methods.fastica import fit_fastica

LINEAR_METHODS = ["auxiva", "ilrma", "fastica"]


def generate_burst_images(channel_count, source_count, duration_s, tap_count):
    """Return source images at 4 kHz, as `(sources, channels, samples)`."""
    rng = np.random.default_rng(1)
    envelopes = np.repeat(rng.gamma(0.5, size=(source_count, 1, 8 * duration_s)), 500, axis=-1)
    impulse_responses = rng.normal(size=(source_count, channel_count, tap_count)) * np.exp(
        -np.arange(tap_count) / 3
    )
    images = signal.oaconvolve(
        envelopes * rng.normal(size=envelopes.shape), impulse_responses, axes=-1
    )
    return images[..., : 4000 * duration_s]


def compute_min_sdr_db(images, result):
    error_energy = ((images[:, None, 0] - result.sources) ** 2).sum(-1).min(axis=1)
    return (10 * np.log10((images[:, 0] ** 2).sum(-1) / error_energy)).min()


@pytest.mark.parametrize("method", LINEAR_METHODS)
@pytest.mark.parametrize(
    ("channel_count", "source_count", "duration_s"), [(2, 2, 100), (3, 3, 12), (5, 2, 12)]
)
def test_demixing_recovers_source_images_at_first_channel(
    method, channel_count, source_count, duration_s
):
    images = generate_burst_images(
        channel_count, source_count, duration_s, 1 if method == "fastica" else 8
    )
    audio = images.sum(0) + 1e-2 * np.random.default_rng(0).normal(size=images.shape[1:])
    result = uwsep.separate(audio, 4000, method=method, n_sources=source_count)
    assert compute_min_sdr_db(images, result) > 15


def test_demixing_is_time_invariant_across_blocks():
    period = generate_burst_images(2, 2, 4, 8).sum(0)
    result = uwsep.separate(np.tile(period, 8), 4000, method="auxiva", n_sources=2)
    repeats = result.sources.reshape(2, 8, -1)[:, 1:-1]
    assert np.ptp(repeats, axis=1).max() < 1e-9


@pytest.mark.parametrize("method", LINEAR_METHODS)
def test_demixing_fits_short_calls_in_long_silence(method):
    images = np.pad(generate_burst_images(2, 2, 6, 1), ((0, 0), (0, 0), (1_234_567, 700_000)))
    audio = images.sum(0) + 1e-4 * np.random.default_rng(0).normal(size=images.shape[1:])
    assert compute_min_sdr_db(images, uwsep.separate(audio, 4000, method=method, n_sources=2)) > 12


@pytest.mark.parametrize("method", LINEAR_METHODS)
def test_demixing_raises_on_more_sources_than_channels(method):
    with pytest.raises(uwsep.InputError, match="no more sources than channels"):
        uwsep.separate(np.ones((2, 100)), 4000, method=method, n_sources=3)


DEGENERATE_CASES = {
    "none": lambda audio: audio,
    "silence": lambda audio: 0 * audio,
    "constant": lambda audio: 0 * audio + 0.5,
    "dc offset": lambda audio: audio + 30 * np.arange(len(audio))[:, None],
    "clipping": np.sign,
    "dead channel": lambda audio: audio * (np.arange(len(audio)) != 1)[:, None],
    "dead first channel": lambda audio: audio * (np.arange(len(audio)) != 0)[:, None],
    "duplicate channel": lambda audio: audio[[0, *range(len(audio) - 1)]],
    "dropout": lambda audio: audio * (np.arange(audio.shape[1]) < audio.shape[1] // 9),
    "impulse": lambda audio: audio * (np.arange(audio.shape[1]) == audio.shape[1] // 2),
    "tone": lambda audio: np.sin(0.3 * np.arange(audio.shape[1]) + audio[:, :1]),
    "tiny amplitude": lambda audio: 1e-25 * audio,
    "huge amplitude": lambda audio: 1e25 * audio,
}


@pytest.mark.filterwarnings("ignore::UserWarning", "error::RuntimeWarning")
@pytest.mark.parametrize("degenerate_case", DEGENERATE_CASES)
@pytest.mark.parametrize("method", [*LINEAR_METHODS, "beamform"])
@settings(max_examples=8)
@given(
    channel_count=st.integers(2, 5),
    sample_count=st.sampled_from([1, 7, 100, 3000, 40_000]),
    dtype=st.sampled_from([np.float32, np.float64]),
    has_positions=st.booleans(),
)
def test_array_methods_give_bounded_tracks_on_degenerate_input(
    method, degenerate_case, channel_count, sample_count, dtype, has_positions
):
    rng = np.random.default_rng(sample_count)
    audio = DEGENERATE_CASES[degenerate_case](
        rng.normal(size=(channel_count, sample_count))
    ).astype(dtype)
    positions = (
        rng.normal(size=(channel_count, 3)) if has_positions and method == "beamform" else None
    )
    options = {"method": method, "n_sources": 2, "n_iter": 9}
    try:
        result = uwsep.separate(audio, 4000, positions=positions, **options)
    except uwsep.InputError as error:
        # Random positions may contradict the delays, or be too wide for so short a clip.
        if not re.search("positions don't match the delays|to cross the array", str(error)):
            raise
        result = uwsep.separate(audio, 4000, **options)
    assert (result.sources.shape, result.sources.dtype) == ((2, sample_count), dtype)
    peak_amplitude = float(abs(audio).max())
    assert abs(result.sources).max() <= 30 * peak_amplitude
    np.testing.assert_allclose(
        result.sources.sum(0) + result.residual,
        audio[result.details["reference_channel"]],
        atol=1e-4 * peak_amplitude,
    )


@given(st.integers(2, 5), st.integers(0, 999))
def test_fastica_matches_scikit_learn(source_count, seed):
    rng = np.random.default_rng(seed)
    samples = rng.normal(size=(8, source_count)) @ rng.laplace(size=(source_count, 4000))
    samples -= samples.mean(axis=1, keepdims=True)
    whitening, gains = compute_whitening(np.cov(samples, bias=True), source_count)
    estimator = FastICA(whiten=False, random_state=seed)
    rotation = estimator.fit((whitening @ samples).T).components_
    expected = (rotation @ gains)[:, None] * (rotation @ whitening)
    actual = fit_fastica(samples, source_count, 200, seed)
    np.testing.assert_allclose(actual, expected, atol=1e-2 * abs(expected).max())


def test_fastica_warns_if_it_does_not_converge():
    audio = np.random.default_rng(0).normal(size=(4, 1000))
    with pytest.warns(UserWarning, match="did not converge in n_iter = 1"):
        uwsep.separate(audio, 4000, method="fastica", n_sources=4, n_iter=1)
