"""A figure for any table."""

import math

import matplotlib.pyplot as plt
import numpy as np
from astropy.table import Table
from matplotlib.figure import Figure

from linenest.io.units import unit_text
from linenest.plotting.figures import styled

_MOST_PANELS, _ACROSS = 12, 4


@styled
def plot_histograms(table: Table, title: str) -> Figure:
    """Draw a histogram of each measured column."""
    columns = [
        column
        for column in table.itercols()
        if column.dtype.kind == "f" and not column.name.endswith("_err")
        if np.isfinite(np.asarray(column)).any()
    ][:_MOST_PANELS]
    n_rows = math.ceil(len(columns) / _ACROSS)
    figure = plt.figure(figsize=(3 * _ACROSS, 0.5 + 2.4 * n_rows), layout="constrained")
    figure.suptitle(f"{title}: {len(table):,} rows", parse_math=False, size="medium")
    for index, column in enumerate(columns, 1):
        axes, values = figure.add_subplot(n_rows, _ACROSS, index), np.asarray(column, float)
        axes.hist(values[np.isfinite(values)], "sturges")
        axes.locator_params("x", nbins=3)
        axes.locator_params("y", nbins=4, integer=True)
        axes.set_xlabel(
            column.name + (f" ({unit_text(column.unit)})" if column.unit else ""), parse_math=False
        )
    return figure
