"""Where an unfinished run keeps its work, and how to tell whether it is still running.

`OUT.h5.journal` is the folder of a whole run or a merge, and each shard has one like it inside.
Only the job that holds a folder's lock writes there.
"""

import fcntl
import json
import os
import re
from collections.abc import Iterable
from itertools import groupby
from pathlib import Path
from typing import Any

from linenest.options.running import Shard
from linenest.paths import PathLike, expanded

LOCK, KIND, RECORD, SCRATCH = "lock", "kind", "job.json", "unpacked"
TASKS_SUFFIX, LOG_SUFFIX = ".tasks", ".log"


def resolve(path: PathLike) -> Path:
    """Return the one name that all jobs have for an output."""
    return Path(os.path.realpath(expanded(path)))


def run_folder(path: Path, shard: Shard | None = None) -> Path:
    """Return the folder of the run, or of one shard of it, that makes the result `path`."""
    folder = path.with_name(path.name + ".journal") if path.name else path
    return folder / f"shard-{shard.number}-of-{shard.n_shards}" if shard else folder


def started_shards(path: Path) -> list[Shard]:
    """List the shards that have a folder."""
    names = (entry.name for entry in run_folder(path).glob("shard-*"))
    matches = (re.fullmatch(r"shard-(\d+)-of-(\d+)", name) for name in names)
    return sorted(Shard(int(match[1]), int(match[2])) for match in matches if match)


def has_saved_work(path: Path) -> bool:
    """Whether the run that makes `path`, or any shard of it, has begun a journal."""
    return any(run_folder(path).rglob(f"*{TASKS_SUFFIX}"))


def is_locked(folder: Path) -> bool:
    """Whether a running job holds the folder. The test's lock is shared, so tests never collide."""
    try:
        with (folder / LOCK).open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except FileNotFoundError:
        return False
    except (BlockingIOError, PermissionError):
        return True
    except OSError:
        return _is_locked_without_flock(folder)
    return False


def _is_locked_without_flock(folder: Path) -> bool:
    """The lock is then the file itself, unless the process that it names here has died."""
    from linenest_kernels.system.locks import file_lock

    try:
        with file_lock(folder / LOCK, timeout=0.1):
            return False
    except OSError:  # a timeout is one
        return True


def read_record(folder: Path) -> dict[str, Any]:
    """Return the job that a shard recorded as it finished; empty if it has not."""
    try:
        return dict(json.loads((folder / RECORD).read_bytes()))
    except (OSError, ValueError):
        return {}


def as_ranges(numbers: Iterable[int]) -> str:
    """Spell numbers as `sbatch --array` takes them: 0,2,5-9."""
    runs = groupby(enumerate(sorted(numbers)), key=lambda pair: pair[1] - pair[0])
    spans = [[number for _, number in run] for _, run in runs]
    return ",".join(
        f"{span[0]}-{span[-1]}" if len(span) > 2 else ",".join(map(str, span)) for span in spans
    )
