"""One job's sole claim on a result file, from the first check to the final rename.

Until then all lives in the folder `OUT.h5.journal`: a lock, the finished tasks of each stage,
and the result while it is being written.
"""

import hashlib
import json
import os
import shlex
import shutil
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from linenest.errors import InputError
from linenest.options.running import RunOptions, Shard
from linenest.runner import folders
from linenest.runner.folders import (
    KIND,
    LOCK,
    LOG_SUFFIX,
    RECORD,
    SCRATCH,
    TASKS_SUFFIX,
    run_folder,
)
from linenest.runner.inputs import InputWatch
from linenest.runner.job import RunError, full_disk_cause
from linenest.runner.journal import Journal, agrees, has_tasks
from linenest.runner.shards import is_merging

if TYPE_CHECKING:
    from pydantic import BaseModel

Files = Iterable[str | os.PathLike[str] | None]

_PARTIAL = "partial"
_LOCK_WAIT_S = 0.5  # `linenest status` holds the lock for a moment as it tests it


class Command(NamedTuple):
    """What `merge` needs to repeat a job: the values that its result will store."""

    kind: str
    arguments: Mapping[str, Any]
    options: "BaseModel"


class Output:
    """A claimed result file; `claim_output` makes one. `path` is None if there is no file."""

    def __init__(self, path: Path | None, overwrite: bool, shard: Shard | None = None) -> None:
        self.path, self.overwrite, self.shard = path, overwrite, shard
        self.folder = run_folder(path, shard) if path else None
        self.inputs = InputWatch()
        self._journals: list[Journal] = []
        self._published = False

    def add_inputs(self, files: Files) -> str:
        """Declare files before they are read, and return a digest of their sizes and times.

        None of them may be the output, and if one changes no result is written.
        """
        digest = hashlib.sha256()
        replaced = self.path.stat() if self.path and self.path.exists() else None
        for status in map(self.inputs.add, filter(None, files)):
            if status and replaced and os.path.samestat(status, replaced):
                raise InputError(
                    f"{self.path} is an input of this run. Choose another output with -o."
                )
            digest.update(repr(status and (status.st_size, status.st_mtime_ns)).encode())
        return digest.hexdigest()

    @property
    def scratch(self) -> Path | None:
        """A folder for this run's own use that every node sees; None if there is no path."""
        if self.folder is None:
            return None
        (self.folder / SCRATCH).mkdir(exist_ok=True)
        return self.folder / SCRATCH

    def open_journal(
        self, stage: str, n_tasks: int, fingerprint: Mapping[str, Any], *, private: bool = False
    ) -> Journal:
        """Resume or start the journal of one stage. It is readable while the claim lasts.

        Unless it is `private`, shards take up a whole run's tasks, and a whole run the shards'.
        """
        name, discard = stage + TASKS_SUFFIX, self.overwrite and not is_merging()
        inherited = []
        if self.path and not private:
            shards = [run_folder(self.path, s) / name for s in folders.started_shards(self.path)]
            inherited = [run_folder(self.path) / name] if self.shard else shards
            if self.shard and not discard:
                # One other shard is enough to refuse a changed option now, not at the merge.
                any(agrees(other, fingerprint, overwrite=False) for other in shards)
        file = self.folder and self.folder / name
        journal = Journal(file, n_tasks, fingerprint, overwrite=discard, inherited=inherited)
        self._journals.append(journal)
        if self.folder and journal.is_new:
            _remove(self.folder, stage + LOG_SUFFIX, RECORD)
        return journal

    @contextmanager
    def writing(self) -> Iterator[Path]:
        """Yield a path to write the result to; rename it into place if the block succeeds."""
        if self.path is None or self.folder is None or self.shard:
            raise ValueError("there is no output path to write to, or this is only a shard")
        if not (self._journals or self.overwrite) and _holds_work(self.folder):
            raise _other_kind(self.folder)
        with replacing(self.path, self.folder / (_PARTIAL + self.path.suffix)) as partial:
            yield partial
            self.inputs.check()
            # A file of this name may have appeared during the run.
            _check_replaceable(self.path, self.overwrite or self._published)
        self._published = True

    def _tidy(self) -> None:
        """Remove the journal unless it holds work that is in no result yet."""
        assert self.path is not None
        assert self.folder is not None
        for journal in self._journals:
            journal.close()
        shutil.rmtree(self.folder / SCRATCH, ignore_errors=True)
        if self._published:
            for shard in folders.started_shards(self.path):
                shutil.rmtree(run_folder(self.path, shard), ignore_errors=True)
            _remove(self.folder, f"*{TASKS_SUFFIX}")
        is_idle = not _holds_work(self.folder)
        if is_idle and not (self.folder / RECORD).exists():
            _remove(self.folder, f"*{TASKS_SUFFIX}", f"*{LOG_SUFFIX}", f"{RECORD}*", KIND, LOCK)


