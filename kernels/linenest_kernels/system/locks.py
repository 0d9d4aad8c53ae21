"""A lock between processes that works on any file system."""

import fcntl
import tempfile
from pathlib import Path

from filelock import BaseFileLock, FileLock, SoftFileLock


def file_lock(
    path: Path, *, timeout: float = -1, stale_after_s: float | None = None
) -> BaseFileLock:
    """Return a lock on `path`, not yet acquired. Its folder must exist.

    Where `flock` does not work, the lock is the file's existence. If its holder is killed, a
    process on the same machine takes it over at once, and any other after `stale_after_s`.
    """
    if has_flock(path.parent):
        return FileLock(path, timeout=timeout)
    return SoftFileLock(path, timeout=timeout, lifetime=stale_after_s)


def has_flock(folder: Path) -> bool:
    """Whether `flock` works there. It does not on NFS without lockd, or on some Cray systems."""
    with tempfile.TemporaryFile(dir=folder) as probe:
        try:
            fcntl.flock(probe, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            return False
    return True
