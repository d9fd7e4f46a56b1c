"""Markdown tables and command timings, shared by the experiments."""

import os
import subprocess
import sys
import time
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

MAX_RSS_UNIT_BYTES = 1 if sys.platform == "darwin" else 1024


class ResourceUsage(NamedTuple):
    elapsed_s: float
    peak_memory_bytes: int


def measure_command(*arguments: object) -> ResourceUsage:
    """Run `uwsep ARGUMENTS` in a new process, on Linux or macOS. Exit if it fails."""
    command_line = [sys.executable, "-m", "uwsep", *map(str, arguments)]
    start_time = time.perf_counter()
    process = subprocess.Popen(command_line, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        sys.exit(f"`{' '.join(command_line)}` failed with exit code {process.returncode}")
    return ResourceUsage(time.perf_counter() - start_time, usage.ru_maxrss * MAX_RSS_UNIT_BYTES)


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    print(f"\n## {title}\n")
    for row in (header, ["---"] * len(header), *rows):
        print("|", " | ".join(row), "|", flush=True)


def print_numeric_table(
    header: Sequence[str], rows: Mapping[str, Iterable[float]], decimal_count: int = 1
) -> None:
    """Print one labelled row for each key of `rows`. NaN becomes an empty cell."""
    print(f"\n| {' | '.join(header)} |\n| --- |{' ---: |' * (len(header) - 1)}")
    for label, row in rows.items():
        cells = ("" if np.isnan(value) else f"{value:.{decimal_count}f}" for value in row)
        print(f"| {label} | {' | '.join(cells)} |")
