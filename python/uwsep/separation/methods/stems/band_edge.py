"""Flattening the top of a recording's band, so that the masks don't depend on filter roll-off."""

import numpy as np

from uwsep.models.stems.cells import RELATIVE_POWER_FLOOR, FrequencyCells

BOUNDARY_FRAME_COUNT = 3
"""The frames that overlap the discontinuity at each end of a block."""

_PASSBAND_FRACTION = 0.9  # of the band, which resampling and anti-aliasing filters leave flat
_STOPBAND_POWER_RATIO = 1e-4  # the band ends where the power above is less than this of that below
_MAX_CROPPED_POWER_RATIO = 1e-2  # of a cropped cell, over the median at the band's edge
_MIN_MEDIAN_POWER = 1e-20  # relative to the peak; a cell with less gets no gain
# Roll-off obscures the exact band edge, so only these rates' Nyquist frequencies are tested.
_COMMON_SAMPLE_RATES = (
    *(500, 1000, 2000, 4000, 5000, 6000, 8000, 10_000, 11_025),
    *(12_000, 16_000, 20_000, 22_050, 24_000, 32_000, 40_000, 44_100),
)


def flatten_band_edge(power: np.ndarray, cells: FrequencyCells) -> slice:
    """Equalise the top tenth of the occupied band to the median power of its lowest cell.

    `power` has the shape `(frames, cells)` and is modified in place. Returns those cells.
    """
    median_power = np.median(power[:: max(len(power) // 32, 1)], axis=0)
    edge_cells = _find_band_edge(median_power, cells)
    # A codec can empty the band well below the Nyquist frequency, so that no step marks the edge.
    is_occupied = median_power >= RELATIVE_POWER_FLOOR * median_power.mean()
    occupied_count = np.flatnonzero(is_occupied).max(initial=0) + 1
    stopband_start = occupied_count if occupied_count <= edge_cells.start else edge_cells.stop
    edge_power, stopband_power = power[:, edge_cells], power[:, stopband_start:]
    # The discontinuity at each end of the block leaks into the stopband of an upsampled recording.
    for frames in (stopband_power, stopband_power[::-1]):
        boundary = frames[:BOUNDARY_FRAME_COUNT]
        np.minimum(boundary, frames[min(BOUNDARY_FRAME_COUNT, len(frames) - 1)], out=boundary)
    edge_median = np.median(edge_power, axis=0)
    gains = np.divide(
        edge_median[0],
        edge_median,
        out=np.ones_like(edge_median),
        where=edge_median > _MIN_MEDIAN_POWER,
    )
    # A cell that the filter emptied has a very large gain, so the result is limited for transients.
    np.minimum(edge_power * gains, np.maximum(edge_power, 2 * edge_power[:, :1]), out=edge_power)
    return edge_cells


def select_cell_count(power: np.ndarray, edge_cells: slice, cropped_cells: tuple[int, ...]) -> int:
    """Return the smallest of `cropped_cells` above which `power` is empty, or else its width."""
    threshold = max(
        _MAX_CROPPED_POWER_RATIO * np.median(power[:, edge_cells.start]),
        RELATIVE_POWER_FLOOR * power.mean(),
    )
    usable_counts = (count for count in cropped_cells if power[:, count:].max() <= threshold)
    return min(usable_counts, default=power.shape[1])


def _find_band_edge(median_power: np.ndarray, cells: FrequencyCells) -> slice:
    """Return the cells of the top tenth of the occupied band, which upsampling doesn't widen."""
    for sample_rate in _COMMON_SAMPLE_RATES:
        nyquist_bin = sample_rate / 2 * cells.frame_duration_s
        if nyquist_bin < cells.edges[-2]:
            edge_bins = [int(_PASSBAND_FRACTION * nyquist_bin), int(nyquist_bin)]
            first_cell, last_cell = cells.cell_of_bin[edge_bins]
            passband_power = median_power[max(first_cell - 5, 0) : first_cell + 1].min()
            if median_power[last_cell + 1 :].max() < _STOPBAND_POWER_RATIO * passband_power:
                return slice(first_cell, last_cell + 1)
    return slice(cells.cell_of_bin[int(_PASSBAND_FRACTION * cells.bin_count)], cells.cell_count)
