"""The terms of the stem network's loss, on batches from `StemBatchMixer`."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from uwsep.dsp.decibels import power_to_db
from uwsep.models.stems.network import StemNetwork
from uwsep.training.losses import compute_affinity_loss
from uwsep.training.tasks.stems.mask_scores import compute_estimate_statistics, compute_si_sdr
from uwsep.training.tasks.stems.planning import MAX_SOURCE_COUNT, StemRoles
from uwsep.training.tasks.stems.sketches import copy_to_device

_ERROR_FLOOR = 1e-3  # relative energy, which limits the SNR and SI-SDR terms to 30 dB
_LABEL_SMOOTHING = 0.02  # the fraction of an event's target that is spread over all event stems
_MIN_TARGET_FRACTION = 1e-5  # of the mixture's energy; a stem with less counts as absent
_ABSENT_LOG_MASK = -30.0
_PRESENCE_STEP_COUNT = 2  # an excerpt's logit is the mean over this many of its highest time steps
_LABELLED_EVENT_FRACTION = 0.8  # of the excerpts with an event; the others have another species
_POWER_EPSILON = 1e-30  # avoids division by zero in an empty cell


def merge_unlabelled_backgrounds(
    log_masks: Tensor, batch: dict[str, Tensor], background_indices: list[int]
) -> Tensor:
    """Give the first background stem the masks of all, where `batch["is_unlabelled"]`."""
    is_unlabelled = batch["is_unlabelled"][:, None, None]
    planes = list(log_masks.unbind(1))
    for index in background_indices[1:]:
        first_plane = planes[background_indices[0]]
        merged = torch.logaddexp(first_plane, planes[index])
        planes[background_indices[0]] = torch.where(is_unlabelled, merged, first_plane)
        planes[index] = torch.where(is_unlabelled, _ABSENT_LOG_MASK, planes[index])
    return torch.stack(planes, dim=1)


def compute_separation_loss(masks: Tensor, batch: dict[str, Tensor]) -> Tensor:
    """Return the negative SNR and SI-SDR of present stems plus the leakage into absent ones, in dB.

    The sum is divided by the number of present stems.
    """
    estimate_energy, inner_product = compute_estimate_statistics(masks, batch)
    mixture_energy = batch["power"].sum(dim=(1, 2))[:, None] + _POWER_EPSILON
    is_present = batch["energy"] > _MIN_TARGET_FRACTION * mixture_energy
    target_energy = torch.where(is_present, batch["energy"], 1)
    error_energy = (estimate_energy - 2 * inner_product + target_energy).clamp_min(0)
    snr_loss = power_to_db(error_energy / target_energy, _ERROR_FLOOR)
    si_sdr_loss = -compute_si_sdr(estimate_energy, inner_product, target_energy, _ERROR_FLOOR)
    leakage_loss = power_to_db(estimate_energy / mixture_energy / _ERROR_FLOOR, floor=1)
    losses = torch.where(is_present, 0.6 * snr_loss + 0.4 * si_sdr_loss, 0.15 * leakage_loss)
    return losses.sum() / is_present.sum()


def compute_mask_cross_entropy(
    log_masks: Tensor, prominence: Tensor, batch: dict[str, Tensor], is_event: Tensor
) -> Tensor:
    """Return the cross-entropy against the ideal masks, weighted by compressed power.

    Energy-based terms ignore a faint whistle far above a ship's band, but this one counts every
    cell. `is_event`, `(stems,)`, is 1 for each event stem and otherwise 0.
    """
    power = batch["power"]
    with torch.no_grad():
        weights = power**0.2 * prominence.clamp(1, 4)
        weights = weights / (weights.sum(dim=(1, 2), keepdim=True) + _POWER_EPSILON)
        targets = batch["cross_power"].clamp_min(0)
        targets *= (weights / (targets.sum(dim=1) + _POWER_EPSILON))[:, None]
        # With smoothing, a call that is misclassified as sonar is still detectable in its own stem.
        is_event = is_event.to(targets)[:, None, None]
        event_mean = (is_event * targets).sum(dim=1, keepdim=True) / is_event.sum().clamp_min(1)
        targets = targets.lerp(event_mean, _LABEL_SMOOTHING * is_event)
    return -(targets * log_masks).sum() / len(power)


def compute_embedding_loss(
    network: StemNetwork, states: Tensor, batch: dict[str, Tensor]
) -> Tensor:
    """Return the affinity loss of the patch embeddings, labelled by their dominant sources."""
    selection = slice(None), slice(None, None, 2)  # every second time step is sufficient
    weights = functional.avg_pool2d(batch["power"], 2)[selection].sqrt() + _POWER_EPSILON
    one_hot_labels = functional.one_hot(batch["dominant_source"][selection], MAX_SOURCE_COUNT)
    labels = one_hot_labels * (weights / weights.sum(dim=(1, 2), keepdim=True))[..., None]
    return compute_affinity_loss(network.embedding(states[selection]), labels).mean()


def compute_activity_loss(logits: Tensor, batch: dict[str, Tensor], roles: StemRoles) -> Tensor:
    """Return the event head's mean binary cross-entropy over the foreground stems."""
    errors = functional.binary_cross_entropy_with_logits(
        logits, batch["activity"], reduction="none"
    ).mean(dim=(0, 2))
    is_foreground = ~np.isin(np.arange(roles.stem_count), roles.background_indices)
    return errors.mul(
        copy_to_device(is_foreground / max(int(is_foreground.sum()), 1), errors.device)
    ).sum()


def compute_presence_loss(logits: Tensor, batch: dict[str, Tensor]) -> Tensor:
    """Return the negative log-likelihood of the labels of the excerpts from `PresenceSampler`.

    A clip without the labelled call may hold another animal, so the loss of a detection in it is
    bounded. `logits` is the event head's `(excerpts, stems, time steps)`.
    """
    stem_logits = logits.take_along_dim(batch["presence_stems"][:, None, None], dim=1)[:, 0]
    peaks = stem_logits.topk(_PRESENCE_STEP_COUNT).values.mean(dim=1)
    absent_log_likelihood = torch.log1p(-_LABELLED_EVENT_FRACTION * peaks.sigmoid())
    present_log_likelihood = functional.logsigmoid(peaks)
    is_present = batch["presence_labels"]
    return -torch.where(is_present, present_log_likelihood, absent_log_likelihood).mean()
