"""The worker's side of a run, the same for a thread, a local process and an MPI rank.

The root sends the job, then task indices, then None. The worker answers `Ready`, one
`Finished` per task (or one `Failed`, and then nothing more), and `Stopped`.
"""

import pickle
import platform
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from typing import NamedTuple, Protocol

from linenest.errors import InputError
from linenest.runner.job import Failures, Job, RunError, encode
from linenest.runner.workers.mpi import POLL_S

ONE_THREAD = dict.fromkeys(
    ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"), "1"
)
N_FAILURES_SHOWN = 5
_REUSED_BYTES = 24 * 2**20


class Ready:
    """The kernels are loaded."""


class Finished(NamedTuple):
    """One task's encoded arrays."""

    task: int
    payload: bytes
    n_failed: int = 0
    first_failures: tuple[str, ...] = ()


class Failed(NamedTuple):
    """An `InputError`'s or `RunError`'s message, or any other exception's traceback."""

    text: str
    is_input_error: bool


class Stopped:
    """The last message of a run."""


Report = Ready | Finished | Failed | Stopped


class Work(NamedTuple):
    """A job as the workers get it."""

    job: Job
    failures: "Failures | None" = None
    n_threads: int = 1  # tasks that each worker runs at once

    def finish(self, index: int) -> Finished:
        """Run one task."""
        arrays = self.job.run_task(index)
        failures = self.failures(index, arrays) if self.failures else []
        return Finished(index, encode(arrays), len(failures), tuple(failures[:N_FAILURES_SHOWN]))


class Link(Protocol):
    """A worker's line to the root."""

    def send_bytes(self, message: bytes, /) -> None:
        """Send one message."""

    def recv_bytes(self) -> bytes:
        """Wait for one message, without spinning."""

    def poll(self) -> bool:
        """Tell whether a message has come."""


@contextmanager
def warmed_up(job: Job) -> Iterator[None]:
    """Load the job's kernels and hold its libraries to one thread: the cores are all taken."""
    from threadpoolctl import threadpool_limits

    job.warm_up()
    # Once it has freed a block this large, glibc reuses the memory of smaller arrays. Otherwise it
    # maps each afresh, and the page faults take a fifth of the time of array code.
    bytes(_REUSED_BYTES)
    with threadpool_limits(1):
        yield


def serve(link: Link, load_work: Callable[[], Work]) -> None:
    """Work on one run until the root ends it."""
    orders = iter(lambda: pickle.loads(link.recv_bytes()), None)
    for report in _reports(load_work, link, orders):
        link.send_bytes(pickle.dumps(report))
    for _ in orders:  # after a failure, those sent ahead
        pass
    link.send_bytes(pickle.dumps(Stopped()))


def _reports(load_work: Callable[[], Work], link: Link, orders: Iterator[int]) -> Iterator[Report]:
    try:
        work = load_work()
        with warmed_up(work.job):
            yield Ready()
            if work.n_threads == 1:
                yield from map(work.finish, orders)
            else:
                yield from _on_threads(work, link, orders)
    except InputError as error:
        yield Failed(str(error), is_input_error=True)
    except (FileNotFoundError, PermissionError) as error:
        text = (
            f"{error.filename} cannot be opened on {platform.node()} ({error.strerror}). Every "
            "node must see the inputs and the output's folder at the same paths."
        )
        yield Failed(text, is_input_error=True)
    except RunError as error:
        yield Failed(str(error), is_input_error=False)
    except (Exception, SystemExit):  # noqa: BLE001 (the root raises it)
        yield Failed(traceback.format_exc(), is_input_error=False)


def _on_threads(work: Work, link: Link, orders: Iterator[int]) -> Iterator[Finished]:
    """Run several tasks at once. Only this thread uses the link, as not every MPI allows more."""
    running: set[Future[Finished]] = set()
    with ThreadPoolExecutor(work.n_threads) as pool:
        for index in orders:
            running.add(pool.submit(work.finish, index))
            while running and not link.poll():
                done, running = wait(running, POLL_S, FIRST_COMPLETED)
                yield from (future.result() for future in done)
