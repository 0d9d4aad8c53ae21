"""Figures of one system: its fit with the posterior of its number of components, and corners."""

from __future__ import annotations

import math

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from linenest.absorbers.records import FITTED
from linenest.absorbers.result.summary import headlines
from linenest.absorbers.result.systems import Systems
from linenest.absorbers.result.views import Panel, View
from linenest.errors import InputError
from linenest.paths import PathLike
from linenest.plotting.figures import corner_plot, finish, styled

_MAX_ROWS = 5
_MAX_CORNER_COMPONENTS = 5
_MIN_CORNER_SAMPLES = 20


@styled
def draw(result: Systems, index: int, path: PathLike | None, *, corner: bool) -> Figure:
    """Save and close the figure if there is a path; else leave it for pyplot to show."""
    view = View(result, index)
    if not view.ions:
        raise InputError(f"System {index} has no fit to draw: {view.rows['message'][0].decode()}")
    figure = (_plot_corner if corner else _plot_fit)(view)
    wanted = FITTED if corner else (*FITTED, b"upper_limit")
    found = zip(headlines(result, index), view.rows["status"], strict=True)
    title = [view.row["spectrum"].decode(), *(text for text, status in found if status in wanted)]
    figure.suptitle("\n".join(title[: 2 if corner else None]), parse_math=False, size=11)
    return finish(figure, path)


def _plot_fit(view: View) -> Figure:
    panels = view.panels(band=True)
    n_columns = math.ceil(len(panels) / _MAX_ROWS)
    n_rows = math.ceil(len(panels) / n_columns)
    size = 4.5 + 4.5 * n_columns, 2.2 * n_rows + 2.2 + 0.2 * len(view.ions)
    figure = plt.figure(figsize=size, layout="constrained")
    grid = figure.add_gridspec(n_rows + 1, n_columns, height_ratios=[*[2.2] * n_rows, 1.2])
    for index, panel in enumerate(panels):
        column, row = divmod(index, n_rows)
        axis = figure.add_subplot(grid[row, column])
        _plot_line(axis, panel)
        has_twin = sum(other.line == panel.line for other in panels) > 1
        axis.set_ylabel(panel.line + f", spectrum {panel.arm + 1}" * has_twin, parse_math=False)
        if row == n_rows - 1 or index == len(panels) - 1:
            axis.set_xlabel(f"Velocity from z = {view.row['z']:.6f} (km/s)")
    figure.supylabel("Flux over the continuum", size="medium")
    probability = view.result.part("models/probability", view.index)
    axis = figure.add_subplot(grid[-1, :])
    axis.bar(np.arange(len(probability)), probability, color="tab:blue")
    axis.set(xlabel="Number of components", ylabel="Probability", ylim=(0, 1.05))
    axis.xaxis.set_major_locator(MaxNLocator(16, integer=True))
    return figure


def _plot_line(axis: Axes, panel: Panel) -> None:
    """Draw the data, the components dotted, the neighbours dashed and the model with its band."""
    x, (low, high) = panel.velocity_kms, panel.window_kms
    axis.step(x, panel.flux, where="mid", color="black", lw=0.7)
    axis.step(x, panel.error, where="mid", color="grey", lw=0.7)
    axis.plot(x, panel.components.T, ":", color="tab:blue", lw=1)
    if panel.neighbours.min() < 0.995:
        axis.plot(x, panel.neighbours, "--", color="tab:green", lw=1)
    if panel.band is not None:
        axis.fill_between(x, *panel.band, color="tab:red", alpha=0.3, lw=0)
    axis.plot(x, panel.model, color="tab:red", lw=1.2)
    heights, along_top = np.full(len(panel.centres_kms), 0.95), axis.get_xaxis_transform()
    axis.plot(panel.centres_kms, heights, "|", color="tab:blue", ms=10, transform=along_top)
    left, right = min(x[0], low), max(x[-1], high)
    for outside in ((left, low), (high, right)):
        axis.axvspan(*outside, color="0.93", zorder=0)
    least, most = np.percentile(panel.flux, [1, 99])
    floor = min(least, panel.model.min())
    bottom = min(floor, -0.05) if floor < 0.6 else 1.0 - 1.4 * max(1.0 - floor, 0.02)
    axis.set(xlim=(left, right), ylim=(bottom, max(most, 1.0) + 0.15 * (1.0 - bottom)))


def _plot_corner(view: View) -> Figure:
    """Draw the samples with the likeliest number of components, or its strongest few.

    They are those of the first detected ion.
    """
    index, samples = view.index, view.samples
    m = 1 + int(np.argmax(view.result.part("models/probability", index)[1:]))
    detected = view.rows["ion"][np.isin(view.rows["status"], FITTED)]
    if not len(detected):
        raise InputError(f"System {index} is not detected, so it has no components to draw.")
    if m not in samples or len(samples[m]) < _MIN_CORNER_SAMPLES:
        raise InputError(f"System {index} has too few samples to draw. Fit it with more --samples.")
    sources = samples[m][:, :, view.ions.index(detected[0].decode())]
    shown = np.sort(np.argsort(-np.median(sources[..., 0], axis=0))[:_MAX_CORNER_COMPONENTS])
    labels = [
        label
        for k in shown + 1
        for label in (f"log $N_{{{k}}}$", f"$v_{{{k}}}$ (km/s)", f"$b_{{{k}}}$ (km/s)")
    ]
    figure = corner_plot(sources[:, shown].reshape(len(sources), -1), labels)
    figure.subplots_adjust(top=1.0 - 0.8 / figure.get_figheight())
    return figure
