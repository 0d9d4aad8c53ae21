"""Building an options model from keywords, with errors that a user can read."""

from collections.abc import Mapping
from difflib import get_close_matches
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from linenest.errors import InputError

Model = TypeVar("Model", bound=BaseModel)


def parse_options(model: type[Model], keywords: Mapping[str, Any]) -> Model:
    """Return the validated options, or raise `InputError` naming each bad one."""
    for name in keywords.keys() - model.model_fields.keys():
        nearest = get_close_matches(name, model.model_fields, n=1)
        remedy = f"Did you mean {nearest[0]}?" if nearest else None
        known = f"The options are: {', '.join(model.model_fields)}."
        raise InputError(f"{name} is not an option. {remedy or known}")
    try:
        return model(**keywords)
    except ValidationError as error:
        raise InputError(describe_invalid(error, as_flags=False) + ".") from None


def describe_invalid(error: ValidationError, *, as_flags: bool) -> str:
    """Say what is wrong with each option, spelt as a flag or as a keyword."""
    problems: dict[str, str] = {}
    for problem in error.errors():
        cause = problem["msg"].removeprefix("Value error, ").replace("Input should", "it should")
        name = str(problem["loc"][0]) if problem["loc"] else ""
        if name:
            label = f"--{name.replace('_', '-')} " if as_flags else f"{name}="
            cause = f"{label}{problem['input']} is not valid: {cause}"
        problems.setdefault(name, cause.rstrip("."))
    return "; ".join(problems.values())
