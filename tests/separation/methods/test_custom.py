import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import soundfile
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import uwsep

SAMPLE_RATE = 2000
TIMES_S = np.arange(12 * SAMPLE_RATE) / SAMPLE_RATE
TONES = np.sin(2 * np.pi * np.outer([100, 400, 800], TIMES_S))
MIXING_MATRIX = np.array([[1.0, 1, 1], [1, -1, 0.2], [0.1, 2, -3]])


def split_bands(mixture, sample_rate, edges_hz=(250, 600)):
    bands = np.digitize(np.fft.rfftfreq(mixture.shape[1], 1 / sample_rate), edges_hz)
    masks = bands == np.arange(len(edges_hz) + 1)[:, None]
    return np.fft.irfft(np.fft.rfft(mixture[0]) * masks, mixture.shape[1])


def assert_tracks_match(tracks, expected, tolerance):
    assignment = uwsep.evaluate(expected, tracks).assignment
    errors = np.minimum(*((tracks[assignment] * sign - expected).std(axis=1) for sign in (1, -1)))
    assert (errors < tolerance * expected.std(axis=1)).all()


@settings(max_examples=15)
@given(st.integers(0, 1000), st.floats(0.3, 5))
def test_sources_keep_order_and_sign_across_blocks(seed, block_seconds):
    rng = np.random.default_rng(seed)
    sources = rng.normal(size=TONES.shape)

    def demix_in_random_order(mixture, sample_rate):
        return rng.permutation(np.linalg.solve(MIXING_MATRIX, mixture)) * rng.choice(
            [-1, 1], (3, 1)
        )

    result = uwsep.separate(
        MIXING_MATRIX @ sources,
        SAMPLE_RATE,
        method=demix_in_random_order,
        block_seconds=block_seconds,
    )
    assert_tracks_match(result.sources, sources, 1e-9)
    np.testing.assert_allclose(result.sources.sum(0) + result.residual, sources.sum(0), atol=1e-9)


@pytest.mark.parametrize("cue", ["spectrum", "channels"])
def test_sources_keep_order_through_pauses_at_block_boundaries(cue):
    rng = np.random.default_rng(0)
    envelope = np.sin(np.pi * TIMES_S / 2) ** 40
    sources = (TONES if cue == "spectrum" else rng.normal(size=TONES.shape)) * envelope
    sources[0, 4 * SAMPLE_RATE : 8 * SAMPLE_RATE] = 0

    def separate_in_random_order(mixture, sample_rate):
        if cue == "spectrum":
            return rng.permutation(split_bands(mixture, sample_rate))
        return rng.permutation(np.linalg.solve(MIXING_MATRIX, mixture))

    mixture = sources.sum(axis=0) if cue == "spectrum" else MIXING_MATRIX @ sources
    result = uwsep.separate(mixture, SAMPLE_RATE, method=separate_in_random_order, block_seconds=2)
    assert_tracks_match(result.sources, sources, 0.01)


def test_function_runs_once_on_short_input_and_cannot_modify_it():
    calls, audio = [], TONES.sum(axis=0).astype(np.float32)

    def halve_in_place(mixture, sample_rate):
        calls.append((mixture.shape, sample_rate))
        mixture /= 2
        return {"half": mixture[0], "quarter": torch.from_numpy(mixture[0] / 2)}

    result = uwsep.separate(audio, SAMPLE_RATE, method=halve_in_place)
    assert calls == [((1, len(audio)), SAMPLE_RATE)]
    assert (result.names, result.sources.dtype) == (("half", "quarter"), np.float32)
    np.testing.assert_allclose(result.residual, TONES.sum(axis=0) / 4, atol=1e-6)


def test_module_runs_in_evaluation_mode_at_its_sample_rate_with_fitted_gains():
    class BandSplitter(torch.nn.Module):
        sample_rate = 2 * SAMPLE_RATE

        def __init__(self):
            super().__init__()
            self.gains = torch.nn.Parameter(torch.tensor([[-30.0], [0.01], [2.0]]))
            self.dropout = torch.nn.Dropout(0.5)

        def forward(self, mixture):
            bands = torch.from_numpy(split_bands(mixture[0].numpy(), self.sample_rate))
            return self.dropout(bands * self.gains)[None]

    module = BandSplitter()
    result = uwsep.separate(TONES.sum(axis=0), SAMPLE_RATE, model=module, block_seconds=4)
    np.testing.assert_allclose(result.sources[:, 500:-500], TONES[:, 500:-500], atol=0.03)
    assert module.training


@pytest.mark.parametrize(
    ("function", "expected_message"),
    [
        (lambda mixture, _: None, "returned None"),
        (lambda mixture, _: mixture.T, r"must return \(sources, 4500\)"),
        (lambda mixture, _: mixture * np.nan, "NaN or infinite samples at 0 s"),
        (lambda mixture, _: {"../up": mixture[0]}, "use a file name"),
        (lambda mixture, _: [mixture[0]] * (mixture.shape[1] // 2500), "set n_sources"),
        (torch.nn.Flatten(), "batch, sources, samples"),
    ],
)
def test_invalid_function_output_raises(function, expected_message):
    with pytest.raises(uwsep.InputError, match=expected_message):
        uwsep.separate(TONES[0], SAMPLE_RATE, method=function, block_seconds=2)


def test_batch_skips_unchanged_function_and_reruns_changed_one(tmp_path):
    soundfile.write(tmp_path / "sea.wav", TONES.sum(axis=0) / 4, SAMPLE_RATE, "FLOAT")

    def run_batch(gain):
        return uwsep.separate_files(
            tmp_path / "sea.wav",
            tmp_path / "out",
            method=lambda mixture, sample_rate: {
                "hum": gain * split_bands(mixture, sample_rate)[0],
                "rest": mixture[0],
            },
            stems="hum",
            show_progress=False,
        )

    assert [len(run_batch(gain).separated) for gain in (1, 1, 2)] == [1, 0, 1]
    hum, _ = soundfile.read(tmp_path / "out" / "sea" / "hum.wav")
    np.testing.assert_allclose(hum, TONES[0] / 2, atol=1e-4)


def test_batch_does_not_call_stateful_function_concurrently(tmp_path):
    state = {}

    def copy_through_shared_state(mixture, sample_rate):
        state["mixture"] = mixture
        time.sleep(0.05)
        return state["mixture"]

    for index, tone in enumerate(TONES):
        soundfile.write(tmp_path / f"{index}.wav", tone, SAMPLE_RATE, "FLOAT")
    with ThreadPoolExecutor(3) as executor:
        uwsep.separate_files(
            tmp_path, tmp_path / "out", method=copy_through_shared_state, executor=executor
        )
    for index, tone in enumerate(TONES):
        track, _ = soundfile.read(tmp_path / "out" / str(index) / "source_1.wav")
        np.testing.assert_allclose(track, tone, atol=1e-6)
