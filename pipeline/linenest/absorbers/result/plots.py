"""Figures of one system: its lines stacked in velocity, and the corner plot of its components."""

from __future__ import annotations

import math
import re
import textwrap
from collections.abc import Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from linenest.absorbers.records import FITTED
from linenest.absorbers.result.summary import headlines
from linenest.absorbers.result.systems import Systems
from linenest.absorbers.result.views import Panel, View
from linenest.arrays import Floats
from linenest.errors import InputError
from linenest.plotting.figures import COLOURS, corner_plot, styled

_PAGE_INCHES = 7.2, 9.4
_MOST_ROWS, _MOST_COLUMNS = 12, 4
_MOST_HEADLINES = 2
_SHOWN_DEPTH = 0.005
_WINGS_KMS = 500.0  # only damping wings absorb this far from every component
# Shares of a panel's height: where the flux ends, and the middle and one sigma of the residuals.
_FLUX_TOP, _RESIDUAL_ZERO, _RESIDUAL_SIGMA = 0.74, 0.88, 0.025
_PHASE_COLOURS = COLOURS[0], COLOURS[6], COLOURS[7], COLOURS[5], COLOURS[4]
_PHASE_DASHES = (1, 1), (4, 1.5), (4, 1, 1, 1)  # so that phases differ in black and white too
_MAX_CORNER_COMPONENTS = 5
_MIN_CORNER_SAMPLES = 20


@styled
def draw(
    result: Systems,
    index: int,
    *,
    corner: bool,
    lines: str | Sequence[str] = (),
) -> Figure:
    """Return the stack of some lines, by default all that fit a page, or the corner plot."""
    view = View(result, index)
    if not view.ions:
        raise InputError(f"System {index} has no fit to draw: {view.rows['message'][0].decode()}")
    if corner and lines:
        raise InputError("A corner plot shows no lines. Give --corner or --lines.")
    wanted = FITTED if corner else (*FITTED, b"upper_limit")
    found = zip(headlines(result, index), view.rows["status"], strict=True)
    title = [text for text, status in found if status in wanted]
    if corner:
        figure, title = _plot_corner(view), title[:1]
    else:
        panels = view.panels(band=True)
        shown = _named(panels, lines) if lines else _clearest(panels)
        # A choice of lines is for a paper, which has no use for the odds of each number. Those of
        # a system that was made of several fits belong to the first alone.
        probability = result.part("models/probability", index)
        has_odds = not lines and not view.pixels["fit"].any() and probability.max() > 0.0
        has_odds &= not result.was_given
        figure = _plot_stack(shown, float(view.row["z"]), probability if has_odds else None)
        title = title if len(title) <= _MOST_HEADLINES else []
        if len(shown) < len(panels) and not lines:
            title.append(f"The clearest {len(shown)} of {len(panels)} lines")
    width = int(13 * figure.get_figwidth())
    title = [textwrap.fill(text, width) for text in (view.row["spectrum"].decode(), *title)]
    figure.suptitle("\n".join(title), parse_math=False, size=9)
    return figure


def _named(panels: list[Panel], names: str | Sequence[str]) -> list[Panel]:
    """Return the panels that are named by line, ion or wavelength, in that order."""
    chosen: dict[int, Panel] = {}
    listed = [names] if isinstance(names, str | int) else names
    for name in filter(None, "".join(",".join(map(str, listed)).split()).split(",")):
        for fold in (str, str.lower):  # only their case tells Si II from S III
            found = {
                index: panel
                for index, panel in enumerate(panels)
                if fold(name.partition(".")[0])
                in map(fold, (panel.line.replace(" ", ""), *panel.line.split()))
            }
            if found:
                break
        else:
            known = ", ".join(dict.fromkeys(panel.line for panel in panels))
            raise InputError(f"'{name}' is not a line of this fit. Choose from {known}.")
        chosen |= found
    if not 0 < len(chosen) <= _MOST_ROWS * _MOST_COLUMNS:
        raise InputError(f"Choose 1 to {_MOST_ROWS * _MOST_COLUMNS} lines, which fit a page.")
    return list(chosen.values())


def _clearest(panels: list[Panel]) -> list[Panel]:
    """Return as many as fit a page: the clearest line of each ion, and then the clearest."""
    snr = np.array([np.linalg.norm((1.0 - panel.own) / panel.error) for panel in panels])
    order = np.argsort(-snr, kind="stable")
    firsts = np.unique([panels[index].ion for index in order], return_index=True)[1]
    order = np.concatenate([order[firsts], np.delete(order, firsts)])
    return [panels[index] for index in np.sort(order[: (_MOST_ROWS - 2) * _MOST_COLUMNS])]


