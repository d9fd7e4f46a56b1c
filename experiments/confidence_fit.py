"""Fit `Confidence` to the peak activity of the validation split's biological events.

Usage: python experiments/confidence_fit.py RECORDINGS [--model PATH]

A candidate event is real if it overlaps an annotated call. Those in the recordings of ships and
ambient noise are all false. Clips that only lack one species' call are left out, since they hold
other animals. The result belongs in `uwsep/analysis/event_detection.py`.
"""

import argparse
from pathlib import Path

import numpy as np
from event_detection import AnnotatedFile, find_overlaps, load_annotated_files
from field_mixtures import BACKGROUND_STEMS, SAMPLE_RATE
from sklearn.linear_model import LogisticRegression

import uwsep
from uwsep.adaptation.scoring import detect_events
from uwsep.datasets.corpus import list_clips, load_clip
from uwsep.models.stems.network import StemNetwork

SPLIT = "validation"


def label_candidates(file: AnnotatedFile, network: StemNetwork) -> list[tuple[float, bool]]:
    """Return each biological event's peak activity and whether it is real, in the file's band."""
    [events] = detect_events(network, [()], file.samples, file.sample_rate)
    rows = []
    for event in events:
        is_in_band = event.low_hz < file.band_hz[1] and event.high_hz > file.band_hz[0]
        if is_in_band and event.track_name == "biological":
            span_s = np.array([[event.start_sample, event.stop_sample]]) / file.sample_rate
            rows.append((event.peak_activity, find_overlaps(span_s, file.call_times_s).any()))
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recordings", type=Path)
    parser.add_argument("--model", default="stems")
    arguments = parser.parse_args()
    files = [x for x in load_annotated_files(arguments.recordings, SPLIT) if len(x.call_times_s)]
    for clip in list_clips(arguments.recordings, SPLIT):
        if clip.category in BACKGROUND_STEMS:
            samples, no_calls = load_clip(clip, SAMPLE_RATE), np.empty((0, 2))
            files.append(AnnotatedFile(clip.category, samples, SAMPLE_RATE, (0, np.inf), no_calls))
    network = uwsep.load_model(arguments.model)
    rows = np.array([*label_candidates(file, network) for file in files])
    fit = LogisticRegression(alpha=0).fit(rows[:, :-1], rows[:, -1])
    print(f"{len(rows)} candidates, of which {rows[:, -1].sum():.0f} are real")
    print(f"Slope and intercept: {fit.coef_.item():.2f}, {fit.intercept_.item():.2f}")


if __name__ == "__main__":
    main()
