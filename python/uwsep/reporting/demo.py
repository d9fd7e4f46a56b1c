"""A small simulated deployment, and its report."""

from datetime import datetime, timedelta
from pathlib import Path

import numpy as np

from uwsep.audio.resampling import resample_audio
from uwsep.audio.writing import write_audio
from uwsep.reporting.report import create_report
from uwsep.simulation.examples import ExampleGenerator
from uwsep.simulation.scenario import load_scenario

_SAMPLE_RATE = 16_000
_START_TIME = datetime(2025, 6, 1)
_HOUR_COUNT = 48
_SHIP_PASSAGE_HOURS = (7, 17, 31, 39)
_FULL_SCALE_DB = 180
_ONE_PASCAL = 10 ** ((120 - _FULL_SCALE_DB) / 20)


def create_demo_report(output_directory: Path) -> Path:
    """Record the harbour scene for 8 s an hour over two days, and return the report's page.

    Ships pass four times, whales call at night, and there is blasting by day.
    """
    scenario = load_scenario("harbour")
    [example] = ExampleGenerator(scenario, seed=0).generate_examples([0])
    sources = resample_audio(example.sources, scenario.sample_rate, _SAMPLE_RATE)
    for hour in range(_HOUR_COUNT):
        hours_from_ship = min(abs(hour - passage) for passage in _SHIP_PASSAGE_HOURS)
        gains = {
            "ship": 3 / (1 + hours_from_ship**2),
            "sonar": float(26 <= hour < 30),
            "impulsive": 5.0 * (10 <= hour % 24 < 14),
            "biological": float(not 4 <= hour % 24 < 21),
            "ambient": 1 + 0.5 * np.sin(hour / 6),
        }
        mixture = np.array([gains[name] for name in scenario.source_names]) @ sources
        name = f"harbour_{_START_TIME + timedelta(hours=hour):%Y%m%dT%H%M%S}Z.flac"
        write_audio(output_directory / "deployment" / name, _ONE_PASCAL * mixture, _SAMPLE_RATE)
    return create_report(
        output_directory / "deployment",
        output_directory / "report",
        full_scale_db=_FULL_SCALE_DB,
        show_progress=False,
    ).page
