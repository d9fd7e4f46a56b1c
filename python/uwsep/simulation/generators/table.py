"""The registry that maps each source `kind` of a scenario to its generator.

A generator takes `(rng, samples, sample_rate)` and keyword-only parameters, whose annotations
validate a scenario's values. It returns `(samples,)` at an arbitrary level, with no energy above
the Nyquist frequency. A parameter named `start` is in seconds from the example's first sample.
"""

from collections.abc import Callable

import numpy as np

from uwsep.simulation.generators.animals import calls, long_moans, moans, pulses
from uwsep.simulation.generators.blasts import airguns, blasts
from uwsep.simulation.generators.clicks import clicks
from uwsep.simulation.generators.lines import lines
from uwsep.simulation.generators.mooring import mooring
from uwsep.simulation.generators.sea import sea_noise, surf, weather
from uwsep.simulation.generators.seismic import seismic_survey
from uwsep.simulation.generators.ships import ship, vessel
from uwsep.simulation.generators.sonar import chirp, echosounder, pings, tone, wavetrains
from uwsep.simulation.generators.voices import voices

GENERATORS: dict[str, Callable[..., np.ndarray]] = {
    "chirp": chirp,
    "pings": pings,
    "wavetrains": wavetrains,
    "echosounder": echosounder,
    "tone": tone,
    "lines": lines,
    "ship": ship,
    "vessel": vessel,
    "sea-noise": sea_noise,
    "weather": weather,
    "surf": surf,
    "mooring": mooring,
    "calls": calls,
    "moans": moans,
    "long-moans": long_moans,
    "voices": voices,
    "pulses": pulses,
    "clicks": clicks,
    "blasts": blasts,
    "airguns": airguns,
    "seismic-survey": seismic_survey,
}
