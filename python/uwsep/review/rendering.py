"""Rendering an excerpt as a spectrogram image, or as audible sound."""

import io
import math
from typing import NamedTuple

import numpy as np
import soundfile
from matplotlib import colormaps
from PIL import Image
from scipy.signal import butter, sosfilt

from uwsep.annotations.raven import Box
from uwsep.audio.excerpts import compute_peak_amplitude
from uwsep.audio.resampling import resample_audio
from uwsep.dsp.decibels import power_to_db
from uwsep.dsp.fft_sizes import round_fft_size
from uwsep.dsp.transform import stft

COLORMAP = "magma"
MAX_EXCERPT_DURATION_S = 120.0
MAX_PLAYBACK_DURATION_S = 120
PLAYBACK_SAMPLE_RATE = 48_000
_PALETTE = colormaps[COLORMAP](np.arange(256), bytes=True)[:, :3].tobytes()
_MAX_COLUMN_COUNT, _MIN_FFT_SIZE, _MAX_FFT_SIZE = 1200, 16, 4096
_MIN_RANGE_DB, _MAX_RANGE_DB = 30, 70
_POWER_FLOOR = 1e-30
_PLAYBACK_PEAK, _FADE_DURATION_S = 0.5, 0.01


class Spectrogram(NamedTuple):
    """`(bins, columns)` in dB, with bins centred from 0 Hz to the top of the view."""

    levels_db: np.ndarray

    def compute_colour_limits(self) -> tuple[float, float]:
        """Return limits that put the background near black and the loudest sound near white."""
        # The lowest bins are skipped, since flow noise there often exceeds any call.
        levels_db = self.levels_db[len(self.levels_db) // 16 :, ::2]
        low_db, max_db = np.quantile(levels_db, [0.2, 0.9995]).tolist()
        min_db = max(low_db, max_db - _MAX_RANGE_DB)
        return min_db, max(max_db, min_db + _MIN_RANGE_DB)

    def encode_png(self, min_db: float, max_db: float) -> bytes:
        """Return an image with one pixel per cell, and the highest frequency at the top."""
        scaled = np.clip((self.levels_db[::-1] - min_db) / (max_db - min_db), 0, 1)
        image = Image.fromarray((255 * scaled).astype(np.uint8))
        image.putpalette(_PALETTE)
        image.save(buffer := io.BytesIO(), "png", compress_level=0)
        return buffer.getvalue()


def select_view(box: Box, extent: Box) -> Box:
    """Return the region to display for `box`, with context, within a recording's `extent`."""
    high_hz = min(box.high_hz, extent.high_hz)
    duration_s = box.end_s - box.begin_s
    # Low-frequency calls need long frames, and therefore a longer view.
    min_duration_s = max(3, 400 / max(high_hz, 20))
    view_duration_s = min(
        max(duration_s + min(duration_s, 10), min_duration_s),
        MAX_EXCERPT_DURATION_S,
        extent.end_s - extent.begin_s,
    )
    begin_s = (box.begin_s + box.end_s - view_duration_s) / 2
    begin_s = max(min(begin_s, extent.end_s - view_duration_s), extent.begin_s)
    # A few fixed ranges make consecutive events comparable.
    top_hz = 125 * 2 ** math.ceil(math.log2(max(1.25 * high_hz, 60) / 125))
    return Box(
        begin_s, begin_s + view_duration_s, 0, min(top_hz, extent.high_hz), box.channel_index
    )


def select_speed(low_hz: float, high_hz: float) -> float:
    """Return the power of two by which to speed up a band so that small loudspeakers play it."""
    centre_hz = math.sqrt(max(low_hz, high_hz / 16, 1) * max(high_hz, 1))
    if centre_hz < 100:
        return min(2.0 ** math.ceil(math.log2(200 / centre_hz)), 64)
    if centre_hz > 10_000:
        return max(2.0 ** -math.ceil(math.log2(high_hz / 10_000)), 1 / 64)
    return 1.0


def compute_spectrogram(
    samples: np.ndarray, sample_rate: float, high_hz: float, resolution: int = 0
) -> Spectrogram:
    """Return the spectrogram up to `high_hz`. Each step of `resolution` doubles the frame."""
    high_hz = min(high_hz, sample_rate / 2)
    samples = samples - samples.mean()
    if sample_rate > 4 * high_hz:
        samples, sample_rate = resample_audio(samples, sample_rate, 2.5 * high_hz), 2.5 * high_hz
    # This frame length gives cells that are about square in a wide panel.
    cell_count = len(samples) / sample_rate * high_hz
    n_fft = 0.9 * math.sqrt(cell_count) * sample_rate / high_hz * 2.0**resolution
    n_fft = round_fft_size(min(max(n_fft, _MIN_FFT_SIZE), _MAX_FFT_SIZE))
    # Zero-padding interpolates a coarse frequency axis.
    padding_factor = max(1024 // n_fft, 1)
    window = np.pad(np.hanning(n_fft), n_fft * (padding_factor - 1) // 2)
    hop = min(max(len(samples) // _MAX_COLUMN_COUNT, n_fft // 32, 1), n_fft // 2)
    padded_samples = np.pad(samples, (0, max(hop - len(samples), 0)))
    spectrum = stft(padded_samples, len(window), hop, window)
    power = np.abs(spectrum[: round(high_hz / sample_rate * len(window)) + 1]) ** 2
    if (frame_count := power.shape[1]) > 2 * _MAX_COLUMN_COUNT:
        starts = np.arange(_MAX_COLUMN_COUNT) * frame_count // _MAX_COLUMN_COUNT
        power = np.add.reduceat(power, starts, axis=1) / np.diff(starts, append=frame_count)
    return Spectrogram(power_to_db(power, _POWER_FLOOR))


def render_audible_wav(
    samples: np.ndarray, sample_rate: float, speed: float, low_hz: float, high_hz: float
) -> bytes:
    """Return a WAV file of the band `low_hz` to `high_hz`, at `speed`, peaking at -6 dBFS."""
    samples = samples[: round(MAX_PLAYBACK_DURATION_S * speed * sample_rate)].astype(np.float64)
    # The fades precede the filters, which would otherwise ring at the excerpt's edges.
    samples = _fade_edges(samples - samples.mean(), _FADE_DURATION_S * speed * sample_rate)
    # Inaudible infrasound would otherwise determine the gain.
    for cutoff_hz, kind in ((max(low_hz, 20 / speed), "highpass"), (high_hz, "lowpass")):
        if 0 < cutoff_hz < 0.49 * sample_rate:
            samples = sosfilt(butter(6, cutoff_hz, kind, fs=sample_rate, output="sos"), samples)
    samples = resample_audio(samples, sample_rate * speed, PLAYBACK_SAMPLE_RATE)
    samples = _fade_edges(np.pad(samples, (0, 1)), _FADE_DURATION_S * PLAYBACK_SAMPLE_RATE)
    samples *= _PLAYBACK_PEAK / compute_peak_amplitude(samples)
    soundfile.write(buffer := io.BytesIO(), samples, PLAYBACK_SAMPLE_RATE, "PCM_16", format="WAV")
    return buffer.getvalue()


def _fade_edges(samples: np.ndarray, fade_length: float) -> np.ndarray:
    ramp = np.linspace(0, 1, min(int(fade_length), len(samples) // 2))
    samples[: len(ramp)] *= ramp
    samples[len(samples) - len(ramp) :] *= ramp[::-1]
    return samples
