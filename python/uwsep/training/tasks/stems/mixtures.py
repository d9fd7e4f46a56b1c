"""Mixing sketches on the training device, from a ring buffer that the loader refills.

Generating a source costs far more than mixing it. So each stays in the buffer for several steps,
and is reused with other sources, levels and propagation paths. Nothing here reads a value back
from the device, so a GPU never waits for it.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from uwsep.dsp.decibels import power_to_db
from uwsep.models.stems.settings import EVENT_FRAME_STRIDE, PATCH_SIZE, StemSettings
from uwsep.training.tasks.stems.augmentation import GainAugmenter
from uwsep.training.tasks.stems.planning import (
    MAX_SOURCE_COUNT,
    MixturePlan,
    StemRoles,
    View,
    plan_mixtures,
)
from uwsep.training.tasks.stems.sketches import (
    Sketcher,
    compute_sketch_power,
    copy_to_device,
    sum_groups,
)

HOST_KEYS = frozenset({"stem_indices", "is_ultrasonic", "energy_maps", "seed"})
"""The entries of an example that only the CPU reads."""

_BUFFERED_KEYS = ("sketches", "scales", "stem_indices", "is_ultrasonic", "energy_maps")
_PACKED_NORM = 3e4  # a sketch of this norm fits float16, as do components 150 dB below it
_MIN_SKETCH_NORM = 1e-15  # avoids division by zero for a silent sketch
# A source with less of its energy in the passband is dropped, since only its noise would remain.
_MIN_IN_BAND_FRACTION = 0.0025
_MIN_SOURCE_ENERGY = 1e-12  # relative to _PACKED_NORM², it is effectively zero
_MIN_NOISE_POWER = 1e-12  # per cell, where a source at 0 dB has unit energy
_POWER_EPSILON = 1e-30  # keeps the logarithm of an empty cell finite
_MASKED_SNR_RANGE_DB = (0, 10)  # per cell, averaged with the event's power as the weight
_MAX_MASKING_ATTENUATION_DB = 24
# A stem is active in a frame if its SNR exceeds the first value in some patch, and its power is
# above the second value relative to its loudest frame.
_ACTIVE_SNR_DB, _ACTIVE_RELATIVE_LEVEL_DB = 0.0, -25.0


class SketchedSource(NamedTuple):
    """One source of an example."""

    stem_index: int
    sketch: np.ndarray
    is_ultrasonic: bool = False


def pack_sketches(sources: list[SketchedSource]) -> dict[str, np.ndarray]:
    """Convert `sources` to float16 for `StemBatchMixer.store_batch`, with coarse energy maps."""
    sketches = torch.from_numpy(np.stack([source.sketch for source in sources]))
    scales = sketches.flatten(1).norm(dim=1).clamp_min(_MIN_SKETCH_NORM) / _PACKED_NORM
    sketches /= scales[:, None, None, None]
    energy_maps = functional.avg_pool2d(
        compute_sketch_power(sketches) / _PACKED_NORM**2, PATCH_SIZE, divisor_override=1
    )
    return {
        "sketches": sketches.half().numpy(),
        "scales": scales.numpy(),
        "stem_indices": np.array([source.stem_index for source in sources]),
        "is_ultrasonic": np.array([source.is_ultrasonic for source in sources]),
        "energy_maps": energy_maps.numpy(),
    }


class StemBatchMixer:
    """Buffers the last `buffer_length` batches of sources, and samples mixtures of them.

    Args:
        sketcher: The sketcher that computed the sources.
        settings: The network's settings, which give the shapes of its inputs.
        roles: The role of each stem.
        template_batch: A batch with the shapes, dtypes and devices of those to be stored.
        buffer_length: The number of batches in the ring buffer.
        masked_fraction: The probability that an event is attenuated to near the background level.
    """

    def __init__(
        self,
        sketcher: Sketcher,
        settings: StemSettings,
        roles: StemRoles,
        template_batch: dict[str, Tensor],
        buffer_length: int,
        masked_fraction: float,
    ) -> None:
        self.sketcher, self.settings, self.roles = sketcher, settings, roles
        self.buffer_length, self.masked_fraction = buffer_length, masked_fraction
        self.buffers = {
            name: template_batch[name].new_zeros(buffer_length, *template_batch[name].shape)
            for name in _BUFFERED_KEYS
        }
        self.device = template_batch["sketches"].device
        self._augmenters: dict[View, GainAugmenter] = {}

    def store_batch(self, batch_index: int, batch: dict[str, Tensor]) -> None:
        """Overwrite the oldest entry of the ring buffer with `batch`."""
        for name, buffer in self.buffers.items():
            buffer[batch_index % self.buffer_length] = batch[name]

    def sample_mixtures(
        self, rng: np.random.Generator, batch_size: int, view: View
    ) -> dict[str, Tensor]:
        """Return a batch of `batch_size` mixtures, or twice as many small ones.

        It has the entries of `Sketcher.compute_mixture_statistics` and `_compute_labels`, and
        `"is_unlabelled"` from the plan. `"first_cell"` is the start of the range of cells.
        """
        is_small = view.frame_count <= self.settings.context_frames // 2 or view.is_ultrasonic
        mixture_count = batch_size * (1 + is_small)
        buffers = {name: buffer.flatten(0, 2) for name, buffer in self.buffers.items()}
        metadata = {name: buffers[name].numpy() for name in HOST_KEYS & buffers.keys()}
        plan = plan_mixtures(rng, metadata, self.roles, view, mixture_count)
        tensors = {name: copy_to_device(x, self.device) for name, x in plan._asdict().items()}
        augmenter = self._get_augmenter(view)
        augmenter.generator.manual_seed(int(rng.integers(2**63)))

        rows, paths = tensors["buffer_rows"], tensors["path_indices"]
        excerpts = buffers["sketches"][..., view.cells].unfold(2, view.frame_count, 1)
        sketches = excerpts.permute(0, 2, 1, 4, 3)[rows, tensors["start_frames"]].float()
        power = compute_sketch_power(sketches)
        gains = self._sample_gains(augmenter, plan, tensors, power)
        if view.is_ultrasonic:  # Slowed-down clicks look like the crackle of these backgrounds.
            is_background = np.isin(plan.stem_indices, self.roles.background_indices)
            is_limited = copy_to_device(is_background, self.device)[:, None, None]
            gains *= torch.where(is_limited, augmenter.sample_limiter_gains(power), 1)
        power *= gains.square()
        energy = power.sum(dim=(1, 2))
        scales = 10 ** (tensors["levels_db"] / 20) * energy.clamp_min(_MIN_SOURCE_ENERGY).rsqrt()
        # Noise is never louder, relative to its event, than it was in the recording.
        recorded_scales = buffers["scales"][rows]
        scales = torch.minimum(scales, (scales / recorded_scales)[paths] * recorded_scales)
        if self.masked_fraction:
            scales *= self._sample_masking_gains(rng, plan, tensors, power, scales)[paths]
        disturbances = augmenter.sample_disturbance_gains(mixture_count)
        scales = scales[:, None, None] * disturbances[tensors["mixture_indices"]]
        sketches *= (gains * scales)[:, None]
        power *= scales.square()

        batch = self.sketcher.compute_mixture_statistics(
            sketches, power, plan.mixture_indices, plan.stem_indices, self.roles.stem_count, view
        )
        batch["power"] += augmenter.sample_step_leakage(batch["power"], disturbances)
        quantisation_noise = augmenter.sample_quantisation_noise(batch["power"])
        batch["power"] += quantisation_noise
        for stem_index in self.roles.background_indices[-1:]:
            is_labelled = ~tensors["is_unlabelled"][:, None, None]
            batch["cross_power"][:, stem_index] += quantisation_noise * is_labelled
        return (batch | self._compute_labels(tensors, power, mixture_count)) | {
            "is_unlabelled": tensors["is_unlabelled"],
            "first_cell": torch.tensor(view.cells.start),
        }

    def _get_augmenter(self, view: View) -> GainAugmenter:
        if view not in self._augmenters:
            # A recording that fits a narrower view is separated in that one.
            cells = self.sketcher.cells
            narrower_counts = [x for x in self.settings.cropped_cells if x < view.cells.stop]
            min_cell = max([0, *narrower_counts])
            if view.is_ultrasonic:
                min_cell = view.cells.start + PATCH_SIZE // 2
            min_bandwidth_hz = cells.edges[min_cell] / cells.frame_duration_s
            self._augmenters[view] = GainAugmenter(cells, view, self.device, min_bandwidth_hz)
        return self._augmenters[view]

    def _sample_gains(
        self, augmenter: GainAugmenter, plan: MixturePlan, tensors: dict[str, Tensor], power: Tensor
    ) -> Tensor:
        """Return each component's gains, which are zero if its passbands leave almost nothing."""
        mixtures, paths = tensors["mixture_indices"], tensors["path_indices"]
        mixture_count = len(plan.is_unlabelled)
        passbands = augmenter.sample_recorder_gains(mixture_count)[mixtures]
        passbands *= augmenter.sample_source_filter_gains(len(paths))[paths]
        in_band_energy = (power * passbands.square()).sum(dim=(1, 2))
        is_in_band = (in_band_energy > _MIN_IN_BAND_FRACTION * power.sum(dim=(1, 2)))[paths]
        # A mixture that would be silent is left unfiltered.
        is_silent = sum_groups(is_in_band.float(), mixtures, mixture_count)[mixtures] == 0
        passbands = torch.where(is_silent[:, None, None], 1, passbands * is_in_band[:, None, None])
        is_diffuse = np.isin(plan.stem_indices, self.roles.diffuse_indices)
        propagation = augmenter.sample_propagation_gains(copy_to_device(is_diffuse, self.device))
        return passbands * propagation[paths]

    def _sample_masking_gains(
        self,
        rng: np.random.Generator,
        plan: MixturePlan,
        tensors: dict[str, Tensor],
        power: Tensor,
        scales: Tensor,
    ) -> Tensor:
        """Return gains that attenuate some events until the noise in their band nearly masks them.

        Most events lie outside the background's loudest band, where even a faint one has a high
        SNR and so gives little gradient.
        """
        is_background = np.isin(plan.stem_indices, self.roles.background_indices)
        is_masked = ~is_background & (rng.random(len(scales)) < self.masked_fraction)
        selected = copy_to_device(np.flatnonzero(is_masked), self.device)
        target_snr_db = rng.uniform(*_MASKED_SNR_RANGE_DB, len(selected))
        mixtures = tensors["mixture_indices"]
        noise_scales = scales * copy_to_device(is_background, self.device)
        spectra = power.mean(dim=1) * noise_scales[:, None].square()
        noise = sum_groups(spectra, mixtures, len(plan.is_unlabelled)).clamp_min(_MIN_NOISE_POWER)
        event_power = power[selected] * scales[selected, None, None].square() + _POWER_EPSILON
        cell_snr_db = power_to_db(event_power / noise[mixtures[selected], None])
        snr_db = (event_power * cell_snr_db).sum(dim=(1, 2)) / event_power.sum(dim=(1, 2))
        gain_db = copy_to_device(target_snr_db, self.device) - snr_db
        gains = 10 ** (gain_db.clamp(-_MAX_MASKING_ATTENUATION_DB, 0) / 20)
        return torch.ones_like(scales).index_copy_(0, selected, gains)

    def _compute_labels(
        self, tensors: dict[str, Tensor], power: Tensor, mixture_count: int
    ) -> dict[str, Tensor]:
        """Return the `"dominant_source"` of each 2 × 2 patch, and each stem's soft `"activity"`."""

        def sum_by_mixture(values: Tensor, indices: Tensor, group_count: int) -> Tensor:
            keys = tensors["mixture_indices"] * group_count + indices
            sums = sum_groups(values, keys, mixture_count * group_count)
            return sums.unflatten(0, (mixture_count, group_count))

        patch_power = functional.avg_pool2d(power, 2)
        slot_power = sum_by_mixture(patch_power, tensors["slot_indices"], MAX_SOURCE_COUNT)
        coarse_power = functional.avg_pool2d(patch_power, EVENT_FRAME_STRIDE // 2)
        stem_power = sum_by_mixture(coarse_power, tensors["stem_indices"], self.roles.stem_count)
        total_power = stem_power.sum(dim=1, keepdim=True)
        noise_floor = 1e-6 * total_power.mean(dim=(2, 3), keepdim=True) + _POWER_EPSILON
        snr = stem_power / ((total_power - stem_power).clamp_min(0) + noise_floor)
        snr_db = power_to_db(snr.amax(dim=3), _POWER_EPSILON)
        level_db = power_to_db(stem_power.sum(dim=3), _POWER_EPSILON)
        relative_level_db = level_db - level_db.amax(dim=2, keepdim=True)
        activity = torch.sigmoid((snr_db - _ACTIVE_SNR_DB) / 1.2)
        activity *= torch.sigmoid((relative_level_db - _ACTIVE_RELATIVE_LEVEL_DB) / 2)
        return {"dominant_source": slot_power.max(dim=1).indices, "activity": activity}
