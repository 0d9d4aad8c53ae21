"""Saving one figure of a result file."""

import inspect
from pathlib import Path
from typing import Any

from linenest.errors import InputError
from linenest.paths import PathLike
from linenest.plotting.figures import FORMATS
from linenest.plotting.look import Look
from linenest.report.source import open_source, writing_from

_NO_FLAGS = "path", "look"


def run_plot(source: PathLike, path: Path, keywords: dict[str, Any], *, overwrite: bool) -> None:
    """Do the work of `linenest plot`. `keywords` are those of the result's `plot`."""
    if path.suffix.lower() not in FORMATS:
        raise InputError(f"{path} names no format. End the name with one of {', '.join(FORMATS)}.")
    result = open_source(source, keywords.get("cube"))
    known = [name for name in inspect.signature(result.plot).parameters if name not in _NO_FLAGS]
    known += Look.__annotations__
    for name in keywords.keys() - known:
        flags = ", ".join(f"--{name.replace('_', '-')}" for name in known)
        raise InputError(
            f"--{name} does not apply to {source}, of kind '{result.kind}', which takes {flags}."
        )
    with writing_from(result, keywords.get("cube"), path, overwrite=overwrite) as partial:
        result.plot(partial, **keywords)
