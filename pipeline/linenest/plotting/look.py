"""What a user may change of any figure: its title, its size and its colour limits."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, TypedDict

from linenest.errors import InputError

if TYPE_CHECKING:
    from matplotlib.figure import Figure

VELOCITY_COLOURS = "RdYlBu_r"
_SIDES_IN = 1.0, 60.0
Pair = tuple[float, float]


class Look(TypedDict, total=False):
    """The keywords that every `plot` takes."""

    title: str | None
    size: Pair | None
    """Width and height in inches."""
    limits: Pair | None
    """The ends of the first colour scale, which is the only one or that of intensity."""
    velocity_limits: Pair | None
    dispersion_limits: Pair | None


def adjust(figure: Figure, look: Look) -> None:
    """Apply a look to a figure that has been drawn."""
    for name in look.keys() - Look.__annotations__.keys():
        raise TypeError(f"plot() got an unexpected keyword argument '{name}'")
    if (title := look.get("title")) is not None:
        _set_title(figure, title)
    if size := size_of(look):
        _resize(figure, size)
    for quantity in ("", "velocity_", "dispersion_"):
        if (limits := look.get(f"{quantity}limits")) is not None:
            _set_limits(figure, quantity[:-1], limits)


def size_of(look: Look) -> Pair | None:
    """Return the width and height that were asked for, if any."""
    if (given := look.get("size")) is None:
        return None
    size, (least, most) = _two_numbers(given), _SIDES_IN
    if not all(least <= side <= most for side in size):
        raise InputError(f"--size needs a width and a height, each {least:g} to {most:g} inches.")
    return size


def _two_numbers(given: Any) -> Pair:
    try:
        first, second = map(float, given)
    except (TypeError, ValueError):
        return math.nan, math.nan
    return first, second


def _set_title(figure: Figure, title: str) -> None:
    headings = [text for text in figure.texts if text.get_text() == figure.get_suptitle()]
    of_panels = [axes.title for axes in figure.axes if axes.get_title()]
    if not headings and len(of_panels) == 1:
        headings = of_panels
    (headings or [figure.suptitle("")])[0].set(text=title, parse_math=False)


def _wrap_legends(figure: Figure) -> None:
    """Give a legend that is wider than its figure fewer columns, which takes a new one."""
    for legend in list(figure.legends):
        handles: Any = legend.legend_handles
        labels = [text.get_text() for text in legend.get_texts()]
        style: Any = {"loc": "outside lower center", "prop": legend.prop}
        for n_columns in range(len(labels) - 1, 0, -1):
            if legend.get_window_extent().width < 0.98 * figure.bbox.width:
                break
            legend.remove()
            legend = figure.legend(handles, labels, ncols=n_columns, **style)
            for text in legend.get_texts():
                text.set_parse_math(False)


def _resize(figure: Figure, size_in: Pair) -> None:
    """A figure that was placed by hand is scaled as a whole, so that its maps keep their shape."""
    from matplotlib.text import Text

    ratios = size_in / figure.get_size_inches()
    figure.set_size_inches(size_in)
    if figure.get_layout_engine() is not None:
        _wrap_legends(figure)
        return
    factor = float(ratios.min())
    shares = factor / ratios
    for axes in figure.axes:
        box = axes.get_position(original=True)
        axes.set_position((*(0.5 + (box.p0 - 0.5) * shares), *(box.size * shares)))
    for text in figure.texts:
        text.set_position(0.5 + (text.get_position() - 0.5 * (shares > 0)) * shares)
    if factor < 1:
        sizes = {text: factor * float(text.get_fontsize()) for text in figure.findobj(Text)}
        for text, points in sizes.items():
            text.set_fontsize(points)
        for axes in figure.axes:
            axes.xaxis.labelpad = axes.yaxis.labelpad = 4 * factor
            for axis in (axes.xaxis, axes.yaxis):
                axis.set_tick_params(length=3.5 * factor, pad=3.5 * factor)
            for world in getattr(axes, "coords", ()):  # sky axes keep their own lettering
                world.set_ticklabel(size=8.3 * factor, pad=3.5 * factor, exclude_overlapping=True)
                world.set_axislabel(world.get_axislabel(), size=10 * factor)


def _scale_of(picture: Any) -> tuple[str, str]:
    # Matplotlib labels what has no label with an underscore and a number.
    return picture.get_cmap().name, picture.get_label().partition("_")[0]


def _set_limits(figure: Figure, quantity: str, given: Any) -> None:
    from matplotlib.collections import QuadMesh

    flag = f"--{quantity}-limits" if quantity else "--limits"
    low, high = _two_numbers(given)
    if not -math.inf < low < high < math.inf:
        raise InputError(f"{flag} needs two numbers, the lower one first.")
    drawn: list[Any] = [
        picture
        for axes in figure.axes
        if not hasattr(axes, "_colorbar")
        for picture in (*axes.images, *(c for c in axes.collections if isinstance(c, QuadMesh)))
    ]
    if quantity == "velocity":
        chosen = [picture for picture in drawn if picture.get_cmap().name == VELOCITY_COLOURS]
    elif quantity:
        chosen = [picture for picture in drawn if picture.get_label().startswith("Dispersion")]
    else:
        chosen = [picture for picture in drawn if _scale_of(picture) == _scale_of(drawn[0])]
    if not chosen:
        what = f"map of {quantity}" if quantity else "colour scale"
        raise InputError(f"{flag} does not apply, as this figure has no {what}.")
    for picture in chosen:
        picture.set_clim(low, high)
