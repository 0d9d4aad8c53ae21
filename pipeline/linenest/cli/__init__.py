"""The `linenest` command. Each subcommand is a small module, imported when it is run.

A command returns nothing. It raises `InputError` for status 2, or `RunError` for status 1.
"""

import gc
import sys
from collections.abc import Sequence

from cyclopts import App, CycloptsError, Parameter

import linenest
from linenest.cli.messages import describe_flag_error
from linenest.errors import InputError
from linenest.runner import run_command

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
app.command("linenest.cli.cube:cube", help="Decompose every spectrum of a FITS cube.")
app.command("linenest.cli.classify:classify", help="Redo a cube's rings and classes; no refit.")
app.command("linenest.cli.calibrate:calibrate", help="Test the fit on a cube's own noise.")
app.command("linenest.cli.absorber:absorber", help="Fit one quasar absorber.")
app.command("linenest.cli.survey:survey", help="Fit a catalogue of absorbers.")
app.command("linenest.cli.search:search", help="Find and fit absorbers in a list of quasars.")
app.command("linenest.cli.rings:rings", help="Fit tilted rings to a velocity field.")
app.command("linenest.cli.run_job:run", help="Run a job file, or one of MC-ALF or baygaud-PI.")
app.command("linenest.cli.status:status", help="Show how far a run has come.")
app.command("linenest.cli.merge:merge", help="Join the shards of an array job.")
app.command("linenest.cli.report:report", help="Write a result as one HTML page.")
app.command("linenest.cli.plot:plot", help="Draw a figure of a result.")
app.command("linenest.cli.export:export", help="Write a result as files for other tools.")
app.command("linenest.cli.demo:demo", help="Fit a mock galaxy and draw the result.")
app.command("linenest.cli.mock:app", name="mock", help="Make data with a known truth.")
_JOBS = {
    "cube": "linenest.cube.job",
    "survey": "linenest.absorbers.survey",
    "search": "linenest.finder.run",
}


def run(arguments: Sequence[str]) -> int:
    """Run one command line and return its exit status. Under MPI only the root parses it."""

    def parse_and_run() -> None:
        try:
            app(arguments)
        except CycloptsError as error:
            raise InputError(describe_flag_error(error)) from None

    return run_command(parse_and_run, [_JOBS[name] for name in arguments[:1] if name in _JOBS])


def main() -> None:
    """Run the command line of this process."""
    # The libraries make many lasting objects, and sweeping them slows both start and exit.
    gc.set_threshold(50_000)
    status = run(sys.argv[1:])
    gc.freeze()
    sys.exit(status)
