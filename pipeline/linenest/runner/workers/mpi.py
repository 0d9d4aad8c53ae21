"""The only module that imports mpi4py, and only under a launcher that started several copies."""

import functools
import os
import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, NoReturn, TypeVar, cast

from linenest.errors import InputError

if TYPE_CHECKING:
    from mpi4py import MPI

T = TypeVar("T")

POLL_S = 0.002  # a blocking MPI call spins a core; polling at this pace costs about 1% of one
_FIRST_POLL_S = 0.00005
_ORPHAN_POLL_S = 1.0

# mpiexec's come first: inside a SLURM job it starts its own daemons through srun.
_MPIEXEC_SIZES = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "MV2_COMM_WORLD_SIZE")
_LAST_WORDS_S = 0.5
_SRUN_SIZE = "SLURM_STEP_NUM_TASKS"


class World:
    """This process's place among the ranks. No call here spins while it waits."""

    def __init__(self, communicator: "MPI.Intracomm") -> None:
        from mpi4py import MPI

        self._communicator = communicator
        self._status = MPI.Status()
        self._sends: list[MPI.Request] = []
        self.rank: int = communicator.rank
        self.size: int = communicator.size
        node = communicator.Split_type(MPI.COMM_TYPE_SHARED)
        self.rank_in_node: int = node.rank
        node.Free()
        self.is_in_run = False  # on the root: the other ranks hold a job and expect its tasks

    def post(self, rank: int, message: bytes) -> None:
        """Start sending, without waiting for a rank that may be busy."""
        if len(self._sends) > 2 * self.size:
            self._all_sent()
        self._sends.append(self._communicator.Isend(message, rank))

    def flush(self) -> None:
        """Wait until all that was posted has gone."""
        _wait_for(self._all_sent)

    def poll(self) -> bool:
        """Tell whether a message has come."""
        return self._communicator.Iprobe()

    def take(self) -> tuple[int, bytes] | None:
        """Return a sender's rank and its message, if one has come."""
        # MPI may only fetch a message during one probe, and show it at the next.
        for _ in range(2):
            if (arrival := self._communicator.Improbe(status=self._status)) is not None:
                message = bytearray(self._status.Get_count())
                arrival.Recv(message)
                return self._status.source, cast(bytes, message)  # a copy would slow the root
        return None

    def send_bytes(self, message: bytes, /) -> None:
        """Send to the root."""
        self.post(0, message)
        self.flush()

    def recv_bytes(self) -> bytes:
        """Wait for a message from the root."""
        return _wait_for(self.take)[1]

    def abort(self) -> NoReturn:
        """End every rank at once, with status 1."""
        from mpi4py import MPI

        # The launcher drops any output that it has not yet passed on, such as the cause.
        time.sleep(_LAST_WORDS_S)
        MPI.COMM_WORLD.Abort(1)

    def _all_sent(self) -> bool:
        self._sends = [request for request in self._sends if not request.Test()]
        return not self._sends


@functools.cache
def world() -> World | None:
    """Join the other ranks; None if no launcher started any. The first call is collective."""
    variable = next((name for name in (*_MPIEXEC_SIZES, _SRUN_SIZE) if name in os.environ), None)
    n_copies = int(os.environ[variable]) if variable else 1
    if n_copies == 1:
        return None
    started = f"A launcher started {n_copies} copies of linenest ({variable}={n_copies})"
    try:
        import mpi4py

        mpi4py.rc(initialize=False, finalize=True)
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:  # the latter: mpi4py found no MPI library
        raise InputError(
            f"{started}, but mpi4py cannot be loaded ({str(error).splitlines()[0]}). Install "
            "the `mpi` extra and load your site's MPI, or install the `mpich` extra; or run "
            "without the launcher to use this machine's cores."
        ) from error
    if not MPI.Is_initialized() and not _would_abort(MPI.Get_library_version()):
        MPI.Init_thread()
    if not MPI.Is_initialized() or MPI.COMM_WORLD.size == 1:
        raise InputError(
            f"{started}, but each sees an MPI world of one, so all would do the same work. Use "
            "the mpiexec of the MPI that mpi4py loads, or srun with --mpi=pmi2 for MPICH or "
            f"--mpi=pmix for Open MPI; or unset {variable} if only this copy runs."
        )
    threading.Thread(target=_die_with_launcher, args=(os.getppid(),), daemon=True).start()
    return World(MPI.COMM_WORLD.Dup())


def _die_with_launcher(parent_pid: int) -> None:
    """Open MPI's ranks outlive a killed mpiexec, and the root would keep the output locked."""
    while os.getppid() == parent_pid:
        time.sleep(_ORPHAN_POLL_S)
    os._exit(1)


def _would_abort(library: str) -> bool:
    """MPICH built without PMIx dies in its start under such a launcher, and gives no remedy."""
    is_pmix = "PMIX_RANK" in os.environ and not {"PMI_FD", "PMI_PORT"} & os.environ.keys()
    return is_pmix and library.startswith("MPICH Version") and "with-pmix" not in library


def rank_in_node() -> int | None:
    """Return this rank's number among those on its machine; None without MPI."""
    ranks = world()
    return ranks.rank_in_node if ranks else None


def is_lone_rank() -> bool:
    """Tell `mpiexec -n 1`, which asks for one core, from `srun -n 1`, which may grant many."""
    return _SRUN_SIZE not in os.environ and any(name in os.environ for name in _MPIEXEC_SIZES)


def _wait_for(attempt: Callable[[], T | None]) -> T:
    pause_s = _FIRST_POLL_S
    while not (outcome := attempt()):
        time.sleep(pause_s)
        pause_s = min(2 * pause_s, POLL_S)
    return outcome
