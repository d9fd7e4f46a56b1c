"""Sizes, dtypes and layouts that the kernels are not tuned for, against the closest baselines."""

import subprocess
import sys
from functools import lru_cache, partial
from typing import NamedTuple

import fast_bss_eval
import implementations
import numpy as np
import pytest
import soundfile
import torch
from pyroomacoustics import bss

import uwsep

SAMPLE_RATE = 8000


class AudioSpec(NamedTuple):
    """The shape, dtype and memory layout of an input."""

    channel_count: int
    duration_s: float
    dtype: str = "float32"
    is_interleaved: bool = False

    def __str__(self):
        dtype = "" if self.dtype == "float32" else f", {self.dtype}"
        layout = ", interleaved" if self.is_interleaved else ""
        return f"{self.channel_count} × {self.duration_s:,g} s{dtype}{layout}"

    @property
    def rounds(self):
        """The number of timing rounds, or None to let pytest-benchmark calibrate it."""
        return 3 if self.channel_count * self.duration_s > 1 else None


@lru_cache(maxsize=1)
def generate_audio(spec):
    """Return three intermittent sources, with a gain and a delay per channel, plus noise."""
    rng, sample_count = np.random.default_rng(0), round(spec.duration_s * SAMPLE_RATE)
    period = min(sample_count, 30 * SAMPLE_RATE)
    is_active = np.repeat(rng.random((3, period // 800 + 1)) < 0.4, 800, axis=1)[:, :period]
    sources = rng.standard_normal((3, period), np.float32) * is_active
    mixture = 0.05 * rng.standard_normal((spec.channel_count, period), np.float32)
    for channel in mixture:
        channel += sum(rng.uniform(0.2, 1) * np.roll(source, rng.integers(3)) for source in sources)
    mixture = (mixture * (2000 if spec.dtype == "int16" else 0.06)).astype(spec.dtype)
    mixture = np.tile(mixture, -(-sample_count // period))[:, :sample_count]
    return np.array(mixture, order="F" if spec.is_interleaved else "C")


SHORTEST_MONO, LONGEST_MONO = AudioSpec(1, 0.005), AudioSpec(1, 3600)
MONO_TRANSFORM_CASES = [
    (SHORTEST_MONO, 64),
    (SHORTEST_MONO, 2048),
    (LONGEST_MONO, 2048),
    (AudioSpec(1, 1), 1411),
    (AudioSpec(1, 10), 65_536),
]
MULTICHANNEL_TRANSFORM_CASES = [
    (AudioSpec(2, 300), 64),
    (AudioSpec(2, 300), 1411),
    (AudioSpec(2, 300), 65_536),
    (AudioSpec(2, 300, "float64"), 2048),
    (AudioSpec(64, 0.05), 256),
    (AudioSpec(64, 10), 2048),
]
TRANSFORM_CASES = MONO_TRANSFORM_CASES + MULTICHANNEL_TRANSFORM_CASES
INTERLEAVED_CASES = [
    (AudioSpec(2, 300, "int16", is_interleaved=True), 2048),
    (AudioSpec(64, 10, "float32", is_interleaved=True), 2048),
    (AudioSpec(64, 10, "int16", is_interleaved=True), 2048),
]
ARRAY_SPECS = [
    AudioSpec(2, 0.005),
    AudioSpec(2, 60, "float64"),
    AudioSpec(4, 60, "int16", is_interleaved=True),
    AudioSpec(64, 5),
]


@pytest.mark.parametrize("implementation", ["uwsep", "torch", "NumPy reference"])
@pytest.mark.parametrize(("spec", "n_fft"), TRANSFORM_CASES + INTERLEAVED_CASES, ids=str)
def test_stft(run_benchmark, spec, n_fft, implementation):
    function = implementations.create_stft_functions(generate_audio(spec), n_fft)[implementation]
    run_benchmark(f"stft, {spec}, {n_fft:,} points", implementation, function, rounds=spec.rounds)


@pytest.mark.parametrize("implementation", ["uwsep", "torch", "NumPy reference"])
@pytest.mark.parametrize(("spec", "n_fft"), TRANSFORM_CASES, ids=str)
def test_istft(run_benchmark, spec, n_fft, implementation):
    function = implementations.create_istft_functions(generate_audio(spec), n_fft)[implementation]
    run_benchmark(f"istft, {spec}, {n_fft:,} points", implementation, function, rounds=spec.rounds)


@pytest.mark.parametrize("implementation", ["uwsep", "NumPy reference"])
@pytest.mark.parametrize(
    ("spec", "n_fft"),
    [(AudioSpec(2, 0.005), 64), (AudioSpec(2, 10), 65_536), *MULTICHANNEL_TRANSFORM_CASES],
    ids=str,
)
def test_spatial_features(run_benchmark, spec, n_fft, implementation):
    function = implementations.create_feature_functions(generate_audio(spec), n_fft)[implementation]
    workload = f"spatial_features, {spec}, {n_fft:,} points"
    run_benchmark(workload, implementation, function, rounds=spec.rounds)


@pytest.mark.parametrize("implementation", ["uwsep", "scikit-learn"])
@pytest.mark.parametrize(
    ("point_count", "dimension_count", "n_clusters", "dtype"),
    [
        (100, 2, 2, "float64"),
        (1_000_000, 1, 2, "float32"),
        (500_000, 4, 40, "float32"),
        (200_000, 20, 2, "float64"),
        (200_000, 20, 40, "float64"),
        (50_000, 128, 2, "float32"),
        (50_000, 128, 40, "float32"),
        (50_000, 128, 40, "float64"),
    ],
)
def test_k_means(run_benchmark, point_count, dimension_count, n_clusters, dtype, implementation):
    points = np.random.default_rng(0).standard_normal((point_count, dimension_count), dtype)
    n_iter = 10 if point_count > 100 and dimension_count > 1 else 2
    functions = implementations.create_k_means_functions(
        points, n_clusters, n_iter, include_seeding=True
    )
    shape = f"{point_count:,} × {dimension_count}"
    run_benchmark(
        f"k_means, {shape}, {dtype}, {n_clusters} clusters, with seeding",
        implementation,
        functions[implementation],
        rounds=3 if point_count > 100 else None,
    )


@pytest.mark.parametrize("implementation", ["uwsep", "NumPy and scikit-learn on our thread pool"])
@pytest.mark.parametrize(
    ("spec", "n_sources"),
    [*((spec, 2) for spec in [*ARRAY_SPECS, AudioSpec(2, 3600)]), (AudioSpec(4, 60), 40)],
    ids=str,
)
def test_spatial(run_benchmark, monkeypatch, spec, n_sources, implementation):
    if implementation != "uwsep":
        implementations.patch_spatial_kernels(monkeypatch)
    audio = generate_audio(spec)
    function = partial(uwsep.separate, audio, SAMPLE_RATE, method="spatial", n_sources=n_sources)
    workload = f"separate, spatial, {spec}, {n_sources} sources"
    run_benchmark(workload, implementation, function, rounds=spec.rounds)


@pytest.mark.parametrize("implementation", ["uwsep", "NumPy reference"])
@pytest.mark.parametrize(
    ("spec", "n_fft"), list(zip(ARRAY_SPECS, [16, 1411, 512, 64], strict=True)), ids=str
)
@pytest.mark.parametrize("method", ["auxiva", "ilrma"])
def test_demixing(run_benchmark, method, spec, n_fft, implementation):
    functions = implementations.create_demixing_functions(
        method, generate_audio(spec), SAMPLE_RATE, n_sources=2, n_iter=10, n_fft=n_fft
    )
    workload = f"separate, {method}, {spec}, {n_fft:,} points"
    run_benchmark(workload, implementation, functions[implementation], rounds=spec.rounds)


@pytest.mark.filterwarnings("ignore:audio")
@pytest.mark.parametrize("implementation", ["uwsep", "pyroomacoustics FastMNMF2"])
@pytest.mark.parametrize("spec", [AudioSpec(2, 0.05), *ARRAY_SPECS[1:]], ids=str)
def test_beamform(run_benchmark, spec, implementation):
    audio, workload = generate_audio(spec), f"separate, beamform, {spec}"
    if implementation == "uwsep":
        function = partial(uwsep.separate, audio, SAMPLE_RATE, method="beamform", n_sources=2)
        run_benchmark(workload, implementation, function, rounds=spec.rounds)
        return
    n_iter, n_fft = (30, 16) if spec.duration_s < 1 else (3, 256)
    excerpt = audio[:, : 32 * SAMPLE_RATE // spec.channel_count]

    def run_baseline():
        return uwsep.istft(bss.fastmnmf2(uwsep.stft(excerpt, n_fft).T, 2, n_iter).T)

    fraction = n_iter / 30 * excerpt.size / audio.size
    run_benchmark(workload, implementation, run_baseline, rounds=2, workload_fraction=fraction)


@pytest.mark.parametrize("implementation", ["uwsep", "Asteroid's Conv-TasNet"])
@pytest.mark.parametrize(
    "spec",
    [SHORTEST_MONO, AudioSpec(1, 600, "float64"), AudioSpec(64, 10, "int16", is_interleaved=True)],
    ids=str,
)
def test_stems(run_benchmark, create_conv_tasnet, spec, implementation):
    audio, workload = generate_audio(spec), f"separate, stems, {spec}"
    if implementation == "uwsep":
        function = partial(uwsep.separate, audio, SAMPLE_RATE, device="cpu")
        run_benchmark(workload, implementation, function, rounds=spec.rounds)
        return
    excerpt = implementations.convert_to_float(audio[0, : 4 * SAMPLE_RATE])
    function = partial(create_conv_tasnet(), torch.tensor(excerpt, dtype=torch.float32))
    fraction = len(excerpt) / audio.size
    with torch.inference_mode():
        run_benchmark(workload, implementation, function, rounds=2, workload_fraction=fraction)


@pytest.mark.filterwarnings("ignore:FastICA did not converge")
@pytest.mark.parametrize("implementation", ["uwsep", "scikit-learn"])
@pytest.mark.parametrize("spec", [*ARRAY_SPECS, AudioSpec(2, 600)], ids=str)
def test_fastica(run_benchmark, spec, implementation):
    functions = implementations.create_fastica_functions(generate_audio(spec), SAMPLE_RATE, 2)
    workload = f"separate, fastica, {spec}"
    run_benchmark(workload, implementation, functions[implementation], rounds=spec.rounds)


def compute_baseline_metrics(references, estimates, convert_array):
    """Match the tracks and compute SI-SDR with fast_bss_eval, and five more metrics with NumPy."""
    references, estimates = (tracks.astype(float, copy=False) for tracks in (references, estimates))
    si_sdr, permutation = fast_bss_eval.si_sdr(
        convert_array(references), convert_array(estimates), return_perm=True
    )
    estimates, sample_count = estimates[np.asarray(permutation)], references.shape[1]
    error, inner_product = estimates - references, np.vecdot(references, estimates)
    energy = np.vecdot(references, references)
    mse = np.vecdot(error, error) / sample_count
    rho = inner_product / np.abs(references * estimates).sum(axis=1)
    similarity = abs(inner_product) / np.sqrt(energy * np.vecdot(estimates, estimates))
    references, estimates = (
        tracks - tracks.mean(axis=1, keepdims=True) for tracks in (references, estimates)
    )
    norm_product = np.sqrt(np.vecdot(references, references) * np.vecdot(estimates, estimates))
    pearson = np.vecdot(references, estimates) / norm_product
    return si_sdr, similarity, 10 * np.log10(energy / sample_count / mse), mse, rho, pearson


EVALUATORS = {
    "uwsep": uwsep.evaluate,
    "fast_bss_eval and NumPy": partial(compute_baseline_metrics, convert_array=np.asarray),
    "fast_bss_eval on torch, and NumPy": partial(
        compute_baseline_metrics, convert_array=torch.from_numpy
    ),
}


@pytest.mark.parametrize("implementation", EVALUATORS)
@pytest.mark.parametrize(
    "spec", [AudioSpec(2, 0.005, "float64"), LONGEST_MONO, AudioSpec(40, 10, "float64")], ids=str
)
def test_evaluate(run_benchmark, spec, implementation):
    references = generate_audio(spec)
    # An exact multiple of its reference has an infinite SI-SDR, on which fast_bss_eval fails.
    estimates = references[::-1] + 0.1 * np.roll(references, 1, axis=-1)
    function = partial(EVALUATORS[implementation], references, estimates)
    run_benchmark(f"evaluate, six metrics, {spec}", implementation, function, rounds=spec.rounds)


BASELINE_SCRIPT = """
import sys, pyroomacoustics, soundfile
from scipy import signal
audio, sample_rate = soundfile.read(sys.argv[1], dtype="float32")
spectrum = signal.stft(audio.T, nperseg=512, noverlap=384)[2]
tracks = signal.istft(pyroomacoustics.bss.auxiva(spectrum.T, n_iter=10).T, noverlap=384)[1]
for index, track in enumerate(tracks):
    soundfile.write(f"{sys.argv[2]}-{index}.wav", track, sample_rate, "FLOAT")
"""


@pytest.mark.parametrize("implementation", ["uwsep", "a pyroomacoustics script"])
@pytest.mark.parametrize("spec", [AudioSpec(2, 1, "int16"), AudioSpec(2, 120, "int16")], ids=str)
def test_separate_command(run_benchmark, tmp_path, spec, implementation):
    input_path = tmp_path / "mixture.wav"
    soundfile.write(input_path, generate_audio(spec).T, SAMPLE_RATE)
    if implementation == "uwsep":
        options = "--method=auxiva", "--n-sources=2", "--n-iter=10"
        command_line = [sys.executable, "-m", "uwsep", "separate", input_path, *options, "-o"]
    else:
        command_line = [sys.executable, "-c", BASELINE_SCRIPT, input_path]
    output_paths = (tmp_path / name for name in "ab")

    def run_command():
        subprocess.run([*command_line, next(output_paths)], check=True, capture_output=True)

    run_benchmark(f"`uwsep separate`, auxiva, {spec}", implementation, run_command, rounds=2)
