"""Sample rate conversion with zero delay."""

from collections.abc import Iterable, Iterator

import numpy as np
import soxr

_CHUNK_LENGTH = 1 << 15  # soxr retains buffers as large as its largest input


def resample_audio(audio: np.ndarray, from_rate: float, to_rate: float) -> np.ndarray:
    """Return `(..., samples)` converted from `from_rate` to `to_rate`, in hertz."""
    if from_rate == to_rate:
        return audio
    return np.concatenate(list(resample_blocks([audio], from_rate, to_rate)), axis=-1)


def resample_blocks(
    blocks: Iterable[np.ndarray], from_rate: float, to_rate: float
) -> Iterator[np.ndarray]:
    """Resample a stream of `(..., samples)` blocks. The output blocks have other lengths."""
    if from_rate == to_rate:
        yield from blocks
        return
    resampler = None
    for block in blocks:
        interleaved = np.ascontiguousarray(block.reshape(-1, block.shape[-1]).T)
        resampler = resampler or soxr.ResampleStream(
            from_rate, to_rate, interleaved.shape[1], block.dtype
        )
        for start in range(0, max(len(interleaved), 1), _CHUNK_LENGTH):
            yield _restore_layout(
                resampler.resample_chunk(interleaved[start : start + _CHUNK_LENGTH]), block
            )
    if resampler:
        yield _restore_layout(resampler.resample_chunk(interleaved[:0], last=True), block)


def _restore_layout(interleaved: np.ndarray, input_block: np.ndarray) -> np.ndarray:
    return interleaved.T.reshape(*input_block.shape[:-1], len(interleaved))
