"""`linenest mock`."""

from pathlib import Path
from typing import Annotated

from cyclopts import App, Parameter

from linenest.cli.flags import FLATTEN, Output
from linenest.cube.mock_options import MockCubeOptions
from linenest.mocks.options import ProfileOptions, TrainOptions
from linenest.options.running import RunOptions

app = App(name="mock", help="Make data with a known truth.")

CUBE_DEFAULTS = MockCubeOptions()
PROFILE_DEFAULTS = ProfileOptions()
TRAIN_DEFAULTS = TrainOptions()
_FLATTEN_LISTS = Parameter(name="*", consume_multiple=True)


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


@app.command
def profiles(
    *,
    output: Output,
    overwrite: bool = False,
    quiet: bool = False,
    options: Annotated[ProfileOptions, _FLATTEN_LISTS] = PROFILE_DEFAULTS,
) -> None:
    """Write realistic absorber profiles with their truth. `linenest survey` fits the file.

    Parameters
    ----------
    overwrite
        Replace the file if it exists.
    quiet
        Print no progress.
    """
    from linenest.mocks.generate import run_profiles

    print(run_profiles(output, options, RunOptions(overwrite=overwrite, quiet=quiet)).summary())


@app.command
def train(
    library: Path,
    /,
    *,
    output: Output,
    overwrite: bool = False,
    quiet: bool = False,
    options: Annotated[TrainOptions, FLATTEN] = TRAIN_DEFAULTS,
) -> None:
    """Train a model for `mock profiles` on fitted absorbers. `linenest plot` draws its tests.

    Parameters
    ----------
    library
        A result of `linenest survey`, or a table with a row for each Voigt component: id, dv_kms
        or z, logn and b, and optionally ion and saturated.
    overwrite
        Replace the file if it exists.
    quiet
        Print no progress.
    """
    from linenest.mocks.train import run_training

    running = RunOptions(overwrite=overwrite, quiet=quiet)
    print(run_training(library, output, options, running).summary())
