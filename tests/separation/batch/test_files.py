import json
import os
import shutil
import signal
import subprocess
import sys
import time
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile

import uwsep
from uwsep.audio.reading import read_audio
from uwsep.separation.files import FailedFilesWarning
from uwsep.separation.separator import BlockResult, Separator, TrackLayout
from uwsep.separation.table import METHODS

SPATIAL_OPTIONS = {"method": "spatial", "n_sources": 2, "show_progress": False}
SPATIAL_FLAGS = ["--method", "spatial", "--n-sources", "2"]
OUTPUT_FILES = ["residual.wav", "separation.json", "source_1.wav", "source_2.wav"]


def list_files(directory):
    return sorted(path.name for path in directory.iterdir())


def register_method(monkeypatch, name, create_separator):
    module = SimpleNamespace(
        DEFAULT_MODEL=None,
        get_track_layout=lambda options, channel_count: TrackLayout(("part",)),
        create_separator=create_separator,
    )
    monkeypatch.setitem(sys.modules, f"uwsep.separation.methods.{name}", module)
    monkeypatch.setitem(METHODS, name, name)


def test_cli_forwards_option_to_method(write_recording, run_cli, tmp_path):
    path, command_line = (
        write_recording("a.wav"),
        ["separate", "a.wav", "--method=ilrma", "--n-sources=2"],
    )
    assert run_cli(*command_line, "--option", "n-components=3").returncode == 0
    expected = uwsep.separate(path, method="ilrma", n_sources=2, n_components=3)
    np.testing.assert_array_equal(
        read_audio(tmp_path / "separated/a/source_1.wav")[0][0], expected[0]
    )
    assert "takes no rank" in run_cli(*command_line, "--option", "rank=3").stderr
    assert "use --n-iter" in run_cli(*command_line, "--option", "n_iter=3").stderr


def test_batch_runs_method_registered_in_table(write_recording, tmp_path, monkeypatch):
    def create_separator(_, *, gain=0.5):
        return Separator(
            names=("part",),
            separate_block=lambda samples, _: BlockResult(gain * samples[:1]),
            sample_rate=8000,
            block_length=999,
            context_length=0,
        )

    register_method(monkeypatch, "scaled", create_separator)
    path = write_recording("a.wav")
    uwsep.separate_files(path, tmp_path / "out", method="scaled", gain=0.25, stems="part")
    np.testing.assert_array_equal(
        read_audio(tmp_path / "out/a/part.wav")[0], read_audio(path)[0][:1] / 4
    )


def test_cli_output_matches_in_memory_result(write_recording, run_cli, tmp_path):
    path = write_recording("1234.190102030405.wav")
    completed_process = run_cli(
        "separate", path.name, *SPATIAL_FLAGS, "--utc-offset", "2", "--json"
    )
    directory = tmp_path / json.loads(completed_process.stdout)["separated"][path.name]
    assert (directory, list_files(directory)) == (tmp_path / "separated" / path.stem, OUTPUT_FILES)
    for name, track in uwsep.separate(path, method="spatial", n_sources=2).tracks.items():
        audio, sample_rate = read_audio(directory / f"{name}.wav")
        np.testing.assert_array_equal(audio[0], track)
        assert sample_rate == 8000
    metadata = json.loads((directory / "separation.json").read_text())
    assert metadata["start_time"] == "2019-01-02T01:04:05Z"
    assert (metadata["method"], metadata["version"]) == ("spatial", uwsep.__version__)


def test_batch_mirrors_input_tree_with_unique_directories(write_recording, tmp_path):
    for name in (
        "a/0001.wav",
        "b/0001.wav",
        "x.flac",
        "x.wav",
        "X.WAV",
        "a/._0001.wav",
        ".trash/y.wav",
    ):
        write_recording(f"disk/{name}")
    (tmp_path / "disk/a/0001.log.xml").write_text("<log/>")
    shutil.copy(tmp_path / "disk/x.wav", tmp_path / "disk/b/0002.dat")
    output_root = tmp_path / "disk/out"
    first_batch = uwsep.separate_files(tmp_path / "disk", output_root, **SPATIAL_OPTIONS)
    directories = sorted(
        directory.relative_to(output_root).as_posix()
        for directory in first_batch.separated.values()
    )
    assert directories == ["X", "a/0001", "b/0001", "b/0002", "x_flac", "x_wav"]
    second_batch = uwsep.separate_files(tmp_path / "disk", output_root, **SPATIAL_OPTIONS)
    assert (second_batch.separated, second_batch.skipped) == ({}, first_batch.separated)


