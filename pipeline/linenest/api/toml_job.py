"""linenest's own job files: TOML, with the names of a command's flags for keys."""

import re
import textwrap
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import tomli_w

from linenest.api.job import Keys
from linenest.api.job_file import JobFile, read_text
from linenest.errors import InputError
from linenest.io.hdf5 import printable

_NUMBER = r"[-+]?\.?\d[\d.]*(?:[eE][-+]?\d+)?"


def read_toml(path: Path, settings: Keys) -> JobFile:
    """Read a job file. Its paths are relative to it."""
    try:
        written = tomllib.loads(read_text(path))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(
            f'it is not valid TOML: {error}. Write lines like cube = "ngc2403.fits", '
            "window = [-200, 200] and quiet = true."
        ) from None
    keys: Keys = {}
    for name, value in written.items():
        if as_key(name) in keys:
            raise InputError(f"{name} is given twice, in two spellings. Keep one.")
        if isinstance(value, dict) and name not in ("fix", "prior"):
            raise InputError(f"a job file has no sections. Move the keys out of [{name}].")
        keys[as_key(name)] = value
    return JobFile(keys, path.absolute().parent)


def as_key(name: str) -> str:
    """Return `max_components` for `Max-Components`."""
    return name.strip().lower().replace("-", "_")


def parse_settings(assignments: Iterable[str]) -> Keys:
    """Read each `key=value` of `--set`. A key with no value returns to its default."""
    settings: Keys = {}
    for assignment in assignments:
        name, equals, text = assignment.partition("=")
        try:
            if not equals or not name.strip():
                raise ValueError
            settings[as_key(name)] = _parse_value(text.strip())
        except ValueError:
            raise InputError(
                f"--set {assignment} cannot be read. Write key=value, as in seed=1 or "
                "window=-200,200."
            ) from None
    return settings


def _parse_value(text: str) -> Any:
    """Leave single values as text: the options convert them, and `007` may be a name."""
    if text.startswith(("[", "{", '"')):
        return tomllib.loads(f"value = {text}")["value"]
    if re.fullmatch(rf"{_NUMBER}(?:[,\s]+{_NUMBER})+", text):
        return re.split(r"[,\s]+", text)
    return text or None


def format_toml(keys: Keys, notes: Iterable[str]) -> str:
    """Return the text of a job file, with the notes as comments. TOML has no null."""
    shown = ("".join(c if c.isprintable() else " " for c in note) for note in notes)
    comments = (line for note in shown for line in textwrap.wrap(note, 98, break_long_words=False))
    given = {name: value for name, value in keys.items() if value is not None}
    return printable("".join(f"# {line}\n" for line in comments) + tomli_w.dumps(given))
