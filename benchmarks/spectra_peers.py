"""Hybrid millidecade spectra from pbp and pypam, which run under an older Python.

`PeerProcess` starts this script with the interpreter that `UWSEP_PBP_PYTHON` names. The script
answers one request per line, so that no timing includes the peers' imports.
"""

import json
import os
import subprocess
import sys
from datetime import datetime, timedelta

import numpy as np

PYTHON_VARIABLE = "UWSEP_PBP_PYTHON"
PEERS = ("pbp", "pypam")


class PeerProcess(subprocess.Popen):
    """A process that computes the spectra of files named as `NAME_20230304T101500Z.wav`."""

    def __init__(self):
        environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        super().__init__(
            [os.environ[PYTHON_VARIABLE], "-W", "ignore", __file__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=environment | {"OMP_NUM_THREADS": "1", "TQDM_DISABLE": "1"},
        )

    def compute_spectra(self, peer, *paths):
        """Return the band centres in Hz, and each minute's density in dB re full scale² per Hz."""
        print(json.dumps([peer, *map(str, paths)]), file=self.stdin, flush=True)
        with np.load(json.loads(self.stdout.readline())) as arrays:
            return arrays["frequencies_hz"], arrays["levels_db"]


def compute_pbp_spectra(paths):
    """Convert to bands once for all `paths`, as pbp does for a day."""
    import loguru
    import soundfile
    from pbp.hmb_gen.pypam_support import PypamSupport

    loguru.logger.remove()
    support, sample_rate = PypamSupport(loguru.logger), soundfile.info(paths[0]).samplerate
    support.set_parameters(sample_rate)
    minutes = (block for path in paths for block in soundfile.blocks(path, 60 * sample_rate))
    for index, samples in enumerate(minutes):
        support.add_segment(datetime(2023, 3, 4) + timedelta(minutes=index), samples)
    levels_db = support.process_captured_segments().psd_da
    return levels_db.frequency.values, levels_db.values


def compute_pypam_spectra(paths):
    import soundfile
    from pyhydrophone.hydrophone import Hydrophone
    from pypam.acoustic_file import AcuFile

    class UnitHydrophone(Hydrophone):
        def get_name_datetime(self, file_name):
            return datetime(2023, 3, 4)

    sample_rate, levels_db = soundfile.info(paths[0]).samplerate, []
    for path in paths:
        file = AcuFile(path, UnitHydrophone("unit", "unit", 0, 0, 0, 2, ""), p_ref=1)
        spectra = file.hybrid_millidecade_bands(sample_rate, binsize=60, band=[0, sample_rate / 2])
        levels_db.append(spectra.millidecade_bands.values)
    return spectra.frequency_bins.values, np.concatenate(levels_db)


def main():
    responses, sys.stdout = sys.stdout, sys.stderr  # The peers print messages.
    for line in sys.stdin:
        peer, *paths = json.loads(line)
        compute_spectra = compute_pbp_spectra if peer == "pbp" else compute_pypam_spectra
        frequencies_hz, levels_db = compute_spectra(paths)
        path = paths[0]
        np.savez(f"{path}.{os.getpid()}.npz", frequencies_hz=frequencies_hz, levels_db=levels_db)
        print(json.dumps(f"{path}.{os.getpid()}.npz"), file=responses, flush=True)


if __name__ == "__main__":
    main()
