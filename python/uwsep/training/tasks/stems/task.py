"""The `stems` task: training the network that separates a recording into named stems."""

import itertools
from collections.abc import Generator
from dataclasses import replace
from pathlib import Path

import numpy as np
from torch import Tensor

from uwsep.datasets.corpus import Clip, list_clips
from uwsep.models.stems.cells import FrequencyCells
from uwsep.models.stems.network import StemNetwork
from uwsep.models.stems.settings import StemSettings
from uwsep.support.errors import InputError
from uwsep.training.base_task import BaseTask
from uwsep.training.task import BatchLoader
from uwsep.training.tasks.stems.bank import StemBank, matches_any_pattern, select_training_clips
from uwsep.training.tasks.stems.intermittency import find_intermittent_stems
from uwsep.training.tasks.stems.losses import (
    compute_activity_loss,
    compute_embedding_loss,
    compute_mask_cross_entropy,
    compute_presence_loss,
    compute_separation_loss,
    merge_unlabelled_backgrounds,
)
from uwsep.training.tasks.stems.mixtures import (
    HOST_KEYS,
    SketchedSource,
    StemBatchMixer,
    pack_sketches,
)
from uwsep.training.tasks.stems.planning import (
    EVENT_NOISE_INDEX,
    UNLABELLED_INDEX,
    StemRoles,
    sample_view,
)
from uwsep.training.tasks.stems.presence import PRESENCE_KEYS, PresenceSampler
from uwsep.training.tasks.stems.recipe import StemRecipe
from uwsep.training.tasks.stems.sketches import Sketcher, copy_to_device
from uwsep.training.tasks.stems.sources import SourceSampler
from uwsep.training.tasks.stems.validation import MIN_FREQUENCY_HZ, ValidationSet

_SOURCES_PER_EXAMPLE = 3  # about the mean number in a mixture
_ULTRASONIC_SOURCE_PROBABILITY = 0.13
_RECORDED_ULTRASOUND_PROBABILITY = 0.35  # for a stem that has `data.ultrasonic_clips`
_UNLABELLED = "unlabelled"  # the category of `data.unlabelled`, and its key in `data.weights`


