"""`linenest merge`."""

from pathlib import Path

from linenest.cli.flags import DEFAULT_RUNNING, Running
from linenest.cli.workflow import conclude


def merge(output: Path, /, *, running: Running = DEFAULT_RUNNING) -> None:
    """Make the result of an array job from its shards, or name those that are missing.

    Parameters
    ----------
    output
        The file that every shard was given with -o.
    """
    from linenest.api.merge import run_merge

    conclude(run_merge(output, running))
