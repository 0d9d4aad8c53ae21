"""`linenest cube`."""

from pathlib import Path
from typing import Annotated

from linenest.cli.flags import DEFAULT_SHARDING, FLATTEN, Output, Sharding
from linenest.cli.outcome import conclude
from linenest.cube.options import CubeOptions

DEFAULTS = CubeOptions()


def cube(
    cube: Path,
    /,
    *,
    output: Output,
    mask: Path | None = None,
    options: Annotated[CubeOptions, FLATTEN] = DEFAULTS,
    running: Sharding = DEFAULT_SHARDING,
) -> None:
    """Decompose every spectrum of a FITS cube into Gaussians.

    Parameters
    ----------
    cube
        The FITS cube.
    mask
        A 2D or 3D FITS mask, such as SoFiA's. All channels of the pixels in it are fitted.
    """
    from linenest.cube.fit import run_cube

    conclude(run_cube(cube, output, mask, options, running), output)
