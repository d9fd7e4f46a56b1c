"""Keeping an echosounder out of `biological`, by the exact period of its pings.

A ping of a few cycles has the spectrum of a click, and the network reads only 1.5 s of ultrasound.
But a sounder's clock holds its period to a frame over a whole block, and an animal's rate drifts.
"""

from collections.abc import Iterator

import numpy as np

from uwsep.dsp.fft_sizes import round_fft_size
from uwsep.models.stems.settings import ANIMAL_STEM, SONAR_STEM
from uwsep.separation.methods.stems.estimator import MaskEstimate

_CELLS_PER_BAND = 4
_MIN_DURATION_S = 2  # An animal can hold its rate for less than this.
_MIN_PERIOD_S = 0.04
_MIN_PING_COUNT = 5
_ONSET_FRAME_COUNT = 3  # over which a pulse rises, since frames overlap
_MIN_ONSET_LEVEL = 0.8  # a natural logarithm of a power ratio: 3.5 dB
_MIN_CORRELATION = 0.1  # of a band's onsets, at a lag that is a candidate for the period
_MAX_CANDIDATE_COUNT = 4
_MIN_HIT_FRACTION = 0.75  # of the periods, in which an onset is within a frame of its expected time
_MIN_EVIDENCE = 22  # −ln of the probability of so many hits by chance, for one period and phase
_MIN_TEMPLATE_RATIO = 3  # of a ping's power in a cell, over that cell's median
_MAX_PING_RATIO = 10  # A cell with more than this times the median ping holds another sound too.
_POWER_EPSILON = 1e-20  # relative to the peak; avoids division by zero in an empty cell


def move_periodic_pings(
    estimate: MaskEstimate, power: np.ndarray, stems: tuple[str, ...], hop_duration_s: float
) -> None:
    """Give `sonar` the animals' part of each pulse train that has an exact period, in place.

    `power` is `(frames, cells)`, with the frames and cells of `estimate.masks`.
    """
    if not {ANIMAL_STEM, SONAR_STEM} <= set(stems):
        return
    animal, sonar = stems.index(ANIMAL_STEM), stems.index(SONAR_STEM)
    masks, activity = estimate
    for period in find_ping_periods(power, hop_duration_s):
        moved_mask = masks[animal] * _compute_periodic_fraction(power, period)
        masks[animal] -= moved_mask
        masks[sonar] += moved_mask
        if activity is not None:
            is_ping = np.vecdot(moved_mask, power) > np.vecdot(masks[animal], power)
            activity[sonar, is_ping] = activity[[animal, sonar]].max(axis=0)[is_ping]
            activity[animal, is_ping] = -np.inf


def find_ping_periods(power: np.ndarray, hop_duration_s: float) -> Iterator[float]:
    """Yield the period in frames, or a multiple of it, of each exact pulse train in `power`."""
    frame_count = len(power)
    if frame_count * hop_duration_s < _MIN_DURATION_S:
        return
    onsets = _compute_onsets(power)
    onsets = onsets[np.count_nonzero(onsets, axis=1) >= _MIN_PING_COUNT]
    correlations = _compute_autocorrelations(onsets)
    min_lag = round(_MIN_PERIOD_S / hop_duration_s)
    scores = correlations[:, : frame_count // _MIN_PING_COUNT].copy()
    scores[:, :min_lag] = 0
    for _ in range(_MAX_CANDIDATE_COUNT):
        if scores.max(initial=0) < _MIN_CORRELATION:
            return
        band, lag = np.unravel_index(scores.argmax(), scores.shape)
        period = _refine_period(correlations[band], int(lag))
        scores[max(band - 1, 0) : band + 2] = scores[:, lag - 1 : lag + 2] = 0
        if _is_periodic(onsets[band] > 0, period):
            yield period


def _compute_onsets(power: np.ndarray) -> np.ndarray:
    """Return `(bands, frames)`: the rise of each band's level above that of the other bands.

    The snaps of shrimp raise all bands together, so they barely count.
    """
    band_power = np.einsum("tbc->bt", power.reshape(len(power), -1, _CELLS_PER_BAND), order="C")
    levels = np.log(band_power[band_power.any(axis=1)] + _POWER_EPSILON)
    if not len(levels):
        return levels
    levels -= np.median(levels[:, ::8], axis=1, keepdims=True)
    levels = (levels - np.sort(levels, axis=0)[len(levels) // 3].clip(0)).clip(0)
    rises = levels[:, _ONSET_FRAME_COUNT:] - levels[:, :-_ONSET_FRAME_COUNT]
    return (rises - _MIN_ONSET_LEVEL).clip(0)


def _compute_autocorrelations(signals: np.ndarray) -> np.ndarray:
    """Return the normalised autocorrelation of each row of `signals`, at lags from 0."""
    length = signals.shape[1]
    n_fft = round_fft_size(2 * length)
    spectra = np.fft.rfft(signals - signals.mean(axis=1, keepdims=True), n_fft)
    products = np.fft.irfft(np.abs(spectra) ** 2, n_fft)[:, : length // 2]
    return products / (products[:, :1] + _POWER_EPSILON)


def _refine_period(correlation: np.ndarray, lag: int) -> float:
    """Return the period within a frame of `lag` whose multiples have the highest `correlation`."""
    multiples = np.arange(1, len(correlation) // (lag + 1) + 1)
    periods = np.linspace(lag - 1, lag + 1, 16 * len(multiples) + 1)
    values = np.interp(np.outer(periods, multiples), np.arange(len(correlation)), correlation)
    return float(periods[values.sum(axis=1).argmax()])


def _fold_frames(values: np.ndarray, period: float) -> np.ndarray:
    """Return the whole periods of `values`, as `(periods, phases, ...)`."""
    phases = np.arange(int(period) + 1)
    starts = np.arange(0, len(values) - len(phases), period).round().astype(int)
    return values[starts[:, None] + phases]


def _is_periodic(is_onset: np.ndarray, period: float) -> bool:
    """Return whether most periods have an onset at one phase, and far more than chance explains."""
    hits = _fold_frames(is_onset, period)
    hit_fraction, chance = hits.mean(axis=0).max(), hits.mean()
    if hit_fraction < _MIN_HIT_FRACTION:
        return False
    # The Chernoff bound on the binomial tail, from the divergence of the two frequencies.
    observed, expected = (np.array([x, 1 - x]) + _POWER_EPSILON for x in (hit_fraction, chance))
    return bool(len(hits) * observed @ np.log(observed / expected) > _MIN_EVIDENCE)


def _compute_periodic_fraction(power: np.ndarray, period: float) -> np.ndarray:
    """Return the fraction of each cell of `power` that recurs with `period`."""
    template = np.median(_fold_frames(power, period), axis=0)
    # A ping's position within its frame varies, so each phase takes the maximum of its neighbours.
    widened = np.maximum.reduce([np.roll(template, shift, axis=0) for shift in (-1, 0, 1)])
    widened *= widened > _MIN_TEMPLATE_RATIO * np.quantile(template, 0.25, axis=0)
    phases = (np.arange(len(power)) % period).round().astype(int).clip(max=len(template) - 1)
    return np.minimum(_MAX_PING_RATIO * widened[phases] / (power + _POWER_EPSILON), 1)
