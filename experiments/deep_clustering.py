"""Reproduce the experiments of Chen et al. 2022 (doi:10.3390/s22155598), section 4.3.2.

    python experiments/deep_clustering.py RECORDINGS -o runs/chen

RECORDINGS has the subdirectories sonar, ship and ambient: the paper's sources A, B and C. This
trains an RNN, an LSTM and a Bi-LSTM with one recipe, prints Tables 5, 6 and 7, and plots Figures 12
and 13. Run it again to resume the training. With --model it trains nothing: Table 7 has rows for
each of those models, and the other reports use the first.
"""

import argparse
import itertools
import tomllib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from deep_clustering_figures import plot_noise_curves, plot_spectrograms
from deep_clustering_methods import (
    Method,
    apply_ideal_mask,
    apply_oracle_spectrum_mask,
    create_network_method,
    create_spatial_method,
    mix_to_two_channels,
)
from reporting import print_table

import uwsep
from uwsep.datasets.mixtures import MixtureSampler, Trial
from uwsep.evaluation.model_scores import ModelScores, ScoreRow, score_result
from uwsep.support.parallel.thread_limits import get_thread_count
from uwsep.support.toml_files import find_toml
from uwsep.training.task_registry import SHIPPED_RECIPE_DIRECTORY

CELL_NAMES = {"bi-lstm": "Bi-LSTM", "lstm": "LSTM", "rnn": "RNN"}
REPORTS = ("table-5", "table-6", "table-7", "figure-12", "figure-13")
SPLITS = {"known": "train", "unseen": "test"}
DURATION_S = 6
SEED = 2022
MAX_SCORING_THREADS = 4
SNRS_DB = (0, 10, 20, 30, 40)
MIN_DISJOINT_SIMILARITY = 0.85
"""A mixture's sources count as disjoint if the ideal binary mask reaches this ξ for each."""


def train_network(arguments: argparse.Namespace, cell: str) -> Path:
    """Train one network. Only `cell` differs among the three."""
    path = find_toml(arguments.recipe, SHIPPED_RECIPE_DIRECTORY, "recipe")
    recipe = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    recipe.setdefault("network", {})["cell"] = cell
    recipe.setdefault("data", {})["kinds"] = arguments.kinds
    run_directory = arguments.out / cell
    return uwsep.train(recipe, run_directory, data=arguments.recordings, steps=arguments.steps)


def score_method(method: Method, trials: Iterable[Trial]) -> ModelScores:
    def score_trial(index: int, trial: Trial) -> list[ScoreRow]:
        return score_result(trial, method(trial), index)

    with ThreadPoolExecutor(min(get_thread_count(), MAX_SCORING_THREADS)) as executor:
        rows_by_trial = executor.map(score_trial, itertools.count(), trials)
        return ModelScores([row for rows in rows_by_trial for row in rows])


def format_similarity(scores: ModelScores) -> str:
    lower, upper = scores.interval("similarity")
    return f"{scores.mean('similarity'):.3f} ± {(upper - lower) / 2:.3f}"


def print_sir_table(
    title: str,
    kinds: list[str],
    methods: dict[str, Method],
    trials_by_split: dict[str, list[Trial]],
) -> None:
    """Print each source's input SIR, output SIR and PSR: the columns of Tables 5 and 6."""
    rows = []
    for split, trials in trials_by_split.items():
        input_sirs_db = defaultdict(list)
        for trial in trials:
            for name, source in zip(trial.names, trial.sources, strict=True):
                power_ratio = np.var(source) / np.var(trial.mixture[0] - source)
                input_sirs_db[name].append(10 * np.log10(power_ratio))
        for label, method in methods.items():
            scores = score_method(method, trials)
            for name in sorted(scores.names, key=kinds.index):
                input_db, output_db = np.mean(input_sirs_db[name]), scores.mean("sir_m_db", name)
                cells = [f"{value:.1f}" for value in (input_db, output_db, output_db - input_db)]
                cells += [f"{scores.mean(key, name):.2f}" for key in ("psr", "similarity")]
                rows.append([split, label, name, *cells])
    header = ["Recordings", "Masks", "Source", "SIR in, dB", "SIR out, dB", "Gain, dB", "PSR", "ξ"]
    print_table(title, header, rows)


