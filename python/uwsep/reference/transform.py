"""The STFT and its inverse (Chen et al., eq. 2 and 17–18)."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view


def stft(audio: np.ndarray, window: np.ndarray, hop: int) -> np.ndarray:
    """Map `(..., samples)` to `(..., bins, frames)`."""
    padding = len(window) // 2
    padded = np.pad(audio, [(0, 0)] * (audio.ndim - 1) + [(padding, padding)])
    frames = sliding_window_view(padded, len(window), axis=-1)[..., ::hop, :]
    return np.fft.rfft(frames * window).mT


def istft(
    spectrum: np.ndarray, window: np.ndarray, hop: int, length: int, masks: np.ndarray | None = None
) -> np.ndarray:
    """Map `(..., bins, frames)` to `(..., length)`, with one more axis in front for masks."""
    if masks is not None:
        return np.stack([istft(spectrum * mask, window, hop, length) for mask in masks])
    frames = np.fft.irfft(spectrum.mT, len(window))
    frames *= window
    output_range = slice(len(window) // 2, len(window) // 2 + length)
    audio = _overlap_add(frames, hop, output_range.stop)[..., output_range]
    envelope = _overlap_add(np.broadcast_to(window**2, frames.shape[-2:]), hop, output_range.stop)[
        output_range
    ]
    return audio / np.where(envelope > np.finfo(envelope.dtype).tiny, envelope, np.inf)


def _overlap_add(frames: np.ndarray, hop: int, min_length: int) -> np.ndarray:
    *batch_shape, frame_count, frame_length = frames.shape
    segments = np.zeros(
        (*batch_shape, max(frame_count + frame_length // hop, min_length // hop) + 1, hop),
        frames.dtype,
    )
    for segment_offset, start in enumerate(range(0, frame_length, hop)):
        part = frames[..., start : start + hop]
        segments[..., segment_offset : segment_offset + frame_count, : part.shape[-1]] += part
    return segments.reshape(*batch_shape, -1)
