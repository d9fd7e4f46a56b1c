"""A stateful test of the rule that a batch loses nothing that was edited or can't be recreated."""

import errno
import hashlib
import itertools
import os
import shutil
import sys
import tempfile
import warnings
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

import uwsep
from uwsep.separation.files import FailedFilesWarning
from uwsep.separation.separator import BlockResult, Separator, TrackLayout
from uwsep.separation.table import METHODS

SAMPLE_RATE, FRAME_COUNT = 8000, 36_000  # Each file exceeds the 128 KiB that its ends cover.
METHOD_GAINS = {"half": 0.5, "quarter": 0.25}
REQUESTS = st.fixed_dictionaries(
    {"method": st.sampled_from(list(METHOD_GAINS)), "scale": st.sampled_from([1.0, 0.5])}
).flatmap(
    lambda options: st.sampled_from(
        [
            options,
            options | {"levels": True},
            options | {"stems": "part", "format": "flac"},
            options | {"tables_only": True, "levels": True, "interval": 2.0},
        ]
    )
)
OUTPUT_NAMES = ("part.wav", "residual.wav", "part.flac", "levels.csv")


def create_method(gain):
    def create_separator(_, *, scale):
        return Separator(
            names=("part",),
            separate_block=lambda samples, _: BlockResult(gain * scale * samples),
            sample_rate=SAMPLE_RATE,
            block_length=FRAME_COUNT,
            context_length=0,
        )

    return SimpleNamespace(
        DEFAULT_MODEL=None,
        get_track_layout=lambda options, channel_count: TrackLayout(("part",)),
        create_separator=create_separator,
    )


def generate_audio(recording_index):
    """Return one of several recordings that have equal lengths, and differ only in the middle."""
    audio = np.random.default_rng(0).uniform(-0.5, 0.5, FRAME_COUNT).astype(np.float32)
    audio[17_000:19_000] *= 1 / (1 + recording_index)
    return audio


def hash_file(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


class BatchStateMachine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.root = Path(tempfile.mkdtemp())
        self.input_path, self.output_root = self.root / "0001.WAV", self.root / "out"
        self.monkeypatch = pytest.MonkeyPatch()
        for name, gain in METHOD_GAINS.items():
            module_name = f"uwsep.separation.methods.{name}"
            self.monkeypatch.setitem(sys.modules, module_name, create_method(gain))
            self.monkeypatch.setitem(METHODS, name, name)
        self.user_hashes = set()
        # The hash of each protected output, with its recording's index, method and file name.
        self.output_hashes = {}
        self.directories = {}
        self.edit_counter = itertools.count()

    def teardown(self):
        self.monkeypatch.undo()
        shutil.rmtree(self.root)

    def run_batch(self, request):
        # Only an output that this run recreates, by the same method, may be overwritten.
        tracks = [] if request.get("tables_only") else ["part.wav", "residual.wav"]
        names = ["part.flac"] if "stems" in request else tracks
        for name in names + ["levels.csv"] * request.get("levels", False):
            self.replaceable_keys.add((self.recording_index, request["method"], name))
        with warnings.catch_warnings(action="ignore", category=FailedFilesWarning):
            return uwsep.separate_files(
                self.input_path, self.output_root, show_progress=False, **request
            )

    @initialize(request=REQUESTS)
    def separate_first_recording(self, request):
        self.replaceable_keys = set()
        self.replace_input(0, preserves_time=False)
        self.separate(request)

    @rule(recording_index=st.integers(0, 2), preserves_time=st.booleans())
    def replace_input(self, recording_index, preserves_time):
        """Write another recording, or the same one again, at the input's path."""
        status = self.input_path.stat() if preserves_time else None
        audio = generate_audio(recording_index)
        # The WAV header has a timestamp, whereas the AU header is constant.
        soundfile.write(self.input_path, audio, SAMPLE_RATE, "FLOAT", format="AU")
        if status:
            os.utime(self.input_path, ns=(status.st_atime_ns, status.st_mtime_ns))
        self.recording_index = recording_index

    @rule(request=REQUESTS)
    def separate(self, request):
        batch = self.run_batch(request)
        assert not batch.failed
        [directory] = (batch.separated | batch.skipped).values()
        assert self.directories.setdefault(self.recording_index, directory) == directory
        assert len(set(self.directories.values())) == len(self.directories)
        gain = METHOD_GAINS[request["method"]] * request["scale"]
        expected = gain * generate_audio(self.recording_index)
        if not request.get("tables_only"):
            actual, _ = soundfile.read(directory / f"part.{request.get('format', 'wav')}")
            np.testing.assert_allclose(actual, expected, atol=2**-23)
        assert (directory / "levels.csv").exists() or not request.get("levels")
        assert self.run_batch(request).skipped
        self.check_nothing_is_lost()
        for path in (directory / name for name in OUTPUT_NAMES):
            if batch.separated and path.exists() and hash_file(path) not in self.user_hashes:
                key = self.recording_index, request["method"], path.name
                self.output_hashes[hash_file(path)] = key

    @rule(
        request=REQUESTS,
        call_index=st.integers(0, 14),
        error=st.sampled_from([OSError(errno.ENOSPC, "full"), KeyboardInterrupt()]),
    )
    def separate_with_failure(self, request, call_index, error):
        """Fail every flush and rename, from the call `call_index` on."""
        call_counter = itertools.count()

        def inject_failure(function):
            def call_or_raise(*arguments):
                if next(call_counter) >= call_index:
                    raise error
                return function(*arguments)

            return call_or_raise

        with pytest.MonkeyPatch.context() as monkeypatch, suppress(type(error)):
            for name in ("fsync", "replace", "rename"):
                monkeypatch.setattr(os, name, inject_failure(getattr(os, name)))
            self.run_batch(request)

    @rule(name=st.sampled_from([*OUTPUT_NAMES, "verdicts.txt"]), data=st.data())
    def edit_or_create_file(self, name, data):
        """Overwrite bytes in the middle of a file without changing its size, or create the file."""
        path = data.draw(st.sampled_from(list(self.directories.values()))) / name
        content = bytearray(b" " * 64)
        if path.exists():
            content = bytearray(path.read_bytes())
            self.user_hashes.discard(hash_file(path))
            self.output_hashes.pop(hash_file(path), None)
        middle = len(content) // 2
        content[middle : middle + 12] = f"edit{next(self.edit_counter):08d}".encode()
        path.write_bytes(content)
        self.user_hashes.add(hash_file(path))

    @invariant()
    def check_nothing_is_lost(self):
        paths = (path for path in self.output_root.rglob("[!.]*") if path.is_file())
        actual_hashes = {hash_file(path) for path in paths}
        assert self.user_hashes <= actual_hashes
        for lost_hash in self.output_hashes.keys() - actual_hashes:
            assert self.output_hashes.pop(lost_hash) in self.replaceable_keys
        self.replaceable_keys.clear()


TestBatchStateMachine = BatchStateMachine.TestCase
TestBatchStateMachine.settings = settings(
    max_examples=20, stateful_step_count=16, phases=[Phase.generate]
)
