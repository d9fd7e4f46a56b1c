"""Scoring masks on the statistics from `Sketcher.compute_mixture_statistics`."""

from torch import Tensor

from uwsep.dsp.decibels import power_to_db

_ENERGY_PRODUCT_EPSILON = 1e-20  # avoids division by zero for a silent estimate or target


def compute_estimate_statistics(masks: Tensor, batch: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
    """Return each estimate's energy and its inner product with its target, as `(batch, stems)`."""
    estimate_energy = (masks.square() * batch["power"][:, None]).sum(dim=(2, 3))
    return estimate_energy, (masks * batch["cross_power"]).sum(dim=(2, 3))


def compute_si_sdr(
    estimate_energy: Tensor, inner_product: Tensor, target_energy: Tensor, floor: float
) -> Tensor:
    """Return the SI-SDR in dB, soft-limited to ±10 log10(`floor`)."""
    energy_product = estimate_energy * target_energy + _ENERGY_PRODUCT_EPSILON
    target_fraction = inner_product.clamp_min(0).square() / energy_product
    error_fraction = (1 - target_fraction).clamp_min(0)
    return power_to_db(target_fraction, floor) - power_to_db(error_fraction, floor)
