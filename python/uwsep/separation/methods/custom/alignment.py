"""Resolving the order, sign and gain that a function leaves arbitrary in each block."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from uwsep.audio.excerpts import remove_dc_offset
from uwsep.dsp.transform import stft

_SIGNATURE_FFT_SIZE = 512
_SIGNATURE_WEIGHT = 0.1  # relative to the correlation in the overlap
_SAME_INDEX_SCORE = 0.002  # keeps the function's own order if there is no other evidence
_LEAKAGE_RMS_RATIO = 0.01  # to the loudest track
_MIN_INVERSION_CORRELATION = 0.5
_MIN_RELATIVE_EIGENVALUE = 1e-4


class _BlockAnalysis(NamedTuple):
    """The features of one block's sources. Each array has the sources on its first axis."""

    tracks: np.ndarray
    """The first channel, with unit RMS."""
    weights: np.ndarray
    """Near 1, or less for a track so far below the loudest that it may be only leakage."""
    spectra: np.ndarray
    """The power by frequency. It sums to the track's power, so a pause adds little to a sum."""
    channel_patterns: np.ndarray
    """The power by channel of the mixture, scaled in the same way."""


class SourceAligner:
    """Permutes the sources of consecutive blocks, so that each stays on one track.

    Sources are matched by their correlation where two blocks overlap. A source that pauses there
    is matched by its signature in earlier blocks: its spectrum and its pattern over the channels.
    """

    def __init__(self) -> None:
        self._previous_start = math.inf
        # A recording of one block needs no alignment, so the first block's analysis is deferred.
        self._get_history: Callable[[], _BlockAnalysis]

    def align_block(self, audio: np.ndarray, mixture: np.ndarray, start: int) -> np.ndarray:
        """Return `audio`, `(sources, channels, samples)` from sample `start`, in track order."""
        shift, self._previous_start = start - self._previous_start, start
        if shift <= 0:
            self._get_history = partial(_analyse_block, audio[:, 0].copy(), mixture)
            return audio
        history, current = self._get_history(), _analyse_block(audio[:, 0], mixture)
        correlations = _correlate_overlap(history.tracks[:, int(shift) :], current.tracks)
        similarities = sum(
            _to_unit_rows(accumulated) @ _to_unit_rows(new).T
            for accumulated, new in zip(history[2:], current[2:], strict=True)
        )
        scores = abs(correlations) * history.weights[:, None] + _SIGNATURE_WEIGHT * similarities
        scores += _SAME_INDEX_SCORE * np.eye(len(audio))
        _, order = linear_sum_assignment(scores * current.weights, maximize=True)

        is_inverted = correlations[np.arange(len(order)), order] < -_MIN_INVERSION_CORRELATION
        signs = np.where(is_inverted, -1, 1).astype(np.float32)[:, None]
        updated_history = _BlockAnalysis(
            current.tracks[order] * signs,
            current.weights[order],
            history.spectra + current.spectra[order],
            history.channel_patterns + current.channel_patterns[order],
        )
        self._get_history = lambda: updated_history
        return audio[order] * signs[:, None]


def fit_gains(audio: np.ndarray, mixture: np.ndarray) -> np.ndarray:
    """Return the gain of each source for which their sum best fits `mixture`.

    A combination of gains that the fit does not determine, as for equal sources, stays at 1.
    """
    sources = audio.reshape(len(audio), -1).astype(float)
    error = mixture.ravel() - sources.sum(axis=0)
    norms = np.linalg.norm(sources, axis=1)
    norms[norms == 0] = 1
    sources /= norms[:, None]
    corrections, *_ = np.linalg.lstsq(
        sources @ sources.T, sources @ error, rcond=_MIN_RELATIVE_EIGENVALUE
    )
    return 1 + corrections / norms


def _analyse_block(tracks: np.ndarray, mixture: np.ndarray) -> _BlockAnalysis:
    tracks = remove_dc_offset(tracks)
    rms = np.sqrt(np.square(tracks, dtype=float).mean(axis=1))
    tracks = (tracks / np.where(rms, rms, 1)[:, None]).astype(np.float32)
    spectra, channel_patterns = (
        np.square(_to_unit_rows(powers) * rms[:, None])
        for powers in (
            np.array([_compute_power_spectrum(track) for track in tracks]),
            np.square(tracks @ mixture.T, dtype=float),
        )
    )
    weights = rms / (rms + _LEAKAGE_RMS_RATIO * rms.max()) if rms.any() else np.ones(len(rms))
    return _BlockAnalysis(tracks, weights, spectra, channel_patterns)


def _correlate_overlap(previous_tracks: np.ndarray, tracks: np.ndarray) -> np.ndarray:
    """Return each pair's correlation, reduced where a track is below its mean power of 1."""
    length = min(previous_tracks.shape[1], tracks.shape[1])
    overlaps = previous_tracks[:, :length], tracks[:, :length]
    previous_norms, norms = (np.sqrt(np.maximum(np.vecdot(x, x), length or 1)) for x in overlaps)
    return overlaps[0] @ overlaps[1].T / np.outer(previous_norms, norms)


def _compute_power_spectrum(track: np.ndarray) -> np.ndarray:
    spectrum = stft(track, _SIGNATURE_FFT_SIZE, _SIGNATURE_FFT_SIZE // 2)
    return np.square(abs(spectrum)).sum(axis=-1, dtype=float)


def _to_unit_rows(powers: np.ndarray) -> np.ndarray:
    """Return amplitudes of unit norm, whose inner product is the Bhattacharyya coefficient."""
    totals = powers.sum(axis=1, keepdims=True)
    return np.sqrt(powers / np.where(totals, totals, 1))
