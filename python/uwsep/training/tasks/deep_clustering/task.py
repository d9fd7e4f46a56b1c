"""The deep-clustering task: its recipe, examples, loss and validation (Chen et al., 3.1–3.2)."""

from collections.abc import Generator
from contextlib import closing
from pathlib import Path
from typing import Annotated, Literal, Self

import numpy as np
import torch
from pydantic import Field, model_validator
from torch import Tensor

from uwsep.audio.resampling import resample_audio
from uwsep.datasets.dataset import Dataset, load_training_splits
from uwsep.datasets.mixtures import (
    MixtureSampler,
    NoRecordingsError,
    is_dataset,
    iterate_dataset_trials,
)
from uwsep.evaluation.model_scores import score_trials
from uwsep.models.embedding import EmbeddingNetwork, EmbeddingSettings, compute_learned_weights
from uwsep.simulation import three_chirps
from uwsep.support.errors import InputError
from uwsep.support.toml_files import Section
from uwsep.training.base_task import BaseTask
from uwsep.training.losses import compute_affinity_loss, compute_divergence
from uwsep.training.recipe import Recipe
from uwsep.training.task import BatchLoader
from uwsep.training.tasks.deep_clustering.augmented_mixer import (
    AugmentationSettings,
    AugmentedMixer,
)
from uwsep.training.tasks.deep_clustering.segments import (
    LEVEL_JITTER_DB,
    LabelKind,
    SegmentSampler,
    compute_labels,
)
from uwsep.training.tasks.deep_clustering.substitutes import load_substitutes

SCALING_EXAMPLE_COUNT = 64
WEIGHT_LOSS_FACTOR = 0.1
SYNTHETIC_CLIP_WINDOWS = 1.25
"""The duration of a synthetic clip, relative to `data.seconds`."""


class DeepClusteringDataSettings(Section):
    """The `[data]` table. `kinds`, `sources` and `seconds` don't apply to a simulated dataset."""

    built_in: Literal["chirps"] | None = None
    """The signals to train on when `data` is None."""
    kinds: tuple[str, ...] = ()
    """The subdirectories to mix; by default all."""
    sources: tuple[Annotated[int, Field(ge=2, le=64)], ...] = Field(default=(2, 3), min_length=1)
    """The source counts from which each mixture's is sampled."""
    seconds: float = Field(default=6.0, gt=0, le=600)
    """The duration of a mixture, over which each source's peak is normalised."""
    pieces: int = Field(default=1, ge=1, le=64)
    """Segments of one mixture per example. Several make embeddings consistent over time."""
    noise_share: float = Field(default=0.0, ge=0, le=1)
    """The fraction of mixtures with white noise, at an SNR of 0 to 40 dB, as one more source."""
    labels: LabelKind = "dominant"
    judge_on: Literal["unseen", "known"] = "unseen"
    """Whether the held-out recordings or the training recordings select the best model."""
    validation_mixtures: int = Field(default=24, ge=1, le=100_000)
    augmentation: AugmentationSettings | None = None
    """With this table, recordings are transformed at random and mixed on the training device."""

    @model_validator(mode="after")
    def _check_labels(self) -> Self:
        if self.augmentation is not None and self.labels == "dominant":
            raise ValueError('augmentation requires labels = "energy" or "balanced"')
        return self


class DeepClusteringRecipe(Recipe):
    """A recipe whose task is `deep-clustering`."""

    network: EmbeddingSettings = EmbeddingSettings()
    data: DeepClusteringDataSettings = DeepClusteringDataSettings()


