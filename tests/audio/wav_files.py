"""Builders of WAV files with recorder metadata."""

import struct

import numpy as np


def append_chunk(path, chunk_id, content):
    body = path.read_bytes()[8:]
    body += bytes(len(body) % 2) + chunk_id + struct.pack("<I", len(content)) + content
    path.write_bytes(b"RIFF" + struct.pack("<I", len(body)) + body)


def write_xwav(path, raw_files, sample_rate, version=1):
    """Write a 16-bit HARP file from pairs of a start time and `(channels, samples)`."""
    channel_count = len(raw_files[0][1])
    channel_fields = bytes(4 * channel_count * (version in (2, ord("2"))))
    harp = struct.pack("<B35xH18x", version, len(raw_files)) + channel_fields
    data_offset = 52 + len(harp) + len(raw_files) * (32 + len(channel_fields))
    data = b""
    for time, audio in raw_files:
        samples = np.round(audio.T * 32768).astype("<i2").tobytes()
        timestamp = time.year - 2000, *time.timetuple()[1:6], time.microsecond // 1000
        extent = data_offset + len(data), len(samples), 0
        harp += struct.pack("<6BH4IB7x", *timestamp, *extent, sample_rate, 1) + channel_fields
        data += samples
    frame_bytes = 2 * channel_count
    audio_format = 1, channel_count, sample_rate, frame_bytes * sample_rate, frame_bytes, 16
    path.write_bytes(b"RIFF\4\0\0\0WAVE")
    append_chunk(path, b"fmt ", struct.pack("<HHIIHH", *audio_format))
    append_chunk(path, b"harp", harp)
    append_chunk(path, b"data", data)
    return path
