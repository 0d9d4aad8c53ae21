"""What the runner asks of a workflow, and the bytes in which a task's arrays travel."""

import io
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

if TYPE_CHECKING:
    from numpy.typing import NDArray

TaskArrays: TypeAlias = "dict[str, NDArray[Any]]"

_MAX_NPY_HEADER_BYTES = 2**20  # NumPy's default is too small for records with many fields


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


def encode(arrays: TaskArrays) -> bytes:
    """Pack arrays as a row of NPY files, which unlike a pickle can be read without trust."""
    import numpy as np

    stream = io.BytesIO()
    for array in (np.array(list(arrays), dtype=str), *arrays.values()):
        np.save(stream, array, allow_pickle=False)
    return stream.getvalue()


def decode(payload: bytes) -> TaskArrays:
    """Undo `encode`."""
    import numpy as np

    stream = io.BytesIO(payload)
    names = np.load(stream).tolist()
    return {name: np.load(stream, max_header_size=_MAX_NPY_HEADER_BYTES) for name in names}
