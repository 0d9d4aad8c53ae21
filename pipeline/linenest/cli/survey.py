"""`linenest survey`."""

from pathlib import Path
from typing import Annotated

from linenest.absorbers.options import AbsorberOptions
from linenest.cli.flags import DEFAULT_SHARDING, FLATTEN_LISTS, Output, Sharding
from linenest.cli.outcome import conclude

DEFAULTS = AbsorberOptions()


def survey(
    catalogue: Path,
    /,
    *,
    output: Output,
    options: Annotated[AbsorberOptions, FLATTEN_LISTS] = DEFAULTS,
    running: Sharding = DEFAULT_SHARDING,
) -> None:
    """Fit every absorber of a catalogue.

    Parameters
    ----------
    catalogue
        A table with the columns spectrum, ion and z, and optionally id, target, vmin_kms,
        vmax_kms, fwhm_kms and z_qso, which override the options. Paths are relative to it. A row
        may list several ions, files and widths, with ; between them.
    """
    from linenest.absorbers.survey import run_survey

    conclude(run_survey(catalogue, output, options, running), output)
