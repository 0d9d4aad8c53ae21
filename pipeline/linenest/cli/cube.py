"""`linenest cube`."""

from pathlib import Path
from typing import Annotated

from linenest.cli.flags import DEFAULT_SHARDING, FLATTEN, Output, Sharding
from linenest.cube.options import CubeOptions
from linenest.runner import RunError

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

    result = run_cube(cube, output, mask, options, running)
    if result is None:
        return
    print(result.summary())
    if result.all_failed:
        raise RunError(f"every fit failed; {output} has the causes in /maps/failure.")
    if result.ring_step_failed:
        raise RunError(f"the ring step failed; {output} has the components, but no bulk field.")
