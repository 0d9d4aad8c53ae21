"""`linenest mock`."""

from pathlib import Path
from typing import Annotated

from cyclopts import App

from linenest.cli.flags import FLATTEN, FLATTEN_LISTS, Output, Overwrite, Quiet
from linenest.cube.mock.options import MockCubeOptions
from linenest.mocks.options import ProfileOptions, TrainOptions
from linenest.options.running import RunOptions

app = App(name="mock", help="Make data with a known truth.")

CUBE_DEFAULTS = MockCubeOptions()
PROFILE_DEFAULTS = ProfileOptions()
TRAIN_DEFAULTS = TrainOptions()


@app.command
def cube(
    *,
    output: Output,
    overwrite: Overwrite = False,
    options: Annotated[MockCubeOptions, FLATTEN] = CUBE_DEFAULTS,
) -> None:
    """Write a FITS cube of a rotating disc, with its truth in the extensions."""
    from linenest.cube.mock.generate import run_mock_cube

    print(f"{output}: {run_mock_cube(output, options, overwrite=overwrite).summary()}")


@app.command
def profiles(
    *,
    output: Output,
    overwrite: Overwrite = False,
    quiet: Quiet = False,
    options: Annotated[ProfileOptions, FLATTEN_LISTS] = PROFILE_DEFAULTS,
) -> None:
    """Write realistic absorber profiles with their truth. `linenest survey` fits the file."""
    from linenest.mocks.generate import run_profiles

    print(run_profiles(output, options, RunOptions(overwrite=overwrite, quiet=quiet)).summary())


@app.command
def train(
    library: Path,
    /,
    *,
    output: Output,
    overwrite: Overwrite = False,
    quiet: Quiet = False,
    options: Annotated[TrainOptions, FLATTEN] = TRAIN_DEFAULTS,
) -> None:
    """Train a model for `mock profiles` on fitted absorbers. `linenest plot` draws its tests.

    Parameters
    ----------
    library
        A result of `linenest survey`, or a table with a row for each Voigt component: id, dv_kms
        or z, logn and b, and optionally ion and saturated.
    """
    from linenest.mocks.training.train import run_training

    running = RunOptions(overwrite=overwrite, quiet=quiet)
    print(run_training(library, output, options, running).summary())
