"""Running a job: hand out its unfinished tasks, and save each as it comes back."""

import hashlib
import os
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from linenest.errors import InputError
from linenest.options.running import RunOptions
from linenest.runner.command import serving_world
from linenest.runner.folders import LOG_SUFFIX, as_ranges, run_folder, started_shards
from linenest.runner.inputs import InputChangedError
from linenest.runner.job import Failures, Job, RunError
from linenest.runner.journal import Journal, this_version
from linenest.runner.log import open_log
from linenest.runner.output import Output
from linenest.runner.progress import Tally, show_progress
from linenest.runner.shards import assign_shards, is_merging
from linenest.runner.workers import mpi
from linenest.runner.workers.worker import Failed, Finished, Work, warmed_up

if TYPE_CHECKING:
    from linenest.runner.follower import Follower
    from linenest.runner.workers.pool import WorkerPool

Costs = Callable[[], Sequence[float]]

_THREADS_PER_RANK, _MAX_THREADS = 4, 16


def run_tasks(
    job: Job,
    task_sizes: Iterable[int],
    *,
    output: Output | None = None,
    fingerprint: Mapping[str, Any] | None = None,
    workers: int | None = None,
    quiet: bool = False,
    unit: str = "spectra",
    stage: str = "fit",
    failures: "Failures | None" = None,
    threaded: bool = False,
    costs: Costs | None = None,
) -> Journal:
    """Run every task of `job` not yet in the journal, and return the journal to read them from.

    Under an MPI launcher, call this from inside `on_root` or `run_command`.

    Parameters
    ----------
    task_sizes
        How many `unit` each task holds, for the progress display. Aim at a second per task.
        The split must not depend on `workers`, or a run could not resume with another number.
    output
        From `claim_run` or `claim_output`. Without one the journal is temporary. For a shard,
        only its share of the tasks is run.
    fingerprint
        JSON-like values, nested if need be, that the results depend on: options and checksums.
    workers
        Local cores to use; by default all that this process may. MPI ranks take their place.
    stage
        Names the journal; each run under one `output` needs its own.
    failures
        A picklable function that names a task's failed items, for `linenest status`.
    threaded
        Run several tasks at once on threads of one process, or of each rank, as suits a GPU.
    costs
        Returns a better guess than `task_sizes` at each task's cost. Only shards call it.
    """
    opened = Stage(
        output or Output(None, overwrite=False), stage, task_sizes, fingerprint or {}, costs=costs
    )
    running = RunOptions(workers=workers, quiet=quiet)
    return opened.run(job, running, unit=unit, failures=failures, threaded=threaded)


