"""Measure the time and peak memory of training and running the paper's full-size network.

Usage: python experiments/deep_clustering_cost.py RECORDINGS
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import soundfile
from reporting import measure_command

SAMPLE_RATE = 44_100
RECIPE = """
extends = "deep-clustering-paper"
data.validation_mixtures = 1
training.validations = 1
"""


def report_command(label: str, *arguments: object) -> None:
    elapsed_s, peak_memory_bytes = measure_command(*arguments)
    print(f"{label}: {elapsed_s:.1f} s, peak {peak_memory_bytes / 2**20:.0f} MiB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("recordings", type=Path)
    parser.add_argument("--steps", type=int, default=4)
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory() as directory:
        recipe_path, run_directory = Path(directory, "recipe.toml"), Path(directory, "run")
        recipe_path.write_text(RECIPE, encoding="utf-8")
        options = "-o", run_directory, "--data", arguments.recordings, "--steps", arguments.steps
        report_command(f"{arguments.steps} steps", "train", recipe_path, *options)
        options = "-o", Path(directory, "tracks"), "--model", run_directory, "--n-sources", 3
        for duration_s in (20, 180):
            audio_path = Path(directory, f"{duration_s}.wav")
            noise = np.random.default_rng(0).uniform(-1, 1, duration_s * SAMPLE_RATE)
            soundfile.write(audio_path, noise, SAMPLE_RATE)
            report_command(f"{duration_s} s of audio", "separate", audio_path, *options)


if __name__ == "__main__":
    main()
