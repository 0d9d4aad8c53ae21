"""`linenest classify`."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from linenest.cli.flags import DEFAULT_RUNNING, FLATTEN, Running
from linenest.cube.options import ClassifyOptions

DEFAULTS = ClassifyOptions()


def classify(
    result: Path,
    /,
    *,
    output: Annotated[Path | None, Parameter(name=["--output", "-o"])] = None,
    options: Annotated[ClassifyOptions, FLATTEN] = DEFAULTS,
    running: Running = DEFAULT_RUNNING,
) -> None:
    """Redo the rings, the classes and the totals of a cube's result, with no refit.

    Options that are not given take their defaults, except that a stored distance is kept.

    Parameters
    ----------
    result
        A file from `linenest cube`.
    output
        The file to write (default: RESULT is replaced, once the new one is complete).
    """
    from linenest.cube.kinematics.classify import run_classify

    print(run_classify(result, output, options, running).summary())
