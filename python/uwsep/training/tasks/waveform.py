"""The tasks that estimate source waveforms from a simulated dataset (Song et al., section 3)."""

from functools import lru_cache
from pathlib import Path
from statistics import median_low

import numpy as np
import torch
from torch import Tensor

from uwsep.datasets.dataset import Dataset, load_training_splits
from uwsep.datasets.mixtures import is_dataset
from uwsep.evaluation.metrics import compute_metrics
from uwsep.evaluation.model_scores import MAX_SCORE_DB
from uwsep.models.waveform.end_to_end import EndToEndNetwork, EndToEndSettings
from uwsep.models.waveform.least_squares import FilterNetwork, FilterSettings
from uwsep.models.waveform.network import WaveformNetwork
from uwsep.models.waveform.physics import PhysicsNetwork, PhysicsSettings
from uwsep.support.errors import InputError
from uwsep.support.toml_files import validate_table
from uwsep.training.base_task import BaseTask
from uwsep.training.recipe import Recipe

# The maximum samples per channel that are loaded for the initial fit, and for validation.
MAX_FITTING_SAMPLES = 1 << 19
MAX_VALIDATION_SAMPLES = 1 << 17
CHANNEL_ESTIMATE_EXAMPLE_COUNT = 64


class WaveformTask[RecipeT: Recipe, NetworkT: WaveformNetwork](BaseTask[RecipeT, NetworkT]):
    """Minimises the mean squared error (eq. 8) over shuffled epochs, with a fixed source order."""

    loader_core_fraction = 0

    def __init__(self, recipe: RecipeT, data_directory: Path | None) -> None:
        super().__init__(recipe, data_directory)
        if data_directory is None or not is_dataset(data_directory):
            raise InputError(
                "this recipe needs a simulated dataset as its data, such as that of "
                "`uwsep simulate bubbly-ships -o data`, which takes your own --recordings"
            )
        self.training_set, self.validation_set = load_training_splits(data_directory)
        dataset_settings = {
            key: getattr(self.training_set, key) for key in ("sample_rate", "channels", "names")
        }
        for key in dataset_settings.keys() & recipe.network.model_fields_set:
            if getattr(recipe.network, key) != dataset_settings[key]:
                raise InputError(
                    f"network.{key} differs from {data_directory}'s {dataset_settings[key]}: "
                    "omit it"
                )
        self._override_settings(dataset_settings)

    def initialise_network(self, network: NetworkT) -> None:
        mixtures, sources = load_first_examples(self.training_set, MAX_FITTING_SAMPLES)
        if not (mixtures.any() and sources.any()):
            raise InputError(f"{self.data_directory} is silent, so it can't be trained on")
        network.fit(mixtures, sources)

    def generate_example(self, rng: np.random.Generator, index: int) -> dict[str, np.ndarray]:
        example_count = len(self.training_set)
        epoch, index_in_epoch = divmod(index, example_count)
        permutation = _compute_epoch_permutation(self.recipe.seed, epoch, example_count)
        example = self.training_set[permutation[index_in_epoch]]
        return {key: example[key] for key in ("mixture", "sources")}

    def compute_losses(
        self, network: NetworkT, batch: dict[str, Tensor], progress_fraction: Tensor
    ) -> dict[str, Tensor]:
        error = network(batch["mixture"]) - batch["sources"]
        return {"loss": (error / network.scaling["source_peak"]).square().mean()}

    def compute_validation_scores(self, network: NetworkT) -> dict[str, float]:
        mixtures, sources = load_first_examples(self.validation_set, MAX_VALIDATION_SAMPLES)
        estimates = network.estimate(mixtures.to(network.device)).cpu()
        is_active = sources.any(-1)
        metrics = compute_metrics(sources[is_active].numpy(), estimates[is_active].numpy())
        sdr_db = metrics["sdr"].clip(-MAX_SCORE_DB, MAX_SCORE_DB)
        return {"sdr": sdr_db.mean(), "rho": metrics["rho"].mean()}

    def _override_settings(self, overrides: dict[str, object]) -> None:
        """Replace the network settings that the data determines, and validate the result."""
        self.settings = validate_table(
            self.settings.model_dump() | overrides,
            self.network_type.Settings,
            f"the network for {self.data_directory}",
        )


class EndToEndRecipe(Recipe):
    """A recipe whose task is `end-to-end`."""

    network: EndToEndSettings = EndToEndSettings()


class EndToEndTask(WaveformTask[EndToEndRecipe, EndToEndNetwork]):
    """RANN, or one of the paper's three baselines."""

    recipe_type = EndToEndRecipe
    network_type = EndToEndNetwork


class LeastSquaresRecipe(Recipe):
    """A recipe whose task is `least-squares`."""

    network: FilterSettings = FilterSettings()


class LeastSquaresTask(WaveformTask[LeastSquaresRecipe, FilterNetwork]):
    """A linear filter, which is solved for before the first step."""

    recipe_type = LeastSquaresRecipe
    network_type = FilterNetwork


class PhysicsRecipe(Recipe):
    """A recipe whose task is `physics`."""

    network: PhysicsSettings = PhysicsSettings()


class PhysicsTask(WaveformTask[PhysicsRecipe, PhysicsNetwork]):
    """Back-propagation through the bubbly water, followed by a linear filter."""

    recipe_type = PhysicsRecipe
    network_type = PhysicsNetwork
    settings: PhysicsSettings

    def __init__(self, recipe: PhysicsRecipe, data_directory: Path | None) -> None:
        super().__init__(recipe, data_directory)
        median_water, median_distances_m = _compute_median_channel(self.training_set)
        distances_m = self.settings.distances or median_distances_m
        if len(distances_m) != self.training_set.channels:
            raise InputError(
                "network.distances must give the distance in metres to each of the "
                f"{self.training_set.channels} channels of {data_directory}, or the dataset's "
                "scenario must have a [channel]"
            )
        water = median_water | (self.settings.water or {})
        self._override_settings({"water": water, "distances": distances_m})


def load_first_examples(dataset: Dataset, max_sample_count: int) -> tuple[Tensor, Tensor]:
    """Return the mixtures and sources of the examples that fit `max_sample_count`, at least one."""
    example_count = min(max(max_sample_count // dataset.samples, 1), len(dataset))
    examples = [dataset[index] for index in range(example_count)]
    mixtures, sources = (
        np.stack([example[key] for example in examples]) for key in ("mixture", "sources")
    )
    return torch.from_numpy(mixtures), torch.from_numpy(sources)


def _compute_median_channel(dataset: Dataset) -> tuple[dict[str, float], list[float]]:
    """Return the first examples' median water parameters, and distance in metres per channel."""
    if "channel" not in dataset.parameters(0):
        return {}, []
    example_count = min(len(dataset), CHANNEL_ESTIMATE_EXAMPLE_COUNT)
    realisations = [dataset.parameters(index)["channel"] for index in range(example_count)]
    keys = [key for key, value in realisations[0]["water"].items() if value is not None]
    water = {key: median_low(channel["water"][key] for channel in realisations) for key in keys}
    distances_m = [
        [channel["layer"]["thickness"]] * dataset.channels
        if "layer" in channel
        else channel["distances"]
        for channel in realisations
    ]
    return water, np.median(distances_m, axis=0).tolist()


@lru_cache(maxsize=2)
def _compute_epoch_permutation(seed: int, epoch: int, example_count: int) -> np.ndarray:
    return np.random.default_rng([seed, epoch, 2]).permutation(example_count)
