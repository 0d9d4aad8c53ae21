"""What is done, what failed and the time left, for a run in any state."""

from __future__ import annotations

import shlex
import time
from dataclasses import dataclass, field
from pathlib import Path

from linenest.errors import InputError
from linenest.notices import labelled
from linenest.paths import PathLike
from linenest.runner.folders import as_ranges, resolve, run_folder
from linenest.runner.progress import clock
from linenest.runner.status import Count, Unfinished
from linenest.runner.workers.worker import N_FAILURES_SHOWN


@dataclass(frozen=True, repr=False)
class Status:
    """The state of the run that makes one output."""

    path: Path
    state: str
    """`running`, `stopped`, `ready to merge` or `finished`."""
    counts: list[Count] = field(default_factory=list)
    """`done`, `total` and `unit` of each stage."""
    n_failed: int = 0
    failures: list[str] = field(default_factory=list)
    """The first few, with their causes."""
    time_left_s: float | None = 0.0
    """For the fits, at their last pace and with all shards side by side; None if not yet known."""
    shards: dict[str, list[int]] = field(default_factory=dict)
    """The numbers of those that are `done`, `running`, `stopped` and `not started`."""
    idle_s: float | None = None
    """Time since the last task finished."""
    other_version: str | None = None
    """The version of linenest that began the run, if this one can neither resume nor merge it."""

    def summary(self) -> str:
        """Return what `linenest status` prints."""
        done = [
            f"{done:,} of {total:,} {unit} ({100 * done // total if total else 100}%)"
            for done, total, unit in self.counts
        ]
        more = ["..."] if self.n_failed > len(self.failures) else []
        lines = {
            "Done": "\n".join(done) or ("" if self.state == "finished" else "nothing yet"),
            "Failed": "\n".join([f"{self.n_failed:,}", *self.failures, *more]),
            "Shards": "\n".join(f"{name}: {as_ranges(n)}" for name, n in self.shards.items()),
            "Time left": self._time_left(),
            "Last task": "" if self.idle_s is None else f"{clock(self.idle_s)} ago",
            "Next": self._next_step(),
        }
        return labelled(f"{self.path}: {self.state}", lines)

    __repr__ = summary

    def _time_left(self) -> str:
        if self.state in ("finished", "ready to merge") or self._needs_other_version:
            return ""
        if self.time_left_s is None:
            return "not known yet"
        if self.time_left_s == 0:
            return "only the last steps and the writing of the result"
        is_waiting = self.state == "stopped" or self.shards.keys() - {"done", "running"}
        return f"about {clock(self.time_left_s)}{', once all is running' if is_waiting else ''}"

    @property
    def _needs_other_version(self) -> bool:
        return self.other_version is not None and self.state != "running"

    def _next_step(self) -> str:
        if self._needs_other_version:
            return (
                f"another version of linenest ({self.other_version}) began this run. Finish it "
                "with that one,\nor start again with --overwrite"
            )
        merge = f"linenest merge {shlex.quote(str(self.path))}"
        if self.state != "stopped":
            return merge if self.state == "ready to merge" else ""
        missing = [n for state, numbers in self.shards.items() if state != "done" for n in numbers]
        if missing:
            return f"run shards {as_ranges(missing)}, then {merge}"
        return "repeat the command, which resumes the run"


def status(output: PathLike) -> Status:
    """Report on the run that makes `output`, be it live, dead, sharded or finished."""
    path, target = Path(output), resolve(output)
    run = Unfinished.read(target)
    is_live = any(part.is_live for part in run.parts)
    last_time = max(part.last_time for part in run.parts)
    # A journal newer than the result belongs to a run that is to replace it.
    if not is_live and target.exists() and target.stat().st_mtime + 0.02 >= last_time:
        return _of_result(path)
    if not run_folder(target).is_dir():
        raise InputError(f"{path}: no run has begun on this output. Give the name that follows -o.")
    shards = run.shard_states()
    state = "running" if is_live else "ready to merge" if list(shards) == ["done"] else "stopped"
    n_failed, failures = run.failures()
    return Status(
        path,
        state,
        run.counts(),
        n_failed,
        failures[:N_FAILURES_SHOWN],
        run.time_left_s(),
        shards,
        max(time.time() - last_time, 0.0) if last_time else None,
        next((part.other_version for part in run.parts if part.other_version), None),
    )


def _of_result(path: Path) -> Status:
    from linenest.results.base import load

    if (outcome := load(path).outcome()) is None:
        return Status(path, "finished")
    n_items, unit, failures = outcome
    counts = [Count(n_items, n_items, unit)]
    return Status(path, "finished", counts, len(failures), failures[:N_FAILURES_SHOWN])
