import struct

import numpy as np
import pytest
import soundfile

import uwsep
from uwsep.audio.reading import open_recording, read_audio, read_first_channel
from uwsep.audio.recording import ArrayRecording
from uwsep.audio.resampling import resample_audio

SAMPLE_RATE = 16_000
TONES = 0.4 * np.sin(np.outer([0.05, 0.11], np.arange(5 * SAMPLE_RATE)))


def write_file(path, audio=TONES, sample_rate=SAMPLE_RATE, **format_options):
    with path.open("wb") as file:
        soundfile.write(file, audio.T, sample_rate, **{"format": "WAV"} | format_options)
    return path


def patch_bytes(path, marker, offset, value):
    content = bytearray(path.read_bytes())
    index = content.index(marker) + offset
    content[index : index + len(value)] = value
    path.write_bytes(content)


@pytest.mark.parametrize(
    ("container", "subtype", "tolerance"),
    [
        ("WAV", "PCM_U8", 1e-2),
        ("WAV", "PCM_16", 1e-4),
        ("WAVEX", "PCM_24", 1e-6),
        ("WAV", "PCM_32", 1e-7),
        ("WAV", "DOUBLE", 0),
        ("RF64", "FLOAT", 1e-7),
        ("W64", "PCM_24", 1e-6),
        ("FLAC", "PCM_24", 1e-6),
        ("AIFF", "PCM_16", 1e-4),
        ("OGG", "VORBIS", 0.1),
        ("MP3", "MPEG_LAYER_III", 0.1),
    ],
)
def test_read_audio_detects_format_from_content(tmp_path, container, subtype, tolerance):
    path = write_file(tmp_path / "海 の 音.RAW", format=container, subtype=subtype)
    audio, sample_rate = read_audio(path)
    assert (audio.shape, sample_rate) == (TONES.shape, SAMPLE_RATE)
    assert np.abs(audio - TONES)[:, 500:-500].max() <= tolerance
    with open_recording(path) as recording:
        np.testing.assert_allclose(np.hstack(list(recording.iterate_blocks(999))), audio, atol=1e-6)
        np.testing.assert_allclose(
            recording.read(30_000, 31_000), audio[:, 30_000:31_000], atol=1e-6
        )


@pytest.mark.parametrize(("sample_rate", "channel_count"), [(250, 1), (576_000, 64)])
def test_read_audio_supports_extreme_sample_rates_and_channel_counts(
    tmp_path, sample_rate, channel_count
):
    audio, actual_rate = read_audio(
        write_file(tmp_path / "x.wav", np.zeros((channel_count, 100)), sample_rate)
    )
    assert (audio.shape, actual_rate) == ((channel_count, 100), sample_rate)


@pytest.mark.parametrize("subtype", ["PCM_16", "PCM_24", "FLOAT"])
@pytest.mark.parametrize("declared_size", [0, 2400, 0xFFFFFFFF])
@pytest.mark.parametrize("patch_riff_size", [False, True])
def test_read_audio_recovers_wav_with_stale_header(
    tmp_path, subtype, declared_size, patch_riff_size
):
    expected, _ = read_audio(path := write_file(tmp_path / "x.wav", subtype=subtype))
    patch_bytes(path, b"data", 4, struct.pack("<I", declared_size))
    if patch_riff_size:
        patch_bytes(
            path,
            b"RIFF",
            4,
            struct.pack("<I", min(declared_size + 36, 0xFFFFFFFF) * bool(declared_size)),
        )
    np.testing.assert_array_equal(read_audio(path)[0], expected)


def test_read_audio_recovers_rf64_with_stale_header(tmp_path):
    expected, _ = read_audio(path := write_file(tmp_path / "x.wav", format="RF64"))
    patch_bytes(path, b"ds64", 16, bytes(16))
    np.testing.assert_array_equal(read_audio(path)[0], expected)


@pytest.mark.parametrize(
    "trailer",
    [
        b"guan\x05\0\0\0GUANO\0",
        b"LIST\4\0\0\0INFO",
        b"TAG" + bytes(125),
        b"LIST\xff\0\0\0INFOcut",
        b"ID3\4" + bytes(80_000),
    ],
    ids=len,
)
def test_read_audio_ignores_trailing_metadata(tmp_path, trailer):
    path = write_file(tmp_path / "x.wav")
    path.write_bytes(path.read_bytes() + trailer)
    assert read_audio(path)[0].shape == TONES.shape


def test_read_audio_recovers_unfinalised_flac(tmp_path):
    expected, _ = read_audio(path := write_file(tmp_path / "x.flac", format="FLAC"))
    patch_bytes(path, b"fLaC", 22, bytes(20))  # the length, and the checksum
    assert soundfile.info(path).frames > 2**60
    np.testing.assert_array_equal(read_audio(path)[0], expected)


