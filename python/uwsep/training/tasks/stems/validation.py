"""Validating the stem network on fixed mixtures of held-out recordings."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import default_collate

from uwsep.models.stems.network import StemNetwork
from uwsep.training.tasks.stems.augmentation import (
    MIN_ROLL_OFF,
    UNLIMITED_BANDWIDTH_HZ,
    GainAugmenter,
)
from uwsep.training.tasks.stems.mask_scores import compute_estimate_statistics, compute_si_sdr
from uwsep.training.tasks.stems.planning import View
from uwsep.training.tasks.stems.sketches import Sketcher, compute_sketch_power
from uwsep.training.tasks.stems.sources import SourceSampler

MIN_FREQUENCY_HZ = 20

_CONDITIONS = ("even", "faint", "floor")
_BATCH_SIZE = 12
_MIN_IN_BAND_NORM_RATIO = 0.05  # an excerpt with less above MIN_FREQUENCY_HZ is skipped
_SI_SDR_FLOOR = 1e-6  # limits scores to ±60 dB
_MIN_SI_SDR_DB = -30


class ValidationSet:
    """Mixtures of two excerpts, in three conditions that name the scores.

    `even` is a background and a foreground source within 5 dB, `faint` is a foreground source 10 to
    20 dB below the first background stem, and `floor` is two backgrounds within 5 dB.

    Args:
        validation_sampler: The source of held-out excerpts.
        training_sampler: The fallback for a stem that has no held-out recording.
        stems: The network's stems, in order.
        background_stems: Those of `stems` that are mixed as backgrounds.
        mixture_count: The number of mixtures to attempt, which is raised to six per stem.
    """

    def __init__(
        self,
        validation_sampler: SourceSampler,
        training_sampler: SourceSampler,
        stems: Sequence[str],
        background_stems: Sequence[str],
        mixture_count: int,
    ) -> None:
        base_stems = background_stems or stems
        self.stems, self.masker_stem = stems, base_stems[0]
        self.mixtures: list[tuple[str, dict[str, Tensor]]] = []
        rng, sketcher = np.random.default_rng(0), Sketcher(validation_sampler.cells)
        view = View(validation_sampler.frame_count, slice(0, sketcher.cells.cell_count))
        passband = GainAugmenter(sketcher.cells, view, torch.device("cpu")).compute_passband_gains(
            MIN_FREQUENCY_HZ, UNLIMITED_BANDWIDTH_HZ, MIN_ROLL_OFF
        )

        def sample_sketch(stem: str, level_db: float) -> Tensor | None:
            sampler = validation_sampler if stem in validation_sampler.bank else training_sampler
            if stem in sampler.bank:
                spectrum = sampler.sample_recorded(rng, stem)
            else:
                spectrum = sampler.sample_augmented(rng, stem)[0]
            sketch = torch.from_numpy(sketcher.compute_sketch(spectrum))
            filtered = sketch * passband
            if (norm := filtered.norm()) > _MIN_IN_BAND_NORM_RATIO * sketch.norm():
                return filtered * (10 ** (level_db / 20) / norm)
            return None

        for index in range(max(mixture_count, 6 * len(stems))):  # so that every stem is scored
            condition = _CONDITIONS[index % 3]
            base_stem = base_stems[0 if condition == "faint" else index // 3 % len(base_stems)]
            candidates = [
                stem
                for stem in stems
                if stem != base_stem and (stem in background_stems) == (condition == "floor")
            ]
            if not candidates:
                continue
            added_stem = candidates[index // 6 % len(candidates)]
            level_db = rng.uniform(-20, -10) if condition == "faint" else rng.uniform(-5, 5)
            base, added = sample_sketch(base_stem, 0), sample_sketch(added_stem, level_db)
            if base is not None and added is not None:
                stem_indices = np.array([stems.index(base_stem), stems.index(added_stem)])
                sketches = torch.stack([base, added])
                power = compute_sketch_power(sketches)
                batch = sketcher.compute_mixture_statistics(
                    sketches, power, np.zeros(2, int), stem_indices, len(stems), view
                )
                mixture = {name: tensor[0] for name, tensor in batch.items()}
                self.mixtures.append((condition, mixture))

    def compute_scores(self, network: StemNetwork) -> dict[str, float]:
        """Return the SI-SDR improvement in dB: overall, by condition, and by stem for `faint`.

        Each condition's score is a mean over stems, and the overall score a mean over conditions.
        """
        improvements: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
        for start in range(0, len(self.mixtures), _BATCH_SIZE):
            conditions, cpu_batch = default_collate(self.mixtures[start : start + _BATCH_SIZE])
            batch = {name: tensor.to(network.device) for name, tensor in cpu_batch.items()}
            masks = network(batch["power"])
            improvement_db = _score_masks(masks, batch) - _score_masks(
                torch.ones_like(masks), batch
            )
            for row, stem_index in cpu_batch["energy"].nonzero().tolist():
                condition, stem = conditions[row], self.stems[stem_index]
                if (condition, stem) != ("faint", self.masker_stem):
                    improvements[condition][stem].append(float(improvement_db[row, stem_index]))
        condition_scores = {
            condition: float(np.mean([np.mean(values) for values in values_by_stem.values()]))
            for condition, values_by_stem in improvements.items()
        }
        faint_scores = {
            f"faint_{stem}": float(np.mean(values))
            for stem, values in improvements.get("faint", {}).items()
        }
        mean_score = float(np.mean(list(condition_scores.values())))
        return {"si_sdr_improvement": mean_score} | condition_scores | faint_scores


def _score_masks(masks: Tensor, batch: dict[str, Tensor]) -> Tensor:
    """Return the SI-SDR in dB, `(batch, stems)`, on the CPU."""
    statistics = compute_estimate_statistics(masks, batch)
    si_sdr_db = compute_si_sdr(*statistics, batch["energy"], _SI_SDR_FLOOR)
    return si_sdr_db.clamp_min(_MIN_SI_SDR_DB).cpu()
