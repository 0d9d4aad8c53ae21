"""The figure of a ring fit."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from linenest.io.figures import finish
from linenest.io.hdf5 import PathLike
from linenest.io.sky import Floats

if TYPE_CHECKING:
    from linenest.rings.results import RingFit

_CURVES = {"vrot": "black", "vrot_approaching": "tab:blue", "vrot_receding": "tab:red"}


def plot_rings(
    fit: RingFit, velocity_kms: Floats, title: str = "", path: PathLike | None = None
) -> Figure:
    """Draw a field, its model and residuals above the radial profiles; save it to `path` if any."""
    figure, (maps, profiles) = plt.subplots(2, 3, figsize=(13, 7.6), layout="constrained")
    _draw_maps(maps, fit, velocity_kms)
    for name, colour in _CURVES.items():
        _draw_profile(profiles[0], fit, name, colour, name.partition("_")[2] or "both sides")
    if "vexp" in fit.table.colnames:
        _draw_profile(profiles[0], fit, "vexp", "tab:green", "expansion")
    profiles[0].legend(frameon=False)
    _draw_profile(profiles[1], fit, "pa", "black")
    _draw_profile(profiles[2], fit, "inc", "black")
    labels = "Rotation (km/s)", "Position angle (deg)", "Inclination (deg)"
    for axes, label in zip(profiles, labels, strict=True):
        axes.set(xlabel="Radius (arcsec)", ylabel=label, xlim=(0, None))
    figure.suptitle(f"{title}\n{fit.reason}".strip(), parse_math=False)
    return finish(figure, path)


def _draw_maps(row: Any, fit: RingFit, velocity_kms: Floats) -> None:
    y, x = np.nonzero(fit.galaxy)
    margin = math.ceil(0.15 * max(np.ptp(x), np.ptp(y)))
    box = tuple(
        slice(max(at.min() - margin, 0), min(at.max() + margin + 1, side))
        for at, side in zip((y, x), fit.galaxy.shape, strict=True)
    )
    grid_y, grid_x = np.mgrid[box]
    model_kms = np.where(fit.galaxy[box], fit.model_field(grid_x, grid_y), np.nan)
    speeds = np.nanmin(model_kms), np.nanmax(model_kms)
    misses = -4 * fit.scatter_kms, 4 * fit.scatter_kms
    panels = {
        "Field": (velocity_kms[box], "turbo", speeds),
        "Model, on the pixels fitted": (model_kms, "turbo", speeds),
        "Field less model": (velocity_kms[box] - model_kms, "coolwarm", misses),
    }
    extent = box[1].start - 0.5, box[1].stop - 0.5, box[0].start - 0.5, box[0].stop - 0.5
    for axes, (title, (values, colours, limits)) in zip(row, panels.items(), strict=True):
        image = axes.imshow(values, colours, origin="lower", extent=extent, clim=limits)
        axes.plot(fit.x0, fit.y0, "k+", scalex=False, scaley=False)
        axes.set(title=title, xlabel="x (pixel)", ylabel="y (pixel)")
        axes.figure.colorbar(image, label="km/s", shrink=0.85)


def _draw_profile(axes: Axes, fit: RingFit, name: str, colour: str, label: str = "") -> None:
    radius, value, error = (
        np.asarray(fit.table[column]) for column in ("radius_arcsec", name, f"{name}_err")
    )
    if name == "pa":
        value = np.unwrap(value, period=360)
    axes.plot(radius, value, "o-", color=colour, markersize=3, linewidth=1, label=label)
    axes.fill_between(radius, value - error, value + error, color=colour, alpha=0.12, linewidth=0)
