"""Measure the noise report's agreement with pbp and pypam, and its memory and page at scale.

Usage:
    python experiments/noise_report.py agreement FILE...
    python experiments/noise_report.py scale --days 30 [--minutes 1440] [--no-netcdf]

`agreement` needs the peers' interpreter, as docs/reporting.md describes. `scale` analyses one
minute of noise, and stores it as each file's result, so that only the later stages take time. It
opens the page if Chromium is on PATH.
"""

import argparse
import resource
import shutil
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

import numpy as np
import soundfile
import xarray

import uwsep
from uwsep.audio.reading import read_audio
from uwsep.reporting import day_job, file_job, report, store

_SAMPLE_RATE = 48_000


def measure_agreement(paths: list[Path], directory: Path) -> None:
    """Print the largest difference from each peer, over all bands and minutes of each file."""
    sys.path.insert(0, str(Path(__file__).parents[1] / "benchmarks"))
    from spectra_peers import PEERS, PeerProcess

    with PeerProcess() as process:
        for index, path in enumerate(paths):
            audio, sample_rate = read_audio(path)
            minute_count = audio.shape[1] // (60 * int(sample_rate))
            if minute_count == 0:
                sys.exit(f"{path} is shorter than a minute")
            copy_path = directory / f"{index}_20230304T000000Z.wav"
            samples = audio[0, : minute_count * 60 * int(sample_rate)]
            soundfile.write(copy_path, samples, int(sample_rate), "FLOAT")
            output_directory = directory / str(index)
            uwsep.create_report(copy_path, output_directory, separation=False, show_progress=False)
            dataset = xarray.load_dataset(output_directory / "spectra/20230304.nc")
            actual_db = dataset.psd.to_numpy()[:minute_count]
            for peer in PEERS:
                frequencies_hz, expected_db = process.compute_spectra(peer, copy_path)
                band_count = actual_db.shape[1]
                np.testing.assert_allclose(dataset.frequency, frequencies_hz[:band_count], 1e-6)
                error_db = np.abs(actual_db - expected_db[:minute_count, :band_count])
                error_db = error_db[dataset.effort[:minute_count] == 60]  # no dropouts
                print(f"{path.name}, {len(error_db)} min, {peer}: {error_db.max():.4f} dB at most")


def measure_scale(day_count: int, minute_count: int, directory: Path, *, netcdf: bool) -> None:
    """Print the time and peak memory for `minute_count` minutes a day, and the page's load time."""
    rng = np.random.default_rng(0)
    (recordings := directory / "recordings").mkdir()
    dates = np.datetime64("2023-01-01") + np.arange(day_count)
    first_path, *other_paths = (recordings / f"noise_{date}T00-00-00Z.wav" for date in dates)
    soundfile.write(first_path, rng.normal(0, 0.01, 60 * _SAMPLE_RATE), _SAMPLE_RATE)
    for path in other_paths:
        path.hardlink_to(first_path)
    minutes = np.linspace(0, 1440, minute_count, endpoint=False).astype(int)
    names, first_arrays = ("effort_s", "frame_count", "defects", "density", "fractions"), []

    def run_repeating_job(job: file_job.FileJob, _advance_progress: object) -> None:
        day = int(job.spans[0].start_s // 86_400)
        if not first_arrays:
            file_job.run_file_job(job)
            first_arrays[:] = store.load_arrays(job.get_spectra_path(day), *names)
        arrays = {
            k: np.repeat(v, minute_count, 0) for k, v in zip(names, first_arrays, strict=True)
        }
        arrays["fractions"] *= rng.uniform(0.2, 1, (minute_count, 6, 1)).astype(np.float16)
        arrays["density"] *= rng.standard_gamma(2, arrays["density"].shape, np.float32)
        store.save_arrays(job.get_spectra_path(day), minute=minutes, **arrays)
        result = {"input": {"crc32": 0}, "days": [day], "pulse_count": 0, "events": []}
        store.write_json(job.output_directory / file_job.RESULT_FILE_NAME, result)

    start_s = time.process_time()
    write_netcdf = day_job.write_netcdf if netcdf else lambda path, *_: path.write_text("omitted")
    with (
        mock.patch.object(report, "run_file_job", run_repeating_job),
        mock.patch.object(day_job, "write_netcdf", write_netcdf),
    ):
        page_path = uwsep.create_report(recordings, directory / "report", full_scale_db=170).page
    peak_mib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"{time.process_time() - start_s:.0f} s of CPU, and at most {peak_mib:.0f} MiB")
    if executable_path := shutil.which("chromium"):
        from playwright.sync_api import sync_playwright

        with sync_playwright() as playwright:
            page = playwright.chromium.launch(executable_path=executable_path).new_page()
            start_s = time.perf_counter()
            page.goto(page_path.as_uri())
            page.screenshot()
            load_s = time.perf_counter() - start_s
        print(f"The page has {page_path.stat().st_size / 1e6:.1f} MB, and opens in {load_s:.2f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("agreement").add_argument("paths", type=Path, nargs="+")
    scale_parser = commands.add_parser("scale")
    scale_parser.add_argument("--days", type=int, default=30)
    scale_parser.add_argument("--minutes", type=int, default=1440, help="minutes of effort a day")
    scale_parser.add_argument("--netcdf", action=argparse.BooleanOptionalAction, default=True)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        if arguments.command == "agreement":
            measure_agreement(arguments.paths, Path(name))
        else:
            measure_scale(arguments.days, arguments.minutes, Path(name), netcdf=arguments.netcdf)


if __name__ == "__main__":
    main()
