"""`linenest mock`."""

from typing import Annotated

from cyclopts import App

from linenest.cli.flags import FLATTEN, Output
from linenest.cube.mock_options import MockCubeOptions

app = App(name="mock", help="Make data with a known truth.")

CUBE_DEFAULTS = MockCubeOptions()


@app.command
def cube(
    *,
    output: Output,
    overwrite: bool = False,
    options: Annotated[MockCubeOptions, FLATTEN] = CUBE_DEFAULTS,
) -> None:
    """Write a FITS cube of a rotating disc, with its truth in the extensions.

    Parameters
    ----------
    overwrite
        Replace the file if it exists.
    """
    from linenest.cube.mock import mock_cube
    from linenest.runner.output import claim_output

    with claim_output(output, overwrite=overwrite) as claim:
        mock = mock_cube(options)
        with claim.writing() as path:
            mock.save(path)
    print(f"{output}: {mock.summary()}")