@pytest.mark.parametrize("container", ["MP3", "FLAC", "WAV", "OGG"])
def test_read_audio_returns_available_frames_of_truncated_file(tmp_path, container):
    noise = np.random.default_rng(0).normal(0, 0.1, TONES.shape)
    full_audio, _ = read_audio(path := write_file(tmp_path / "x", noise, format=container))
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 6 // 10])
    audio, _ = read_audio(path)
    assert 0.4 < audio.shape[1] / full_audio.shape[1] < 0.62
    np.testing.assert_allclose(audio, full_audio[:, : audio.shape[1]], atol=1e-6)


def test_read_audio_raises_on_corrupt_flac(tmp_path):
    noise = np.random.default_rng(0).normal(0, 0.1, (1, 40 * SAMPLE_RATE))
    patch_bytes(
        path := write_file(tmp_path / "x.flac", noise, format="FLAC"),
        b"fLaC",
        300_000,
        bytes(20_000),
    )
    with pytest.raises(uwsep.InputError, match=r"x\.flac is damaged"):
        read_audio(path)


def test_open_recording_stacks_one_file_per_hydrophone(tmp_path):
    first_path = write_file(tmp_path / "1.wav", TONES[:1], subtype="DOUBLE")
    second_path = write_file(tmp_path / "2.wav", TONES[1:, :-7], subtype="DOUBLE")
    with open_recording([first_path, second_path]) as recording:
        np.testing.assert_array_equal(recording.read()[:, :-7], TONES[:, :-7])
        assert (recording.frame_count, recording.read()[1, -7:].any()) == (TONES.shape[1], False)
    with pytest.raises(uwsep.InputError, match="same sample rate"):
        open_recording([first_path, write_file(tmp_path / "3.wav", TONES[:1], 8000)])
    with pytest.raises(uwsep.InputError, match="differ in length"):
        open_recording([first_path, write_file(tmp_path / "4.wav", TONES[:1, :SAMPLE_RATE])])


@pytest.mark.parametrize(
    ("create_file", "expected_message"),
    [
        (lambda path: None, "is missing"),
        (lambda path: path.write_bytes(b""), "can't be read as audio"),
        (lambda path: path.write_text("battery 3.7 V\n" * 99), "can't be read as audio"),
        (lambda path: write_file(path, TONES[:, :0]), "has no samples"),
        (lambda path: write_file(path, TONES * np.nan, subtype="FLOAT"), "contains NaN"),
        (
            lambda path: patch_bytes(write_file(path), b"fmt ", 12, struct.pack("<I", 2**31)),
            "4,000,000 Hz",
        ),
        (
            lambda path: patch_bytes(write_file(path), b"fmt ", 10, struct.pack("<H", 60_000)),
            "limit of 256",
        ),
    ],
)
def test_read_audio_error_names_file_and_cause(tmp_path, create_file, expected_message):
    create_file(tmp_path / "bad.wav")
    with pytest.raises(uwsep.InputError, match=rf"bad\.wav.*{expected_message}"):
        read_audio(tmp_path / "bad.wav")


@pytest.mark.parametrize(
    ("pattern", "shape"),
    [
        ("call-examples.wav", (2, 1_321_913)),
        ("pibuoy-*.flac", (1, 6_018_048)),
        ("channelA_*.wav", (1, 1_443_840)),
        ("train6.aiff", (1, 4000)),
        ("STClip*.wav", (1, 25_001)),
    ],
)
def test_read_audio_decodes_field_recorder_files(field_data, pattern, shape):
    [path] = (field_data / "formats").glob(pattern)
    assert read_audio(path)[0].shape == shape


@pytest.mark.parametrize("remove_dc", [False, True])
def test_read_first_channel_removes_dc_before_resampling(remove_dc):
    recording = ArrayRecording(TONES + 1, SAMPLE_RATE)
    samples = (TONES + 1)[0, 100:900].astype(np.float32)
    expected = resample_audio(samples - remove_dc * samples.mean(), SAMPLE_RATE, 8000)
    actual = read_first_channel(recording, 8000, 100, 900, remove_dc=remove_dc)
    np.testing.assert_array_equal(actual, expected, strict=True)


def test_read_audio_recounts_frames_of_modified_file(tmp_path):
    for frame_count in (SAMPLE_RATE, 2 * SAMPLE_RATE):
        path = write_file(tmp_path / "x.ogg", TONES[:, :frame_count], format="OGG")
        assert read_audio(path)[0].shape == (2, frame_count)
