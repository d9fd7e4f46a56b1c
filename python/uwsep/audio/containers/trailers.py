"""Classifying the bytes after a file's declared audio: more audio, or something appended."""

import re

import numpy as np

from uwsep.audio.containers.stream import FileBytes

_PROBE_BYTES = 1 << 16
_TAG = rb"ID3[\2-\4]\0|APETAGEX|LYRICSBEGIN|LIST....INFO|guan....GUANO"
_FINAL_TAG = re.compile(_TAG + rb"|TAG.{125}\Z", re.DOTALL)
# These are metadata even if they are truncated. The escapes are UTF-16 text, JPEG, PNG and ZIP.
_APPENDED_SIGNATURE = re.compile(
    rb"\0?(?:" + _TAG + rb"|LIST|guan|wamd|iXML|bext|cue |id3 |ID3 |TAG.{125}\Z|TAG\+|%PDF"
    rb"|\xff\xfe(?:[\t-~]\0){4}|\xfe\xff(?:\0[\t-~]){4}|\xff\xd8\xff[\xe0\xe1]..[JE]|\x89PNG"
    rb"|PK\x03\x04)",
    re.DOTALL,
)
_CONTROL_BYTE = re.compile(rb"[\0-\x08\x0e-\x19\x1c-\x1f\xff]")


def skip_id3v2_tags(data: FileBytes, offset: int) -> int:
    """Return the offset after any ID3v2 tags at `offset`."""
    while len(header := data.read(offset, 10)) == 10 and header[:3] == b"ID3":
        offset += 10 + sum(byte << 7 * index for index, byte in enumerate(header[:5:-1]))
        offset += 10 * bool(header[5] & 0x10)  # a footer
    return offset


def is_trailing_audio(data: FileBytes, audio_start: int, declared_stop: int) -> bool:
    """Return whether the audio continues after `declared_stop`.

    A header that a recorder updated periodically before it lost power is as consistent as that of
    a complete file, so only the content can decide. Tags are not audio. Nor are text, compressed
    data and padding, unless the declared audio resembles them too.
    """
    trailer = data.read(declared_stop, _PROBE_BYTES)
    if len(trailer) < 2 or _APPENDED_SIGNATURE.match(trailer):
        return False
    reference_start = max(audio_start, declared_stop - _PROBE_BYTES)
    if not (reference := data.read(reference_start, declared_stop - reference_start)):
        return True
    if (fill := trailer[-1:]) in (b"\0", b"\xff") and reference.strip(fill):
        offsets = range(declared_stop + 1, data.size, _PROBE_BYTES)  # after any chunk padding
        blocks = (data.read(offset, _PROBE_BYTES) for offset in offsets)
        if all(block == fill * len(block) for block in blocks):
            return False
    return not any(test(trailer) and not test(reference) for test in (_is_text, _is_incompressible))


def find_audio_stop(data: FileBytes, start: int) -> int:
    """Return where audio of unknown length from `start` ends: at a final tag, or the file's end."""
    probe_start = max(start, data.size - _PROBE_BYTES)
    match = _FINAL_TAG.search(data.read(probe_start, _PROBE_BYTES))
    return probe_start + match.start() if match else data.size


def _is_text(content: bytes) -> bool:
    text = content.strip(b"\0")
    # Quiet 8-bit audio has no control bytes either, but it has no whitespace and is not ASCII.
    is_plausible = text.isascii() or b" " in text or b"\n" in text or _is_utf8(text)
    return len(text) > len(content) // 1000 and is_plausible and not _CONTROL_BYTE.search(text)


def _is_utf8(content: bytes) -> bool:
    return "\ufffd" not in content.decode(errors="replace")[:-1]


def _is_incompressible(content: bytes) -> bool:
    """Return whether the bytes are uniformly distributed, which the high bytes of audio are not."""
    values = np.frombuffer(content, np.uint8)
    for lane in (values[offset::stride] for stride in (3, 4) for offset in range(stride)):
        counts = np.bincount(lane)
        expected_pair_count = len(lane) * (len(lane) - 1) / 2 / 256
        limit = 1.2 * expected_pair_count + 4 * expected_pair_count**0.5 + 2
        if (counts * (counts - 1)).sum() / 2 > limit:
            return False
    return True
