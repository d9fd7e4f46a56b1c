"""Mixtures of field recordings, for the experiments on the shipped model and its tables."""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from scipy import signal

from uwsep.audio.resampling import resample_audio
from uwsep.datasets.corpus import list_clips
from uwsep.models.stems.settings import DEFAULT_STEMS
from uwsep.training.tasks.stems.bank import StemBank, StemClip
from uwsep.training.tasks.stems.recipe import StemDataSettings

SAMPLE_RATE, DURATION_S = 48_000, 4
BACKGROUND_STEMS, EVENT_STEMS = ("ship", "ambient"), ("biological", "sonar", "impulsive")
CONDITIONS = ("even", "faint", "floor")
MIN_EVENT_ENERGY_FRACTION = 0.85

type Stems = dict[str, np.ndarray]


def parse_arguments(description: str | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("recordings", type=Path, help="a directory with a subdirectory per stem")
    parser.add_argument("--split", default="test")
    parser.add_argument("--model", default="stems")
    parser.add_argument("--count", type=int, default=60, help="mixtures per condition")
    return parser.parse_args()


class FieldMixtureSampler:
    """Mixes 4 s excerpts, which are unprocessed except for a high-pass filter at 20 Hz.

    An excerpt of an event is used only if 85% of its energy is above its clip's noise floor.

    Attributes:
        excerpts_by_stem: For each stem, a list of excerpts for each recording.
    """

    def __init__(self, directory: Path, split: str) -> None:
        clips = list_clips(directory, split)
        self.clips = [clip for clip in clips if clip.category in DEFAULT_STEMS]
        self.excerpts_by_stem: dict[str, list[list[np.ndarray]]] = {}
        bank = StemBank(self.clips, StemDataSettings(), SAMPLE_RATE)
        for stem, recordings in bank.recordings_by_stem.items():
            excerpts = [[*_iterate_excerpts(clip) for clip in clips] for clips in recordings]
            if any(excerpts):
                self.excerpts_by_stem[stem] = list(filter(None, excerpts))

    def sample_excerpt(
        self, rng: np.random.Generator, stem: str, level_db: float = 0
    ) -> np.ndarray:
        recordings = self.excerpts_by_stem[stem]
        excerpts = recordings[rng.integers(len(recordings))]
        excerpt = excerpts[rng.integers(len(excerpts))]
        return excerpt * np.float32(0.01 * 10 ** (level_db / 20) / excerpt.std())

    def generate_mixtures(self, condition: str, count: int) -> Iterator[Stems]:
        """Yield each mixture's stems.

        `even` is a background and an event within 5 dB of it. `faint` is a ship and an event
        10 to 20 dB below it. `floor` is a ship and ambient noise within 5 dB of it.
        """
        rng = np.random.default_rng(CONDITIONS.index(condition))
        event_stems = [stem for stem in EVENT_STEMS if stem in self.excerpts_by_stem]
        for index in range(count):
            cycle, event_index = divmod(index, len(event_stems))
            background = BACKGROUND_STEMS[cycle % 2] if condition == "even" else "ship"
            foreground = "ambient" if condition == "floor" else event_stems[event_index]
            level_db = rng.uniform(-20, -10) if condition == "faint" else rng.uniform(-5, 5)
            yield {
                background: self.sample_excerpt(rng, background),
                foreground: self.sample_excerpt(rng, foreground, level_db),
            }


def _iterate_excerpts(clip: StemClip) -> Iterator[np.ndarray]:
    high_pass = signal.butter(4, 20, "highpass", fs=clip.sample_rate, output="sos")
    signals = clip.read_excerpt(0, clip.sample_count)
    audio_and_noise = [signals.sum(axis=0), signals[1:].sum(axis=0)]
    filtered = signal.sosfiltfilt(high_pass, audio_and_noise).astype(np.float32)
    audio, noise = resample_audio(filtered, clip.sample_rate, SAMPLE_RATE)
    length = DURATION_S * SAMPLE_RATE
    for start in range(0, len(audio) - length + 1, SAMPLE_RATE):
        span = slice(start, start + length)
        if np.sum(noise[span] ** 2) < (1 - MIN_EVENT_ENERGY_FRACTION) * np.sum(audio[span] ** 2):
            yield audio[span]
