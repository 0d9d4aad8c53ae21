"""The errors that users are meant to read."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


class InputError(ValueError):
    """Bad input or options. The message names the file, the cause and the remedy."""


@contextmanager
def naming(name: object) -> Iterator[None]:
    """Put a file's name before the message of any `InputError` that does not begin with it."""
    try:
        yield
    except InputError as error:
        is_named = str(error).startswith(str(Path(str(name)).absolute()))
        raise InputError(str(error) if is_named else f"{name}: {error}") from None
