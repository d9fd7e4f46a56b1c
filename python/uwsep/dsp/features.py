"""Level and phase differences between hydrophones, for each time-frequency bin."""

from typing import Literal, get_args

import numpy as np
from numpy.typing import ArrayLike

from uwsep._core import native
from uwsep.dsp.transform import validate_spectrum
from uwsep.support.checks import check_finite, validate_integer, validate_positive_number
from uwsep.support.errors import InputError

FeatureForm = Literal["polar", "complex"]


def spatial_features(
    spectrum: ArrayLike,
    sample_rate: float,
    spacing: float,
    sound_speed: float = 1500.0,
    *,
    form: FeatureForm = "polar",
    reference: int = 0,
    n_fft: int | None = None,
) -> np.ndarray:
    """Return the features of Chen et al., eq. 7–12, which cluster by source direction.

    α is each channel's fraction of a bin's magnitude. φ is its phase against the reference channel,
    divided by `4π f spacing / sound_speed`, so a true delay gives at most ±0.5 at any frequency
    below `sound_speed / (2 spacing)`. φ is 0 at DC, and both are 0 in a silent bin.

    Args:
        spectrum: `(channels, bins, frames)`, from `stft`.
        sample_rate: In hertz.
        spacing: The maximum distance from the reference hydrophone to another, in metres.
        sound_speed: In metres per second.
        form: `"polar"` gives α for each channel, then φ (eq. 7–9). `"complex"` gives the real
            parts of α exp(jφ), then the imaginary parts (eq. 10–12).
        reference: The channel that phases are measured against.
        n_fft: By default `2 * (bins - 1)`. Required if it is odd.

    Returns:
        `(bins, frames, 2 * channels)`.

    Examples:
        >>> import numpy as np, uwsep
        >>> sound = np.random.default_rng(0).normal(size=8000)
        >>> spectrum = uwsep.stft([0.6 * sound, 0.8 * sound])
        >>> uwsep.spatial_features(spectrum, 8000, spacing=0.1)[100, 5, :2].round(3)
        array([0.6, 0.8])
    """
    spectrum = validate_spectrum(spectrum, "(channels, bins, frames)")
    if spectrum.ndim != 3 or len(spectrum) < 2:
        raise InputError(
            "spectrum must have shape (channels, bins, frames) with at least 2 channels, "
            f"not {spectrum.shape}"
        )
    channel_count, bin_count, _ = spectrum.shape
    n_fft = validate_integer(max(2 * (bin_count - 1), 1) if n_fft is None else n_fft, "n_fft")
    if n_fft // 2 + 1 != bin_count:
        raise InputError(
            f"n_fft = {n_fft} gives {n_fft // 2 + 1} bins, but spectrum has {bin_count}"
        )
    frequencies = np.arange(bin_count) * (
        validate_positive_number(sample_rate, "sample_rate") / n_fft
    )
    max_delay = validate_positive_number(spacing, "spacing") / validate_positive_number(
        sound_speed, "sound_speed"
    )
    reference = validate_integer(reference, "reference", minimum=0, maximum=channel_count - 1)
    return compute_features(spectrum, frequencies, max_delay, form, reference)


def compute_features(
    spectrum: np.ndarray,
    frequencies: np.ndarray,
    max_delay: float,
    form: FeatureForm,
    reference: int,
) -> np.ndarray:
    """Return `spatial_features` at arbitrary `frequencies`, in reciprocal units of `max_delay`."""
    if form not in get_args(FeatureForm):
        raise InputError(f"form must be 'polar' or 'complex', not {form!r}")
    channel_count, bin_count, frame_count = spectrum.shape
    phase_scale = np.zeros(bin_count, spectrum.real.dtype)
    np.divide(1 / (4 * np.pi * max_delay), frequencies, out=phase_scale, where=frequencies > 0)
    features = np.empty((bin_count, frame_count, 2 * channel_count), phase_scale.dtype)
    if not native.spatial_features(
        spectrum.mT, phase_scale, reference, form == "complex", features
    ):
        check_finite(spectrum, "spectrum")
    return features
