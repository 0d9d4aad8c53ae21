"""The figure of a ring fit."""

from __future__ import annotations

import math
import textwrap
from typing import TYPE_CHECKING, Any

import matplotlib.pyplot as plt
import numpy as np
from astropy.wcs import WCS
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from linenest.arrays import Floats
from linenest.io.units import unit_text
from linenest.plotting.figures import COLOURS, styled
from linenest.plotting.look import VELOCITY_COLOURS
from linenest.plotting.sky_axes import Scale, SkyView, add_colour_bar, place

if TYPE_CHECKING:
    from linenest.rings.results import RingFit

_MAX_SIDE_PIXELS = 500
_PANEL_IN, _ACROSS_IN, _LEFT_IN, _PROFILE_IN, _BELOW_IN = 3.0, 4.2, 1.25, 2.3, 0.7
# The panels in order: a label, and the columns of the ring table with their names in the legend.
_PROFILES = {
    "Rotation (km/s)": {"vrot": "both sides", "vrot_approaching": "approaching"}
    | {"vrot_receding": "receding", "vexp": "expansion"},
    "Position angle (deg)": {"pa": ""},
    "Inclination (deg)": {"inc": ""},
    "Dispersion (km/s)": {"dispersion": "observed", "dispersion_corrected": "less beam smearing"},
    "Face-on brightness": {"surface_brightness": ""},
}


@styled
def plot_rings(
    fit: RingFit,
    velocity_kms: Any,
    wcs: WCS | None,
    title: str,
    convergence: tuple[Floats, float] | None = None,
) -> Figure:
    """Draw a field, its model and residuals above the radial profiles.

    `velocity_kms` is an array or a dataset. A cube's `convergence` is the change of its bulk field
    at each iteration and the channel width, in km/s.
    """
    view = _view_of(fit, wcs)
    profiles = {k: v for k, v in _PROFILES.items() if v.keys() & set(fit.table.colnames)}
    n_rows, up_in = math.ceil(len(profiles) / 3), _PROFILE_IN + _BELOW_IN
    title = "\n".join([title, *textwrap.wrap(fit.reason, 150)])
    maps_in = n_rows * up_in + _BELOW_IN
    height_in = maps_in + _PANEL_IN * view.aspect + 0.7 + 0.2 * title.count("\n")
    figure = plt.figure(figsize=(_LEFT_IN + 3 * _ACROSS_IN - 0.2, height_in))
    figure.suptitle(title, parse_math=False, y=1 - 0.1 / height_in, size="medium")
    _draw_maps(figure, maps_in, view, fit, velocity_kms[view.y, view.x])

    def panel(index: int) -> Axes:
        row, column = divmod(index, 3)
        corner_in = _LEFT_IN + column * _ACROSS_IN, (n_rows - 1 - row) * up_in + _BELOW_IN
        return figure.add_axes(place(figure, *corner_in, _PANEL_IN + 0.2, _PROFILE_IN))

    for index, (label, columns) in enumerate(profiles.items()):
        _draw_profiles(panel(index), fit, label, columns)
    if convergence is not None and len(convergence[0]):
        _draw_convergence(panel(len(profiles)), *convergence)
    return figure


def _view_of(fit: RingFit, wcs: WCS | None) -> SkyView:
    y, x = (np.flatnonzero(fit.galaxy.any(axis=axis)) for axis in (1, 0))
    side = max(np.ptp(x), np.ptp(y)) + 1
    margin, step = math.ceil(0.15 * side), math.ceil(side / _MAX_SIDE_PIXELS)
    rows, columns = (
        slice(max(at[0] - margin, 0), min(at[-1] + margin + 1, length), step)
        for at, length in zip((y, x), fit.galaxy.shape, strict=True)
    )
    return SkyView(rows, columns, wcs, fit.beam)


def _draw_maps(
    figure: Figure, bottom_in: float, view: SkyView, fit: RingFit, velocity_kms: Floats
) -> None:
    y, x = np.mgrid[view.y, view.x]
    model_kms = fit.model_field(np.where(fit.galaxy[view.y, view.x], x, np.nan), y)
    speeds = Scale.spanning("Velocity (km/s)", VELOCITY_COLOURS, model_kms, 0)
    misses = Scale("Residual (km/s)", "PuOr_r", -4 * fit.scatter_kms, 4 * fit.scatter_kms)
    panels = {
        "Field": (velocity_kms, speeds),
        "Model, on the pixels fitted": (model_kms, speeds),
        "Field less model": (velocity_kms - model_kms, misses),
    }
    for column, (title, (values, scale)) in enumerate(panels.items()):
        corner_in = _LEFT_IN + column * _ACROSS_IN, bottom_in
        axes = view.panel(figure, corner_in, _PANEL_IN, "x" if column else "xy")
        add_colour_bar(axes, view.show(axes, values, scale), scale)
        if scale is speeds:
            view.contour(axes, values, scale)
        axes.plot(fit.x0, fit.y0, "k+")
        axes.set_title(title, y=1)


def _draw_profiles(axes: Axes, fit: RingFit, label: str, columns: dict[str, str]) -> None:
    table, radius = fit.table, np.asarray(fit.table["radius_arcsec"])
    for (name, legend), colour in zip(columns.items(), ("black", *COLOURS), strict=False):
        if name not in table.colnames or not np.isfinite(table[name]).any():
            continue
        value, error = np.asarray(table[name]), np.asarray(table[f"{name}_err"])
        if name == "pa":
            value = np.unwrap(value, period=360)
        if name == "surface_brightness" and table[name].unit:
            label += f"\n({unit_text(table[name].unit)})"
        axes.plot(radius, value, "o-", color=colour, markersize=3, linewidth=1, label=legend)
        axes.fill_between(radius, value - error, value + error, color=colour, alpha=0.12, lw=0)
    axes.set(xlabel="Radius (arcsec)", xlim=(0, None))
    axes.set_ylabel(label, parse_math=False)
    if columns.keys() & {"pa", "inc"}:
        low, high = axes.get_ylim()
        axes.set_ylim(low - 3, high + 3)  # or a constant angle's error fills the panel
    else:
        values = np.nan_to_num(np.hstack([0, *(line.get_ydata() for line in axes.lines)]))
        axes.set_ylim(1.3 * values.min(), 1.3 * values.max() or 1)  # inner errors can be huge
    if len(columns) > 1 and axes.lines:
        axes.legend()


def _draw_convergence(axes: Axes, changes_kms: Floats, channel_kms: float) -> None:
    fits = np.arange(1, len(changes_kms) + 1)
    axes.plot(fits, changes_kms, "o-", color="black", linewidth=1)
    axes.axhline(channel_kms, color=COLOURS[0], linestyle="--", linewidth=1, label="one channel")
    axes.set(xticks=fits, xlim=(0.5, len(fits) + 0.5), ylim=(0, 1.15 * axes.get_ylim()[1]))
    axes.set(xlabel="Ring fit", ylabel="Change of the bulk field (km/s)")
    axes.legend()
