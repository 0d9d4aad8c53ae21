"""`linenest merge`."""

from pathlib import Path

from linenest.cli.flags import DEFAULT_RUNNING, Running


def merge(output: Path, /, *, running: Running = DEFAULT_RUNNING) -> None:
    """Make the result of an array job from its shards, or name those that are missing.

    Parameters
    ----------
    output
        The file that every shard was given with -o.
    """
    from linenest.api.merge import run_merge
    from linenest.cli.outcome import announce

    announce(run_merge(output, running))
