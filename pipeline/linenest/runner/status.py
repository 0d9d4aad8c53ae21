"""How far an unfinished run has come, read from its folder without disturbing it."""

import statistics
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from linenest.options.running import Shard
from linenest.runner.folders import (
    LOG_SUFFIX,
    TASKS_SUFFIX,
    is_locked,
    read_record,
    run_folder,
    started_shards,
)
from linenest.runner.journal import other_version
from linenest.runner.log import StageLog, read_log

SHARD_STATES = ("done", "running", "stopped", "not started")


class Count(NamedTuple):
    """The progress of one stage."""

    done: int
    total: int
    unit: str


@dataclass(frozen=True)
class RunState:
    """A shard, or the run that is not one."""

    is_live: bool
    record: dict[str, Any]  # the job, if this is a finished shard
    logs: dict[str, StageLog]  # by stage, in the order that they began
    other_version: str | None  # that which began it, if this one cannot go on

    @classmethod
    def read(cls, folder: Path) -> "RunState":
        is_live = is_locked(folder)
        found = ((file.stem, read_log(file)) for file in folder.glob(f"*{LOG_SUFFIX}"))
        logs = sorted(((name, log) for name, log in found if log), key=lambda pair: pair[1].began)
        # A stage that was begun anew, with another tag after its name, replaces the first.
        stages = {name.split(".")[0]: log for name, log in logs}
        versions = filter(None, map(other_version, folder.glob(f"*{TASKS_SUFFIX}")))
        return cls(is_live, read_record(folder), stages, next(versions, None))

    @property
    def state(self) -> str:
        if self.is_live:
            return "running"
        is_whole = all(log.done == log.total for log in self.logs.values())
        return "done" if self.record and is_whole else "stopped"

    @property
    def last_time(self) -> float:
        return max((log.time for log in self.logs.values()), default=0.0)


@dataclass(frozen=True)
class Unfinished:
    """All that lies in the journal folder of an output."""

    whole: RunState
    shards: dict[Shard, RunState]

    @classmethod
    def read(cls, path: Path) -> "Unfinished":
        shards = {shard: RunState.read(run_folder(path, shard)) for shard in started_shards(path)}
        return cls(RunState.read(run_folder(path)), shards)

    @property
    def parts(self) -> list[RunState]:
        return [*self.shards.values(), self.whole]

    @property
    def n_shards(self) -> int:
        return max((shard.n_shards for shard in self.shards), default=0)

    def shard_states(self) -> dict[str, list[int]]:
        """Return the numbers of the shards in each state that has any."""
        states: dict[str, list[int]] = {state: [] for state in SHARD_STATES}
        for number in range(n_shards := self.n_shards):
            part = self.shards.get(Shard(number, n_shards))
            states[part.state if part else "not started"].append(number)
        return {state: numbers for state, numbers in states.items() if numbers}

    def counts(self) -> list[Count]:
        """Return the progress of each stage that has begun."""
        return [
            Count(sum(log.done for log in logs), _total(logs), logs[0].unit)
            for logs in self._stages()
        ]

    def failures(self) -> tuple[int, list[str]]:
        """Return how many items have failed, and what is known of some."""
        by_task = {
            (stage, 0 if log.whole else number, task): failed  # else each numbers its own tasks
            for number, part in enumerate(self.parts)
            for stage, log in part.logs.items()
            for task, failed in log.failures.items()
        }
        failures = [by_task[key] for key in sorted(by_task)]
        return sum(n for n, _ in failures), [line for _, lines in failures for line in lines]

    def time_left_s(self) -> float | None:
        """Return the time that the stages begun still need, if all shards run side by side."""
        left_s = 0.0
        for logs in self._stages():
            work = [(log.total - log.done, log.rate) for log in logs]
            if unclaimed := _total(logs) - sum(log.total for log in logs):
                work.append((unclaimed // max(self.n_shards - len(logs), 1), None))
            rates = [log.rate for log in logs if log.rate]
            if any(left for left, _ in work):
                if not rates:
                    return None
                left_s += max(left / (rate or statistics.mean(rates)) for left, rate in work)
        return left_s if self._stages() else None

    def _stages(self) -> list[list[StageLog]]:
        """Return each stage's logs. A whole run counts the work of earlier shards as its own."""
        stages = defaultdict(list)
        for part in self.parts:
            for name, log in part.logs.items():
                if part is not self.whole:
                    stages[name].append(log)
                elif all(log.time >= other.time for other in stages[name]):
                    stages[name] = [log]
        return list(stages.values())


def _total(logs: list[StageLog]) -> int:
    return logs[0].whole or sum(log.total for log in logs)
