"""Measure `beamform` on real recordings propagated through a simulated waveguide.

python experiments/array_scenes.py RECORDINGS shapes|passing|counting [--split test] [--count N]
"""

import argparse
import warnings
from collections.abc import Iterator

import numpy as np
from array_simulation import (
    SAMPLE_RATE,
    TETRAHEDRON,
    SegmentSampler,
    Waveguide,
    bearing_to_position,
    compute_si_sdr_improvements,
)

import uwsep

KINDS = ("ship", "biological", "sonar")
_RING_ANGLES = np.radians(np.arange(0, 360, 60))
_UNIT_RING = np.c_[np.sin(_RING_ANGLES), np.cos(_RING_ANGLES), 0 * _RING_ANGLES]
ARRAY_GEOMETRIES = {
    "4 in a tetrahedron, 0.25 m": 0.25 * TETRAHEDRON,
    "4 in a tetrahedron, 0.5 m": 0.5 * TETRAHEDRON,
    "4 in a tetrahedron, 2 m": 2 * TETRAHEDRON,
    "2, 1 m apart": np.outer([0, 1], [0, 1, 0]),
    "6 in a horizontal ring, 20 m": 10 * _UNIT_RING,
    "8 in a horizontal line, 7 m": np.outer(np.arange(8), [0, 1, 0]),
    "64 in a horizontal line, 32 m": np.outer(np.arange(64) / 2, [0, 1, 0]),
}