def print_table_7(methods: dict[str, Method], trials_by_split: dict[str, list[Trial]]) -> None:
    for split, trials in trials_by_split.items():
        scores_by_method = {
            label: score_method(method, trials) for label, method in methods.items()
        }
        # The paper's method assumes that one source dominates each bin (eq. 1).
        overlapping_indices = {
            index
            for index, _, metrics in scores_by_method["Ideal binary mask"].rows
            if metrics["similarity"] < MIN_DISJOINT_SIMILARITY
        }
        rows = []
        for label, scores in scores_by_method.items():
            metrics = zip(scores["similarity"], scores["psr"], scores["sir_m_db"], strict=True)
            cells = ("{:.2f} / {:.2f} / {:.1f}".format(*values) for values in metrics)
            disjoint_rows = [row for row in scores.rows if row[0] not in overlapping_indices]
            disjoint_cell = format_similarity(ModelScores(disjoint_rows)) if disjoint_rows else ""
            rows.append([label, *cells, format_similarity(scores), disjoint_cell])
        header = [f"{name}: ξ / PSR / SIR_M, dB" for name in scores.names]
        header += ["Mean ξ", f"On the {len(trials) - len(overlapping_indices)} nearly disjoint"]
        print_table(f"Table 7: {len(trials)} mixtures, {split}", ["Masks", *header], rows)


def add_white_noise(trials: Sequence[Trial], snr_db: float) -> list[Trial]:
    rng = np.random.default_rng([SEED, int(snr_db)])
    noisy_trials = []
    for trial in trials:
        noise = rng.standard_normal(trial.mixture.shape, np.float32) * trial.mixture[0].std()
        noisy_trials.append(trial._replace(mixture=trial.mixture + noise * 10 ** (-snr_db / 20)))
    return noisy_trials


def plot_figure_12(methods: dict[str, Method], trials: list[Trial], path: Path) -> None:
    curves: dict[str, list[ModelScores]] = {label: [] for label in methods}
    for snr_db in SNRS_DB:
        noisy_trials = add_white_noise(trials, snr_db)
        for label, method in methods.items():
            curves[label].append(score_method(method, noisy_trials))
    rows = (
        [label, *(f"{scores.mean('similarity'):.2f}" for scores in curve)]
        for label, curve in curves.items()
    )
    header = ["Masks", *(f"{snr_db} dB" for snr_db in SNRS_DB)]
    print_table("Figure 12: mean ξ in white noise", header, rows)
    plot_noise_curves(SNRS_DB, curves, path)


