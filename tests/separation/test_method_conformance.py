"""Checks that every entry of `METHODS` implements `SeparationMethod`."""

import inspect
import json
from pathlib import Path

import numpy as np
import pytest

import uwsep
from uwsep.audio.reading import read_audio
from uwsep.audio.recording import ArrayRecording
from uwsep.separation.driver import separate_chunks
from uwsep.separation.method_selection import load_method, resolve_method
from uwsep.separation.separator import SeparationMethod
from uwsep.separation.table import METHODS

FIXTURE_DIRECTORY = Path(__file__).parents[1] / "compatibility" / "format_1"
INPUT_PATH = FIXTURE_DIRECTORY / "inputs" / "site_20240102_030405.wav"
ARRAY_METHODS = [name for name in METHODS if name not in ("stems", "deep-clustering", "waveform")]
DEFAULT_OPTIONS = {"n_sources": 2}
METHOD_OPTIONS = {
    "stems": {},
    "post-nonlinear": {"water": uwsep.BubblyWater(), "distances": [100, 120], "full_scale_db": 150},
    "waveform": {"model": FIXTURE_DIRECTORY / "runs" / "filter"},
}
MAX_RESIDUAL_ENERGY_FRACTION = 0.25


@pytest.mark.parametrize("name", METHODS)
def test_method_implements_protocol(name):
    method = load_method(name)
    assert isinstance(method, SeparationMethod)
    recording, *options = inspect.signature(method.create_separator).parameters.values()
    assert recording.name == "recording"
    assert all(option.kind is option.KEYWORD_ONLY for option in options)
    if method.DEFAULT_MODEL is not None:
        assert "model" in [option.name for option in options]


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", METHODS)
def test_separator_matches_track_layout(name):
    audio, sample_rate = read_audio(INPUT_PATH)
    recording = ArrayRecording(audio, sample_rate)
    _, options = resolve_method(len(audio), name, METHOD_OPTIONS.get(name, DEFAULT_OPTIONS))
    method = load_method(name)
    layout = method.get_track_layout(options, len(audio))
    separator = method.create_separator(recording, **options)
    chunks = list(separate_chunks(recording, separator))

    assert (separator.names, separator.is_multichannel, False) == layout
    sources = np.concatenate([chunk.sources for chunk in chunks], axis=-1)
    channel_count = len(audio) if layout.is_multichannel else 1
    assert sources.shape == (len(layout.names), channel_count, audio.shape[1])
    assert sources.dtype == audio.dtype
    assert sources.any()
    assert separator.reference_channel == separator.details.get("reference_channel", 0)
    assert separator.crossfade_length <= separator.context_length
    json.dumps(separator.details, allow_nan=False)
    if separator.transform is not None:
        assert separator.block_length % separator.transform.hop == 0
        assert separator.context_length % separator.transform.hop == 0
    if separator.has_residual:
        residual = np.concatenate([chunk.residual for chunk in chunks], axis=-1)
        input_energy = np.square(audio[:channel_count]).sum()
        assert np.square(residual).sum() < MAX_RESIDUAL_ENERGY_FRACTION * input_energy


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", ARRAY_METHODS)
def test_separator_reference_channel_matches_details_with_dead_channel(name):
    audio, sample_rate = read_audio(INPUT_PATH)
    recording = ArrayRecording(np.pad(audio, [(1, 0), (0, 0)]), sample_rate)
    options = METHOD_OPTIONS.get(name, DEFAULT_OPTIONS)
    if "distances" in options:
        options = options | {"distances": 100}
    separator = load_method(name).create_separator(recording, **options)
    assert separator.reference_channel == separator.details["reference_channel"] == 1
