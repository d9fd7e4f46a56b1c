"""An exclusive lock on an output directory, between threads, processes and hosts."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

lazy import filelock

from uwsep.support.errors import InputError

LOCK_FILE_NAME = ".uwsep.lock"


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Create `directory` and lock it. Raise `InputError` at once if another run holds the lock.

    The operating system releases the lock if the process is killed. The lock is not reentrant.
    """
    if directory.exists() and not directory.is_dir():
        raise InputError(f"{directory} is a file: the output must be a directory")
    directory.mkdir(parents=True, exist_ok=True)
    if not os.access(directory, os.W_OK):  # This run can only read, as of a finished dataset.
        yield
        return
    lock_path = directory / LOCK_FILE_NAME
    lock = filelock.FileLock(lock_path, blocking=False, thread_local=False)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise InputError(
            f"another run is writing to {directory}: wait for it, or choose another directory"
        ) from None
    try:
        yield
    finally:
        # Unlinking before the release is safe, since filelock rejects a lock on an unlinked inode.
        with suppress(OSError):
            lock_path.unlink()
        lock.release()