def _range_kms(panels: list[Panel]) -> tuple[float, float]:
    """Return the velocities that hold the lines' absorption with a margin, or else the window."""
    absorbed = np.concatenate([p.velocity_kms[1.0 - p.own > 0.2 * p.error] for p in panels])
    low, high = (absorbed.min(), absorbed.max()) if absorbed.size else panels[0].window_kms
    margin_kms = max(0.3 * (high - low), 3.0 * max(panel.fwhm_kms for panel in panels), 100.0)
    return (
        max(low - margin_kms, min(panel.velocity_kms[0] for panel in panels)),
        min(high + margin_kms, max(panel.velocity_kms[-1] for panel in panels)),
    )


def _plot_stack(panels: list[Panel], z: float, probability: Floats | None) -> Figure:
    """Columns share one range of velocity. A line with damping wings has a row of its own."""
    wide, narrow = list[Panel](), list[Panel]()
    for panel in panels:
        apart_kms = np.abs(panel.velocity_kms[:, None] - panel.centres_kms)
        is_wide = np.any((panel.own < 0.9) & (apart_kms.min(axis=1, initial=np.inf) > _WINGS_KMS))
        (wide if is_wide and len(panels) > 1 else narrow).append(panel)
    n_columns = min(math.ceil(math.sqrt(len(narrow) / 4)), _MOST_COLUMNS) or 1
    n_rows = math.ceil(len(narrow) / n_columns)
    heights = [1.7] * len(wide) + [1.45 * n_rows + 0.4] * bool(narrow)
    heights += [0.045 * sum(heights) + 0.15] * (probability is not None)
    size = _PAGE_INCHES[0], min(sum(heights) + 1.5, _PAGE_INCHES[1])
    figure = plt.figure(figsize=size, layout=ConstrainedLayoutEngine(h_pad=0.02, hspace=0.0))
    outer = figure.add_gridspec(len(heights), 1, height_ratios=heights)
    phases = list(dict.fromkeys(phase for panel in panels for phase in panel.phases))
    groups = [([panel], 1, 1) for panel in wide] + [(narrow, n_rows, n_columns)] * bool(narrow)
    for place, (group, rows, columns) in enumerate(groups):
        grid, range_kms = outer[place].subgridspec(rows, columns, hspace=0), _range_kms(group)
        for index, panel in enumerate(group):
            column, row = divmod(index, rows)
            axis = figure.add_subplot(grid[row, column])
            has_twin = len({other.arm for other in panels if other.line == panel.line}) > 1
            name = re.sub(r"^([A-Z][a-z]?)(?=[IVX]+\** )", r"\1 ", panel.line)  # Al II, not AlII
            name += f", spectrum {panel.arm + 1}" * has_twin
            name += f", z = {panel.z:.5f}" * (panel.z != z)
            _plot_line(axis, panel, name, range_kms, phases)
            axis.xaxis.set_major_locator(MaxNLocator(9 // columns + 2, steps=[1, 2, 5, 10]))
            ticks, (low, high) = axis.get_xticks(), range_kms
            axis.set_xticks(ticks[np.abs(ticks - 0.5 * (low + high)) < 0.46 * (high - low)])
            is_last = row == rows - 1
            axis.tick_params(labelsize=7, labelbottom=is_last, length=2.5)
            if is_last and place == len(groups) - 1:
                axis.set_xlabel("Velocity (km/s)", size=8)
    figure.supylabel("Flux over the continuum", size=9)
    keys: dict[str, Any] = {}
    for axis in figure.axes:
        keys |= zip(*axis.get_legend_handles_labels()[::-1], strict=True)
    keys[f"0 km/s: z = {z:.6f}"] = Line2D([], [], lw=0)
    legend = figure.legend(keys.values(), keys, loc="outside lower center", ncols=4, fontsize=7)
    plt.setp(legend.get_texts(), parse_math=False)
    if probability is not None:
        _plot_numbers(figure.add_subplot(outer[-1]), probability)
    return figure


def _plot_numbers(axis: Axes, probability: Floats) -> None:
    axis.bar(np.arange(len(probability)), probability, color="0.5")
    axis.set(ylim=(0, 1.1), yticks=[0, 1])
    axis.set_xlabel("Probability of each number of components", size=8)
    axis.tick_params(labelsize=7, length=2.5)
    axis.xaxis.set_major_locator(MaxNLocator(16, integer=True))


def _plot_line(
    axis: Axes, panel: Panel, name: str, range_kms: tuple[float, float], phases: list[str]
) -> None:
    """Draw the data and the fit, with the residuals above. No curve crosses masked pixels."""

    def broken(values: Floats) -> Floats:
        return np.insert(values.astype(float), panel.gaps, np.nan, axis=-1)

    x, along_top = broken(panel.velocity_kms), axis.get_xaxis_transform()
    is_shown = (range_kms[0] <= panel.velocity_kms) & (panel.velocity_kms <= range_kms[1])
    is_shown |= not is_shown.any()
    residual = np.clip((panel.flux - panel.model) / panel.error, -4.5, 4.5)
    band = _RESIDUAL_ZERO + _RESIDUAL_SIGMA * np.array([-2.0, 2.0])
    axis.fill_between(
        range_kms, *band, color="0.87", lw=0, transform=along_top, label="Residuals, ±2 sigma"
    )
    heights = _RESIDUAL_ZERO + _RESIDUAL_SIGMA * broken(residual)
    axis.plot(*_steps(x, broken(panel.flux)), color="black", lw=0.6, label="Data")
    axis.plot(*_steps(x, broken(panel.error)), color="0.6", lw=0.5, label="Error")
    axis.plot(*_steps(x, heights), color="0.25", lw=0.5, transform=along_top)
    for passed, colour, label in (
        (panel.neighbours, COLOURS[2], "Neighbours, not counted"),
        (panel.blends, COLOURS[3], "Other fitted lines"),
    ):
        if passed[is_shown].min() < 1.0 - _SHOWN_DEPTH:
            axis.fill_between(x, broken(passed), 1.0, color=colour, alpha=0.3, lw=0, label=label)
    if np.abs(panel.model - panel.own)[is_shown].max() > _SHOWN_DEPTH:
        axis.plot(x, broken(panel.model), color=COLOURS[2], lw=0.7, label="All absorption")
    if panel.band is not None:
        spread = broken(panel.band - panel.model + panel.own)
        axis.fill_between(x, *spread, color=COLOURS[1], alpha=0.3, lw=0)
    axis.plot(x, broken(panel.own), color=COLOURS[1], lw=1.0, label="This line", zorder=3)
    for passed, centre_kms, phase in zip(
        panel.components, panel.centres_kms, panel.phases, strict=True
    ):
        k = phases.index(phase)
        colour = _PHASE_COLOURS[k % len(_PHASE_COLOURS)]
        dashes = _PHASE_DASHES[k % len(_PHASE_DASHES)]
        label = f"Phase {textwrap.shorten(phase, 24)}" if len(phases) > 1 else "Components"
        axis.plot(x, broken(passed), color=colour, dashes=dashes, lw=0.7, label=label)
        axis.plot([centre_kms] * 2, _FLUX_TOP + np.array([0, 0.06]), colour, transform=along_top)

    least, most = np.percentile(panel.flux[is_shown], [1, 98])
    floor = min(least, panel.model[is_shown].min())
    floor = min(floor, 0.0) if floor < 0.5 else 1.0 - 1.1 * max(1.0 - floor, 0.02)
    top = max(most, 1.0 + 0.05 * (1.0 - floor))
    bottom = floor - 0.06 * (top - floor)
    axis.set(xlim=range_kms, ylim=(bottom, bottom + (top - bottom) / _FLUX_TOP))
    # No label lies near an edge, where it would meet that of the next panel.
    ticks = MaxNLocator(3, steps=[1, 2, 5, 10]).tick_values(floor, top)
    axis.set_yticks([tick for tick in ticks if floor - 1e-9 <= tick <= top])
    box = {"facecolor": "white", "alpha": 0.75, "lw": 0, "pad": 0.5}
    axis.text(
        0.025, 0.07, name, transform=axis.transAxes, size=7, parse_math=False, bbox=box
    ).set_in_layout(False)


def _steps(x: Floats, y: Floats) -> tuple[Floats, Floats]:
    """Return a histogram's outline, in which the pixels beside a gap keep their width."""
    steps = np.diff(x, prepend=np.nan, append=np.nan)
    usual = np.nanmedian(np.append(steps, 1.0))
    half = 0.5 * np.where(np.isnan(steps), usual, steps)
    return np.column_stack([x - half[:-1], x + half[1:]]).ravel(), np.repeat(y, 2)


def _plot_corner(view: View) -> Figure:
    """Draw the samples with the likeliest number of components, or its strongest few.

    They are those of the first detected ion.
    """
    index = view.index
    detected = view.rows["ion"][np.isin(view.rows["status"], FITTED)]
    if not len(detected):
        raise InputError(f"System {index} is not detected, so it has no components to draw.")
    # A log N of 0 marks a place that only the ions of other phases fill.
    ion = view.ions.index(detected[0].decode())
    own = [each[each[:, 0] > 0] for some in view.samples.values() for each in some[:, :, ion]]
    m = 1 + int(np.argmax(np.bincount(list(map(len, own)), minlength=2)[1:]))
    sources = np.array([each for each in own if len(each) == m])
    if len(sources) < _MIN_CORNER_SAMPLES:
        raise InputError(f"System {index} has too few samples to draw. Fit it with more --samples.")
    shown = np.sort(np.argsort(-np.median(sources[..., 0], axis=0))[:_MAX_CORNER_COMPONENTS])
    labels = [
        label
        for k in shown + 1
        for label in (f"log $N_{{{k}}}$", f"$v_{{{k}}}$ (km/s)", f"$b_{{{k}}}$ (km/s)")
    ]
    figure = corner_plot(sources[:, shown].reshape(len(sources), -1), labels)
    figure.subplots_adjust(top=1.0 - 0.8 / figure.get_figheight())
    return figure
