"""Format a saved benchmark run as Markdown tables, and optionally update docs/performance.md.

Usage: python benchmarks/table.py RUN.json [--write]

The run may be partial. Every workload in it is printed; `--write` copies only those in
`DOCUMENTED_WORKLOADS` to the docs.
"""

import argparse
import json
import re
import sys
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from matplotlib.figure import Figure

DOCS_DIRECTORY = Path(__file__).parents[1] / "docs"
INSTRUCTION_SET_NAMES = {"avx512": "AVX-512", "avx2": "AVX2"}
DOCUMENTED_WORKLOADS = (
    "separate, stems, 1 s at 48 kHz",
    "separate, stems, 60 s at 48 kHz",
    "separate, stems, 60 s at 2,000 Hz",
    "separate, stems, 60 s at 8,000 Hz",
    "separate, stems, 60 s at 37,123 Hz",
    "separate, stems, 60 s at 44,100 Hz",
    "separate, stems, 60 s at 48,000 Hz",
    "separate, stems, 60 s at 96,000 Hz",
    "`uwsep separate`, stems, 10 s",
    "separate, spatial, 4 × 60 s",
    "beamform, 3 sources, 4 channels, 60 s",
    "auxiva, 50 iterations, 4 channels, 16 s",
    "ilrma, 50 iterations, 4 channels, 16 s",
    "separate, fastica, 2 × 600 s",
    "deep clustering without the forward pass, 12 s",
    "separate, bubble channel, 2 × 30 s at 4 kHz",
    "`uwsep separate`, auxiva, 2 × 120 s, int16",
    "propagate, fdtd, 8 × 125 ms over 300 m",
    "propagate, fdtd, 8 × 125 ms of white noise over 300 m",
    "propagate, layer, 8 × 125 ms over 30 m",
    "propagate, spectral, 8 × 125 ms over 300 m",
    "echoes, 3 sources on 4 hydrophones, 60 s",
    "simulate bubbly-lines, 1,000 examples",
    "simulate bubbly-ships, 1,000 examples",
    "stft, 4 × 60 s",
    "stft, 6 × 20 s, interleaved, 512 points",
    "istft, 4 × 60 s",
    "k_means, 2,000,000 × 4, 4 clusters, 20 iterations",
    "k_means, 200,000 × 100, 4 clusters, 20 iterations",
    "separate, bubble channel, 2 × 1 s at 4 kHz, uncalibrated",
    "separate, beamform, 2 × 0.05 s",
    "separate, fastica, 2 × 0.005 s",
)


class Timing(NamedTuple):
    """The minimum time over an implementation's rounds, extrapolated to the full workload."""

    time_s: float
    implementation: str


class Comparison(NamedTuple):
    """uwsep's time on a workload, and the baselines' timings from fastest to slowest."""

    time_s: float
    baselines: list[Timing]


def format_duration(time_s):
    scale, unit = (1, "s") if time_s >= 1 else (1e3, "ms") if time_s >= 1e-3 else (1e6, "µs")
    return f"{float(f'{time_s * scale:.3g}'):,g} {unit}"


def format_table(columns, rows):
    """Return a Markdown table. `columns` maps each heading to its alignment marker."""
    return "\n".join(f"| {' | '.join(row)} |" for row in (columns, columns.values(), *rows))


def select_entries(run, key):
    """Return the benchmark entries whose `extra_info` contains `key`."""
    return [entry for entry in run["benchmarks"] if key in entry["extra_info"]]


def read_comparisons(run):
    """Map each workload that uwsep ran, with any variant's suffix, to its `Comparison`."""
    timings_by_workload = defaultdict(list)
    for entry in select_entries(run, "implementation"):
        fraction = entry["extra_info"]["workload_fraction"]
        name = entry["extra_info"]["implementation"] + (" (extrapolated)" if fraction < 1 else "")
        timings_by_workload[entry["group"]].append(Timing(entry["stats"]["min"] / fraction, name))
    comparisons = {}
    for workload, timings in timings_by_workload.items():
        baselines = sorted(
            timing for timing in timings if not timing.implementation.startswith("uwsep")
        )
        for time_s, name in timings:
            if name.startswith("uwsep"):
                comparisons[workload + name.removeprefix("uwsep")] = Comparison(time_s, baselines)
    return comparisons


def describe_machine(run):
    settings = select_entries(run, "implementation")[0]["extra_info"]
    instruction_set, thread_count = settings["instruction_set"], settings["thread_count"]
    return (
        f"Measured on {run['machine_info']['cpu']['brand_raw']} "
        f"({INSTRUCTION_SET_NAMES.get(instruction_set, instruction_set)}), "
        f"with {thread_count} thread{'s' * (thread_count > 1)}."
    )


