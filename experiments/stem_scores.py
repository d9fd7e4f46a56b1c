"""Measure the separation scores in the model card.

Usage: python experiments/stem_scores.py RECORDINGS [--split test] [--model PATH]
"""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np
from field_mixtures import CONDITIONS, SAMPLE_RATE, FieldMixtureSampler, Stems, parse_arguments
from reporting import print_numeric_table

import uwsep
from uwsep.audio.resampling import resample_audio
from uwsep.evaluation.metrics import compute_energy, compute_sdr
from uwsep.models.stems.settings import DEFAULT_STEMS

MIN_SI_SDR_DB = -30


def compute_improvements(
    sampler: FieldMixtureSampler, condition: str, count: int, model: str, sample_rate: int
) -> list[float]:
    """Return each stem's mean SI-SDR improvement in dB, followed by the mean of those.

    A mixture is skipped unless each stem keeps over 10% of its power at `sample_rate`.
    """
    improvements_db = defaultdict(list)
    for stems in sampler.generate_mixtures(condition, count):
        references = {
            stem: resample_audio(audio, SAMPLE_RATE, sample_rate) for stem, audio in stems.items()
        }
        if all(references[stem].var() > 0.1 * stems[stem].var() for stem in stems):
            separation = uwsep.separate(sum(references.values()), sample_rate, model=model)
            scores = uwsep.evaluate(references, separation)
            clamping_db = np.maximum(MIN_SI_SDR_DB - scores["si_sdr"], 0)
            values_db = scores["si_sdr_improvement"] + clamping_db
            for stem, value_db in zip(references, values_db, strict=True):
                if (condition, stem) != ("faint", "ship"):
                    improvements_db[stem].append(value_db)
    means_db = [np.mean(improvements_db.get(stem, np.nan)) for stem in DEFAULT_STEMS]
    return [*means_db, np.nanmean(means_db)]


def report_improvements(sampler: FieldMixtureSampler, count: int, model: str) -> None:
    rows = {
        f"`{condition}`, {sample_rate // 1000} kHz": compute_improvements(
            sampler, condition, count, model, sample_rate
        )
        for sample_rate in (SAMPLE_RATE, 8000, 2000)
        for condition in CONDITIONS
    }
    print_numeric_table(["SI-SDR improvement, dB", *DEFAULT_STEMS, "Mean"], rows)


def report_leakage(sampler: FieldMixtureSampler, count: int, model: str) -> None:
    rng, rows = np.random.default_rng(0), {}
    for stem in (stem for stem in DEFAULT_STEMS if stem in sampler.excerpts_by_stem):
        fractions = []
        for _ in range(count):
            excerpt = sampler.sample_excerpt(rng, stem)
            estimates = uwsep.separate(excerpt, SAMPLE_RATE, model=model).sources
            fractions.append(compute_energy(estimates) / compute_energy(excerpt))
        rows[stem] = 100 * np.mean(fractions, axis=0)
    print_numeric_table(["Single source: % of its energy in", *DEFAULT_STEMS], rows, 2)


def report_invariance(mixtures: Iterable[Stems], model: str) -> None:
    def separate_stems(audio: np.ndarray, sample_rate: int, names: Iterable[str]) -> np.ndarray:
        separation = uwsep.separate(audio, sample_rate, model=model)
        return np.array([separation[name] for name in names])

    sdrs_db = defaultdict(list)
    for stems in mixtures:
        mixture = sum(stems.values())
        expected = separate_stems(mixture, SAMPLE_RATE, stems)
        attenuated = separate_stems(mixture / 1000, SAMPLE_RATE, stems)
        sdrs_db["60 dB quieter"].extend(compute_sdr(expected, 1000 * attenuated))
        mixture, expected = (
            resample_audio(audio, SAMPLE_RATE, 2 * SAMPLE_RATE) for audio in (mixture, expected)
        )
        upsampled = separate_stems(mixture, 2 * SAMPLE_RATE, stems)
        sdrs_db["At 96 kHz"].extend(compute_sdr(expected, upsampled))
    rows = {label: [np.min(values), np.median(values)] for label, values in sdrs_db.items()}
    print_numeric_table(["Agreement with the same recording, dB", "Minimum", "Median"], rows)


def main() -> None:
    arguments = parse_arguments(__doc__)
    sampler = FieldMixtureSampler(arguments.recordings, arguments.split)
    counts = {stem: len(recordings) for stem, recordings in sampler.excerpts_by_stem.items()}
    print("Recordings:", counts)
    report_improvements(sampler, arguments.count, arguments.model)
    report_leakage(sampler, arguments.count // 2, arguments.model)
    report_invariance(sampler.generate_mixtures("even", arguments.count // 2), arguments.model)


if __name__ == "__main__":
    main()
