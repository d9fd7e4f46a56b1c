import time
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import uwsep
from uwsep.audio.recording import ArrayRecording
from uwsep.separation.driver import separate_chunks
from uwsep.separation.separator import BlockResult, Separator


def run_driver(audio, input_sample_rate, separate_block, **fields):
    separator = Separator(
        names=("only",), separate_block=separate_block, is_multichannel=True, **fields
    )
    chunks = list(separate_chunks(ArrayRecording(audio, input_sample_rate), separator))
    track = np.hstack([chunk.sources[0] for chunk in chunks])
    residual = np.hstack([chunk.residual for chunk in chunks])
    np.testing.assert_allclose(track + residual, audio, atol=1e-12)
    return track


@given(st.integers(2, 3000), st.integers(16, 700), st.integers(3, 40), st.floats(0, 1))
def test_driver_matches_single_pass(length, block_length, context_length, crossfade_fraction):
    audio = np.random.default_rng(0).normal(size=(2, length))

    def filter_block(samples, offset):
        np.testing.assert_array_equal(samples, audio[:, offset : offset + samples.shape[1]])
        return BlockResult(np.array([[np.convolve(row, np.ones(7))[3:-3] for row in samples]]))

    actual = run_driver(
        audio,
        8000,
        filter_block,
        sample_rate=8000,
        block_length=block_length,
        context_length=context_length,
        crossfade_length=int(crossfade_fraction * min(context_length - 3, block_length)),
    )
    np.testing.assert_allclose(actual, filter_block(audio, 0).audio[0], atol=1e-12)


