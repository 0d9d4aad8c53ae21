"""`linenest absorber`."""

from pathlib import Path
from typing import Annotated

from linenest.absorbers.options import AbsorberOptions
from linenest.cli.flags import DEFAULT_RUNNING, FLATTEN, Output, Running

DEFAULTS = AbsorberOptions()


def absorber(
    spectrum: Path,
    /,
    *,
    output: Output,
    ion: str,
    z: float,
    options: Annotated[AbsorberOptions, FLATTEN] = DEFAULTS,
    running: Running = DEFAULT_RUNNING,
) -> None:
    """Fit Voigt components to one absorber, their number included.

    Parameters
    ----------
    spectrum
        A text table of vacuum wavelength in Angstrom, normalised flux and its error.
    ion
        Such as CIV, "C IV" or civ. "CIV 1548" also picks the line whose width is quoted.
    z
        The absorber's redshift, to within the window.
    """
    from linenest.absorbers.fit import run_absorber

    how = {"overwrite": running.overwrite, "quiet": running.quiet}
    print(run_absorber(spectrum, ion, z, output, options, **how).summary())
