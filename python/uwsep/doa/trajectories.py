"""Source tracking across segments, through movement and silence."""

from array import array
from typing import NamedTuple

import numpy as np

from uwsep.doa.geometry import ArrayGeometry

SIGNIFICANT_STRENGTH = 0.035  # the minimum for a trajectory to count as a source
RESOLVED_STRENGTH = SIGNIFICANT_STRENGTH / 3  # above what a fit to noise reaches
_ASSOCIATION_GATE_RAD, _MERGE_GATE_RAD = 0.25, 0.5
_GAIN_WEIGHT_RAD_PER_NEPER = 1.5
_MAX_TRAJECTORIES, _MAX_INTERFERERS, _MAX_PREDICTED_ARRIVALS = 48, 3, 8
_MIN_MOVEMENT_RAD = 0.05  # a smaller change within one observation is treated as noise
_UNIFORM_HALF_WIDTH = 1.7  # of a uniform distribution, in standard deviations
_STRENGTH_EPSILON = 1e-12
_TIME_EPSILON_S = 1e-6
_SCALAR_FIELD_COUNT = 4  # the fields of `Observation` before `arrival`


class Observation(NamedTuple):
    """A source in one segment."""

    segment_index: int
    time_s: float
    """From the start of the recording."""
    time_std_s: float
    """The standard deviation of the times of the source's points."""
    strength: float
    arrival: np.ndarray
    """`(3, channels)`: the delays at `time_s`, their rates of change, and log gains."""


