"""`linenest rings`."""

from pathlib import Path
from typing import Annotated

from linenest.cli.flags import DEFAULT_RUNNING, FLATTEN, Output, Running
from linenest.rings.options import FieldOptions

DEFAULTS = FieldOptions()


def rings(
    field: Path,
    /,
    *,
    output: Output,
    errors: Path | None = None,
    options: Annotated[FieldOptions, FLATTEN] = DEFAULTS,
    running: Running = DEFAULT_RUNNING,
) -> None:
    """Fit tilted rings to a velocity field, with no starting values.

    Parameters
    ----------
    field
        The FITS velocity field.
    errors
        A FITS map of its 1-sigma errors.
    """
    from linenest.rings.run import run_rings

    print(run_rings(field, output, errors, options, running).summary())
