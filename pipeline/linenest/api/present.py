"""Showing and exporting a result, given as a file or as an object."""

from __future__ import annotations

import inspect
import os
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

from linenest.api.results import load
from linenest.errors import InputError
from linenest.io.hdf5 import ResultFile
from linenest.options.parsing import parse_options
from linenest.paths import PathLike, expanded
from linenest.report.options import ExportOptions, ReportOptions
from linenest.report.subject import Subject
from linenest.runner import claim_output

if TYPE_CHECKING:
    from linenest.report.export.write import Exported
    from linenest.report.page.write import Report


def write_report(
    result: Any, path: PathLike, *, cube: Any = None, overwrite: bool = False, **options: Any
) -> Report:
    """Write one HTML page that needs no server and no network.

    Parameters
    ----------
    result
        A result, or its file.
    cube
        The input of a cube's result, if it has moved.
    options
        `max_mb`, as for `linenest report`.
    """
    from linenest.report.page.write import run_report

    parsed = parse_options(ReportOptions, options)
    return run_report(_subject(result, cube), expanded(path), parsed, overwrite=overwrite)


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
    from linenest.report.export.write import run_export

    parsed = parse_options(ExportOptions, options)
    return run_export(_subject(result, cube), expanded(folder), parsed, overwrite=overwrite)


def run_plot(source: PathLike, path: Path, keywords: dict[str, Any], *, overwrite: bool) -> None:
    """Save a figure of a result file. `keywords` are those of its `plot`."""
    from linenest.plotting.figures import FORMATS

    if path.suffix.lower() not in FORMATS:
        raise InputError(f"{path} names no format. End the name with one of {', '.join(FORMATS)}.")
    subject = _subject(source, keywords.get("cube"))
    known = [name for name in inspect.signature(subject.result.plot).parameters if name != "path"]
    for name in keywords.keys() - known:
        flags = ", ".join(f"--{name}" for name in known if name != "title") or "no such flags"
        raise InputError(
            f"--{name} does not apply to {source}, of kind '{subject.kind}', which takes {flags}."
        )
    with (
        claim_output(path, inputs=subject.inputs, overwrite=overwrite) as output,
        output.writing() as partial,
    ):
        subject.result.plot(partial, **keywords)


def _subject(result: Any, cube: Any) -> Subject:
    if isinstance(result, str | os.PathLike):
        subject = Subject(load(result), ResultFile.at(result), cube)
    elif isinstance(getattr(result, "stored", None), ResultFile):
        subject = Subject(result, result.stored, cube)
    elif hasattr(result, "save"):
        with tempfile.TemporaryDirectory() as folder:
            result.save(path := Path(folder, "result.h5"))
            subject = Subject(result, ResultFile(path.open("rb"), None), cube)
    else:
        raise InputError(f"A {type(result).__name__} is not a result. Give one, or its file.")
    if cube is not None and subject.kind != "cube":
        raise InputError(f"--cube needs the result of a cube, not one of kind '{subject.kind}'.")
    return subject
