"""The bubble FDTD in Devito, which needs an older Python and NumPy and so its own environment.

`test_channel.py` starts one process for each thread. The arguments are the cell count, the step
count and the scheme's six constants. Each line of input runs the steps once.
"""

import sys

import numpy as np
from devito import Buffer, Eq, Grid, Operator, TimeFunction, configuration


def main():
    cell_count, step_count = map(int, sys.argv[1:3])
    courant_squared, coupling, step_squared, damping, inertia, nonlinearity = map(
        float, sys.argv[3:]
    )
    configuration["log-level"] = "ERROR"
    grid = Grid((cell_count,), dtype=np.float32)
    (x,) = grid.dimensions
    q = TimeFunction(name="q", grid=grid, space_order=1)
    # A buffer of one time step is updated in place, which keeps more cells in the cache.
    delta_q, w, delta_w = (
        TimeFunction(name=name, grid=grid, space_order=0, save=Buffer(1))
        for name in ("delta_q", "w", "delta_w")
    )
    force = step_squared * ((nonlinearity * w - 1) * w - q) + (delta_w / 6 - damping) * delta_w
    acceleration = force / (inertia - w / 3)
    laplacian = q.subs(x, x - x.spacing) - 2 * q + q.subs(x, x + x.spacing)
    operator = Operator(
        [
            Eq(delta_q.forward, delta_q + courant_squared * laplacian + coupling * acceleration),
            Eq(delta_w.forward, delta_w + acceleration),
            Eq(w.forward, w + delta_w.forward),
            Eq(q.forward, q + delta_q.forward),
        ]
    )
    wave = 1e-4 * np.sin(0.02 * np.arange(cell_count)) * np.hanning(cell_count)
    for _ in sys.stdin:
        q.data[:], w.data[:], delta_q.data[:], delta_w.data[:] = wave, -wave, 0, 0
        operator.apply(time_M=step_count - 1)
        print(np.abs(q.data).max(), flush=True)


if __name__ == "__main__":
    main()
