"""What the user sets for a report or an export."""

from typing import Annotated, Literal

from pydantic import Field

from linenest.options.fitting import Options
from linenest.options.types import ONE_OR_MORE

Part = Literal["maps", "cubes", "tables", "barolo", "model", "vpfit", "samples", "latex"]


class ReportOptions(Options):
    """How large a report may be."""

    max_mb: float = Field(50.0, ge=5, le=400)
    """About the most megabytes that the page may take. It says what did not fit."""


class ExportOptions(Options):
    """Which files are written."""

    format: Literal["fits", "csv", "ecsv"] = "fits"
    """The format of the tables. Maps and cubes are always FITS."""
    only: Annotated[tuple[Part, ...], ONE_OR_MORE] = ()
    """Write just this part (default: all that the result has). May be repeated."""
    classes: bool = False
    """Also write a model and a residual cube for each class."""
    pixel: tuple[int, int] | None = None
    """Write just the spectrum and the posterior samples at X Y of a cube."""
    system: Annotated[tuple[int, ...], ONE_OR_MORE] = ()
    """Write just the VPFIT files, posterior samples or LaTeX of this system. May be repeated."""
