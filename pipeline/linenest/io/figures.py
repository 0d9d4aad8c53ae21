"""Saving a figure."""

import matplotlib.pyplot as plt
from matplotlib.figure import Figure

from linenest.io.hdf5 import PathLike


def finish(figure: Figure, path: PathLike | None) -> Figure:
    """Save and close the figure if there is a path; else leave it for pyplot to show."""
    if path is not None:
        figure.savefig(path, dpi=130)
        plt.close(figure)
    return figure
