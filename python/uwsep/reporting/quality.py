"""Detecting clipping, dropouts and a SoundTrap's calibration tones."""

import math
import re
from enum import IntEnum, IntFlag

import numpy as np
from scipy import fft

from uwsep.audio.recording import Recording

_CLIPPING_THRESHOLD = 0.99  # of full scale, since some converters saturate just below it
_MAX_16_BIT_SAMPLE = 32_767 / 32_768
_MIN_DROPOUT_S = 0.05
_MIN_DROPOUT_SAMPLES = 32
_DROPOUT_PROBE_COUNT = 4
_MAX_SATURATION_S = 1  # a longer run at full scale is a dropout

_SOUNDTRAP_NAME_PATTERN = re.compile(r"\d{4}[._]\d{12}(?!\d)")
_TONE_FRAME_S = 0.05
_TONE_SEARCH_S = 7
_MAX_TONE_ONSET_S = 1.5
_MAX_TONE_END_S = 5.5
_MIN_TONE_FRAMES = 3
_MIN_TOTAL_TONE_S = 0.5
_MIN_TONE_HZ = 100
_MIN_TONE_POWER_FRACTION = 0.8
_REFERENCE_TONE_HZ = 1000


class QualityFlag(IntEnum):
    """The values of SoundCoop's `quality_flag`."""

    GOOD = 1
    NOT_EVALUATED = 2
    COMPROMISED = 3
    UNUSABLE = 4


class Defect(IntFlag):
    """The reasons for which a minute is compromised or unusable."""

    CLIPPING = 1
    DROPOUT = 2
    CALIBRATION_TONES = 4


def has_clipping(samples: np.ndarray) -> bool:
    """Return whether a sample is at full scale, or the waveform is flat just below it.

    Floating-point samples above full scale are not clipped.
    """
    if max(samples.max(), -samples.min()) < _CLIPPING_THRESHOLD:
        return False
    magnitudes = np.abs(samples)
    is_flat = (samples[1:] == samples[:-1]) & (magnitudes[1:] >= _CLIPPING_THRESHOLD)
    if (peak := magnitudes.max()) > 1:
        return bool((is_flat & (magnitudes[1:] == peak)).any())
    return bool(peak >= _MAX_16_BIT_SAMPLE or is_flat.any())


def find_dropouts(samples: np.ndarray, sample_rate: float) -> np.ndarray:
    """Return `(dropouts, 2)`: the start and stop of each run of equal samples of at least 50 ms."""
    min_length = max(round(_MIN_DROPOUT_S * sample_rate), _MIN_DROPOUT_SAMPLES)
    # Such a run contains four consecutive equal probes, which rules most blocks out at little cost.
    probes = samples[:: min_length // _DROPOUT_PROBE_COUNT]
    is_repeated = probes[1:] == probes[:-1]
    if not (is_repeated[2:] & is_repeated[1:-1] & is_repeated[:-2]).any():
        return np.empty((0, 2), int)
    runs = find_runs(samples[1:] == samples[:-1]) + np.array([0, 1])
    lengths = runs[:, 1] - runs[:, 0]
    is_saturated = np.abs(samples[runs[:, 0]]) >= _CLIPPING_THRESHOLD
    return runs[lengths >= np.where(is_saturated, _MAX_SATURATION_S * sample_rate, min_length)]


def find_runs(is_set: np.ndarray) -> np.ndarray:
    """Return `(runs, 2)`: the start and the exclusive stop of each run of True."""
    padded = np.zeros(len(is_set) + 2, bool)
    padded[1:-1] = is_set
    return (padded[1:] != padded[:-1]).nonzero()[0].reshape(-1, 2)


def count_calibration_tone_frames(recording: Recording, file_name: str) -> int:
    """Return the number of leading frames of channel 0 that contain calibration tones, or 0.

    The tones are steady, dominate the spectrum, begin with the file and end within 5.5 s. Unless
    `file_name` has a SoundTrap's form, one of them must be at 1 kHz.
    """
    sample_rate = recording.sample_rate
    frame_length = round(_TONE_FRAME_S * sample_rate)
    frame_count = min(round(_TONE_SEARCH_S * sample_rate), recording.frame_count) // frame_length
    if sample_rate < 4 * _MIN_TONE_HZ or frame_count == 0:
        return 0
    onset_count = min(round(_MAX_TONE_ONSET_S / _TONE_FRAME_S), frame_count)
    if not _find_tone_frequencies(recording, frame_length, onset_count).any():
        return 0
    tones_hz = _find_tone_frequencies(recording, frame_length, frame_count)
    tone_times_s = np.flatnonzero(tones_hz) * _TONE_FRAME_S
    has_reference_tone = (np.abs(tones_hz - _REFERENCE_TONE_HZ) < 1 / _TONE_FRAME_S).any()
    if (
        len(tone_times_s) * _TONE_FRAME_S < _MIN_TOTAL_TONE_S
        or tone_times_s[-1] > _MAX_TONE_END_S
        or not (has_reference_tone or _SOUNDTRAP_NAME_PATTERN.search(file_name))
    ):
        return 0
    # The margin covers a last tone that ends within a frame.
    end_s = math.ceil(2 * (tone_times_s[-1] + 3 * _TONE_FRAME_S)) / 2
    return min(round(end_s * sample_rate), recording.frame_count)


def _find_tone_frequencies(recording: Recording, frame_length: int, frame_count: int) -> np.ndarray:
    """Return the frequency in Hz of the steady tone that dominates each frame, or 0."""
    frames = recording.read(0, frame_count * frame_length)[0].reshape(frame_count, -1)
    frames = frames - frames.mean(axis=1, keepdims=True)
    power = np.abs(fft.rfft(frames * np.hanning(frame_length).astype(frames.dtype))) ** 2
    frequencies_hz = fft.rfftfreq(frame_length, 1 / recording.sample_rate)
    power[:, frequencies_hz < _MIN_TONE_HZ] = 0
    peak_bins = power.argmax(axis=1)
    main_lobes = np.take_along_axis(
        np.pad(power, [(0, 0), (1, 1)]), peak_bins[:, None] + range(3), 1
    )
    is_tonal = main_lobes.sum(axis=1) > _MIN_TONE_POWER_FRACTION * power.sum(axis=1)
    is_tonal &= frequencies_hz[peak_bins] > 1.5 * _MIN_TONE_HZ  # not the skirt of low-pitched noise
    tones_hz = np.zeros(frame_count)
    for start, stop in find_runs(is_tonal[1:] & is_tonal[:-1] & (np.abs(np.diff(peak_bins)) <= 1)):
        steady = slice(start, stop + 1)
        if stop + 1 - start >= _MIN_TONE_FRAMES and np.ptp(peak_bins[steady]) <= 1:
            tones_hz[steady] = frequencies_hz[peak_bins[steady]]
    return tones_hz
