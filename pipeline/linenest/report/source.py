"""The result that is shown or exported, and the files that must survive that."""

import os
from pathlib import Path
from typing import Any

from linenest.errors import InputError
from linenest.paths import file_of
from linenest.results.base import Result, load


def open_source(source: Any, cube: Any) -> Result[Any]:
    """Return a result that is given as an object or a file. `cube` is its input, if that moved."""
    result = load(source) if isinstance(source, str | os.PathLike) else source
    if not isinstance(result, Result):
        raise InputError(f"A {type(result).__name__} is not a result. Give one, or its file.")
    if cube is not None and "cubes" not in result.exports:
        raise InputError(f"--cube needs the result of a cube, not one of kind '{result.kind}'.")
    return result


def files_behind(result: Result[Any], cube: Any) -> list[Path]:
    """Return the files that no output may replace."""
    return list(filter(None, [result.stored.path, file_of(cube), *result.input_files()]))
