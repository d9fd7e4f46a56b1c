"""The JSON-serialisable `details` of the `beamform` method."""

from typing import Any

import numpy as np

from uwsep.doa.bearings import locate_source
from uwsep.doa.estimator import DoaEstimator
from uwsep.doa.geometry import BEARING_STEP_DEG, ArrayGeometry
from uwsep.doa.trajectories import RESOLVED_STRENGTH, SourceTrajectory
from uwsep.dsp.decibels import power_to_db

_MIN_RELATIVE_EVIDENCE = 1e-4  # -40 dB


def build_details(
    estimator: DoaEstimator,
    sources: list[tuple[SourceTrajectory, float]],
    n_sources: int,
    tracked_channels: np.ndarray,
    active_channels: np.ndarray,
    channel_count: int,
) -> dict[str, Any]:
    """Return the details of `sources`, padded with None to `n_sources`."""
    geometry, evidence = estimator.geometry, estimator.direction_evidence
    extra_channels = np.setdiff1d(active_channels, tracked_channels)
    reference_channel, missing_count = int(tracked_channels[0]), n_sources - len(sources)
    observations = [trajectory.find_representative_observation() for trajectory, _ in sources]
    delays_s = np.full((n_sources, channel_count), np.nan)
    for row, observation in zip(delays_s, observations, strict=False):
        row[tracked_channels] = observation.arrival[0]
        if len(extra_channels):
            row[extra_channels] = estimator.estimate_extra_delays(observation, extra_channels)
    times_s = (np.arange(len(evidence)) + 0.5) * estimator.duration_s / len(evidence)
    delay_series = [_sample_trajectory(trajectory, times_s) for trajectory, _ in sources]
    delay_series += [[None] * len(times_s)] * missing_count
    details: dict[str, Any] = {
        "reference_channel": reference_channel,
        "delays": [
            [_round_optional(delay_s, 10) for delay_s in row - row[reference_channel]]
            for row in delays_s
        ],
        "strengths": [round(strength, 4) for _, strength in sources] + [0.0] * missing_count,
        "delay_track": {
            "times": times_s.round(6).tolist(),
            "channels": tracked_channels.tolist(),
            "delays": [
                [None if row is None else (row - row[0]).round(10).tolist() for row in series]
                for series in delay_series
            ],
        },
    }
    if geometry.offsets_s is None:
        return details

    bearings_deg, bearing_series = [], []
    for (trajectory, strength), observation, series in zip(
        sources, observations, delay_series, strict=False
    ):
        is_detected = strength >= RESOLVED_STRENGTH
        source_delays_s, _, log_gains = observation.arrival
        bearing_deg = locate_source(geometry, source_delays_s, log_gains).bearing_deg
        bearings_deg.append(_round_optional(bearing_deg, 2) if is_detected else None)
        bearing_series.append(
            [
                _compute_bearing(geometry, trajectory, time_s, row) if is_detected else None
                for time_s, row in zip(times_s, series, strict=True)
            ]
        )
    details["bearings"] = bearings_deg + [None] * missing_count
    bearing_indices = (geometry.direction_grid[0] // BEARING_STEP_DEG).astype(int)
    levels = np.zeros((360 // BEARING_STEP_DEG, len(times_s)))
    np.maximum.at(levels, bearing_indices, evidence.T)
    levels_db = power_to_db(np.maximum(levels.T / (levels.max() or 1), _MIN_RELATIVE_EVIDENCE))
    details["bearing_track"] = {
        "times": times_s.round(6).tolist(),
        "bearings": bearing_series + [[None] * len(times_s)] * missing_count,
        "bearing_step": BEARING_STEP_DEG,
        "levels": np.round(levels_db).astype(int).tolist(),
    }
    return details


def _sample_trajectory(
    trajectory: SourceTrajectory, times_s: np.ndarray
) -> list[np.ndarray | None]:
    """Return the delays at each of `times_s`, or None where the source is inactive."""
    centres_s, stds_s, half_step_s = trajectory.times_s, trajectory.time_stds_s, times_s[0]
    return [
        delays_s if (abs(centres_s - time_s) - 2 * stds_s).min() <= half_step_s else None
        for time_s, delays_s in zip(times_s, trajectory.interpolate_delays(times_s).T, strict=True)
    ]


def _compute_bearing(
    geometry: ArrayGeometry,
    trajectory: SourceTrajectory,
    time_s: float,
    delays_s: np.ndarray | None,
) -> float | None:
    if delays_s is None:
        return None
    log_gains = trajectory.average_log_gains(np.array([time_s]))
    return _round_optional(locate_source(geometry, delays_s, log_gains).bearing_deg, 1)


def _round_optional(value: float | None, digits: int) -> float | None:
    return None if value is None or np.isnan(value) else round(float(value), digits)
