import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile

import uwsep
from uwsep.audio.reading import read_audio
from uwsep.separation.batch import fingerprints, job, writers
from uwsep.separation.batch.metadata import find_results
from uwsep.separation.files import FailedFilesWarning
from uwsep.support.locking import lock_directory

SPATIAL_OPTIONS = {"method": "spatial", "n_sources": 2, "show_progress": False}
TRACK_NAMES = ["residual.wav", "source_1.wav", "source_2.wav"]


@pytest.fixture
def run_batch(tmp_path):
    def separate_files(paths, **options):
        return uwsep.separate_files(paths, tmp_path / "out", **SPATIAL_OPTIONS | options)

    return separate_files


def read_files(directory, pattern="[!.]*"):
    return {path.name: path.read_bytes() for path in directory.glob(pattern) if path.is_file()}


def edit_middle(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)
    return bytes(content)


def convert_to_first_release(metadata_path):
    """Remove the fields that release 0.1.0 did not write."""
    metadata = json.loads(metadata_path.read_text())
    for fields in (metadata, *metadata["inputs"], *metadata["outputs"].values()):
        for key in ("crc32", "changed_ns", "reference_channel", "remove"):
            fields.pop(key, None)
    for output in metadata["outputs"].values():
        del output["modified_ns"]
        output.pop("start_time", None)
    metadata_path.write_text(json.dumps(metadata))


def test_each_card_at_one_path_has_its_own_results(write_recording, run_batch, tmp_path):
    expected = {}
    for seed in range(4):
        path = write_recording("card/0001.WAV", 0.5, seed=seed)
        directory = run_batch(path.parent).separated[path]
        expected[directory] = read_files(directory, "*.wav")
    assert len(expected) == 4
    for seed, (directory, tracks) in enumerate(expected.items()):
        write_recording("card/0001.WAV", 0.5, seed=seed)
        assert run_batch(path.parent).skipped == {path: directory}
        assert read_files(directory, "*.wav") == tracks


def test_copied_input_keeps_tracks_and_is_reread_once(write_recording, run_batch, monkeypatch):
    path = write_recording("a.wav", 5)
    directory = run_batch(path).separated[path]
    expected = read_files(directory, "*.wav")
    write_recording("a.wav", 5)
    assert run_batch(path, tables_only=True, levels=True).separated == {path: directory}
    assert read_files(directory, "*.wav") == expected
    write_recording("a.wav", 5)
    assert run_batch(path).skipped
    monkeypatch.setattr(fingerprints, "crc32", None)
    assert run_batch(path).skipped


def test_changed_start_time_updates_metadata_and_levels(write_recording, run_batch):
    path = write_recording("20240102_030405.wav")
    directory = run_batch(path, levels=True).separated[path]
    assert run_batch(path, utc_offset=2).skipped
    [(_, metadata)] = find_results(directory)
    assert metadata["start_time"] == "2024-01-02T01:04:05Z"
    assert run_batch(path, utc_offset=2, levels=True).separated
    assert "2024-01-02T01:04:05" in (directory / "levels.csv").read_text()


def test_other_method_supersedes_outputs_with_their_metadata(write_recording, run_batch, tmp_path):
    path = write_recording("a.wav")
    directory = run_batch(path, levels=True).separated[path]
    expected = {f"v1.{name}": content for name, content in read_files(directory).items()}
    run_batch(path, method="auxiva", tables_only=True, levels=True)
    assert read_files(directory / "superseded") == expected
    assert sorted(read_files(directory)) == ["levels.csv", "separation.json"]
    assert [metadata["method"] for _, metadata in find_results(tmp_path)] == ["auxiva"]
    assert run_batch(tmp_path, method="auxiva", tables_only=True, levels=True).separated == {}


@pytest.mark.parametrize("is_first_release", [False, True])
@pytest.mark.parametrize("name", ["source_1.wav", "levels.csv"])
def test_edit_in_middle_of_output_is_preserved(write_recording, run_batch, name, is_first_release):
    path, options = write_recording("a.wav", 10), {"levels": True, "interval": 0.01}
    directory = run_batch(path, **options).separated[path]
    if is_first_release:
        convert_to_first_release(directory / "separation.json")
        assert run_batch(path, **options).skipped
    expected = edit_middle(directory / name)
    assert len(expected) > 1 << 17
    run_batch(path, seed=1, **options)
    backup_name = f"superseded/v1.{name}" if is_first_release else name.replace(".", ".edited.")
    assert (directory / backup_name).read_bytes() == expected


