"""Options that say how a job is run, and never change its result."""

from pydantic import Field

from linenest.options.fitting import Options


class RunOptions(Options):
    """How a job is run."""

    workers: int | None = Field(None, ge=1)
    """Processes that fit (default: the cores this process may use). Under MPI, the ranks do."""
    overwrite: bool = False
    """Replace a finished result."""
    quiet: bool = False
    """Print no progress and no notes."""
