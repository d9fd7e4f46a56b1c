"""Table 4 of Chen et al.: the paper's method and uwsep's default, on the same mixtures.

Usage: python experiments/three_chirps.py [--count 20]
"""

import argparse

import numpy as np

import uwsep
from uwsep.datasets.shards import Example
from uwsep.simulation.examples import ExampleGenerator
from uwsep.simulation.scenario import load_scenario

PAPER_SCORES = {  # ξ, PSR and SIR_M at each SNR in dB
    0: (0.60, 0.71, 5.82),
    5: (0.62, 0.72, 5.47),
    10: (0.74, 0.82, 15.56),
    15: (0.81, 0.85, 27.93),
    20: (0.89, 0.90, 316.21),
    np.inf: (0.98, 0.98, 24193.72),
}
METHOD_OPTIONS = {
    # The paper's STFT: a 512-point Hamming window with 25% overlap.
    "Plain": {"plain": True, "n_fft": 512, "hop": 384, "window": "hamming"},
    "Default": {},
}


def format_scores(similarity: float, psr: float, sir_m: float) -> str:
    return f"{similarity:.3f} | {psr:.3f} | {sir_m:,.{0 if sir_m > 100 else 1}f}"


def score_method(
    examples: list[Example], sample_rate: int, snr_db: float, options: dict
) -> tuple[float, float, float]:
    """Return the mean ξ, the mean PSR and the median SIR_M."""
    rows = []
    for seed, (noiseless, sources, parameters) in enumerate(examples):
        noise = np.random.default_rng(seed).standard_normal(noiseless.shape, np.float32)
        mixture = noiseless + noise * noiseless.std() * 10 ** (-snr_db / 20)
        separation = uwsep.separate(
            mixture, sample_rate, method="spatial", n_sources=3, keep_masks=True, **options
        )
        scores = uwsep.evaluate(np.c_[parameters["mixing"]["matrix"][0]] * sources, separation)
        rows.append([scores[key] for key in ("similarity", "psr", "sir_m")])
    similarity, psr, sir_m = np.swapaxes(rows, 0, 1)
    return similarity.mean(), psr.mean(), np.median(sir_m)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=20, help="the number of mixing matrices")
    count = parser.parse_args().count
    scenario = load_scenario("three-chirps").model_copy(update={"noise": None})
    # The references are the first channel's images, so every chirp needs gain on both channels.
    examples = [
        example
        for example in ExampleGenerator(scenario, seed=0).generate_examples(range(3 * count))
        if np.min(example.parameters["mixing"]["matrix"]) > 0.1
    ][:count]
    header = [
        f"{method} {metric}"
        for method in ("Paper", *METHOD_OPTIONS)
        for metric in ("ξ", "PSR", "SIR_M")
    ]
    print(f"| SNR, dB | {' | '.join(header)} |\n| --- |{' ---: |' * len(header)}")
    for snr_db, paper_scores in PAPER_SCORES.items():
        cells = [format_scores(*paper_scores)]
        for options in METHOD_OPTIONS.values():
            scores = score_method(examples, scenario.sample_rate, snr_db, options)
            cells.append(format_scores(*scores))
        print(f"| {'No noise' if snr_db == np.inf else snr_db} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
