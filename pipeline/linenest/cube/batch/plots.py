"""The contact sheet of many cubes."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Callable

import matplotlib.pyplot as plt
import numpy as np
from astropy.table import Row, Table
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from linenest.cube.result.figures.galaxy import ShownGalaxy
from linenest.cube.result.figures.sheet import draw_curves, draw_outline
from linenest.errors import InputError
from linenest.plotting.figures import COLOURS, styled
from linenest.plotting.look import VELOCITY_COLOURS
from linenest.plotting.sky_axes import Scale, place

ROWS_PER_PAGE, _COLUMNS = 40, 4
_CELL_IN, _SIDE_IN = (3.75, 1.95), 1.35
_GRADE_COLOURS = {"good": COLOURS[2], "fair": "#b07800", "poor": COLOURS[1]}


@styled
def plot_contact_sheet(
    table: Table, open_galaxy: Callable[[str], ShownGalaxy], title: str, page: int
) -> Figure:
    """Draw each cube's velocity field and rotation curve, or say why it has none."""
    n_pages = math.ceil(len(table) / ROWS_PER_PAGE)
    if not 1 <= page <= n_pages:
        raise InputError(f"{title} has no page {page}. Give --page from 1 to {n_pages}.")
    rows = table[(page - 1) * ROWS_PER_PAGE : page * ROWS_PER_PAGE]
    n_columns = min(max(len(rows), 2), _COLUMNS)
    height_in = math.ceil(len(rows) / n_columns) * _CELL_IN[1] + 0.7
    figure = plt.figure(figsize=(n_columns * _CELL_IN[0] + 0.1, height_in))
    title += f", page {page} of {n_pages} (--page)" * (n_pages > 1)
    title += "\nVelocity fields with the last ring, and rotation (km/s) by radius (arcsec)"
    figure.suptitle(title, parse_math=False, y=1 - 0.1 / height_in, size="medium")
    for index, row in enumerate(rows):
        down, across = divmod(index, n_columns)
        left_in, bottom_in = 0.15 + across * _CELL_IN[0], height_in - 0.4 - (down + 1) * _CELL_IN[1]
        field = figure.add_axes(place(figure, left_in, bottom_in, _SIDE_IN, _SIDE_IN))
        curve = figure.add_axes(place(figure, left_in + _SIDE_IN + 0.4, bottom_in, 1.7, _SIDE_IN))
        _draw_cell(field, curve, row, open_galaxy)
    return figure


def _draw_cell(
    field: Axes, curve: Axes, row: Row, open_galaxy: Callable[[str], ShownGalaxy]
) -> None:
    grade = row["quality"] if row["status"] == "fitted" else row["status"]
    heading = f"{row['id'][-26:]}: {grade}".removesuffix(": ")
    heading += f", inc {row['inc']:.0f}°" if np.isfinite(row["inc"]) else ""
    colour = _GRADE_COLOURS.get(grade, "k")
    field.set_title(heading, loc="left", pad=3, color=colour, size="small", parse_math=False)
    field.set(xticks=[], yticks=[], facecolor="0.92")
    why = row["message"]
    try:
        galaxy = open_galaxy(row["id"]) if row["result"] else None
        if galaxy is not None:
            velocity_kms = galaxy.map(f"{galaxy.group}/velocity")
            galaxy.view.show(
                field, velocity_kms, Scale.spanning("", VELOCITY_COLOURS, velocity_kms, 2)
            )
    except InputError as error:
        galaxy, why = None, str(error)
    if galaxy is not None:
        field.set_aspect(galaxy.view.pixel_aspect, "datalim")
        draw_outline(field, galaxy)
    if galaxy is not None and galaxy.has_curve:
        draw_curves(curve, galaxy, {"vrot": ""})
        curve.tick_params(labelsize="x-small")
    else:
        curve.set_axis_off()
        text = textwrap.fill(why, 36, max_lines=9, placeholder=" ...")
        curve.text(-0.15, 1, text, va="top", size="x-small", parse_math=False)
