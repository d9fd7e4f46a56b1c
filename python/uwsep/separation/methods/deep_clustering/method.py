"""Deep clustering: embeddings, K-means and masks (Chen et al., section 3.3).

Embeddings are too large to store, so there are two passes. The first embeds a sample of the
recording's bins and fits one set of centres. The second assigns each block's bins to their
nearest centre.
"""

import math
from typing import Any

import numpy as np
import torch

from uwsep.audio.recording import Recording
from uwsep.dsp.clustering import find_nearest_centres, k_means
from uwsep.models.devices import move_to_device
from uwsep.models.embedding import Embedder
from uwsep.separation.methods.deep_clustering.embedding_sampling import (
    EmbeddingSample,
    RecordingEncoder,
)
from uwsep.separation.separator import (
    BlockResult,
    Separator,
    get_default_track_layout,
    make_source_names,
)
from uwsep.separation.table import SHIPPED_MODEL
from uwsep.support.errors import InputError

DEFAULT_MODEL: str | None = SHIPPED_MODEL
get_track_layout = get_default_track_layout

POWER_EXPONENTS = (-0.2, 0, 0.2, 0.5)
"""K-means runs once per exponent, with its weights scaled by the band power to that exponent."""
REFINEMENT_COUNT = 4
_PREVIOUS_CENTRE_WEIGHT = 1e-9  # preserves the centre of an empty cluster
_DIVISION_EPSILON = 1e-30


def create_separator(
    recording: Recording,
    *,
    n_sources: int,
    model: Any,
    device: str = "auto",
    seed: int = 0,
    noise_cluster: bool = False,
    soft_masks: bool = False,
) -> Separator:
    """Fit the sources' cluster centres to the first channel of `recording`.

    Args:
        recording: Of any length and sample rate.
        n_sources: The number of tracks.
        model: A network with embeddings. `separate` passes `DEFAULT_MODEL` by default.
        device: The device that runs the network.
        seed: For the sample of embeddings and for K-means.
        noise_cluster: Fit one more cluster, and leave the one of lowest level in the residual.
        soft_masks: Divide each bin among the sources. The paper's masks are binary.
    """
    network = move_to_device(model, device)
    if not isinstance(network, Embedder):
        raise InputError(
            f"method 'deep-clustering' needs embeddings, which a {network.method} model lacks: "
            "omit method or model"
        )
    encoder = RecordingEncoder(network, recording)
    rng = np.random.default_rng(seed)
    sample = encoder.sample_embeddings(rng)
    centres = None if sample is None else find_centres(sample, n_sources, noise_cluster, rng)
    transform, band_widths = network.transform, np.diff(network.band_edges)
    total_length = math.ceil(recording.frame_count * network.sample_rate / recording.sample_rate)
    compute_masks = _compute_soft_masks if soft_masks else _compute_binary_masks
    # Frames in the context need no mask, unless they overlap the block or its crossfade.
    skipped_frames = encoder.context_length // transform.hop - encoder.half_window_frames - 1

    def separate_block(samples: np.ndarray, start: int) -> BlockResult:
        sample_count = samples.shape[1]
        spectrum = transform.stft(samples[0] - encoder.dc_offset)
        start_frame, stop_frame = skipped_frames if start else 0, spectrum.shape[1]
        if start + sample_count < total_length:
            stop_frame = sample_count // transform.hop + 1 - skipped_frames
        mask_shape = n_sources, spectrum.shape[1], len(band_widths)
        masks = np.zeros(mask_shape, np.float32 if soft_masks else bool)
        if centres is not None:
            frame_indices = np.arange(start_frame, stop_frame)
            embeddings = encoder.embed_frames(encoder.compute_power(spectrum), frame_indices)
            band_masks = compute_masks(embeddings, centres)[:n_sources]
            band_masks = band_masks.reshape(len(band_masks), len(frame_indices), -1)
            masks[: len(band_masks), start_frame:stop_frame] = band_masks
        masks = (np.repeat(masks, band_widths, axis=2) if band_widths.max() > 1 else masks).mT
        return BlockResult(transform.istft(spectrum, sample_count, masks), masks)

    return Separator(
        names=make_source_names(n_sources),
        separate_block=separate_block,
        sample_rate=network.sample_rate,
        block_length=encoder.block_length,
        context_length=encoder.context_length,
        crossfade_length=transform.hop,
        transform=transform,
    )


