import csv
import json
import signal
import subprocess
import sys

import numpy as np
import pytest
import soundfile
from typer.testing import CliRunner

import uwsep
from uwsep.cli.main import app
from uwsep.separation.batch.inputs import find_inputs

SAMPLE_RATE = 4000
RAW_OPTIONS = ["--sample-rate", str(SAMPLE_RATE), "--channel-count", "1", "--encoding", "f32le"]
TIME_S = np.arange(round(6.5 * SAMPLE_RATE)) / SAMPLE_RATE
CALL = np.sin(2 * np.pi * (400 + 100 * TIME_S) * TIME_S) * (np.abs(TIME_S - 2) < 0.5)
AUDIO = (CALL / 4 + np.random.default_rng(0).normal(0, 0.02, len(TIME_S))).astype("<f4")


def read_rows(path, delimiter=","):
    return list(csv.DictReader(path.read_text().splitlines(), delimiter=delimiter))


def read_track_sum(directory):
    return sum(soundfile.read(path)[0] for path in directory.glob("*.wav"))


@pytest.fixture
def run_pipe(tmp_path, monkeypatch, capsys):
    """A function that runs the command in this process, and returns its stdout."""

    def run_command(audio, *options):
        (path := tmp_path / "input.raw").write_bytes(audio.tobytes())
        with path.open() as file:
            monkeypatch.setattr(sys, "stdin", file)
            arguments = ["separate", "-", "-o", str(tmp_path / "out"), *RAW_OPTIONS, *options]
            assert app(arguments, standalone_mode=False) == 0
        return capsys.readouterr().out

    return run_command


@pytest.fixture
def live_process(tmp_path):
    """The command, with `AUDIO` written to its stdin, which stays open."""
    command_line = [sys.executable, "-m", "uwsep", "separate", "-", "--min-confidence", "0"]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen(
        [*command_line, *RAW_OPTIONS],
        cwd=tmp_path,
        # A shell's background jobs inherit SIG_IGN.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        **pipes,
    ) as process:
        process.stdin.write(AUDIO.tobytes())
        process.stdin.flush()
        yield process
        process.kill()


def test_outputs_match_those_of_a_file(run_pipe, tmp_path):
    # With a file's latency, a short stream is one block, as the file is.
    stdout = run_pipe(AUDIO, "--latency", "20", "--json", "--start-time", "2026-03-01T12:00+01:00")
    [directory] = (tmp_path / "out").iterdir()
    soundfile.write(path := tmp_path / "20260301T110000Z.wav", AUDIO, SAMPLE_RATE, "FLOAT")
    batch = uwsep.separate_files(path, tmp_path, levels=True, events=True, show_progress=False)
    for name in ("levels.csv", "events.txt"):
        expected = (batch.separated[path] / name).read_text().replace(path.name, directory.name)
        assert (directory / name).read_text() == expected
    np.testing.assert_allclose(read_track_sum(directory), AUDIO, atol=1e-6)
    begin_times_s = [
        float(row["Begin Time (s)"]) for row in read_rows(directory / "events.txt", "\t")
    ]
    assert begin_times_s
    assert [json.loads(line)["Begin Time (s)"] for line in stdout.splitlines()] == begin_times_s


def test_each_stream_gets_a_new_directory_that_batches_skip(run_pipe, tmp_path):
    for length in (100, 200, 300):
        run_pipe(AUDIO[:length], "--remove", "ship")
    paths = sorted(tmp_path.glob("out/*/without_ship.wav"))
    assert [soundfile.info(path).frames for path in paths] == [100, 200, 300]
    with pytest.raises(uwsep.InputError, match="no audio files"):
        find_inputs([tmp_path / "out"], is_array=False)


def test_samples_before_a_nan_are_written(run_pipe, tmp_path):
    with pytest.raises(uwsep.InputError, match=r"NaN.*6\.500 s"):
        run_pipe(np.append(AUDIO, np.float32("nan")))
    [directory] = (tmp_path / "out").iterdir()
    np.testing.assert_allclose(read_track_sum(directory), AUDIO, atol=1e-6)


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_events_are_written_live_and_ctrl_c_completes_the_files(live_process, tmp_path):
    header, first_event = live_process.stdout.readline(), live_process.stdout.readline()
    [directory] = (tmp_path / "separated").iterdir()
    assert (directory / "events.txt").read_bytes().startswith(header + first_event)
    assert float(read_rows(directory / "levels.csv")[-1]["end_s"]) >= 2
    live_process.send_signal(signal.SIGINT)
    assert live_process.wait(60) == 130
    assert b"Traceback" not in live_process.stderr.read()
    np.testing.assert_allclose(read_track_sum(directory), AUDIO, atol=1e-6)
    assert read_rows(directory / "levels.csv")[-1]["end_s"] == "6.500"
    assert json.loads((directory / "stream.json").read_text())["frames"] == len(AUDIO)


def test_closed_stdout_completes_the_files(live_process, tmp_path):
    live_process.stdout.close()
    assert live_process.wait(120) == 0
    [directory] = (tmp_path / "separated").iterdir()
    np.testing.assert_allclose(read_track_sum(directory), AUDIO, atol=1e-6)


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("- a.wav", "only input"),
        ("- --method auxiva", "can't read a stream"),
        ("- --plot", "--plot applies only to files"),
        ("- --end 0", "--end applies only to files"),
        ("- --format flac", "must be WAV"),
        ("- --latency 0", "latency"),
        ("- --start-time noon", "start_time must be"),
        ("- --utc-offset 2", "add --start-time"),
        ("a.wav --latency 1", "--latency applies only to a pipe"),
    ],
)
def test_inapplicable_option_raises(arguments, expected_message):
    with pytest.raises(uwsep.InputError, match=expected_message):
        CliRunner().invoke(app, ["separate", *arguments.split()], catch_exceptions=False)
