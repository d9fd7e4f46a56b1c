import errno
import os

import pytest

from uwsep.support.atomic import make_partial_path, remove_partial_files, write_atomically


def test_failed_sync_preserves_previous_content(tmp_path, monkeypatch):
    def raise_disk_full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    (path := tmp_path / "a.txt").write_text("previous")
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(OSError, match="No space"), write_atomically(path) as partial_path:
        partial_path.write_text("new")
    assert (path.read_text(), list(tmp_path.iterdir())) == ("previous", [path])


def test_write_atomically_accepts_longest_file_name(tmp_path):
    with write_atomically(path := tmp_path / ("é" * 127)) as partial_path:
        partial_path.write_text("new")
    assert path.read_text() == "new"


def test_remove_partial_files_preserves_user_files(tmp_path):
    make_partial_path(tmp_path / "a.wav").touch()
    (user_path := tmp_path / ".notes.original.partial").touch()
    remove_partial_files(tmp_path)
    assert list(tmp_path.iterdir()) == [user_path]
