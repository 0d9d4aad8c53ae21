"""The pipeline's end of the process that runs MultiNest or PolyChord."""

import atexit
import functools
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Pipe
from pathlib import Path

from linenest.errors import InputError
from linenest.samplers.protocol import Batch
from linenest_kernels.external.messages import Fault, Missing, Result, Run, Status, send

_START = (
    "import sys; sys.path[:] = sys.argv[3:]; from linenest_kernels.external.server import serve; "
    "serve(sys.argv[1], int(sys.argv[2]))"
)
_HOW_TO_INSTALL = {
    "multinest": "Run `pip install pymultinest` and `conda install -c conda-forge multinest`, "
    "then add the folder of libmultinest to LD_LIBRARY_PATH.",
    "polychord": "Run `pip install git+https://github.com/PolyChord/PolyChordLite`, which needs "
    "gfortran, or set LINENEST_POLYCHORD_PATH to the folder that holds pypolychord.",
}
# With these, a library built for MPI would try to join the pipeline's job.
_LAUNCHER_PREFIXES = ("PMI", "OMPI_", "HYDRA_", "HYDI_", "MPIR_", "MV2_", "I_MPI_", "SLURM_")
_EXIT_WAIT_S = 2.0


class Child:
    """A sampling server, started on first use and again after it has died."""

    def __init__(self, library: str) -> None:
        self._library = library
        self._process: subprocess.Popen[bytes] | None = None

    def load(self, batch: Batch, announce: Callable[[], None]) -> None:
        """Hand over the batch that later runs refer to."""
        if self._process is None or self._process.poll() is not None:
            self.close()
            self._start()
        self._batch = batch
        try:
            send(self._link, batch)
            while (reply := self._link.recv()) is Status.COMPILING:
                announce()
        except (EOFError, ConnectionError):
            self._log.seek(0)
            said = self._log.read().decode(errors="replace")
            raise RuntimeError(f"The process for {self._library} did not start:\n{said}") from None
        if isinstance(reply, Missing):
            reason = " ".join(reply.reason.split())
            raise InputError(
                f"--sampler {self._library}: the library cannot be loaded ({reason}). "
                f"{_HOW_TO_INSTALL[self._library]} The default sampler needs no library."
            )

    def run(self, run: Run) -> Result | Fault:
        if self._process is None:
            self.load(self._batch, lambda: None)
        try:
            send(self._link, run)
            answer: Result | Fault = self._link.recv()
        except (EOFError, ConnectionError):
            self.close()
            return Fault("STOPPED", "The sampling server died.")
        return answer

    def close(self) -> None:
        """Let the server end its run and remove its files, then kill whatever is left."""
        if self._process is None:
            return
        process, self._process = self._process, None
        self._link.close()
        with suppress(subprocess.TimeoutExpired):
            process.wait(_EXIT_WAIT_S)
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        self._log.close()

    def _start(self) -> None:
        extra = os.environ.get("LINENEST_POLYCHORD_PATH") if self._library == "polychord" else None
        folders = [str(Path(each).absolute()) for each in ([extra] if extra else []) + sys.path]
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(_LAUNCHER_PREFIXES)}
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 (`close` does)
        self._link, far_end = Pipe()
        with far_end:
            self._process = subprocess.Popen(
                [sys.executable, "-c", _START, self._library, str(far_end.fileno()), *folders],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=self._log,
                pass_fds=[far_end.fileno()],
                env=inherited | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
                start_new_session=True,  # so that it outlives a killed worker, to clean up
            )


@functools.cache
def _idle_children(library: str, process_id: int) -> list[Child]:
    """Return the children that no thread is using. A fork of this process gets its own."""
    idle: list[Child] = []

    @atexit.register
    def close_all() -> None:
        while idle and os.getpid() == process_id:
            idle.pop().close()

    return idle


@contextmanager
def borrowed_child(library: str) -> Iterator[Child]:
    """Lend a child to one thread. It is kept for the next, unless it was left in mid-sentence."""
    idle = _idle_children(library, os.getpid())
    try:
        child = idle.pop()
    except IndexError:
        child = Child(library)
    try:
        yield child
    except BaseException:
        child.close()
        raise
    idle.append(child)
