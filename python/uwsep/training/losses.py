"""The deep-clustering losses, and the permutation-invariant SI-SDR."""

import itertools
from functools import cache

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor
from torch.nn import functional

_MIN_ENERGY_FRACTION = 1e-6  # limits the SI-SDR to ±60 dB, which float32 resolves
_MIN_NORM = 1e-18  # avoids division by zero for a silent signal
_MAX_ENUMERATED_SOURCES = 6  # up to this count, the assignment needs no transfer from the device
_SQUARED_NORM_EPSILON = 1e-8  # keeps the gradient of a zero embedding finite


def compute_affinity_loss(embeddings: Tensor, labels: Tensor) -> Tensor:
    """Return ‖ΘΘᵀ − YYᵀ‖² for each example (Chen et al., eq. 21), summed over pairs of bins.

    It is computed as ‖ΘᵀΘ‖² − 2‖ΘᵀY‖² + ‖YᵀY‖², which never forms the bins × bins matrices.

    Args:
        embeddings: `(batch, ..., dimensions)`. They are normalised to unit length here.
        labels: `(batch, ..., sources)`: each bin's weight for each source. One-hot rows give
            the paper's loss, and a row of zeros excludes its bin. In general, a pair of bins is
            weighted by the product of their weights.

    Examples:
        >>> labels = torch.eye(2)[torch.tensor([[0, 0, 1]])]
        >>> compute_affinity_loss(labels, labels).item()
        0.0
        >>> compute_affinity_loss(torch.ones(1, 3, 1), labels).item()
        4.0
    """
    with torch.autocast(embeddings.device.type, enabled=False):
        # With the bins last, every operation runs along contiguous rows, which halves the time.
        embeddings, labels = (
            tensor.flatten(1, -2).mT.contiguous().float() for tensor in (embeddings, labels)
        )
        squared_norms = (embeddings * embeddings).sum(1, keepdim=True)
        inverse_norms = (squared_norms + _SQUARED_NORM_EPSILON).rsqrt()
        bin_weights = inverse_norms * inverse_norms * labels.sum(1, keepdim=True)
        embedding_gram = (embeddings * bin_weights) @ embeddings.mT
        cross_gram = (labels * inverse_norms) @ embeddings.mT
        return (
            embedding_gram.square().sum((1, 2))
            - 2 * cross_gram.square().sum((1, 2))
            + labels.sum(2).square().sum(1)
        )


def compute_divergence(targets: Tensor, estimates: Tensor) -> Tensor:
    """Return each example's Kullback–Leibler divergence, after normalising both sums to 1.

    Examples:
        >>> compute_divergence(torch.tensor([[3.0, 0.0]]), torch.ones(1, 2)).exp()
        tensor([2.])
    """
    targets, estimates = (
        functional.normalize(tensor.flatten(1).float(), p=1, eps=_MIN_NORM)
        for tensor in (targets, estimates)
    )
    return (targets * ((targets + _MIN_NORM) / (estimates + _MIN_NORM)).log()).sum(dim=1)


def compute_pairwise_si_sdr(estimates: Tensor, sources: Tensor) -> Tensor:
    """Return `(batch, sources, estimates)` in dB, for `(batch, tracks, samples)` arguments."""
    with torch.autocast(estimates.device.type, enabled=False):
        estimates, sources = (
            functional.normalize(tensor.float(), dim=-1, eps=_MIN_NORM)
            for tensor in (estimates, sources)
        )
        target_fraction = (sources @ estimates.mT).square()
        error_fraction = (1 - target_fraction).clamp(min=0)
        ratio = (target_fraction + _MIN_ENERGY_FRACTION) / (error_fraction + _MIN_ENERGY_FRACTION)
        return 10 * ratio.log10()


def compute_matched_si_sdr(estimates: Tensor, sources: Tensor) -> Tensor:
    """Return each source's SI-SDR in dB, under the permutation with each example's highest sum.

    The arguments are `(batch, sources, samples)`. A silent source has no SI-SDR, and gets 0.

    Examples:
        >>> sources = torch.eye(2)[None]
        >>> compute_matched_si_sdr(sources.flip(1) + 0.1 * sources, sources).round()
        tensor([[20., 20.]])
    """
    scores_db = compute_pairwise_si_sdr(estimates, sources) * sources.any(-1, keepdim=True)
    source_count, device = sources.shape[1], sources.device
    if source_count <= _MAX_ENUMERATED_SOURCES:
        permutations = _list_permutations(source_count, device)
        totals_db = scores_db.detach()[:, torch.arange(source_count, device=device), permutations]
        indices = permutations[totals_db.sum(-1).argmax(-1)]
    else:
        matrices = scores_db.nan_to_num().numpy(force=True)
        assignments = [linear_sum_assignment(matrix, maximize=True)[1] for matrix in matrices]
        indices = torch.from_numpy(np.stack(assignments)).to(device)
    return scores_db.gather(2, indices[..., None])[..., 0]


@cache
def _list_permutations(count: int, device: torch.device) -> Tensor:
    return torch.tensor(list(itertools.permutations(range(count))), device=device)
