import io
import struct

import numpy as np
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st

import uwsep
from uwsep.audio.reading import open_recording, read_audio

SAMPLE_RATE = 16_000
NOISE = np.random.default_rng(0).normal(0, 0.05, 5 * SAMPLE_RATE)
ID3V1, ID3V2 = b"TAG" + bytes(125), b"ID3\3\0\0\0\0\1\0" + b"\xff" * 128
# Each value has the bytes that precede the audio's size field, and the field's format.
SIZE_FIELDS = {
    "WAV": (b"data", "<I"),
    "AIFF": (b"SSND", ">I"),
    "CAF": (b"data", ">Q"),
    "W64": (b"data\xf3\xac\xd3\x11\x8c\xd1\x00\xc0\x4f\x8e\xdb\x8a", "<Q"),
    "AU": (b".snd\0\0\0\x18", ">I"),
}
DECLARED_LENGTH_FORMATS = [
    *((container, "PCM_16") for container in SIZE_FIELDS),
    *(("WAV", subtype) for subtype in ("PCM_U8", "PCM_24", "FLOAT", "ULAW")),
    *(("WAV", subtype) for subtype in ("IMA_ADPCM", "MS_ADPCM")),
    ("AIFF", "IMA_ADPCM"),
    ("AIFF", "FLOAT"),
]
TRAILERS = {
    "word": b"checked",
    "text": b"Deployed at site 4, battery 3.7 V\r\n" * 3000,
    "latin1": "Température de l'eau: 12 °C".encode("latin-1"),
    "utf8": "海の音を録音しました".encode() * 9,
    "utf16": "Deployed at site 4".encode("utf-16"),
    "padded_text": b"<log serial='4'/>".ljust(512, b"\0"),
    "id3v1": ID3V1,
    "id3v2": ID3V2,
    "ape": b"APETAGEX\xd0\7\0\0" + bytes(20),
    "zeros": bytes(5000),
    "erased_flash": b"\xff" * 5000,
    "random": np.random.default_rng(0).bytes(5000),
    "short_random": np.random.default_rng(0).bytes(64),
}


def encode_audio(container, subtype=None, audio=NOISE, sample_rate=SAMPLE_RATE, **options):
    file = io.BytesIO()
    soundfile.write(file, audio, sample_rate, subtype, format=container, **options)
    return file.getvalue()


@pytest.fixture(scope="module")
def decode(tmp_path_factory):
    path = tmp_path_factory.mktemp("containers") / "recording"

    def decode_content(content):
        path.write_bytes(content)
        return read_audio(path)[0][0]

    return decode_content


def decode_with_libsndfile(content):
    with soundfile.SoundFile(io.BytesIO(content)) as file:
        return file.read(file.frames, "float32")


def set_declared_size(content, container, size):
    marker, field_format = SIZE_FIELDS[container]
    patched = bytearray(content)
    struct.pack_into(field_format, patched, content.index(marker) + len(marker), size)
    return bytes(patched)


@pytest.mark.parametrize(("container", "subtype"), DECLARED_LENGTH_FORMATS)
def test_read_audio_recovers_stale_length(decode, container, subtype):
    content = encode_audio(container, subtype)
    expected = decode_with_libsndfile(content)
    for size in (0, 4096, 2**32 - 1):
        stale_content = set_declared_size(content, container, size)
        np.testing.assert_array_equal(decode(stale_content), expected, f"{size=}")
        np.testing.assert_array_equal(decode(stale_content + ID3V1), expected, f"{size=}")


@pytest.mark.parametrize(("container", "subtype"), DECLARED_LENGTH_FORMATS)
def test_read_audio_recovers_header_of_earlier_flush(decode, container, subtype):
    content, flushed = (
        encode_audio(container, subtype),
        encode_audio(container, subtype, NOISE[:8000]),
    )
    header_bytes = content.index(SIZE_FIELDS[container][0]) + len(SIZE_FIELDS[container][0]) + 8
    if container == "WAV":
        header_bytes -= 4
    actual = decode(flushed[:header_bytes] + content[header_bytes:])
    np.testing.assert_array_equal(actual, decode_with_libsndfile(content))


@pytest.mark.parametrize(
    ("container", "subtype"),
    [*DECLARED_LENGTH_FORMATS, *((name, None) for name in ("RF64", "FLAC", "OGG", "MP3"))],
)
def test_read_audio_ignores_appended_bytes(decode, container, subtype):
    content = encode_audio(container, subtype, NOISE[:20_001])
    expected = decode_with_libsndfile(content)
    for name, trailer in TRAILERS.items():
        np.testing.assert_allclose(decode(content + trailer), expected, atol=1e-6, err_msg=name)


@settings(derandomize=True, max_examples=150, deadline=None)
@given(
    st.sampled_from(["PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE"]),
    st.lists(st.floats(-75, -12), min_size=2, max_size=2),
    st.floats(-0.01, 0.01),
    st.integers(0, 3000),
)
def test_read_audio_recovers_stale_length_at_any_level(decode, subtype, levels_db, offset, count):
    gains = np.where(np.arange(4000) < count, *10 ** (np.array(levels_db) / 20))
    content = encode_audio("WAV", subtype, offset + 20 * NOISE[:4000] * gains)
    sample_bytes = (len(content) - content.index(b"data") - 8) // 4000
    assert len(decode(set_declared_size(content, "WAV", count * sample_bytes))) == 4000


