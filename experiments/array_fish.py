"""Compare `beamform`'s delays for a real fish with the cross-correlation of each of its calls.

Usage: python experiments/array_fish.py DIRECTORY

DIRECTORY contains the six recordings and hydrophones.csv of Mouy et al.
"""

import sys
from pathlib import Path

import numpy as np
from scipy import signal

import uwsep
from uwsep.audio.reading import open_recording


def main(directory: Path) -> None:
    paths = sorted(directory.glob("*.flac"))
    with open_recording(paths) as recording:
        sample_rate, audio = recording.sample_rate, recording.read()
    band_pass = signal.butter(4, [200, 1000], "bandpass", fs=sample_rate, output="sos")
    audio = signal.sosfiltfilt(band_pass, audio)
    half_length, envelope = round(0.04 * sample_rate), abs(audio[0])
    call_indices, _ = signal.find_peaks(envelope, 0.25 * envelope.max(), distance=3 * half_length)
    calls = [audio[:, index - half_length : index + half_length] for index in call_indices]
    lags = [[signal.correlate(channel, call[0]).argmax() for channel in call[1:]] for call in calls]
    expected_delays_s = (np.array(lags) - (2 * half_length - 1)) / sample_rate
    print(f"{len(calls)} calls, with delays of up to {1e6 * abs(expected_delays_s).max():.0f} µs")

    for label, positions in (("with", directory / "hydrophones.csv"), ("without", None)):
        separation = uwsep.separate(paths, method="beamform", positions=positions)
        trajectory = separation.details["delay_track"]
        time_offsets_s = np.array(trajectory["times"]) - call_indices[:, None] / sample_rate
        delays_s = [trajectory["delays"][0][index] for index in abs(time_offsets_s).argmin(axis=1)]
        errors_us = [
            1e6 * abs(actual[1:] - expected)
            for actual, expected in zip(delays_s, expected_delays_s, strict=True)
            if actual
        ]
        print(
            f"{label} positions: {len(separation)} source, tracked at {len(errors_us)} calls; "
            f"median difference {np.median(errors_us):.0f} µs, maximum {np.max(errors_us):.0f} µs"
        )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
