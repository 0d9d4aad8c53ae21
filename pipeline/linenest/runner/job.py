"""What the runner asks of a workflow, and the bytes in which a task's arrays travel."""

import ast
import errno
import functools
import json
import math
import os
import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

from linenest.errors import InputError

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

TaskArrays: TypeAlias = "dict[str, NDArray[Any]]"

# How NumPy and astropy tell of a full disk, with no error number.
_SHORT_WRITE = re.compile(r"\d+ requested and \d+ written|Not enough space on disk")


class Job(Protocol):
    """Numbered, independent tasks. Each worker gets a pickled copy, so hold paths, not files."""

    def warm_up(self) -> None:
        """Load or compile the kernels. Called once in each process, before its first task."""

    def run_task(self, index: int) -> TaskArrays:
        """Return named arrays (no object dtype) that depend on nothing but the job and `index`."""


Failures: TypeAlias = "Callable[[int, TaskArrays], list[str]]"
"""Given a task's index and arrays, returns a line on each item in it that could not be fitted."""


class RunError(RuntimeError):
    """The run stopped through no fault of the input: a worker failed, or the disk is full."""


def is_machine_fault(error: BaseException | None) -> bool:
    """Tell a want of memory or disk, which a rerun may not meet, from a fault of the data."""
    return isinstance(error, MemoryError) or full_disk_cause(error) is not None


def cause_of_failure(error: Exception) -> str:
    """Return the message for the one item that an error fails, or raise a fault of the machine.

    Any other error must not end the run, or every resumed run would end at the same item.
    """
    if is_machine_fault(error):
        raise error
    is_explained = isinstance(error, InputError | RunError)
    return str(error) if is_explained else f"{type(error).__name__}: {error}"


def full_disk_cause(error: BaseException | None) -> str | None:
    """Return the system's words if a full disk lies behind an error, however it was wrapped."""
    while error is not None:
        for code in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            # HDF5 gives the cause only in its text.
            if getattr(error, "errno", None) == code or f"errno = {code}," in str(error):
                return os.strerror(code)
        if isinstance(error, OSError) and _SHORT_WRITE.search(str(error)):
            return os.strerror(errno.ENOSPC)
        error = error.__context__
    return None


def encode(arrays: TaskArrays) -> bytes:
    """Pack arrays as a line of JSON and their bytes. Unlike a pickle, that needs no trust."""
    from numpy.lib.format import dtype_to_descr

    if any(array.dtype.hasobject for array in arrays.values()):
        raise TypeError("a task cannot return arrays of objects")
    layout = {name: (repr(dtype_to_descr(a.dtype)), a.shape) for name, a in arrays.items()}
    return b"".join([json.dumps(layout).encode(), b"\n", *(a.tobytes() for a in arrays.values())])


def decode(payload: bytes) -> TaskArrays:
    """Undo `encode`."""
    import numpy as np

    arrays, buffer, offset = {}, memoryview(payload), payload.index(b"\n") + 1
    for name, (description, shape) in json.loads(payload[:offset]).items():
        dtype = _parse_dtype(description)
        end = offset + dtype.itemsize * math.prod(shape)
        arrays[name], offset = np.ndarray(shape, dtype, bytearray(buffer[offset:end])), end
    return arrays


@functools.lru_cache(maxsize=256)  # parsing would take most of the time of a merge
def _parse_dtype(description: str) -> "np.dtype[Any]":
    from numpy.lib.format import descr_to_dtype

    return descr_to_dtype(ast.literal_eval(description))
