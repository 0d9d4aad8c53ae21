"""Paths as users give them."""

import os
from pathlib import Path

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
