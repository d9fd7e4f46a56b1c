"""Measure the bubble channel's solvers, and plot the figure in docs/channel.md.

python experiments/bubble_channel.py [tones convergence broadband scaling figure] [--ship FILE]
"""

import argparse
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from uwsep import BubblyWater, context_samples, pressure_field, propagate
from uwsep.audio.reading import read_audio
from uwsep.audio.resampling import resample_audio
from uwsep.channel.fdtd.grid import Mesh, PropagationPath
from uwsep.channel.fdtd.run import FdtdRun
from uwsep.dsp.bubble_fdtd import run_bubble_fdtd

FIGURE_PATH = Path(__file__).parents[1] / "docs/images/harmonics.png"
# Frequency in Hz, amplitude in Pa, distance in m, and the expected harmonic amplitudes in Pa.
TONE_CASES = [
    (1000, 100, 50, [97.59, 1.247]),
    (200, 10, 1000, [9.807, 0.05041]),
    (5000, 100, 5, [93.82, 0.578]),
    (1000, 2000, 50, [1885.6, 455.3, 162.5]),
]
# Sample rate in Hz, RMS pressure in Pa, distance in m, and the arguments of `BubblyWater`.
NOISE_CASES = [
    (4000, 100, 300, {}),
    (16_000, 100, 300, {}),
    (16_000, 1000, 100, {}),
    (48_000, 100, 30, {}),
    (16_000, 100, 50, {"radius": 300e-6}),
    (16_000, 300, 200, {"radius": 50e-6}),
    (8000, 300, 100, {"void_fraction": 1e-4}),
    (16_000, 500, 200, {"depth": 50}),
    (16_000, 500, 200, {"damping": 0.1}),
]
# Prints the elapsed seconds and the peak memory in MB of one call in a new process.
TIMING_SCRIPT = """
import resource, sys, time, numpy as np, uwsep
solver, distance_m, ping_count = sys.argv[1], float(sys.argv[2]), int(sys.argv[3])
ping = 100 * np.hanning(500) * np.sin(0.3 * np.arange(500))
pings = np.tile(ping.astype("float32"), (ping_count, 1))
uwsep.propagate(pings[0], 4000, 1, solver=solver)
start_time = time.perf_counter()
uwsep.propagate(pings, 4000, distance_m, solver=solver)
print(time.perf_counter() - start_time, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)
"""


def compute_sdr(reference: np.ndarray, estimate: np.ndarray) -> float:
    return 20 * np.log10(np.linalg.norm(reference) / np.linalg.norm(reference - estimate))


def generate_tone(amplitude_pa: float, period: int) -> np.ndarray:
    """Return 60 periods of `period` samples, of which the middle 36 have constant amplitude."""
    window = np.hanning(12 * period + 1)
    envelope = np.convolve(np.ones(48 * period), window / window.sum())
    tone = amplitude_pa * envelope * np.sin(2 * np.pi * np.arange(60 * period) / period)
    return tone.astype(np.float32)


def compute_harmonic_amplitudes(tone: np.ndarray, period: int) -> np.ndarray:
    return np.abs(np.fft.rfft(tone[..., 30 * period : 34 * period]))[..., 4::4] / (2 * period)


def measure_tones() -> None:
    water = BubblyWater(damping=0.05)
    for frequency_hz, amplitude_pa, distance_m, expected in TONE_CASES:
        for solver in ("spectral", "fdtd"):
            tone = generate_tone(amplitude_pa, 8)
            received_pressure = propagate(tone, 8 * frequency_hz, distance_m, water, solver)
            actual = compute_harmonic_amplitudes(received_pressure, 8)[: len(expected)]
            print(
                f"{frequency_hz} Hz, {amplitude_pa} Pa, {distance_m} m, {solver}:",
                *(f"{value:.5g}" for value in actual),
                f"(maximum error {np.abs(actual / expected - 1).max():.2%})",
            )


def measure_convergence() -> None:
    """Estimate the order of convergence by halving the step, without the correction filter."""
    pressure = 1000 * np.hanning(80) * np.sin(2 * np.pi * np.arange(80) / 5)
    path = PropagationPath(BubblyWater(), 16_000, 20)
    reference = propagate(pressure, 16_000, 20, solver="spectral", accuracy_db=90)
    for name, overrides in {"the paper's scheme": {"inertia": 1.0}, "reduced inertia": {}}.items():
        solutions = []
        for oversampling in (16, 32, 64, 128):
            run = FdtdRun(pressure / path.water.stiffness, path, tolerance=1, probe_count=2)
            run.mesh = Mesh(path, oversampling)
            run.mesh.scheme = replace(run.mesh.scheme, **overrides)
            run.process_records(*run_bubble_fdtd([run.create_line()]))
            solutions.append(run.received_pressure[1] * path.water.stiffness)
        orders = -np.diff(np.log2(np.linalg.norm(np.diff(solutions, axis=0), axis=1)))
        sdr_db = np.round([compute_sdr(reference, solution) for solution in solutions], 1)
        print(f"{name}, 256 kHz to 2 MHz: orders {orders.round(2)}, against spectral {sdr_db} dB")


