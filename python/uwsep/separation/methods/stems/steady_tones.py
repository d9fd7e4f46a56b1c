"""Keeping a constant hum out of `biological`, where the network can take it for a whale's moan."""

import numpy as np

from uwsep.models.stems.settings import ANIMAL_STEM
from uwsep.separation.methods.stems.background_split import BACKGROUND_STEMS
from uwsep.separation.methods.stems.band_edge import BOUNDARY_FRAME_COUNT

_MIN_DURATION_S = 6
_MAX_POWER_RATIO = 10**0.15  # A call that reaches a hydrophone varies by more than this 1.5 dB.
_MASK_EPSILON = 1e-20  # divides a cell equally if neither background has any of it


def move_steady_tones(
    masks: np.ndarray, power: np.ndarray, stems: tuple[str, ...], hop_duration_s: float
) -> None:
    """Give the background stems the animals' part of each cell of constant power, in place.

    `masks` is `(stems, frames, cells)`, and `power` is `(frames, cells)`.
    """
    power = power[BOUNDARY_FRAME_COUNT:-BOUNDARY_FRAME_COUNT, : masks.shape[2]]
    has_stems = {ANIMAL_STEM, *BACKGROUND_STEMS} <= set(stems)
    if not has_stems or len(power) * hop_duration_s < _MIN_DURATION_S:
        return
    animal_mask = masks[stems.index(ANIMAL_STEM)]
    indices = [stems.index(stem) for stem in BACKGROUND_STEMS]
    for cell in np.flatnonzero(power.max(axis=0) < _MAX_POWER_RATIO * power.min(axis=0)):
        backgrounds = masks[indices, :, cell] + _MASK_EPSILON
        masks[indices, :, cell] += animal_mask[:, cell] * (backgrounds / backgrounds.sum(axis=0))
        animal_mask[:, cell] = 0
