"""Measure the accuracy of the levels and events tables, on recordings of ships and ambient noise.

Usage: python experiments/table_accuracy.py RECORDINGS [--split test] [--model PATH]
"""

import itertools
from collections import defaultdict

import numpy as np
from field_mixtures import BACKGROUND_STEMS, SAMPLE_RATE, parse_arguments
from field_tables import compute_tables
from reporting import print_numeric_table
from scipy import signal

from uwsep.datasets.corpus import list_clips, load_clip

MAX_DURATION_S = 40  # of each recording
MIXTURE_DURATION_S = 16
SHIP_TO_NOISE_RANGE_DB = (-5, 10)
PERCENTILES = (0, 25, 50, 75)


def load_backgrounds(directory: str, split: str) -> dict[str, dict[str, np.ndarray]]:
    """Return the start of each recording's longest clip, above 20 Hz, by stem and file name."""
    high_pass = signal.butter(4, 20, "highpass", fs=SAMPLE_RATE, output="sos")
    clips_by_recording = defaultdict(list)
    for clip in list_clips(directory, split):
        if clip.category in BACKGROUND_STEMS:
            samples = load_clip(clip, SAMPLE_RATE)[: MAX_DURATION_S * SAMPLE_RATE]
            clips_by_recording[clip.category, clip.recording].append((clip.path.stem, samples))
    backgrounds: dict[str, dict[str, np.ndarray]] = {stem: {} for stem in BACKGROUND_STEMS}
    for (stem, _), clips in clips_by_recording.items():
        name, samples = max(clips, key=lambda clip: len(clip[1]))
        filtered = signal.sosfiltfilt(high_pass, samples)
        backgrounds[stem][name] = (filtered / filtered.std()).astype(np.float32)
    return backgrounds


def compute_track_power(levels: list[dict[str, str]], track: str) -> np.ndarray:
    """Return the track's broadband power in each interval."""
    levels_db = [float(row["broadband"] or "-inf") for row in levels if row["track"] == track]
    return 10 ** (np.array(levels_db) / 10)


def report_backgrounds(backgrounds: dict[str, dict[str, np.ndarray]], model: str) -> None:
    """Print each recording's attribution, its spread over time, and its number of selections."""
    recording_rows, stem_rows = {}, {}
    for stem, recordings in backgrounds.items():
        rows = {}
        tables = compute_tables([(x, SAMPLE_RATE) for x in recordings.values()], model)
        for name, (levels, events) in zip(recordings, tables, strict=True):
            stem_power, input_power = (compute_track_power(levels, x) for x in (stem, "input"))
            deviation = np.std(stem_power[input_power > 0] / input_power[input_power > 0])
            fraction = stem_power.sum() / input_power.sum()
            rows[f"{stem}: {name}"] = [100 * fraction, 100 * deviation, len(events)]
        percentages, _, selection_counts = np.transpose(list(rows.values()))
        duration_s = sum(map(len, recordings.values())) / SAMPLE_RATE
        stem_rows[f"{stem}: {len(rows)} recordings, {duration_s:.0f} s"] = [
            percentages.mean(),
            *np.percentile(percentages, PERCENTILES),
            3600 * selection_counts.sum() / duration_s,
        ]
        recording_rows |= dict(sorted(rows.items(), key=lambda row: row[1]))
    header = ["Mean", "Minimum", "25%", "Median", "75%", "Selections per hour"]
    print_numeric_table(["% of the power in the correct stem", *header], stem_rows, 0)
    header = ["% in the correct stem", "Its deviation over time", "Selections"]
    print_numeric_table(["Recording", *header], recording_rows, 0)


def report_ship_level(backgrounds: dict[str, dict[str, np.ndarray]], model: str) -> None:
    """Print the error in the ship's broadband level, for every ship over every ambient noise."""
    rng, length = np.random.default_rng(0), MIXTURE_DURATION_S * SAMPLE_RATE
    ships, noises = (
        [x[:length] / x[:length].std() for x in backgrounds[stem].values() if len(x) >= length]
        for stem in ("ship", "ambient")
    )
    pairs = list(itertools.product(ships, noises))
    levels_db = rng.uniform(*SHIP_TO_NOISE_RANGE_DB, len(pairs))
    mixtures = [
        (ship * 10 ** (level_db / 20) + noise, SAMPLE_RATE)
        for (ship, noise), level_db in zip(pairs, levels_db, strict=True)
    ]
    tables = compute_tables(mixtures, model)
    errors_db = (
        10 * np.log10([compute_track_power(x, "ship").mean() for x, _ in tables]) - levels_db
    )
    row = [np.median(errors_db), *np.percentile(np.abs(errors_db), [50, 90, 100])]
    header = ["Error in the ship's level, dB", "Bias", "Median", "90th percentile", "Maximum"]
    print_numeric_table(header, {f"{len(pairs)} mixtures": row}, 2)


def main() -> None:
    arguments = parse_arguments(__doc__)
    backgrounds = load_backgrounds(arguments.recordings, arguments.split)
    report_backgrounds(backgrounds, arguments.model)
    report_ship_level(backgrounds, arguments.model)


if __name__ == "__main__":
    main()
