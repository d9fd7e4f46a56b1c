"""The features of a detector's examples, and augmented random crops of them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from uwsep.adaptation.annotations import Annotation
from uwsep.adaptation.examples import AnnotationIndex, iterate_excerpts
from uwsep.adaptation.grids import MAX_CLIP_S
from uwsep.models.stems.detector import (
    BAND_COUNT,
    FLOOR_CONTEXT_FRAMES,
    BandPowerStream,
    DetectorSettings,
    whiten_power,
)

CROP_FRAMES = 48

_MARGIN_FRAMES = CROP_FRAMES  # stored on each side of a box
_MAX_BOX_FRAMES = 4 * CROP_FRAMES
_MAX_REJECTED_FRAMES = 12 * CROP_FRAMES  # any part that isn't learned may keep an event listed
_BOX_GUARD_FRAMES = 4  # on each side of a call, which are not learned as background
_QUIET_QUANTILE = 0.5  # unreviewed frames below this quantile of the SNR count as background
_MAX_LOG_STRETCH = 0.25
_MAX_BAND_SHIFT = 2.5
_MAX_NOISE_FRACTION = 0.5
_WHOLE_BAND_PROBABILITY = 0.25


class Excerpt(NamedTuple):
    """The features around one example."""

    snr: np.ndarray
    """`(frames, bands)`."""
    is_negative: np.ndarray
    """`(frames, outputs)`: whether each output is known to be absent."""
    bounds: tuple[int, int, int, int]
    """The box's start and stop frames, and its start and stop bands."""


class Crops(NamedTuple):
    """A batch of `CROP_FRAMES` frames from each of several excerpts."""

    snr: np.ndarray
    is_negative: np.ndarray
    is_in_box: np.ndarray
    """`(batch, frames, bands)`."""


def compute_excerpts(
    examples: Sequence[Annotation],
    annotations: AnnotationIndex,
    held_out: AnnotationIndex,
    settings: DetectorSettings,
) -> dict[Annotation, Excerpt]:
    """Return the features of each example. Frames of `held_out` are never marked as negative."""
    context_s = (_MARGIN_FRAMES + FLOOR_CONTEXT_FRAMES) * settings.hop_s
    excerpts = {}
    for example, samples, start_s in iterate_excerpts(examples, context_s, MAX_CLIP_S):
        source, box = example.source, example.box
        stream = BandPowerStream(settings, source.sample_rate)
        snr = whiten_power(stream.push_samples(samples, is_last=True))
        hop_s = stream.hop / source.sample_rate
        times_s = start_s + (np.arange(len(snr)) + 0.5) * hop_s
        time_range_s = start_s, start_s + len(snr) * hop_s
        overlaps = annotations.find_overlaps(source, *time_range_s)
        is_negative = _mark_negative_frames(
            snr,
            times_s,
            [x for x in overlaps if x.box.channel_index == box.channel_index],
            settings,
        )
        for other in held_out.find_overlaps(source, *time_range_s):
            is_negative[(times_s > other.box.begin_s) & (times_s < other.box.end_s)] = False
        start = min(int((box.begin_s - start_s) / hop_s), len(snr) - 1)
        stop = int(np.clip(np.ceil((box.end_s - start_s) / hop_s), start + 1, len(snr)))
        max_frames = _MAX_REJECTED_FRAMES if example.role == "rejected" else _MAX_BOX_FRAMES
        is_call_clip = example.is_clip and example.role == "call"
        start, stop = _select_loudest_frames(
            snr, start, stop, CROP_FRAMES if is_call_clip else max_frames
        )
        first = max(start - _MARGIN_FRAMES, 0)
        frames = slice(first, stop + _MARGIN_FRAMES)
        bands = settings.get_band_range(box.low_hz, max(box.high_hz, box.low_hz + 1e-3))
        bounds = start - first, stop - first, *bands
        excerpts[example] = Excerpt(snr[frames].copy(), is_negative[frames], bounds)
    return excerpts


def _select_loudest_frames(snr: np.ndarray, start: int, stop: int, count: int) -> tuple[int, int]:
    if stop - start <= count:
        return start, stop
    start += int(
        np.convolve(np.log1p(snr[start:stop]).max(axis=1), np.hanning(count), "valid").argmax()
    )
    return start, start + count


