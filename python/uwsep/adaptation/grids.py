"""Choosing each detector's band and frame rate from its examples."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from uwsep.adaptation.annotations import Annotation
from uwsep.adaptation.examples import iterate_excerpts
from uwsep.models.stems.detector import BandPowerStream, whiten_power
from uwsep.models.stems.detector_settings import DetectorOutput, DetectorSettings

MAX_CLIP_S = 60.0
"""The rest of a longer clip or box is not read."""

_FRAMES_PER_CALL = 20
_HOP_RANGE_S = (0.002, 2.0)
_MIN_CYCLES_PER_HOP = 23  # at the top of the grid, which gives at least 46 FFT bins
_BAND_MARGIN = 1.3
_UPPER_GRID_MARGIN = 2.0  # harmonics and broadband clicks above a call's band identify other sounds
_MIN_FREQUENCY_HZ = 5.0
_MAX_SHARED_RATIO = 3.0  # labels within this factor in frequency and duration share a detector
_MAX_SURVEYED_CLIP_COUNT = 100
_MIN_CONTRAST_FRACTION = 0.3  # of the peak contrast, for a band to count as the call's
_SUFFICIENT_CONTRAST = 0.4  # in nepers: about three standard errors, for 50 clips of each kind
_MIN_CYCLES_PER_CLIP = 50  # lower frequencies are hardly resolved, and are mostly flow noise
_SITE_HOP_S = 0.032


def design_label_detectors(examples: Sequence[Annotation]) -> list[DetectorSettings]:
    """Return one detector for each group of labels with similar bands and durations."""
    calls_by_label = defaultdict(list)
    for example in examples:
        if example.label:
            calls_by_label[example.label].append(example)
    negatives = [x for x in examples if x.is_clip and x.role == "background"]
    groups: list[list[DetectorOutput]] = []
    for _, calls in sorted(calls_by_label.items()):
        output = _describe_calls(calls, negatives)
        group = next((x for x in groups if _is_similar(x[0], output)), None)
        if group is None:
            groups.append([output])
        else:
            group.append(output)
    nyquist_hz = max((x.source.sample_rate for x in examples), default=0) / 2
    return [_design_grid(group, nyquist_hz) for group in groups]


def design_site_detector(rejected: Sequence[Annotation]) -> DetectorSettings:
    """Return a detector for the stems of `rejected`, whose band exceeds theirs by an octave."""
    nyquist_hz = max(x.source.sample_rate for x in rejected) / 2
    top_hz = max(_MIN_FREQUENCY_HZ, *(x.box.high_hz for x in rejected))
    high_hz = min(_UPPER_GRID_MARGIN * top_hz, nyquist_hz)
    return DetectorSettings(
        hop_s=min(max(_SITE_HOP_S, _MIN_CYCLES_PER_HOP / high_hz), _HOP_RANGE_S[1]),
        low_hz=min(max(min(x.box.low_hz for x in rejected), _MIN_FREQUENCY_HZ), high_hz) / 2,
        high_hz=high_hz,
        outputs=tuple(DetectorOutput(stem=stem) for stem in sorted({x.stem for x in rejected})),
    )


def _is_similar(first: DetectorOutput, second: DetectorOutput) -> bool:
    ratios = np.array([first.high_hz / second.high_hz, first.duration_s / second.duration_s])
    return bool(np.abs(np.log(ratios)).max() < np.log(_MAX_SHARED_RATIO))


def _design_grid(outputs: list[DetectorOutput], nyquist_hz: float) -> DetectorSettings:
    high_hz = min(_UPPER_GRID_MARGIN * max(x.high_hz for x in outputs), nyquist_hz)
    hop_s = float(np.median([x.duration_s for x in outputs])) / _FRAMES_PER_CALL
    return DetectorSettings(
        hop_s=float(np.clip(max(hop_s, _MIN_CYCLES_PER_HOP / high_hz), *_HOP_RANGE_S)),
        low_hz=min(high_hz, *(x.low_hz for x in outputs)) / _BAND_MARGIN,
        high_hz=high_hz,
        outputs=tuple(outputs),
    )


def _describe_calls(calls: list[Annotation], negatives: list[Annotation]) -> DetectorOutput:
    duration_s = float(np.clip(np.median([x.duration_s for x in calls]), 0.01, MAX_CLIP_S))
    low_hz = float(np.quantile([x.box.low_hz for x in calls], 0.1))
    high_hz = float(np.quantile([x.box.high_hz for x in calls], 0.9))
    if all(x.box.low_hz == 0 and 2 * x.box.high_hz == x.source.sample_rate for x in calls):
        low_hz, high_hz = _estimate_band(calls, negatives, duration_s, high_hz)
    if calls[0].is_clip:  # A call fills about half of its clip, and few last many hundred cycles.
        duration_s = min(duration_s / 2, max(1.5, 500 / high_hz))
    return DetectorOutput(
        stem=calls[0].stem,
        label=calls[0].label,
        low_hz=low_hz,
        high_hz=max(high_hz, 1.1 * low_hz, _MIN_FREQUENCY_HZ),
        duration_s=duration_s,
    )


def _estimate_band(
    calls: list[Annotation], negatives: list[Annotation], duration_s: float, nyquist_hz: float
) -> tuple[float, float]:
    """Return the band in which the peak SNR of `calls` most exceeds that of `negatives`."""
    low_hz, high_hz = calls[0].is_clip * _MIN_CYCLES_PER_CLIP / duration_s, nyquist_hz
    for _ in range(2):  # The second pass resolves a band that is far below the Nyquist frequency.
        hop_s = float(np.clip(duration_s / (2 * _FRAMES_PER_CALL), _HOP_RANGE_S[0], 0.25))
        grid = DetectorSettings(hop_s=hop_s, low_hz=min(low_hz, high_hz / 4), high_hz=high_hz)
        contrast = _compute_peak_levels(calls, grid)
        if negatives:
            contrast -= _compute_peak_levels(negatives, grid)
        contrast -= np.quantile(contrast, 0.25)
        # The cap keeps a louder sound that accompanies the calls from excluding their band.
        threshold = min(_MIN_CONTRAST_FRACTION * contrast.max(), _SUFFICIENT_CONTRAST)
        bands = np.flatnonzero(contrast >= threshold)
        band_hz = float(grid.edges_hz[bands[0]]), float(grid.edges_hz[bands[-1] + 1])
        if band_hz[1] > high_hz / 8:
            break
        high_hz = 3 * band_hz[1]
    # Calls vary in frequency, so that the mean contrast underestimates their range.
    return band_hz[0], min(_BAND_MARGIN * band_hz[1], nyquist_hz)


def _compute_peak_levels(examples: list[Annotation], grid: DetectorSettings) -> np.ndarray:
    """Return the mean over `examples` of each band's peak log SNR."""
    levels = []
    context_s = _FRAMES_PER_CALL * grid.hop_s
    excerpts = iterate_excerpts(examples[:_MAX_SURVEYED_CLIP_COUNT], context_s, MAX_CLIP_S)
    for example, samples, _ in excerpts:
        stream = BandPowerStream(grid, example.source.sample_rate)
        snr = whiten_power(stream.push_samples(samples, is_last=True))
        levels.append(np.log1p(ndimage.uniform_filter(snr, 3).max(axis=0)))
    return np.mean(levels, axis=0)