def test_batch_avoids_directories_of_other_inputs_and_user_files(write_recording, tmp_path):
    user_path = write_recording("out/y/source_1.wav")
    expected_bytes = user_path.read_bytes()
    paths = [
        write_recording("a/x.wav"),
        write_recording("b/x.wav", seed=1),
        write_recording("y.wav"),
    ]
    directories = [
        uwsep.separate_files(path, tmp_path / "out", **SPATIAL_OPTIONS).separated[path]
        for path in paths
    ]
    assert [directory.name for directory in directories] == ["x", "x_wav", "y_wav"]
    assert user_path.read_bytes() == expected_bytes


def test_batch_rerun_separates_only_changed_recordings(write_recording, tmp_path):
    paths, output_root = [write_recording(f"in/{name}.wav") for name in "abc"], tmp_path / "out"
    uwsep.separate_files(paths, output_root, **SPATIAL_OPTIONS)
    write_recording("in/a.wav", seed=1)
    (output_root / "b/source_1.wav").write_bytes(b"truncated")
    assert (
        sorted(uwsep.separate_files(paths, output_root, **SPATIAL_OPTIONS).separated) == paths[:2]
    )
    moved_directory = (tmp_path / "in").rename(tmp_path / "remounted")
    assert len(uwsep.separate_files(moved_directory, output_root, **SPATIAL_OPTIONS).skipped) == 3


def test_batch_adds_tables_and_replaces_outputs_when_options_change(write_recording, tmp_path):
    path, output_root = write_recording("a.wav"), tmp_path / "out"
    uwsep.separate_files(path, output_root, **SPATIAL_OPTIONS)
    uwsep.separate_files(path, output_root, tables_only=True, levels=True, **SPATIAL_OPTIONS)
    assert list_files(output_root / "a") == ["levels.csv", *OUTPUT_FILES]
    uwsep.separate_files(path, output_root, **SPATIAL_OPTIONS | {"n_sources": 1})
    assert list_files(output_root / "a") == [*OUTPUT_FILES[:3], "superseded"]


def test_batch_preserves_edited_events_table(write_recording, tmp_path):
    path, table_path = write_recording("a.wav"), tmp_path / "out/a/events.txt"
    uwsep.separate_files(path, tmp_path / "out", events=True, **SPATIAL_OPTIONS)
    table_path.write_text(edited_text := table_path.read_text().replace("source_1", "humpback"))
    track_status = (tmp_path / "out/a/source_1.wav").stat()
    uwsep.separate_files(path, tmp_path / "out", events=True, levels=True, **SPATIAL_OPTIONS)
    assert table_path.read_text() == edited_text
    assert (tmp_path / "out/a/source_1.wav").stat().st_ino == track_status.st_ino
    uwsep.separate_files(path, tmp_path / "out", events=True, seed=1, **SPATIAL_OPTIONS)
    assert (
        table_path.with_suffix(".edited.txt").read_text() == edited_text != table_path.read_text()
    )


def test_batch_ignores_directory_without_audio(write_recording, tmp_path):
    write_recording("day/a.wav")
    (tmp_path / "logs").mkdir()
    for status in ("separated", "skipped"):
        batch = uwsep.separate_files(list(tmp_path.iterdir()), tmp_path / "out", **SPATIAL_OPTIONS)
        assert len(getattr(batch, status)) == 1


def test_remove_uses_reference_channel_when_first_is_dead(write_recording, tmp_path):
    audio, sample_rate = read_audio(path := write_recording("a.wav"))
    noise = np.random.default_rng(0).normal(0, 1e-4, audio.shape[1])
    soundfile.write(path, np.transpose([noise, *audio]), sample_rate, "FLOAT")
    with pytest.warns(UserWarning, match="dead channel 0"):
        uwsep.separate_files(path, tmp_path, stems="source_1", remove="source_1", **SPATIAL_OPTIONS)
    track_sum = sum(read_audio(track)[0][0] for track in (tmp_path / "a").glob("*.wav"))
    np.testing.assert_allclose(track_sum, audio[0], atol=1e-6)


