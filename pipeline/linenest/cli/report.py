"""`linenest report`."""

from pathlib import Path
from typing import Annotated

from linenest.cli.flags import FLATTEN, Output, Overwrite
from linenest.report.options import ReportOptions

DEFAULTS = ReportOptions()


def report(
    result: Path,
    /,
    *,
    output: Output,
    cube: Path | None = None,
    overwrite: Overwrite = False,
    options: Annotated[ReportOptions, FLATTEN] = DEFAULTS,
) -> None:
    """Write a result as one HTML page, which needs no server and no network.

    Parameters
    ----------
    result
        A file that linenest wrote.
    cube
        The cube that was fitted, if it has moved.
    """
    from linenest.api.present import write_report

    print(write_report(result, output, cube=cube, overwrite=overwrite, **options.model_dump()))
