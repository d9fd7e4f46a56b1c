"""The reference implementations of `uwsep.dsp.demixing`, for a full-rank channel covariance."""

from collections.abc import Callable

import numpy as np

MIN_VARIANCE, MAX_POWER_RATIO = 1e-7, 4.0


def fit_auxiva(spectrum: np.ndarray, n_sources: int, n_iter: int) -> np.ndarray:
    """Return AuxIVA's filters, `(sources, channels, bins)`."""

    def compute_weights(power: np.ndarray) -> np.ndarray:
        return 0.5 / np.sqrt(power.sum(1, keepdims=True) + MIN_VARIANCE)

    return _fit_demixing_filters(spectrum, n_sources, n_iter, compute_weights)


def fit_ilrma(
    spectrum: np.ndarray, bases: np.ndarray, activations: np.ndarray, n_iter: int
) -> np.ndarray:
    """Return ILRMA's filters, `(sources, channels, bins)`."""
    bases, activations = bases.copy(), activations.copy()

    def compute_precision() -> np.ndarray:
        return 1 / (bases.mT @ activations + MIN_VARIANCE)

    def compute_weights(power: np.ndarray) -> np.ndarray:
        inverse = compute_precision()
        bases[:] *= np.sqrt(activations @ (power * inverse**2).mT / (activations @ inverse.mT))
        inverse = compute_precision()
        activations[:] *= np.sqrt(bases @ (power * inverse**2) / (bases @ inverse))
        return compute_precision()

    return _fit_demixing_filters(spectrum, len(bases), n_iter, compute_weights)


def apply_filters(spectrum: np.ndarray, filters: np.ndarray) -> np.ndarray:
    """Return `(sources, bins, frames)`."""
    return (filters.transpose(2, 0, 1) @ spectrum.transpose(1, 0, 2)).transpose(1, 0, 2)


def _fit_demixing_filters(
    spectrum: np.ndarray,
    n_sources: int,
    n_iter: int,
    compute_weights: Callable[[np.ndarray], np.ndarray],
) -> np.ndarray:
    """Run iterative projection. `compute_weights` maps each source's power to 1 / variance."""
    channel_count, bin_count, frame_count = spectrum.shape
    observed = np.ascontiguousarray(spectrum.transpose(1, 0, 2))
    adjoint = observed.mT.conj() / frame_count
    covariance = observed @ adjoint
    demixing = np.tile(np.eye(n_sources, channel_count, dtype=spectrum.dtype), (bin_count, 1, 1))

    def compute_mixing_matrix() -> np.ndarray:
        cross_covariance = covariance @ demixing.mT.conj()
        return cross_covariance @ np.linalg.inv(demixing @ cross_covariance)

    for _ in range(n_iter):
        power = abs(demixing @ observed).transpose(1, 0, 2) ** 2
        for source, weight in enumerate(compute_weights(power)):
            weighted_covariance = (observed * weight[:, None]) @ adjoint
            column = compute_mixing_matrix()[..., [source]]
            row = np.linalg.solve(weighted_covariance, column).mT.conj()
            demixing[:, [source]] = row / np.sqrt((row @ column).real)
    cross_covariance = covariance @ demixing.mT.conj()
    power = np.einsum("fkm,fmk->fk", demixing, cross_covariance).real
    joint_scale, marginal_scale = compute_mixing_matrix()[:, 0], cross_covariance[:, 0] / power
    is_bounded = abs(joint_scale) ** 2 * power < MAX_POWER_RATIO * covariance[:, :1, 0].real
    return (np.where(is_bounded, joint_scale, marginal_scale)[..., None] * demixing).transpose(
        1, 2, 0
    )
