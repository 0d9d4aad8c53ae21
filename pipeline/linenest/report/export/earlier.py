"""The list of what exports have written in a folder, which tells those files from the user's."""

import hashlib
import json
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from linenest.paths import size_and_time
from linenest.results.base import Result

LIST_NAME = ".linenest.json"


class Entry(NamedTuple):
    """Where an exported file came from, and how it was left."""

    kind: str
    part: str
    result: str  # a digest, which differs for each fit
    size_and_time: list[int] | None


def digest_of(result: Result[Any]) -> str:
    facts = result.stored.attributes, size_and_time(result.stored.path)
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]


def read_list(folder: Path) -> dict[str, Entry]:
    """Return the entries of the files that are still there; none if the list is lost or damaged."""
    with suppress(OSError, ValueError, TypeError):
        listed = json.loads((folder / LIST_NAME).read_bytes())
        return {f.name: Entry(*listed[f.name]) for f in folder.iterdir() if f.name in listed}
    return {}


def write_list(entries: dict[str, Entry], folder: Path, staging: Path) -> None:
    (staging / LIST_NAME).write_text(json.dumps(entries))
    (staging / LIST_NAME).replace(folder / LIST_NAME)
