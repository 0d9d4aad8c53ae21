"""An append-only file of finished tasks that no kill can corrupt.

The file is a row of frames: a checksum, the task's index, the payload's length, the payload.
The first frame holds the run's fingerprint as JSON. Reading stops at the first frame that is
short or fails its checksum, and new frames are written from there.
"""

import json
import os
import struct
import tempfile
import weakref
import zlib
from array import array
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Any

from linenest.errors import InputError
from linenest.runner.job import RunError, TaskArrays, decode

_CHECKSUM = struct.Struct("<I")
_LABEL = struct.Struct("<qQ")  # index, length
_FINGERPRINT_INDEX = -1
_UNFINISHED = 0  # no task's frame starts where the fingerprint does


class Journal:
    """The finished tasks of one run. Iterating reads them in index order, one at a time.

    Parameters
    ----------
    path
        The file to resume or start; None for a temporary one.
    fingerprint
        All that the results depend on. Tasks saved under another one raise `InputError`,
        or with `overwrite` are dropped.
    """

    def __init__(
        self,
        path: Path | None,
        n_tasks: int,
        fingerprint: Mapping[str, Any],
        *,
        overwrite: bool = False,
    ) -> None:
        self._place = path.parent if path else Path(tempfile.gettempdir())
        self._file: IO[bytes] = (
            path.open("a+b", buffering=0) if path else tempfile.TemporaryFile("a+b", buffering=0)  # noqa: SIM115
        )
        self.close = weakref.finalize(self, self._file.close)
        self._offsets = array("q", [_UNFINISHED]) * n_tasks
        self._end = 0
        header = json.dumps(fingerprint, default=str).encode()
        self._recover(json.loads(header), overwrite)
        self._file.truncate(self._end)
        if self._end == 0:
            self._write_frame(_FINGERPRINT_INDEX, header)

    def unfinished(self) -> list[int]:
        """Return the indices of the tasks still to do."""
        return [index for index, offset in enumerate(self._offsets) if offset == _UNFINISHED]

    def append(self, index: int, payload: bytes) -> None:
        """Save one task's encoded arrays."""
        self._offsets[index] = self._write_frame(index, payload)

    def __len__(self) -> int:
        return len(self._offsets)

    def __getitem__(self, index: int) -> TaskArrays:
        frame = self._read_frame(self._offsets[index])
        if frame is None or frame[0] == _FINGERPRINT_INDEX:
            raise RunError(
                f"{self._place}: task {index} is missing from the journal or damaged. "
                "Run the same command again to redo it."
            )
        return decode(frame[1])

    def __iter__(self) -> Iterator[TaskArrays]:
        return (self[index] for index in range(len(self)))

    def _recover(self, fingerprint: dict[str, Any], overwrite: bool) -> None:
        frames = self._frames()
        header = next(frames, None)
        if header is None:
            return
        changes = list(_changes(json.loads(header[1]), fingerprint))
        if not changes:
            self._end = header[2]
            for index, _, end in frames:
                self._offsets[index], self._end = self._end, end
        elif not overwrite and next(frames, None):
            raise InputError(
                f"{self._place} holds an unfinished run that differs from this one: "
                f"{'; '.join(changes)}. Repeat the earlier command to finish it, or add "
                "--overwrite to discard it."
            )

    def _frames(self) -> Iterator[tuple[int, bytes, int]]:
        offset = 0
        while frame := self._read_frame(offset):
            yield frame
            offset = frame[2]

    def _read_frame(self, offset: int) -> tuple[int, bytes, int] | None:
        """Return the index, the payload and where the next frame starts; None if torn."""
        descriptor = self._file.fileno()
        start = offset + _CHECKSUM.size + _LABEL.size
        file_size = os.fstat(descriptor).st_size
        if start > file_size:
            return None
        prefix = os.pread(descriptor, start - offset, offset)
        label = prefix[_CHECKSUM.size :]
        index, length = _LABEL.unpack(label)
        if start + length > file_size:
            return None
        payload = os.pread(descriptor, length, start)
        if not prefix.startswith(_checksum(label, payload)):
            return None
        return index, payload, start + length

    def _write_frame(self, index: int, payload: bytes) -> int:
        label = _LABEL.pack(index, len(payload))
        frame = _checksum(label, payload) + label + payload
        unwritten = memoryview(frame)
        try:
            while unwritten:
                unwritten = unwritten[self._file.write(unwritten) :]
        except OSError as error:
            raise RunError(
                f"{self._place}: cannot save finished work ({error.strerror}). "
                "Make room, then run the same command again."
            ) from error
        offset, self._end = self._end, self._end + len(frame)
        return offset


def _checksum(label: bytes, payload: bytes) -> bytes:
    return _CHECKSUM.pack(zlib.crc32(payload, zlib.crc32(label)))


def _changes(old: dict[str, Any], new: dict[str, Any], prefix: str = "") -> Iterator[str]:
    for key in old | new:
        before, now = old.get(key), new.get(key)
        if isinstance(before, dict) and isinstance(now, dict):
            yield from _changes(before, now, f"{prefix}{key}.")
        # As text, so that NaN equals NaN.
        elif json.dumps(before, sort_keys=True) != json.dumps(now, sort_keys=True):
            yield f"{prefix}{key} was {before!r} and is now {now!r}"
