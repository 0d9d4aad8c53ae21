"""Runs many independent tasks, on local cores or under MPI, and loses none to a kill.

A workflow looks like this::

    def work():
        with claim_run(path, Command(kind, arguments, options), running, inputs=files) as output:
            finished = run_tasks(job, sizes, output=output, fingerprint={...}, workers=workers)
            if output.shard:
                return
            with output.writing() as partial:
                write_result(partial, finished)  # iterates: one dict of arrays per task

    on_root(work)  # from Python; a command line uses sys.exit(run_command(work))

Importing this package imports nothing heavy.
"""

from linenest.runner.command import on_root, run_command
from linenest.runner.job import Job, RunError, TaskArrays
from linenest.runner.journal import Journal
from linenest.runner.output import Command, Output, claim_output, claim_run
from linenest.runner.run import Stage, run_tasks
from linenest.runner.workers.mpi import rank_in_node

__all__ = [
    "Command",
    "Job",
    "Journal",
    "Output",
    "RunError",
    "Stage",
    "TaskArrays",
    "claim_output",
    "claim_run",
    "on_root",
    "rank_in_node",
    "run_command",
    "run_tasks",
]
