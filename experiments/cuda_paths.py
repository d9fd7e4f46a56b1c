"""Time every CUDA path beside the CPU, in one run.

    python experiments/cuda_paths.py

Each cell is a median after a warm-up. Separation and propagation include the transfers to and from
the device, and a training step excludes the wait for its batch. The data is synthetic. Without a
GPU, only the CPU is timed.
"""

import argparse
import csv
import statistics
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
import torch
from reporting import print_table

import uwsep
from uwsep.models.devices import move_to_device
from uwsep.models.embedding import EmbeddingNetwork
from uwsep.training.task_registry import load_recipe

SAMPLE_RATE = 48_000
WAVEFORM_SAMPLE_RATE = 4000
REPEAT_COUNT = 3
MAX_REPEAT_TIME_S = 0.5
STEP_COUNT, WARM_UP_STEP_COUNT = 6, 2
STEMS = ("ship", "sonar", "impulsive", "biological", "ambient")

type Timer = Callable[[str], float]
"""Returns the seconds that one path takes on the named device."""


def generate_noise(*shape: int) -> np.ndarray:
    return 0.1 * np.random.default_rng(0).standard_normal(shape, np.float32)


def time_call(function: Callable[[], object]) -> float:
    """Return the median time of `function`, whose result must be on the host."""
    function()
    times_s: list[float] = []
    while len(times_s) < REPEAT_COUNT and sum(times_s) < MAX_REPEAT_TIME_S:
        start_time = time.perf_counter()
        function()
        times_s.append(time.perf_counter() - start_time)
    return statistics.median(times_s)


def time_separation(model: Any, audio: np.ndarray, device: str, **options: Any) -> float:
    network = move_to_device(uwsep.load_model(model) if isinstance(model, str) else model, device)
    sample_rate = SAMPLE_RATE if audio.ndim == 1 else WAVEFORM_SAMPLE_RATE
    separate = partial(uwsep.separate, model=network, device=device, **options)
    return time_call(lambda: separate(audio, sample_rate))


def time_deep_clustering(recipe_name: str, duration_s: int, device: str) -> float:
    network = EmbeddingNetwork(load_recipe(recipe_name).network)
    return time_separation(network, generate_noise(duration_s * SAMPLE_RATE), device, n_sources=3)


def time_spectral_solver(signal_count: int, device: str) -> float:
    pressure_pa = 300 * generate_noise(signal_count, 500)
    propagate = partial(uwsep.propagate, solver="spectral", device=device)
    return time_call(lambda: propagate(pressure_pa, WAVEFORM_SAMPLE_RATE, 10_000))


def time_training_step(
    directory: Path, recipe_name: str, data_name: str, data: dict[str, Any], device: str
) -> float:
    """Train in `directory / recipe_name / device`, and return the median step time in its log."""
    recipe = {"extends": recipe_name, "training": {"validations": 1}, "machine": {"workers": 0}}
    run_directory = directory / recipe_name / device
    uwsep.train(
        recipe | ({"data": data} if data else {}),
        run_directory,
        data=directory / data_name,
        device=device,
        steps=STEP_COUNT,
        show_progress=False,
    )
    rows = list(csv.DictReader((run_directory / "log.csv").read_text("utf-8").splitlines()))
    intervals_s = 60 * np.diff([0, *(float(row["minutes"]) for row in rows)])
    step_times_s = intervals_s * [1 - float(row["data_share"]) for row in rows]
    return float(np.median(step_times_s[WARM_UP_STEP_COUNT:]))


def create_data(directory: Path) -> None:
    uwsep.simulate("bubbly-lines", directory / "dataset", count=20)
    time_s = np.arange(6 * SAMPLE_RATE) / SAMPLE_RATE
    pings = 0.5 * np.sin(2 * np.pi * 3000 * time_s) * (time_s % 2 > 1.7)
    for stem in STEMS:
        (stem_directory := directory / "recordings" / stem).mkdir(parents=True)
        for index, samples in enumerate(generate_noise(3, 6 * SAMPLE_RATE)):
            soundfile.write(stem_directory / f"{index}.wav", 0.1 * samples + pings, SAMPLE_RATE)


def create_timers(directory: Path) -> dict[str, Timer]:
    """Return the paths in the order to run them: the waveform models are trained before use."""
    train = partial(time_training_step, directory)
    minute = generate_noise(60 * SAMPLE_RATE)
    channels = generate_noise(2, 5 * WAVEFORM_SAMPLE_RATE)

    def separate_channels(recipe_name: str, device: str) -> float:
        return time_separation(str(directory / recipe_name / device), channels, device)

    timers: dict[str, Timer] = {
        "Separate 60 s: stems": partial(time_separation, "stems", minute),
        "Separate 60 s: `deep-clustering-compact`": partial(
            time_deep_clustering, "deep-clustering-compact", 60
        ),
        "Separate 3 s: `deep-clustering-paper`": partial(
            time_deep_clustering, "deep-clustering-paper", 3
        ),
        "Spectral solver: 1 signal over 10 km": partial(time_spectral_solver, 1),
        "Spectral solver: 256 signals over 10 km": partial(time_spectral_solver, 256),
    }
    for name in ("rann-lines", "least-squares", "physics"):
        timers[f"Training step: `{name}`"] = partial(train, name, "dataset", {})
        timers[f"Separate 5 s: `{name}`"] = partial(separate_channels, name)
    for name, data in {
        "deep-clustering-compact": {"validation_mixtures": 1},
        "stems-fine-tune": {"validation_examples": 3},
    }.items():
        timers[f"Training step: `{name}`"] = partial(train, name, "recordings", data)
    return timers


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", default="", help="time the paths whose names contain this text")
    arguments = parser.parse_args()

    devices = {"cpu": f"CPU, {torch.get_num_threads()} threads"}
    if torch.cuda.is_available():
        devices["cuda"] = torch.cuda.get_device_name()
    header = ["Path", *(f"{name}, ms" for name in devices.values())]
    failed_paths = []

    def time_path(name: str, timer: Timer, device: str) -> str:
        try:
            return f"{1000 * timer(device):,.1f}"
        except Exception:  # Report the failure, and still time the other paths.
            traceback.print_exc()
            failed_paths.append(f"{name} on {device}")
            return "failed"

    with tempfile.TemporaryDirectory() as directory:
        create_data(Path(directory))
        timers = create_timers(Path(directory))
        print_table(f"PyTorch {torch.__version__}", header, [])
        for name, timer in timers.items():
            if arguments.only in name:
                cells = [name, *(time_path(name, timer, device) for device in devices)]
                print("|", " | ".join(cells), "|", flush=True)
    if failed_paths:
        sys.exit(f"error: these paths failed: {'; '.join(failed_paths)}")


if __name__ == "__main__":
    main()