@contextmanager
def replacing(path: Path, partial: Path) -> Iterator[Path]:
    """Yield `partial` to be written; if the block succeeds, rename it to `path`."""
    partial.unlink(missing_ok=True)
    try:
        with naming_a_full_disk(path):
            yield partial
            # The journal is about to go, so the result must be on the disk first.
            with partial.open("r+b") as file:
                os.fsync(file.fileno())
            partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def naming_a_full_disk(path: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if isinstance(error, RunError) or not (cause := full_disk_cause(error)):
            raise
        raise RunError(
            f"{path}: cannot be written ({cause}). Make room, then run the same command again."
        ) from error


@contextmanager
def claim_output(
    path: str | os.PathLike[str] | None,
    *,
    inputs: Files = (),
    overwrite: bool = False,
    shard: Shard | None = None,
    kind: str = "",
) -> Iterator[Output]:
    """Check that `path` may be written, and keep other jobs off it. Enter before any long work.

    Parameters
    ----------
    path
        The result file. With None nothing is checked, and journals are temporary.
    inputs
        Files that are never replaced, even with `overwrite`, and must not change before the
        result is written. None entries are ignored.
    shard
        Claim only this part, and let the job's other shards run beside it.
    kind
        That of the result. The unfinished work of another kind is kept, unless `overwrite`.
    """
    if path is None:
        if shard:
            raise InputError("A shard keeps its work beside the output. Give an output file.")
        output = Output(None, overwrite)
        output.add_inputs(inputs)
        with output.inputs.blamed_if_changed():
            yield output
        return

    from filelock import Timeout

    from linenest_kernels.system.locks import file_lock

    target = folders.resolve(path)
    output = Output(target, overwrite, shard)
    with naming_a_full_disk(target), ExitStack() as claim:
        try:
            output.add_inputs(inputs)
            _check_replaceable(target, overwrite)
            for folder in (run_folder(target), run_folder(target, shard)):
                folder.mkdir(exist_ok=True)
                claim.callback(_remove_if_empty, folder)
            claim.enter_context(file_lock(folder / LOCK, timeout=_LOCK_WAIT_S))
        except Timeout:
            raise _busy(target, shard) from None
        except OSError as error:
            raise InputError(
                f"{path}: cannot write in the folder {target.parent} ({error.strerror}). "
                "Choose an existing, writable folder with -o."
            ) from error
        claim.callback(output._tidy)
        _check_replaceable(target, overwrite)  # the last holder may just have finished
        _check_other_parts(target, shard, overwrite)
        _check_kind(output, kind)
        shutil.rmtree(folder / SCRATCH, ignore_errors=True)  # left by a killed run
        _remove(folder, f"{_PARTIAL}*")
        with output.inputs.blamed_if_changed():
            yield output


@contextmanager
def claim_run(
    path: str | os.PathLike[str] | None,
    command: Command,
    running: RunOptions,
    *,
    inputs: Files = (),
) -> Iterator[Output]:
    """As `claim_output`, for a job that may be run in shards.

    If `output.shard` is set, `run_tasks` does only that share, and the block must end before it
    reads the journal. The rest of the workflow is then done by the merge.
    """
    shard, overwrite = running.parsed_shard(), running.overwrite
    with claim_output(
        path, inputs=inputs, overwrite=overwrite, shard=shard, kind=command.kind
    ) as output:
        yield output
        if shard and output.folder:
            for journal in output._journals:
                journal.sync()
            record = {
                "kind": command.kind,
                "arguments": json.dumps(command.arguments, default=str),
                "options": command.options.model_dump_json(),
                "overwrite": overwrite,
            }
            with replacing(output.folder / RECORD, output.folder / f"{RECORD}.partial") as partial:
                partial.write_text(json.dumps(record, indent=1))
            if not running.quiet:
                after = f"When all are, run: linenest merge {shlex.quote(os.fspath(path or ''))}"
                print(f"Shard {shard} is done. {after}", file=sys.stderr)


def _check_other_parts(path: Path, shard: Shard | None, overwrite: bool) -> None:
    """Keep a whole run and shards apart. Each takes its own lock first, so one sees the other."""
    if shard and folders.is_locked(run_folder(path)):
        raise _busy(path, None)
    others = [s for s in folders.started_shards(path) if not shard or s.n_shards != shard.n_shards]
    for other in others:
        if folders.is_locked(run_folder(path, other)):
            raise _busy(path, other)
    if shard and others and not overwrite:
        raise InputError(
            f"{path} was begun in {others[0].n_shards} shards, not {shard.n_shards}. Keep that "
            "number, finish the rest without --shard, or add --overwrite to discard their work."
        )
    for other in others if shard else ():
        shutil.rmtree(run_folder(path, other), ignore_errors=True)


def _check_kind(output: Output, kind: str) -> None:
    """Refuse, or with `overwrite` drop, the work of another command, whose stages may differ."""
    path, claimed = output.path, output.folder
    assert path is not None
    assert claimed is not None
    shards = [run_folder(path, shard) for shard in folders.started_shards(path)]
    for folder in [run_folder(path), *([claimed, *shards[:2]] if output.shard else shards)]:
        marked = ""
        with suppress(FileNotFoundError):
            marked = (folder / KIND).read_text()
        if marked == kind or not _holds_work(folder):
            continue
        if not output.overwrite or is_merging():
            raise _other_kind(folder)
        if not output.shard or folder in (claimed, run_folder(path)):
            _remove(folder, f"*{TASKS_SUFFIX}", f"*{LOG_SUFFIX}", RECORD, KIND)
    if not _holds_work(claimed):
        (claimed / KIND).write_text(kind)


def _holds_work(folder: Path) -> bool:
    return any(map(has_tasks, folder.glob(f"*{TASKS_SUFFIX}")))


def _other_kind(folder: Path) -> InputError:
    return InputError(
        f"{folder} holds the unfinished work of another command or version. Finish that, choose "
        "another name with -o, or add --overwrite to discard it."
    )


def _busy(path: Path, shard: Shard | None) -> InputError:
    from linenest_kernels.system.locks import has_flock

    message = (
        f"{path}: another linenest job is working on {f'shard {shard} of ' if shard else ''}this "
        "output. Wait for it to end, stop it, or choose another name with -o. (If a launcher "
        "started both, its MPI settings did not reach linenest.)"
    )
    if not has_flock(path.parent):
        message += f" If it was killed on another node, delete {run_folder(path, shard) / LOCK}."
    return InputError(message)


def _check_replaceable(path: Path, overwrite: bool) -> None:
    if not path.exists():
        return
    if not path.is_file():
        raise InputError(f"{path} is a folder or a device. Give a file name with -o.")
    if not overwrite:
        raise InputError(
            f"{path} already exists. Add --overwrite to replace it, or choose another name with -o."
        )


def _remove(folder: Path, *patterns: str) -> None:
    for pattern in patterns:
        for file in folder.glob(pattern):
            file.unlink(missing_ok=True)


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()
