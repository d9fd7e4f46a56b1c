"""Generating datasets, multipath mixing, and reading examples."""

import itertools

import numpy as np
import pyroomacoustics
import pytest
import soundfile

import uwsep
from uwsep.channel import mixing

SAMPLE_RATE, WATER_DEPTH_M, MAX_REFLECTIONS = 16_000, 60, 4
POSITIONS_M = np.array([[0.0, 0, 0], [1, 0, 0], [0, 1, 0], [0, 0, 1]])
BEARINGS_DEG, RANGES_M = np.array([10, 130, 250]), np.array([90, 150, 300])
SOURCE_DEPTHS_M = [5, 20, 40]


@pytest.mark.parametrize(
    ("scenario", "example_count"),
    [
        ("bubbly-lines", 10),
        ("bubbly-lines", 1000),
        ("bubbly-ships", 1000),
        ("bubbly-wake", 4),
        ("random-water", 64),
    ],
)
def test_simulate(run_benchmark, tmp_path, scenario, example_count):
    output_directories = (tmp_path / str(index) for index in itertools.count())

    def generate_dataset():
        return uwsep.simulate(scenario, next(output_directories), count=example_count)

    workload = f"simulate {scenario}, {example_count:,} examples"
    assert len(run_benchmark(workload, "uwsep", generate_dataset, rounds=2)) == example_count


def mix_with_uwsep(sources):
    response = mixing.compute_echo_paths(
        POSITIONS_M,
        BEARINGS_DEG,
        RANGES_M,
        SOURCE_DEPTHS_M,
        array_depth=30,
        water_depth=WATER_DEPTH_M,
        bottom_reflection=0.5,
        max_reflections=MAX_REFLECTIONS,
    )
    return mixing.mix_paths(sources, response, SAMPLE_RATE)


def mix_with_pyroomacoustics(sources):
    """Simulate the same geometry as a room with fully absorbing side walls."""
    walls = dict.fromkeys(["east", "west", "north", "south"], 1.0) | {"floor": 0.75, "ceiling": 0.0}
    materials = pyroomacoustics.make_materials(**walls)
    room = pyroomacoustics.ShoeBox(
        [620, 620, WATER_DEPTH_M], SAMPLE_RATE, max_order=MAX_REFLECTIONS, materials=materials
    )
    room.set_sound_speed(1500)
    room.add_microphone_array(np.add(POSITIONS_M, [310, 310, 30]).T)
    for signal, angle, range_m, depth_m in zip(
        sources, np.radians(BEARINGS_DEG), RANGES_M, SOURCE_DEPTHS_M, strict=True
    ):
        x, y = 310 + range_m * np.sin(angle), 310 + range_m * np.cos(angle)
        room.add_source([x, y, WATER_DEPTH_M - depth_m], signal=signal)
    room.simulate()
    return room.mic_array.signals


@pytest.mark.parametrize("duration_s", [1, 60])
@pytest.mark.parametrize(
    ("implementation", "mix_sources"),
    [("uwsep", mix_with_uwsep), ("pyroomacoustics", mix_with_pyroomacoustics)],
)
def test_multipath_mixing(run_benchmark, implementation, mix_sources, duration_s):
    sources = np.random.default_rng(0).standard_normal((3, duration_s * SAMPLE_RATE), np.float32)
    workload = f"echoes, 3 sources on 4 hydrophones, {duration_s} s"
    mixture = run_benchmark(workload, implementation, lambda: mix_sources(sources), rounds=5)
    assert len(mixture) == len(POSITIONS_M)


@pytest.mark.parametrize(("sample_count", "example_count"), [(500, 500), (64_000, 50)])
@pytest.mark.parametrize("implementation", ["uwsep", "soundfile, from WAV files"])
def test_dataset_reading(run_benchmark, tmp_path, implementation, sample_count, example_count):
    sources = [{"kind": "lines"}] * 2
    scenario = {"sample_rate": SAMPLE_RATE, "samples": sample_count, "sources": sources}
    dataset = uwsep.simulate(scenario, tmp_path / "data", count=example_count)
    dataset.export_wav(tmp_path / "wav")
    wav_paths = [sorted(directory.glob("*.wav")) for directory in tmp_path.glob("wav/*/*")]

    def read_examples():
        if implementation == "uwsep":
            return sum(len(example) for example in dataset)
        return sum(
            len([soundfile.read(path, dtype="float32") for path in paths]) for paths in wav_paths
        )

    workload = f"read {example_count} examples of {sample_count:,} samples"
    assert run_benchmark(workload, implementation, read_examples, rounds=5) == 3 * example_count
