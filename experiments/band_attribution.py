"""Measure which stems receive real ultrasound, airguns and blue whale calls.

Usage: python experiments/band_attribution.py RECORDINGS [--split test] [--model PATH]

These recordings have no reference tracks. So the sound of interest is taken to be the bins of its
band that stand `MIN_PROMINENCE_DB` above their own median over time.
"""

from collections import defaultdict
from typing import NamedTuple

import numpy as np
from field_mixtures import parse_arguments
from reporting import print_numeric_table

import uwsep
from uwsep.audio.reading import read_audio
from uwsep.datasets.corpus import list_clips
from uwsep.dsp.fft_sizes import round_fft_size
from uwsep.models.stems.settings import DEFAULT_STEMS

MIN_PROMINENCE_DB = 13  # Gaussian noise exceeds this in one bin of a million
MIN_PROMINENT_FRACTION = 0.05  # of the band's power; a clip with less lacks the sound
MAX_DURATION_S = 60


class Case(NamedTuple):
    label: str
    pattern: str
    """A glob for the clips' paths."""
    band_hz: tuple[float, float]
    frame_duration_s: float


CASES = (
    Case("Animals above 24 kHz", "biological/*", (24_000, np.inf), 0.004),
    Case("Sonars above 24 kHz", "sonar/*", (24_000, np.inf), 0.004),
    Case("Sonars, 47 to 53 kHz", "sonar/*", (47_000, 53_000), 0.004),
    Case("Airguns, 20 to 500 Hz", "*airgun*", (20, 500), 0.128),
    Case("Blue whales, 12 to 25 Hz", "*blue*whale*", (12, 25), 0.512),
)


def compute_percentages(
    samples: np.ndarray, sample_rate: float, case: Case, model: str
) -> np.ndarray | None:
    """Return each stem's part of the prominent power, or None if the band has too little."""
    n_fft = round_fft_size(case.frame_duration_s * sample_rate)
    frequencies_hz = np.fft.rfftfreq(n_fft, 1 / sample_rate)
    is_in_band = (case.band_hz[0] < frequencies_hz) & (frequencies_hz < case.band_hz[1])
    spectrum = uwsep.stft(samples, n_fft)[is_in_band]
    power = np.abs(spectrum) ** 2
    is_prominent = power > 10 ** (MIN_PROMINENCE_DB / 10) * np.median(power, axis=1, keepdims=True)
    if power[is_prominent].sum() <= MIN_PROMINENT_FRACTION * power.sum():
        return None
    result = uwsep.separate(samples, sample_rate, model=model)
    stems = uwsep.stft(np.stack([result[stem] for stem in DEFAULT_STEMS]), n_fft)[:, is_in_band]
    # Projections on the input, unlike powers, sum to its power.
    projections = (stems[:, is_prominent] @ spectrum[is_prominent].conj()).real
    return 100 * projections / power[is_prominent].sum()


def main() -> None:
    arguments = parse_arguments(__doc__)
    clips, rows = list_clips(arguments.recordings, arguments.split), {}
    for case in CASES:
        percentages_by_recording = defaultdict(list)
        for clip in clips:
            if not clip.path.match(case.pattern):
                continue
            audio, sample_rate = read_audio(clip.path)
            samples = np.atleast_2d(audio)[0, : round(MAX_DURATION_S * sample_rate)]
            percentages = compute_percentages(samples, sample_rate, case, arguments.model)
            if percentages is not None:
                percentages_by_recording[clip.recording].append(percentages)
        if means := [np.mean(values, axis=0) for values in percentages_by_recording.values()]:
            rows[f"{case.label}: {len(means)} recordings"] = np.mean(means, axis=0)
    print_numeric_table(["% of the prominent power in", *DEFAULT_STEMS], rows, 0)


if __name__ == "__main__":
    main()
