"""Figures of a cube's maps."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.figure import Figure

from linenest.arrays import Reals
from linenest.cube.result.maps import MOMENTS, ROWS, ShownMaps, quantity_of, structure_title
from linenest.errors import InputError
from linenest.io.units import times
from linenest.plotting.figures import styled
from linenest.plotting.look import Pair
from linenest.plotting.sky_axes import Scale, SkyView, add_colour_bar
from linenest.rings.results import DiscResult

if TYPE_CHECKING:
    from linenest.cube.mock.truth import TrueMaps

MAX_SIDE_PIXELS = 1500  # a larger map is thinned; no panel can show more
_PANEL_IN, _GAP_IN, _BAR_IN, _LEFT_IN, _BOTTOM_IN = 2.1, 0.14, 1.0, 1.25, 0.65
_MOST_STRUCTURES = 6
_SMOOTH_FIELDS = ("Input disc", "Moments", "Bulk", "Single")  # these get contours


@styled
def plot_maps(result: DiscResult[Any], truth: TrueMaps | None = None) -> Figure:
    """Draw intensity, velocity and dispersion by row, for the moments and each class.

    It follows figures 3 and 6 of Oh et al. (2019). A mock's `truth` adds a first column.
    """
    with result.stored.open() as file:
        has_bulk = file["maps/reference"].attrs["origin"] != "none"
        groups = [*(("bulk", "non_circular") if has_bulk else ("single",)), "cold", "warm"]
        maps = ShownMaps(file, MAX_SIDE_PIXELS)
        columns = {"Moments": [maps[path] for path in MOMENTS]} | {
            maps.title_of(group): [maps[f"maps/{group}/{row}"] for row in ROWS] for group in groups
        }
        intensities, _, widths = zip(*columns.values(), strict=True)
        scales = [
            maps.scale("maps/single/intensity", intensities),
            maps.scale("maps/single/velocity"),
            maps.scale("maps/single/dispersion", widths[1:]),  # moment 2 is noise at the edges
        ]
        aside = ["maps/reference" if has_bulk else "maps/rms", "maps/n_gauss", "maps/snr"]
        side = [(maps[path], maps.scale(path)) for path in aside]
    if truth is not None:
        shown, where = np.isfinite(columns["Moments"][0]), maps.grid.slices
        inputs = [np.where(shown, getattr(truth, row)[where], np.nan) for row in ROWS]
        columns = {"Input disc": inputs} | columns
    title = result.name
    if has_bulk:
        side[0] = side[0][0], side[0][1]._replace(label="Reference field (km/s)")
    else:
        title += "\n" + textwrap.fill(f"No bulk field. {result.rings.reason}", 120)
    return _plot_grid(maps.view, title, columns, scales, side)


@styled
def plot_components(result: DiscResult[Any]) -> Figure:
    """Draw a column for each component, by increasing velocity, as in figure 2 of Oh et al."""
    with result.stored.open() as file:
        maps = ShownMaps(file, MAX_SIDE_PIXELS)
        stacks = [maps[f"components/{row}"] for row in ROWS]
        scales = [maps.scale(f"components/{ROWS[row]}", list(s)) for row, s in enumerate(stacks)]
    n_used = max(1, int(np.isfinite(stacks[0]).any(axis=(1, 2)).sum()))
    columns = {f"Component {m + 1}": [stack[m] for stack in stacks] for m in range(n_used)}
    return _plot_grid(maps.view, result.name, columns, scales, [])


@styled
def plot_structures(result: DiscResult[Any], number: str = "") -> Figure:
    """Draw a column for each of the brightest structures, or for the one of this `number`."""
    table = result.read_table("structures")
    if not len(table):
        raise InputError(
            f"{result.name} has no structures. If it has lines and an earlier release fitted it, "
            "`linenest classify` links them."
        )
    if number and not (number.isdecimal() and int(number) < len(table)):
        raise InputError(f"{result.name} has no structure '{number}'. Give 0 to {len(table) - 1}.")
    with result.stored.open() as file:
        maps = ShownMaps(file, MAX_SIDE_PIXELS)
        columns = {
            structure_title(row): maps.of_structure(row["id"])
            for row in table[[int(number)] if number else slice(_MOST_STRUCTURES)]
        }
        stacks = zip(ROWS, zip(*columns.values(), strict=True), strict=True)
        scales = [maps.scale(f"components/{row}", stack) for row, stack in stacks]
    velocities = np.array([column[1] for column in columns.values()])
    scales[1] = Scale.spanning(scales[1].label, scales[1].colours, velocities, 1)
    return _plot_grid(maps.view, result.name, columns, scales, [])


@styled
def plot_lines(result: DiscResult[Any]) -> Figure:
    """Draw what only this kind of line has: line intensities and ratios, tau, or h3 and h4."""
    with result.stored.open() as file:
        maps = ShownMaps(file, MAX_SIDE_PIXELS)
        panels = [(title, maps[path], maps.scale(path)) for path, title in maps.of_line().items()]
    if not panels:
        raise InputError(f"{result.name} was fitted with lines that have no maps of their own.")
    n_columns, view = min(len(panels), 3), maps.view
    n_rows = math.ceil(len(panels) / n_columns)
    across_in, up_in = _PANEL_IN + _BAR_IN + 0.2, _PANEL_IN * view.aspect + 0.5
    height_in = _BOTTOM_IN + n_rows * up_in + 0.35
    figure = plt.figure(figsize=(_LEFT_IN + n_columns * across_in, height_in))
    figure.suptitle(result.name, parse_math=False, y=1 - 0.1 / height_in, size="medium")
    for index, (title, values, scale) in enumerate(panels):
        row, column = divmod(index, n_columns)
        corner_in = _LEFT_IN + column * across_in, _BOTTOM_IN + (n_rows - 1 - row) * up_in
        labelled = "x" * (row == n_rows - 1) + "y" * (column == 0)
        axes = view.panel(figure, corner_in, _PANEL_IN, labelled)
        unit = scale.label.partition("(")[2][:-1]
        if unit and (per_kms := maps.line.flux_per_kms()):
            factor, unit = per_kms[0], times(unit.removesuffix("km/s").strip(), per_kms[1])
            values, scale = (
                factor * values,
                scale._replace(low=factor * scale.low, high=factor * scale.high),
            )
        scale = scale._replace(label=unit)
        add_colour_bar(axes, view.show(axes, values, scale), scale)
        axes.set_title(title, y=1)
    return figure


@styled
def plot_map(result: DiscResult[Any], path: str, size_in: Pair | None) -> Figure:
    """Draw one map, as large as fits in `size_in` with lettering of the usual size."""
    with result.stored.open() as file:
        maps = ShownMaps(file, MAX_SIDE_PIXELS)
        values, scale, view = maps[path], maps.scale(path), maps.view
    width_in = 4.4
    if size_in:
        across_in, up_in = size_in[0] - _LEFT_IN - _BAR_IN, size_in[1] - _BOTTOM_IN - 0.45
        width_in = max(min(across_in, up_in / view.aspect), _PANEL_IN)
    size = _LEFT_IN + width_in + _BAR_IN, _BOTTOM_IN + width_in * view.aspect + 0.45
    axes = view.panel(figure := plt.figure(figsize=size), (_LEFT_IN, _BOTTOM_IN), width_in)
    add_colour_bar(axes, view.show(axes, values, scale), scale)
    if quantity_of(path) == "velocity":
        view.contour(axes, values, scale)
    words = path.removeprefix("maps/").replace("/", " ")
    axes.set_title(f"{result.name}: {words}", parse_math=False)
    return figure


def _plot_grid(
    view: SkyView,
    title: str,
    columns: dict[str, list[Reals]],
    scales: list[Scale],
    side: Sequence[tuple[Reals, Scale]],
) -> Figure:
    """Draw the columns with a scale for each row, then `side` maps with scales of their own."""
    # Placed in inches, since an automatic layout of many sky axes takes several times as long.
    across_in, up_in = _PANEL_IN + _GAP_IN, _PANEL_IN * view.aspect + _GAP_IN
    side_in = _LEFT_IN + len(columns) * across_in + _BAR_IN
    height_in = _BOTTOM_IN + len(ROWS) * up_in + 0.6 + 0.2 * title.count("\n")
    figure = plt.figure(figsize=(side_in + bool(side) * (across_in + _BAR_IN), height_in))
    figure.suptitle(title, parse_math=False, y=1 - 0.1 / height_in, size="medium")
    for row, scale in enumerate(scales):
        bottom_in = _BOTTOM_IN + (len(ROWS) - 1 - row) * up_in
        # All panels show the same sky, and labels under neighbours would run into each other.
        below = "x" * (row == len(ROWS) - 1)
        beside = "y" * bool(below or view.aspect > 0.8)  # its title is taller than a flat panel
        for column, (heading, maps) in enumerate(columns.items()):
            corner_in = _LEFT_IN + column * across_in, bottom_in
            axes = view.panel(figure, corner_in, _PANEL_IN, "" if column else below + beside)
            image = view.show(axes, maps[row], scale)
            if ROWS[row] == "velocity" and heading.startswith(_SMOOTH_FIELDS):
                view.contour(axes, maps[row], scale)
            axes.set_title(heading if row == 0 else "", y=1)
        add_colour_bar(axes, image, scale)
        for values, side_scale in side[row : row + 1]:
            axes = view.panel(figure, (side_in, bottom_in), _PANEL_IN, below)
            add_colour_bar(axes, view.show(axes, values, side_scale), side_scale)
            if side_scale.colours == scales[1].colours:
                view.contour(axes, values, side_scale)
    return figure
