"""The short-time Fourier transform and its inverse."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from uwsep._core import native
from uwsep.dsp.windows import Window, check_invertible, get_window_samples
from uwsep.support.checks import (
    check_finite,
    validate_array,
    validate_integer,
    validate_real_array,
    validate_samples,
)
from uwsep.support.errors import InputError

MAX_FFT_SIZE = 1 << 24


def stft(
    audio: ArrayLike, n_fft: int = 2048, hop: int | None = None, window: Window = "hann"
) -> np.ndarray:
    """Return the short-time Fourier transform (Chen et al., eq. 2), as `librosa.stft` does.

    Frames are centred, the signal is padded with zeros, and nothing is scaled.

    Args:
        audio: `(..., samples)`. Integer samples are scaled to ±1.
        n_fft: Samples in a frame. Multiples of 16 with no prime factor above 13 are fastest.
        hop: Samples from one frame to the next; by default `n_fft // 4`.
        window: A name or tuple for `scipy.signal.get_window`, `"sqrt-hann"`, or `n_fft` samples.

    Returns:
        `(..., n_fft // 2 + 1, frames)`, complex64 for float32 and complex128 for float64.

    Examples:
        >>> import numpy as np, uwsep
        >>> uwsep.stft(np.zeros((2, 48_000))).shape
        (2, 1025, 94)
    """
    n_fft, hop = _validate_sizes(n_fft, hop)
    samples = validate_samples(audio, "audio")
    return _compute_stft(samples, n_fft, hop, window, 1 + (samples.shape[-1] - n_fft % 2) // hop)


def istft(
    spectrum: ArrayLike,
    hop: int | None = None,
    window: Window = "hann",
    length: int | None = None,
    *,
    n_fft: int | None = None,
    masks: ArrayLike | None = None,
) -> np.ndarray:
    """Invert `stft` by windowed overlap-add, with optional masks (Chen et al., eq. 17–18).

    Args:
        spectrum: `(..., bins, frames)`, complex.
        hop: As given to `stft`.
        window: As given to `stft`.
        length: Samples to return; by default `hop * (frames - 1)`. Any that lie past the last
            frame are zero.
        n_fft: By default `2 * (bins - 1)`. Required if it is odd.
        masks: `(sources, bins, frames)`, boolean or real. No masked spectrum is ever stored.

    Returns:
        `(..., length)`, or `(sources, ..., length)` with masks.

    Examples:
        >>> import numpy as np, uwsep
        >>> audio = np.random.default_rng(0).normal(size=8000)
        >>> spectrum = uwsep.stft(audio)
        >>> mask = abs(spectrum) > 30
        >>> tracks = uwsep.istft(spectrum, length=8000, masks=[mask, ~mask])
        >>> np.allclose(tracks.sum(0), audio)
        True
    """
    spectrum = validate_spectrum(spectrum, "(..., bins, frames)")
    *batch_shape, bin_count, frame_count = spectrum.shape
    n_fft, hop = _validate_sizes(max(2 * (bin_count - 1), 1) if n_fft is None else n_fft, hop)
    if n_fft // 2 + 1 != bin_count:
        raise InputError(
            f"n_fft = {n_fft} gives {n_fft // 2 + 1} bins, but spectrum has {bin_count}"
        )
    length = hop * (frame_count - 1) + n_fft % 2 if length is None else length
    length = validate_integer(length, "length", minimum=0)
    dtype = spectrum.real.dtype
    window_weights = get_window_samples(window, n_fft, dtype)
    check_invertible(window, n_fft, hop)
    gains = np.empty((0, 0, 0), dtype) if masks is None else _validate_masks(masks, spectrum)

    signals = spectrum.reshape(-1, bin_count, frame_count)
    audio = np.empty((max(len(gains), 1), len(signals), length), dtype)
    if not native.istft(signals.mT, gains.mT, window_weights, hop, audio):
        check_finite(spectrum, "spectrum")
        check_finite(gains, "masks")
        raise InputError(f"spectrum is too large to invert in {dtype}")
    return audio.reshape(*(() if masks is None else (len(gains),)), *batch_shape, length)


@dataclass(frozen=True)
class Transform:
    """The settings of an STFT whose spectra are to be masked and inverted."""

    n_fft: int
    hop: int
    window: Window = "hann"

    def __post_init__(self) -> None:
        _validate_sizes(self.n_fft, self.hop)
        check_invertible(self.window, self.n_fft, self.hop)

    def count_frames(self, length: int) -> int:
        """Return the frame count for `length` samples: one more than `stft`'s if hop > n_fft / 3.

        Without the extra frame only a window's tail covers the last samples, and dividing by its
        small weight amplifies the end of a masked signal.
        """
        return 1 + length // self.hop + (3 * self.hop > self.n_fft)

    def stft(self, audio: ArrayLike) -> np.ndarray:
        """Return `(..., bins, frames)`."""
        samples = validate_samples(audio, "audio")
        return _compute_stft(
            samples, self.n_fft, self.hop, self.window, self.count_frames(samples.shape[-1])
        )

    def istft(self, spectrum: ArrayLike, length: int, masks: ArrayLike | None = None) -> np.ndarray:
        """Return `(..., length)`, or `(sources, ..., length)` with masks."""
        return istft(spectrum, self.hop, self.window, length, n_fft=self.n_fft, masks=masks)


def validate_spectrum(spectrum: ArrayLike, expected_shape: str) -> np.ndarray:
    """Return a complex array that kernels can read. `expected_shape` is for error messages."""
    array = validate_array(spectrum, "spectrum")
    if array.dtype not in (np.complex64, np.complex128):
        raise InputError(f"spectrum must be complex, as stft returns it, not {array.dtype}")
    if array.ndim < 2 or array.size == 0:
        raise InputError(
            f"spectrum must have shape {expected_shape}, with no empty axis, not {array.shape}"
        )
    return array.copy() if any(stride % array.itemsize for stride in array.strides) else array


def _validate_sizes(n_fft: int, hop: int | None) -> tuple[int, int]:
    n_fft = validate_integer(n_fft, "n_fft", maximum=MAX_FFT_SIZE)
    return n_fft, max(n_fft // 4, 1) if hop is None else validate_integer(
        hop, "hop", maximum=1 << 40
    )


def _compute_stft(
    samples: np.ndarray, n_fft: int, hop: int, window: Window, frame_count: int
) -> np.ndarray:
    signals = samples.reshape(-1, samples.shape[-1])
    window_weights = get_window_samples(window, n_fft, samples.dtype)
    # Each frame's bins are contiguous in memory, as in librosa and PyTorch.
    spectrum = np.empty((len(signals), frame_count, n_fft // 2 + 1), np.result_type(samples, 1j))
    unframed_samples = (
        signals if hop > n_fft else signals[:, (frame_count - 1) * hop + n_fft - n_fft // 2 :]
    )
    if not native.stft(signals, window_weights, hop, spectrum) or (
        unframed_samples.size and not np.isfinite(unframed_samples).all()
    ):
        check_finite(samples, "audio")
        raise InputError(f"audio is too large to transform in {samples.dtype}")
    return spectrum.reshape(*samples.shape[:-1], frame_count, -1).mT


def _validate_masks(masks: ArrayLike, spectrum: np.ndarray) -> np.ndarray:
    gains = validate_array(masks, "masks")
    if gains.ndim != 3 or len(gains) == 0 or gains.shape[1:] != spectrum.shape[-2:]:
        bin_count, frame_count = spectrum.shape[-2:]
        raise InputError(
            f"masks must have shape (sources, {bin_count}, {frame_count}), not {gains.shape}"
        )
    if gains.dtype in (np.bool_, np.uint8):
        return gains.view(np.uint8)
    return validate_real_array(gains, "masks").astype(spectrum.real.dtype, copy=False)
