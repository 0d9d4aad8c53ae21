"""The result that is shown or exported, and the files that must survive that."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from linenest.errors import InputError
from linenest.paths import PathLike, file_of
from linenest.results.base import Result, load
from linenest.runner import claim_output


def open_source(source: Any, cube: Any) -> Result[Any]:
    """Return a result that is given as an object or a file. `cube` is its input, if that moved."""
    result = load(source) if isinstance(source, str | os.PathLike) else source
    if not isinstance(result, Result):
        raise InputError(f"A {type(result).__name__} is not a result. Give one, or its file.")
    if cube is not None and "cubes" not in result.exports:
        raise InputError(f"--cube needs the result of a cube, not one of kind '{result.kind}'.")
    return result


@contextmanager
def writing_from(
    result: Result[Any], cube: Any, path: PathLike, *, overwrite: bool
) -> Iterator[Path]:
    """Yield where to write a file that shows a result. It replaces neither that nor its inputs."""
    result.protect_inputs(path)
    with (
        claim_output(path, inputs=files_read(result, cube), overwrite=overwrite) as output,
        output.writing() as partial,
    ):
        yield partial


def files_read(result: Result[Any], cube: Any) -> list[Path]:
    """Return the files that are read to show a result: its own, and the cube that was fitted."""
    fitted = file_of(result.stored.attributes.get("input_path") if cube is None else cube)
    return list(filter(None, [result.stored.path, fitted]))
