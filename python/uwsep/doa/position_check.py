"""Verification of the stated hydrophone positions against the measured delays."""

import numpy as np

from uwsep.doa.bearings import Direction, locate_source
from uwsep.doa.geometry import ArrayGeometry
from uwsep.doa.trajectories import SIGNIFICANT_STRENGTH, SourceTrajectory
from uwsep.support.errors import InputError

_NEGLIGIBLE_SLOWNESS_RATIO = 0.03  # Read as metres, inches give 0.025 and centimetres 0.01.
_MAX_INCONSISTENT_FRACTION = 0.25  # of the evidence of all significant sources


def has_negligible_delays(
    geometry: ArrayGeometry, sources: list[tuple[SourceTrajectory, float]]
) -> bool:
    """Return whether there are significant `sources`, and all have near-zero delays."""
    directions = [direction for direction, _ in _locate_significant_sources(geometry, sources)]
    return bool(directions) and all(map(_is_simultaneous, directions))


def check_positions(
    geometry: ArrayGeometry, sources: list[tuple[SourceTrajectory, float]], recording_name: str
) -> None:
    """Raise `InputError` if the delays of `sources` contradict the positions in `geometry`."""
    located = _locate_significant_sources(geometry, sources)
    if not located:
        return
    if all(_is_simultaneous(direction) for direction, _ in located):
        # One source may be broadside to a line or a vertical plane, but several can't be.
        axes = geometry.principal_axes
        has_broadside = len(axes) == 1 or (len(axes) == 2 and abs(axes[:, 2]).max() > 0.1)
        if has_broadside and len(located) == 1:
            return
        inconsistent = located
    else:
        # Electrical interference has no delay, and says nothing about the positions.
        located = [pair for pair in located if not _is_simultaneous(pair[0])]
        inconsistent = [pair for pair in located if not pair[0].is_consistent]
    total_evidence = sum(evidence for _, evidence in located)
    if sum(evidence for _, evidence in inconsistent) > _MAX_INCONSISTENT_FRACTION * total_evidence:
        direction, _ = max(inconsistent, key=lambda pair: pair[1])
        raise InputError(
            f"the positions don't match the delays in {recording_name}, "
            f"{_describe_mismatch(direction.slowness_ratio)}, or omit positions to separate "
            "without bearings"
        )


def _locate_significant_sources(
    geometry: ArrayGeometry, sources: list[tuple[SourceTrajectory, float]]
) -> list[tuple[Direction, float]]:
    """Return each one's direction, and its total strength without the prior on its delays."""
    located = []
    for trajectory, strength in sources:
        if strength >= SIGNIFICANT_STRENGTH:
            delays_s, _, log_gains = trajectory.find_representative_observation().arrival
            prior_weight = np.maximum(geometry.compute_prior_weight(delays_s), 0.5)
            evidence = float(trajectory.strengths.sum() / prior_weight**2)
            located.append((locate_source(geometry, delays_s, log_gains), evidence))
    return located


def _is_simultaneous(direction: Direction) -> bool:
    return direction.slowness_ratio < _NEGLIGIBLE_SLOWNESS_RATIO


def _describe_mismatch(slowness_ratio: float) -> str:
    if 0.6 < slowness_ratio < 1.3:
        return (
            "which fit no source location: check that the positions are in channel order, in "
            "metres, and that the channels were sampled synchronously"
        )
    comparison = f"which are {slowness_ratio:.2g} times as long as the positions imply"
    if slowness_ratio < 1:
        return (
            f"{comparison}: check that the positions are in metres (feet give 0.3, and "
            "centimetres 0.01) and in channel order"
        )
    return (
        f"{comparison}: check sound_speed, that the positions are in metres and in channel order, "
        "and that the channels were sampled synchronously"
    )