class SourceTrajectory:
    """One source's observations in time order, packed so that hours take well under 1 MB.

    The array properties are views of the buffer, and must not outlive the next
    `add_observation`.
    """

    def __init__(self, geometry: ArrayGeometry) -> None:
        self._geometry, self._buffer = geometry, array("d")
        self._row_length = _SCALAR_FIELD_COUNT + 3 * geometry.channel_count
        self.max_strength = 0.0

    def add_observation(self, observation: Observation) -> None:
        """Append an observation that is later than all others."""
        *scalar_fields, arrival = observation
        self._buffer.extend([*scalar_fields, *arrival.ravel()])
        self.max_strength = max(self.max_strength, observation.strength)

    def merge_observations(self, other: SourceTrajectory) -> None:
        """Copy the observations of `other` for the segments in which this trajectory has none."""
        new_rows = other._rows[~np.isin(other.segment_indices, self.segment_indices)]
        rows = np.concatenate([self._rows, new_rows])
        self._buffer = array("d", rows[np.argsort(rows[:, 0])].tobytes())

    @property
    def observation_count(self) -> int:
        """The number of observations."""
        return len(self._buffer) // self._row_length

    @property
    def segment_indices(self) -> np.ndarray:
        """Each observation's `segment_index`."""
        return self._rows[:, 0]

    @property
    def times_s(self) -> np.ndarray:
        """Each observation's `time_s`."""
        return self._rows[:, 1]

    @property
    def time_stds_s(self) -> np.ndarray:
        """Each observation's `time_std_s`."""
        return self._rows[:, 2]

    @property
    def strengths(self) -> np.ndarray:
        """Each observation's `strength`."""
        return self._rows[:, 3]

    def __getitem__(self, index: int) -> Observation:
        row = self._rows[index].copy()
        arrival = row[_SCALAR_FIELD_COUNT:].reshape(3, -1)
        return Observation(int(row[0]), row[1], row[2], row[3], arrival)

    def compute_strength(self, segment_count: int) -> float:
        """Return the mean strength of the best observations, with a multiple-comparison penalty."""
        sorted_strengths = np.sort(self.strengths)[::-1]
        counts = np.arange(1, len(sorted_strengths) + 1)
        penalties = 1 + 0.3 * np.log(segment_count / counts)
        return float((sorted_strengths.cumsum() / counts / penalties).max())

    def find_representative_observation(self) -> Observation:
        """Return the observation nearest to the strength-weighted mean of all delays."""
        weights, delays_s = self.strengths + _STRENGTH_EPSILON, self._arrivals[:, 0]
        distances_s = (delays_s - weights @ delays_s / weights.sum()).std(axis=1)
        costs = (distances_s + 0.02 * self._geometry.aperture_time_s) / np.sqrt(weights)
        return self[int(np.argmin(costs))]

    def interpolate_delays(self, times_s: np.ndarray) -> np.ndarray:
        """Return `(channels, times)` in seconds, constant outside the observed interval."""
        nearby = self._find_observations_near(times_s)
        centres_s, stds_s = self.times_s[nearby], self.time_stds_s[nearby] + _TIME_EPSILON_S
        delays_s = self._arrivals[nearby, 0]
        delay_stds_s = self._arrivals[nearby, 1] * stds_s[:, None]
        half_ranges_s = _UNIFORM_HALF_WIDTH * delay_stds_s
        movement_rad = self._geometry.compute_angular_distance(
            delays_s + half_ranges_s, delays_s - half_ranges_s
        )
        delay_stds_s *= (movement_rad > _MIN_MOVEMENT_RAD)[:, None]
        # Knots lie at ±1 standard deviation. At each end of a run of consecutive segments, the
        # knot lies at the segment boundary of a stationary signal.
        is_gap = np.diff(self.segment_indices[nearby], prepend=-np.inf, append=np.inf) > 1
        knot_offsets = np.where([is_gap[:-1], is_gap[1:]], _UNIFORM_HALF_WIDTH, 1.0).T * [-1, 1]
        knot_times_s = (centres_s[:, None] + knot_offsets * stds_s[:, None]).ravel()
        knot_times_s = np.maximum.accumulate(knot_times_s)
        knot_delays_s = delays_s[:, None] + knot_offsets[..., None] * delay_stds_s[:, None]
        delays_by_channel = knot_delays_s.reshape(len(knot_times_s), -1).T
        return np.array([np.interp(times_s, knot_times_s, row) for row in delays_by_channel])

    def average_log_gains(self, times_s: np.ndarray) -> np.ndarray:
        """Return the strength-weighted mean log gains, `(channels,)`, near `times_s`."""
        nearby = self._find_observations_near(times_s)
        weights = self.strengths[nearby] + _STRENGTH_EPSILON
        return np.average(self._arrivals[nearby, 2], axis=0, weights=weights)

    def compute_association_distance(self, observation: Observation) -> float:
        """Return the distance in radians of a later observation from the predicted arrival."""
        delays_s, delay_rates, log_gains = observation.arrival
        last, previous = self[-1], self[-min(self.observation_count, 4)]
        elapsed_s = observation.time_s - last.time_s
        predictions_s = [last.arrival[0]]
        if observation.segment_index == last.segment_index + 1:
            predictions_s.append(last.arrival[0] + elapsed_s * (last.arrival[1] + delay_rates) / 2)
        if previous.segment_index < last.segment_index >= observation.segment_index - 12:
            mean_rates = (last.arrival[0] - previous.arrival[0]) / (last.time_s - previous.time_s)
            predictions_s.append(last.arrival[0] + elapsed_s * mean_rates)
        angles_rad = self._geometry.compute_angular_distance(np.array(predictions_s), delays_s)
        # The last prediction uses the longest history, which distinguishes crossing sources.
        min_angle_rad = angles_rad.min()
        last_angle_rad = min(angles_rad[-1], min_angle_rad + _ASSOCIATION_GATE_RAD)
        gain_distance_rad = _GAIN_WEIGHT_RAD_PER_NEPER * (log_gains - last.arrival[2]).std()
        return float(np.hypot(0.7 * min_angle_rad + 0.3 * last_angle_rad, gain_distance_rad))

    def compute_merge_distance(self, other: SourceTrajectory) -> float:
        """Return the smaller angle in radians to the two ends of `other`.

        It is infinite if both trajectories are active at the same time.
        """
        is_simultaneous = np.isin(other.segment_indices, self.segment_indices)
        if other.strengths[is_simultaneous].sum() >= 0.3 * other.strengths.sum():
            return np.inf
        endpoints = other[0], other[-1]
        delays_s = self.interpolate_delays(np.array([end.time_s for end in endpoints])).T
        endpoint_delays_s = np.array([end.arrival[0] for end in endpoints])
        return float(self._geometry.compute_angular_distance(delays_s, endpoint_delays_s).min())

    @property
    def _rows(self) -> np.ndarray:
        """`(observations, 4 + 3 * channels)`."""
        return np.frombuffer(self._buffer).reshape(-1, self._row_length)

    @property
    def _arrivals(self) -> np.ndarray:
        """`(observations, 3, channels)`."""
        return self._rows[:, _SCALAR_FIELD_COUNT:].reshape(-1, 3, self._geometry.channel_count)

    def _find_observations_near(self, times_s: np.ndarray) -> slice:
        start, stop = np.searchsorted(self.times_s, [times_s.min(), times_s.max()])
        return slice(max(start - 2, 0), stop + 2)


