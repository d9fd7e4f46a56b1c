"""Reproduce Song et al. 2024 (doi:10.3390/rs16040653), and compare with uwsep's own methods.

    python experiments/rann.py --ships A.flac B.flac --unheard RECORDINGS -o runs/song

This trains every network, prints Tables 1 to 3 and plots Figures 3 to 6. Run it again to resume.
With --only it runs a subset of the stages, and the tables mark the rows that have not been run.
"""

import argparse
import time
import tomllib
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from rann_figures import plot_spectra, plot_waveforms
from rann_runs import RANN_LEARNING_RATE, RunSpec, Workspace, create_short_runs, estimate_sources
from reporting import print_table

import uwsep
from uwsep.datasets.dataset import Dataset
from uwsep.simulation.scenario import SHIPPED_SCENARIO_DIRECTORY

DATASET_NAMES = ("ships", "lines")
PAPER_PARAMETER_COUNTS = ("0.3 M", "24 K", "3.4 M", "1.1 M", "2.1 M", "3.2 M", "4.2 M")
PAPER_SDR_DB = {
    "ships": (4.495, -2.947, -4.453, 4.492, 4.651, 4.674, 4.684),
    "lines": (8.621, -0.842, -2.939, 11.003, 12.699, 12.850, 12.922),
}
PAPER_RANN_RUN = RunSpec("rann-paper", "rann-{}")
PHYSICS_RUN = RunSpec("physics", "physics")
FILTER_RUNS = {
    f"Least squares, {tap_count} tap{'s' * (tap_count > 1)}": RunSpec(
        f"filter-{tap_count}", "least-squares", {"taps": tap_count}
    )
    for tap_count in (1, 41, 201, 301)
}
WATER, DISTANCES_M = uwsep.BubblyWater(), np.array([10_000, 12_000])


def print_paper_tables(workspace: Workspace, epoch_count: int, dataset_names: list[str]) -> None:
    short_runs = create_short_runs(epoch_count)
    rows = [
        [name, f"{run.count_parameters():,}", paper_count]
        for (name, run), paper_count in zip(short_runs.items(), PAPER_PARAMETER_COUNTS, strict=True)
    ]
    rows.append(["Physics", f"{PHYSICS_RUN.count_parameters():,}", ""])
    print_table("Table 1: parameters", ["Network", "Ours", "Paper"], rows)
    runs = [(name, str(epoch_count), run) for name, run in short_runs.items()]
    runs += [("RANN, 2 blocks", "100", PAPER_RANN_RUN)]
    runs += [(name, "", run) for name, run in (FILTER_RUNS | {"Physics": PHYSICS_RUN}).items()]
    for dataset_name in dataset_names:
        table_number = 2 + DATASET_NAMES.index(dataset_name)
        paper_sdrs = zip(short_runs, PAPER_SDR_DB[dataset_name], strict=True)
        paper_cells = {name: f"{sdr_db:.2f}" for name, sdr_db in paper_sdrs}
        rows = []
        for name, epoch_cell, run in runs:
            cells = ["not run", "", "", ""]
            if (network := workspace.load_model(run, dataset_name)) is not None:
                scores = workspace.score_model(network, dataset_name)
                cells = [f"{scores['mse']:.2g}", f"{scores['rho']:.3f}", f"{scores['sdr']:.2f}"]
                cells.append(f"{workspace.read_training_time(run, dataset_name):,.1f}")
            rows.append([name, epoch_cell, *cells, paper_cells.get(name, "")])
        header = ["Model", "Epochs", "MSE", "ρ", "SDR, dB", "Training, s", "Paper's SDR, dB"]
        print_table(f"Table {table_number}: {dataset_name}", header, rows)


def plot_paper_figures(workspace: Workspace, epoch_count: int, dataset_names: list[str]) -> None:
    short_runs = create_short_runs(epoch_count)
    plotted_runs = {
        f"{name} ({epoch_count} ep.)": short_runs[name]
        for name in ("RNN", "Transformer", "U-net", "RANN, 2 blocks")
    }
    plotted_runs |= {"RANN, 2 blocks (100 ep.)": PAPER_RANN_RUN, "Physics": PHYSICS_RUN}
    for dataset_name in dataset_names:
        index = DATASET_NAMES.index(dataset_name)
        test_set = workspace.load_dataset(dataset_name)
        plot_spectra(test_set, workspace.directory / f"figure-{3 + index}.png")
        estimates = {
            name: estimate_sources(network, test_set[0]["mixture"][None])[0]
            for name, run in plotted_runs.items()
            if (network := workspace.load_model(run, dataset_name)) is not None
        }
        path = workspace.directory / f"figure-{5 + index}.png"
        plot_waveforms(test_set[0]["sources"], estimates, test_set.sample_rate, path)


def score_blind_method(dataset: Dataset, max_count: int, **options: Any) -> tuple[float, float]:
    """Return a blind method's mean SI-SDR in dB, and its speed as a multiple of real time."""
    scores_db, times_s = [], []
    for index in range(min(max_count, len(dataset))):
        example, start_time = dataset[index], time.perf_counter()
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "FastICA did not converge")
            separation = uwsep.separate(
                example["mixture"], dataset.sample_rate, n_sources=2, **options
            )
        times_s.append(time.perf_counter() - start_time)
        scores_db.append(uwsep.evaluate(example["sources"], separation)["si_sdr"])
    return np.mean(scores_db), dataset.samples / dataset.sample_rate / np.median(times_s)


