"""The log beside each journal, from which `linenest status` tells how far a run has come.

It has a line of JSON as a stage starts or resumes, and one for each finished task. No result
depends on it.
"""

import json
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from linenest.runner.progress import Tally
from linenest.runner.workers.worker import Finished


@dataclass(frozen=True)
class StageLog:
    """Where one stage of one run stood when it last wrote."""

    unit: str
    total: int
    whole: int | None  # the total over all shards, if they divide this stage
    began: float  # the stage's first start, in seconds of Unix time
    time: float
    done: int
    rate: float | None
    failures: dict[int, tuple[int, list[str]]]  # by task: their number, and the first few


@contextmanager
def open_log(
    path: Path | None, tally: Tally, whole: int | None
) -> Iterator[Callable[[Finished], None]]:
    """Yield a function to call for each finished task, once `tally` has counted it."""
    if path is None:
        yield lambda _: None
        return
    with path.open("ab", buffering=0) as file:

        def write(line: dict[str, Any]) -> None:
            line |= {"time": round(time.time(), 3), "done": tally.done, "rate": tally.rate()}
            with suppress(OSError):  # the journal reports a full disk
                file.write(
                    b"\n" + json.dumps(line).encode()
                )  # a kill may have cut the last line short

        def log(task: Finished) -> None:
            failures = {"task": task.task, "failed": [task.n_failed, task.first_failures]}
            write(failures if task.n_failed else {})

        write({"unit": tally.unit, "total": tally.total, "whole": whole})
        yield log


def read_log(path: Path) -> StageLog | None:
    """Return the state at a log's end; None if it has none yet."""
    state: dict[str, Any] = {}
    failures = {}
    with suppress(FileNotFoundError), path.open("rb") as file:
        for text in file:
            with suppress(ValueError, KeyError, TypeError):  # a line that a kill cut short
                line = json.loads(text)
                state.setdefault("began", line["time"])
                if "failed" in line:
                    failures[line.pop("task")] = tuple(line.pop("failed"))
                state |= line | {"rate": line["rate"] or state.get("rate")}
    return StageLog(**state, failures=failures) if "unit" in state else None
