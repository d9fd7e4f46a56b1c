"""Measure `adapt_model` on the corpus's annotated recordings, through the events table.

Usage: python experiments/adaptation.py CORPUS [--split validation] [--only few-shot fish ...]

`few-shot` and `all-clips` need a `--model` whose event head hasn't trained on Cornell's clips.
"""

import argparse
import csv
import shutil
import tempfile
import time
from pathlib import Path

import numpy as np
import soundfile
from reporting import print_table
from sklearn.metrics import roc_auc_score, roc_curve

import uwsep
from uwsep.annotations.raven import read_raven_table
from uwsep.annotations.results import VERDICTS_FILE_NAME, Event, read_results
from uwsep.annotations.verdicts import Verdict, write_verdicts_table
from uwsep.audio.reading import read_audio
from uwsep.audio.resampling import resample_audio

SEGMENT_S = 2
FEW_SHOT_COUNT = 50
FALSE_RATES = (0.02, 0.05, 0.1)
REJECTED_COUNT = 20
CALL_INTERVAL_S = 5
CALL_SNR_RANGE_DB = (0, 10)
CALL_BINS = slice(7, 39)  # 50 to 300 Hz, at 2 kHz
MEASUREMENTS = ("few-shot", "all-clips", "fish", "site")

type Row = dict[str, str]


