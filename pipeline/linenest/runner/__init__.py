"""Runs many independent tasks, on local cores or under MPI, and loses none to a kill.

A workflow looks like this::

    def work():
        with claim_output(path, inputs=[cube_path], overwrite=overwrite) as output:
            finished = run_tasks(job, sizes, output=output, fingerprint={...}, workers=workers)
            with output.writing() as partial:
                write_result(partial, finished)  # iterates: one dict of arrays per task

    on_root(work)  # from Python; a command line uses sys.exit(run_command(work))

Importing this package imports nothing heavy.
"""

from linenest.runner.command import on_root, run_command
from linenest.runner.job import Job, RunError, TaskArrays
from linenest.runner.journal import Journal
from linenest.runner.output import Output, claim_output
from linenest.runner.run import run_tasks

__all__ = [
    "Job",
    "Journal",
    "Output",
    "RunError",
    "TaskArrays",
    "claim_output",
    "on_root",
    "run_command",
    "run_tasks",
]