def find_centres(
    sample: EmbeddingSample, n_sources: int, noise_cluster: bool, rng: np.random.Generator
) -> np.ndarray:
    """Return unit centres: the sources in descending weight, then the noise cluster if any."""
    points, weights = sample.embeddings, sample.weights
    cluster_count = min(n_sources + bool(noise_cluster), len(points))
    # Training makes different sources orthogonal, so the most nearly orthogonal result is used.
    candidates = (
        _fit_unit_centres(points, weights * sample.power**exponent, cluster_count, rng)
        for exponent in POWER_EXPONENTS
    )
    centres = min(candidates, key=lambda candidate: np.square(candidate @ candidate.T).sum())

    labels = find_nearest_centres(points, centres)
    cluster_weights = np.bincount(labels, weights, cluster_count)
    order = np.argsort(-cluster_weights)
    if cluster_count > n_sources:
        log_power = np.log(sample.power / sample.bin_counts)
        mean_log_power = np.divide(
            np.bincount(labels, weights * log_power, cluster_count),
            cluster_weights,
            out=np.full(cluster_count, -np.inf),
            where=cluster_weights > 0,
        )
        noise_index = mean_log_power.argmin()
        order = np.append(order[order != noise_index], noise_index)
    return centres[order]


def _fit_unit_centres(
    points: np.ndarray, weights: np.ndarray, cluster_count: int, rng: np.random.Generator
) -> np.ndarray:
    weights = (weights / weights.max()).astype(points.dtype)
    centres = k_means(points, cluster_count, sample_weight=weights, random_state=rng)[0]
    centres = _normalise_rows(centres)
    # Bins in which sources overlap lie between the clusters and bias the centres towards each
    # other, so each point is reweighted by its squared margin over the second-nearest centre.
    for _ in range(REFINEMENT_COUNT if cluster_count > 1 else 0):
        similarity = _multiply_matrices(points, centres.T).T.copy()
        is_nearest = similarity == similarity.max(axis=0)
        margins = similarity - np.where(is_nearest, -1, similarity).max(axis=0)
        weighted_sums = _multiply_matrices(is_nearest * margins**2 * weights, points)
        centres = _normalise_rows(weighted_sums + _PREVIOUS_CENTRE_WEIGHT * centres)
    return centres


def _compute_binary_masks(embeddings: torch.Tensor, centres: np.ndarray) -> np.ndarray:
    """Return `(centres, bands)`, true at the centre with the smallest angle to each band."""
    if embeddings.is_cuda:  # Labels are far cheaper than embeddings to copy to the host.
        labels = (embeddings @ embeddings.new_tensor(centres).T).argmax(dim=1).numpy(force=True)
    else:
        labels = find_nearest_centres(embeddings.numpy(), centres)
    return labels == np.arange(len(centres))[:, None]


def _compute_soft_masks(embeddings: torch.Tensor, centres: np.ndarray) -> np.ndarray:
    """Return `(centres, bands)`: non-negative coefficients of the centres that sum to 1."""
    coefficients = embeddings.new_tensor(np.linalg.pinv(centres, rtol=1e-3)).T @ embeddings.T
    masks = coefficients.numpy(force=True).clip(min=0)
    return masks / (masks.sum(axis=0) + _DIVISION_EPSILON)


def _multiply_matrices(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    # NumPy's `@` would start BLAS threads, which busy-wait in contention with OpenMP's.
    return (torch.from_numpy(left) @ torch.from_numpy(right)).numpy()


def _normalise_rows(vectors: np.ndarray) -> np.ndarray:
    return vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) + _DIVISION_EPSILON)