@pytest.mark.parametrize("subtype", ["PCM_16", "PCM_24", "FLOAT"])
@pytest.mark.parametrize("container", ["WAV", "CAF"])
def test_read_audio_ignores_appended_binary_data(decode, container, subtype):
    np.save(array_file := io.BytesIO(), NOISE[:500])
    entries = (struct.pack("<4sIff", b"GPS1", 1_700_000_000 + n, n / 7, 3.7) for n in range(200))
    trailers = [array_file.getvalue(), b"".join(entries), b"\xde\xad\xbe\xef" * 300]
    trailers.append(bytes(range(256)) * 8)
    content = encode_audio(container, subtype, NOISE[:20_000])
    assert [len(decode(content + trailer)) for trailer in trailers] == [20_000] * 4


@pytest.mark.parametrize("subtype", ["PCM_16", "PCM_24", "FLOAT"])
def test_read_audio_recovers_loud_onset_at_stale_length(decode, subtype):
    burst = NOISE[:4000]
    for name, onset in {
        "noise": 5 * burst,
        "clipped": (40 * burst).clip(-1, 1),
        "12_bit": np.round(2048 * 4 * burst) / 2048,
        "digital_gain": np.round(150 * 4 * burst) / 150,
        "tone": 0.5 * np.sin(2 * np.pi * np.arange(4000) / 16),
        "silence": np.append(np.zeros(1000), burst),
    }.items():
        step_count = 150 if name == "digital_gain" else 2048
        audio = np.append(np.round(step_count * 0.1 * burst) / step_count, onset)
        content = encode_audio("WAV", subtype, audio)
        sample_bytes = (len(content) - content.index(b"data") - 8) // len(audio)
        actual = decode(set_declared_size(content, "WAV", 4000 * sample_bytes))
        assert len(actual) == len(audio), name


def test_read_audio_recovers_stale_flac_length(decode):
    content = encode_audio("FLAC")
    actual = decode(content[:22] + (8192).to_bytes(4) + content[26:])
    np.testing.assert_array_equal(actual, decode_with_libsndfile(content))


def test_open_recording_reads_wav_beyond_4_gib(tmp_path):
    content = encode_audio("WAV")
    with (path := tmp_path / "sparse.wav").open("wb") as file:
        file.write(content + content[44:])
        file.seek(44 + 2**32)
        file.write(content[44:])
    with open_recording(path) as recording:
        np.testing.assert_array_equal(recording.read(2**31)[0], decode_with_libsndfile(content))


@pytest.mark.parametrize("sample_rate", [8000, 22_050, 44_100])
def test_read_audio_decodes_vbr_mp3_without_xing_header(decode, sample_rate):
    audio = 0.1 * np.sin(0.07 * np.arange(len(NOISE))) + 4 * NOISE * (np.arange(len(NOISE)) < 8000)
    content = encode_audio(
        "MP3", None, audio, sample_rate, bitrate_mode="VARIABLE", compression_level=0
    )
    actual = decode(content[content.index(content[:2], content.index(b"LAME") + 36) :])
    encoder_delay = 1105  # which only the Xing header declares
    assert 0 <= len(actual) - encoder_delay - len(audio) < 1152
    expected = decode_with_libsndfile(content)
    np.testing.assert_allclose(actual[encoder_delay:][: len(audio)], expected, atol=1e-6)


@pytest.mark.parametrize(
    ("container", "subtype", "separator"),
    [
        ("MP3", None, b""),
        ("MP3", None, ID3V1 + ID3V2),
        ("OGG", "VORBIS", b""),
        ("OGG", "OPUS", b""),
        *((container, None, b"") for container in ("FLAC", "RF64", *SIZE_FIELDS)),
    ],
    ids=lambda value: len(value) if isinstance(value, bytes) else value,
)
def test_open_recording_reads_every_concatenated_stream(tmp_path, container, subtype, separator):
    parts = [encode_audio(container, subtype, audio) for audio in np.split(NOISE, [30_001, 31_000])]
    expected = np.concatenate([decode_with_libsndfile(part) for part in parts])
    (path := tmp_path / "joined").write_bytes(separator.join(parts))
    with open_recording(path) as recording:
        np.testing.assert_allclose(recording.read()[0], expected, atol=1e-6)
        actual = recording.read(29_000, 32_000)[0]
        np.testing.assert_allclose(actual, expected[29_000:32_000], atol=1e-6)


@pytest.mark.parametrize("container", ["MP3", "OGG", "WAV"])
def test_read_audio_rejects_concatenated_sample_rates(decode, container):
    with pytest.raises(uwsep.InputError, match=r"changes from 16000 Hz .* to 32000 Hz"):
        decode(encode_audio(container) + encode_audio(container, sample_rate=32_000))


@pytest.mark.parametrize("container", ["MP3", "OGG", "FLAC"])
@pytest.mark.parametrize("replacement", [b"", bytes(2000), TRAILERS["random"][:2000]], ids=len)
def test_read_audio_rejects_damage_before_more_audio(decode, container, replacement):
    content = encode_audio(container)
    offset = len(content) * 2 // 3
    with pytest.raises(uwsep.InputError, match="is damaged"):
        decode(content[:offset] + replacement + content[offset + 2000 :])


def test_read_audio_names_unsupported_flac_bit_depth(decode):
    content = bytearray(encode_audio("FLAC"))
    content[20] |= 1
    with pytest.raises(uwsep.InputError, match="32-bit FLAC"):
        decode(content)


@pytest.mark.parametrize(
    ("name", "expected_message"),
    [("1234.230304101500.DWV", "click snippets"), ("20230304_101500T.WAV", "triggered")],
)
def test_read_audio_rejects_discontinuous_recorder_files(tmp_path, name, expected_message):
    (tmp_path / name).write_bytes(encode_audio("WAV"))
    with pytest.raises(uwsep.InputError, match=expected_message):
        read_audio(tmp_path / name)
