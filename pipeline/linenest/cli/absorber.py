"""`linenest absorber`."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from linenest.absorbers.options import AbsorberOptions
from linenest.cli.flags import DEFAULT_RUNNING, FLATTEN_LISTS, Output, Running
from linenest.errors import InputError

DEFAULTS = AbsorberOptions()


def absorber(
    *spectrum: Path,
    output: Output,
    ion: Annotated[list[str], Parameter(consume_multiple=True)],
    z: float,
    options: Annotated[AbsorberOptions, FLATTEN_LISTS] = DEFAULTS,
    running: Running = DEFAULT_RUNNING,
) -> None:
    """Fit Voigt components to one absorber, their number included.

    Parameters
    ----------
    spectrum
        One or more spectra of the quasar, as observed, in any known layout.
    ion
        Such as CIV, "C IV" or civ; several are fitted together. "CIV 1548" also picks the line
        whose width is quoted.
    z
        The absorber's redshift, to within the window.
    """
    from linenest.absorbers.fit import run_absorber

    if not spectrum:
        raise InputError("no spectrum is named. Give its file before the options.")
    print(run_absorber(list(spectrum), ion, z, output, options, running).summary())