@given(st.integers(2, 3000), st.integers(40, 700), st.integers(0, 40), st.integers(2, 300))
def test_deferred_audio_matches_array(length, block_length, crossfade_length, max_part_samples):
    audio, part_lengths = np.random.default_rng(0).normal(size=(2, length)), []

    def defer_block(samples, offset):
        def compute_part(start, stop):
            part_lengths.append(stop - start)
            return samples[None, :, start:stop] * np.cos(offset)

        return BlockResult(compute_part)

    fields = {"block_length": block_length, "crossfade_length": crossfade_length}
    fields |= {"sample_rate": 8000, "context_length": 40}
    expected = run_driver(audio, 8000, lambda x, at: BlockResult(x[None] * np.cos(at)), **fields)
    with mock.patch("uwsep.separation.driver._MAX_PART_SAMPLES", max_part_samples):
        np.testing.assert_array_equal(run_driver(audio, 8000, defer_block, **fields), expected)
    assert max(part_lengths) < 2 * max(max_part_samples // 2, crossfade_length)


@pytest.mark.parametrize("working_rate", [4000, 44_100])
@pytest.mark.parametrize("length", [1, 3, 30_001])
def test_driver_resampling_preserves_length_and_alignment(working_rate, length):
    low_tone, high_tone = np.sin(2 * np.pi * np.outer([300, 6000], np.arange(length)) / 16_000)
    track = run_driver(
        (low_tone + high_tone)[None],
        16_000,
        lambda samples, _: BlockResult(samples[None].copy()),
        sample_rate=working_rate,
        block_length=1000,
        context_length=10,
    )
    expected = low_tone if working_rate < 12_000 else low_tone + high_tone
    np.testing.assert_allclose(track[0, 1000:-1000], expected[1000:-1000], atol=1e-3)


def test_driver_crossfade_has_no_discontinuity():
    track = run_driver(
        np.zeros((1, 2000)),
        8000,
        lambda samples, offset: BlockResult(samples[None] + offset),
        sample_rate=8000,
        block_length=500,
        context_length=200,
        crossfade_length=200,
    )
    assert track[0, -1] == 1300
    assert np.abs(np.diff(track)).max() < 500 * np.pi / 2 / 199


def run_with_history(separate_block):
    fields = {"sample_rate": 100, "block_length": 50, "context_length": 0}
    with uwsep.limit_threads(2):
        return run_driver(
            np.zeros((1, 1000)), 100, separate_block, has_independent_blocks=True, **fields
        )


def test_history_passes_through_concurrent_blocks_in_time_order():
    def separate_block(samples, offset):
        time.sleep(0.005 * (offset % 100 == 0))  # so that the next block finishes first
        audio = samples[None].copy()

        def apply_history(elapsed_s, duration_s):
            audio[:] = elapsed_s or 0
            return (elapsed_s or 0) + duration_s

        return BlockResult(lambda start, stop: audio[..., start:stop], apply_history=apply_history)

    np.testing.assert_array_equal(run_with_history(separate_block)[0], np.arange(1000) // 50 / 2)


def test_failed_block_does_not_block_the_next_ones():
    def separate_block(samples, offset):
        if offset == 200:
            time.sleep(0.01)
            raise uwsep.InputError("invalid block")
        return BlockResult(samples[None].copy(), apply_history=lambda *_: 1)

    with pytest.raises(uwsep.InputError, match="invalid block"):
        run_with_history(separate_block)


NOISE = np.random.default_rng(0).normal(size=(2, 4000))


@pytest.mark.parametrize(
    ("audio", "options", "expected_message"),
    [
        (NOISE.T, {}, r"\(samples, channels\)"),
        (NOISE[0], {}, "needs at least 2 channels"),
        (NOISE[None], {}, "shape"),
        (NOISE[:, :0], {}, "no samples"),
        (np.where(np.arange(4000) == 2000, np.nan, NOISE), {}, "NaN.*0.250 s"),
        (NOISE, {"sample_rate": None}, "sample_rate is needed"),
        (NOISE, {"sample_rate": -1}, "sample_rate"),
        (NOISE, {"n_sources": None}, "needs n_sources"),
        (NOISE, {"n_sources": 0}, "n_sources"),
        (NOISE, {"method": "unknown"}, "no method 'unknown'"),
        (NOISE, {"spaceing": 1}, "takes no spaceing.*spacing"),
        (NOISE, {"n_fft": 256, "hop": 256}, "can't be inverted"),
        (NOISE, {"n_fft": 256, "spacing": 500}, "in metres"),
    ],
)
def test_separate_raises_on_invalid_input(audio, options, expected_message):
    with pytest.raises(uwsep.InputError, match=expected_message):
        uwsep.separate(
            audio, **{"sample_rate": 8000, "method": "spatial", "n_sources": 2} | options
        )


DEGENERATE_INPUTS = {
    "silence": 0 * NOISE,
    "offset": NOISE / 100 + 0.5,
    "constant": 0 * NOISE + 0.5,
    "clipped": NOISE.clip(-0.5, 0.5),
    "first dead": NOISE * [[0], [1]],
    "second dead": NOISE * [[1], [0]],
    "equal": NOISE[[0, 0]],
    "short": NOISE[:, :20],
    "one sample": NOISE[:, :1],
    "quiet": NOISE * 1e-12,
    "micropascals": NOISE * 1e10,
}


@pytest.mark.filterwarnings("error::RuntimeWarning", "ignore::UserWarning")
@pytest.mark.parametrize("case", DEGENERATE_INPUTS)
@pytest.mark.parametrize(
    "method", ["stems", "spatial", "deep-clustering", "beamform", "auxiva", "ilrma", "fastica"]
)
def test_separate_returns_bounded_tracks_for_degenerate_input(method, case):
    audio = DEGENERATE_INPUTS[case].astype(np.float32)
    result = uwsep.separate(audio, 8000, method=method, n_sources=None if method == "stems" else 2)
    assert result.sources.dtype == np.float32
    assert np.isfinite(result.sources).all()
    reference_channel = result.details.get("reference_channel", 0)
    expected = audio if result.residual.ndim == 2 else audio[reference_channel]
    np.testing.assert_allclose(
        result.sources.sum(0) + result.residual, expected, atol=1e-5 * np.abs(audio).max()
    )
    # The sum holds by construction, so also check that the sources don't amplify the input.
    residual_norm, input_norm = (
        np.linalg.norm(signal.astype(float)) for signal in (result.residual, audio)
    )
    assert residual_norm <= 1.01 * input_norm
