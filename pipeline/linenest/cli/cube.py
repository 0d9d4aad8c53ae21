"""`linenest cube`."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from linenest.cli.flags import DEFAULT_SHARDING, FLATTEN, Output, Sharding
from linenest.cli.outcome import conclude
from linenest.cube.options import CubeOptions

DEFAULTS = CubeOptions()


def cube(
    *cube: Annotated[Path, Parameter(required=True)],
    output: Output,
    mask: Path | None = None,
    options: Annotated[CubeOptions, FLATTEN] = DEFAULTS,
    running: Sharding = DEFAULT_SHARDING,
) -> None:
    """Decompose every spectrum of a FITS cube into Gaussians.

    Parameters
    ----------
    cube
        The FITS cube. Or many: a folder such as SoFiA's cubelets, a list, or several files.
    mask
        A 2D or 3D FITS mask, such as SoFiA's. All channels of the pixels in it are fitted.
        Many cubes find their own masks by name: beside them, or in a folder given here.
    """
    from linenest.cube.fit import run_cube

    source = cube[0] if len(cube) == 1 else list(cube)
    conclude(run_cube(source, output, mask, options, running), output)
