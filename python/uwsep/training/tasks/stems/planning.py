"""Choosing the sources, excerpts and levels of a batch of mixtures, on the CPU."""

from typing import NamedTuple

import numpy as np

from uwsep.models.stems.settings import MIN_ULTRASONIC_PATCHES, PATCH_SIZE, StemSettings

MAX_SOURCE_COUNT = 6
EVENT_NOISE_INDEX = -1
"""The stem index that marks a source as the background noise of the event that precedes it."""
UNLABELLED_INDEX = -2
"""The stem index of a background that may belong to any of the background stems."""

_BACKGROUND_COUNT_PROBABILITIES = (0.04, 0.56, 0.40)  # of 0, 1 and 2 in a mixture
_FOREGROUND_COUNT_PROBABILITIES = (0.24, 0.49, 0.22, 0.05)  # of 0 to 3
_LOUD_EVENT_PROBABILITY = 0.07  # of a mixture's first foreground source
_LOUD_EVENT_RANGE_DB = (10, 30)  # At these levels, an event's tail can hide the background.
_LENGTH_PROBABILITIES = {1: 0.42, 2: 0.45, 4: 0.13}  # by the divisor of `context_frames`
_MIN_FRAME_COUNT = 4 * PATCH_SIZE
_CROPPED_VIEW_PROBABILITY = 0.26
_ULTRASONIC_VIEW_PROBABILITY = 0.2
# The view ends at each patch with this probability, since most Nyquist frequencies are low ones.
_ULTRASONIC_STOP_PROBABILITY = 0.27
_ULTRASONIC_SOURCE_WEIGHT = 8.0  # in the ultrasonic view, relative to other foreground sources
_MIN_FOREGROUND_FRACTION = 0.05  # of a foreground source's energy, in the view's band
_MIN_OCCUPIED_FRACTION = 1e-11  # of a background's energy, in a band that counts as occupied
_MIN_BAND_COVERAGE = 0.8
_NARROWBAND_BACKGROUND_WEIGHT = 0.06
_MIN_SAMPLING_WEIGHT = 1e-6  # keeps the total positive when no buffered source suits the view


class StemRoles(NamedTuple):
    """The indices of the stems that are mixed as backgrounds, and of those that are diffuse."""

    stem_count: int
    background_indices: list[int]
    diffuse_indices: list[int]


class View(NamedTuple):
    """The number of frames and the range of cells that all mixtures of a batch have."""

    frame_count: int
    cells: slice

    @property
    def is_ultrasonic(self) -> bool:
        """Whether the cells stand for slowed-down ultrasound."""
        return self.cells.start > 0


class MixturePlan(NamedTuple):
    """The components of a batch. All fields but the last have one entry per component."""

    mixture_indices: np.ndarray
    slot_indices: np.ndarray
    buffer_rows: np.ndarray
    start_frames: np.ndarray
    stem_indices: np.ndarray
    levels_db: np.ndarray
    path_indices: np.ndarray
    """The component whose propagation path this one uses: itself, or for noise, its event."""
    is_unlabelled: np.ndarray
    """For each mixture, whether only the sum of its background stems is known."""


