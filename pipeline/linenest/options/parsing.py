"""Building an options model from keywords, with errors that a user can read."""

from collections.abc import Collection, Iterable, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from linenest.errors import InputError

Model = TypeVar("Model", bound=BaseModel)


def parse_options(
    model: type[Model], keywords: Mapping[str, Any], folders: Mapping[str, Path] | None = None
) -> Model:
    """Return the validated options, or raise `InputError` naming each bad one.

    `folders` says, by option, where a relative path starts if not in the working folder.
    """
    require_known(keywords, model.model_fields)
    try:
        return model.model_validate(dict(keywords), context=folders)
    except ValidationError as error:
        raise InputError(describe_invalid(error, as_flags=False) + ".") from None


def require_known(
    names: Iterable[str], known: Collection[str], one: str = "an option", many: str = "options"
) -> None:
    """Refuse the first name that is not known, and suggest the nearest that is."""
    for name in names:
        if name not in known:
            nearest = get_close_matches(name, known, n=1)
            remedy = f"Did you mean {nearest[0]}?" if nearest else None
            listed = f"The {many} are: {', '.join(known)}."
            raise InputError(f"{name} is not {one}. {remedy or listed}")


def describe_invalid(error: ValidationError, *, as_flags: bool) -> str:
    """Say what is wrong with each option, spelt as a flag or as a keyword."""
    problems: dict[str, str] = {}
    for problem in error.errors():
        cause = problem["msg"].removeprefix("Value error, ").replace("Input should", "it should")
        name = str(problem["loc"][0]) if problem["loc"] else ""
        if problem["type"] == "missing" and len(problem["loc"]) == 1:
            cause = f"{name} is missing, and has no default"
        elif name:
            label = f"--{name.replace('_', '-')} " if as_flags else f"{name}="
            cause = f"{label}{problem['input']} is not valid: {cause}"
        problems.setdefault(name, cause.rstrip("."))
    return "; ".join(problems.values())
