"""Time and peak memory of `uwsep separate` on long files and on many short ones. Linux or macOS.

Usage: python experiments/deployment_scale.py [long] [many] [huge] [--methods stems,spatial]

`huge` writes a track larger than 4 GiB and reads it back. It needs 7 GB of free disk space.
"""

import argparse
import shutil
import tempfile
from pathlib import Path

import numpy as np
import soundfile
from reporting import ResourceUsage, measure_command

import uwsep
from uwsep.audio.reading import open_recording
from uwsep.simulation.examples import ExampleGenerator
from uwsep.simulation.scenario import load_scenario

SAMPLE_RATE = 16_000
# Each method's channel count, and the duration of its shorter file in minutes.
METHOD_INPUTS = {
    "stems": (1, 12),
    "spatial": (2, 12),
    "beamform": (2, 12),
    "deep-clustering": (1, 1),
    "auxiva": (2, 1),
    "ilrma": (2, 1),
    "fastica": (2, 1),
}


def generate_mixture(channel_count: int) -> np.ndarray:
    """Return 8 s of `harbour` as `(samples, channels)`, with a different delay for each source."""
    scenario = load_scenario("harbour").model_copy(update={"sample_rate": SAMPLE_RATE})
    [example] = ExampleGenerator(scenario, seed=0).generate_examples([0])
    mixture = [
        sum(np.roll(source, index * channel) for index, source in enumerate(example.sources))
        for channel in range(channel_count)
    ]
    return np.transpose(mixture) / np.abs(mixture).max() / 2


def write_looped_audio(path: Path, audio: np.ndarray, duration_s: float) -> None:
    with soundfile.SoundFile(path, "w", SAMPLE_RATE, audio.shape[1], "PCM_16") as file:
        samples, frame_count = (audio * 32767).astype(np.int16), round(duration_s * SAMPLE_RATE)
        for start in range(0, frame_count, len(audio)):
            file.write(samples[: frame_count - start])


def measure_separation(input_path: Path, *options: str) -> ResourceUsage:
    with tempfile.TemporaryDirectory(dir=input_path.parent) as output_directory:
        return measure_command("separate", input_path, "-o", output_directory, *options)


def measure_long_files(directory: Path, methods: list[str]) -> None:
    print("| Method | Channels | Minutes | Seconds | MiB | Minutes | Seconds | MiB |")
    print("| --- |" + " ---: |" * 7)
    path = directory / "long.wav"
    for method in methods:
        (channel_count, base_minutes), cells = METHOD_INPUTS[method], []
        options = ["--method", method] + ["--n-sources", "2"] * (method != "stems")
        for minutes in (base_minutes, 10 * base_minutes):
            write_looped_audio(path, generate_mixture(channel_count), 60 * minutes)
            elapsed_s, peak_memory_bytes = measure_separation(path, *options)
            cells.append(f"{minutes} | {elapsed_s:.1f} | {peak_memory_bytes / 2**20:.0f}")
        print(f"| `{method}` | {channel_count} | {' | '.join(cells)} |", flush=True)


def measure_many_files(directory: Path) -> None:
    audio = generate_mixture(1)
    write_looped_audio(directory / "single.wav", audio, 5000)
    write_looped_audio(directory / "short.wav", audio, 5)
    (directory / "batch").mkdir()
    for index in range(1000):
        shutil.copy(directory / "short.wav", directory / "batch" / f"{index}.wav")
    single_s, batch_s = (
        measure_separation(directory / name).elapsed_s for name in ("single.wav", "batch")
    )
    print(
        f"One file of 5,000 s: {single_s:.1f} s.",
        f"1,000 files of 5 s: {batch_s:.1f} s, {batch_s / single_s:.2f} times as long.",
    )


def check_rf64_output(directory: Path) -> None:
    """Separate 30 s of 64 channels at 576 kHz, which exceeds 4 GiB as float32."""
    sample_rate, channel_count, duration_s = 576_000, 64, 30
    block = np.random.default_rng(0).integers(-3000, 3000, (sample_rate, channel_count), np.int16)
    input_path, output_path = directory / "huge.wav", directory / "huge" / "residual.wav"
    with soundfile.SoundFile(input_path, "w", sample_rate, channel_count, "PCM_16") as file:
        for _ in range(duration_s):
            file.write(block)
    uwsep.separate_files(input_path, directory, stems="residual", show_progress=False)
    with open_recording(output_path) as recording:
        frame_count = sum(samples.shape[1] for samples in recording.iterate_blocks(1 << 16))
        correlation = np.corrcoef(recording.read(frame_count - sample_rate)[-1], block[:, -1])[0, 1]
    print(
        f"{output_path.stat().st_size / 2**30:.2f} GiB as {soundfile.info(output_path).format}:",
        f"{frame_count:,} of {duration_s * sample_rate:,} frames;",
        f"the last second's correlation with the input is {correlation:.2f}.",
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("experiments", nargs="+", choices=["long", "many", "huge"])
    parser.add_argument("--methods", default=",".join(METHOD_INPUTS))
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        if "long" in arguments.experiments:
            measure_long_files(Path(directory), arguments.methods.split(","))
        if "many" in arguments.experiments:
            measure_many_files(Path(directory))
        if "huge" in arguments.experiments:
            check_rf64_output(Path(directory))


if __name__ == "__main__":
    main()
