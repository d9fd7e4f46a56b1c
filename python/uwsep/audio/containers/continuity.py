"""Deciding from decoded samples whether the bytes after a declared length continue the audio."""

from pathlib import Path

import numpy as np
import soundfile

from uwsep.audio.containers.stream import Stream, StreamFile

_PROBE_SAMPLES = 1 << 15
_ONSET_FRAMES = 256
_LINEAR_SUBTYPES = ("PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE")
_MAX_FLOAT_GROWTH = 1e6  # Arbitrary bytes decode to floats of any exponent.
_MIN_LOUD_AMPLITUDE = 1 / 8
_MAX_COLLISION_PROBABILITY = 1e-3  # 16-bit noise above `_MIN_LOUD_AMPLITUDE` has about 1e-4
_MAX_STEP_RMS = 0.6  # Uniform values have 0.82, and white noise this large would be clipped.
_MAX_FILL_PATTERN_SAMPLES = 4


def is_binary_trailer(path: Path, declared_stream: Stream, extended_stream: Stream) -> bool:
    """Return whether the samples that `extended_stream` adds are binary data, and not audio.

    Discarding audio is the worse error, so two independent signs are required: a discontinuity
    at the declared length, and a distribution of values that sound doesn't have.
    """
    try:
        before, after = _decode_boundary(path, declared_stream, extended_stream)
    except soundfile.LibsndfileError:
        return False  # The decoder reports the error.
    if min(len(before), len(after)) < 2:
        return False
    if np.abs(after).max() > _MAX_FLOAT_GROWTH * max(np.abs(before).max(), 1):
        return True
    return (
        _is_discontinuous(before, after[:_ONSET_FRAMES])
        and _has_binary_values(before, after)
        and not _is_sinusoid(after[:, 0])
    )


def _decode_boundary(
    path: Path, declared_stream: Stream, extended_stream: Stream
) -> tuple[np.ndarray, np.ndarray]:
    """Return the frames on each side of the declared length: none for a companded encoding."""
    with StreamFile(path, declared_stream) as file, soundfile.SoundFile(file) as sound_file:
        boundary = sound_file.frames
    with StreamFile(path, extended_stream) as file, soundfile.SoundFile(file) as sound_file:
        if sound_file.subtype not in _LINEAR_SUBTYPES:
            return np.empty(0), np.empty(0)
        probe_frames = _PROBE_SAMPLES // sound_file.channels
        start = sound_file.seek(max(boundary - probe_frames, 0))
        frames = sound_file.read(boundary - start + probe_frames, always_2d=True)
    frames = np.nan_to_num(frames, posinf=0, neginf=0)
    return frames[: boundary - start], frames[boundary - start :]


def _is_discontinuous(before: np.ndarray, onset: np.ndarray) -> bool:
    """Return whether `onset` has much larger steps than `before`, or far fewer distinct values."""
    max_step_before, max_step_after = (
        np.abs(np.diff(frames, axis=0)).max() for frames in (before, onset)
    )
    distinct_before, distinct_after = (len(np.unique(x)) for x in (before[-len(onset) :], onset))
    return bool(max_step_after > 2 * max_step_before) or 3 * distinct_after < distinct_before


def _has_binary_values(before: np.ndarray, after: np.ndarray) -> bool:
    """Return whether `after` is loud and either repeats exact values, or is uniformly random."""
    before_values, values = (np.floor(2**15 * x.clip(-1, 1)).astype(int) for x in (before, after))
    is_loud = np.abs(values - np.median(before_values)) > 2**15 * _MIN_LOUD_AMPLITUDE
    if is_loud.mean() > 0.25 and len(np.unique(values)) <= _MAX_FILL_PATTERN_SAMPLES:
        return True
    if np.abs(after - np.median(before)).max() < 4 * _MIN_LOUD_AMPLITUDE:
        return False  # In so narrow a range of loud values, repeats occur by chance.
    # Clipping repeats the extreme values, and digital gain leaves gaps between all values.
    is_unclipped = (values < 0.98 * values.max()) & (values > 0.98 * values.min())
    if is_unclipped.mean() > 0.95 and np.diff(after, axis=0).std() > _MAX_STEP_RMS:
        return True
    quantum = np.quantile(
        np.diff(np.unique(np.append(before_values, values)), prepend=-(2**16)), 0.1
    )
    counts = np.unique_counts(values[is_loud & is_unclipped]).counts
    collision_count = (counts * (counts - 1)).sum() / 2
    pair_count = counts.sum() * (counts.sum() - 1) / 2
    return bool(collision_count > _MAX_COLLISION_PROBABILITY * quantum * pair_count + 8)


def _is_sinusoid(samples: np.ndarray) -> bool:
    """Return whether `samples` are a generated tone, which repeats exact values too."""
    if len(np.unique(samples)) <= _MAX_FILL_PATTERN_SAMPLES:
        return False
    # x[n - 1] + x[n + 1] is proportional to x[n] for a sinusoid.
    neighbour_sums, centres = samples[:-2] + samples[2:], samples[1:-1]
    residuals = neighbour_sums - centres * (neighbour_sums @ centres) / (centres @ centres)
    return bool(residuals.std() < 0.1 * centres.std())
