"""The finite-difference kernel for bubbly water, on a caller-supplied grid."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from uwsep._core import native


@dataclass(frozen=True)
class FdtdScheme:
    """The coefficients of equations 5–6 of Song et al., with time in steps and range in cells.

    Attributes:
        courant: C = cτ/h.
        time_step: x = ω₀τ.
        damping: δ.
        heat_ratio: γ.
        inertia: A factor on the linear w_tt term. The paper's is 1; a slightly smaller value
            cancels the numerical dispersion.
    """

    courant: float
    time_step: float
    damping: float
    heat_ratio: float
    inertia: float = 1.0

    def compute_wavenumber(self, angle: np.ndarray, coupling: float) -> np.ndarray:
        """Return the linear wavenumber, in radians per cell, at `angle` radians per step."""
        discrete_frequency = 2 * np.sin(angle / 2)
        damping_term = self.damping / self.time_step * (1 - np.exp(-1j * angle))
        detuning = 1 - self.inertia * (discrete_frequency / self.time_step) ** 2 + damping_term
        return 2 * np.arcsin(
            discrete_frequency / (2 * self.courant) * np.sqrt(1 + coupling / detuning)
        )


@dataclass(frozen=True)
class FdtdLine:
    """A one-dimensional grid with its source signal and probes. Both ends are non-reflecting.

    Attributes:
        scheme: The grid and bubble coefficients.
        source: q at cell 0 after each step, in float32 or float64.
        coupling: μ for each cell. A broadcast scalar takes no memory and is slightly faster.
        probes: The cells to record, in ascending order.
        start_steps: The first recorded step of each probe, at most the wave's travel time.
        transparent: Add `source` to the cell's q instead of setting it, so that echoes pass.
    """

    scheme: FdtdScheme
    source: np.ndarray
    coupling: np.ndarray
    probes: np.ndarray
    start_steps: np.ndarray
    transparent: bool = False


def run_bubble_fdtd(lines: Sequence[FdtdLine]) -> list[np.ndarray | None]:
    """Integrate each line on a separate thread. All lines must have the same dtype.

    Returns:
        For each line, q as `(probes, len(source))`, or None if a bubble left the model's range.
    """
    probe_signals = [
        np.zeros((len(line.probes), len(line.source)), line.source.dtype) for line in lines
    ]
    validity_flags = native.bubble_fdtd(
        [
            (
                line.source,
                line.transparent,
                line.coupling,
                line.scheme.courant,
                line.scheme.time_step,
                line.scheme.damping,
                line.scheme.inertia,
                line.scheme.heat_ratio,
                line.probes,
                line.start_steps,
                signals,
            )
            for line, signals in zip(lines, probe_signals, strict=True)
        ]
    )
    return [
        signals if is_valid and np.isfinite(signals).all() else None
        for signals, is_valid in zip(probe_signals, validity_flags, strict=True)
    ]
