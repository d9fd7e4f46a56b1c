"""Recorder faults applied to a background, and their effect on each stem's fraction of the rest."""

import numpy as np
from scipy import signal

import uwsep
from uwsep.simulation.generators.table import GENERATORS

SAMPLE_RATE = 16_000
TIME_S = np.arange(8 * SAMPLE_RATE) / SAMPLE_RATE
DISTURBANCES = (
    *("gap", "gap with DC offset", "fade", "gain step"),
    *("tone", "tone in place of signal", "clipping"),
)
_BACKGROUNDS = [("vessel", {"clatter_db": -30}), ("sea-noise", {})]
_MARGIN_S = 0.2  # on each side of a disturbance


def generate_background(seed: int) -> np.ndarray:
    """Return a simulated vessel for an even `seed`, and sea noise for an odd one."""
    kind, parameters = _BACKGROUNDS[seed % 2]
    samples = GENERATORS[kind](np.random.default_rng(seed), len(TIME_S), SAMPLE_RATE, **parameters)
    high_pass = signal.butter(4, 20, "highpass", fs=SAMPLE_RATE, output="sos")
    return signal.sosfilt(high_pass, samples).astype(np.float32)


def apply_disturbance(
    name: str, samples: np.ndarray, start_s: float, duration_s: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the disturbed `samples`, whose RMS was about 1, and a mask of the undisturbed ones."""
    stop_s = start_s + duration_s
    is_inside = (start_s <= TIME_S) & (stop_s > TIME_S)
    tone = 10 * np.sin(2 * np.pi * 1000 * TIME_S) * is_inside
    disturbed = {
        "gap": samples * ~is_inside,
        "gap with DC offset": (samples + 20) * ~is_inside,
        "fade": samples * np.clip((TIME_S - start_s) / duration_s, 0, 1) ** 2,
        "gain step": samples * np.where(start_s <= TIME_S, 10, 1),
        "tone": samples + tone,
        "tone in place of signal": samples * ~is_inside + tone,
        "clipping": np.where(is_inside, samples.clip(-0.7, 0.7), samples),
    }[name]
    is_undisturbed = stop_s + _MARGIN_S < TIME_S
    if name not in ("fade", "gain step"):
        is_undisturbed |= start_s - _MARGIN_S > TIME_S
    return disturbed.astype(np.float32), is_undisturbed


def compute_fractions(sources: np.ndarray, mixture: np.ndarray) -> np.ndarray:
    """Return the fraction of the energy of `mixture` that each of `sources` holds."""
    return sources @ mixture / (mixture @ mixture)


def measure_fraction_change(
    name: str, samples: np.ndarray, start_s: float, duration_s: float, model: str | None = None
) -> float:
    """Return the largest change in any stem's fraction of the undisturbed samples."""
    disturbed, is_undisturbed = apply_disturbance(name, samples, start_s, duration_s)
    actual, expected = (
        compute_fractions(sources[:, is_undisturbed], sources.sum(0)[is_undisturbed])
        for sources in (
            uwsep.separate(x, SAMPLE_RATE, model=model).sources for x in (disturbed, samples)
        )
    )
    return float(np.abs(actual - expected).max())
