"""The `module` task: a user's network, trained with a permutation-invariant SI-SDR loss."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
import torch
from pydantic import Field, field_validator
from torch import Tensor

from uwsep.audio.reading import open_recording
from uwsep.datasets.corpus import list_clips
from uwsep.datasets.dataset import Dataset, load_training_splits
from uwsep.datasets.mixtures import MixtureSampler, is_dataset
from uwsep.models.user_module import ModuleNetwork, ModuleSettings, validate_module
from uwsep.support.errors import InputError
from uwsep.support.toml_files import Section, validate_table
from uwsep.training.base_task import BaseTask
from uwsep.training.losses import compute_matched_si_sdr, compute_pairwise_si_sdr
from uwsep.training.recipe import MachineSettings, Recipe, TrainingSettings

_DEFAULT_MIXTURE_DURATION_S = 1.0


class ModuleDataSettings(Section):
    """The `[data]` table."""

    kinds: tuple[str, ...] = ()
    """The subdirectories of recordings to mix; by default all."""
    seconds: Annotated[float, Field(gt=0, le=600)] | None = None
    """The duration of an example: by default a dataset's own, or 1 s of recordings."""
    validation_mixtures: int = Field(default=32, ge=1, le=100_000)


class ModuleTrainingSettings(TrainingSettings):
    """The `[training]` table. Rounded weights would fail `ModuleNetwork`'s check of the output."""

    storage: Literal["float32"] = "float32"


class ModuleMachineSettings(MachineSettings):
    """The `[machine]` table. A module may use operations without 16-bit support, such as FFTs."""

    precision: Literal["auto", "float32", "bfloat16", "float16"] = "float32"


class ModuleRecipe(Recipe):
    """A recipe whose task is `module`."""

    module: Any = Field(default=None, exclude=True)
    """The `module` argument of `uwsep.train`."""
    network: ModuleSettings = ModuleSettings()
    data: ModuleDataSettings = ModuleDataSettings()
    training: ModuleTrainingSettings = ModuleTrainingSettings()
    machine: ModuleMachineSettings = ModuleMachineSettings()

    @field_validator("start_from")
    @classmethod
    def _reject_parent(cls, start_from: str | None) -> None:
        if start_from is not None:
            raise ValueError("load the weights with uwsep.load_model(path, module=...) instead")

    def get_resume_settings(self) -> dict[str, Any]:
        """Add the module's layers, with the arguments that they print, such as a dropout rate."""
        layers = re.sub(r" at 0x[0-9a-fA-F]+", "", repr(self.module))
        return super().get_resume_settings() | {"module": layers}


