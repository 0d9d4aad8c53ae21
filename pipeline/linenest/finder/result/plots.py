"""The figure of a search: what was found, along how much path, and how completely."""

from __future__ import annotations

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import (
    FormatStrFormatter,
    LogLocator,
    MaxNLocator,
    NullFormatter,
    PercentFormatter,
)

from linenest.absorbers.result.systems import Systems
from linenest.arrays import Floats, Records
from linenest.finder.options import SearchOptions
from linenest.finder.survey.statistics import counted, ew_edges, share_recovered
from linenest.plotting.figures import styled

_EW_LABEL = "Rest equivalent width (Å)"
_N_BINS, _LEAST_IN_BIN = 6, 8
_MOST_MARKERS = 2000  # more are drawn as an image, to keep a PDF small


@styled
def plot_search(result: Systems, options: SearchOptions) -> Figure:
    n_rows = 2 if options.completeness else 1
    figure = plt.figure(figsize=(12, 4 * n_rows), layout="constrained")
    figure.suptitle(result.name, parse_math=False)
    grid = figure.add_gridspec(n_rows, 6)
    systems, path = figure.add_subplot(grid[0, :3]), figure.add_subplot(grid[0, 3:])
    for index, ion in enumerate(options.ion):
        found, pieces = (
            rows[rows["ion"] == ion.encode()] for rows in (result["absorbers"], result["path"])
        )
        _plot_systems(systems, found, ion, f"C{index}")
        _plot_path(path, pieces, f"C{index}")
    title = "Systems (open: proximate, guided or repeated)"
    systems.set(xlabel="Redshift", ylabel=_EW_LABEL, title=title)
    if np.any(result["absorbers"]["ew_rest"] > 0):
        systems.set_yscale("log")
        _plain_log_ticks(systems.yaxis)
    systems.legend()
    path.set(xlabel="Redshift", ylabel="Sightlines", title="Path", ylim=(0, None))
    path.yaxis.set_major_locator(MaxNLocator(integer=True))
    if options.completeness:
        _plot_completeness(
            [figure.add_subplot(grid[1, i : i + 2]) for i in (0, 2, 4)], result, options
        )
    return figure


def _plot_systems(axis: Axes, found: Records, ion: str, colour: str) -> None:
    size, is_many = 5.0 if len(found) < 300 else 2.0, len(found) > _MOST_MARKERS
    for is_counted, face, label in ((True, colour, ion), (False, "none", None)):
        rows = found[found["in_sample"] == is_counted]
        axis.plot(
            rows["z"],
            rows["ew_rest"],
            "o",
            c=colour,
            mfc=face,
            ms=size,
            label=label,
            rasterized=is_many,
        )


def _plot_path(axis: Axes, pieces: Records, colour: str) -> None:
    if pieces.size:
        z = np.linspace(pieces["z_min"].min() - 0.01, pieces["z_max"].max() + 0.01, 1000)
        begun, ended = (np.searchsorted(np.sort(pieces[edge]), z) for edge in ("z_min", "z_max"))
        axis.step(z, begun - ended, where="mid", c=colour, lw=1)


def _plot_completeness(axes: list[Axes], result: Systems, options: SearchOptions) -> None:
    mocks = counted(result["injections"])
    # Over all widths the other two panels would mostly show how the mocks' widths were chosen.
    middle_aa = float(np.sqrt(np.prod(options.injected_ew)))
    for index, ion in enumerate(options.ion):
        rows = mocks[mocks["ion"] == ion.encode()]
        _plot_share(axes[0], rows, "ew_rest", ew_edges(*options.injected_ew), f"C{index}")
        strong = rows[rows["ew_rest"] >= middle_aa]
        quantiles = np.linspace(0, 1, min(max(strong.size // _LEAST_IN_BIN, 1), _N_BINS) + 1)
        for axis, column in zip(axes[1:], ("snr", "z"), strict=True) if strong.size else ():
            _plot_share(axis, strong, column, np.quantile(strong[column], quantiles), f"C{index}")
    titles = ["Mock systems", *[f"Those over {middle_aa:.2g} Å"] * 2]
    for axis, label, title in zip(
        axes, (_EW_LABEL, "S/N per pixel", "Redshift"), titles, strict=True
    ):
        axis.set(xlabel=label, title=title, ylim=(-0.03, 1.03))
        axis.yaxis.set_major_formatter(PercentFormatter(1))
    axes[0].set(xscale="log", xlim=options.injected_ew, ylabel="Recovered")
    _plain_log_ticks(axes[0].xaxis)


def _plain_log_ticks(axis: Axis) -> None:
    axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axis.set(major_formatter=FormatStrFormatter("%g"), minor_formatter=NullFormatter())


def _plot_share(axis: Axes, mocks: Records, column: str, edges: Floats, colour: str) -> None:
    bins = np.digitize(mocks[column], edges[1:-1])
    groups = [mocks[bins == i] for i in np.unique(bins)]
    points = [(np.median(group[column]), *share_recovered(group)) for group in groups]
    middle, share, error = np.reshape(points, (-1, 3)).T
    axis.errorbar(middle, share, error, fmt="o-", c=colour, ms=4, lw=1)
