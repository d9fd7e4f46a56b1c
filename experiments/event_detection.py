"""Score `Confidence` against people's annotations of calls, beside an energy detector.

Usage: python experiments/event_detection.py RECORDINGS [--split test] [--model PATH]

The manifest's `annotation` is "present" or "absent" for a whole file, or "exhaustive" for a file
whose calls are all in `FILE.selections.txt`. `low_hz` and `high_hz` give the species' band.
"""

from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np
from field_mixtures import parse_arguments
from field_tables import Table, compute_tables, read_table
from reporting import print_numeric_table
from scipy import ndimage
from sklearn.metrics import roc_auc_score

import uwsep
from uwsep.analysis.confidence import DEFAULT_MIN_CONFIDENCE
from uwsep.audio.reading import read_audio

SEGMENT_S = 2
GUARD_S = 1  # a segment this near a call, but without its midpoint, isn't scored
CONFIDENCE_EDGES = (0, 0.25, 0.5, 0.75, 0.9, 1)


class AnnotatedFile(NamedTuple):
    dataset: str
    samples: np.ndarray
    sample_rate: float
    band_hz: tuple[float, float]
    call_times_s: np.ndarray
    """`(calls, 2)`. A file that is annotated as "present" is one call."""


def get_times(selections: Table) -> np.ndarray:
    times_s = [[row["Begin Time (s)"], row["End Time (s)"]] for row in selections]
    return np.array(times_s, float).reshape(-1, 2)


def load_file(directory: Path, row: dict[str, str]) -> AnnotatedFile:
    path = directory / row["path"]
    audio, sample_rate = read_audio(path)
    samples = np.atleast_2d(audio)[0]
    if row["annotation"] == "exhaustive":
        call_times_s = get_times(read_table(Path(f"{path}.selections.txt"), "\t"))
    else:
        call_times_s = np.array([[0, len(samples) / sample_rate]])[: row["annotation"] == "present"]
    band_hz = float(row["low_hz"]), float(row["high_hz"])
    return AnnotatedFile(path.parent.name, samples, sample_rate, band_hz, call_times_s)


def load_annotated_files(directory: Path, split: str) -> list[AnnotatedFile]:
    return [
        load_file(directory, row)
        for row in read_table(directory / "manifest.csv", ",")
        if row["split"] == split and row.get("annotation") in ("exhaustive", "present", "absent")
    ]


def find_overlaps(spans_s: np.ndarray, other_spans_s: np.ndarray) -> np.ndarray:
    """Return `(spans, other spans)`: whether each pair overlaps in time."""
    return (spans_s[:, :1] < other_spans_s[:, 1]) & (other_spans_s[:, 0] < spans_s[:, 1:])


def compute_segment_energy(file: AnnotatedFile, segments_s: np.ndarray) -> np.ndarray:
    """Return each segment's peak smoothed power in the band, relative to each bin's median."""
    n_fft = round(file.sample_rate / 32) * 4
    frequencies_hz = np.fft.rfftfreq(n_fft, 1 / file.sample_rate)
    is_in_band = (file.band_hz[0] <= frequencies_hz) & (frequencies_hz <= file.band_hz[1])
    power = np.abs(uwsep.stft(file.samples, n_fft)[is_in_band]) ** 2
    excess = ndimage.uniform_filter(power / np.median(power, axis=1, keepdims=True), (5, 9))
    frames = (segments_s * file.sample_rate / (n_fft // 4)).astype(int)
    return np.array([excess[:, start:stop].max() for start, stop in frames])


def score_file(file: AnnotatedFile, events: Table) -> tuple[np.ndarray, np.ndarray]:
    """Return rows of (label, confidence, energy) by segment, and (confidence, is real)."""
    events = [
        row
        for row in events
        if row["Annotation"] == "biological"
        and float(row["Low Freq (Hz)"]) < file.band_hz[1]
        and float(row["High Freq (Hz)"]) > file.band_hz[0]
    ]
    confidences = np.array([row["Confidence"] for row in events], float)
    segment_count = int(len(file.samples) / file.sample_rate / SEGMENT_S)
    segments_s = SEGMENT_S * (np.arange(segment_count)[:, None] + np.array([0, 1]))
    labels = np.isin(np.arange(segment_count), file.call_times_s.mean(axis=1) // SEGMENT_S)
    is_near_call = find_overlaps(segments_s, file.call_times_s + np.array([-GUARD_S, GUARD_S]))
    scores = (find_overlaps(segments_s, get_times(events)) * confidences).max(axis=1, initial=0)
    segment_rows = np.column_stack([labels, scores, compute_segment_energy(file, segments_s)])
    is_real = find_overlaps(get_times(events), file.call_times_s).any(axis=1)
    selection_rows = np.column_stack([confidences, is_real])
    return segment_rows[labels | ~is_near_call.any(axis=1)], selection_rows


def report_detection(segments_by_dataset: dict[str, list[np.ndarray]]) -> None:
    rows = {}
    for dataset, segments in segments_by_dataset.items():
        labels, confidences, energies = np.vstack(segments).T
        is_listed = confidences >= DEFAULT_MIN_CONFIDENCE
        if 0 < labels.mean() < 1:
            aucs = [
                roc_auc_score(labels, x) for x in (confidences * is_listed, confidences, energies)
            ]
            rows[dataset] = [is_listed[labels == 1].mean(), is_listed[labels == 0].mean(), *aucs]
    header = ["Recall", "False rate", "AUC", "AUC of all candidates", "AUC of energy"]
    print_numeric_table([f"Segments of {SEGMENT_S} s", *header], rows, 3)


def report_calibration(confidences: np.ndarray, is_real: np.ndarray) -> None:
    """Print the precision by confidence."""
    rows = {}
    bins = np.digitize(confidences, CONFIDENCE_EDGES[1:-1])
    for index in np.unique(bins):
        label = f"{CONFIDENCE_EDGES[index]} to {CONFIDENCE_EDGES[index + 1]}: {sum(bins == index)}"
        rows[label] = [confidences[bins == index].mean(), is_real[bins == index].mean()]
    print_numeric_table(["Confidence: selections", "Mean confidence", "Marked as a call"], rows, 2)


def main() -> None:
    arguments = parse_arguments(__doc__)
    files = load_annotated_files(arguments.recordings, arguments.split)
    signals = [(file.samples, file.sample_rate) for file in files]
    segments_by_dataset, selections = defaultdict(list), []
    tables = compute_tables(signals, arguments.model, min_confidence=0)
    for file, (_, events) in zip(files, tables, strict=True):
        segment_rows, selection_rows = score_file(file, events)
        segments_by_dataset[file.dataset].append(segment_rows)
        selections.append(selection_rows)
    report_detection(segments_by_dataset)
    report_calibration(*np.vstack(selections).T)


if __name__ == "__main__":
    main()
