"""Training one detector."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from uwsep.adaptation.annotations import Annotation
from uwsep.adaptation.crops import Crops, CropSampler, Excerpt
from uwsep.adaptation.synthetic_events import add_events
from uwsep.models.stems.detector import DETECTOR_STRIDE, Detector, DetectorSettings
from uwsep.support.parallel.cancellation import raise_if_cancelled
from uwsep.support.parallel.executors import run_tasks
from uwsep.support.parallel.thread_limits import limit_torch_threads

BATCH_SIZE = 32

_LEARNING_RATE = 5e-3
_WEIGHT_DECAY = 0.1
_EXCLUDED_LOGIT = -1e4
_DISTRACTOR_COUNT = 4
_DENSE_LOSS_WEIGHT = 0.2
_CENTRE_PRIOR_WEIGHT = 1.5  # the edges of a clip then have a log-weight of -4.5


class Batch(NamedTuple):
    """Crops, and the outputs that each one's box contains."""

    crops: Crops
    is_positive: np.ndarray
    """`(batch, outputs)`."""
    is_dense: np.ndarray
    """`(batch,)`: whether the call lasts throughout its box, as opposed to lying within it."""
    is_clip: np.ndarray
    """`(batch,)`: whether the box is a whole clip, whose call is probably near its centre."""


def iterate_label_batches(
    excerpts: dict[Annotation, Excerpt],
    settings: DetectorSettings,
    events: np.ndarray,
    rng: np.random.Generator,
    strength: float,
) -> Iterator[Batch]:
    """Yield batches without end. About half of the crops are calls of the detector's labels.

    Synthetic `events` are added to some others, or any unfamiliar sound would pass for a call.
    """
    sampler = CropSampler(list(excerpts.values()))
    is_positive = np.array([[x.label == y.label for y in settings.outputs] for x in excerpts])
    is_dense = np.array([not x.is_clip for x in excerpts])
    # Rare labels and rejected events are sampled more often than their counts imply.
    classes = np.array([f"{x.role} {x.label}" for x in excerpts])
    _, class_indices, class_sizes = np.unique(classes, return_inverse=True, return_counts=True)
    weights = class_sizes[class_indices] ** -0.5
    is_call = is_positive.any(axis=1)
    weights /= np.where(is_call, weights[is_call].sum(), weights[~is_call].sum())
    while True:
        indices = rng.choice(len(weights), BATCH_SIZE, p=weights / weights.sum())
        crops = sampler.sample_crops(rng, indices, strength)
        rows = np.flatnonzero(~is_call[indices])[:_DISTRACTOR_COUNT]
        if not len(rows):
            rows = np.arange(_DISTRACTOR_COUNT)
            crops.snr[rows], crops.is_in_box[rows] = (
                sampler.sample_background(rng, len(rows)),
                False,
            )
            crops.is_negative[rows] = True
        crops.snr[rows] = add_events(rng, crops.snr[rows], events)[0]
        yield Batch(crops, is_positive[indices], is_dense[indices], ~is_dense[indices])


def create_detector(settings: DetectorSettings, seed: int) -> Detector:
    """Return a detector with random weights."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        return Detector(settings)


def fit_detector(
    detector: Detector,
    member_batches: Sequence[Iterator[Batch]],
    step_count: int,
    advance_progress: Callable[[float], None],
) -> None:
    """Train each member on `step_count` of its batches, concurrently, and freeze `detector`."""

    def fit_member(index: int) -> None:
        # Such small operations gain little from more threads, which would change the rounding.
        with limit_torch_threads(1), torch.enable_grad():
            member, batches = detector.members[index], member_batches[index]
            _optimise_network(member, batches, step_count, advance_progress)

    detector.train().requires_grad_()
    run_tasks(fit_member, range(len(member_batches)), lambda *_: None)
    detector.eval().requires_grad_(False)


def _optimise_network(
    network: nn.Module,
    batches: Iterator[Batch],
    step_count: int,
    advance_progress: Callable[[float], None],
) -> None:
    optimiser = torch.optim.AdamW(network.parameters(), weight_decay=_WEIGHT_DECAY, fused=True)
    for step in range(step_count):
        raise_if_cancelled()
        fraction = (step + 0.5) / step_count
        optimiser.param_groups[0]["lr"] = _LEARNING_RATE * min(
            20 * fraction, 1.5 * (1 - fraction), 1
        )
        batch = next(batches)
        _compute_loss(network(torch.from_numpy(batch.crops.snr)), batch).backward()
        optimiser.step()
        optimiser.zero_grad()
        advance_progress(1)


def _compute_centre_prior(coverage: Tensor) -> Tensor:
    """Return a Gaussian log-weight for each of `(..., steps)`, centred on the covered steps.

    Without it, a network may learn to respond at the edge of a clip, which a long recording lacks.
    """
    weights = functional.normalize(coverage, p=1, dim=-1)
    steps = torch.arange(coverage.shape[-1])
    squared_offsets = (steps - (weights * steps).sum(dim=-1, keepdim=True)) ** 2
    variance = (weights * squared_offsets).sum(dim=-1, keepdim=True).clamp(min=1)
    return -_CENTRE_PRIOR_WEIGHT * squared_offsets / variance


def _compute_loss(logits: Tensor, batch: Batch) -> Tensor:
    """Return a multiple-instance loss: some cell of a box is positive, and no negative cell is."""
    _, is_negative_frame, is_in_box = map(torch.from_numpy, batch.crops)
    is_positive, is_dense = torch.from_numpy(batch.is_positive), torch.from_numpy(batch.is_dense)
    coverage = functional.avg_pool2d(is_in_box[:, None].float(), DETECTOR_STRIDE)
    step_logits = logits.masked_fill(coverage == 0, _EXCLUDED_LOGIT).logsumexp(dim=3)
    is_positive = is_positive & (coverage > 0).flatten(1).any(dim=1, keepdim=True)
    is_clip = torch.from_numpy(batch.is_clip)[:, None, None]
    log_prior = _compute_centre_prior(coverage.mean(dim=3)) * is_clip
    positive_loss = functional.softplus(-(step_logits + log_prior).logsumexp(dim=2))

    is_inside = is_in_box.any(dim=2).unflatten(1, (-1, DETECTOR_STRIDE)).float().mean(dim=2) > 0.5
    weights = functional.normalize((is_inside & is_dense[:, None]).float(), p=1, dim=1)[:, None]
    dense_loss = (functional.softplus(-step_logits) * weights).sum(dim=2)

    is_negative = is_negative_frame.unflatten(1, (-1, DETECTOR_STRIDE)).all(dim=2).mT
    negative_logits = logits.logsumexp(dim=3).masked_fill(~is_negative, _EXCLUDED_LOGIT)
    negative_loss = functional.softplus(negative_logits.logsumexp(dim=2))
    losses = is_positive * (positive_loss + _DENSE_LOSS_WEIGHT * dense_loss) + negative_loss
    return losses.sum(dim=1).mean()
