"""What a run tells the user on standard error."""

import functools
import sys
from collections.abc import Callable, Iterable


def tell(message: str, *, quiet: bool) -> None:
    if not quiet:
        print(message, file=sys.stderr, flush=True)


def print_notes(notes: Iterable[str], *, quiet: bool) -> None:
    for note in notes:
        tell(f"Note: {note}", quiet=quiet)


def announcer(message: str, *, quiet: bool) -> Callable[[], None]:
    """Return a function that tells the message the first time that it is called."""
    return functools.cache(lambda: tell(message, quiet=quiet))
