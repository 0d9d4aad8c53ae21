"""Plain one-line messages for bad flags."""

from cyclopts import CycloptsError


def describe_flag_error(error: CycloptsError) -> str:
    """Name the flag and what is wrong with it, without pydantic's type codes and links."""
    from pydantic import ValidationError

    from linenest.options.parsing import describe_invalid

    if isinstance(error.__cause__, ValidationError):
        message = describe_invalid(error.__cause__, as_flags=True)
    else:
        message = str(error).rstrip(".")
    command = " ".join(["linenest", *(error.command_chain or ())])
    return f"{message}{'' if message.endswith('?') else '.'} See `{command} --help`."