def test_batch_reports_invalid_files_and_continues(write_recording, run_cli, tmp_path):
    write_recording("in/good.wav")
    (tmp_path / "in/[red]bad\t\x1b.wav").write_text("no audio here")
    soundfile.write(tmp_path / "in/nan.wav", np.full((99, 2), np.nan), 8000, "FLOAT")
    completed_process = run_cli("separate", "in", *SPATIAL_FLAGS)
    assert (completed_process.returncode, list_files(tmp_path / "separated")) == (1, ["good"])
    assert r"[red]bad\t\x1b.wav can't be read" in completed_process.stderr
    assert "nan.wav contains NaN" in completed_process.stderr
    assert "1 separated, 0 already done, 2 failed" in completed_process.stdout
    with pytest.warns(FailedFilesWarning, match="2 of 3"):
        uwsep.separate_files(tmp_path / "in", tmp_path / "separated", **SPATIAL_OPTIONS)


@pytest.mark.parametrize(
    ("error_type", "is_logged"),
    [(ZeroDivisionError, True), (uwsep.InputError, False), (OSError, False)],
)
def test_batch_logs_traceback_only_for_unexpected_error(
    write_recording, tmp_path, monkeypatch, caplog, error_type, is_logged
):
    def create_separator(_):
        raise error_type("injected failure")

    register_method(monkeypatch, "failing", create_separator)
    path = write_recording("a.wav")
    with pytest.warns(FailedFilesWarning, match="injected failure"):
        batch = uwsep.separate_files(path, tmp_path / "out", method="failing", show_progress=False)
    assert batch.failed == {path: f"{path}: injected failure"}
    assert ("Traceback" in caplog.text) == is_logged


def test_batch_writes_selection_minus_stem_as_flac(write_recording, tmp_path):
    path, output_root = write_recording("a.wav", 3), tmp_path / "out"
    options = {"channels": [1], "start": 0.5, "end": 2, "stems": "ship", "remove": "ship"}
    uwsep.separate_files(path, output_root, format="flac", show_progress=False, **options)
    directory = output_root / "a_ch1_0.5-2s"
    assert list_files(directory) == [
        "separation.json",
        "ship.flac",
        "without_ship.flac",
    ]
    ship, without_ship = (
        read_audio(directory / name)[0] for name in ("ship.flac", "without_ship.flac")
    )
    np.testing.assert_allclose(ship + without_ship, read_audio(path)[0][1:, 4000:16_000], atol=3e-7)


def test_flac_clipping_fails_and_preserves_previous_outputs(tmp_path):
    path, output_root = tmp_path / "a.wav", tmp_path / "out"
    soundfile.write(path, np.random.default_rng(0).normal(0, 5, (4000, 2)), 8000, "FLOAT")
    uwsep.separate_files(path, output_root, **SPATIAL_OPTIONS)
    with pytest.warns(FailedFilesWarning, match="would clip"):
        uwsep.separate_files(path, output_root, format="flac", seed=1, **SPATIAL_OPTIONS)
    assert uwsep.separate_files(path, output_root, **SPATIAL_OPTIONS).skipped == {
        path: output_root / "a"
    }
    assert [name for name in list_files(output_root / "a") if name[0] != "."] == OUTPUT_FILES


def test_array_files_are_stacked_in_natural_order(write_recording, tmp_path):
    audio, sample_rate = read_audio(write_recording("stereo.wav"))
    (tmp_path / "array").mkdir()
    for file_number, channel in zip((2, 10), audio, strict=True):
        soundfile.write(tmp_path / f"array/h{file_number}.wav", channel, sample_rate, "FLOAT")
    uwsep.separate_files(tmp_path / "array", tmp_path / "out", array=True, **SPATIAL_OPTIONS)
    track_sum = sum(read_audio(path)[0] for path in (tmp_path / "out/h2_array").glob("*.wav"))
    np.testing.assert_allclose(track_sum, audio[:1], atol=1e-6)


