"""Measure how much recorder faults change the stems of the undisturbed part of a background.

Usage: python experiments/invariance.py RECORDINGS [--split test] [--model PATH]
"""

import disturbances
import numpy as np
from field_mixtures import BACKGROUND_STEMS, parse_arguments
from reporting import print_numeric_table
from scipy import signal

from uwsep.datasets.corpus import list_clips, load_clip

SIMULATED_SEEDS = range(2000, 2100)
TRIALS_PER_RECORDING = 4
START_RANGE_S, DURATION_RANGE_S = (0, 3), (0.05, 2.5)
MAX_CHANGE = 0.1


def load_backgrounds(directory: str, split: str) -> list[np.ndarray]:
    """Return 8 s of each recording of a ship or of ambient noise that is long enough."""
    sample_rate, length = disturbances.SAMPLE_RATE, len(disturbances.TIME_S)
    high_pass = signal.butter(4, 20, "highpass", fs=sample_rate, output="sos")
    excerpts = {}
    for clip in list_clips(directory, split):
        if clip.category in BACKGROUND_STEMS:
            samples = signal.sosfiltfilt(high_pass, load_clip(clip, sample_rate))[:length]
            if len(samples) == length:
                excerpts[clip.recording] = (samples / samples.std()).astype(np.float32)
    return list(excerpts.values())


def report_changes(title: str, backgrounds: list[np.ndarray], model: str) -> None:
    """Print the spread of the changes that each disturbance causes, at random times."""
    rng, rows = np.random.default_rng(0), {}
    for name in disturbances.DISTURBANCES:
        changes = [
            disturbances.measure_fraction_change(
                name, samples, rng.uniform(*START_RANGE_S), rng.uniform(*DURATION_RANGE_S), model
            )
            for samples in backgrounds
        ]
        failure_fraction = np.mean(np.greater(changes, MAX_CHANGE))
        rows[name] = [*np.percentile(changes, [50, 95, 100]), failure_fraction]
    header = ["Median", "95th percentile", "Maximum", f"Fraction over {MAX_CHANGE}"]
    print_numeric_table([f"{title}, {len(backgrounds)} trials", *header], rows, 3)


def main() -> None:
    arguments = parse_arguments(__doc__)
    recorded = load_backgrounds(arguments.recordings, arguments.split)
    report_changes("Recorded", recorded * TRIALS_PER_RECORDING, arguments.model)
    simulated = list(map(disturbances.generate_background, SIMULATED_SEEDS))
    report_changes("Simulated", simulated, arguments.model)


if __name__ == "__main__":
    main()
