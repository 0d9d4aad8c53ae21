"""What every reader of job files returns, and what the readers share."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from linenest.api.job import Keys
from linenest.driver import Request
from linenest.errors import InputError
from linenest.options.paths import absolute

_MAX_CHARACTERS = 2**20


@dataclass(frozen=True)
class JobFile:
    """A job as it was read, not yet validated."""

    keys: Keys
    folder: Path
    """Where relative paths start."""
    notes: list[str] = field(default_factory=list)
    run: Callable[[Request[Any]], Any] = Request.run
    """Replaced where the format asks for more than the result file."""


def read_text(path: Path) -> str:
    """Return the text of a job file."""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        text = file.read(_MAX_CHARACTERS + 1)
    if len(text) > _MAX_CHARACTERS:
        raise InputError("it is over 1 MB, which no job file is. Check the path.")
    return text


def starting_folder(config: Path, data: str) -> Path:
    """Return where another program's relative paths start.

    That is the working folder, as in that program, unless the data lie only beside its file.
    """
    beside = config.absolute().parent
    here, there = (Path(absolute(data, folder)).exists() for folder in (None, beside))
    return beside if there and not here else Path.cwd()


def unused_notes(unused: Iterable[str], reasons: Mapping[str, str], otherwise: str) -> list[str]:
    """Name every unused key, in one note for each reason. `reasons` maps one to its keys."""
    reason_for = {key: reason for reason, keys in reasons.items() for key in keys.split()}
    grouped: dict[str, list[str]] = {}
    for key in unused:
        reason = reason_for.get(key) or reason_for.get(key.partition(".")[0] + ".*", otherwise)
        grouped.setdefault(reason, []).append(key)
    return [f"Not used: {', '.join(keys)}. {reason}" for reason, keys in grouped.items()]
