"""`linenest export`."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from linenest.cli.flags import FLATTEN, Overwrite
from linenest.report.options import ExportOptions

DEFAULTS = ExportOptions()


def export(
    result: Path,
    /,
    *,
    output: Annotated[Path, Parameter(name=["--output", "-o"])],
    cube: Path | None = None,
    overwrite: Overwrite = False,
    options: Annotated[ExportOptions, FLATTEN] = DEFAULTS,
) -> None:
    """Write a result as FITS maps and cubes, tables, and files for other tools.

    Parameters
    ----------
    result
        A file that linenest wrote.
    output
        The folder to write in.
    cube
        The cube that was fitted, if it has moved.
    """
    from linenest.api import present

    print(present.export(result, output, cube=cube, overwrite=overwrite, **options.model_dump()))
