"""Mixing models: instantaneous, delayed, multipath and post-nonlinear."""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike
from scipy import fft
from scipy.special import i0

from uwsep.support.checks import validate_positions, validate_real_array
from uwsep.support.errors import InputError

# A fractional delay is a Kaiser-windowed sinc with this many samples on each side. Its error is
# below −80 dB up to 0.45 of the sample rate.
HALF_WIDTH = 32
_KAISER_BETA = 10.0


class MultipathResponse(NamedTuple):
    """The delay in seconds and the gain of each path: `(channels, sources, paths)`."""

    delays: np.ndarray
    gains: np.ndarray

    def compute_context_lengths(self, sample_rate: float) -> tuple[int, int]:
        """Return the numbers of earlier and later input samples that affect an output sample."""
        max_delay_s, max_advance_s = max(self.delays.max(), 0), max(-self.delays.min(), 0)
        return (
            int(max_delay_s * sample_rate) + HALF_WIDTH + 1,
            int(max_advance_s * sample_rate) + HALF_WIDTH + 1,
        )


def mix_instantaneous(sources: ArrayLike, matrix: ArrayLike) -> np.ndarray:
    """Return x = A s, for `(sources, samples)` and a matrix of shape `(channels, sources)`.

    Examples:
        >>> mix_instantaneous([[1.0, 0.0], [0.0, 2.0]], [[0.5, 0.25]]).tolist()
        [[0.5, 0.5]]
    """
    signals, gains = validate_real_array(sources, "sources"), validate_real_array(matrix, "matrix")
    if signals.ndim != 2 or gains.ndim != 2 or gains.shape[1] != len(signals):
        raise InputError(
            f"a matrix of shape {gains.shape} cannot mix sources of shape {signals.shape}"
        )
    # Avoids BLAS, whose rounding may depend on its thread count.
    return np.einsum("cs,st->ct", gains.astype(signals.dtype), signals)


def mix_paths(sources: ArrayLike, paths: MultipathResponse, sample_rate: float) -> np.ndarray:
    """Return x_c(t) = Σₛ Σₚ gain[c, s, p] · sₛ(t − delay[c, s, p]), as `(channels, samples)`.

    `sources` is `(sources, samples)`, and is taken as zero outside that interval.

    Examples:
        >>> paths = compute_plane_wave_paths([[0, 0], [0, -3]], bearings=[0])  # from the north
        >>> mix_paths([[0, 1, 0, 0, 0]], paths, 1000).argmax(axis=1).tolist()
        [1, 3]
    """
    signals = validate_real_array(sources, "sources")
    channel_count, source_count, _ = paths.delays.shape
    if signals.ndim != 2 or len(signals) != source_count:
        raise InputError(
            f"paths for {source_count} sources cannot mix sources of shape {signals.shape}"
        )
    # Overlap-save, in blocks short enough to stay in cache.
    left_context, right_context = paths.compute_context_lengths(sample_rate)
    sample_count, overlap = signals.shape[1], left_context + right_context
    n_fft = fft.next_fast_len(overlap + min(sample_count, max(5 * overlap, 4096)), real=True)
    hop = n_fft - overlap
    padded = np.pad(signals, [(0, 0), (left_context, right_context + -sample_count % hop)])
    spectra = fft.rfft(sliding_window_view(padded, n_fft, axis=1)[:, ::hop])
    mixture = np.empty((channel_count, spectra.shape[1], hop), signals.dtype)
    for blocks, delays, gains in zip(mixture, *paths, strict=True):
        filters = [
            _design_delay_filter(lags, path_gains, n_fft)
            for lags, path_gains in zip(delays * sample_rate, gains, strict=True)
        ]
        responses = fft.rfft(np.array(filters, signals.dtype))
        mixture_spectrum = spectra[0] * responses[0]
        for spectrum, response in zip(spectra[1:], responses[1:], strict=True):
            mixture_spectrum += spectrum * response
        blocks[:] = fft.irfft(mixture_spectrum, n_fft)[:, left_context : left_context + hop]
    return mixture.reshape(channel_count, -1)[:, :sample_count]


def _design_delay_filter(lags: np.ndarray, gains: np.ndarray, n_fft: int) -> np.ndarray:
    """Return the circular filter that sums delays of `lags` samples, weighted by `gains`."""
    tap_indices = np.floor(lags).astype(int)[:, None] + np.arange(1 - HALF_WIDTH, HALF_WIDTH + 1)
    offsets = tap_indices - lags[:, None]
    window = i0(_KAISER_BETA * np.sqrt(1 - (offsets / HALF_WIDTH) ** 2)) / i0(_KAISER_BETA)
    weights = gains[:, None] * np.sinc(offsets) * window
    return np.bincount(tap_indices.ravel() % n_fft, weights.ravel(), n_fft)


