"""The kernels of `beamform`: scoring directions, and the multichannel Wiener filter."""

import numpy as np

from uwsep._core import native


def compute_steering_misfit(
    points: np.ndarray,
    frequency_hz: np.ndarray,
    time_s: np.ndarray,
    precision: np.ndarray,
    candidates: np.ndarray,
) -> np.ndarray:
    """Return log(uᴴPu), where u is a point compensated for a candidate's delays and gains.

    Args:
        points: `(channels, points)`, values of an STFT.
        frequency_hz: `(points,)`.
        time_s: `(points,)`, relative to the reference time of the delays.
        precision: `(channels, channels, points)`, each point's symmetric matrix P.
        candidates: `(candidates, 3, channels)`: delays in seconds, their time derivatives, and
            log gains.

    Returns:
        `(candidates, points)`, in float32.
    """
    misfit = np.empty((len(candidates), points.shape[1]), np.float32)
    real_inputs = (
        np.ascontiguousarray(array, np.float32)
        for array in (frequency_hz, time_s, precision, candidates)
    )
    if misfit.size:
        native.steering_misfit(np.ascontiguousarray(points, np.complex64), *real_inputs, misfit)
    return misfit


def apply_wiener_filter(
    spectrum: np.ndarray, phase_cycles: np.ndarray, coherence: np.ndarray, n_iter: int
) -> np.ndarray:
    """Fit x ~ N(0, Σₖ vₖRₖ) in each bin, and return each source's estimate, vₖRₖΣ⁻¹x.

    Rₖ is the coherence, steered by the source's delays. The powers vₖ take multiplicative
    updates, smoothed over time and frequency, and the sources' coherence adapts to the data.

    Args:
        spectrum: `(channels, bins, frames)`, with values of order 1.
        phase_cycles: `(sources, channels, frames)`: the delays in samples, divided by `n_fft`.
        coherence: `(components, channels, channels, bins)`, real. The sources come first, and
            the rest are backgrounds, which are neither steered nor returned.
        n_iter: The number of updates.

    Returns:
        `(sources, bins, frames)` in complex64: the source images at the first channel.
    """
    frame_major = np.ascontiguousarray(spectrum.mT, np.complex64)
    sources = np.empty((len(phase_cycles), *frame_major.shape[1:]), np.complex64)
    real_inputs = (np.ascontiguousarray(array, np.float32) for array in (phase_cycles, coherence))
    native.wiener_filter(frame_major, *real_inputs, n_iter, sources)
    return sources.mT
