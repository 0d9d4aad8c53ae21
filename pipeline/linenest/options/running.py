"""Options that say how a job is run, and never change its result."""

import re
from dataclasses import dataclass
from typing import NamedTuple

from linenest.errors import InputError

MAX_SHARDS = 100_000


class Shard(NamedTuple):
    """One of the equal parts of an array job, numbered from 0."""

    number: int
    n_shards: int

    def __str__(self) -> str:
        return f"{self.number}/{self.n_shards}"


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
        self.parsed_shard()

    def parsed_shard(self) -> Shard | None:
        """Return the part of the job that this run does; None for all of it."""
        return None


@dataclass(frozen=True, kw_only=True)
class ShardOptions(RunOptions):
    """How a job of many fits is run."""

    shard: str | None = None
    """Do only part I of N, given as I/N with I from 0. `linenest merge` then joins the parts."""

    def parsed_shard(self) -> Shard | None:
        if self.shard is None:
            return None
        text = "/".join(map(str, self.shard)) if isinstance(self.shard, tuple) else str(self.shard)
        if numbers := re.fullmatch(r"\s*(\d{1,9})\s*/\s*(\d{1,9})\s*", text):
            shard = Shard(int(numbers[1]), int(numbers[2]))
            if shard.number < shard.n_shards <= MAX_SHARDS:
                return shard
        raise InputError(
            f"--shard {text} is not valid: give I/N, such as 0/8, with I from 0 to N - 1 and N "
            f"up to {MAX_SHARDS:,}."
        )
