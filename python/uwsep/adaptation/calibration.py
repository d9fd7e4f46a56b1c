"""Setting the slope and offset that turn a detector's logits into log-odds."""

import numpy as np
import torch
from scipy import optimize

from uwsep.adaptation.annotations import Annotation
from uwsep.adaptation.crops import CropSampler, Excerpt
from uwsep.adaptation.synthetic_events import add_events
from uwsep.models.stems.detector import (
    DETECTOR_STRIDE,
    Detector,
    get_call_window,
    pool_call_log_odds,
)

_PRIOR_SLOPE = 0.7  # a network is overconfident on data that it hasn't trained on
_PRIOR_PRECISIONS = np.array([4.0, 0.5])  # of the log of the slope, and of the offset
_SITE_SLOPE = 4.0
_MAX_SITE_THRESHOLD = -2.0  # real calls score lower than synthetic ones, so this leaves a margin
_SITE_TRIAL_COUNT = 256
_MAX_LOST_FRACTION = 0.05  # of real events, which the site detector may halve in confidence


def calibrate_labels(detector: Detector, held_out: dict[Annotation, Excerpt]) -> None:
    """Fit Platt scaling to each label's peak logits, with a prior for small samples."""
    windows = [_get_peak_windows(detector, excerpt) for excerpt in held_out.values()]
    for index, output in enumerate(detector.settings.outputs):
        signs = np.array([1 if example.label == output.label else -1 for example in held_out])
        logits = np.array([x[index] for x in windows])
        log_slope, offset = optimize.minimize(_compute_cost, [0, 0], (logits, signs)).x
        detector.calibration[:, index] = torch.tensor([_PRIOR_SLOPE * np.exp(log_slope), offset])


def calibrate_site(
    detector: Detector,
    training: dict[Annotation, Excerpt],
    unseen_events: np.ndarray,
    rng: np.random.Generator,
) -> None:
    """Lower the threshold until nearly all `unseen_events` pass on the site's background."""
    background = CropSampler(list(training.values())).sample_background(rng, _SITE_TRIAL_COUNT)
    snr, is_event = add_events(rng, background, unseen_events)
    with torch.inference_mode():
        logits = detector(torch.from_numpy(snr[is_event.any(axis=(1, 2))]))
    peaks = logits.flatten(2).amax(dim=2).mean(dim=0)
    threshold = min(float(peaks.quantile(_MAX_LOST_FRACTION)), _MAX_SITE_THRESHOLD)
    detector.calibration[:] = torch.tensor([[_SITE_SLOPE], [-_SITE_SLOPE * threshold]])


def _get_peak_windows(detector: Detector, excerpt: Excerpt) -> list[np.ndarray]:
    """Return each output's `(members, steps)` logits around its peak within the box."""
    settings, (start, stop, *_) = detector.settings, excerpt.bounds
    first_step, stop_step = start // DETECTOR_STRIDE, -(-stop // DETECTOR_STRIDE)
    logits = detector.compute_log_odds(excerpt.snr)[..., 0]
    peak_steps = first_step + logits.mean(axis=0)[:, first_step:stop_step].argmax(axis=1)
    return [
        get_call_window(logits[:, index], peak_steps[index], output.duration_s / settings.hop_s)
        for index, output in enumerate(settings.outputs)
    ]


def _compute_cost(parameters: np.ndarray, logits: np.ndarray, signs: np.ndarray) -> float:
    slope = _PRIOR_SLOPE * np.exp(parameters[0])
    log_odds = pool_call_log_odds(slope * logits) + parameters[1]
    return float(np.logaddexp(0, -signs * log_odds).sum() + _PRIOR_PRECISIONS @ parameters**2 / 2)
