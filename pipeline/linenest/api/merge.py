"""Joining the shards of an array job: the same job again, which finds its fits done."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

from linenest.api.job import make_request, stored_keys
from linenest.errors import InputError
from linenest.options.paths import IN_MEMORY
from linenest.options.running import RunOptions
from linenest.paths import PathLike
from linenest.runner import on_root
from linenest.runner.folders import as_ranges, resolve
from linenest.runner.journal import OtherRunError, describe_changes
from linenest.runner.shards import merging
from linenest.runner.status import Unfinished


def merge(
    output: PathLike,
    workers: int | None = None,
    *,
    overwrite: bool = False,
    quiet: bool = False,
) -> Any:
    """Make `output` from its shards, and return the result. Missing shards raise `InputError`.

    Under an MPI launcher every rank must call this; all but the root get None.
    """
    running = RunOptions(workers=workers, overwrite=overwrite, quiet=quiet)
    return on_root(lambda: run_merge(Path(output), running))


def run_merge(path: Path, running: RunOptions) -> Any:
    """Do the work of `merge`, on the root."""
    records = _records_of_shards(path)
    if IN_MEMORY in json.loads(records[0]["arguments"]).values():
        raise InputError(
            f"{path}: an input of its shards was an object in memory. Make the same call without "
            "shard=, which joins them."
        )
    request = make_request(stored_keys(records[0]))
    overwrite = running.overwrite or all(record["overwrite"] for record in records)
    try:
        with merging():
            return replace(request, path=path, running=replace(running, overwrite=overwrite)).run()
    except OtherRunError as error:
        raise InputError(
            f"{error.folder} does not fit the job as it stands: {error.changes}. Restore what has "
            "changed, or run the shards again with --overwrite."
        ) from None


def _records_of_shards(path: Path) -> list[dict[str, Any]]:
    run = Unfinished.read(resolve(path))
    if not run.shards:
        state = "is already a whole result" if resolve(path).is_file() else "has no shards"
        raise InputError(f"{path} {state}. Give the output of a job that was run with --shard.")
    states = run.shard_states()
    states.pop("done", None)
    if states:
        missing = [number for numbers in states.values() for number in numbers]
        causes = "; ".join(f"{as_ranges(numbers)} {state}" for state, numbers in states.items())
        raise InputError(
            f"{path}: of {run.n_shards} shards, these are missing: {as_ranges(missing)} "
            f"({causes}). Let them run to their end with --shard I/{run.n_shards}, then merge."
        )
    (first, model), *others = ((shard, part.record) for shard, part in run.shards.items())
    for shard, record in others:
        if changes := describe_changes(*(json.loads(r["options"]) for r in (model, record))):
            raise InputError(
                f"{path}: from shard {first} to shard {shard}, {changes}. Run the one that is "
                "wrong again, with the options of the other."
            )
    return [part.record for part in run.shards.values()]