def generate_stationary_scene(
    sampler: SegmentSampler, positions: np.ndarray, n_sources: int, seed: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return a 4 s mixture, each source's image on the first channel, and the bearings."""
    rng = np.random.default_rng(seed)
    waveguide = Waveguide.sample_for_array(positions, rng)
    if positions[:, 0].any():
        bearings_deg = rng.uniform(0, 360) + np.cumsum(rng.uniform(35, 110, n_sources))
    else:  # A linear array has a left-right ambiguity, and reports bearings on its right.
        bearings_deg = rng.permutation([45, 90, 135])[:n_sources] + rng.uniform(-10, 10)
    images = []
    for kind, bearing_deg in zip(rng.permutation(KINDS), bearings_deg, strict=False):
        position = bearing_to_position(bearing_deg, rng.uniform(100, 1000), rng.uniform(4, 20))
        gain = 10 ** (rng.uniform(-3, 3) / 20)
        source = sampler.sample_segment(kind, 4, rng)
        images.append(gain * waveguide.propagate_source(source, position, position))
    mixture = sum(images) + waveguide.generate_noise(4 * SAMPLE_RATE, rng)
    return mixture.astype(np.float32), np.array(images)[:, 0], bearings_deg


def generate_moving_scene(
    sampler: SegmentSampler, duration_s: float, sweep_deg: float, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Mix a ship that passes through `sweep_deg` at 100 m with a more distant stationary source."""
    rng = np.random.default_rng(seed)
    waveguide = Waveguide.sample_for_array(0.5 * TETRAHEDRON, rng)
    centre_deg = rng.uniform(0, 360)
    endpoint_distance_m = 100 / np.cos(np.radians(sweep_deg / 2))
    endpoints = (
        bearing_to_position(centre_deg + sign * sweep_deg / 2, endpoint_distance_m, 5)
        for sign in (-1, 1)
    )
    position = bearing_to_position(centre_deg + rng.uniform(80, 280), rng.uniform(100, 800), 12)
    ship = sampler.sample_segment("ship", duration_s, rng)
    interferer = sampler.sample_segment(KINDS[seed % 2], duration_s, rng)
    images = [
        waveguide.propagate_source(ship, *endpoints),
        waveguide.propagate_source(interferer, position, position),
    ]
    mixture = sum(images) + waveguide.generate_noise(int(duration_s * SAMPLE_RATE), rng)
    return mixture.astype(np.float32), np.array(images)[:, 0]


def measure_geometries(sampler: SegmentSampler, scene_count: int) -> Iterator[str]:
    """Yield table rows for two and three stationary sources on each array geometry."""
    yield "| Array | Gain with positions | Gain without | Median bearing error |"
    for name, positions in ARRAY_GEOMETRIES.items():
        scores_db, errors_deg = [], []
        for seed in range(scene_count if len(positions) < 64 else max(scene_count // 3, 1)):
            mixture, sources, bearings_deg = generate_stationary_scene(
                sampler, positions, 2 + seed % 2, seed
            )
            for positions_argument in (None, positions):
                separation = uwsep.separate(
                    mixture, SAMPLE_RATE, n_sources=len(sources), positions=positions_argument
                )
                improvements_db, assignment = compute_si_sdr_improvements(
                    separation.sources, sources, mixture[0]
                )
                scores_db.append(improvements_db.mean())
            differences_deg = (separation.bearings[assignment] - bearings_deg + 180) % 360 - 180
            errors_deg.extend(np.nan_to_num(abs(differences_deg), nan=180))
        blind_db, informed_db = np.reshape(scores_db, (-1, 2)).mean(axis=0)
        median_error_deg = np.nanmedian(errors_deg)
        yield f"| {name} | {informed_db:.1f} dB | {blind_db:.1f} dB | {median_error_deg:.1f}° |"


def measure_moving_source(sampler: SegmentSampler, scene_count: int) -> Iterator[str]:
    """Yield table rows for a ship that passes through 90°, and for the same ship stationary."""
    yield "| Pass | Positions | Stationary | Passing | Seconds on the ship's track |"
    for duration_s in (8, 30):
        scores_db, tracked_s = np.zeros((2, 2, scene_count)), np.zeros(2, int)
        for seed, is_moving in np.ndindex(scene_count, 2):
            mixture, sources = generate_moving_scene(sampler, duration_s, 90 * is_moving, seed)
            for row, positions in enumerate((0.5 * TETRAHEDRON, None)):
                separation = uwsep.separate(mixture, SAMPLE_RATE, n_sources=2, positions=positions)
                improvements_db, assignment = compute_si_sdr_improvements(
                    separation.sources, sources, mixture[0]
                )
                scores_db[row, is_moving, seed] = improvements_db[0]
                correlations = (separation.sources * sources[0]).reshape(2, duration_s, -1).sum(-1)
                tracked_s[row] += is_moving * (correlations.argmax(axis=0) == assignment[0]).sum()
        for row, label in enumerate(("yes", "no")):
            stationary_db, moving_db = scores_db[row].mean(axis=-1)
            yield (
                f"| {duration_s} s | {label} | {stationary_db:.1f} dB | {moving_db:.1f} dB "
                f"| {tracked_s[row]} of {scene_count * duration_s} |"
            )


def measure_source_counting(sampler: SegmentSampler, scene_count: int) -> Iterator[str]:
    """Yield table rows of how often the source count is correct, for one to three sources."""
    yield "| Array | Positions | 1 source | 2 sources | 3 sources |"
    for edge_m in (0.5, 2):
        correct_counts = np.zeros((2, 3), int)
        for scene_index, column in np.ndindex(scene_count, 3):
            n_sources, seed = 1 + column, 3 * scene_index + column
            mixture, *_ = generate_stationary_scene(sampler, edge_m * TETRAHEDRON, n_sources, seed)
            for row, positions in enumerate((edge_m * TETRAHEDRON, None)):
                separation = uwsep.separate(
                    mixture, SAMPLE_RATE, method="beamform", positions=positions, n_iter=1
                )
                correct_counts[row, column] += len(separation) == n_sources
        for label, counts in zip(("yes", "no"), correct_counts, strict=True):
            cells = " | ".join(f"{count} of {scene_count}" for count in counts)
            yield f"| {edge_m} m | {label} | {cells} |"


EXPERIMENTS = {
    "shapes": measure_geometries,
    "passing": measure_moving_source,
    "counting": measure_source_counting,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("recordings", help="a directory with ship, biological and sonar clips")
    parser.add_argument("experiment", choices=EXPERIMENTS)
    parser.add_argument("--split", default="test")
    parser.add_argument("--count", type=int, default=12, help="scenes per table cell")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)
    sampler = SegmentSampler(arguments.recordings, arguments.split)
    for line in EXPERIMENTS[arguments.experiment](sampler, arguments.count):
        print(line, flush=True)


if __name__ == "__main__":
    main()
