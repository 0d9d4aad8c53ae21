"""What a run tells the user: notes on standard error, and the form of a summary."""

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


def labelled(heading: str, lines: dict[str, str]) -> str:
    """Return a heading and labelled lines; a label with nothing to say is left out."""
    rows = (f"  {label:11} {text}" for label, text in lines.items() if text)
    return "\n".join([heading, *(row.replace("\n", "\n" + 14 * " ") for row in rows)])
