"""`linenest demo`."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from linenest.cli.flags import DEFAULT_RUNNING, OUTPUT_NAMES, Running
from linenest.options.fitting import FitOptions

DEFAULTS = FitOptions()


def demo(
    *,
    output: Annotated[Path, Parameter(name=OUTPUT_NAMES)] = Path("linenest-demo"),
    options: Annotated[FitOptions, Parameter(name="*")] = DEFAULTS,
    running: Running = DEFAULT_RUNNING,
) -> None:
    """Fit a mock galaxy, and leave its cube, the result and a picture.

    Parameters
    ----------
    output
        The folder to write in.
    """
    from linenest.api.demo import run_demo

    print(run_demo(output, options, running))
