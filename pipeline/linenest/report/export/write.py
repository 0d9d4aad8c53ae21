"""Writing a result as files for other tools, with no loss of any that are there."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from linenest.driver import Request
from linenest.errors import InputError
from linenest.paths import PathLike, expanded, size_and_time
from linenest.report.export.earlier import Entry, digest_of, read_list, write_list
from linenest.report.export.plan import Plan
from linenest.report.options import ExportOptions
from linenest.report.source import files_read, open_source
from linenest.results.base import Result
from linenest.runner.folders import LOCK, is_locked
from linenest.runner.inputs import InputWatch
from linenest.runner.output import naming_a_full_disk
from linenest_kernels.system.locks import file_lock

_STAGING_PREFIX = ".linenest-"


@dataclass(frozen=True, repr=False)
class Exported:
    """What an export wrote: the names in `folder`, by part."""

    folder: Path
    names: dict[str, list[str]]
    notes: list[str]

    @property
    def files(self) -> list[Path]:
        return [self.folder / name for names in self.names.values() for name in names]

    def summary(self) -> str:
        lines = [f"{self.folder}: {len(self.files):,} files"]
        lines += [f"  {part:8} {_some(names)}" for part, names in self.names.items()]
        return "\n".join([*lines, *(f"Note: {note}" for note in self.notes)])

    __repr__ = summary


def export(
    result: Any, folder: PathLike, *, cube: Any = None, overwrite: bool = False, **options: Any
) -> Exported:
    """Write maps, cubes, tables and other tools' files into a folder.

    Parameters
    ----------
    result
        A result, or its file.
    cube
        The input of a cube's result, if it has moved.
    options
        The fields of `ExportOptions`, which are the flags of `linenest export`.
    """
    inputs = {"result": result, "cube": cube}
    return run_export(Request.of("export", inputs, folder, options, {"overwrite": overwrite}))


def run_export(request: Request[ExportOptions]) -> Exported:
    """Write all the files or, if any is in the way or fails, none."""
    assert request.path is not None
    folder, cube = expanded(request.path), request.inputs["cube"]
    overwrite = request.running.overwrite
    result = open_source(request.inputs["result"], cube)
    plan = Plan(result, request.options, cube)
    parts = plan.items()
    names = {part: [n for item in items for n in item.names] for part, items in parts.items()}
    exported = Exported(folder, names, plan.notes)
    watch = InputWatch()
    for file in files_read(result, cube):
        watch.add(file)
    try:
        _check_targets(exported.files, result, cube, overwrite)
        with naming_a_full_disk(folder), _staging_in(folder) as staging, watch.blamed_if_changed():
            for item in (item for items in parts.values() for item in items):
                item.write(staging)
            watch.check()
            _check_targets(exported.files, result, cube, overwrite)  # some may have appeared
            for target in exported.files:
                (staging / target.name).replace(target)
            entries, digest = read_list(folder), digest_of(result)
            entries |= {
                name: Entry(result.kind, part, digest, size_and_time(folder / name))
                for part in names
                for name in names[part]
            }
            write_list(entries, folder, staging)
            if overwrite:
                _remove_outdated(exported, plan, entries)
    except OSError as error:
        raise InputError(
            f"{folder}: cannot write there ({error.strerror}). Choose a writable folder with -o."
        ) from error
    return exported


@contextmanager
def _staging_in(folder: Path) -> Iterator[Path]:
    """Yield a hidden folder for the files until all are whole, and remove any that a kill left."""
    folder.mkdir(parents=True, exist_ok=True)
    for other in folder.glob(f"{_STAGING_PREFIX}*/"):
        if not is_locked(other):
            shutil.rmtree(other, ignore_errors=True)
    with (
        tempfile.TemporaryDirectory(prefix=_STAGING_PREFIX, dir=folder) as staging,
        file_lock(Path(staging, LOCK)),
    ):
        yield Path(staging)


def _check_targets(targets: list[Path], result: Result[Any], cube: Any, overwrite: bool) -> None:
    existing = [target for target in targets if target.exists() or target.is_symlink()]
    result.protect_inputs(*existing)
    read = files_read(result, cube)
    for target in existing:
        if target.is_dir():
            raise InputError(f"{target} is a folder. Export to another folder with -o.")
        if _is_among(target, read):
            raise InputError(f"{target} is an input of this export. Choose another folder with -o.")
    if existing and not overwrite:
        others = f", as do {len(existing) - 1} more of the files" if existing[1:] else ""
        raise InputError(
            f"{existing[0]} already exists{others}. Add --overwrite to replace, or choose another "
            "folder with -o."
        )


def _is_among(file: Path, others: list[Path]) -> bool:
    return file.exists() and any(other.exists() and file.samefile(other) for other in others)


def _remove_outdated(exported: Exported, plan: Plan, entries: dict[str, Entry]) -> None:
    """Remove what another result of this kind left of these parts, unless it has been changed."""
    result, digest = plan.result, digest_of(plan.result)
    outdated = {
        exported.folder / name
        for name, entry in entries.items()
        if entry.kind == result.kind and entry.part in plan.whole_parts and entry.result != digest
    }
    read = files_read(result, plan.cube)
    outdated -= {*result.inputs_among(outdated), *(f for f in outdated if _is_among(f, read))}
    changed = {file for file in outdated if size_and_time(file) != entries[file.name].size_and_time}
    for file in outdated - changed:
        file.unlink()
    for files, what in (
        (outdated - changed, "Removed from an earlier export"),
        (changed, "Kept from the export of another result, as they have changed since"),
    ):
        if files:
            exported.notes.append(f"{what}: {_some(sorted(file.name for file in files))}.")


def _some(names: list[str]) -> str:
    return ", ".join(names[:4]) + (f" and {len(names) - 4:,} more" if len(names) > 4 else "")