class DeepClusteringTask(BaseTask[DeepClusteringRecipe, EmbeddingNetwork]):
    """Trains a network to give similar embeddings to bins that the same source dominates."""

    recipe_type = DeepClusteringRecipe
    network_type = EmbeddingNetwork
    settings: EmbeddingSettings

    def __init__(self, recipe: DeepClusteringRecipe, data_directory: Path | None) -> None:
        super().__init__(recipe, data_directory)
        self.segment_sampler = SegmentSampler(self.settings, recipe.data.pieces)
        self.splits = _open_splits(recipe.data, data_directory, self.settings.sample_rate)
        split = self.splits["known"]
        max_sources = len(split.names) if isinstance(split, Dataset) else max(recipe.data.sources)
        self.label_count = max_sources + (recipe.data.noise_share > 0)
        self.mixer = None
        if (augmentation := recipe.data.augmentation) is not None:
            if isinstance(split, Dataset):
                raise InputError(
                    f"data.augmentation applies to recordings, but {data_directory} is a simulated "
                    "dataset: use a recipe without that table, such as deep-clustering-compact"
                )
            seconds = recipe.data.seconds
            substitutes = load_substitutes(
                {name for kind in split.kinds for name in augmentation.substitutes.get(kind, ())},
                data_directory,
                self.settings.sample_rate,
                augmentation.synthetic_clips,
                SYNTHETIC_CLIP_WINDOWS * seconds,
            )
            self.mixer = AugmentedMixer(
                split, self.settings, augmentation, seconds, recipe.data.pieces, substitutes
            )
            self.loader_core_fraction = 0
        elif self.settings.bands:  # With pooled bands, the STFTs cost as much as the network.
            self.loader_core_fraction = 0.5

    def generate_example(self, rng: np.random.Generator, index: int) -> dict[str, np.ndarray]:
        """Return one mixture or, with augmentation, the mixer's parameters for a whole batch."""
        if self.mixer is None:
            return self._sample_mixture(rng)
        data, batch_size = self.recipe.data, self.recipe.training.batch_size
        return self.mixer.sample_parameters(rng, batch_size, data.sources, data.noise_share)

    def iterate_batches(
        self, load_batches: BatchLoader, start_step: int
    ) -> Generator[dict[str, Tensor]]:
        if self.mixer is None:
            yield from super().iterate_batches(load_batches, start_step)
            return
        with closing(load_batches(1, start_step)) as batches:
            for batch in batches:
                parameters = {key: values[0] for key, values in batch.items()}
                yield self.mixer.mix_batch(parameters, self.recipe.data.labels)

    def _sample_mixture(self, rng: np.random.Generator) -> dict[str, np.ndarray]:
        data, split = self.recipe.data, self.splits["known"]
        add_noise = bool(rng.random() < data.noise_share)
        if isinstance(split, Dataset):
            segments = self.segment_sampler.sample_from_dataset(rng, split, add_noise)
        else:
            n_sources = data.sources[rng.integers(len(data.sources))]
            segments = self.segment_sampler.sample_from_recordings(
                rng, split, n_sources, data.seconds, add_noise
            )
        labels = np.zeros((self.label_count, *segments.mixture.shape), np.float32)
        labels[: len(segments.sources)] = compute_labels(segments, data.labels)
        gain = 10 ** (rng.uniform(-LEVEL_JITTER_DB, LEVEL_JITTER_DB) / 10)
        return {"power": gain * segments.mixture, "labels": labels}

    def initialise_network(self, network: EmbeddingNetwork) -> None:
        rng = np.random.default_rng(self.recipe.seed)
        examples = (self._sample_mixture(rng) for _ in range(SCALING_EXAMPLE_COUNT))
        network.fit_scaling(torch.from_numpy(np.stack([example["power"] for example in examples])))

    def compute_losses(
        self, network: EmbeddingNetwork, batch: dict[str, Tensor], progress_fraction: Tensor
    ) -> dict[str, Tensor]:
        embeddings = network(batch["power"].flatten(0, 1)).unflatten(0, batch["power"].shape[:2])
        labels = batch["labels"].movedim(1, -1)
        # Eq. 21 is quadratic in the bin count. Dividing by the count gives the scale that suits the
        # paper's learning rate.
        total_weights = labels.flatten(1).sum(1).clamp(min=1)
        affinity_loss = (compute_affinity_loss(embeddings, labels) / total_weights).mean()
        if not network.has_learned_weights:
            return {"loss": affinity_loss}
        weights = compute_learned_weights(embeddings, batch["power"])
        weight_loss = compute_divergence(labels.sum(dim=-1), weights).mean()
        loss = affinity_loss + WEIGHT_LOSS_FACTOR * weight_loss
        return {"loss": loss, "affinity": affinity_loss, "weights": weight_loss}

    def compute_validation_scores(self, network: EmbeddingNetwork) -> dict[str, float]:
        data, scores = self.recipe.data, {}
        for name in sorted(self.splits, key=lambda name: name != data.judge_on):
            split, count = self.splits[name], data.validation_mixtures
            if isinstance(split, Dataset):
                trials = iterate_dataset_trials(split, count)
            else:
                trials = split.generate_trials(count, data.seconds, data.sources, self.recipe.seed)
            model_scores = score_trials(network, trials, device=str(network.device))
            scores[f"similarity_{name}"] = model_scores.mean("similarity")
        return scores


def _open_splits(
    data: DeepClusteringDataSettings, directory: Path | None, sample_rate: float
) -> dict[str, MixtureSampler | Dataset]:
    """Return the training split as `"known"`, and the validation split, if any, as `"unseen"`."""
    if directory is None:
        if data.built_in is None:
            raise InputError(
                "this recipe needs data: a dataset from `uwsep simulate`, or a directory of "
                "recordings with one subdirectory for each kind of source"
            )
        chirps = three_chirps.three_chirps().astype(np.float32)
        chirps = resample_audio(chirps, three_chirps.RATE, sample_rate)
        recordings = {f"chirp {index + 1}": [[chirp]] for index, chirp in enumerate(chirps)}
        return {"known": MixtureSampler(recordings, sample_rate)}
    if is_dataset(directory):
        training_set, validation_set = load_training_splits(directory)
        return {"known": training_set, "unseen": validation_set}
    sampler = MixtureSampler.from_directory(directory, "train", sample_rate, data.kinds)
    splits: dict[str, MixtureSampler | Dataset] = {"known": sampler}
    try:
        splits["unseen"] = MixtureSampler.from_directory(
            directory, "validation", sample_rate, sampler.kinds
        )
    except NoRecordingsError as error:
        if data.judge_on == "unseen":
            raise InputError(f'{error}, or set data.judge_on = "known"') from None
    return splits