def _mark_negative_frames(
    snr: np.ndarray, times_s: np.ndarray, annotations: list[Annotation], settings: DetectorSettings
) -> np.ndarray:
    """Return `(frames, outputs)`. Unreviewed frames are negative only if they are quiet."""
    level = ndimage.maximum_filter1d(ndimage.uniform_filter(snr, 3).max(axis=1), 5)
    is_background = level <= np.quantile(level, _QUIET_QUANTILE)
    labels = np.array([output.label for output in settings.outputs])
    is_possible = np.zeros((len(snr), len(labels)), bool)
    for annotation in annotations:
        box, is_noise = annotation.box, annotation.role in ("background", "rejected")
        guard_s = (0.5 if is_noise else _BOX_GUARD_FRAMES) * settings.hop_s
        frames = (times_s > box.begin_s - guard_s) & (times_s < box.end_s + guard_s)
        # A stretch that is complete for the analyst's labels may hold events of other stems.
        if annotation.role == "rejected" or (labels[0] and (is_noise or annotation.label)):
            is_background |= frames
        if not is_noise:
            is_possible[frames] |= (
                (labels == annotation.label) | (labels == "") | (not annotation.label)
            )
    return is_background[:, None] & ~is_possible


class CropSampler:
    """Samples crops with a random position, tempo, frequency shift and added background."""

    def __init__(self, excerpts: Sequence[Excerpt]) -> None:
        # The last frame is neutral, and pads the crops that extend beyond their excerpt.
        output_count = excerpts[0].is_negative.shape[1]
        self._snr = np.concatenate([*(x.snr for x in excerpts), np.ones((1, BAND_COUNT), "f4")])
        self._is_negative = np.concatenate(
            [*(x.is_negative for x in excerpts), np.zeros((1, output_count), bool)]
        )
        self._lengths = np.array([len(x.snr) for x in excerpts])
        self._offsets = np.cumsum(self._lengths) - self._lengths
        self._bounds = np.array([x.bounds for x in excerpts])
        self._background_frames = np.flatnonzero(self._is_negative.all(axis=1))
        if not len(self._background_frames):  # Clips without negatives have only quiet frames.
            level = self._snr.max(axis=1)
            self._background_frames = np.flatnonzero(level <= np.quantile(level, _QUIET_QUANTILE))

    def sample_background(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """Return `(count, frames, bands)` in which no output is present."""
        starts = rng.integers(len(self._background_frames), size=(count, 1))
        return self._snr[self._background_frames.take(starts + np.arange(CROP_FRAMES), mode="wrap")]

    def sample_crops(self, rng: np.random.Generator, indices: np.ndarray, strength: float) -> Crops:
        """Return a crop around each box at `indices`, augmented with a `strength` from 0 to 1."""
        count = len(indices)
        start, stop, low_band, high_band = self._bounds[indices].T[..., None]
        stretch = np.exp(strength * rng.uniform(-_MAX_LOG_STRETCH, _MAX_LOG_STRETCH, (count, 1)))
        max_shift = np.maximum((stop - start - CROP_FRAMES) / 2, 0) + 3
        centre = (start + stop) / 2 + max_shift * rng.uniform(-1, 1, (count, 1))
        frames = np.floor(centre + stretch * (np.arange(CROP_FRAMES) - CROP_FRAMES / 2)).astype(int)
        is_stored = (frames >= 0) & (frames < self._lengths[indices, None])
        rows = np.where(is_stored, frames + self._offsets[indices, None], -1)
        band_shift = strength * rng.uniform(-_MAX_BAND_SHIFT, _MAX_BAND_SHIFT, (count, 1))
        band_scale = rng.uniform(0.9, 1.1, (count, 1))
        offsets = band_shift + band_scale * (np.arange(BAND_COUNT) - BAND_COUNT / 2)
        bands = (BAND_COUNT / 2 + offsets).round().astype(int).clip(0, BAND_COUNT - 1)
        snr = self._snr[rows[:, :, None], bands[:, None]]
        is_negative = self._is_negative[rows]
        is_in_time = (frames >= start) & (frames < stop)
        is_in_band = (bands >= low_band - 1) & (bands <= high_band)

        # Replacing what surrounds a call's box keeps it from being learned as part of the call.
        is_call = (is_in_time & ~is_negative.all(axis=2)).any(axis=1, keepdims=True)
        is_replaced = ~is_in_time & (rng.random((count, 1)) < 0.5)
        # Some crops keep the other bands, so that a harmonic outside the box doesn't hide a call.
        is_whole = ~is_call | (rng.random((count, 1)) < _WHOLE_BAND_PROBABILITY)
        is_kept = ~is_replaced[:, :, None] & (is_in_band | is_whole)[:, None]
        snr = np.where(is_kept, snr, self.sample_background(rng, count))
        is_near_box = (frames >= start - _BOX_GUARD_FRAMES) & (frames < stop + _BOX_GUARD_FRAMES)
        is_negative |= (is_replaced & ~is_near_box)[:, :, None]
        fraction = rng.uniform(-0.5, 1, (count, 1, 1)).clip(0).astype("f4") * _MAX_NOISE_FRACTION
        snr += strength * fraction * (self.sample_background(rng, count) - snr)
        return Crops(snr, is_negative, is_in_time[:, :, None] & is_in_band[:, None])
