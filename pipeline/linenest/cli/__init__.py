"""The `linenest` command. Each subcommand is imported only when it is run.

A command returns nothing. It raises `InputError` for status 2, or `RunError` for status 1.
"""

import gc
import sys
from collections.abc import Sequence

from cyclopts import App, CycloptsError, Parameter

import linenest
from linenest.cli.streams import ignore_closed_pipes
from linenest.errors import InputError
from linenest.runner import run_command
from linenest.workflows import WORKFLOWS

app = App(
    name="linenest",
    help="Split spectral lines into components by Bayesian nested sampling.",
    version=lambda: linenest.__version__,
    help_format="plaintext",
    default_parameter=Parameter(negative=()),
    print_error=False,
    exit_on_error=False,
    result_action="return_value",
)
app.command(App(name="mock", help="Make data with a known truth."))
for workflow in WORKFLOWS.values():
    *group, name = workflow.command.split()
    (app[group[0]] if group else app).command(
        f"linenest.cli.workflow:{workflow.command}", name=name, help=workflow.help
    )
app.command("linenest.cli.run_job:run", help="Run a job file, or one of MC-ALF or baygaud-PI.")
app.command("linenest.cli.status:status", help="Show how far a run has come.")
app.command("linenest.cli.merge:merge", help="Join the shards of an array job.")
app.command("linenest.cli.plot:plot", help="Draw a figure of a result.")
app.command("linenest.cli.demo:demo", help="Fit a mock galaxy and draw the result.")


def run(arguments: Sequence[str]) -> int:
    """Run one command line and return its exit status. Under MPI only the root parses it."""

    def parse_and_run() -> None:
        try:
            app(arguments)
        except CycloptsError as error:
            raise InputError(_describe_flag_error(error)) from None

    named = [WORKFLOWS[word] for word in arguments[:1] if word in WORKFLOWS]
    return run_command(parse_and_run, [f"linenest.{w.module}" for w in named if w.has_shards])


def _describe_flag_error(error: CycloptsError) -> str:
    """Name the flag and what is wrong with it, without pydantic's type codes and links."""
    from pydantic import ValidationError

    from linenest.options.parsing import describe_invalid

    if isinstance(error.__cause__, ValidationError):
        message = describe_invalid(error.__cause__, as_flags=True)
    else:
        message = str(error).rstrip(".")
    command = " ".join(["linenest", *(error.command_chain or ())])
    return f"{message}{'' if message.endswith('?') else '.'} See `{command} --help`."


def main() -> None:
    """Run the command line of this process."""
    # The libraries make many lasting objects, and sweeping them slows both start and exit.
    gc.set_threshold(50_000)
    ignore_closed_pipes()
    status = run(sys.argv[1:])
    gc.freeze()
    sys.exit(status)