def sample_view(rng: np.random.Generator, settings: StemSettings) -> View:
    """Sample one of the input shapes that a network with `settings` is run on."""
    divisor = rng.choice(list(_LENGTH_PROBABILITIES), p=list(_LENGTH_PROBABILITIES.values()))
    frame_count = max(settings.context_frames // int(divisor), _MIN_FRAME_COUNT)
    frame_count = min(frame_count // PATCH_SIZE * PATCH_SIZE, settings.context_frames)
    variate = rng.random()
    if settings.cropped_cells and variate < _CROPPED_VIEW_PROBABILITY:
        return View(frame_count, slice(0, int(rng.choice(settings.cropped_cells))))
    if settings.ultrasonic_cells and variate > 1 - _ULTRASONIC_VIEW_PROBABILITY:
        patch_count = MIN_ULTRASONIC_PATCHES - 1 + rng.geometric(_ULTRASONIC_STOP_PROBABILITY)
        first_cell = settings.first_ultrasonic_cell
        cells = slice(first_cell, min(first_cell + patch_count * PATCH_SIZE, settings.cells))
        return View(settings.context_frames, cells)
    return View(frame_count, slice(0, settings.cells))


def plan_mixtures(
    rng: np.random.Generator,
    sources: dict[str, np.ndarray],
    roles: StemRoles,
    view: View,
    mixture_count: int,
) -> MixturePlan:
    """Give each mixture up to two backgrounds, and up to three foreground sources.

    `sources` has the `stem_indices`, `is_ultrasonic` and `energy_maps` of each buffer row.
    """
    stem_of_row = sources["stem_indices"]
    bands = slice(view.cells.start // PATCH_SIZE, view.cells.stop // PATCH_SIZE)
    energy_maps = sources["energy_maps"][..., bands]
    is_background = np.isin(stem_of_row, [*roles.background_indices, UNLABELLED_INDEX])
    weights = _compute_row_weights(energy_maps, is_background, sources["is_ultrasonic"], view)
    if view.is_ultrasonic and sources["is_ultrasonic"].any():
        # A slowed-down click with echoes looks like a blast, so only stems with ultrasound appear.
        has_ultrasound = np.isin(stem_of_row, stem_of_row[sources["is_ultrasonic"]])
        weights[~(has_ultrasound | is_background)] = _MIN_SAMPLING_WEIGHT
    rows = _sample_rows(rng, stem_of_row, is_background, weights, mixture_count)
    spread_db = rng.choice([3.5, 9], (mixture_count, 1), p=[0.8, 0.2])
    background_db = rng.normal(0, 1, (mixture_count, 2)) * spread_db
    background_db -= background_db.mean(axis=1, keepdims=True)
    foreground_db = rng.triangular(-24, -10, 20, (mixture_count, 3))
    is_loud = rng.random(mixture_count) < _LOUD_EVENT_PROBABILITY
    foreground_db[is_loud, 0] = rng.uniform(*_LOUD_EVENT_RANGE_DB, is_loud.sum())
    levels_db = np.hstack([background_db, foreground_db])

    # The background stems of a mixture with an unlabelled background merge into the first one.
    stems = np.where(rows >= 0, stem_of_row[rows], EVENT_NOISE_INDEX)
    is_unlabelled = (stems == UNLABELLED_INDEX).any(axis=1)
    host_stems = np.where(rows[:, 0] >= 0, stems[:, 0], EVENT_NOISE_INDEX)
    if roles.background_indices:
        stems[is_unlabelled, :2] = host_stems[is_unlabelled] = roles.background_indices[0]
        host_stems[~is_background[rows[:, 0]] | (rows[:, 0] < 0)] = roles.background_indices[-1]
    mixtures, columns = np.nonzero(rows >= 0)
    rows, stems = rows[mixtures, columns], stems[mixtures, columns]
    levels_db = levels_db[mixtures, columns]
    start_frames = _sample_start_frames(rng, energy_maps[rows].sum(axis=2), view.frame_count)

    # The noise from under an event joins the mixture's first background, well below the event.
    has_noise = np.append(stem_of_row[1:] == EVENT_NOISE_INDEX, False)[rows]
    events = np.flatnonzero(has_noise & bool(roles.background_indices))
    events = events[np.unique(mixtures[events], return_index=True)[1]]
    return MixturePlan(
        np.append(mixtures, mixtures[events]),
        np.append(columns, np.full(len(events), MAX_SOURCE_COUNT - 1)),
        np.append(rows, rows[events] + 1),
        np.append(start_frames, start_frames[events]),
        np.append(stems, host_stems[mixtures[events]]),
        np.append(levels_db, levels_db[events] - rng.uniform(5, 20, len(events))),
        np.append(np.arange(len(rows)), events),
        is_unlabelled,
    )


def _compute_row_weights(
    energy_maps: np.ndarray, is_background: np.ndarray, is_ultrasonic: np.ndarray, view: View
) -> np.ndarray:
    """Favour foreground sources that lie in the view's band, and backgrounds that fill it."""
    band_energy = energy_maps.sum(axis=1)
    coverage = (band_energy > _MIN_OCCUPIED_FRACTION).mean(axis=1)
    background_weights = np.where(coverage >= _MIN_BAND_COVERAGE, 1, _NARROWBAND_BACKGROUND_WEIGHT)
    ultrasonic_weight = _ULTRASONIC_SOURCE_WEIGHT * view.is_ultrasonic
    foreground_weights = np.where(is_ultrasonic, ultrasonic_weight, 1.0)
    foreground_weights *= band_energy.sum(axis=1) > _MIN_FOREGROUND_FRACTION
    weights = np.where(is_background, background_weights * (coverage > 0), foreground_weights)
    return weights + _MIN_SAMPLING_WEIGHT


def _sample_rows(
    rng: np.random.Generator,
    stem_of_row: np.ndarray,
    is_background: np.ndarray,
    weights: np.ndarray,
    mixture_count: int,
) -> np.ndarray:
    """Return `(mixture_count, 5)` buffer rows: two backgrounds, three foregrounds, −1 if unused."""

    def sample_from(is_allowed: np.ndarray, shape: int | tuple[int, int]) -> np.ndarray:
        if not is_allowed.any():
            return np.full(shape, -1)
        return rng.choice(len(weights), shape, p=weights * is_allowed / weights[is_allowed].sum())

    def sample_slots(is_allowed: np.ndarray, count_probabilities: tuple[float, ...]) -> np.ndarray:
        slot_count = len(count_probabilities) - 1
        counts = rng.choice(slot_count + 1, (mixture_count, 1), p=count_probabilities)
        rows = sample_from(is_allowed, (mixture_count, slot_count))
        return np.where(np.arange(slot_count) < counts, rows, -1)

    backgrounds = sample_slots(is_background, _BACKGROUND_COUNT_PROBABILITIES)
    for _ in range(2):  # Two backgrounds are mostly of different stems.
        first_stems, second_stems = stem_of_row[backgrounds].T
        is_repeated = (backgrounds[:, 1] >= 0) & (first_stems == second_stems)
        backgrounds[is_repeated, 1] = sample_from(is_background, int(is_repeated.sum()))
    is_foreground = ~is_background & (stem_of_row != EVENT_NOISE_INDEX)
    rows = np.hstack([backgrounds, sample_slots(is_foreground, _FOREGROUND_COUNT_PROBABILITIES)])
    is_empty = (rows < 0).all(axis=1)
    column, is_allowed = (0, is_background) if is_background.any() else (2, is_foreground)
    rows[is_empty, column] = sample_from(is_allowed, int(is_empty.sum()))
    # A source that occurs twice in a mixture would add coherently.
    rows[np.triu(rows[:, :, None] == rows[:, None, :], 1).any(axis=1)] = -1
    return rows


def _sample_start_frames(
    rng: np.random.Generator, energy: np.ndarray, frame_count: int
) -> np.ndarray:
    """Return the start of an excerpt of each source, around a time sampled by its `energy`."""
    cumulative_energy = energy.cumsum(axis=1)
    thresholds = rng.random((len(energy), 1)) * cumulative_energy[:, -1:]
    anchor_frames = ((cumulative_energy < thresholds).sum(axis=1) + 0.5) * PATCH_SIZE
    starts = anchor_frames - rng.uniform(0.1, 0.9, len(energy)) * frame_count
    return starts.clip(0, energy.shape[1] * PATCH_SIZE - frame_count).astype(int)
