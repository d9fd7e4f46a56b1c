"""Pipes simulated audio into `uwsep separate -`, and prints its memory and speed. Needs Linux."""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from reporting import print_numeric_table

REPORT_COUNT = 6


def generate_minute(rng: np.random.Generator, sample_rate: int) -> bytes:
    """Return noise with a frequency sweep every 10 s, as 16-bit PCM."""
    phase_s = np.arange(10 * sample_rate) / sample_rate
    sweep = np.sin(2 * np.pi * rng.uniform(200, 400) * (1 + phase_s / 2) * phase_s) * (phase_s < 1)
    noise = rng.standard_normal(60 * sample_rate, np.float32)
    return (3000 * np.tile(sweep, 6) + 500 * noise).astype("<i2").tobytes()


def read_usage(process_id: int) -> tuple[float, float]:
    """Return a process's peak resident memory in MiB, and its CPU time in seconds."""
    status = Path(f"/proc/{process_id}/status").read_text()
    fields = Path(f"/proc/{process_id}/stat").read_text().rpartition(")")[2].split()
    cpu_s = (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")
    return int(status.partition("VmHWM:")[2].split()[0]) / 1024, cpu_s


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options go to uwsep.")
    parser.add_argument("--minutes", type=int, default=9)
    parser.add_argument("--sample-rate", type=int, default=48_000)
    arguments, options = parser.parse_known_args()
    options += ["--sample-rate", str(arguments.sample_rate), "--channel-count", "1"]
    options += ["--encoding", "s16le", "--device", "cpu"]
    report_minutes = max(arguments.minutes // REPORT_COUNT, 1)
    rng, rows, previous_cpu_s = np.random.default_rng(0), {}, np.nan
    with (
        tempfile.TemporaryDirectory() as output_directory,
        subprocess.Popen(
            [sys.executable, "-m", "uwsep", "separate", "-", "-o", output_directory, *options],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            env=os.environ | {"OMP_NUM_THREADS": "1"},
        ) as process,
    ):
        assert process.stdin is not None
        for minute in range(1, arguments.minutes + 1):
            process.stdin.write(generate_minute(rng, arguments.sample_rate))
            if minute % report_minutes == 0:
                memory_mib, cpu_s = read_usage(process.pid)
                rows[str(minute)] = [memory_mib, 60 * report_minutes / (cpu_s - previous_cpu_s)]
                previous_cpu_s = cpu_s
    print_numeric_table(["Minutes of audio", "Peak memory (MiB)", "Streams per core"], rows)
    sys.exit(process.returncode)


if __name__ == "__main__":
    main()
