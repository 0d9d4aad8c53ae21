"""`linenest calibrate`."""

from pathlib import Path
from typing import Annotated

from linenest.calibration.options import CalibrateOptions
from linenest.cli.flags import DEFAULT_RUNNING, FLATTEN, Output, Running

DEFAULTS = CalibrateOptions()


def calibrate(
    cube: Path,
    /,
    *,
    output: Output,
    options: Annotated[CalibrateOptions, FLATTEN] = DEFAULTS,
    running: Running = DEFAULT_RUNNING,
) -> None:
    """Inject known lines into a cube's own noise, and report how often the fit is right.

    Parameters
    ----------
    cube
        The FITS cube, not masked.
    """
    from linenest.calibration.fit import run_calibration
    from linenest.paths import picture_beside

    print(run_calibration(cube, output, options, running).summary())
    print(f"  Picture     {picture_beside(output).absolute()}")
