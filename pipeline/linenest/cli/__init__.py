"""The `linenest` command. Each subcommand is a small module, imported when it is run.

A command returns nothing (status 0) or a status, and raises `InputError` for bad input.
"""

import sys
from collections.abc import Sequence

from cyclopts import App, CycloptsError, Parameter

from linenest import __version__
from linenest.cli.messages import describe_flag_error
from linenest.errors import InputError

app = App(
    name="linenest",
    help="Split spectral lines into components by Bayesian nested sampling.",
    version=__version__,
    help_format="plaintext",
    default_parameter=Parameter(negative=()),
    print_error=False,
    exit_on_error=False,
    result_action="return_value",
)
app.command("linenest.cli.cube:cube", help="Decompose every spectrum of a FITS cube.")
app.command("linenest.cli.demo:demo", help="Fit a mock galaxy and draw the result.")


def run(arguments: Sequence[str]) -> int:
    """Run one command line and return its exit status."""
    try:
        return int(app(arguments) or 0)
    except CycloptsError as error:
        message = describe_flag_error(error)
    except InputError as error:
        message = str(error)
    print(f"linenest: error: {message}", file=sys.stderr)
    return 2


def main() -> None:
    """Run the command line of this process."""
    sys.exit(run(sys.argv[1:]))
