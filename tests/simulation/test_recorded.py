import shutil

import numpy as np
import pytest
import soundfile
import soxr

import uwsep


@pytest.fixture
def ship_scenario(minimal_scenario):
    return minimal_scenario | {
        "sources": [{"kind": "recording", "class": "ship"}] * 2,
        "shard_size": 50,
    }


def list_source_parameters(dataset):
    return [source for i in range(len(dataset)) for source in dataset.parameters(i)["sources"]]


def test_files_are_split_in_time_and_excerpts_match_stored_offsets(
    ship_scenario, write_clips, tmp_path
):
    root = write_clips("a.flac", "b.wav", seconds=10, sample_rate=11_025)
    files = [root / "b.wav", root / "a.flac"]
    dataset = uwsep.simulate(ship_scenario, tmp_path / "data", count=200, recordings=files)
    full_recordings = [soxr.resample(soundfile.read(file)[0], 11_025, 4000) for file in files]
    split_ranges = {"train": (0, 28_000), "validation": (28_000, 32_000), "test": (32_000, 40_000)}
    for index, example in enumerate(dataset):
        parameters = dataset.parameters(index)
        starts = [round(source["offset"] * 4000) for source in parameters["sources"]]
        range_start, range_stop = split_ranges[parameters["split"]]
        for start, source, audio in zip(starts, example["sources"], full_recordings, strict=True):
            assert range_start <= start <= range_stop - 200
            excerpt = audio[start : start + 200]
            np.testing.assert_allclose(
                source, (excerpt - excerpt.mean()) / excerpt.std(), atol=1e-3
            )
    assert len({source["offset"] for source in list_source_parameters(dataset)}) > 380


def test_directory_is_split_by_recording(ship_scenario, write_clips, tmp_path):
    root = write_clips(*(f"ship/{n}.wav" for n in range(20)), "whale/1.wav")
    uwsep.simulate(ship_scenario, tmp_path / "data", count=100, recordings=root)
    files_by_split = [
        [
            source["file"]
            for source in list_source_parameters(uwsep.load_dataset(tmp_path / "data", split))
        ]
        for split in ("train", "validation", "test")
    ]
    assert [len(set(files)) for files in files_by_split] == [14, 2, 4]
    assert set().union(*files_by_split) == {f"ship/{n}.wav" for n in range(20)}
    assert all(
        a != b for files in files_by_split for a, b in zip(files[::2], files[1::2], strict=True)
    )


def test_short_clip_is_fully_contained_in_example(ship_scenario, write_clips, tmp_path):
    root = write_clips(*(f"{n}.wav" for n in range(5)), seconds=0.01)
    for example in uwsep.simulate(ship_scenario, tmp_path / "data", count=10, recordings=root):
        assert np.count_nonzero(example["sources"], axis=1).tolist() == [40, 40]


def test_identity_depends_on_recording_content_not_path(ship_scenario, write_clips, tmp_path):
    root = write_clips("a.wav", "b.wav", seconds=2)
    uwsep.simulate(ship_scenario, tmp_path / "data", count=5, recordings=root)
    moved = shutil.move(root, tmp_path / "moved")
    assert len(uwsep.simulate(ship_scenario, tmp_path / "data", count=9, recordings=moved)) == 9
    shutil.copy(moved / "a.wav", moved / "b.wav")
    with pytest.raises(uwsep.InputError, match="other recordings"):
        uwsep.simulate(ship_scenario, tmp_path / "data", count=9, recordings=moved)


@pytest.mark.parametrize(
    ("names", "expected_message"),
    [
        (["whale/1.wav", "seal/1.wav"], "no class 'ship', only seal, whale"),
        (["ship/1.wav"], "no recording in the validation split"),
        (["1.wav", "2.wav"], "too short: its test range lasts 0.04 s"),
    ],
)
def test_unusable_recordings_raise_before_writing(
    ship_scenario, write_clips, tmp_path, names, expected_message
):
    with pytest.raises(uwsep.InputError, match=expected_message):
        uwsep.simulate(ship_scenario, tmp_path / "data", count=5, recordings=write_clips(*names))
    assert not (tmp_path / "data").exists()


def test_field_recordings_propagate_through_channel(field_data, tmp_path):
    root = field_data / "recordings"
    dataset = uwsep.simulate("bubbly-ships", tmp_path, count=20, recordings=root)
    assert all(source["file"].startswith("ship/") for source in list_source_parameters(dataset))
    assert all(10 < example["mixture"].std() < 100 for example in dataset)