def plot_figure_13(model_path: Path, trials: list[Trial], path: Path) -> None:
    noisy_trials = add_white_noise(trials, 0)
    methods = {
        "K = 3": create_network_method(model_path),
        "K = 4": create_network_method(model_path, noise_cluster=True),
    }
    scores_by_method = {
        label: score_method(method, noisy_trials) for label, method in methods.items()
    }
    rows = (
        [label, *(f"{value:.2f}" for value in scores["similarity"]), format_similarity(scores)]
        for label, scores in scores_by_method.items()
    )
    print_table("Figure 13: ξ at 0 dB", ["Clusters", *trials[0].names, "Mean"], rows)
    # Plot the mixture with the median improvement, not the best one.
    improvements = np.zeros(len(noisy_trials))
    for (index, _, metrics_k3), (*_, metrics_k4) in zip(
        scores_by_method["K = 3"].rows, scores_by_method["K = 4"].rows, strict=True
    ):
        improvements[index] += metrics_k4["similarity"] - metrics_k3["similarity"]
    trial = noisy_trials[np.argsort(improvements)[len(improvements) // 2]]
    noise = trial.mixture[0] - trial.sources.sum(axis=0)
    panels = [list(zip((*trial.names, "noise"), (*trial.sources, noise), strict=True))]
    for label, method in methods.items():
        separation = method(trial)
        scores = uwsep.evaluate(trial.sources, separation)
        titles = (f"{label}: ξ = {value:.2f}" for value in scores["similarity"])
        tracks = zip(titles, separation.sources[scores.assignment], strict=True)
        panels.append([*tracks, (f"{label}: residual", separation.residual)])
    plot_spectrograms(panels, trial.sample_rate, path)


def write_report(arguments: argparse.Namespace, report: str, model_paths: dict[str, Path]) -> None:
    """Print or plot `report`. `model_paths` maps a label to a model, with the Bi-LSTM first."""
    bi_lstm_path, kinds = next(iter(model_paths.values())), arguments.kinds
    sample_rate = uwsep.load_model(bi_lstm_path).sample_rate

    def generate_trials(split: str, n_sources: int, count: int) -> list[Trial]:
        sampler = MixtureSampler.from_directory(
            arguments.recordings, SPLITS[split], sample_rate, kinds
        )
        return list(sampler.generate_trials(count, DURATION_S, [n_sources], SEED))

    def generate_two_channel_trials(split: str, count: int) -> list[Trial]:
        rng = np.random.default_rng(SEED)
        return [mix_to_two_channels(trial, rng) for trial in generate_trials(split, 3, count)]

    learned = {"Bi-LSTM": create_network_method(bi_lstm_path)}
    spatial = {"α/φ as in the paper": create_spatial_method(plain=True)}
    ideal = {"Ideal binary mask": apply_ideal_mask}
    quarter_count = max(arguments.count // 4, 2)
    if report == "table-5":
        trials = {split: generate_trials(split, 2, 2 * quarter_count) for split in SPLITS}
        print_sir_table("Table 5: two sources", kinds, learned | ideal, trials)
    elif report == "table-6":
        trials = {split: generate_two_channel_trials(split, 2 * quarter_count) for split in SPLITS}
        print_sir_table("Table 6: three sources", kinds, learned | spatial | ideal, trials)
    elif report == "table-7":
        methods = {}
        for label, path in model_paths.items():
            methods[label] = create_network_method(path)
            methods[f"{label}, soft masks"] = create_network_method(path, soft_masks=True)
        methods["Oracle source spectra"] = apply_oracle_spectrum_mask
        trials = {split: generate_trials(split, 3, arguments.count) for split in SPLITS}
        print_table_7(methods | ideal, trials)
    elif report == "figure-12":
        spatial["α/φ, uwsep's default"] = create_spatial_method()
        learned["Bi-LSTM, noise cluster"] = create_network_method(bi_lstm_path, noise_cluster=True)
        trials = generate_two_channel_trials("known", quarter_count)
        plot_figure_12(learned | spatial | ideal, trials, arguments.out / "figure-12.png")
    else:
        trials = generate_trials("known", 3, 2 * quarter_count)
        plot_figure_13(bi_lstm_path, trials, arguments.out / "figure-13.png")


def main() -> None:
    stages = [*CELL_NAMES, *REPORTS]
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("recordings", type=Path)
    parser.add_argument("-o", "--out", type=Path, default=Path("runs/chen"))
    parser.add_argument("--kinds", nargs=3, default=["sonar", "ship", "ambient"], help="A, B and C")
    parser.add_argument("--recipe", default="deep-clustering-compact")
    parser.add_argument("--steps", type=int, help="per network; overrides the recipe")
    parser.add_argument("--model", type=Path, nargs="+", help="trained models to score")
    parser.add_argument("--count", type=int, default=160, help="mixtures for Table 7")
    parser.add_argument("--only", nargs="+", choices=stages, help="stages to run")
    arguments = parser.parse_args()

    arguments.out.mkdir(parents=True, exist_ok=True)
    try:
        for stage in arguments.only or stages:
            if arguments.model:
                model_paths = {str(path): path for path in arguments.model}
            else:
                required_cell = stage if stage in CELL_NAMES else "bi-lstm"
                cells = CELL_NAMES if stage == "table-7" else [required_cell]
                model_paths = {CELL_NAMES[cell]: train_network(arguments, cell) for cell in cells}
            if stage in REPORTS:
                write_report(arguments, stage, model_paths)
    except uwsep.InputError as error:
        parser.exit(1, f"error: {error}\n")


if __name__ == "__main__":
    main()
