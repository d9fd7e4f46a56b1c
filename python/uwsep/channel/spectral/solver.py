"""The spectral solver: the exact linear response, plus the distortion integrated over range."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import cache

import numpy as np
lazy import torch

from uwsep.channel.arguments import is_tensor
from uwsep.channel.failures import SolverError
from uwsep.channel.spectral.arrays import (
    Array,
    RowDistances,
    convert_like,
    get_array_module,
    get_fft_module,
    pad_samples,
)
from uwsep.channel.spectral.equation import Grid, SpectralMedium
from uwsep.channel.spectral.grid import (
    GridRefinement,
    SolverOptions,
    analyse_signals,
    summarise_runs,
)
from uwsep.channel.spectral.integrator import MAX_ALIASING_RATIO, integrate_over_range
from uwsep.channel.spread import compute_spread
from uwsep.dsp.bubble_march import MAX_BATCH_SAMPLES
from uwsep.dsp.fft_sizes import round_up_fft_size
from uwsep.support.checks import convert_to_array
from uwsep.support.errors import InputError
from uwsep.support.parallel.executors import run_tasks
from uwsep.support.parallel.thread_limits import get_thread_count

# Samples in one batch of tensors on a CPU, where its arrays must stay in cache, and on a GPU.
_CPU_BATCH_SAMPLES = 1 << 16
_GPU_BATCH_SAMPLES = 1 << 24
# Samples in the group of rows that one thread processes.
_MIN_TASK_SAMPLES, _MAX_TASK_SAMPLES = 1 << 14, 1 << 19
_BLOCK_LENGTH = 1 << 13
_CONTEXT_MARGIN_SAMPLES = 128


def solve_spectral(
    pressure_pa: Array,
    distance_m: Array,
    medium: SpectralMedium,
    options: SolverOptions,
    device: str | None,
) -> Array:
    """Return `pressure_pa`, `(..., samples)`, after `distance_m`: a tensor if either is one.

    PyTorch computes the result only if it needs gradients, or is on a device other than the CPU.
    """
    has_tensor_input = is_tensor(pressure_pa) or is_tensor(distance_m)
    signals, values_m, has_gradients = pressure_pa, distance_m, False
    if has_tensor_input or device not in (None, "cpu"):
        signals, values_m = _convert_to_tensors(pressure_pa, distance_m, device)
        has_gradients = _requires_gradients(signals, values_m)
        if signals.is_cpu and not has_gradients:
            signals, values_m = convert_to_array(signals), convert_to_array(values_m)
    if has_gradients and values_m.requires_grad:
        indices = np.arange(values_m.numel()).reshape(values_m.shape)
    else:
        unique_m, indices = np.unique(convert_to_array(values_m), return_inverse=True)
        values_m = convert_like(unique_m, values_m)
    distances = RowDistances(
        values_m.flatten() * (-1 if medium.is_backward else 1),
        np.broadcast_to(indices, signals.shape[:-1]).ravel(),
    )

    rows, stiffness = signals.reshape(-1, signals.shape[-1]), medium.water.stiffness
    result = _apply_linear_response(rows, distances, medium)
    if medium.water.void_fraction > 0:
        is_long = rows.shape[1] > 2 * _BLOCK_LENGTH
        compute_distortion = _compute_distortion_in_blocks if is_long else _compute_distortion
        distortion = compute_distortion(rows / stiffness, distances, medium, options)
        result = result + distortion * stiffness
    result = result.reshape(signals.shape)
    return torch.as_tensor(result) if has_tensor_input else convert_to_array(result)


def _convert_to_tensors(
    pressure_pa: Array, distance_m: Array, device: str | None
) -> tuple[Array, Array]:
    signals, values_m = (
        values if is_tensor(values) else torch.from_numpy(values.copy())
        for values in (pressure_pa, distance_m)
    )
    if device is not None:
        try:
            signals = signals.to(device)
        except (RuntimeError, AssertionError) as error:
            raise InputError(f"device={device!r} is not available; use 'cpu'") from error
    return signals, values_m.to(signals.device, torch.float64)


def _apply_linear_response(
    pressure_pa: Array, distances: RowDistances, medium: SpectralMedium
) -> Array:
    """Apply the linear channel, with padding for the slow decay due to the sharp band edge."""
    xp, sample_count = get_array_module(pressure_pa), pressure_pa.shape[1]
    fft = get_fft_module(pressure_pa)
    padded_length = sample_count + min(3 * sample_count, 8192)

    @cache
    def get_fft_size(distance_m: float) -> int:
        spread = sum(compute_spread(medium.water, medium.sample_rate, distance_m))
        return round_up_fft_size(padded_length + spread, 2)

    def filter_rows(n_fft: int, rows: list[int]) -> Array:
        spectrum = fft.rfft(pressure_pa[rows], n_fft, norm="forward")
        frequency_hz = np.fft.rfftfreq(n_fft, 1 / medium.sample_rate)
        responses, indices = distances[rows].tabulate_function(
            lambda distance_m: xp.exp(medium.compute_exponent(frequency_hz, distance_m))
        )
        # With `*`, NumPy swaps the operands to reuse a large temporary, which changes the rounding.
        spectrum = xp.multiply(spectrum, convert_like(responses, spectrum)[indices])
        return fft.irfft(spectrum, n_fft, norm="forward")[:, :sample_count]

    fft_sizes = [get_fft_size(distance_m) for distance_m in distances.get_magnitudes()]
    return _map_batches(filter_rows, fft_sizes, lambda n_fft: n_fft, pressure_pa)


def _compute_distortion(
    q: Array, distances: RowDistances, medium: SpectralMedium, options: SolverOptions
) -> Array:
    """Return the contribution of the nonlinear terms to each row of `q`."""
    if options.step_count is None:
        distortion, grids = _search_grids_in_parallel(q, distances, medium, options)
        if isinstance(q, np.ndarray) or not _requires_gradients(q, distances.values_m):
            return convert_like(distortion, q)
    else:
        signals = analyse_signals(
            convert_to_array(q), distances.get_magnitudes(), medium, options.tolerance
        )
        grids = [GridRefinement(signal, medium, options).grid for signal in signals]

    def integrate_on_grid(grid: Grid, rows: list[int]) -> Array:
        distortion, aliasing_ratio = integrate_over_range(q[rows], distances[rows], medium, grid)
        if not (aliasing_ratio.max() < MAX_ALIASING_RATIO and abs(distortion).max() < 1):
            raise SolverError(f"the spectral solver diverged with steps={grid.step_count}")
        return distortion

    return _map_batches(integrate_on_grid, grids, lambda grid: grid.n_fft, q)


def _search_grids_in_parallel(
    q: Array, distances: RowDistances, medium: SpectralMedium, options: SolverOptions
) -> tuple[np.ndarray, list[Grid]]:
    """Divide the rows among threads for `_search_grids`. On the CPU, use the compiled march."""
    if not _is_on_cpu(q):
        detached = RowDistances(distances.values_m.detach(), distances.indices)
        return _search_grids(q.detach(), detached, medium, options)
    q, distances = convert_to_array(q), distances.convert_to_numpy()
    task_samples = np.clip(-(-q.size // get_thread_count()), _MIN_TASK_SAMPLES, _MAX_TASK_SAMPLES)
    rows_per_task = -(-int(task_samples) // q.shape[1])
    tasks = [slice(start, start + rows_per_task) for start in range(0, len(q), rows_per_task)]
    results = _map_tasks(
        lambda rows: _search_grids(q[rows], distances[rows], medium, options), tasks
    )
    return np.concatenate([rows for rows, _ in results]), [*grids for _, grids in results]


def _search_grids(
    q: Array, distances: RowDistances, medium: SpectralMedium, options: SolverOptions
) -> tuple[np.ndarray, list[Grid]]:
    """Refine each row's grid until it meets the tolerance. Return the distortion and the grids.

    With a fallback, a row that fails has a distortion of NaN, and no grid.
    """
    failure_handler = suppress(SolverError) if options.fall_back_on_failure else nullcontext()
    host_q = convert_to_array(q)
    signals = analyse_signals(host_q, distances.get_magnitudes(), medium, options.tolerance)
    distortion = np.zeros_like(host_q)
    pending, accepted_grids = {}, {}
    for row, signal in enumerate(signals):
        with failure_handler:
            pending[row] = GridRefinement(signal, medium, options)
    while pending:
        grids = [(row, refinement.grid) for row, refinement in pending.items()]
        for grid, rows in _iterate_batches(grids, lambda grid: grid.n_fft, q):
            result, ratios = integrate_over_range(q[rows], distances[rows], medium, grid)
            result = convert_to_array(result)
            runs = summarise_runs(result, distortion[rows], ratios.tolist())
            distortion[rows] = result
            for row, run in zip(rows, runs, strict=True):
                refinement = pending.pop(row)
                with failure_handler:
                    if refinement.accept_or_refine(run):
                        accepted_grids[row] = grid
                    else:
                        pending[row] = refinement
    distortion[[row not in accepted_grids for row in range(len(q))]] = np.nan
    return distortion, [accepted_grids[row] for row in sorted(accepted_grids)]


def _compute_distortion_in_blocks(
    q: Array, distances: RowDistances, medium: SpectralMedium, options: SolverOptions
) -> Array:
    """Solve long signals in overlapping blocks, so that a transient slows only its own block."""
    xp, water, sample_count = get_array_module(q), medium.water, q.shape[1]
    # One expensive block does not justify running the FDTD on the full signal.
    options = replace(options, fall_back_on_cost=False)
    results = []
    for row, distance_m in enumerate(distances.get_magnitudes()):
        peak_pa = float(np.abs(convert_to_array(q[row])).max()) * water.stiffness
        max_shift = max(compute_spread(water, medium.sample_rate, distance_m, peak_pa))
        context_length = max_shift + _CONTEXT_MARGIN_SAMPLES
        # The integrator pads each block again. This hop leaves the total at a fast FFT size.
        padding = 4 * context_length
        hop = min(round_up_fft_size(max(_BLOCK_LENGTH, 4 * padding)) - padding, sample_count)
        padded = pad_samples(q[row], context_length, context_length + -sample_count % hop)
        block_length = hop + 2 * context_length
        blocks = xp.stack(
            [padded[start : start + block_length] for start in range(0, sample_count, hop)]
        )
        distortion = _compute_distortion(blocks, distances[[row] * len(blocks)], medium, options)
        trimmed = distortion[:, context_length : context_length + hop]
        results.append(trimmed.flatten()[:sample_count])
    return xp.stack(results)


def _map_batches[KeyT: Hashable](
    function: Callable[[KeyT, list[int]], Array],
    keys: list[KeyT],
    get_row_length: Callable[[KeyT], int],
    signals: Array,
) -> Array:
    """Call `function` on batches of rows with equal keys, and restore the original row order."""
    batches = list(_iterate_batches(enumerate(keys), get_row_length, signals))
    xp = get_array_module(signals)
    if xp is np:
        results = _map_tasks(lambda batch: function(*batch), batches)
    else:  # Autograd's settings are thread-local.
        results = [function(*batch) for batch in batches]
    return xp.concatenate(results)[np.argsort([row for _, rows in batches for row in rows])]


def _map_tasks[ItemT, ResultT](
    function: Callable[[ItemT], ResultT], items: Sequence[ItemT]
) -> list[ResultT]:
    """Return `function(item)` for each item, computed on `get_thread_count()` threads."""
    if min(get_thread_count(), len(items)) == 1:
        return [function(item) for item in items]
    results: dict[int, ResultT] = {}
    run_tasks(lambda index: function(items[index]), range(len(items)), results.__setitem__)
    return [results[index] for index in range(len(items))]


def _iterate_batches[KeyT: Hashable](
    keyed_rows: Iterable[tuple[int, KeyT]], get_row_length: Callable[[KeyT], int], signals: Array
) -> Iterator[tuple[KeyT, list[int]]]:
    """Yield batches of row indices with equal keys, sized for the device of `signals`."""
    rows_by_key: dict[KeyT, list[int]] = defaultdict(list)
    for row, key in keyed_rows:
        rows_by_key[key].append(row)
    batch_samples = MAX_BATCH_SAMPLES
    if not isinstance(signals, np.ndarray):
        batch_samples = _CPU_BATCH_SAMPLES if signals.is_cpu else _GPU_BATCH_SAMPLES
    for key, rows in rows_by_key.items():
        row_length = get_row_length(key)
        # Planning an FFT costs as much as executing four, so only very long rows are unbatched.
        batch_size = max(batch_samples // row_length, 4 if row_length <= _MAX_TASK_SAMPLES else 1)
        for start in range(0, len(rows), batch_size):
            yield key, rows[start : start + batch_size]


def _is_on_cpu(signals: Array) -> bool:
    return isinstance(signals, np.ndarray) or signals.is_cpu


def _requires_gradients(*tensors: Array) -> bool:
    return torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)