class StemsTask(BaseTask[StemRecipe, StemNetwork]):
    """Trains softmax masks on each stem's error, jointly with a deep-clustering embedding."""

    recipe_type = StemRecipe
    network_type = StemNetwork
    settings: StemSettings
    host_keys = HOST_KEYS

    def __init__(self, recipe: StemRecipe, data_directory: Path | None) -> None:
        super().__init__(recipe, data_directory)
        if data_directory is None:
            raise InputError("this recipe needs data: a directory with one subdirectory per stem")
        data = recipe.data
        # An adapted model's detectors were calibrated on the weights that are about to change.
        self.settings = self.settings.model_copy(update={"detectors": ()})
        patterns_by_stem = data.adopt | {_UNLABELLED: data.unlabelled}
        has_explicit_stems = "stems" in recipe.network.model_fields_set
        clips = list_clips(
            data_directory, classes=self.settings.stems if has_explicit_stems else ()
        )
        clips = [_relabel_clip(clip, patterns_by_stem) for clip in clips]
        if data.validation is not None:
            clips = _assign_validation_split(clips, data.validation)
        if not has_explicit_stems:
            categories = {clip.category for clip in clips}
            categories -= {_UNLABELLED} if data.unlabelled else set()
            if data.keep_stems and self.parent is not None:
                categories |= set(self.parent.settings.stems)
            self.settings = _replace_stems(self.settings, categories, data_directory)
        settings, self.stems = self.settings, self.settings.stems
        if data.infer_events:
            unlisted_stems = set(self.stems) - {*data.events, *data.backgrounds}
            events = *data.events, *find_intermittent_stems(clips, unlisted_stems)
            data = data.model_copy(update={"events": events})
        background_stems = [stem for stem in data.backgrounds if stem in self.stems]
        cells = FrequencyCells(settings.cells, settings.n_fft, settings.sample_rate)

        self.categories = dict(enumerate(self.stems))
        if data.unlabelled and background_stems:
            self.categories[UNLABELLED_INDEX] = _UNLABELLED

        def create_sampler(split: str) -> SourceSampler:
            split_clips = [
                clip
                for clip in clips
                if clip.split == split and clip.category in self.categories.values()
            ]
            bank = StemBank(split_clips, data, settings.sample_rate)
            return SourceSampler(bank, data.synthetic, cells, settings.context_frames)

        self.sampler = create_sampler("train")
        for stem in self.stems:
            if stem not in self.sampler.bank and not data.synthetic.get(stem):
                raise InputError(
                    f"{data_directory} has no training recording of the stem {stem!r} "
                    "with a detectable signal"
                )
        if _UNLABELLED not in self.sampler.bank:
            self.categories.pop(UNLABELLED_INDEX, None)
        self.ultrasonic_kinds = [
            (self.stems.index(stem), kind)
            for stem, kind in data.ultrasonic.items()
            if stem in self.stems and settings.ultrasonic_cells
        ]
        ultrasonic_clips = [
            replace(clip, category=self.stems[index])
            for index, _ in self.ultrasonic_kinds
            for clip in select_training_clips(
                clips, data.ultrasonic_clips.get(self.stems[index], ())
            )
        ]
        ultrasonic_bank = StemBank(ultrasonic_clips, data, settings.sample_rate, is_ultrasonic=True)
        self.ultrasonic_sampler = SourceSampler(ultrasonic_bank, {}, cells, settings.context_frames)
        self.presence_sampler = PresenceSampler(clips, data, settings, cells)
        self.reuse_count = min(data.reuse, recipe.training.batch_size)
        self.is_event = np.isin(self.stems, data.events).astype(float)
        self.sketcher = Sketcher(cells)
        self.roles = StemRoles(
            len(self.stems),
            background_indices=[self.stems.index(stem) for stem in background_stems],
            diffuse_indices=[self.stems.index(stem) for stem in data.diffuse if stem in self.stems],
        )
        # Half of the sampled sources are backgrounds, as in a mixture.
        weights = np.array([data.weights.get(stem, 1.0) for stem in self.categories.values()])
        is_background = np.isin(
            list(self.categories), [*self.roles.background_indices, UNLABELLED_INDEX]
        )
        weights /= np.where(
            is_background, weights[is_background].sum(), weights[~is_background].sum()
        )
        self.stem_probabilities = weights / weights.sum()
        self.validation_set = ValidationSet(
            create_sampler("validation"),
            self.sampler,
            self.stems,
            background_stems,
            data.validation_examples,
        )
        if not self.validation_set.mixtures:
            raise InputError(
                f"the recordings in {data_directory} have almost no energy above "
                f"{MIN_FREQUENCY_HZ} Hz"
            )

    def build_network(self) -> StemNetwork:
        """With `keep_stems`, a new stem starts from the outputs of the shipped stem of its kind.

        It would otherwise start far below the stem that now receives its sounds.
        """
        network = super().build_network()
        if self.parent is not None and self.recipe.data.keep_stems:
            parent_stems = self.parent.settings.stems
            for stem, is_event in zip(self.stems, self.is_event, strict=True):
                template = "biological" if is_event else "ship"
                if stem not in parent_stems and template in set(parent_stems) & set(self.stems):
                    network.copy_stem_outputs(template, stem)
        return network

    def generate_example(self, rng: np.random.Generator, index: int) -> dict[str, np.ndarray]:
        """Return the sketches of `_SOURCES_PER_EXAMPLE` sources, which `iterate_batches` mixes."""
        sources: list[SketchedSource] = []
        while len(sources) < _SOURCES_PER_EXAMPLE:
            is_ultrasonic = rng.random() < _ULTRASONIC_SOURCE_PROBABILITY * bool(
                self.ultrasonic_kinds
            )
            if is_ultrasonic:
                stem_index, kind = self.ultrasonic_kinds[rng.integers(len(self.ultrasonic_kinds))]
                spectra = [self._sample_ultrasonic(rng, self.stems[stem_index], kind)]
            else:
                stem_index = int(rng.choice(list(self.categories), p=self.stem_probabilities))
                spectra = self.sampler.sample_augmented(rng, self.categories[stem_index])
            if spectra[0].any():
                indices = (stem_index, EVENT_NOISE_INDEX)[: _SOURCES_PER_EXAMPLE - len(sources)]
                sources += (
                    SketchedSource(index, self.sketcher.compute_sketch(spectrum), is_ultrasonic)
                    for index, spectrum in zip(indices, spectra, strict=False)
                )
        example = pack_sketches(sources) | {"seed": rng.integers(2**63, size=1)}
        return example | self.presence_sampler.sample_excerpts(rng, self.reuse_count)

    def _sample_ultrasonic(self, rng: np.random.Generator, stem: str, kind: str) -> np.ndarray:
        sampler = self.ultrasonic_sampler
        if stem in sampler.bank and rng.random() < _RECORDED_ULTRASOUND_PROBABILITY:
            return sampler.sample_augmented(rng, stem)[0]
        return sampler.synthesise_ultrasonic(rng, kind, self.settings.first_ultrasonic_cell)

    def iterate_batches(
        self, load_batches: BatchLoader, start_step: int
    ) -> Generator[dict[str, Tensor]]:
        batch_size = self.recipe.training.batch_size
        source_batches = load_batches(-(-batch_size // self.reuse_count), start_step)
        first_batch = next(source_batches)
        mixer = StemBatchMixer(
            self.sketcher,
            self.settings,
            self.roles,
            first_batch,
            max(4 * self.reuse_count, self.recipe.data.buffer_steps),
            self.recipe.data.masked,
        )
        for index, batch in enumerate(itertools.chain([first_batch], source_batches), start_step):
            mixer.store_batch(index, batch)
            # The full buffer depends only on the step, so resuming doesn't change the mixtures.
            if index - start_step + 1 >= mixer.buffer_length:
                rng = np.random.default_rng(int(batch["seed"][0]))
                excerpts = {key: batch[key].flatten(0, 1) for key in PRESENCE_KEYS if key in batch}
                # All ranks use one view, so that none waits for another with a larger batch.
                view = sample_view(
                    np.random.default_rng([self.recipe.seed, index, 1]), self.settings
                )
                yield mixer.sample_mixtures(rng, batch_size, view) | excerpts

    def compute_losses(
        self, network: StemNetwork, batch: dict[str, Tensor], progress_fraction: Tensor
    ) -> dict[str, Tensor]:
        encoding = network.encode(batch["power"], int(batch["first_cell"]))
        log_masks = network.compute_logits(encoding).log_softmax(dim=1)
        if UNLABELLED_INDEX in self.categories:
            log_masks = merge_unlabelled_backgrounds(
                log_masks, batch, self.roles.background_indices
            )
        is_event = copy_to_device(self.is_event, log_masks.device)
        losses = {
            "separation": compute_separation_loss(log_masks.exp(), batch),
            "masks": compute_mask_cross_entropy(log_masks, encoding.prominence, batch, is_event),
            "affinity": compute_embedding_loss(network, encoding.states, batch),
        }
        total = (
            losses["separation"]
            + (8 - 4 * progress_fraction) * losses["masks"]
            + 2 * losses["affinity"]
        )
        if (activity_logits := network.compute_activity_logits(encoding)) is not None:
            losses["activity"] = compute_activity_loss(activity_logits, batch, self.roles)
            total = total + 10 * losses["activity"]
        if self.presence_sampler.stem_indices:
            logits = network.compute_activity_logits(network.encode(batch["presence_power"]))
            assert logits is not None
            losses["presence"] = compute_presence_loss(logits, batch)
            total = total + 2 * losses["presence"]
        return {"loss": total} | losses

    def compute_validation_scores(self, network: StemNetwork) -> dict[str, float]:
        return self.validation_set.compute_scores(network)


def _relabel_clip(clip: Clip, patterns_by_stem: dict[str, tuple[str, ...]]) -> Clip:
    """Return `clip` with the first stem whose patterns match, or its own, in lower case."""
    stems = (
        stem for stem, patterns in patterns_by_stem.items() if matches_any_pattern(clip, patterns)
    )
    return replace(clip, category=next(stems, clip.category).lower())


def _assign_validation_split(clips: list[Clip], patterns: tuple[str, ...]) -> list[Clip]:
    """Hold out the recordings that match `patterns`, and train on the other non-test ones."""
    usable_clips = [clip for clip in clips if clip.split != "test"]
    held_out_recordings = {
        clip.recording for clip in usable_clips if matches_any_pattern(clip, patterns)
    }
    # Patterns that were written for another corpus must not leave this one without validation.
    if patterns and not held_out_recordings:
        return clips
    return [
        replace(clip, split="validation" if clip.recording in held_out_recordings else "train")
        for clip in usable_clips
    ]


def _replace_stems(
    settings: StemSettings, categories: set[str], data_directory: Path
) -> StemSettings:
    stems = sorted(categories - {""})
    try:
        return StemSettings.model_validate(settings.model_dump() | {"stems": stems})
    except ValueError as error:
        raise InputError(
            f"{data_directory} must have 2 to 32 subdirectories, each named for its stem in "
            f"letters, digits, spaces and hyphens, but has {stems}"
        ) from error