class Experiment:
    """Each `measure_` method returns rows of the result table: name, before, after, CPU time."""

    def __init__(self, arguments: argparse.Namespace, directory: Path) -> None:
        self.corpus, self.split, self.directory = arguments.corpus, arguments.split, directory
        self.model, self.seed = arguments.model, arguments.seed
        with (self.corpus / "manifest.csv").open(newline="", encoding="utf-8") as file:
            self.rows = [row for row in csv.DictReader(file) if row["stem"] == "annotated"]

    def select_paths(self, dataset: str, split: str, annotation: str) -> list[Path]:
        return [
            self.corpus / row["path"]
            for row in self.rows
            if dataset in row["path"] and (row["split"], row["annotation"]) == (split, annotation)
        ]

    def create_directory(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.directory))

    def adapt_model(self, labelled: Path) -> tuple[Path, str]:
        start_s = time.process_time()
        result = uwsep.adapt_model(
            labelled, self.create_directory(), model=self.model, seed=self.seed, show_progress=False
        )
        return result.model, f"{time.process_time() - start_s:.0f}"

    def detect_events(
        self, paths: list[Path], model: str | Path, min_confidence: float = 0
    ) -> list[Event]:
        output_directory = self.create_directory()
        uwsep.separate_files(
            paths,
            output_directory,
            model=model,
            events=True,
            tables_only=True,
            min_confidence=min_confidence,
            show_progress=False,
        )
        return read_results(output_directory).events

    def measure_clips(self, count: int | None) -> list[list[str]]:
        """Return the AUC on right whale clips, after `count` of each class, or all."""
        labelled, rng = self.create_directory(), np.random.default_rng(self.seed)
        for annotation, name in (("present", "upcall"), ("absent", "negative")):
            (labelled / name).mkdir()
            paths = self.select_paths("cornell", "train", annotation)
            for index in rng.permutation(len(paths))[:count]:
                shutil.copy(paths[index], labelled / name)
        model, cpu_time = self.adapt_model(labelled)
        calls, others = (self.select_paths("cornell", self.split, x) for x in ("present", "absent"))
        aucs = []
        for scored_model in (self.model, model):
            scores = dict.fromkeys((path.name for path in calls + others), 0.0)
            for event in self.detect_events(calls + others, scored_model):
                if event.stem == "biological":
                    name = event.recording.paths[0].name
                    scores[name] = max(scores[name], event.confidence)
            aucs.append(roc_auc_score(np.arange(len(scores)) < len(calls), list(scores.values())))
        title = f"{count} + {count}" if count else "all"
        return [[f"Right whale clips, after {title}: AUC", *(f"{x:.3f}" for x in aucs), cpu_time]]

    def measure_fish(self) -> list[list[str]]:
        """Return the recall on the fish recording's second half, after its first half's boxes."""
        [path] = self.select_paths("ecosound", "validation", "exhaustive")
        first_path, second_path = self.split_recording(path)
        half_s = soundfile.info(first_path).duration
        boxes = [x.box for x in read_raven_table(Path(f"{path}.selections.txt"))]
        lines = ["Begin Time (s)\tEnd Time (s)\tLow Freq (Hz)\tHigh Freq (Hz)\tLabel"] + [
            f"{x.begin_s}\t{x.end_s}\t{x.low_hz}\t{x.high_hz}\tfish"
            for x in boxes
            if x.begin_s < half_s
        ]
        first_path.with_suffix(".txt").write_text("\n".join(lines), encoding="utf-8")
        model, cpu_time = self.adapt_model(first_path.parent)

        # A segment is positive if it holds a call's midpoint, and negative if none is within 1 s.
        times_s = np.array([(x.begin_s, x.end_s) for x in boxes if x.end_s > half_s]) - half_s
        labels = np.zeros(int(half_s // SEGMENT_S) + 1, int)
        for start, stop in ((times_s + np.array([-1, 1])).clip(0) // SEGMENT_S).astype(int):
            labels[start : stop + 1] = -1
        labels[(times_s.mean(axis=1).clip(0) // SEGMENT_S).astype(int)] = 1
        recalls = []
        for scored_model in (self.model, model):
            scores = np.zeros(len(labels))
            for event in self.detect_events([second_path], scored_model):
                box = event.box
                if event.stem == "biological" and box.low_hz < 1000:
                    segments = slice(int(box.begin_s // SEGMENT_S), int(box.end_s // SEGMENT_S) + 1)
                    scores[segments] = np.maximum(scores[segments], event.confidence)
            false_rates, true_rates, _ = roc_curve(labels[labels >= 0], scores[labels >= 0])
            recalls.append([true_rates[false_rates <= rate].max() for rate in FALSE_RATES])
        return [
            [f"Fish: recall at a false rate of {rate:.0%}", f"{x:.3f}", f"{y:.3f}", cpu_time]
            for rate, x, y in zip(FALSE_RATES, *recalls, strict=True)
        ]

    def measure_site(self) -> list[list[str]]:
        """Return the false events and the recall on a file's second half, after its first."""
        path = self.select_paths("acodet", "train", "absent")[self.split == "test"]
        first_path, second_path = self.split_recording(path)
        candidates = self.detect_events([first_path], self.model)
        # A model with few false events is scored at the threshold that lists enough to reject.
        threshold = min(sorted(x.confidence for x in candidates)[-REJECTED_COUNT:][0], 0.5)
        events = [x for x in candidates if x.confidence >= threshold]
        rng = np.random.default_rng(self.seed)
        rejected = [events[index] for index in rng.permutation(len(events))[:REJECTED_COUNT]]
        directory = events[0].recording.directory
        verdicts = [Verdict(x.recording, x.box, "rejected", stem=x.stem) for x in rejected]
        write_verdicts_table(directory / VERDICTS_FILE_NAME, verdicts)
        model, cpu_time = self.adapt_model(directory)

        mixture_path, call_times_s = self.mix_calls(second_path, rng)
        false_counts, recalls = [], []
        for scored_model in (self.model, model):
            false_counts.append(len(self.detect_events([second_path], scored_model, threshold)))
            boxes = [x.box for x in self.detect_events([mixture_path], scored_model, threshold)]
            is_found = [any(x.begin_s < t < x.end_s for x in boxes) for t in call_times_s]
            recalls.append(np.mean(is_found))
        title = f"Site, after {len(rejected)} rejections: false events above {threshold:.2g}"
        return [
            [title, *map(str, false_counts), cpu_time],
            ["Site: recall on mixed-in calls", *(f"{x:.3f}" for x in recalls), ""],
        ]

    def split_recording(self, path: Path) -> list[Path]:
        """Write each half of a recording to a directory of its own."""
        samples, sample_rate = read_audio(path)
        paths = [self.create_directory() / "half.wav" for _ in range(2)]
        for half_path, half in zip(paths, np.array_split(samples[0], 2), strict=True):
            soundfile.write(half_path, half, int(sample_rate), "FLOAT")
        return paths

    def mix_calls(self, noise_path: Path, rng: np.random.Generator) -> tuple[Path, np.ndarray]:
        """Add the clearest right whale clips to a recording. Return it, and the calls' times."""
        noise, sample_rate = read_audio(noise_path)
        times_s = np.arange(CALL_INTERVAL_S / 2, noise.shape[1] / sample_rate - 2, CALL_INTERVAL_S)
        calls = []
        for path in self.select_paths("cornell", self.split, "present"):
            samples, clip_rate = read_audio(path)
            calls.append(extract_call(resample_audio(samples[0], clip_rate, sample_rate)))
        calls.sort(key=lambda entry: -entry[1])
        mixture = noise[0].copy()
        band_power = np.median(np.sum(np.abs(uwsep.stft(mixture, 256)[CALL_BINS]) ** 2, axis=0))
        for time_s, (call, _) in zip(times_s, calls, strict=False):
            frame_power = np.sum(np.abs(uwsep.stft(call, 256)) ** 2, axis=0)
            ratio = 10 ** (rng.uniform(*CALL_SNR_RANGE_DB) / 10)
            start = round(time_s * sample_rate) - 64 * frame_power.argmax()
            mixture[start : start + len(call)] += call * np.sqrt(
                ratio * band_power / frame_power.max()
            )
        path = self.create_directory() / "mixture.wav"
        soundfile.write(path, mixture, int(sample_rate), "FLOAT")
        return path, times_s


def extract_call(samples: np.ndarray) -> tuple[np.ndarray, float]:
    """Return the cells of a clip that stand above its noise, and their peak SNR."""
    spectrum = uwsep.stft(samples, 256)
    power = np.abs(spectrum) ** 2
    snr = np.zeros_like(power)
    snr[CALL_BINS] = (power / np.median(power, axis=1, keepdims=True))[CALL_BINS]
    mask = 1 - 5 / np.maximum(snr, 5)
    return uwsep.istft(spectrum * mask, length=len(samples)), float(snr.max())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("corpus", type=Path, help="the corpus, with its manifest.csv")
    parser.add_argument("--split", default="test", choices=("validation", "test"))
    parser.add_argument("--only", nargs="+", default=("fish", "site"), choices=MEASUREMENTS)
    parser.add_argument("--model", default="stems", help="the model to adapt")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        experiment = Experiment(arguments, Path(name))
        measurements = {
            "few-shot": lambda: experiment.measure_clips(FEW_SHOT_COUNT),
            "all-clips": lambda: experiment.measure_clips(None),
            "fish": experiment.measure_fish,
            "site": experiment.measure_site,
        }
        rows = [row for key in arguments.only for row in measurements[key]()]
    print_table("Adaptation", ["", "Before", "After", "CPU time of adapting (s)"], rows)


if __name__ == "__main__":
    main()
