"""Time from a verdict's key press until the next event is drawn, with 100,000 events in the table.

Usage: python experiments/review_latency.py [--events 100000] [--verdicts 2000] [--presses 15]

It needs the `test` extra, and Chromium on PATH.
"""

import argparse
import shutil
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
import soundfile
from playwright.sync_api import Browser, sync_playwright

import uwsep
from uwsep.annotations.results import read_results
from uwsep.annotations.verdicts import Verdict, write_verdicts_table
from uwsep.review.server import start_server

SAMPLE_RATE, DURATION_S = 48_000, 240
STEM = "biological"
# Resolves to the milliseconds until the frame after each panel has drawn the next event.
TIME_KEY_PRESS = """async () => {
    const index = document.getElementById("queue-index");
    const previousText = index.textContent, start = performance.now(), times = [];
    document.body.dispatchEvent(new KeyboardEvent("keydown", { key: "a", bubbles: true }));
    for (const canvas of document.querySelectorAll("canvas")) {
        while (index.textContent === previousText || canvas.dataset.state !== "ready") {
            await new Promise(requestAnimationFrame);
        }
        await new Promise(requestAnimationFrame);
        times.push(performance.now() - start);
    }
    return times;
}"""


def create_results(root: Path, event_count: int, verdict_count: int) -> Path:
    """Separate noise, and replace its events with random ones, some of which have verdicts."""
    rng = np.random.default_rng(0)
    soundfile.write(root / "sea.wav", rng.normal(0, 0.05, SAMPLE_RATE * DURATION_S), SAMPLE_RATE)
    batch = uwsep.separate_files(root / "sea.wav", root / "results", stems=STEM, events=True)
    (directory,) = batch.separated.values()
    begin_s, duration_s, low_hz, confidence = rng.uniform(
        [0, 0.1, 50, 0], [DURATION_S - 3, 3, 8000, 1], (event_count, 4)
    ).T
    # All but the 300 highest events are on another channel, so that a view has few boxes.
    channels = np.where(confidence > 1 - 300 / event_count, 1, 2)
    np.savetxt(
        directory / "events.txt",
        np.c_[channels, begin_s, begin_s + duration_s, low_hz, 2 * low_hz, confidence],
        f"%d\t%.3f\t%.3f\t%.1f\t%.1f\t%.6f\t{STEM}",
        header="Channel\tBegin Time (s)\tEnd Time (s)\tLow Freq (Hz)\tHigh Freq (Hz)\t"
        "Confidence\tAnnotation",
        comments="",
    )
    events = read_results(directory).events[:verdict_count]
    verdicts = [Verdict(event.recording, event.box, "rejected", stem=STEM) for event in events]
    write_verdicts_table(directory / "verdicts.txt", verdicts)
    return directory


def measure_cpu_time() -> float:
    """Return the CPU seconds that the server and the browser have used."""
    processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
    return sum(sum(process.cpu_times()[:2]) for process in processes)


def print_latencies(browser: Browser, directory: Path, name: str, press_count: int) -> None:
    """Print the startup time, then the latencies with and without a pause between verdicts."""
    start_s = time.perf_counter()
    with start_server(directory) as url, browser.new_page() as page:
        page.goto(url)
        page.wait_for_selector("#stem canvas[data-state=ready]", timeout=120_000)
        print(f"{name}: the first event after {time.perf_counter() - start_s:.1f} s")
        time.sleep(3)  # lets the page prefetch, as it does while the first event is read
        for pause_s in (1, 0):
            latencies_ms, start_cpu_s = [], measure_cpu_time()
            for _ in range(press_count):
                time.sleep(pause_s)
                latencies_ms.append(page.evaluate(TIME_KEY_PRESS))
            cpu_ms = 1000 * (measure_cpu_time() - start_cpu_s) / press_count
            medians, maxima = np.percentile(latencies_ms, [50, 100], axis=0)
            print(
                f"  a pause of {pause_s} s: mixture {medians[0]:.0f} ms (max {maxima[0]:.0f}), "
                f"both panels {medians[1]:.0f} ms (max {maxima[1]:.0f}), "
                f"CPU {cpu_ms:.0f} ms per event"
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=100_000)
    parser.add_argument("--verdicts", type=int, default=2000)
    parser.add_argument("--presses", type=int, default=15)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as root, sync_playwright() as playwright:
        directory = create_results(Path(root), arguments.events, arguments.verdicts)
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        print_latencies(browser, directory, "Tracks on disk", arguments.presses)
        (directory / f"{STEM}.wav").unlink()
        print_latencies(browser, directory, "Separated on demand", arguments.presses)


if __name__ == "__main__":
    main()
