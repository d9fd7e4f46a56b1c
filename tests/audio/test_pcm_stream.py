import io
import os
import shutil
import struct
import subprocess
import threading
import time

import numpy as np
import pytest
import soundfile

from uwsep.audio.pcm_stream import PcmStream, validate_raw_format
from uwsep.audio.pipe_reader import PipeReader
from uwsep.audio.writing import open_audio_writer
from uwsep.support.errors import InputError

SAMPLES = np.random.default_rng(0).integers(-(2**15), 2**15, (1001, 3), dtype="<i2")


def encode_wav(samples=SAMPLES, sample_rate=8000, **options):
    file = io.BytesIO()
    soundfile.write(file, samples, sample_rate, **{"format": "WAV"} | options)
    return file.getvalue()


def decode_pipe(data, *raw_options):
    """Return `(samples, channels)`. The writes end within frames and within header fields."""
    read_descriptor, write_descriptor = os.pipe()

    def write_data():
        for start in range(0, len(data), 37):
            os.write(write_descriptor, data[start : start + 37])
        os.close(write_descriptor)

    (thread := threading.Thread(target=write_data)).start()
    reader = PipeReader(read_descriptor, threading.Event())
    try:
        raw_format = validate_raw_format(*raw_options) if raw_options else None
        stream = PcmStream(reader, raw_format)
        return np.hstack(list(stream.iterate_blocks())).T
    finally:
        reader.skip_bytes(len(data) + 1)  # Its thread must end before the descriptor is reused.
        thread.join()
        os.close(read_descriptor)


@pytest.mark.parametrize("container", ["WAV", "WAVEX", "RF64"])
@pytest.mark.parametrize("subtype", ["PCM_U8", "PCM_16", "PCM_24", "PCM_32", "DOUBLE", "ULAW"])
def test_concatenated_wav_files_decode_as_the_files_do(container, subtype):
    data = encode_wav(format=container, subtype=subtype)
    actual = decode_pipe(2 * data)
    expected, _ = soundfile.read(io.BytesIO(data), dtype=actual.dtype.name)
    np.testing.assert_array_equal(actual, np.vstack([expected, expected]))


@pytest.mark.parametrize("data_size", [0, 100, 600, 0x7FFFF000, 0x80000000, 0xFFFFFFFF])
def test_placeholder_size_does_not_end_the_stream(data_size):
    data = bytearray(encode_wav())
    struct.pack_into("<I", data, 4, min(data_size + 36, 0xFFFFFFFF))
    struct.pack_into("<I", data, 40, data_size)
    np.testing.assert_array_equal(decode_pipe(data + b"\1"), SAMPLES / 2**15)


def test_trailing_metadata_is_not_decoded_as_audio():
    data = bytearray(encode_wav() + b"guan" + struct.pack("<I", 100) + 100 * b"x")
    struct.pack_into("<I", data, 4, len(data) - 8)
    np.testing.assert_array_equal(decode_pipe(data), SAMPLES / 2**15)


@pytest.mark.parametrize(
    "command",
    [
        "sox -t raw -r 8000 -c 3 -e signed -b 16 - -b 24 -t wav -",
        "ffmpeg -f s16le -ar 8000 -ac 3 -i - -c:a pcm_f32le -f wav -",
        "ffmpeg -f s16le -ar 8000 -ac 3 -i - -rf64 always -f wav -",
    ],
)
def test_converter_output_decodes_exactly(command):
    if not shutil.which((arguments := command.split())[0]):
        pytest.skip(f"{arguments[0]} is not installed")
    process = subprocess.run(arguments, input=SAMPLES.tobytes(), capture_output=True, check=True)
    np.testing.assert_array_equal(decode_pipe(process.stdout), SAMPLES / 2**15)


@pytest.mark.parametrize(
    ("encoding", "samples"),
    [("s16le", SAMPLES), ("S16BE", SAMPLES.astype(">i2")), ("f32le", SAMPLES / np.float32(2**15))],
)
def test_raw_pcm_decodes_exactly(encoding, samples):
    np.testing.assert_array_equal(
        decode_pipe(samples.tobytes(), 8000, 3, encoding), SAMPLES / 2**15
    )


@pytest.mark.parametrize(
    ("data", "raw_options", "expected_message"),
    [
        (b"", (), "before any audio"),
        (SAMPLES.tobytes(), (), "no WAV header.*--sample-rate"),
        (SAMPLES.tobytes(), (8000, None, "s16le"), "needs all of"),
        (SAMPLES.tobytes(), (8000, 0, "s16le"), "channel_count"),
        (SAMPLES.tobytes(), (8000, 1, "mp3"), "encoding must be one of"),
        (encode_wav()[:30], (), "incomplete WAV header"),
        (encode_wav(), (16_000, 3, "s16le"), "8000 Hz, not 3-channel s16le at 16000 Hz"),
        (encode_wav(format="FLAC"), (8000, 3, "s16le"), "neither WAV nor raw"),
        (encode_wav(SAMPLES[:, 0], subtype="MS_ADPCM"), (), "MS_ADPCM"),
        (encode_wav() + encode_wav(sample_rate=4000), (), "changes from.*4000 Hz"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_stream_raises(data, raw_options, expected_message):
    with pytest.raises(InputError, match=expected_message):
        decode_pipe(data, *raw_options)


def test_reader_buffers_a_bounded_backlog(tmp_path):
    (path := tmp_path / "zeros").write_bytes(bytes(1 << 23))
    with path.open("rb") as file:
        reader = PipeReader(file.fileno(), stop_event := threading.Event())
        reader.peek_bytes(reader.max_buffered_bytes)
        time.sleep(0.1)
        stop_event.set()
        assert len(reader.read_bytes(1 << 23)) < 1.1 * reader.max_buffered_bytes


def test_wav_of_unknown_length_is_valid_after_each_block(tmp_path):
    path, samples = tmp_path / "track.wav", SAMPLES.astype(np.float32)
    with open_audio_writer(path, path, 8000, 3, None, np.float32) as write_block:
        for block_count in (1, 2):
            write_block(samples.T)
            data = path.read_bytes()
            assert struct.unpack_from("<4sI", data) == (b"RIFF", len(data) - 8)
            assert data.partition(b"data")[2][:4] == struct.pack("<I", block_count * samples.nbytes)
    np.testing.assert_array_equal(soundfile.read(path)[0], np.vstack([samples, samples]))
