"""The workers of one run as the root sees them: numbered, whatever their kind."""

import pickle
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import wait

from linenest.errors import InputError
from linenest.runner.job import RunError
from linenest.runner.workers.local import ProcessWorker, ThreadWorker
from linenest.runner.workers.mpi import POLL_S, World
from linenest.runner.workers.worker import Ready, Report, Stopped, Work

# In a larger job one more core gains little, and the root needs all of it for dispatch.
MAX_CORES_WITH_ROOT_SHARE = 16
_LOCAL_POLL_S = 0.5


class WorkerPool:
    """Local workers are numbered 0, -1, -2 and so on; MPI ranks keep their own numbers."""

    def __init__(self, world: World | None) -> None:
        self._world = world
        self._local: dict[int, ThreadWorker | ProcessWorker] = {}
        self._ranks = range(1, world.size if world else 1)
        self._ready: set[int] = set()

    def __len__(self) -> int:
        return len(self._local) + len(self._ranks)

    def start(self, work: Work, n_cores: int) -> None:
        """Start the workers. Each reports `Ready` once it has warmed up."""
        pickled_work = pickle.dumps(work)
        has_share = n_cores <= MAX_CORES_WITH_ROOT_SHARE or work.n_threads > 1
        numbers = range(0) if self._world else range(-1, -(n_cores - has_share) - 1, -1)
        for number in numbers:
            self._local[number] = ProcessWorker()
        if has_share:
            self._local[0] = ThreadWorker(work)
        if self._world:
            self._world.is_in_run = True
        for number in (*numbers, *self._ranks):
            self._send(number, pickled_work)

    def assign(self, worker: int, index: int) -> None:
        """Add a task to a worker's queue."""
        self._send(worker, pickle.dumps(index))

    def receive(self) -> list[tuple[int, Report]]:
        """Return the workers' reports, waiting briefly if there are none."""
        arrival = self._world.take() if self._world else None
        messages = [arrival] if arrival else []
        messages += self._receive_local(0 if arrival else POLL_S if self._world else _LOCAL_POLL_S)
        reports = [(worker, pickle.loads(message)) for worker, message in messages]
        self._ready.update(worker for worker, report in reports if isinstance(report, Ready))
        return reports

    def release_ranks(self) -> None:
        """End the run on every rank, dropping late reports so that the next run starts clean."""
        if self._world is None:
            return
        for rank in self._ranks:
            self._world.post(rank, pickle.dumps(None))
        n_busy = len(self._ranks)
        while n_busy:
            n_busy -= isinstance(pickle.loads(self._world.recv_bytes()), Stopped)
        self._world.is_in_run = False

    def close_local(self, *, finished: bool) -> None:
        """End the local workers: in good order if the run has `finished`, else at once."""
        for worker in self._local.values():
            with suppress(ConnectionError):
                if finished:
                    worker.link.send_bytes(pickle.dumps(None))
        for number, worker in self._local.items():
            # A process that is still starting has nothing to clean up; a thread cannot be killed.
            worth_waiting = number in self._ready or isinstance(worker, ThreadWorker)
            worker.close(wait=finished and worth_waiting)

    def _send(self, worker: int, message: bytes) -> None:
        if self._world and worker in self._ranks:
            self._world.post(worker, message)
        else:
            with self._watching(worker):
                self._local[worker].link.send_bytes(message)

    def _receive_local(self, timeout_s: float) -> list[tuple[int, bytes]]:
        if not self._local:
            time.sleep(timeout_s)
            return []
        readable = wait([worker.link for worker in self._local.values()], timeout_s)
        messages = []
        for number, worker in self._local.items():
            if worker.link in readable:
                with self._watching(number):
                    messages.append((number, worker.link.recv_bytes()))
            elif isinstance(worker, ProcessWorker):
                worker.check_alive()  # a child of a dead worker may hold its link open
        return messages

    @contextmanager
    def _watching(self, number: int) -> Iterator[None]:
        """Turn a broken link into a message that says how the worker ended."""
        try:
            yield
        except (EOFError, OSError) as error:
            if isinstance(worker := self._local[number], ProcessWorker):
                worker.check_alive(wait_s=2.0)
            raise RunError("A worker stopped answering. Run the same command again.") from error


@contextmanager
def worker_pool(work: Work, world: World | None, n_cores: int) -> Iterator[WorkerPool]:
    """Yield the workers for one run, and leave none of them working afterwards."""
    pool = WorkerPool(world)
    finished = False
    try:
        pool.start(work, n_cores)
        yield pool
        finished = True
        pool.release_ranks()
    except InputError:
        # The caller may go on after this one. Any other error aborts the ranks, in `on_root`.
        pool.release_ranks()
        raise
    finally:
        pool.close_local(finished=finished)
