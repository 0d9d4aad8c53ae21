"""Runs many independent tasks, on local cores or under MPI, and loses none to a kill.

Workflows reach it through `linenest.driver`. Importing this package imports nothing heavy.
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
