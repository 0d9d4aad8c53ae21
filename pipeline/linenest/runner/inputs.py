"""Watching the input files of a run, so that no result mixes two versions of one."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager

from linenest.errors import InputError

_WORK_PER_CHECK = 50  # between checks, the run works this many times as long as one check takes


class InputChangedError(InputError):
    """An input file is not what it was when the run began."""

    def __init__(self, file: str) -> None:
        self.file = file
        what = "changed" if os.path.exists(file) else "was moved or deleted"  # noqa: PTH110
        super().__init__(
            f"{file} {what} during the run, so no result was written. Restore it and repeat the "
            "command, or add --overwrite to start again with the inputs as they now are."
        )


class InputWatch:
    """The state of each input file before it was first read."""

    def __init__(self) -> None:
        self._states: dict[str, int] = {}
        self._due_s = 0.0

    def add(self, file: str | os.PathLike[str]) -> os.stat_result | None:
        """Watch a file, and return its status; None if it is absent."""
        status = _status(name := os.fspath(file))
        self._states.setdefault(name, _state(status))
        return status

    def check(self) -> None:
        """Raise `InputChangedError` if any file has changed."""
        start_s = time.monotonic()
        for file, state in self._states.items():
            if _state(_status(file)) != state:
                raise InputChangedError(file) from None
        self._due_s = time.monotonic() + _WORK_PER_CHECK * (time.monotonic() - start_s)

    def check_if_due(self) -> bool:
        """Check a few files after every task, and a million only now and then. Say if it did."""
        if is_due := time.monotonic() >= self._due_s:
            self.check()
        return is_due

    @contextmanager
    def blamed_if_changed(self) -> Iterator[None]:
        """Report a changed input in place of whatever error it caused."""
        try:
            yield
        except InputChangedError:
            raise
        except Exception:
            self.check()
            raise


def _status(file: str) -> os.stat_result | None:
    try:
        return os.stat(file)  # noqa: PTH116 (a million Paths take seconds)
    except (OSError, ValueError):
        return None


def _state(status: os.stat_result | None) -> int:
    return hash(status and (status.st_size, status.st_mtime_ns, status.st_ino))
