"""Excerpts of a long recording, small enough to fit a method to."""

import heapq

import numpy as np

from uwsep.audio.recording import Recording

_MAX_LOUDNESS_CHANNELS = 4


def select_excerpts(recording: Recording, length: int, count: int) -> list[np.ndarray]:
    """Return up to `count` excerpts of `length` samples, or the full recording if it is no longer.

    Half are the loudest, so that a short call among long silences is included. The others are
    evenly spaced.
    """
    if length * count >= recording.frame_count:
        return [recording.read()]
    loudness_scores = (
        (_compute_loudness(block), index)
        for index, block in enumerate(recording.iterate_blocks(length))
    )
    loudest_indices = {index for _, index in heapq.nlargest((count + 1) // 2, loudness_scores)}
    block_count = recording.frame_count // length
    spaced_indices = (np.arange(count // 2) + 0.5) / max(count // 2, 1) * block_count
    selected_indices = sorted(loudest_indices | {int(index) for index in spaced_indices})
    return [recording.read(index * length, (index + 1) * length) for index in selected_indices]


def remove_dc_offset(audio: np.ndarray) -> np.ndarray:
    """Return `audio` minus its mean over the last axis."""
    return audio - audio.mean(axis=-1, keepdims=True)


def compute_peak_amplitude(audio: np.ndarray) -> float:
    """Return the maximum magnitude, or 1 for silence so that the result is a safe divisor."""
    return float(max(audio.max(), -audio.min())) or 1.0


def _compute_loudness(block: np.ndarray) -> float:
    """Return the level times that of the first difference, to weight all frequencies similarly."""
    samples = block[:_MAX_LOUDNESS_CHANNELS]
    return float(samples.std(axis=-1).sum()) * float(abs(samples[:, 1:] - samples[:, :-1]).sum())
