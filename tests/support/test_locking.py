import subprocess
import sys

import pytest

from uwsep import InputError
from uwsep.support.locking import lock_directory

HOLDER_SCRIPT = """
import pathlib, sys
from uwsep.support.locking import lock_directory
with lock_directory(pathlib.Path(sys.argv[1])):
    print(flush=True)
    sys.stdin.read()
"""


def test_lock_excludes_second_holder_and_leaves_no_file(tmp_path):
    directory = tmp_path / "out"
    with lock_directory(directory):
        for _ in range(2):
            with pytest.raises(InputError, match="another run"), lock_directory(directory):
                pass
    assert list(directory.iterdir()) == []


def test_lock_is_released_when_holder_is_killed(tmp_path):
    command_line = [sys.executable, "-c", HOLDER_SCRIPT, tmp_path]
    with subprocess.Popen(command_line, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        with pytest.raises(InputError, match="another run"), lock_directory(tmp_path):
            pass
        process.kill()
    with lock_directory(tmp_path):
        pass
    assert list(tmp_path.iterdir()) == []
