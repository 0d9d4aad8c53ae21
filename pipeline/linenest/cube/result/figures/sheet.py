"""A galaxy on one page, and the small panels that a contact sheet has of each."""

from __future__ import annotations

import textwrap

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from linenest.arrays import Floats, Reals
from linenest.cube.result.figures.galaxy import ShownGalaxy, with_error
from linenest.cube.result.figures.position_velocity import draw_pv
from linenest.cube.result.figures.spectra import draw_profile
from linenest.cube.result.totals import without_foreground
from linenest.io.cube import Cube
from linenest.io.units import unit_text
from linenest.plotting.figures import COLOURS, styled
from linenest.plotting.look import VELOCITY_COLOURS
from linenest.plotting.sky_axes import Scale, add_colour_bar, place

_MAP_IN, _ACROSS_IN, _LEFT_IN, _PLOT_IN, _BELOW_IN = 2.9, 4.5, 1.2, 2.7, 0.65
_FACTS = {"w50": "W50", "hi_radius_arcsec": "HI radius", "vflat": "vflat"} | {
    "dynamical_mass": "Dynamical mass"
}


@styled
def plot_sheet(galaxy: ShownGalaxy, cube: Cube | None) -> Figure:
    """Draw the maps, the major axis, the profile and the radial curves, with the main numbers."""
    view, up_in = galaxy.view, _PLOT_IN + _BELOW_IN + 0.25
    maps_in = 2 * up_in + _BELOW_IN
    top_in = maps_in + max(_MAP_IN * view.aspect, 2.6)
    figure = plt.figure(figsize=(_LEFT_IN + 3 * _ACROSS_IN - 0.5, top_in + 0.6))
    figure.suptitle(galaxy.result.name, parse_math=False, y=1 - 0.15 / (top_in + 0.6))
    for column, (values, scale) in enumerate(main_maps(galaxy)):
        axes = view.panel(
            figure, (_LEFT_IN + column * _ACROSS_IN, maps_in), _MAP_IN, "x" if column else "xy"
        )
        add_colour_bar(axes, view.show(axes, values, scale), scale)
        draw_outline(axes, galaxy)
    view.contour(axes, values, scale)
    corner = place(figure, _LEFT_IN + 2 * _ACROSS_IN - 0.3, top_in, 0, 0)[:2]
    figure.text(*corner, _facts(galaxy), va="top", parse_math=False, linespacing=1.4)

    def panel(row: int, column: int) -> Axes:
        corner_in = _LEFT_IN + column * _ACROSS_IN, (1 - row) * up_in + _BELOW_IN
        return figure.add_axes(place(figure, *corner_in, _ACROSS_IN - 0.95, _PLOT_IN))

    for column, is_major in enumerate((True, False)) if cube else ():
        assert cube is not None
        draw_pv(axes := panel(0, column), galaxy, cube, is_major=is_major)
        if is_major:
            axes.legend(loc=(0, -0.3), ncols=7, columnspacing=1)
    if not draw_profile(axes := panel(0, 2), galaxy):
        axes.remove()
    if galaxy.has_curve:
        has_density = np.isfinite(galaxy.rings.table["surface_density"]).any()
        curves = {
            "Speed": {"vrot": "rotation", "vcirc": "with asymmetric drift"},
            "Surface density" if has_density else "Face-on brightness": {
                "surface_density" if has_density else "surface_brightness": ""
            },
            "Dispersion": {"dispersion_corrected": "less beam smearing", "dispersion": "observed"},
        }
        for column, (label, names) in enumerate(curves.items()):
            draw_curves(axes := panel(1, column), galaxy, names)
            unit = unit_text(galaxy.rings.table[next(iter(names))].unit)
            axes.set_xlabel("Radius (arcsec)")
            axes.set_ylabel(f"{label} ({unit})", parse_math=False)
            if len(names) > 1:
                axes.legend()
    return figure


def main_maps(galaxy: ShownGalaxy) -> list[tuple[Reals, Scale]]:
    """Return moment 0 and the velocity field, each with its colours."""
    with galaxy.result.stored.open() as file:
        moment0 = without_foreground(file, "maps/moment0", galaxy.grid.slices)
    velocity_kms = galaxy.map(f"{galaxy.group}/velocity")
    return [
        (moment0, Scale.spanning(f"Moment 0 ({galaxy.header.unit} km/s)", "magma_r", moment0, 0.2)),
        (velocity_kms, Scale.spanning("Velocity (km/s)", VELOCITY_COLOURS, velocity_kms, 1)),
    ]


def outline(galaxy: ShownGalaxy) -> Floats:
    """Return x and y around the last ring, and then along its receding half axis to the centre."""
    ring = galaxy.rings.table[-1]
    turn = np.append(np.linspace(0, 2 * np.pi, 65), 0)
    in_plane = np.cos(turn) + 1j * np.sin(turn) * np.cos(np.radians(ring["inc"]))
    sky = ring["radius_arcsec"] * np.exp(1j * np.radians(ring["pa"])) * in_plane
    sky[-1] = 0
    offsets = np.linalg.solve(galaxy.view.to_sky, [sky.imag, sky.real])
    return np.asarray(galaxy.axis[0][:, None] + offsets)


def draw_outline(axes: Axes, galaxy: ShownGalaxy) -> None:
    if galaxy.has_curve:
        axes.plot(*outline(galaxy), "k--", linewidth=0.6)
        axes.plot(*galaxy.axis[0], "k+", markersize=5)


def draw_curves(axes: Axes, galaxy: ShownGalaxy, names: dict[str, str]) -> None:
    """Draw some columns of the table of rings, each with its label, against the radius."""
    table, top = galaxy.rings.table, 0.0
    radius = np.asarray(table["radius_arcsec"])
    for (name, label), colour in zip(names.items(), ("black", *COLOURS), strict=False):
        value, error = np.asarray(table[name]), np.asarray(table[f"{name}_err"])
        if not np.isfinite(value).any():
            continue
        axes.plot(radius, value, "o-", color=colour, markersize=2.5, linewidth=1, label=label)
        axes.fill_between(radius, value - error, value + error, color=colour, alpha=0.15, lw=0)
        top = np.nanmax(value, initial=top)
    axes.set(xlim=(0, 1.05 * radius[-1]), ylim=(0, 1.3 * top or 1))


def _facts(galaxy: ShownGalaxy) -> str:
    rings, table = galaxy.rings, galaxy.result.read_table("galaxy")
    lines = [f"Quality: {galaxy.row['quality'] or 'not graded'}"]
    if galaxy.has_curve:
        lines[0] += f", by a {rings.method.upper()} fit"
        lines += [
            f"{name}  {with_error(getattr(rings, name), getattr(rings, f'{name}_err'))} {unit}"
            for name, unit in (("vsys", "km/s"), ("pa", "deg"), ("inc", "deg"))
        ]
    lines += [
        f"{label}  {with_error(galaxy.row[name], galaxy.row[f'{name}_err'])} "
        + unit_text(table[name].unit)
        for name, label in (_FACTS | {"flux_profile": "Flux"}).items()
        if np.isfinite(galaxy.row[name])
    ]
    return "\n".join([*lines, *textwrap.wrap(rings.reason, 52)])
