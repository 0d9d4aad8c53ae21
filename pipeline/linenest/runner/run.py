"""Running a job: hand out its unfinished tasks, and save each as it comes back."""

import hashlib
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from typing import TYPE_CHECKING, Any

from linenest.errors import InputError
from linenest.runner import mpi
from linenest.runner.command import serving_world
from linenest.runner.job import Job, RunError, encode
from linenest.runner.journal import Journal
from linenest.runner.output import Output
from linenest.runner.progress import show_progress
from linenest.runner.worker import Failed, Finished, warmed_up

if TYPE_CHECKING:
    from collections.abc import Generator

    from linenest.runner.crew import Crew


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
) -> Journal:
    """Run every task of `job` not yet in the journal, and return the journal to read them from.

    Under an MPI launcher, call this from inside `on_root` or `run_command`.

    Parameters
    ----------
    task_sizes
        How many `unit` each task holds, for the progress display. Aim at a second per task.
        The split must not depend on `workers`, or a run could not resume with another number.
    output
        From `claim_output`. Without one the journal is temporary.
    fingerprint
        JSON-like values, nested if need be, that the results depend on: options and checksums.
    workers
        Local cores to use; by default all that this process may. MPI ranks take their place.
    stage
        Names the journal; each run under one `output` needs its own.
    """
    from importlib.metadata import version

    if workers is not None and workers < 1:
        raise InputError(f"--workers is {workers}. Give 1 or more, or leave it out.")
    sizes = [int(size) for size in task_sizes]
    identity = {
        **(fingerprint or {}),
        "linenest_version": version("linenest"),
        "task_split": hashlib.sha256(repr(sizes).encode()).hexdigest()[:12],
    }
    journal = (output or Output(None, overwrite=False)).open_journal(stage, len(sizes), identity)
    if pending := journal.unfinished():
        total, left = sum(sizes), sum(sizes[index] for index in pending)
        with (
            show_progress(total, total - left, unit, quiet=quiet) as advance,
            closing(_execute(job, pending, workers)) as finishing,
        ):
            for index, payload in finishing:
                journal.append(index, payload)
                advance(sizes[index])
    return journal


def _execute(job: Job, pending: list[int], workers: int | None) -> "Generator[Finished]":
    from linenest.runner.crew import hire_crew

    world = serving_world()
    n_cores = world.size if world else min(workers or _usable_cores(), len(pending))
    if n_cores == 1 or len(pending) == 1:
        with warmed_up(job):
            for index in pending:
                yield Finished(index, encode(job.run_task(index)))
    else:
        with hire_crew(job, world, n_cores) as crew:
            yield from _dispatch(crew, deque(pending))


def _dispatch(crew: "Crew", waiting: deque[int]) -> Iterator[Finished]:
    n_held: Counter[int] = Counter()
    n_unfinished = len(waiting)
    while n_unfinished:
        for worker, report in crew.receive():
            if isinstance(report, Failed):
                if report.is_input_error:
                    raise InputError(report.text)
                raise RunError(f"A worker failed:\n{report.text}")
            n_held[worker] -= isinstance(report, Finished)
            # One task ahead hides the round trip. Near the end it would only leave others idle.
            while waiting and n_held[worker] < (2 if len(waiting) > len(crew) else 1):
                crew.assign(worker, waiting.popleft())
                n_held[worker] += 1
            if isinstance(report, Finished):
                n_unfinished -= 1
                yield report


def _usable_cores() -> int:
    from loky import cpu_count  # heeds CPU affinity and container quotas

    return 1 if mpi.is_lone_rank() else int(cpu_count())
