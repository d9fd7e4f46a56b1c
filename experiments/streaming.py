"""Measures a stream's latency, its agreement with the whole file, and the streams per core."""

import argparse
import itertools
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from reporting import print_numeric_table

import uwsep
from uwsep.audio.reading import open_recording
from uwsep.audio.resampling import resample_audio
from uwsep.datasets.corpus import list_clips

SAMPLE_RATE, DURATION_S = 48_000, 20
INPUT_BLOCK_LENGTH = 480
SHIFT_S = 4
WARM_UP_S = 8  # Earlier blocks have less past context, so they cost less than in a long stream.


class StreamMeasurement(NamedTuple):
    sources: np.ndarray
    max_delay_s: float
    timed_audio_s: float
    cpu_s: float


def iterate_excerpts(directory: Path, split: str) -> Iterator[np.ndarray]:
    """Yield the start of each recording that is long enough, alternating between the classes."""
    clips_by_class = defaultdict(list)
    for clip in {clip.recording: clip for clip in list_clips(directory, split)}.values():
        with open_recording(clip.path) as recording:
            if recording.frame_count >= DURATION_S * recording.sample_rate:
                clips_by_class[clip.category].append(clip)
    for clip in filter(None, itertools.chain(*itertools.zip_longest(*clips_by_class.values()))):
        with open_recording(clip.path) as recording:
            samples = recording.read(0, round(DURATION_S * recording.sample_rate))[0]
        yield resample_audio(samples, recording.sample_rate, SAMPLE_RATE)[
            : DURATION_S * SAMPLE_RATE
        ]


def measure_stream(audio: np.ndarray, model: str, latency_s: float) -> StreamMeasurement:
    """Stream `audio`, and time the chunks between the warm-up and the last one."""
    read_count = yielded_count = max_delay = timed_count = 0

    def iterate_blocks() -> Iterator[np.ndarray]:
        nonlocal read_count
        while read_count < len(audio):
            read_count += INPUT_BLOCK_LENGTH
            yield audio[read_count - INPUT_BLOCK_LENGTH : read_count]

    chunks = uwsep.separate_stream(
        iterate_blocks(), SAMPLE_RATE, latency=latency_s, model=model, device="cpu"
    )
    sources, cpu_s, start_time = [], 0.0, time.process_time()
    for chunk in chunks:
        if yielded_count >= WARM_UP_S * SAMPLE_RATE and read_count < len(audio):
            cpu_s += time.process_time() - start_time
            timed_count += chunk.sources.shape[-1]
        max_delay = max(max_delay, read_count - yielded_count)
        yielded_count += chunk.sources.shape[-1]
        sources.append(chunk.sources)
        start_time = time.process_time()
    return StreamMeasurement(
        np.hstack(sources), max_delay / SAMPLE_RATE, timed_count / SAMPLE_RATE, cpu_s
    )


def measure_independent_blocks(audio: np.ndarray, model: str) -> StreamMeasurement:
    """Call `separate` on each second of `audio`."""
    start_time = time.process_time()
    sources = [
        uwsep.separate(block, SAMPLE_RATE, model=model, device="cpu").sources
        for block in np.array_split(audio, DURATION_S)
    ]
    return StreamMeasurement(np.hstack(sources), 1, DURATION_S, time.process_time() - start_time)


def measure_whole_recording(audio: np.ndarray, model: str) -> StreamMeasurement:
    sources = uwsep.separate(audio, SAMPLE_RATE, model=model, device="cpu").sources
    return StreamMeasurement(sources, np.nan, 0, 0)


def summarise_measurements(
    measurements: list[StreamMeasurement], references: list[np.ndarray]
) -> list[float]:
    sources, delays_s, audio_s, cpu_s = zip(*measurements, strict=True)
    agreements_db = [
        10 * np.log10(np.sum(expected**2) / np.sum((actual - expected) ** 2))
        for actual, expected in zip(sources, references, strict=True)
    ]
    stream_count = sum(audio_s) / sum(cpu_s) if sum(cpu_s) else np.nan
    return [max(delays_s), np.median(agreements_db), min(agreements_db), stream_count]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recordings", type=Path, help="a directory with a subdirectory per stem")
    parser.add_argument("--split", default="test")
    parser.add_argument("--model", default="stems")
    parser.add_argument("--count", type=int, default=6, help="the number of recordings")
    parser.add_argument("--latencies", type=float, nargs="+", default=[5, 2, 1])
    arguments = parser.parse_args()

    torch.set_num_threads(1)
    model, all_excerpts = arguments.model, iterate_excerpts(arguments.recordings, arguments.split)
    if not (excerpts := list(itertools.islice(all_excerpts, arguments.count))):
        parser.error(f"the {arguments.split} split has no recording of {DURATION_S} s")
    with uwsep.limit_threads(1):
        references = [measure_whole_recording(audio, model).sources for audio in excerpts]
        rows = {
            f"`latency={latency_s:g}`": summarise_measurements(
                [measure_stream(audio, model, latency_s) for audio in excerpts], references
            )
            for latency_s in arguments.latencies
        }
        rows["`separate` on each second"] = summarise_measurements(
            [measure_independent_blocks(audio, model) for audio in excerpts], references
        )
        # A file's result also depends on where its blocks start, which limits any agreement.
        shift = SHIFT_S * SAMPLE_RATE
        rows[f"`separate`, from {SHIFT_S} s later"] = summarise_measurements(
            [measure_whole_recording(audio[shift:], model) for audio in excerpts],
            [sources[:, shift:] for sources in references],
        )
    header = ["Longest delay (s)", "Median agreement (dB)", "Worst (dB)", "Streams per core"]
    print_numeric_table([f"{len(excerpts)} recordings", *header], rows)


if __name__ == "__main__":
    main()
