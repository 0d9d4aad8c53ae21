"""`linenest plot`."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from linenest.cli.flags import OUTPUT_NAMES, Overwrite


def plot(
    result: Path,
    /,
    *,
    output: Annotated[Path, Parameter(name=OUTPUT_NAMES, help="The file to write.")],
    show: str | None = None,
    page: int | None = None,
    pixel: tuple[int, int] | None = None,
    system: int | None = None,
    corner: bool = False,
    lines: Annotated[list[str] | None, Parameter(consume_multiple=True, negative="")] = None,
    cube: Path | None = None,
    title: str | None = None,
    size: tuple[float, float] | None = None,
    limits: tuple[float, float] | None = None,
    velocity_limits: tuple[float, float] | None = None,
    dispersion_limits: tuple[float, float] | None = None,
    overwrite: Overwrite = False,
) -> None:
    """Draw a figure of a result, as PNG, PDF, SVG, EPS or JPEG by the output's suffix.

    Parameters
    ----------
    result
        A file that linenest wrote.
    show
        For a cube: maps (the default), components, lines, rings, pv, profile, super-profiles,
        sheet, structures, structure-ID, or one map such as bulk_velocity.
        For many cubes: sheet.
    page
        For many cubes: the page of the contact sheet, counted from 1.
    pixel
        For a cube: the fit at X Y, counted from 0.
    system
        For absorbers: the fit of this system, counted from 0.
    corner
        Draw the posterior of the pixel or the system instead of its fit.
    lines
        For absorbers: the lines or ions to stack, in order, such as FeII1608 2026 CIV.
    cube
        The cube that was fitted, if it has moved.
    title
        The heading, as plain text; "" for none.
    size
        The WIDTH HEIGHT in inches.
    limits
        The ends LO HI of the colour scale; of the first, if there are several.
    velocity_limits
        The same for the maps of velocity, in km/s.
    dispersion_limits
        The same for the maps of dispersion, in km/s.
    """
    from linenest.report.figure import run_plot

    flags: dict[str, object] = {"show": show, "pixel": pixel, "system": system, "cube": cube}
    flags |= {"corner": corner or None, "lines": lines}
    flags |= {"page": page, "title": title, "size": size, "limits": limits}
    flags |= {"velocity_limits": velocity_limits, "dispersion_limits": dispersion_limits}
    given = {name: value for name, value in flags.items() if value is not None}
    run_plot(result, output, given, overwrite=overwrite)
    print(output)