class ModuleTask(BaseTask[ModuleRecipe, ModuleNetwork]):
    """Maximises the mean SI-SDR, under the best assignment of outputs to sources."""

    recipe_type = ModuleRecipe
    network_type = ModuleNetwork
    settings: ModuleSettings
    training_split: Dataset | MixtureSampler
    validation_split: Dataset | MixtureSampler

    def __init__(self, recipe: ModuleRecipe, data_directory: Path | None) -> None:
        super().__init__(recipe, data_directory)
        module = validate_module(recipe.module)
        if not any(parameter.requires_grad for parameter in module.parameters()):
            raise InputError("module has no parameter that requires gradients")
        if data_directory is None:
            raise InputError(
                "training a module needs data: a dataset from `uwsep simulate`, or a directory of "
                "recordings with one subdirectory for each kind of source"
            )
        explicit_settings = recipe.network.model_dump(exclude_unset=True)
        sample_rate = getattr(module, "sample_rate", explicit_settings.get("sample_rate"))
        if is_dataset(data_directory):
            settings = self._open_dataset(data_directory, sample_rate)
        else:
            settings = self._open_recordings(data_directory, sample_rate)
        self.settings = validate_table(settings, ModuleSettings, "the module's input")
        for key, value in explicit_settings.items():
            if value != settings[key]:
                raise InputError(f"network.{key} is {value}, but the input's is {settings[key]}")

        network = ModuleNetwork(self.settings, module)
        self.source_count = len(network.separate_noise())
        split = self.training_split
        if isinstance(split, Dataset) and self.source_count != len(split.names):
            raise InputError(
                f"module returns {self.source_count} sources, but {data_directory} has "
                f"{len(split.names)}: {', '.join(split.names)}"
            )
        if isinstance(split, MixtureSampler) and self.source_count < 2:
            raise InputError("module must return at least 2 sources, to be trained on recordings")

    def build_network(self) -> ModuleNetwork:
        network = ModuleNetwork(self.settings, self.recipe.module)
        powers = [
            np.square(example["mixture"], dtype=float).mean()
            for example in self._iterate_validation_examples()
        ]
        if not any(powers):
            raise InputError(f"the validation mixtures of {self.data_directory} are silent")
        network.scaling["mixture_rms"] = float(np.sqrt(np.mean(powers)))
        return network

    def generate_example(self, rng: np.random.Generator, index: int) -> dict[str, np.ndarray]:
        return self._sample_example(self.training_split, rng)

    def compute_losses(
        self, network: ModuleNetwork, batch: dict[str, Tensor], progress_fraction: Tensor
    ) -> dict[str, Tensor]:
        sources = batch["sources"]
        si_sdr_db = compute_matched_si_sdr(network(batch["mixture"]), sources)
        return {"loss": -si_sdr_db.sum() / sources.any(-1).sum().clamp(min=1)}

    def compute_validation_scores(self, network: ModuleNetwork) -> dict[str, float]:
        scores_db, mixture_scores_db = [], []
        for example in self._iterate_validation_examples():
            mixture, sources = (
                torch.from_numpy(example[key][None]).to(network.device)
                for key in ("mixture", "sources")
            )
            is_active = sources.any(-1)
            # This precedes the forward pass, which may modify its input.
            mixture_db = compute_pairwise_si_sdr(mixture[:, :1], sources)[..., 0]
            mixture_scores_db.append(mixture_db[is_active])
            scores_db.append(compute_matched_si_sdr(network(mixture), sources)[is_active])
        network.probe_output.copy_(network.compute_probe_output())  # The network is saved next.
        si_sdr_db, baseline_db = (
            torch.cat(x).mean().item() for x in (scores_db, mixture_scores_db)
        )
        return {"si_sdr": si_sdr_db, "si_sdr_improvement": si_sdr_db - baseline_db}

    def _open_dataset(self, directory: Path, sample_rate: float | None) -> dict[str, Any]:
        data = self.recipe.data
        dataset, self.validation_split = load_training_splits(directory)
        self.training_split = dataset
        if data.kinds:
            raise InputError(f"{directory} is mixed already: omit data.kinds")
        if sample_rate not in (None, dataset.sample_rate):
            raise InputError(
                f"the module's sample_rate is {sample_rate}, but {directory} is at "
                f"{dataset.sample_rate} Hz"
            )
        length = round(data.seconds * dataset.sample_rate) if data.seconds else dataset.samples
        if length > dataset.samples:
            raise InputError(
                f"data.seconds is {data.seconds}, but the examples of {directory} last "
                f"{dataset.samples / dataset.sample_rate:g} s"
            )
        return {"sample_rate": dataset.sample_rate, "channels": dataset.channels, "samples": length}

    def _open_recordings(self, directory: Path, sample_rate: float | None) -> dict[str, Any]:
        data = self.recipe.data
        # At a higher rate, a source could be identified by the empty band above its own.
        sample_rate = sample_rate or min(_iterate_sample_rates(directory, data.kinds), default=1)
        sampler = MixtureSampler.from_directory(directory, "train", sample_rate, data.kinds)
        self.training_split = sampler
        self.validation_split = MixtureSampler.from_directory(
            directory, "validation", sample_rate, sampler.kinds
        )
        length = round((data.seconds or _DEFAULT_MIXTURE_DURATION_S) * sample_rate)
        return {"sample_rate": sample_rate, "channels": 1, "samples": length}

    def _iterate_validation_examples(self) -> Iterator[dict[str, np.ndarray]]:
        split, count = self.validation_split, self.recipe.data.validation_mixtures
        for index in range(min(count, len(split)) if isinstance(split, Dataset) else count):
            # The third seed element separates these streams from training's `[seed, index]`.
            rng = np.random.default_rng([self.recipe.seed, index, 1])
            yield self._sample_example(split, rng, index)

    def _sample_example(
        self, split: Dataset | MixtureSampler, rng: np.random.Generator, index: int | None = None
    ) -> dict[str, np.ndarray]:
        """Return a random mixture of recordings, or a random excerpt of a dataset's example."""
        length = self.settings.samples
        if isinstance(split, Dataset):
            example = split[int(rng.integers(len(split))) if index is None else index]
            start = rng.integers(split.samples - length + 1)
            return {key: example[key][:, start : start + length] for key in ("mixture", "sources")}
        windows = split.sample_windows(rng, split.sample_kinds(rng, self.source_count), length)
        sources = np.stack([gain * window for window, gain in windows], dtype=np.float32)
        return {"mixture": sources.sum(axis=0, keepdims=True), "sources": sources}


def _iterate_sample_rates(directory: Path, kinds: tuple[str, ...]) -> Iterator[float]:
    categories = {kind.lower() for kind in kinds}
    for clip in list_clips(directory, "train", classes=kinds):
        if not categories or clip.category in categories:
            with open_recording(clip.path) as recording:
                yield recording.sample_rate
