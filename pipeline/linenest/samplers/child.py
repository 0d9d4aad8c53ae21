"""The pipeline's end of the process that runs MultiNest or PolyChord."""

import atexit
import functools
import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from linenest.errors import InputError
from linenest.samplers.protocol import Batch
from linenest_kernels.external.messages import Fault, Missing, Result, Run, Status, send
from linenest_kernels.system.children import ChildProcess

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
        self._server: ChildProcess | None = None

    def load(self, batch: Batch, announce: Callable[[], None]) -> None:
        """Hand over the batch that later runs refer to."""
        if self._server is None or self._server.process.poll() is not None:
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
        if self._server is None:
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
        if self._server is None:
            return
        server, self._server = self._server, None
        self._link.close()
        server.close(_EXIT_WAIT_S)
        self._log.close()

    def _start(self) -> None:
        extra = os.environ.get("LINENEST_POLYCHORD_PATH") if self._library == "polychord" else None
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(_LAUNCHER_PREFIXES)}
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 (`close` does)
        self._server = ChildProcess(
            "linenest_kernels.external.server:serve",
            environment=inherited | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
            folders=[extra] if extra else [],
            output=self._log,
            cleans_up=True,
        )
        self._link = self._server.link
        send(self._link, self._library)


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
    """Lend a child to one thread. It is kept for the next, unless an error interrupted it."""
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
