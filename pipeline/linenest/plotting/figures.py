"""The look that all figures share, and saving one."""

from contextlib import ContextDecorator
from typing import Any, Unpack, cast

import matplotlib.pyplot as plt
from matplotlib.figure import Figure

from linenest.errors import InputError
from linenest.paths import PathLike, expanded
from linenest.plotting.look import Look, adjust

FORMATS = (".png", ".pdf", ".svg", ".eps", ".jpg", ".jpeg")
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#7f3c8d", "#8c8c00")
"""For lines and components; readers with the common kinds of colour blindness tell them apart."""

_STYLE: Any = {
    "axes.prop_cycle": f"cycler(color={COLOURS})",
    "axes.titlesize": "medium",
    "axes.formatter.useoffset": False,
    "legend.frameon": False,
    "legend.fontsize": "small",
    "xtick.direction": "in",
    "ytick.direction": "in",
    "xtick.top": True,
    "ytick.right": True,
    "pdf.fonttype": 42,  # journals refuse the default, Type 3
    "ps.fonttype": 42,
    "text.usetex": False,  # titles hold the names of users' files
}
styled = cast("ContextDecorator", plt.rc_context(_STYLE))
"""Decorates a function that draws a figure."""


def corner_plot(samples: Any, labels: list[str], **style: Any) -> Figure:
    """Draw samples, a row each, with their 1-sigma ranges and their 1- and 2-sigma contours."""
    from corner import corner

    marks = {"quantiles": [0.16, 0.5, 0.84], "levels": [0.393, 0.865]}
    figure: Figure = corner(samples, labels=labels, smooth=1.0, quiet=True, **marks, **style)
    return figure


@styled
def finish(figure: Figure, path: PathLike | None, **look: Unpack[Look]) -> Figure:
    """Save and close the figure if there is a path; else leave it for pyplot to show."""
    try:
        adjust(figure, look)
    except (InputError, TypeError):
        plt.close(figure)
        raise
    if path is None:
        return figure
    try:
        figure.savefig(expanded(path), dpi=150)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Choose an existing folder.") from error
    finally:
        plt.close(figure)
    return figure
