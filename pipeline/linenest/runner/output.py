"""One job's sole claim on a result file, from the first check to the final rename.

Until then all lives in the folder `OUT.h5.journal`: a lock, the finished tasks of each stage,
and the result while it is being written.
"""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from linenest.errors import InputError
from linenest.runner.journal import Journal

_TASKS_SUFFIX = ".tasks"


class Output:
    """A claimed result file; `claim_output` makes one. `path` is None if there is no file."""

    def __init__(self, path: Path | None, overwrite: bool) -> None:
        self.path = path
        self._overwrite = overwrite
        self._journals: list[Journal] = []
        self._published = False

    def open_journal(self, stage: str, n_tasks: int, fingerprint: Mapping[str, Any]) -> Journal:
        """Resume or start the journal of one stage. It is readable while the claim lasts."""
        file = _journal_folder(self.path) / (stage + _TASKS_SUFFIX) if self.path else None
        self._journals.append(Journal(file, n_tasks, fingerprint, overwrite=self._overwrite))
        return self._journals[-1]

    @contextmanager
    def writing(self) -> Iterator[Path]:
        """Yield a path to write the result to; rename it into place if the block succeeds."""
        if self.path is None:
            raise ValueError("there is no output path to write to")
        partial = _journal_folder(self.path) / f"partial{self.path.suffix}"
        partial.unlink(missing_ok=True)
        try:
            yield partial
            # The journal is about to go, so the result must be on the disk first.
            with partial.open("r+b") as file:
                os.fsync(file.fileno())
            # A file of this name may have appeared during the run.
            _check_replaceable(self.path, [], self._overwrite or self._published)
            partial.replace(self.path)
            self._published = True
        finally:
            partial.unlink(missing_ok=True)

    def _tidy(self, folder: Path) -> None:
        """Remove the journal unless it holds work that is in no result yet."""
        for journal in self._journals:
            journal.close()
        if self._published:
            for file in folder.glob(f"*{_TASKS_SUFFIX}"):
                file.unlink()
        if not any(folder.glob(f"*{_TASKS_SUFFIX}")):
            (folder / "lock").unlink(missing_ok=True)


@contextmanager
def claim_output(
    path: str | os.PathLike[str] | None,
    *,
    inputs: Iterable[str | os.PathLike[str] | None] = (),
    overwrite: bool = False,
) -> Iterator[Output]:
    """Check that `path` may be written, and keep other jobs off it. Enter before any long work.

    Parameters
    ----------
    path
        The result file. With None nothing is checked, and journals are temporary.
    inputs
        Files that must never be replaced, even with `overwrite`; None entries are ignored.
    """
    if path is None:
        yield Output(None, overwrite)
        return

    from filelock import FileLock, Timeout

    target = Path(os.path.realpath(Path(path).expanduser()))
    folder = _journal_folder(target)
    output = Output(target, overwrite)
    with ExitStack() as claim:
        try:
            _check_replaceable(target, [Path(file) for file in inputs if file], overwrite)
            folder.mkdir(exist_ok=True)
            claim.callback(_remove_if_empty, folder)
            claim.enter_context(FileLock(folder / "lock", blocking=False))
        except Timeout:
            raise InputError(
                f"{path}: another linenest job is working on this output. "
                "Wait for it to end, stop it, or choose another name with -o."
            ) from None
        except OSError as error:
            raise InputError(
                f"{path}: cannot write in the folder {target.parent} ({error.strerror}). "
                "Choose an existing, writable folder with -o."
            ) from error
        claim.callback(output._tidy, folder)
        yield output


def _journal_folder(path: Path) -> Path:
    return path.with_name(path.name + ".journal") if path.name else path


def _check_replaceable(path: Path, inputs: list[Path], overwrite: bool) -> None:
    if not path.exists():
        return
    if not path.is_file():
        raise InputError(f"{path} is a folder or a device. Give a file name with -o.")
    if any(file.exists() and file.samefile(path) for file in inputs):
        raise InputError(f"{path} is an input of this run. Choose another output with -o.")
    if not overwrite:
        raise InputError(
            f"{path} already exists. Add --overwrite to replace it, or choose another name with -o."
        )


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()
