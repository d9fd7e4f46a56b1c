"""The datasets and the training runs of `rann.py`, each stored in its own directory."""

import csv
import math
import tomllib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch

import uwsep
import uwsep.training.runtime  # Import Lightning now, to exclude it from the training times.
from uwsep.datasets.dataset import Dataset
from uwsep.evaluation.metrics import compute_metrics
from uwsep.models.network import Network
from uwsep.training.recipe import TrainingSettings
from uwsep.training.schedule import ActiveTimeClock
from uwsep.training.task_registry import SHIPPED_RECIPE_DIRECTORY, TASKS, load_recipe
from uwsep.training.tasks.waveform import load_first_examples

EXAMPLE_COUNT, TRAINING_EXAMPLE_COUNT, BATCH_SIZE = 1000, 700, 8
RANN_LEARNING_RATE = 1e-3  # of the short runs
TRAINING_TIME_FILE_NAME = "seconds.txt"


@dataclass(frozen=True)
class RunSpec:
    """A shipped recipe with overrides. The dataset's name replaces `{}` in `recipe_name`."""

    directory_name: str
    recipe_name: str
    network: dict[str, Any] = field(default_factory=dict)
    training: dict[str, Any] = field(default_factory=dict)

    def build_recipe(self, dataset_name: str) -> dict[str, Any]:
        path = SHIPPED_RECIPE_DIRECTORY / f"{self.recipe_name.format(dataset_name)}.toml"
        recipe = tomllib.loads(path.read_text(encoding="utf-8"))
        recipe["network"] |= self.network
        recipe["training"] |= self.training
        return recipe

    def count_parameters(self) -> int:
        recipe = load_recipe(self.build_recipe("ships"))
        network = TASKS[recipe.task].network_type(recipe.network)
        return sum(tensor.numel() for tensor in network.state_dict().values())


def create_short_runs(
    epoch_count: int, rann_learning_rate: float = RANN_LEARNING_RATE
) -> dict[str, RunSpec]:
    """Return the paper's seven networks, with equal step counts and learning-rate schedules."""
    step_count = math.ceil(epoch_count * TRAINING_EXAMPLE_COUNT / BATCH_SIZE)
    overrides = {"steps": step_count, "validations": epoch_count}
    baselines = {
        name: RunSpec(
            f"{name.lower()}-{epoch_count}-epochs", f"rann-baseline-{name.lower()}", {}, overrides
        )
        for name in ("RNN", "Transformer", "U-net")
    }
    # The paper's low learning rate would bias a short run against RANN, so use the defaults.
    rann_overrides = TrainingSettings().model_dump(exclude={"max_minutes"}) | overrides
    rann_overrides["learning_rate"] = rann_learning_rate
    return baselines | {
        f"RANN, {block_count} block{'s' * (block_count > 1)}": RunSpec(
            f"rann-{block_count}-{epoch_count}-epochs",
            "rann-{}",
            {"blocks": block_count},
            rann_overrides,
        )
        for block_count in (1, 2, 3, 4)
    }


class Workspace:
    """Creates datasets and models under `directory`, and reuses those that already exist."""

    def __init__(
        self, directory: Path, ship_paths: list[Path] | None, held_out_directory: Path | None
    ) -> None:
        self.directory, self.ship_paths = directory, ship_paths
        self._recordings = {"lines": None, "ships": ship_paths, "unheard": held_out_directory}
        self._generated_names: set[str] = set()

    def load_dataset(self, name: str, split: str = "test") -> Dataset:
        path = self.directory / "data" / name
        if name not in self._generated_names:
            scenario = "bubbly-lines" if name == "lines" else "bubbly-ships"
            uwsep.simulate(scenario, path, count=EXAMPLE_COUNT, recordings=self._recordings[name])
            self._generated_names.add(name)
        return uwsep.load_dataset(path, split)

    def train_model(self, run: RunSpec, dataset_name: str) -> None:
        """Train or resume `run`, and write its training time, which marks it as finished."""
        run_directory = self._get_run_directory(run, dataset_name)
        dataset_path = self.load_dataset(dataset_name).path
        with ActiveTimeClock(0) as clock:
            uwsep.train(run.build_recipe(dataset_name), run_directory, data=dataset_path)
        if not (time_path := run_directory / TRAINING_TIME_FILE_NAME).exists():
            # The log includes the time before a resume, but not the setup before the first step.
            log_lines = (run_directory / "log.csv").read_text("utf-8").splitlines()
            *_, last_row = csv.DictReader(log_lines)
            elapsed_s = max(clock.get_elapsed_s(), 60 * float(last_row["minutes"]))
            time_path.write_text(f"{elapsed_s:.1f}\n")

    def read_training_time(self, run: RunSpec, dataset_name: str) -> float | None:
        """Return the training time in seconds, or None if the run has not finished."""
        path = self._get_run_directory(run, dataset_name) / TRAINING_TIME_FILE_NAME
        return float(path.read_text()) if path.exists() else None

    def load_model(self, run: RunSpec, dataset_name: str) -> Network | None:
        """Return the best model, or None if the run has not finished."""
        if self.read_training_time(run, dataset_name) is None:
            return None
        return uwsep.load_model(self._get_run_directory(run, dataset_name))

    def score_model(self, network: Network, dataset_name: str) -> dict[str, float]:
        """Return the test split's means. MSE is in units of the sources' peak, as in the paper."""
        test_set = self.load_dataset(dataset_name)
        mixtures, sources = load_first_examples(test_set, len(test_set) * test_set.samples)
        metrics = compute_metrics(sources.numpy(), estimate_sources(network, mixtures.numpy()))
        metrics["mse"] /= network.scaling["source_peak"] ** 2
        return {name: metrics[name].mean() for name in ("mse", "rho", "sdr")}

    def _get_run_directory(self, run: RunSpec, dataset_name: str) -> Path:
        return self.directory / dataset_name / run.directory_name


def estimate_sources(network: Network, mixtures: np.ndarray) -> np.ndarray:
    with torch.inference_mode():
        return network.estimate(torch.from_numpy(mixtures)).numpy()
