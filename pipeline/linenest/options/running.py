"""Options that say how a job is run, and never change its result."""

from dataclasses import dataclass

from linenest.errors import InputError


# Not a pydantic model: it is never stored, and each model in a command adds 50 ms to --help.
@dataclass(frozen=True, kw_only=True)
class RunOptions:
    """How a job is run."""

    workers: int | None = None
    """Processes that fit (default: the cores this process may use). Under MPI, the ranks do."""
    overwrite: bool = False
    """Replace a finished result."""
    quiet: bool = False
    """Print no progress and no notes."""

    def __post_init__(self) -> None:
        if self.workers is not None and self.workers < 1:
            raise InputError(f"--workers {self.workers} is not valid: give 1 or more.")