def test_stems_accepts_source_name_when_count_is_estimated(field_data, tmp_path):
    array = field_data / "array"
    options = {"positions": array / "hydrophones.csv", "stems": "source_4", "show_progress": False}
    [directory] = uwsep.separate_files(array, tmp_path, array=True, **options).separated.values()
    assert list_files(directory) == ["separation.json", "source_4.wav"]


def test_batch_raises_before_writing_when_disk_space_is_insufficient(
    write_recording, tmp_path, monkeypatch
):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=3 * 4 * 16_000 - 1))
    with pytest.raises(uwsep.InputError, match=r"need about 0\.000192 GB"):
        uwsep.separate_files(write_recording("a.wav"), tmp_path / "out", **SPATIAL_OPTIONS)
    assert not (tmp_path / "out").exists()


@pytest.mark.skipif(os.name != "posix", reason="needs signals and resource limits")
@pytest.mark.parametrize("fault", ["SIGKILL", "SIGINT", "full disk"])
def test_cli_resumes_after_interruption(write_recording, run_cli, tmp_path, fault):
    import resource

    path, directory = write_recording("long.wav", 240, 48_000), tmp_path / "separated/long"

    def configure_child_process():
        signal.signal(signal.SIGINT, signal.default_int_handler)
        if fault == "full disk":
            resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))

    command_line = [sys.executable, "-m", "uwsep", "separate", path, *SPATIAL_FLAGS, "--levels"]
    process = subprocess.Popen(
        command_line,
        cwd=tmp_path,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=configure_child_process,
    )
    if fault != "full disk":
        while process.poll() is None and not list(directory.glob(".source_1*")):
            time.sleep(0.002)
        process.send_signal(getattr(signal, fault))
    _, stderr = process.communicate(timeout=120)
    assert process.returncode != 0
    assert "Traceback" not in stderr
    assert all(name.startswith(".") for name in list_files(directory))
    assert run_cli(*command_line[3:]).returncode == 0
    assert list_files(directory) == ["levels.csv", *OUTPUT_FILES]
    assert soundfile.info(directory / "residual.wav").frames == 240 * 48_000


def test_dask_cluster_output_matches_in_memory_result(write_recording, run_cli, tmp_path):
    distributed = pytest.importorskip("distributed")
    paths = [write_recording(f"in/{seed}.wav", seed=seed) for seed in range(3)]
    with distributed.LocalCluster(
        n_workers=1, threads_per_worker=2, host="127.0.0.1", dashboard_address=None
    ) as cluster:
        completed_process = run_cli(
            "separate", "in", *SPATIAL_FLAGS, "--scheduler", cluster.scheduler_address
        )
    assert completed_process.returncode == 0, completed_process.stderr
    expected = uwsep.separate(paths[2], method="spatial", n_sources=2)
    np.testing.assert_array_equal(
        read_audio(tmp_path / "separated/2/source_1.wav")[0][0], expected[0]
    )


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["missing.wav", *SPATIAL_FLAGS], "missing.wav is missing"),
        (["a.wav", "--method", "spatial"], "needs n_sources"),
        (["a.wav", *SPATIAL_FLAGS, "--stems", "whale"], "no track 'whale'"),
        (["a.wav", *SPATIAL_FLAGS, "--channels", "0,2"], "counted from 0"),
        (["a.wav", *SPATIAL_FLAGS, "--start", "9"], "runs from 0 to 2 s"),
        (["a.wav", *SPATIAL_FLAGS, "--tables-only"], "nothing to write"),
        (["a.wav", *SPATIAL_FLAGS, "--full-scale-db", "-170"], "peak volts"),
        (["a.wav", *SPATIAL_FLAGS, "--full-scale-db", "170,170,170"], "3 values"),
        (["a.wav", *SPATIAL_FLAGS, "-o", "a.wav"], "is a file"),
    ],
)
def test_cli_reports_invalid_argument_in_one_line(
    write_recording, run_cli, arguments, expected_message
):
    write_recording("a.wav")
    completed_process = run_cli("separate", *arguments)
    assert (
        completed_process.returncode,
        completed_process.stdout,
        completed_process.stderr.count("\n"),
    ) == (1, "", 1)
    assert expected_message in completed_process.stderr