def apply_saturation(mixture: np.ndarray, limit: float) -> np.ndarray:
    """Return limit · tanh(x / limit): the memoryless stage of a post-nonlinear mixture.

    Examples:
        >>> apply_saturation(np.array([0.01, 100.0]), limit=2).round(4).tolist()
        [0.01, 2.0]
    """
    return limit * np.tanh(mixture / limit)


def compute_plane_wave_paths(
    positions: ArrayLike, bearings: ArrayLike, sound_speed: float = 1500.0
) -> MultipathResponse:
    """Return the paths of far-field sources at zero elevation, relative to the first hydrophone.

    Args:
        positions: `(channels, 2 or 3)` in metres: east, north and up.
        bearings: Each source's direction, in degrees clockwise from north.
        sound_speed: In m/s.
    """
    positions_m = validate_positions(positions)
    baselines_m = (positions_m[0] - positions_m)[:, None]
    directions = _bearings_to_unit_vectors(bearings)
    delays = (baselines_m * directions).sum(axis=-1, keepdims=True) / sound_speed
    return MultipathResponse(delays, np.ones_like(delays))


def compute_echo_paths(
    positions: ArrayLike,
    bearings: ArrayLike,
    ranges: ArrayLike,
    source_depths: ArrayLike,
    *,
    array_depth: float,
    water_depth: float,
    bottom_reflection: float,
    max_reflections: int,
    sound_speed: float = 1500.0,
) -> MultipathResponse:
    """Return the direct path and the reflections between a flat surface and a flat bottom.

    This is the method of images, with spherical spreading. Each source's direct path comes first,
    and has zero delay and a gain of 1 at the first hydrophone.

    Args:
        positions: `(channels, 2 or 3)` in metres from the array's origin: east, north and up.
        bearings: Each source's direction, in degrees clockwise from north.
        ranges: Each source's horizontal distance from the origin, in metres.
        source_depths: In metres below the surface.
        array_depth: The depth of the origin, in metres.
        water_depth: In metres.
        bottom_reflection: The bottom's pressure reflection coefficient. The surface's is −1.
        max_reflections: The highest reflection order. There are 1 + 2 · max_reflections paths.
        sound_speed: In m/s.

    Examples:
        >>> sea = dict(array_depth=20, water_depth=90, bottom_reflection=0.5, max_reflections=1)
        >>> compute_echo_paths([[0, 0]], [0], [30], [20], **sea).gains.round(2).tolist()
        [[[1.0, -0.6, 0.1]]]
    """
    positions_m = validate_positions(positions)
    receiver_depths_m = array_depth - positions_m[:, 2]
    source_depths_m = np.asarray(source_depths, float)
    for name, depths_m in (("a hydrophone", receiver_depths_m), ("a source", source_depths_m)):
        if (invalid_m := depths_m[(depths_m <= 0) | (depths_m > water_depth)]).size:
            raise InputError(
                f"{name} at a depth of {invalid_m[0]:g} m is outside the water column"
                f" (water_depth={water_depth:g} m)"
            )
    image_depths_m, image_gains = [source_depths_m], [1.0]
    boundaries = [(0.0, -1.0), (water_depth, bottom_reflection)]
    for first_boundary in range(2):
        depths_m, gain = source_depths_m, 1.0
        for order in range(max_reflections):
            boundary_depth_m, reflection = boundaries[(first_boundary + order) % 2]
            depths_m, gain = 2 * boundary_depth_m - depths_m, gain * reflection
            image_depths_m.append(depths_m)
            image_gains.append(gain)
    source_positions_m = _bearings_to_unit_vectors(bearings) * np.asarray(ranges, float)[:, None]
    horizontal_m = np.linalg.norm((source_positions_m - positions_m[:, None])[..., :2], axis=-1)
    vertical_m = np.transpose(image_depths_m) - receiver_depths_m[:, None, None]
    lengths_m = np.hypot(horizontal_m[..., None], vertical_m)
    if not lengths_m.all():
        raise InputError("a source coincides with a hydrophone: change its range or depth")
    direct_lengths_m = lengths_m[:1, :, :1]
    return MultipathResponse(
        (lengths_m - direct_lengths_m) / sound_speed, direct_lengths_m / lengths_m * image_gains
    )


def _bearings_to_unit_vectors(bearings: ArrayLike) -> np.ndarray:
    angles = np.radians(np.asarray(bearings, float))
    return np.stack([np.sin(angles), np.cos(angles), np.zeros_like(angles)], axis=-1)
