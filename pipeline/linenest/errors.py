"""The errors that users are meant to read."""

from collections.abc import Iterator
from contextlib import contextmanager


class InputError(ValueError):
    """Bad input or options. The message names the file, the cause and the remedy."""


@contextmanager
def naming(name: object) -> Iterator[None]:
    """Put a file's name before the message of any `InputError`."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{name}: {error}") from None
