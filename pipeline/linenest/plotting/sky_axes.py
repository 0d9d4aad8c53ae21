"""Panels that show a part of the sky, with its coordinates and the beam."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from astropy.visualization.wcsaxes import WCSAxes
from astropy.wcs import WCS
from matplotlib.axes import Axes
from matplotlib.colors import PowerNorm, to_hex
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from linenest.arrays import Floats
from linenest.io.fits.beam import Beam
from linenest.io.fits.sky import sky_offset_matrix

_BLANK_COLOUR = "0.92"
_LETTERS_PER_INCH = 13
_AXIS_NAMES = {"RA": "Right ascension", "DEC": "Declination"} | {
    f"{letter}{code}": f"{system} {word}"
    for letter, system in (("G", "Galactic"), ("E", "Ecliptic"))
    for code, word in (("LON", "longitude"), ("LAT", "latitude"))
}


class Scale(NamedTuple):
    """How a map's values become colours."""

    label: str
    colours: str
    low: float
    high: float
    is_count: bool = False
    power: float = 1.0
    """Under 1, it gives more of the colours to low values."""

    @classmethod
    def spanning(
        cls, label: str, colours: str, values: NDArray[Any], outside_percent: float
    ) -> Scale:
        """Return the scale that holds all the values but some per cent at each end."""
        finite = values[np.isfinite(values)]
        ends = [outside_percent, 100 - outside_percent]
        low, high = map(float, np.percentile(finite, ends) if finite.size else (0.0, 1.0))
        return cls(label, colours, low, high if high > low else low + (abs(low) or 1.0))

    @classmethod
    def shared(cls, scales: Sequence[Scale]) -> Scale:
        """Return one scale for several maps, on which the faint show beside the bright."""
        low, high = min(each.low for each in scales), max(each.high for each in scales)
        return scales[0]._replace(low=low, high=high, power=0.5 if len(scales) > 1 else 1.0)

    def colour_map(self) -> Any:
        from matplotlib import colormaps

        smooth = colormaps[self.colours]
        return smooth.resampled(round(self.high - self.low)) if self.is_count else smooth

    def listed(self) -> dict[str, Any]:
        """Return its fields with the colours spelt out, for a page."""
        colours = self.colour_map()
        return self._asdict() | {"colours": list(map(to_hex, colours(range(colours.N))))}


