"""Writing a result as files for other tools, with no loss of any that are there."""

import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from linenest.driver import Request
from linenest.errors import InputError
from linenest.paths import PathLike, expanded
from linenest.report.export.plan import Plan
from linenest.report.options import ExportOptions
from linenest.report.source import files_behind, open_source
from linenest.results.base import Result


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
        for part, names in self.names.items():
            more = f" and {len(names) - 4:,} more" if len(names) > 4 else ""
            lines.append(f"  {part:8} {', '.join(names[:4])}{more}")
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
    folder, cube, overwrite = (
        expanded(request.path),
        request.inputs["cube"],
        request.running.overwrite,
    )
    result = open_source(request.inputs["result"], cube)
    plan = Plan(result, request.options, cube)
    parts = plan.items()
    names = {part: [n for item in items for n in item.names] for part, items in parts.items()}
    exported = Exported(folder, names, plan.notes)
    try:
        _check_targets(exported.files, result, cube, overwrite)
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".linenest-", dir=folder) as staging:
            for item in (item for items in parts.values() for item in items):
                item.write(Path(staging))
            _check_targets(exported.files, result, cube, overwrite)  # some may have appeared
            for target in exported.files:
                Path(staging, target.name).replace(target)
    except OSError as error:
        raise InputError(
            f"{folder}: cannot write there ({error.strerror}). Choose a writable folder with room, "
            "or export less with --only."
        ) from error
    return exported


def _check_targets(targets: list[Path], result: Result[Any], cube: Any, overwrite: bool) -> None:
    inputs, root = files_behind(result, cube), result.stored.attributes
    names = {root["input_name"], root.get("mask_name", "")}
    if "vpfit" in result.exports:
        names |= {Path(name.decode()).name for name in set(result["systems"]["spectrum"])}
    unplaced = names - {file.name for file in inputs}
    existing = [target for target in targets if target.exists() or target.is_symlink()]
    for target in existing:
        if target.is_dir():
            raise InputError(f"{target} is a folder. Export to another folder with -o.")
        if target.name in unplaced or (target.exists() and any(map(target.samefile, inputs))):
            raise InputError(f"{target} is an input of this result. Choose another folder with -o.")
    if existing and not overwrite:
        others = f", as do {len(existing) - 1} more of the files" if existing[1:] else ""
        raise InputError(
            f"{existing[0]} already exists{others}. Add --overwrite to replace, or choose another "
            "folder with -o."
        )
