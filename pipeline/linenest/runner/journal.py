"""An append-only file of finished tasks that no kill can corrupt.

The file is a row of frames: a checksum, the task's index, the payload's length, the payload.
The first frame holds the run's fingerprint as JSON. Reading stops at the first frame that is
short or fails its checksum, and new frames are written from there.
"""

import json
import os
import shutil
import struct
import tempfile
import weakref
import zlib
from array import array
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import IO, Any, NamedTuple

from linenest.errors import InputError
from linenest.runner.job import RunError, TaskArrays, decode

_CHECKSUM = struct.Struct("<I")
_LABEL = struct.Struct("<qQ")  # index, length
_FINGERPRINT_INDEX = -1
_UNFINISHED = 0  # no task's frame starts where the fingerprint does
_THIS_RUN = -1
_MAX_CHANGES_NAMED = 6
_FORMAT = 3


class _Frame(NamedTuple):
    task: int
    payload: bytes
    start: int
    end: int


class SavedTask(NamedTuple):
    """Where a finished task lies, for any process that sees the file."""

    path: Path
    offset: int
    task: int

    def read(self) -> TaskArrays:
        with self.path.open("rb", buffering=0) as file:
            return _read_task(file, self.offset, self.task, self.path.parent)


class Journal:
    """The finished tasks of one run. Iterating reads them in index order, one at a time.

    Parameters
    ----------
    path
        The file to resume or start; None for a temporary one.
    fingerprint
        All that the results depend on. Tasks saved under another one raise `InputError`,
        or with `overwrite` are dropped.
    inherited
        Journals of other runs of this job, such as its shards, whose tasks count as finished.
    """

    def __init__(
        self,
        path: Path | None,
        n_tasks: int,
        fingerprint: Mapping[str, Any],
        *,
        overwrite: bool = False,
        inherited: Iterable[Path] = (),
    ) -> None:
        self._path = path
        self._place = path.parent if path else Path(tempfile.gettempdir())
        self._offsets = array("q", [_UNFINISHED]) * n_tasks
        self._sources = array("i", [_THIS_RUN]) * n_tasks
        self._inherited = [other for other in inherited if agrees(other, fingerprint, overwrite)]
        for source, other in enumerate(self._inherited):
            with other.open("rb", buffering=0) as file:  # there may be too many to hold open
                self._take_tasks(file, source)
        resumes = path is not None and agrees(path, fingerprint, overwrite)
        with self._saving():
            self._file: IO[bytes] = (
                path.open("a+b", buffering=0) if path else tempfile.TemporaryFile("a+b", 0)  # noqa: SIM115
            )
        self.close = weakref.finalize(self, self._file.close)
        self._end = self._take_tasks(self._file, _THIS_RUN) if resumes else 0
        self.is_new = self._end == 0
        self._file.truncate(self._end)
        if self.is_new:
            self._write_frame(_FINGERPRINT_INDEX, json.dumps(fingerprint, default=str).encode())
        self._confirmed_end = self._end

    def unfinished(self) -> list[int]:
        """Return the indices of the tasks still to do."""
        return [index for index, offset in enumerate(self._offsets) if offset == _UNFINISHED]

    def first_unfinished(self, start: int = 0) -> int:
        """Return the first task from `start` that is still to do, or else the number of tasks."""
        try:
            return self._offsets.index(_UNFINISHED, start)
        except ValueError:
            return len(self)

    def is_inherited(self, index: int) -> bool:
        """Whether another run did this task."""
        return self._sources[index] != _THIS_RUN

    def append(self, index: int, payload: bytes) -> None:
        """Save one task's encoded arrays."""
        self._offsets[index] = self._write_frame(index, payload)

    def confirm(self) -> None:
        """Note that every task saved so far read the inputs as they were at the start."""
        self._confirmed_end = self._end

    def drop_unconfirmed(self) -> None:
        """Remove the tasks that were saved since the last `confirm`."""
        self._file.truncate(self._confirmed_end)
        self._end = self._confirmed_end
        for index, offset in enumerate(self._offsets):
            if offset >= self._end and not self.is_inherited(index):
                self._offsets[index] = _UNFINISHED

    def sync(self) -> None:
        """Put all on the disk, where other nodes see it."""
        with self._saving():
            os.fsync(self._file.fileno())

    def frozen(self) -> list[SavedTask]:
        """Return where each task lies, so that the workers of a later stage can read any of them.

        They can do so for as long as the output is claimed.
        """
        if self._path is None:  # a nameless file cannot be shared, but leaves nothing after a kill
            self._copy = tempfile.NamedTemporaryFile(prefix="linenest-", buffering=0)  # noqa: SIM115
            self._file.seek(0)
            shutil.copyfileobj(self._file, self._copy)
            self._path = Path(self._copy.name)
        self.sync()
        return [self._locate(index) for index in range(len(self))]

    def _locate(self, index: int) -> SavedTask:
        path = self._inherited[self._sources[index]] if self.is_inherited(index) else self._path
        assert path is not None
        return SavedTask(path, self._offsets[index], index)

    def __len__(self) -> int:
        return len(self._offsets)

    def __getitem__(self, index: int) -> TaskArrays:
        if self.is_inherited(index):
            return self._locate(index).read()
        return _read_task(self._file, self._offsets[index], index, self._place)

    def __iter__(self) -> Iterator[TaskArrays]:
        return (self[index] for index in range(len(self)))

    def _take_tasks(self, file: IO[bytes], source: int) -> int:
        """Note where each task of a file lies; return where the last ends, or 0 if it has none."""
        end = 0
        for frame in islice(_frames(file), 1, None):
            self._offsets[frame.task], self._sources[frame.task] = frame.start, source
            end = frame.end
        return end

    def _write_frame(self, index: int, payload: bytes) -> int:
        label = _LABEL.pack(index, len(payload))
        offset = self._end
        with self._saving():
            for part in (_checksum(label, payload) + label, payload):
                unwritten = memoryview(part)
                while unwritten:
                    unwritten = unwritten[self._file.write(unwritten) :]
        self._end += _CHECKSUM.size + len(label) + len(payload)
        return offset

    @contextmanager
    def _saving(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise RunError(
                f"{self._place}: cannot save finished work ({error.strerror}). "
                "Make room, then run the same command again."
            ) from error


class OtherRunError(InputError):
    """A journal holds the work of a run with another input, option or version."""

    def __init__(self, folder: Path, changes: str) -> None:
        self.folder, self.changes = folder, changes
        super().__init__(
            f"{folder} holds an unfinished run that differs from this one: {changes}. Repeat the "
            "earlier command to finish it, or add --overwrite to discard it."
        )


def agrees(path: Path, fingerprint: Mapping[str, Any], overwrite: bool) -> bool:
    """Whether a journal has tasks of this run.

    The journal of a different run raises `OtherRunError`, or with `overwrite` is deleted.
    """
    if len(frames := _first_frames(path)) < 2:
        return False
    new = json.loads(json.dumps(fingerprint, default=str))
    if not (changes := describe_changes(json.loads(frames[0].payload), new)):
        return True
    if not overwrite:
        raise OtherRunError(path.parent, changes)
    path.unlink(missing_ok=True)
    return False


def this_version() -> dict[str, Any]:
    """Return the part of every fingerprint that says which linenest made the tasks."""
    from importlib.metadata import version

    return {"linenest_version": version("linenest"), "journal_format": _FORMAT}


def other_version(path: Path) -> str | None:
    """Return the version that saved a journal's tasks, if this one cannot take them up."""
    if len(frames := _first_frames(path)) < 2:
        return None
    fingerprint = json.loads(frames[0].payload)
    is_ours = this_version().items() <= fingerprint.items()
    return None if is_ours else str(fingerprint.get("linenest_version"))


def has_tasks(path: Path) -> bool:
    """Whether a journal holds any finished task."""
    return len(_first_frames(path)) == 2


def _first_frames(path: Path) -> list[_Frame]:
    with suppress(FileNotFoundError), path.open("rb", buffering=0) as file:
        return list(islice(_frames(file), 2))
    return []


def describe_changes(old: Mapping[str, Any], new: Mapping[str, Any], prefix: str = "") -> str:
    """Name each value that differs between two fingerprints; empty if none does."""
    changes = []
    for key in {**old, **new}:
        before, now = old.get(key), new.get(key)
        if isinstance(before, dict) and isinstance(now, dict):
            changes.append(describe_changes(before, now, f"{prefix}{key}."))
        # As text, so that NaN equals NaN.
        elif json.dumps(before, sort_keys=True) != json.dumps(now, sort_keys=True):
            changes.append(f"{prefix}{key} was {before!r} and is now {now!r}")
    changes = list(filter(None, changes))
    n_more = len(changes) - _MAX_CHANGES_NAMED
    return "; ".join(changes[:_MAX_CHANGES_NAMED] + [f"{n_more} more differ"] * (n_more > 0))


def _read_task(file: IO[bytes], offset: int, index: int, place: Path) -> TaskArrays:
    frame = _read_frame(file, offset)
    if frame is None or frame.task != index:
        raise RunError(
            f"{place}: task {index} is missing from the journal or damaged. "
            "Run the same command again to redo it."
        )
    return decode(frame.payload)


def _frames(file: IO[bytes]) -> Iterator[_Frame]:
    offset = 0
    while frame := _read_frame(file, offset):
        yield frame
        offset = frame.end


def _read_frame(file: IO[bytes], offset: int) -> _Frame | None:
    """Return the frame at `offset`; None if it is torn."""
    descriptor = file.fileno()
    start = offset + _CHECKSUM.size + _LABEL.size
    prefix = os.pread(descriptor, start - offset, offset)
    if len(prefix) < start - offset:
        return None
    label = prefix[_CHECKSUM.size :]
    index, length = _LABEL.unpack(label)
    if start + length > os.fstat(descriptor).st_size:
        return None
    payload = os.pread(descriptor, length, start)
    if not prefix.startswith(_checksum(label, payload)):
        return None
    return _Frame(index, payload, offset, start + length)


def _checksum(label: bytes, payload: bytes) -> bytes:
    return _CHECKSUM.pack(zlib.crc32(payload, zlib.crc32(label)))
