import shutil
from collections import Counter

import numpy as np
import pytest
import soundfile

from uwsep import InputError
from uwsep.datasets.corpus import SHIPSEAR_CLASSES, Clip, list_clips, load_clip


@pytest.fixture
def create_files(tmp_path):
    """Create placeholder files under `recordings`, and return that directory."""
    root = tmp_path / "recordings"

    def create_placeholders(*names):
        for name in names:
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_bytes(b"list_clips does not decode audio")
        return root

    return create_placeholders


def test_list_clips_splits_each_class_by_recording(create_files, tmp_path):
    names = [f"Whale/{number}/{segment}.wav" for number in range(10) for segment in "ab"]
    root = create_files(*names, *(f"rain/{number}.flac" for number in range(3)))
    (root / "rain" / "._0.flac").write_bytes(b"AppleDouble metadata")
    clips = list_clips(root)
    assert Counter((clip.category, clip.split) for clip in clips) == {
        ("whale", "train"): 14,
        ("whale", "validation"): 2,
        ("whale", "test"): 4,
        **{("rain", split): 1 for split in ("train", "validation", "test")},
    }
    assert len({(clip.recording, clip.split) for clip in clips}) == 13
    moved_clips = list_clips(shutil.copytree(root, tmp_path / "moved"))
    assert [clip.split for clip in moved_clips] == [clip.split for clip in clips]


def test_list_clips_retains_manifest_test_split_and_takes_validation_from_train(create_files):
    root = create_files(*(f"{number}.wav" for number in range(10)))
    rows = [
        f"{number}.wav,{'test' if number < 2 else 'train'},ship,r{number}" for number in range(10)
    ]
    (root / "manifest.csv").write_text("\n".join(["path,split,stem,recording", *rows]))
    assert [clip.path.name for clip in list_clips(root, "test")] == ["0.wav", "1.wav"]
    assert [len(list_clips(root, split)) for split in ("train", "validation")] == [7, 1]


def test_list_clips_reads_spreadsheet_export(create_files):
    root = create_files("a/1.wav", "b/2.wav")
    (root / "manifest.csv").write_text("path,split,class\na/1.wav,train,ship\nb/2.wav,test,ship\n")
    expected_clips = list_clips(root)
    exported_text = (
        'My clips;;\r\nPath; Split;Class\r\n"b\\2.wav";Test ;Ship\r\n;;\r\na/1.wav;train;ship'
    )
    (root / "manifest.csv").write_bytes(exported_text.encode("utf-8-sig"))
    assert [(clip.path, clip.split, clip.category) for clip in list_clips(root)] == [
        (clip.path, clip.split, clip.category) for clip in expected_clips
    ]


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("file,split\n1.wav,train", "no column named 'path'"),
        ("path,split\n1.wav,train\n3.wav,test", "line 3: there is no file '3.wav'"),
        ("Title\npath,split\n\n3.wav,test", "line 4: there is no file '3.wav'"),
        ("path,split\n1.wav,train,extra", "more cells than columns"),
        ("path,split\n1.wav,train\n1.wav,test", "listed twice"),
        ('path,split\n"1.wav,train', "not valid CSV"),
        ("path,split\n1.wav,tset", "did you mean 'test'"),
        ("path,split,recording\n1.wav,train,r\n2.wav,test,r", "'r' in both train and test"),
    ],
)
def test_list_clips_raises_on_invalid_manifest(create_files, text, expected_message):
    root = create_files("1.wav", "2.wav")
    (root / "manifest.csv").write_text(text)
    with pytest.raises(InputError, match=expected_message):
        list_clips(root)


def test_list_clips_classifies_shipsear_by_id(create_files):
    assert sorted(number for ids in SHIPSEAR_CLASSES.values() for number in ids) == [
        number for number in range(6, 97) if number != 44
    ]
    names = "6__10_07_13_marDeCangas_Entra", "81__25_09_13_E_x", "95__A__Draga_3"
    clips = list_clips(create_files(*(f"shipsEar_AUDIOS/{name}.wav" for name in names)))
    assert [(clip.category, clip.label) for clip in clips] == [
        ("ship", "passengers"),
        ("ambient", "ambient"),
        ("ship", "dredger"),
    ]


def test_list_clips_assigns_deepship_vessel_to_one_split(create_files):
    root = create_files("Tanker/1.wav", "Tanker/2.wav", "Tanker/20160601-8/142520.wav", "Tug/1.wav")
    rows = "1,89,NORTH STAR ,20160509", "2,80,DAWN,20160511", "8,89,NORTH STAR,20160601"
    (root / "Tanker" / "tanker-metafile").write_text("\n".join(rows))
    first, second, same_vessel, tug = list_clips(root)
    assert (first.recording, first.split) == (same_vessel.recording, same_vessel.split)
    assert first.recording != second.recording
    assert (tug.category, tug.label) == ("ship", "tug")


@pytest.mark.parametrize(
    ("tanker_name", "classes", "expected_categories"),
    [
        ("tanker/1.wav", (), ["ambient", "tanker", "tug"]),
        ("tanker/1.wav", ["Ship", "ambient"], ["ambient", "ship", "ship"]),
        ("tanker/1.wav", ["ship", "tug"], ["ambient", "ship", "tug"]),
        ("tanker/20160601-8/142520.wav", (), ["ambient", "ship", "ship"]),
        ("tanker/20160601-8/142520.wav", ["tug", "tanker"], ["ambient", "tanker", "tug"]),
    ],
)
def test_list_clips_merges_vessel_directories_only_for_deepship_or_on_request(
    create_files, tanker_name, classes, expected_categories
):
    root = create_files("ambient/1.wav", tanker_name, "tug/1.wav")
    assert [clip.category for clip in list_clips(root, classes=classes)] == expected_categories


def test_load_clip_resamples_first_channel_and_removes_dc(tmp_path):
    tone = np.sin(2 * np.pi * 100 * np.arange(8000) / 8000)
    soundfile.write(tmp_path / "a.wav", np.stack([0.5 * tone + 0.1, 0 * tone], axis=1), 8000)
    mono = load_clip(Clip(tmp_path / "a.wav", "", "a"), 2000)
    np.testing.assert_allclose(mono[200:-200], 0.5 * tone[::4][200:-200], atol=1e-3)
