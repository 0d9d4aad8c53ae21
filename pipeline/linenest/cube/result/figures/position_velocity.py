"""Position-velocity diagrams, with the components and the disc's model on them."""

from __future__ import annotations

import math
import textwrap
from typing import NamedTuple

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure
from scipy import ndimage

from linenest.arrays import Floats, Indices, Reals
from linenest.cube.noise.level import sum_variance
from linenest.cube.result.catalogue import ComponentClass
from linenest.cube.result.figures.galaxy import ShownGalaxy
from linenest.io.cube import Cube
from linenest.plotting.figures import COLOURS, styled
from linenest.plotting.sky_axes import Scale

_MAX_POINTS = 300
_MAX_MARKS = 50  # places along a slice at which components are drawn
_FIRST_CONTOUR_SIGMAS = 2.0
_LEAST_SNR, _SMOOTHED_CHANNELS = 4.0, 5
_DATA_COLOUR, _MODEL_COLOUR = "0.25", COLOURS[1]
_CLASS_STYLES = {
    "bulk": (COLOURS[0], "o"),
    "non-circular": (COLOURS[2], "^"),
    "foreground": (COLOURS[3], "s"),
    "components": (COLOURS[5], "o"),
}


@styled
def plot_pv(galaxy: ShownGalaxy, cube: Cube) -> Figure:
    """Draw the slices along the major and the minor axis."""
    figure, panels = plt.subplots(1, 2, figsize=(12, 5.4), sharey=True, layout="constrained")
    for axes, is_major in zip(panels, (True, False), strict=True):
        draw_pv(axes, galaxy, cube, is_major=is_major)
    panels[1].set_ylabel("")
    entries = {
        name: mark
        for axes in panels
        for mark, name in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    figure.legend(entries.values(), entries, loc="outside lower center", ncols=len(entries))
    reason = textwrap.wrap(galaxy.rings.reason, 140)
    figure.suptitle("\n".join([galaxy.result.name, *reason]), parse_math=False, size="medium")
    return figure


class Slice(NamedTuple):
    """A cut through the centre, a pixel wide. Offsets grow towards its position angle."""

    title: str
    label: str  # of the offsets
    offset: Floats
    places: Floats  # x and y
    data: Floats  # (channels, offsets)
    model: Floats | None
    noise: float
    shades: Scale
    levels: Reals
    factor: int  # between levels
    speeds: tuple[Floats, Floats] | None  # the offset and the velocity of each side of each ring


def slice_of(galaxy: ShownGalaxy, cube: Cube, *, is_major: bool) -> Slice:
    pa = (galaxy.axis[1] + 90 * (not is_major)) % 360
    offset, places = _slice(galaxy, pa, cube.shape[1:])
    # Each point is the bilinear mean of its four pixels.
    corners = np.floor(places)[:, None] + np.array([[0, 0, 1, 1], [0, 1, 0, 1]])[..., None]
    weight = np.prod(1 - np.abs(places[:, None] - corners), axis=0)
    x, y = np.minimum(corners.reshape(2, -1), np.array(cube.shape[:0:-1])[:, None] - 1).astype(int)
    data, model = (
        None if each is None else np.sum(each.reshape(-1, *weight.shape) * weight, axis=1)
        for each in (galaxy.spectra(cube, y, x), galaxy.model_spectra(y, x))
    )
    assert data is not None
    noise, n_smoothed = float(np.nanmedian(galaxy.map("maps/noise"))), 1
    is_finely_sampled = (
        np.ptp(galaxy.span_kms) > 10 * _SMOOTHED_CHANNELS * galaxy.header.channel_kms
    )
    if model is not None and model.max() < _LEAST_SNR * noise and is_finely_sampled:
        n_smoothed, rho = _SMOOTHED_CHANNELS, galaxy.header.rho
        data, model = (
            ndimage.convolve1d(each, np.full(n_smoothed, 1 / n_smoothed), 0)
            for each in (data, model)
        )
        noise *= math.sqrt(sum_variance(rho, n_smoothed)) / n_smoothed
    top = max(float(np.nanmax(data, initial=0)), 5 * noise)
    first = max(_FIRST_CONTOUR_SIGMAS * noise, top / 100)
    factor = 2 if top < 40 * first else 3
    levels = first * factor ** np.arange(math.ceil(math.log(top / first, factor)))
    title = f"{'Major' if is_major else 'Minor'} axis, PA {pa:.0f}°"
    title += f", mean of {n_smoothed} channels" * (n_smoothed > 1)
    label = f"Offset ({'arcsec' if galaxy.header.sky_cards else 'pixels'})"
    shades = Scale("", "Greys", 0, 1.6 * top, power=0.6)
    speeds = _speeds(galaxy) if is_major and galaxy.has_curve else None
    return Slice(title, label, offset, places, data, model, noise, shades, levels, factor, speeds)


def draw_pv(axes: Axes, galaxy: ShownGalaxy, cube: Cube, *, is_major: bool) -> None:
    cut, velocity_kms = slice_of(galaxy, cube, is_major=is_major), galaxy.header.velocity_kms
    offset, levels, shades = cut.offset, cut.levels, cut.shades
    norm = PowerNorm(shades.power, shades.low, shades.high)
    axes.pcolormesh(offset, velocity_kms, cut.data, cmap=shades.colours, norm=norm, rasterized=True)
    of_data = f"data, from {levels[0] / cut.noise:.3g} sigma by factors of {cut.factor}"
    for values, colour, width, label in (
        (cut.data, _DATA_COLOUR, 0.6, of_data),
        (cut.model, _MODEL_COLOUR, 1.1, "disc model"),
    ):
        if values is not None and min(values.shape) > 1:
            axes.contour(offset, velocity_kms, values, levels, colors=colour, linewidths=width)
            axes.plot([], [], color=colour, linewidth=width, label=label if is_major else None)
    _draw_components(axes, galaxy, offset, np.round(cut.places).astype(int))
    if galaxy.has_curve:
        axes.axhline(galaxy.rings.vsys, color="0.5", linewidth=0.5, linestyle=":")
        axes.axvline(0, color="0.5", linewidth=0.5, linestyle=":")
    if cut.speeds:
        axes.plot(*cut.speeds, "D", color=COLOURS[4], ms=4, mec="k", mew=0.6, label="vrot sin(inc)")
    axes.set(xlim=offset[[0, -1]], ylim=galaxy.span_kms, ylabel=galaxy.velocity_label)
    axes.set(xlabel=cut.label, title=cut.title)


def _slice(galaxy: ShownGalaxy, pa: float, shape: tuple[int, ...]) -> tuple[Floats, Floats]:
    """Return the offsets along a line through the centre, and the x and y of each."""
    to_sky, angle = galaxy.view.to_sky, math.radians(pa)
    step = np.linalg.solve(to_sky, [math.sin(angle), math.cos(angle)])
    half_pixels = 0.55 * max(galaxy.grid.box.shape)
    count = min(4 * math.ceil(half_pixels) + 1, _MAX_POINTS)
    offset = np.linspace(-half_pixels, half_pixels, count) / np.hypot(*step)
    last = np.array(shape[::-1]) - 1
    places = galaxy.axis[0].clip(0, last)[:, None] + step[:, None] * offset
    inside = np.all((places > -0.5) & (places < last[:, None] + 0.5), axis=0)
    return offset[inside], places[:, inside].clip(0, last[:, None])


def _draw_components(axes: Axes, galaxy: ShownGalaxy, offset: Floats, pixels: Indices) -> None:
    every = max(math.ceil(offset.size / _MAX_MARKS), 2)
    offset, (x, y) = offset[::every], pixels[:, ::every]
    velocity_kms, codes = (galaxy.at_pixels(f"components/{n}", y, x) for n in ("velocity", "class"))
    left = np.isfinite(velocity_kms)
    for label, (colour, marker) in _CLASS_STYLES.items():
        code = ComponentClass.__members__.get(label.upper().replace("-", "_"))
        member = left if code is None else left & (codes & int(code) > 0)
        left = left & ~member
        if member.any():
            at = offset[np.nonzero(member)[1]], velocity_kms[member]
            axes.plot(*at, marker, color=colour, markersize=3.5, mec="white", mew=0.3, label=label)


def _speeds(galaxy: ShownGalaxy) -> tuple[Floats, Floats]:
    table = galaxy.rings.table
    seen_kms = np.asarray(table["vrot"] * np.sin(np.radians(table["inc"].value))) / galaxy.stretch
    radius = np.asarray(table["radius_arcsec"])
    return np.append(-radius, radius), galaxy.rings.vsys + np.append(-seen_kms, seen_kms)
