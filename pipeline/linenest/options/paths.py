"""Options that name files. They are kept absolute, so a stored job runs from any folder."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, ValidationInfo

from linenest.paths import PathLike, expanded

IN_MEMORY = "<in memory>"


def absolute(path: PathLike, folder: Path | None = None) -> str:
    """Return `path` as seen from `folder`, or from the working folder."""
    return str(Path(folder or "", expanded(path)).absolute())


def files_among(**inputs: Any) -> dict[str, Any]:
    """Return the absolute path or paths of each input given, or `IN_MEMORY` for an object."""
    return {name: _recorded(source) for name, source in inputs.items() if source is not None}


def _recorded(source: Any) -> str | list[str]:
    if isinstance(source, str | os.PathLike):
        return absolute(source)
    if type(source) in (list, tuple) and all(isinstance(p, str | os.PathLike) for p in source):
        return list(map(absolute, source))
    return IN_MEMORY


def flattened(values: Iterable[Any]) -> list[Any]:
    """Return the values, with the members of each list or tuple in its place."""
    return [part for each in values for part in (each if type(each) in (list, tuple) else [each])]


def files_by_option(options: Mapping[str, Any]) -> dict[str, list[str]]:
    """Return each option's files. Paths are kept absolute, and no other value starts with /."""
    paths = {
        name: [word for word in flattened([value]) if isinstance(word, str) and word[:1] == "/"]
        for name, value in options.items()
    }
    return {name: found for name, found in paths.items() if found}


def as_file(value: Any, info: ValidationInfo) -> str:
    """Validate a path. The context, if any, says which folder each option is relative to."""
    if not isinstance(value, str | os.PathLike) or "\0" in os.fspath(value) or value == "":
        raise ValueError("give the path of a file")
    return absolute(value, (info.context or {}).get(info.field_name))


File = Annotated[str, BeforeValidator(as_file)]
"""The type of every option that names a file or folder."""