class SourceTracker:
    """Associates each segment's observations with the existing trajectories."""

    def __init__(self, geometry: ArrayGeometry) -> None:
        self._geometry = geometry
        self._trajectories: list[SourceTrajectory] = []
        self._segment_count = 0

    def add_segment(self, observations: list[Observation]) -> None:
        """Associate one segment's observations greedily, with close and strong pairs first."""
        self._segment_count += 1
        candidate_pairs = []
        for observation_index, observation in enumerate(observations):
            for trajectory_index, trajectory in enumerate(self._trajectories):
                distance_rad = trajectory.compute_association_distance(observation)
                if distance_rad < _ASSOCIATION_GATE_RAD:
                    strength = min(observation.strength, trajectory.max_strength)
                    is_weak = strength < SIGNIFICANT_STRENGTH
                    is_stale = observation.segment_index - trajectory.segment_indices[-1] > 1
                    cost = distance_rad + _ASSOCIATION_GATE_RAD * is_weak
                    cost += 0.1 * _ASSOCIATION_GATE_RAD * is_stale
                    candidate_pairs.append((cost, observation_index, trajectory_index))
        assignment: dict[int, int] = {}
        for _, observation_index, trajectory_index in sorted(candidate_pairs):
            if observation_index not in assignment and trajectory_index not in assignment.values():
                assignment[observation_index] = trajectory_index
        for observation_index, observation in enumerate(observations):
            if observation_index not in assignment:
                self._trajectories.append(SourceTrajectory(self._geometry))
            trajectory = self._trajectories[assignment.get(observation_index, -1)]
            # A weak observation must not displace a strong trajectory.
            if observation.strength >= min(RESOLVED_STRENGTH, trajectory.max_strength / 10):
                trajectory.add_observation(observation)
        self._trajectories.sort(key=lambda trajectory: -trajectory.max_strength)
        del self._trajectories[_MAX_TRAJECTORIES:]

    def predict_arrivals(self, time_s: float) -> list[np.ndarray]:
        """Return the strongest trajectories' arrivals at `time_s`, as search candidates."""
        arrivals = []
        for trajectory in self._trajectories[:_MAX_PREDICTED_ARRIVALS]:
            last = trajectory[-1]
            if time_s - last.time_s < 6 * last.time_std_s:
                last.arrival[0] += (time_s - last.time_s) * last.arrival[1]
            arrivals.append(last.arrival)
        return arrivals

    def estimate_max_delay(self) -> float:
        """Return the largest delay span, in seconds, of strong trajectories with uniform gains."""
        spans_s = [0.0]
        for trajectory in self._trajectories:
            delays_s, _, log_gains = trajectory.find_representative_observation().arrival
            prior_weight = self._geometry.compute_prior_weight(delays_s)
            evidence = trajectory.compute_strength(self._segment_count) / prior_weight**2
            if evidence > 4 * SIGNIFICANT_STRENGTH and log_gains.std() < 0.35:
                spans_s.append(float(np.ptp(delays_s)))
        return max(spans_s)

    def select_interferers(self, sources: list[SourceTrajectory]) -> list[SourceTrajectory]:
        """Return the reliable trajectories other than `sources`, which go to the residual."""
        interferers: list[SourceTrajectory] = []
        for trajectory in self._trajectories:
            is_recurrent = trajectory.observation_count > 2
            min_strength = SIGNIFICANT_STRENGTH / 2 if is_recurrent else 3 * SIGNIFICANT_STRENGTH
            strength = trajectory.compute_strength(self._segment_count)
            if trajectory in sources or strength < min_strength:
                continue
            times_s = trajectory.times_s
            delays_s = trajectory.interpolate_delays(times_s).T
            angles_rad = (
                self._geometry.compute_angular_distance(
                    other.interpolate_delays(times_s).T, delays_s
                )
                for other in sources + interferers
            )
            if all(np.median(angle_rad) > _MERGE_GATE_RAD for angle_rad in angles_rad):
                interferers.append(trajectory)
        return interferers[:_MAX_INTERFERERS]

    def select_sources(
        self, max_count: int, *, only_significant: bool
    ) -> list[tuple[SourceTrajectory, float]]:
        """Return up to `max_count` trajectories with their strengths, the strongest first.

        Any further trajectory is merged into the nearest one that is inactive at the time, since
        it may be the same animal calling from another position.
        """
        ranked_trajectories = sorted(
            ((t, t.compute_strength(self._segment_count)) for t in self._trajectories),
            key=lambda pair: -pair[1],
        )
        sources: list[tuple[SourceTrajectory, float]] = []
        for trajectory, strength in ranked_trajectories:
            is_significant = strength >= SIGNIFICANT_STRENGTH
            distances_rad = [source.compute_merge_distance(trajectory) for source, _ in sources]
            distance_rad = min(distances_rad, default=np.inf)
            is_eligible = is_significant or not only_significant or not sources
            merge_gate_rad = np.inf if is_significant else _MERGE_GATE_RAD
            if len(sources) < max_count and is_eligible and distance_rad > _MERGE_GATE_RAD:
                sources.append((trajectory, strength))
            elif distance_rad < merge_gate_rad and strength >= RESOLVED_STRENGTH:
                sources[distances_rad.index(distance_rad)][0].merge_observations(trajectory)
        return sources