def measure_broadband_accuracy() -> None:
    """Score each solver's defaults on white noise against the other at a higher `accuracy_db`."""
    for seed, (sample_rate, rms_pa, distance_m, water_options) in enumerate(NOISE_CASES):
        noise = (rms_pa * np.random.default_rng(seed).normal(size=500)).astype(np.float32)
        case = noise, sample_rate, distance_m, BubblyWater(**water_options)
        spectral_reference = propagate(*case, "spectral", accuracy_db=70)
        fdtd_reference = propagate(*case, "fdtd", accuracy_db=56)
        fdtd_db = compute_sdr(spectral_reference, propagate(*case, "fdtd"))
        spectral_db = compute_sdr(fdtd_reference, propagate(*case, "spectral"))
        print(
            f"{sample_rate} Hz, {rms_pa} Pa, {distance_m} m, {water_options}:",
            f"FDTD {fdtd_db:.1f} dB, spectral {spectral_db:.1f} dB",
        )


def measure_ship_recording(path: Path) -> None:
    """Propagate 125 ms of a recording, at 100 Pa RMS and with its context, over 10 km."""
    audio, sample_rate = read_audio(path)
    audio = resample_audio(np.atleast_2d(audio)[0], sample_rate, 4000)
    context_length = context_samples(4000, 12_000)
    pressure = 100 * (audio - audio.mean()) / audio.std()
    pressure = pressure[len(audio) // 2 :][: 500 + 2 * context_length]
    start_time = time.process_time()
    estimate = propagate(pressure.astype(np.float32), 4000, 10_000, solver="fdtd")
    cpu_time_s = time.process_time() - start_time
    references = {
        "the spectral solver in float32": propagate(pressure.astype(np.float32), 4000, 10_000),
        "the FDTD in float64": propagate(pressure.astype(float), 4000, 10_000, solver="fdtd"),
        "the input": pressure,
    }
    interior = slice(context_length, -context_length)
    for name, reference in references.items():
        sdr_db = compute_sdr(reference[interior], estimate[interior])
        print(f"the FDTD in float32 against {name}: {sdr_db:.1f} dB")
    # 1,000 examples, each over 10 and 12 km, on two cores.
    hours = cpu_time_s * 1000 * (1 + 1.2) / 2 / 3600
    print(f"{cpu_time_s:.1f} s on one core; the paper's dataset on two: {hours:.1f} h extrapolated")


def measure_scaling() -> None:
    for solver, ping_count in (("fdtd", 2), ("spectral", 200)):
        for distance_m in (100, 1000, 10_000):
            arguments = solver, str(distance_m), str(ping_count)
            output = subprocess.check_output([sys.executable, "-c", TIMING_SCRIPT, *arguments])
            elapsed_s, peak_memory_mb = map(float, output.split())
            print(
                f"{solver}, {ping_count} pings, {distance_m} m:",
                f"{elapsed_s:.3f} s, {peak_memory_mb:.0f} MB",
            )


def plot_harmonics() -> None:
    period, water = 64, BubblyWater(damping=0.05)
    tone = generate_tone(2000, period)
    field = pressure_field(tone, 64_000, 150, water, points=76)
    ranges_m = field.ranges[5::10]
    spectral_pressure = propagate(np.tile(tone, (len(ranges_m), 1)), 64_000, ranges_m, water)
    fdtd_amplitudes = compute_harmonic_amplitudes(field.pressure, period)
    spectral_amplitudes = compute_harmonic_amplitudes(spectral_pressure, period)
    figure = Figure(figsize=(9, 3.3), layout="constrained")
    harmonic_axes, waveform_axes = figure.subplots(1, 2)
    for index in range(5):
        colour, label = f"C{index}", f"{index + 1} kHz"
        harmonic_axes.plot(field.ranges, fdtd_amplitudes[:, index], colour, label=label)
        harmonic_axes.plot(ranges_m, spectral_amplitudes[:, index], colour + "o", markersize=3.5)
    harmonic_axes.set(xlabel="Range (m)", ylabel="Amplitude (Pa)", xlim=(0, 150), ylim=(0, 2100))
    harmonic_axes.set_title("Harmonics: FDTD (lines), spectral (dots)", fontsize=10)
    harmonic_axes.legend(frameon=False, fontsize=8, ncols=2, loc="center left")
    for index, colour in ((0, "0.7"), (25, "0.4"), (75, "0")):
        waveform = field.pressure[index, 31 * period : 33 * period + 1]
        times_ms = np.arange(len(waveform)) / period
        waveform_axes.plot(times_ms, waveform, color=colour, label=f"{field.ranges[index]:.0f} m")
    waveform_axes.set(xlabel="Time after arrival (ms)", ylabel="Pressure (Pa)", xlim=(0, 2))
    waveform_axes.set_title("The wave steepens", fontsize=10)
    waveform_axes.legend(frameon=False, fontsize=8, loc="upper right")
    figure.savefig(FIGURE_PATH, dpi=100)


EXPERIMENTS = {
    "tones": measure_tones,
    "convergence": measure_convergence,
    "broadband": measure_broadband_accuracy,
    "scaling": measure_scaling,
    "figure": plot_harmonics,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "experiments", nargs="*", choices=EXPERIMENTS, help="default: all, or none with --ship"
    )
    parser.add_argument("--ship", type=Path, help="a recording to propagate over 10 km")
    arguments = parser.parse_args()
    for name in arguments.experiments or ([] if arguments.ship else EXPERIMENTS):
        EXPERIMENTS[name]()
    if arguments.ship:
        measure_ship_recording(arguments.ship)


if __name__ == "__main__":
    main()
