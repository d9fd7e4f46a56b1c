import itertools
import tracemalloc

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import uwsep
from uwsep.analysis.recording_info import RecordingInfo
from uwsep.audio.live_recording import LiveRecording
from uwsep.models.stems.network import StemNetwork, StemSettings
from uwsep.separation.batch.outputs import OutputOptions
from uwsep.separation.driver import separate_chunks
from uwsep.separation.live.stream_files import write_stream_outputs
from uwsep.separation.separator import BlockResult, Separator


def create_small_network(**settings):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        return StemNetwork(
            StemSettings(n_fft=6144, cells=32, widths=(8, 8, 8, 32), attention_blocks=0, **settings)
        )


def join_chunks(chunks):
    return np.concatenate([[*chunk.sources, chunk.residual] for chunk in chunks], axis=-1)


@given(
    length=st.integers(1, 2000),
    cuts=st.lists(st.integers(0, 2000)),
    block_length=st.integers(8, 300),
    context_length=st.integers(3, 40),
    extra_past_length=st.integers(20, 500),
)
def test_live_driver_matches_single_pass(length, cuts, **lengths):
    audio = np.random.default_rng(0).normal(size=(1, length))

    def filter_block(samples, offset):  # 20 samples of the past, and 3 of the future
        np.testing.assert_array_equal(samples, audio[:, offset : offset + samples.shape[1]])
        return BlockResult(np.convolve(samples[0], np.ones(24))[None, None, 3:-20])

    recording = LiveRecording("x", np.split(audio, sorted(cuts), axis=1), 8000, 1, float)
    separator = Separator(names=("only",), separate_block=filter_block, sample_rate=8000, **lengths)
    chunks = list(separate_chunks(recording, separator))
    actual = np.hstack([chunk.sources[0] for chunk in chunks])
    np.testing.assert_allclose(actual, filter_block(audio, 0).audio[0], atol=1e-12)
    np.testing.assert_array_equal(np.hstack([chunk.input_samples for chunk in chunks]), audio)


def test_stream_agrees_with_whole_recording():
    time_s = np.arange(20 * 8000) / 8000
    calls = np.sin(2 * np.pi * (500 * time_s + 60 * np.sin(3 * time_s))) * (time_s % 3 < 1)
    audio = (calls + np.random.default_rng(0).normal(size=len(time_s))).astype(np.float32)
    actual = join_chunks(uwsep.separate_stream(np.split(audio, 20), 8000))
    expected = uwsep.separate(audio, 8000).sources
    assert actual.dtype == np.float32
    np.testing.assert_allclose(actual.sum(axis=0), audio, atol=1e-5)
    assert np.sum((actual[:-1] - expected) ** 2) < 0.01 * np.sum(expected**2)


def test_result_is_independent_of_block_lengths_and_buffer_reuse():
    audio = np.random.default_rng(0).integers(-999, 999, (2, 11_000), dtype=np.int16)

    def reuse_buffer():
        yield []
        buffer = np.empty((2, 11), np.float32)
        for block in np.split(audio, 1000, axis=1):
            yield np.divide(block, 2**15, out=buffer)

    expected = join_chunks(uwsep.separate_stream([audio], 2000))
    assert expected.shape == (6, *audio.shape)
    np.testing.assert_array_equal(
        join_chunks(uwsep.separate_stream(reuse_buffer(), 2000)), expected
    )


@pytest.mark.parametrize("settings", [{}, {"temporal_context": True, "event_head": True}])
@pytest.mark.parametrize(
    ("sample_rate", "latency"), [(2000, 5), (2000, 0.25), (11_025, 2), (100_000, 1.2)]
)
def test_each_sample_is_yielded_within_the_latency(settings, sample_rate, latency):
    audio = np.random.default_rng(0).normal(size=round(2.5 * latency * sample_rate) + 1)
    yielded_count, backlogs = 0, []

    def iterate_blocks():
        for start in range(0, len(audio), length := sample_rate // 200):
            backlogs.append(start - yielded_count)
            yield audio[start : start + length]

    model = create_small_network(**settings)
    for chunk in uwsep.separate_stream(iterate_blocks(), sample_rate, latency=latency, model=model):
        yielded_count += len(chunk.residual)
    assert yielded_count == len(audio)
    assert latency / 2 < max(backlogs) / sample_rate < latency


@pytest.mark.parametrize(
    ("last_block", "error_type", "expected_message", "expected_length"),
    [
        (np.array([1, 1, np.nan]), uwsep.InputError, "NaN.*at 0.501 s", 1002),
        (np.ones((2, 5)), uwsep.InputError, r"0.500 s.*\(1, samples\)", 1000),
        (ConnectionError("reset"), ConnectionError, "reset", 1000),
        (KeyboardInterrupt("stop"), KeyboardInterrupt, "stop", 1000),
    ],
)
def test_samples_before_an_error_are_yielded(
    last_block, error_type, expected_message, expected_length
):
    def iterate_blocks():
        yield np.ones(1000)
        if isinstance(last_block, BaseException):
            raise last_block
        yield last_block

    chunks = uwsep.separate_stream(iterate_blocks(), 2000)
    assert len(next(chunks).residual) == expected_length
    with pytest.raises(error_type, match=expected_message):
        next(chunks)


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ({"blocks": "sea.wav"}, "iterable of arrays"),
        ({"blocks": np.ones((2, 100))}, "one array"),
        ({"blocks": [np.ones((100, 1))]}, r"\(samples, channels\)"),
        ({"sample_rate": 0}, "sample_rate"),
        ({"latency": 0.1}, "at least 0.25"),
        ({"latency": np.nan}, "latency"),
    ],
)
def test_invalid_argument_raises(arguments, expected_message):
    with pytest.raises(uwsep.InputError, match=expected_message):
        list(uwsep.separate_stream(**{"blocks": [], "sample_rate": 8000} | arguments))


def test_empty_stream_yields_nothing():
    assert list(uwsep.separate_stream([np.empty(0)], 8000)) == []


def test_driver_and_tables_retain_no_memory_over_a_day(tmp_path):
    sample_rate, memory_bytes = 20, []
    block = np.random.default_rng(0).normal(size=6000).astype(np.float32)

    def iterate_blocks():
        for _ in range(24):
            yield from itertools.repeat(block, 3600 * sample_rate // len(block))
            memory_bytes.append(tracemalloc.get_traced_memory()[0])

    recording = LiveRecording("day", iterate_blocks(), sample_rate, 1, np.float32)
    separator = Separator(
        names=("ship",),
        separate_block=lambda samples, _: BlockResult(samples[None] / 2),
        sample_rate=sample_rate,
        block_length=len(block),
        context_length=100,
        extra_past_length=5000,
    )
    info = RecordingInfo("day", sample_rate, 0, recording.frame_count, [0], None)
    outputs = OutputOptions(None, (), "wav", False, True, 300, True, 0.5, False, None, None)
    tracemalloc.start()
    try:
        write_stream_outputs(recording, separator, info, outputs, tmp_path, print)
    finally:
        tracemalloc.stop()
    assert recording.frame_count == 86_400 * sample_rate
    assert memory_bytes[-1] - memory_bytes[3] < 3600 * sample_rate * block.itemsize