class Stage:
    """Tasks with one journal. `share` lists those that are this run's to do; `run` does them.

    A `private` stage is neither divided between shards nor merged.
    """

    def __init__(
        self,
        output: Output,
        name: str,
        task_sizes: Iterable[int],
        fingerprint: Mapping[str, Any],
        *,
        costs: Costs | None = None,
        private: bool = False,
    ) -> None:
        self._sizes = sizes = [int(size) for size in task_sizes]
        identity = {
            **fingerprint,
            **this_version(),
            "task_split": hashlib.sha256(repr(sizes).encode()).hexdigest()[:12],
        }
        self.journal = output.open_journal(name, len(sizes), identity, private=private)
        self._inputs = output.inputs
        self._log = output.folder and output.folder / (name + LOG_SUFFIX)
        self._whole = None if private else sum(sizes)
        costs = costs or sizes.copy
        self.share: Sequence[int] = range(len(sizes))
        if output.shard and not private:
            owners = assign_shards(costs(), output.shard.n_shards)
            self.share = [index for index in self.share if owners[index] == output.shard.number]
        elif output.path and is_merging() and not private:
            self._require_shards_whole(output.path, name, costs)

    def run(
        self,
        job: Job,
        running: RunOptions,
        *,
        unit: str,
        failures: "Failures | None" = None,
        threaded: bool = False,
        follower: "Follower | None" = None,
    ) -> Journal:
        """Do what is left of the share, and tell the `follower` how far the journal is whole."""
        work = Work(job, failures, _threads_per_device(running.workers) if threaded else 1)
        sizes, pending = self._sizes, sorted(set(self.journal.unfinished()) & set(self.share))
        total, left = (sum(sizes[index] for index in tasks) for tasks in (self.share, pending))
        tally, n_whole = Tally(total, total - left, unit), 0
        with open_log(self._log, tally, self._whole) as log:
            if not pending:
                return self.journal
            with (
                show_progress(tally, quiet=running.quiet) as advance,
                _executing(work, pending, running.workers) as finishing,
                self._with_unchanged_inputs(),
            ):
                for finished in finishing:
                    is_checked = self._inputs.check_if_due()
                    self.journal.append(finished.task, finished.payload)
                    if is_checked:
                        self.journal.confirm()
                    advance(sizes[finished.task])
                    log(finished)
                    if follower:
                        follower.advance(n_whole := self.journal.first_unfinished(n_whole))
        return self.journal

    @contextmanager
    def _with_unchanged_inputs(self) -> Iterator[None]:
        """If an input has changed, keep only the tasks that are known to have ended before that."""
        try:
            with self._inputs.blamed_if_changed():
                yield
            self._inputs.check()
        except InputChangedError:
            self.journal.drop_unconfirmed()
            raise

    def _require_shards_whole(self, path: Path, name: str, costs: Costs) -> None:
        shards = started_shards(path)
        is_sharded = any((run_folder(path, s) / (name + LOG_SUFFIX)).exists() for s in shards)
        if is_sharded and (lost := self.journal.unfinished()):
            owners = assign_shards(costs(), shards[0].n_shards)
            raise InputError(
                f"{path}: work is missing from the journals of shards "
                f"{as_ranges({owners[index] for index in lost})} of {shards[0].n_shards}. Run "
                "those again, then merge."
            )


@contextmanager
def _executing(work: Work, pending: list[int], workers: int | None) -> Iterator[Iterator[Finished]]:
    from linenest.runner.workers.pool import worker_pool

    world = serving_world()
    n_cores = world.size if world else min(workers or _usable_cores(), len(pending))
    if len(pending) == 1 or n_cores == work.n_threads == 1:
        with warmed_up(work.job):
            yield map(work.finish, pending)
    else:
        with worker_pool(work, world, n_cores if world or work.n_threads == 1 else 1) as pool:
            yield _dispatch(pool, deque(pending), work.n_threads)


def _dispatch(pool: "WorkerPool", waiting: deque[int], n_threads: int = 1) -> Iterator[Finished]:
    n_held: Counter[int] = Counter()
    n_unfinished = len(waiting)
    while n_unfinished:
        for worker, report in pool.receive():
            if isinstance(report, Failed):
                if report.is_input_error:
                    raise InputError(report.text)
                raise RunError(f"A worker failed:\n{report.text}")
            n_held[worker] -= isinstance(report, Finished)
            # One task ahead hides the round trip. Near the end it would only leave others idle.
            while waiting and n_held[worker] < n_threads + (len(waiting) > len(pool)):
                pool.assign(worker, waiting.popleft())
                n_held[worker] += 1
            if isinstance(report, Finished):
                n_unfinished -= 1
                yield report


def thread_pool() -> Executor:
    """Return threads for the work on arrays that makes a result from the fits."""
    return ThreadPoolExecutor(min(_usable_cores(), _MAX_THREADS))


def _threads_per_device(workers: int | None) -> int:
    if serving_world():
        return _THREADS_PER_RANK
    return workers or min(max(_usable_cores(), 2), _MAX_THREADS)


def _usable_cores() -> int:
    from loky import cpu_count  # heeds CPU affinity and container quotas

    n_cores = 1 if mpi.is_lone_rank() else int(cpu_count())
    # Not every SLURM holds a job to the cores that it was granted.
    return min(n_cores, int(os.environ.get("SLURM_CPUS_ON_NODE", n_cores)))