def format_timings(run, comparisons):
    rows = []
    for workload, (time_s, baselines) in comparisons.items():
        cells = (f"{name}, **{baseline_s / time_s:,.1f}×**" for baseline_s, name in baselines)
        rows.append([workload, format_duration(time_s), "; ".join(cells)])
    columns = {"Workload": "---", "uwsep": "---:", "Baseline, and uwsep's speed-up": "---"}
    return f"{describe_machine(run)}\n\n{format_table(columns, rows)}"


def format_roofline(run):
    """Return the roofline table, or None if the run lacks the kernels or a peak throughput."""
    peak_throughput = {
        resource: amount / entry["stats"]["min"]
        for entry in select_entries(run, "peak_cost")
        for resource, amount in entry["extra_info"]["peak_cost"].items()
    }
    rows = []
    for entry in select_entries(run, "kernel"):
        cost, time_s = entry["extra_info"]["cost"], entry["stats"]["min"]
        if not cost.keys() <= peak_throughput.keys():
            return None
        min_times_s = {resource: cost[resource] / peak_throughput[resource] for resource in cost}
        bound_s, bottleneck = max(
            (min_times_s["flop_count"], "compute"),
            (min_times_s["bytes_read"] + min_times_s["bytes_written"], "memory"),
        )
        kernel = entry["extra_info"]["kernel"]
        rows.append([kernel, bottleneck, format_duration(time_s), f"{bound_s / time_s:.0%}"])
    if not rows:
        return None
    columns = {"Kernel": "---", "Bound by": "---", "Time": "---:", "Fraction of peak": "---:"}
    return (
        f"Peak throughput: {peak_throughput['flop_count'] / 1e9:.0f} GFLOP/s, "
        f"{peak_throughput['bytes_read'] / 1e9:.0f} GB/s read and "
        f"{peak_throughput['bytes_written'] / 1e9:.0f} GB/s written to new memory.\n\n"
        f"{format_table(columns, rows)}"
    )


def plot_speedups(comparisons, path):
    speedups = {
        workload.replace("`", ""): baselines[0].time_s / time_s
        for workload, (time_s, baselines) in comparisons.items()
        if baselines
    }
    figure = Figure((9, 0.8 + 0.22 * len(speedups)), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh(list(speedups), [speedup - 1 for speedup in speedups.values()], left=1)
    axes.bar_label(bars, [f"{value:,.1f}×" for value in speedups.values()], fontsize=8, padding=2)
    axes.use_sticky_edges = False
    axes.set(xscale="log", xlabel="Speed-up over the fastest baseline", ylim=(len(speedups), -1))
    axes.margins(x=0.16)
    axes.tick_params(labelsize=8)
    figure.savefig(path, dpi=100)


def update_docs(run, comparisons):
    """Replace the table and the chart with this run's documented workloads."""
    documented = {
        workload: Comparison(comparisons[workload].time_s, comparisons[workload].baselines[:1])
        for workload in DOCUMENTED_WORKLOADS
        if workload in comparisons
    }
    if not any(comparison.baselines for comparison in documented.values()):
        sys.exit("--write needs a workload from DOCUMENTED_WORKLOADS with a baseline")
    if missing := [workload for workload in DOCUMENTED_WORKLOADS if workload not in documented]:
        print(f"omitted from the docs, since not in the run: {'; '.join(missing)}", file=sys.stderr)
    path = DOCS_DIRECTORY / "performance.md"
    text = re.sub(
        "(?<=<!-- timings -->\n).*?(?=<!-- end -->)",
        lambda _: format_timings(run, documented) + "\n",
        path.read_text(encoding="utf-8"),
        flags=re.DOTALL,
    )
    path.write_text(text, encoding="utf-8")
    plot_speedups(documented, DOCS_DIRECTORY / "images" / "speed.png")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("run", type=Path, help="the output of pytest --benchmark-json")
    parser.add_argument("--write", action="store_true", help="update docs/performance.md")
    arguments = parser.parse_args()
    try:
        run = json.loads(arguments.run.read_bytes())
        comparisons = read_comparisons(run)
    except (OSError, ValueError, KeyError) as error:
        sys.exit(f"cannot read {arguments.run} as the output of pytest --benchmark-json: {error}")
    tables = [format_timings(run, comparisons) if comparisons else None, format_roofline(run)]
    if not any(tables):
        sys.exit(f"{arguments.run} has no uwsep timing, and no kernel with the peak throughputs")
    print(*filter(None, tables), sep="\n\n")
    if arguments.write:
        update_docs(run, comparisons)


if __name__ == "__main__":
    main()
