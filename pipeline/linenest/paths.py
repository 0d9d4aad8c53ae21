"""Paths as users give them."""

import os
from pathlib import Path
from typing import Any

from linenest.errors import InputError

PathLike = str | os.PathLike[str]


def expanded(path: PathLike) -> Path:
    """Expand a leading `~`. That of an unknown user stays, as it does in a shell."""
    return Path(os.path.expanduser(path))  # noqa: PTH111 (Path's would raise)


def make_folder(folder: Path, remedy: str) -> None:
    """Make a folder for outputs, with its parents, unless it is there."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        message = f"{folder}: cannot make this folder ({error.strerror}). {remedy}"
        raise InputError(message) from error


def file_of(source: Any) -> Path | None:
    """Return the file that an input is read from, if any. A name may end in `[HDU]`."""
    if not isinstance(source, str | os.PathLike):
        return None
    names = os.fspath(source), os.fspath(source).rpartition("[")[0]
    return next(filter(os.path.isfile, map(expanded, names)), None)


def size_and_time(source: Any) -> list[int] | None:
    """Return what shows, with no reading, that an input file has changed; None if it is absent."""
    if (file := file_of(source)) is None:
        return None
    status = file.stat()
    return [status.st_size, status.st_mtime_ns]


def picture_beside(result: PathLike, suffix: str = ".png") -> Path:
    """Return where a picture that comes with a result goes."""
    path = Path(result)
    stem = path.stem if path.suffix.lower() in (".h5", ".hdf5") else path.name
    return path.with_name(stem + suffix)