def test_user_table_and_edited_metadata_are_preserved(write_recording, run_batch):
    path = write_recording("a.wav")
    directory = run_batch(path).separated[path]
    (directory / "events.txt").write_text("my own selections")
    metadata = json.loads((directory / "separation.json").read_text()) | {"note": "calm sea"}
    (directory / "separation.json").write_text(json.dumps(metadata))
    run_batch(path, events=True)
    assert (directory / "events.edited.txt").read_text() == "my own selections"
    assert json.loads((directory / "separation.edited.json").read_text()) == metadata


@pytest.mark.skipif(os.name != "posix", reason="needs resource limits")
@pytest.mark.filterwarnings("error::uwsep.separation.files.FailedFilesWarning")
@pytest.mark.parametrize("missing_bytes", [1, 100, 5000])
@pytest.mark.parametrize("name", ["source_1.flac", "source_1.wav", "levels.csv"])
def test_short_write_preserves_previous_result(
    write_recording, run_batch, tmp_path, name, missing_bytes
):
    import resource

    path = write_recording("a.wav")
    options = {"stems": "source_1", "format": name.split(".")[1]}
    if name == "levels.csv":
        options = {"tables_only": True, "levels": True, "interval": 0.05}
    uwsep.separate_files(path, tmp_path / "full", **SPATIAL_OPTIONS | options)
    size_bytes = (tmp_path / "full/a" / name).stat().st_size
    directory = run_batch(path, seed=1, levels=True).separated[path]
    expected = read_files(directory, "*")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size_bytes - missing_bytes, limits[1]))
    try:
        with pytest.raises((OSError, FailedFilesWarning), match=r"disk may be full|too large"):
            run_batch(path, **options)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert read_files(directory, "*") == expected


def test_truncated_flac_of_first_release_is_rewritten(write_recording, run_batch):
    path, options = write_recording("a.wav"), {"stems": "source_1", "format": "flac"}
    directory = run_batch(path, **options).separated[path]
    track_path, metadata_path = directory / "source_1.flac", directory / "separation.json"
    expected = track_path.read_bytes()
    track_path.write_bytes(expected[:-100])
    metadata = json.loads(metadata_path.read_text())
    metadata["outputs"][track_path.name] = fingerprints.fingerprint_output(track_path)
    metadata_path.write_text(json.dumps(metadata))
    convert_to_first_release(metadata_path)
    assert run_batch(path, **options).separated
    assert track_path.read_bytes() == expected


def test_locked_directory_fails_only_its_recording(write_recording, run_batch, tmp_path):
    paths = [write_recording("a.wav"), write_recording("b.wav")]
    with lock_directory(tmp_path / "out/a"):
        with pytest.warns(FailedFilesWarning, match="another run is writing"):
            assert list(run_batch(paths).separated) == paths[1:]
        assert read_files(tmp_path / "out/a") == {}
    assert list(run_batch(paths).separated) == paths[:1]


@pytest.mark.parametrize("is_same_recording", [True, False])
def test_job_checks_directory_written_since_planning(
    write_recording, run_batch, monkeypatch, recwarn, is_same_recording
):
    path = write_recording("a/x.wav")
    other_path = path if is_same_recording else write_recording("b/x.wav", seed=1)

    def run_other_batch(*_):
        monkeypatch.undo()
        run_batch(other_path)

    monkeypatch.setattr("uwsep.separation.files.check_disk_space", run_other_batch)
    batch = run_batch(path)
    assert list(batch.skipped if is_same_recording else batch.failed) == [path]
    assert run_batch(other_path).skipped


def test_input_that_changes_during_job_is_not_finished(write_recording, run_batch, monkeypatch):
    def write_outputs_and_replace_input(*arguments):
        writers.write_outputs(*arguments)
        write_recording("a.wav", 3)

    monkeypatch.setattr(job, "write_outputs", write_outputs_and_replace_input)
    with pytest.warns(FailedFilesWarning, match="changed while it was read"):
        run_batch(write_recording("a.wav"))
    monkeypatch.undo()
    [directory] = run_batch(write_recording("a.wav", 3)).separated.values()
    assert (directory.name, soundfile.info(directory / "residual.wav").duration) == ("a", 3)


@pytest.mark.parametrize("is_added_later", [False, True])
def test_output_in_input_directory_hides_no_recording(write_recording, tmp_path, is_added_later):
    root = write_recording("d/site1.wav", 0.5).parent
    if is_added_later:
        uwsep.separate_files(root, root, **SPATIAL_OPTIONS)
    for seed, name in enumerate(["d/site1/day1/a.wav", "d/site1/b.wav"], 1):
        write_recording(name, 0.5, seed=seed)
    expected = {root / name for name in ("site1.wav", "site1/day1/a.wav", "site1/b.wav")}
    batch = uwsep.separate_files(root, root, **SPATIAL_OPTIONS)
    assert set(batch.separated | batch.skipped) == expected
    batch = uwsep.separate_files(root, root, **SPATIAL_OPTIONS)
    assert (set(batch.skipped), batch.separated) == (expected, {})


