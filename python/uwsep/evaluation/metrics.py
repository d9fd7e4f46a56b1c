"""The metrics of one estimate against one reference, along the last axis."""

import numpy as np

from uwsep.dsp.decibels import power_to_db
from uwsep.dsp.pair_sums import compute_pair_sums


def compute_ratio_db(target_energy: np.ndarray, error_energy: np.ndarray) -> np.ndarray:
    """Return `target_energy / error_energy` in dB, which is −∞ wherever `target_energy` is 0."""
    with np.errstate(divide="ignore"):
        return power_to_db(divide_safely(target_energy, error_energy))


def divide_safely(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    """Divide with 0 / 0 defined as 0, so that a silent estimate has the worst score, not NaN."""
    with np.errstate(divide="ignore"):
        return numerator / np.where(numerator, denominator, 1)


def compute_energy(signal: np.ndarray) -> np.ndarray:
    """Return the sum of squares along the last axis."""
    return np.vecdot(signal, signal)


def compute_metrics(reference: np.ndarray, estimate: np.ndarray) -> dict[str, np.ndarray]:
    """Return the metrics that `Scores` describes, except the mask metrics and BSS Eval's."""
    sums = compute_pair_sums(reference, estimate)
    norm_product = np.sqrt(sums.reference_energy) * np.sqrt(sums.estimate_energy)
    centred_norm_product = np.sqrt(sums.centred_reference_energy) * np.sqrt(
        sums.centred_estimate_energy
    )
    cosine, rho, pearson = divide_safely(
        np.array([sums.product, sums.product, sums.centred_product]),
        np.array([norm_product, sums.absolute_product, centred_norm_product]),
    )
    si_sdr, sdr = compute_ratio_db(
        np.array([cosine**2 * sums.estimate_energy, sums.reference_energy]),
        np.array([sums.scaled_error_energy, sums.error_energy]),
    )
    return {
        "si_sdr": si_sdr,  # Le Roux et al. 2019, without mean removal
        "similarity": abs(cosine),  # Chen et al., eq. 32
        "sdr": sdr,  # Song et al., eq. 10, with the ratio inverted as in their tables
        "mse": sums.error_energy / reference.shape[-1],  # their eq. 8
        "rho": rho,  # their eq. 9, which is neither Pearson's correlation nor a cosine
        "pearson": pearson,
    }


def compute_sdr(reference: np.ndarray, estimate: np.ndarray) -> np.ndarray:
    """Return the ratio of the reference's energy to the error's energy, in dB."""
    return compute_metrics(reference, estimate)["sdr"]


def compute_mask_metrics(spectra: np.ndarray, masks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return PSR and SIR_M (Chen et al., eq. 30–31) as linear ratios.

    Both arguments are `(sources, bins, frames)`: each reference's spectrum, and its mask.
    """
    mixture = spectra.sum(axis=0)
    source_energy, preserved_energy, interference_energy = np.transpose(
        [
            [
                np.linalg.norm(component) ** 2
                for component in (source, mask * source, mask * (mixture - source))
            ]
            for source, mask in zip(spectra, masks, strict=True)
        ]
    )
    return (
        divide_safely(preserved_energy, source_energy),
        divide_safely(preserved_energy, interference_energy),
    )
