"""Welch spectra of a stream, averaged over each clock minute."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from uwsep.audio.blocks import SampleQueue
from uwsep.dsp.cross_power import sum_cross_power
from uwsep.dsp.spectra import sum_bands
from uwsep.reporting.bands import get_bands
from uwsep.reporting.quality import Defect, find_dropouts, find_runs, has_clipping

_FRAMES_PER_BLOCK = 16


class MinuteSpectrum(NamedTuple):
    """The part of one minute that one gapless run of audio covers."""

    minute: int
    """Minutes since 1970."""
    effort_s: float
    frame_count: int
    """The number of FFT frames in the average."""
    defects: int
    """A combination of `Defect` flags."""
    density: np.ndarray
    """`(signals, bands)`: each signal's cross-power with the input, re full scale² per Hz."""


def split_into_minutes(
    start_s: float, sample_count: int, sample_rate: int
) -> Iterator[tuple[int, int]]:
    """Yield the index and the sample count of each minute, from `start_s` seconds since 1970."""
    minute, position = int(start_s // 60), 0
    while position < sample_count:
        stop = min(round((60 * (minute + 1) - start_s) * sample_rate), sample_count)
        if stop > position:
            yield minute, stop - position
        minute, position = minute + 1, stop


def iterate_minute_spectra(
    chunks: Iterable[np.ndarray], start_s: float, sample_count: int, sample_rate: int
) -> Iterator[MinuteSpectrum]:
    """Average 1 s Hann frames at 50% overlap, omitting each frame that overlaps a dropout.

    Args:
        chunks: Consecutive `(signals, samples)`. The first signal is the input.
        start_s: The time of the first sample, in seconds since 1970.
        sample_count: The total length of `chunks`.
        sample_rate: In Hz. It is also the FFT length.
    """
    queue, hop = SampleQueue(chunks), sample_rate - sample_rate // 2
    window = np.sin(np.pi * np.arange(sample_rate) / sample_rate) ** 2
    window = (window * np.sqrt(2 / sample_rate / np.sum(window**2))).astype(np.float32)
    block_length = (_FRAMES_PER_BLOCK - 1) * hop + sample_rate
    for minute, length in split_into_minutes(start_s, sample_count, sample_rate):
        sums, defects, validity_by_block = np.zeros(1, np.float32), Defect(0), []
        block_count = max(-(-((length - sample_rate) // hop + 1) // _FRAMES_PER_BLOCK), 1)
        for block_index in range(block_count):
            if block_index < block_count - 1:
                block = queue.take_samples(block_length, overlap=sample_rate - hop)
            else:
                block = queue.take_samples(length - block_index * _FRAMES_PER_BLOCK * hop)
            block_sums, is_valid, block_defects = _analyse_block(block, window, hop)
            sums, defects = sums + block_sums, defects | block_defects
            validity_by_block.append(is_valid)
        is_valid = np.concatenate(validity_by_block)
        # 0 Hz and the Nyquist frequency have no negative-frequency counterpart.
        sums[:, [0] if sample_rate % 2 else [0, -1]] /= 2
        density = sum_bands(sums, get_bands(sample_rate).bin_weights) / max(is_valid.sum(), 1)
        # A run of valid frames covers its samples, and the last frame also the remainder after it.
        runs = find_runs(is_valid)
        stops = np.where(runs[:, 1] == len(is_valid), length, (runs[:, 1] - 1) * hop + sample_rate)
        effort_s = float((stops - runs[:, 0] * hop).sum() / sample_rate)
        yield MinuteSpectrum(minute, effort_s, int(is_valid.sum()), int(defects), density)


def _analyse_block(
    block: np.ndarray, window: np.ndarray, hop: int
) -> tuple[np.ndarray, np.ndarray, Defect]:
    """Return the cross-power summed over the valid frames, each frame's validity, and defects."""
    n_fft = len(window)
    frame_starts = np.arange(0, block.shape[1] - n_fft + 1, hop)
    is_valid = np.ones(len(frame_starts), bool)
    defects = Defect.CLIPPING if has_clipping(block[0]) else Defect(0)
    for start, stop in find_dropouts(block[0], n_fft):
        is_valid &= (frame_starts >= stop) | (frame_starts + n_fft <= start)
        defects |= Defect.DROPOUT
    runs = [(start * hop, (stop - 1) * hop + n_fft) for start, stop in find_runs(is_valid)]
    first_sums, *other_sums = (
        sum_cross_power(block[:, start:stop], window, hop) for start, stop in runs or [(0, 0)]
    )
    return sum(other_sums, first_sums), is_valid, defects
