"""`linenest demo`."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from linenest.cli.flags import DEFAULT_RUNNING, Running


def demo(
    *,
    output: Annotated[Path, Parameter(name=["--output", "-o"])] = Path("linenest-demo"),
    running: Running = DEFAULT_RUNNING,
) -> None:
    """Fit a mock galaxy, and leave its cube, the result and a picture.

    Parameters
    ----------
    output
        The folder to write in.
    """
    from linenest.api.demo import run_demo

    print(run_demo(output, running))
