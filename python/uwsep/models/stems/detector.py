"""The small detectors that `adapt_model` adds to a stem network, and their input features.

A detector reads the mixture on a time-frequency grid of its own, so it is independent of the
separation weights and of the recording's sample rate.
"""

import numpy as np
import torch
from scipy import ndimage, signal
from torch import Tensor, nn

from uwsep.dsp.fft_sizes import round_fft_size
from uwsep.dsp.spectra import StreamingSpectrum, sum_bands
from uwsep.models.stems.detector_settings import BAND_COUNT, DetectorSettings
from uwsep.support.parallel.thread_limits import limit_torch_threads

DETECTOR_STRIDE = 4
"""The frames, and the bands, in each cell of a detector's output."""
FLOOR_CONTEXT_FRAMES = 48
"""The frames on each side from which the noise floor is estimated."""

_WIDTH = 32
_PRIOR_LOGIT = -4.0
_RELATIVE_POWER_FLOOR = 1e-7  # of the mean noise floor, so that an empty band has an SNR of 1
_ABSOLUTE_POWER_FLOOR = 1e-30  # avoids 0 / 0 in digital silence
_MAX_SNR = 1e4
_MAX_CALL_REACH_STEPS = 4


class BandPowerStream:
    """Computes the power in a detector's bands from a stream of samples.

    A high-pass filter keeps loud infrasound from leaking into them. Whitening undoes its gain.
    """

    def __init__(self, settings: DetectorSettings, sample_rate: float) -> None:
        self.hop = round_fft_size(settings.hop_s * sample_rate)
        self._spectrum = StreamingSpectrum(self.hop, sample_rate)
        self._weights = self._spectrum.compute_band_weights(settings.edges_hz).astype(np.float32)
        self._sections = signal.butter(4, 2 / self.hop, "highpass", output="sos")
        self._state: np.ndarray | None = None

    def push_samples(self, samples: np.ndarray, *, is_last: bool) -> np.ndarray:
        """Append `(..., samples)`, and return the newly complete `(..., frames, bands)`."""
        if samples.size:  # `sosfilt` rejects an empty array.
            if self._state is None:
                step_state = signal.sosfilt_zi(self._sections)
                self._state = np.einsum("sk,...->s...k", step_state, samples[..., 0])
            samples, self._state = signal.sosfilt(self._sections, samples, zi=self._state)
        spectra = self._spectrum.push_samples(samples.astype(np.float32), is_last=is_last)
        return sum_bands(np.abs(spectra) ** 2, self._weights)


def whiten_power(power: np.ndarray) -> np.ndarray:
    """Divide `(frames, bands)` by each band's moving median, and return float32."""
    margin = FLOOR_CONTEXT_FRAMES
    padded = np.pad(power.T, [(0, 0), (margin, margin)], "symmetric")
    # SciPy's rank filter is many times faster on a 1-D array.
    medians = ndimage.median_filter(padded.ravel(), 2 * margin + 1).reshape(padded.shape)
    floor = medians[:, margin:-margin].T
    epsilon = _RELATIVE_POWER_FLOOR * floor.mean(axis=1, keepdims=True) + _ABSOLUTE_POWER_FLOOR
    floor = floor + epsilon
    return (np.minimum(power + epsilon, _MAX_SNR * floor) / floor).astype(np.float32)


class DetectorMember(nn.Module):
    """A convolutional network from whitened band powers to a logit for each cell and output."""

    def __init__(self, output_count: int) -> None:
        super().__init__()
        self.entry = _normalise_output(nn.Conv2d(2, _WIDTH // 2, 5, 2, 2, bias=False))
        self.frequency_encoding = nn.Parameter(torch.zeros(_WIDTH // 2, 1, BAND_COUNT // 2))
        self.down = _normalise_output(nn.Conv2d(_WIDTH // 2, _WIDTH, 4, 2, 1, bias=False))
        self.blocks = nn.ModuleList(
            _normalise_output(nn.Conv2d(_WIDTH, _WIDTH, 3, 1, (step, 1), (step, 1), bias=False))
            for step in (1, 2)
        )
        self.head = nn.Linear(_WIDTH, output_count)
        nn.init.constant_(self.head.bias, _PRIOR_LOGIT)

    def forward(self, snr: Tensor) -> Tensor:
        """Map `(batch, frames, bands)` to `(batch, outputs, steps, columns)`."""
        level = torch.log((snr + 0.5) / 1.5)
        planes = torch.stack([level, level - level.mean(dim=2, keepdim=True)], dim=-1)
        hidden = (self.entry(planes.permute(0, 3, 1, 2)) + self.frequency_encoding).relu_()
        hidden = self.down(hidden).relu_()
        for block in self.blocks:
            hidden = hidden + block(hidden).relu_()
        return self.head(hidden.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


class Detector(nn.Module):
    """An ensemble of independently trained networks on one grid.

    The members may respond to different parts of a sound, so pool each over time before averaging.

    Attributes:
        calibration: `(2, outputs)`: the slope and offset that turn logits into log-odds.
    """

    calibration: Tensor

    def __init__(self, settings: DetectorSettings) -> None:
        super().__init__()
        self.settings = settings
        output_count = len(settings.outputs)
        self.members = nn.ModuleList(
            DetectorMember(output_count) for _ in range(settings.member_count)
        )
        self.register_buffer("calibration", torch.tensor([[1.0], [0.0]]).repeat(1, output_count))

    def forward(self, snr: Tensor) -> Tensor:
        """Return each member's logits. A label's output has one column, for all frequencies."""
        logits = torch.stack([member(snr) for member in self.members])
        return logits.logsumexp(dim=-1, keepdim=True) if self.settings.outputs[0].label else logits

    @torch.inference_mode()
    def compute_log_odds(self, snr: np.ndarray) -> np.ndarray:
        """Return calibrated `(members, outputs, steps, columns)` for `(frames, bands)`."""
        margin = 2 * DETECTOR_STRIDE
        padding = [(margin, margin + -len(snr) % DETECTOR_STRIDE), (0, 0)]
        inputs = torch.from_numpy(np.pad(snr, padding, constant_values=1))
        with limit_torch_threads(1):  # Threads would wait for each other after every small layer.
            logits = self(inputs.to(self.calibration.device)[None])[:, 0, :, 2:-2]
        slope, offset = self.calibration[..., None, None]
        return (slope * logits + offset).cpu().numpy()


def get_call_window(log_odds: np.ndarray, step: int, call_frames: float) -> np.ndarray:
    """Return the steps of `(members, steps)` that a call at `step` spans, padded with -inf."""
    reach = int(np.clip(round(call_frames / (2 * DETECTOR_STRIDE)), 1, _MAX_CALL_REACH_STEPS))
    padded = np.pad(log_odds, [(0, 0), (reach, reach)], constant_values=-np.inf)
    return padded[:, step : step + 2 * reach + 1]


def pool_call_log_odds(windows: np.ndarray) -> np.ndarray:
    """Reduce `(..., members, steps)`: sum the odds over steps, and average the members' logs."""
    return np.logaddexp.reduce(windows, axis=-1).mean(axis=-1)


def _normalise_output(convolution: nn.Conv2d) -> nn.Sequential:
    return nn.Sequential(convolution, nn.BatchNorm2d(convolution.out_channels))
