"""`linenest search`."""

from pathlib import Path
from typing import Annotated

from linenest.cli.flags import DEFAULT_SHARDING, FLATTEN, Output, Sharding
from linenest.cli.outcome import conclude
from linenest.finder.options import SearchOptions

DEFAULTS = SearchOptions()


def search(
    catalogue: Path,
    /,
    *,
    output: Output,
    redshifts: Path | None = None,
    options: Annotated[SearchOptions, FLATTEN] = DEFAULTS,
    running: Sharding = DEFAULT_SHARDING,
) -> None:
    """Find and fit the C IV, Mg II and Si IV doublets in a list of quasars.

    Parameters
    ----------
    catalogue
        A folder of spectra, or a table with the columns spectrum and z_qso, and optionally id,
        target and fwhm_kms. Paths are relative to it.
    redshifts
        A table with TARGETID and Z, for spectra that have no z_qso. ZWARN marks doubtful ones.
    """
    from linenest.finder.run import PICTURE_SUFFIX, run_search
    from linenest.paths import picture_beside

    result = run_search(catalogue, redshifts, output, options, running)
    conclude(result, output)
    if result is not None and options.completeness:
        print(f"  Picture     {picture_beside(output, PICTURE_SUFFIX).absolute()}")
