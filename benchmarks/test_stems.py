"""The shipped model, compared with release 0.1.0 and with other networks with random weights."""

import os
import subprocess
import sys
from functools import partial
from itertools import count

import numpy as np
import pytest
import soundfile
import torch

import uwsep
from uwsep.models.embedding import EmbeddingNetwork, EmbeddingSettings

SAMPLE_RATE = 48_000
RELEASE = "release 0.1.0"
# Separates 60 s for each line of input, so that no timing includes the imports.
SERVER_SCRIPT = """
import sys, numpy as np, uwsep
sample_rate = int(sys.argv[1])
audio = np.random.default_rng(0).standard_normal(60 * sample_rate, np.float32)
for _ in sys.stdin:
    print(uwsep.separate(audio, sample_rate, device="cpu").method, flush=True)
"""


def get_interpreter(implementation):
    """Return the arguments that start Python with `implementation` installed."""
    if implementation == "uwsep":
        return [sys.executable]
    if not (interpreter := os.environ.get("UWSEP_RELEASE_PYTHON")):
        pytest.skip("UWSEP_RELEASE_PYTHON is not set")
    return [interpreter, "-I"]


@pytest.mark.parametrize("implementation", ["uwsep", RELEASE])
@pytest.mark.parametrize("sample_rate", [2000, 8000, 37_123, 44_100, 48_000, 96_000])
def test_stems_by_sample_rate(run_benchmark, sample_rate, implementation):
    command = [*get_interpreter(implementation), "-c", SERVER_SCRIPT, str(sample_rate)]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as server:

        def separate():
            print(file=server.stdin, flush=True)
            assert server.stdout.readline() == "stems\n"

        separate()
        workload = f"separate, stems, 60 s at {sample_rate:,} Hz"
        run_benchmark(workload, implementation, separate, rounds=7)


@pytest.mark.parametrize("implementation", ["uwsep", RELEASE])
def test_stems_command(run_benchmark, tmp_path, implementation):
    audio = np.random.default_rng(0).normal(0, 0.05, 10 * SAMPLE_RATE)
    soundfile.write(tmp_path / "in.wav", audio, SAMPLE_RATE)
    command = [*get_interpreter(implementation), "-m", "uwsep", "separate", tmp_path / "in.wav"]
    directories = (tmp_path / str(index) for index in count())
    run_benchmark(
        "`uwsep separate`, stems, 10 s",
        implementation,
        lambda: subprocess.run(
            [*command, "-o", next(directories)], check=True, capture_output=True
        ),
        rounds=4,
    )


@pytest.mark.parametrize(
    "implementation", ["uwsep", "Chen et al.'s Bi-LSTM", "Asteroid's Conv-TasNet"]
)
@pytest.mark.parametrize("duration_s", [1, 60])
def test_stems(run_benchmark, create_conv_tasnet, duration_s, implementation):
    audio = np.random.default_rng(0).standard_normal(duration_s * SAMPLE_RATE, np.float32)
    time_function = partial(
        run_benchmark, f"separate, stems, {duration_s} s at 48 kHz", implementation
    )
    if implementation == "uwsep":
        time_function(lambda: uwsep.separate(audio, SAMPLE_RATE, device="cpu"))
    elif "Bi-LSTM" in implementation:
        network, excerpt = EmbeddingNetwork(EmbeddingSettings()).eval(), audio[: 8 * SAMPLE_RATE]
        time_function(
            lambda: uwsep.separate(excerpt, SAMPLE_RATE, model=network, n_sources=5, device="cpu"),
            rounds=1,
            workload_fraction=len(excerpt) / len(audio),
        )
    else:
        network = create_conv_tasnet(sample_rate=SAMPLE_RATE)
        excerpt = torch.from_numpy(audio[:SAMPLE_RATE])
        with torch.inference_mode():
            time_function(lambda: network(excerpt), rounds=2, workload_fraction=1 / duration_s)