def test_tracks_are_inputs_only_without_their_recording(write_recording, run_batch):
    path = write_recording("a.wav")
    directory = run_batch(path).separated[path]
    assert run_batch([path, directory]).separated == {}
    batch = run_batch(directory, method="stems", n_sources=None, stems="ship")
    assert sorted(path.name for path in batch.separated) == TRACK_NAMES


def test_unreadable_paths_do_not_abort_batch(write_recording, run_batch, tmp_path, monkeypatch):
    expected_path = write_recording("in/~z.wav")
    write_recording("in/private/a.wav")
    (tmp_path / "in/loop.wav").symlink_to("loop.wav")
    (tmp_path / "in/broken.wav").symlink_to("missing.wav")
    shutil.copy(expected_path, tmp_path / "in/clicks.dwv")
    scan_directory = os.scandir

    def scan_unless_private(path):
        if Path(path).name == "private":
            raise PermissionError(13, "Permission denied", str(path))
        return scan_directory(path)

    monkeypatch.setattr(os, "scandir", scan_unless_private)
    with pytest.warns(FailedFilesWarning, match="3 of 4"):
        batch = run_batch(tmp_path / "in")
    assert list(batch.separated) == [expected_path]
    assert "Permission denied" in batch.failed[tmp_path / "in/private"]
    monkeypatch.chdir(tmp_path / "in")
    assert run_batch("~z.wav").skipped


@pytest.mark.parametrize("channel_count", [1, 2])
def test_auto_uses_options_of_method_that_runs(write_recording, run_batch, channel_count):
    """One channel selects `deep-clustering`, and two with no delay select `spatial`."""
    audio, sample_rate = read_audio(path := write_recording("a.wav"))
    soundfile.write(path, audio[:channel_count].T, sample_rate)
    options = {"method": "auto", "soft_masks": True if channel_count == 1 else None}
    assert run_batch(path, **options).separated
    assert run_batch(path, **options).skipped
    [directory] = run_batch(path, seed=1, **options).separated.values()
    [(_, metadata)] = find_results(directory)
    assert metadata["method"] == ("deep-clustering" if channel_count == 1 else "spatial")
    assert metadata["options"]["seed"] == 1


def test_residual_is_relative_to_reference_channel(write_recording, run_batch):
    audio, sample_rate = read_audio(path := write_recording("a.wav"))
    soundfile.write(path, np.pad(audio, [(1, 0), (0, 0)]).T, sample_rate, "FLOAT")
    with pytest.warns(UserWarning, match="dead channel 0"):
        directory = run_batch(path).separated[path]
    track_sum = sum(read_audio(directory / name)[0][0] for name in TRACK_NAMES)
    np.testing.assert_allclose(track_sum, audio[0], atol=1e-6)
    convert_to_first_release(directory / "separation.json")
    with pytest.warns(UserWarning, match="dead channel 0"):
        run_batch(path)
    assert list(read_files(directory / "superseded", "*.wav")) == ["v1.residual.wav"]


def test_plot_includes_track_that_remove_writes(write_recording, run_batch, monkeypatch):
    from uwsep.plots.spectrograms import SpectrogramAccumulator

    chunks, add_samples = [], SpectrogramAccumulator.add_samples

    def record_samples(self, samples, *, is_last):
        chunks.append(samples[-1])
        add_samples(self, samples, is_last=is_last)

    monkeypatch.setattr(SpectrogramAccumulator, "add_samples", record_samples)
    path = write_recording("a.wav")
    directory = run_batch(path, remove="source_1", plot=True).separated[path]
    [expected], _ = read_audio(directory / "without_source_1.wav")
    np.testing.assert_array_equal(np.concatenate(chunks), expected)


def test_save_refuses_to_replace_input(write_recording):
    expected = (path := write_recording("p/source_2.wav")).read_bytes()
    with pytest.raises(uwsep.InputError, match="is the input"):
        uwsep.separate(path, method="spatial", n_sources=2).save(path.parent)
    assert read_files(path.parent) == {"source_2.wav": expected}


def test_save_supersedes_only_different_files(write_recording):
    expected = (path := write_recording("p/source_1.wav")).read_bytes()
    result = uwsep.separate(*read_audio(path), method="spatial", n_sources=2)
    result.save(path.parent)
    result.save(path.parent)
    assert read_files(path.parent / "superseded") == {"v1.source_1.wav": expected}
    np.testing.assert_array_equal(read_audio(path)[0][0], result[0])
    content = path.read_bytes()
    assert content[content.index(b"PEAK") + 12 :][:4] == bytes(4)  # the chunk's timestamp
