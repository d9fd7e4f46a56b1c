"""The FDTD solver: runs many signals, or the blocks of a long one, through the compiled kernel."""

from collections.abc import Iterable, Iterator
from functools import cache
from itertools import islice

import numpy as np

from uwsep.channel.fdtd.grid import PropagationPath
from uwsep.channel.fdtd.run import FdtdRun
from uwsep.channel.profile import VoidFractionProfile
from uwsep.channel.spread import compute_context_length
from uwsep.channel.water import BubblyWater
from uwsep.dsp.bubble_fdtd import run_bubble_fdtd
from uwsep.support.parallel.thread_limits import get_thread_count

DEFAULT_ACCURACY_DB = 45.0
# Time steps in one block of a long signal, on the coarsest grid.
_STEPS_PER_BLOCK = 1 << 19
_CONTEXT_MARGIN_SAMPLES = 256


def solve_fdtd(
    pressure_pa: np.ndarray,
    sample_rate: float,
    distances_m: np.ndarray,
    water: BubblyWater,
    profile: VoidFractionProfile | None,
    tolerance: float,
) -> np.ndarray:
    """Return each row of `pressure_pa`, `(rows, samples)`, propagated over its own distance."""
    result = pressure_pa.copy()
    sample_count = pressure_pa.shape[1]

    @cache
    def get_path(distance_m: float) -> PropagationPath | None:
        interval = None if profile is None else profile.extract_bubbly_interval(distance_m)
        if interval is None and (profile is not None or water.void_fraction == 0):
            return None
        length_m = distance_m if interval is None else interval.length
        # A path shorter than a bubble has no effect, but would need cells no longer than itself.
        if length_m < water.radius:
            return None
        return PropagationPath(water, sample_rate, length_m, interval)

    def iterate_blocks() -> Iterator[tuple[FdtdRun, np.ndarray, int]]:
        """Yield each run, its destination slice of `result`, and its left context length."""
        for signal, output, distance_m in zip(
            pressure_pa, result, distances_m.tolist(), strict=True
        ):
            path, peak_pa = get_path(distance_m), float(np.abs(signal).max())
            if path is None or peak_pa == 0:
                continue
            context_length = _CONTEXT_MARGIN_SAMPLES + compute_context_length(
                path.densest_water, sample_rate, path.length, peak_pa, profile is not None
            )
            min_block_length = max(_STEPS_PER_BLOCK // path.min_oversampling, 16 * context_length)
            block_count = max(sample_count // min_block_length, 1)
            hop = -(-sample_count // block_count)
            for start in range(0, sample_count, hop):
                context_start = max(start - context_length, 0)
                q = signal[context_start : start + hop + context_length] / water.stiffness
                run = FdtdRun(q, path, tolerance)
                yield run, output[start : start + hop], start - context_start

    blocks = iterate_blocks()
    while batch := list(islice(blocks, 4 * get_thread_count())):
        run_until_converged(run for run, _, _ in batch)
        for run, destination, offset in batch:
            assert run.received_pressure is not None
            q = run.received_pressure[0, offset : offset + len(destination)]
            destination[:] = q * water.stiffness
    return result


def run_until_converged(runs: Iterable[FdtdRun]) -> None:
    """Execute each run on successively finer grids, until it meets its tolerance."""
    pending = list(runs)
    while pending := [run for run in pending if run.received_pressure is None]:
        outputs = run_bubble_fdtd([run.create_line() for run in pending])
        for run, records in zip(pending, outputs, strict=True):
            run.process_records(records)