def report_blind_methods(workspace: Workspace) -> None:
    text = (SHIPPED_SCENARIO_DIRECTORY / "bubbly-ships.toml").read_text(encoding="utf-8")
    scenario = tomllib.loads(text) | {"samples": 8000}
    path = workspace.directory / "data/long-ships"
    uwsep.simulate(scenario, path, count=100, recordings=workspace.ship_paths)
    test_sets = {"125 ms": workspace.load_dataset("ships"), "2 s": uwsep.load_dataset(path, "test")}
    channel_options = {"water": WATER, "distances": DISTANCES_M}
    options_by_method = {
        "`fastica`": {"method": "fastica"},
        "`post-nonlinear`, calibrated": channel_options | {"full_scale_db": 120},
        "`post-nonlinear`, uncalibrated": channel_options,
    }
    rows = []
    for name, options in options_by_method.items():
        row = [name]
        for test_set in test_sets.values():
            si_sdr_db, speed = score_blind_method(test_set, len(test_set), **options)
            row += [f"{si_sdr_db:.1f}", f"{speed:,.1f}×"]
        rows.append(row)
    header = [f"{name}: {metric}" for name in test_sets for metric in ("SI-SDR, dB", "real time")]
    print_table("Blind methods on ships", ["Method", *header], rows)


def report_channel_mismatch(workspace: Workspace) -> None:
    rows = []
    for key in ("range", "void_fraction", "radius"):
        for factor in (0.8, 1.2):
            distances_m = (DISTANCES_M * (factor if key == "range" else 1.0)).tolist()
            water = {} if key == "range" else {key: factor * getattr(WATER, key)}
            options = {"distances": distances_m, "water": water}
            run = RunSpec(f"physics-{key}-{factor}", "physics", options)
            workspace.train_model(run, "ships")
            trained_db = workspace.score_model(workspace.load_model(run, "ships"), "ships")["sdr"]
            options = options | {"water": uwsep.BubblyWater(**water), "full_scale_db": 120}
            blind_db, _ = score_blind_method(workspace.load_dataset("ships"), 50, **options)
            rows.append([f"{key} × {factor}", f"{trained_db:.2f}", f"{blind_db:.1f}"])
    header = ["Assumed", "Physics: SDR, dB", "`post-nonlinear`: SI-SDR, dB, on 50 examples"]
    print_table("Ships, with mismatched channel parameters", header, rows)


def report_generalisation(workspace: Workspace) -> None:
    rows, filter_name = [], "Least squares, 41 taps"
    for name, run in {filter_name: FILTER_RUNS[filter_name], "Physics": PHYSICS_RUN}.items():
        row = [name]
        for dataset_name in ("ships", "unheard"):
            workspace.train_model(run, dataset_name)
            scores = workspace.score_model(workspace.load_model(run, dataset_name), "unheard")
            row.append(f"{scores['sdr']:.2f}")
        rows.append(row)
    header = ["Model", "Trained on the two ships", "Trained on the directory's other ships"]
    print_table("SDR in dB on held-out ships", header, rows)


def main() -> None:
    stages = ["blind", "mismatch", "generalisation", "filters", "physics", "baselines"]
    stages += ["rann-2", "rann-1", "rann-3", "rann-4", "paper", "tables", "figures"]
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--ships", type=Path, nargs=2, help="two recordings; default: synthetic")
    parser.add_argument("--unheard", type=Path, help="a directory of ships; default: synthetic")
    parser.add_argument("-o", "--out", type=Path, default=Path("runs/song"))
    parser.add_argument("--epochs", type=int, default=5, help="for all runs except the paper's")
    parser.add_argument(
        "--learning-rate", type=float, default=RANN_LEARNING_RATE, help="for short RANN runs"
    )
    parser.add_argument("--datasets", nargs="+", choices=DATASET_NAMES, default=DATASET_NAMES)
    parser.add_argument("--only", nargs="+", choices=stages, help="stages to run")
    arguments = parser.parse_args()
    if arguments.epochs < 1:
        parser.error(f"--epochs must be at least 1, not {arguments.epochs}")

    workspace = Workspace(arguments.out, arguments.ships, arguments.unheard)
    short_runs = list(create_short_runs(arguments.epochs, arguments.learning_rate).values())
    runs_by_stage = {
        "filters": FILTER_RUNS.values(),
        "physics": [PHYSICS_RUN],
        "baselines": short_runs[:3],
        **{f"rann-{block_count}": [run] for block_count, run in enumerate(short_runs[3:], 1)},
        "paper": [PAPER_RANN_RUN],
    }
    reports = {
        "blind": lambda: report_blind_methods(workspace),
        "mismatch": lambda: report_channel_mismatch(workspace),
        "generalisation": lambda: report_generalisation(workspace),
        "tables": lambda: print_paper_tables(workspace, arguments.epochs, arguments.datasets),
        "figures": lambda: plot_paper_figures(workspace, arguments.epochs, arguments.datasets),
    }
    try:
        for stage in arguments.only or stages:
            if stage in reports:
                reports[stage]()
            for run in runs_by_stage.get(stage, ()):
                for dataset_name in arguments.datasets:
                    workspace.train_model(run, dataset_name)
    except uwsep.InputError as error:
        parser.exit(1, f"error: {error}\n")


if __name__ == "__main__":
    main()
