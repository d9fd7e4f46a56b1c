"""Equations 5–6 of Song et al. (doi:10.3390/rs16040653), as the paper writes them.

The paper's v is w here, in units of v₀, and its p is q, in units of γP₀.
"""

import numpy as np

from uwsep.dsp.bubble_fdtd import FdtdLine, FdtdScheme


def advance_time_step(
    q: np.ndarray,
    q_previous: np.ndarray,
    w: np.ndarray,
    w_previous: np.ndarray,
    coupling: np.ndarray | float,
    scheme: FdtdScheme,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the next q and w. Only `q` includes the neighbour at each end."""
    x, m, courant = scheme.time_step, scheme.inertia, scheme.courant
    a_tau2, b, damping_term = (scheme.heat_ratio + 1) / 2 * x**2, 1 / 6, scheme.damping * x
    # Equation 6.
    w_next = (
        (m - damping_term - b * w_previous) * w_previous
        + x**2 * q[1:-1]
        + (3 * b - a_tau2) * w**2
        + (damping_term + x**2 - 2 * m) * w
    ) / (2 * b * w - m)
    # Equation 5.
    q_next = (
        courant**2 * (q[2:] + q[:-2])
        + 2 * (1 - courant**2) * q[1:-1]
        - q_previous
        + coupling * (w_next - 2 * w + w_previous)
    )
    return q_next, w_next


def run_bubble_fdtd(line: FdtdLine) -> np.ndarray:
    """Return q at the probes. The grid is padded so that no boundary reflection reaches them."""
    source_length = len(line.source)
    step_count = int(line.start_steps.max()) + source_length
    padding = step_count // 2 + 2
    coupling = np.pad(line.coupling, padding, mode="edge")
    q, q_previous, w, w_previous = np.zeros((4, len(coupling)), line.source.dtype)
    source = np.pad(line.source, (0, step_count - source_length))
    history = np.empty((step_count, len(line.probes)), line.source.dtype)
    for j in range(step_count):
        q_previous[1:-1], w_previous[1:-1] = advance_time_step(
            q, q_previous[1:-1], w[1:-1], w_previous[1:-1], coupling[1:-1], line.scheme
        )
        q, q_previous, w, w_previous = q_previous, q, w_previous, w
        if line.transparent:
            q[padding] += source[j] - (source[j - 1] if j else 0)
        else:
            q[padding] = source[j]
        history[j] = q[padding + line.probes]
    return np.stack(
        [history[j : j + source_length, probe] for probe, j in enumerate(line.start_steps)]
    )
