"""Separating the events of a training clip from its stationary noise."""

import numpy as np
from scipy import ndimage

from uwsep.dsp.fft_sizes import round_fft_size
from uwsep.dsp.transform import Transform

ACTIVITY_INTERVAL_S = 0.25

# Powers are relative to the clip's mean power, which is normalised to 1.
_NOISE_FLOOR_EPSILON = 1e-12
_POWER_EPSILON = 1e-20

_FRAME_DURATION_S = 0.064
_LOWER_QUARTILE_TO_MEAN = 0.288  # of noise power, which is exponentially distributed
_MIN_DETECTION_RATIO = 1e-6  # avoids division by zero in the event mask
# Smoothing windows in (bins, frames), and the smoothed SNR at which each detects an event.
_LOCAL_WINDOW, _LOCAL_THRESHOLD = (3, 5), 2.6
_BROADBAND_WINDOW, _BROADBAND_THRESHOLD = (25, 1), 2.6
_TONAL_WINDOW, _TONAL_THRESHOLD = (1, 21), 2.2
# A connected region of detections counts only if its summed log SNR exceeds this, in nepers.
# The regions that Gaussian noise produces rarely do.
_MIN_REGION_EVIDENCE = 25
# Unsteady noise is estimated on patches of this many (bins, frames), by a median over patches:
# 560 Hz by 1.4 s. Calls are narrower or shorter than half of that.
_NOISE_PATCH, _NOISE_WINDOW = (4, 8), (9, 11)


def extract_event(
    samples: np.ndarray,
    sample_rate: float,
    min_frequency_hz: float,
    max_frequency_hz: float = np.inf,
    *,
    unsteady_noise: bool = False,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the events in `samples`, and their prominence in each `ACTIVITY_INTERVAL_S`.

    A soft mask on each bin's SNR selects the events. Bins outside the two limits are background.
    Without this step, the network would learn to assign stationary noise to the event's stem.
    """
    n_fft = round_fft_size(_FRAME_DURATION_S * sample_rate)
    transform = Transform(n_fft, n_fft // 4)
    spectrum = transform.stft(samples)
    power = np.abs(spectrum) ** 2
    lower_quartile = np.quantile(power[:, ::2], 0.25, axis=1, keepdims=True)
    snr = power / (lower_quartile / _LOWER_QUARTILE_TO_MEAN + _NOISE_FLOOR_EPSILON)
    if unsteady_noise:
        snr /= _estimate_noise_variation(snr)
    local_snr, broadband_snr, tonal_snr = (
        ndimage.uniform_filter(snr, window)
        for window in (_LOCAL_WINDOW, _BROADBAND_WINDOW, _TONAL_WINDOW)
    )
    detection_ratio = np.maximum.reduce(
        [
            local_snr / _LOCAL_THRESHOLD,
            broadband_snr / _BROADBAND_THRESHOLD,
            np.minimum(tonal_snr, local_snr) / _TONAL_THRESHOLD,
        ]
    ).clip(_MIN_DETECTION_RATIO)
    regions = ndimage.label(detection_ratio > 1)[0]
    evidence = np.bincount(regions.ravel(), np.log(detection_ratio).ravel())
    gate = np.clip(1 - 1 / detection_ratio**2, 0, 1) * (evidence > _MIN_REGION_EVIDENCE)[regions]
    wiener_gain = 1 - 1 / np.maximum(local_snr, 1)
    mask = gate * wiener_gain
    band_bins = np.round(np.array([min_frequency_hz, max_frequency_hz]) * n_fft / sample_rate)
    is_outside_band = np.digitize(np.arange(len(mask)), band_bins.clip(band_bins[0])) != 1
    mask[0] = mask[is_outside_band] = 0
    event = transform.istft(spectrum, len(samples), mask[None])[0]
    mask[is_outside_band] = 1  # Noise outside the event's band doesn't count against its SNR.
    in_band_noise = transform.istft(spectrum, len(samples), 1 - mask[None])[0]
    event_power = compute_interval_power(event, sample_rate)
    noise_power = np.median(compute_interval_power(in_band_noise, sample_rate))
    return event, (event_power / (event_power + noise_power + _POWER_EPSILON)) ** 2


def _estimate_noise_variation(snr: np.ndarray) -> np.ndarray:
    """Return the factor, of at least 1, by which the noise in each bin exceeds its floor."""
    bin_step, frame_step = _NOISE_PATCH
    patches = ndimage.uniform_filter(snr, _NOISE_PATCH)[::bin_step, ::frame_step]
    patches = ndimage.median_filter(patches, (1, _NOISE_WINDOW[1]))
    patches = ndimage.median_filter(patches, (_NOISE_WINDOW[0], 1))
    # The maximum covers the edges of a gust, which a median rounds off.
    patches = ndimage.maximum_filter(patches, (3, 5)).clip(1)
    return patches[np.ix_(np.arange(len(snr)) // bin_step, np.arange(snr.shape[1]) // frame_step)]


def compute_interval_power(samples: np.ndarray, sample_rate: float) -> np.ndarray:
    """Return the mean power in each `ACTIVITY_INTERVAL_S` of `samples`."""
    length = max(round(ACTIVITY_INTERVAL_S * sample_rate), 1)
    return np.add.reduceat(samples**2, np.arange(0, len(samples), length)).astype(float) / length