@dataclass(frozen=True, eq=False)
class SkyView:
    """The pixels `y`, `x` of an image. Maps that it draws hold just those."""

    y: slice
    x: slice
    wcs: WCS | None
    beam: Beam | None

    @cached_property
    def to_sky(self) -> Floats:
        """East and north in arcsec for a step in x and y, at the middle."""
        middle = ((part.start + part.stop - 1) / 2 for part in (self.x, self.y))
        return np.diag([-1.0, 1.0]) if self.wcs is None else sky_offset_matrix(self.wcs, *middle)

    @property
    def pixel_aspect(self) -> float:
        """A pixel's height over its width."""
        width, height = np.hypot(*self.to_sky)
        return float(height / width)

    @property
    def aspect(self) -> float:
        """A panel's height over its width."""
        ratio = (self.y.stop - self.y.start) / (self.x.stop - self.x.start) * self.pixel_aspect
        return float(np.clip(ratio, 0.6, 1.4))

    def axis_names(self) -> list[str]:
        """Name the world coordinates, in the WCS's order."""
        if self.wcs is None:
            return ["x (pixels)", "y (pixels)"]
        codes = [ctype[:4].rstrip("-") for ctype in self.wcs.wcs.ctype]
        system = self.wcs.wcs.radesys
        if system.startswith("FK"):
            system = f"{'B' if system.startswith('FK4') else 'J'}{self.wcs.wcs.equinox:g}"
        return [
            _AXIS_NAMES.get(code, code) + (f" ({system})" if code in ("RA", "DEC") else "")
            for code in codes
        ]

    def world_along_x(self) -> int:
        """Return the world coordinate that changes most along x; the other is read along y."""
        if self.wcs is None:
            return 0
        east, north = np.abs(self.to_sky[:, 0])
        return int(self.wcs.wcs.lng if east >= north else self.wcs.wcs.lat)

    def beam_outline(self) -> Floats | None:
        """Return x and y about the half-power ellipse, in pixels from its centre."""
        if self.beam is None or self.wcs is None:
            return None
        turn, pa = np.linspace(0, math.tau, 49), math.radians(self.beam.pa_deg)
        major = np.outer([math.sin(pa), math.cos(pa)], np.cos(turn)) * self.beam.major_arcsec
        minor = np.outer([math.cos(pa), -math.sin(pa)], np.sin(turn)) * self.beam.minor_arcsec
        return np.asarray(np.linalg.solve(self.to_sky, (major + minor) / 2), np.float64)

    def panel(
        self, figure: Figure, corner_in: tuple[float, float], width_in: float, labelled: str = "xy"
    ) -> Axes:
        """Add an empty panel, placed in inches, with labels on the `labelled` axes."""
        rect = place(figure, *corner_in, width_in, width_in * self.aspect)
        names, along_x = self.axis_names(), self.world_along_x()
        axes: Any
        if self.wcs is None:
            axes = figure.add_axes(rect)
            axes.tick_params(labelbottom="x" in labelled, labelleft="y" in labelled)
            axes.set(xlabel=names[0] * ("x" in labelled), ylabel=names[1] * ("y" in labelled))
        else:
            axes = figure.add_axes(WCSAxes(figure, rect, wcs=self.wcs))
            for index, letter, sides in ((along_x, "x", "bt"), (1 - along_x, "y", "lr")):
                world, side = axes.coords[index], sides[0] * (letter in labelled)
                world.set_ticks(number=round(1.2 * width_in) + 1, direction="in")
                world.set_ticks_position(sides)
                world.set_ticklabel(size="small", exclude_overlapping=True)
                world.set_ticklabel_position(side)
                world.set_axislabel(names[index])
                world.set_axislabel_position(side)
        nx, ny = self.x.stop - self.x.start, self.y.stop - self.y.start
        rows_per_column = self.aspect / self.pixel_aspect
        half = max(nx, ny / rows_per_column) / 2 * np.array([-1, 1])
        axes.set_xlim(self.x.start + (nx - 1) / 2 + half)
        axes.set_ylim(self.y.start + (ny - 1) / 2 + half * rows_per_column)
        axes.set(facecolor=_BLANK_COLOUR, autoscale_on=False)
        return axes  # type: ignore[no-any-return]

    def show(self, axes: Axes, values: NDArray[Any], scale: Scale) -> Any:
        """Draw a map and the beam; return the image."""
        x, y = np.r_[self.x], np.r_[self.y]
        half = (self.x.step or 1) / 2
        image = axes.imshow(
            values,
            scale.colour_map(),
            norm=PowerNorm(scale.power, scale.low, scale.high),
            origin="lower",
            extent=(x[0] - half, x[-1] + half, y[0] - half, y[-1] + half),
            interpolation="none",
            aspect="auto",
            label=scale.label,
        )
        if (outline := self.beam_outline()) is not None:
            limits = np.array([axes.get_xlim(), axes.get_ylim()])
            centre = limits[:, 0] + 0.05 * np.ptp(limits, axis=1) - outline.min(axis=1)
            axes.fill(
                *(outline + centre[:, None]), facecolor="#99999999", edgecolor="k", linewidth=0.6
            )
        return image

    def contour(self, axes: Axes, values: NDArray[Any], scale: Scale) -> None:
        """Draw lines of equal value at the round numbers of a scale."""
        if min(values.shape) > 1 and np.isfinite(values).any():
            levels = MaxNLocator(10, steps=[1, 2, 5, 10]).tick_values(scale.low, scale.high)
            style: dict[str, Any] = {"colors": "k", "linewidths": 0.4, "linestyles": "solid"}
            axes.contour(np.r_[self.x], np.r_[self.y], values, levels, alpha=0.6, **style)


def place(figure: Figure, *inches: float) -> tuple[float, float, float, float]:
    """Turn left, bottom, width and height from inches into shares of the figure."""
    left, bottom, width, height = np.divide(inches, np.tile(figure.get_size_inches(), 2))
    return left, bottom, width, height


def add_colour_bar(axes: Axes, image: Any, scale: Scale) -> None:
    """Put a colour bar to the right of a panel."""
    figure: Any = axes.figure
    left, bottom, width, height = axes.get_position().bounds
    inch = 1 / figure.get_figwidth()
    room = figure.add_axes((left + width + 0.07 * inch, bottom, 0.13 * inch, height))
    bar = figure.colorbar(
        image, cax=room, ticks=MaxNLocator(7, steps=[1, 2, 5, 10], integer=scale.is_count)
    )
    bar.ax.tick_params(labelsize="small", direction="out")
    bar.formatter.set_powerlimits((-3, 5))
    is_long = len(scale.label) > _LETTERS_PER_INCH * height * figure.get_figheight()
    bar.set_label(scale.label.replace(" (", "\n(", 1) if is_long else scale.label, parse_math=False)
