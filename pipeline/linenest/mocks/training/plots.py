"""The diagnostics of a training, after figures 11 to 15 of Longobardi et al. 2023."""

from collections.abc import Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from astropy.table import Table
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure, SubFigure
from matplotlib.ticker import LogFormatter

from linenest.mocks.factors import LEAST_P, Part
from linenest.mocks.shapes import ShapeMaker, reach_for
from linenest.mocks.training.selection import IMPROVEMENT, contenders
from linenest.plotting.figures import styled
from linenest.results.base import Result

_DV90 = r"$\Delta v_{90}$ (km/s)"
_N_EXAMPLES = 5


@styled
def plot_training(model: Result[Any], parts: Sequence[Part]) -> Figure:
    """Draw the tests of every model tried, the widths that result, and example shapes."""
    trials, profiles = model.read_table("trials"), model.read_table("profiles")
    groups = list(trials.group_by(["low_kms", "high_kms", "subset"]).groups)
    heights = 2.2 + 0.11 * len(groups), 3.2, 3.4
    figure = plt.figure(figsize=(12, sum(heights)), layout="constrained")
    figure.suptitle(model.summary().partition("\n")[0], parse_math=False)
    top, middle, bottom = figure.subfigures(3, 1, squeeze=False, height_ratios=heights).flat
    _draw_tests(top, groups)
    left, right = middle.subplots(1, 2)
    _draw_improvement(left, groups)
    _draw_widths(right, model, parts, profiles)
    _draw_examples(bottom, model, parts, profiles)
    return figure


def _draw_tests(figure: SubFigure, groups: list[Table]) -> None:
    axes = figure.subplots(1, 3, sharey=True)
    by_p: dict[str, Any] = {"cmap": "coolwarm_r", "norm": LogNorm(LEAST_P**2, 1.0, clip=True)}
    panels = {
        "p_reconstructed": ("KS p: library against reconstructed", by_p),
        "p_simulated": ("Median KS p: library against simulated", by_p),
        "variance": ("Mean residual variance", {"cmap": "viridis_r", "norm": LogNorm(1e-8, 1e-2)}),
    }
    most = max(rows["n_components"].max() for rows in groups)
    # Centres would not give a size to the cells of a lone row or column.
    edges = np.arange(1.5, most + 1), np.arange(-0.5, len(groups))
    for axis, (name, (title, colours)) in zip(axes, panels.items(), strict=True):
        values = np.full((len(groups), most - 1), np.nan)
        for place, rows in enumerate(groups):
            values[place, rows["n_components"] - 2] = np.maximum(rows[name], 1e-30)
            for column, style in (
                ("passed", {"marker": ".", "ms": 3}),
                ("chosen", {"marker": "s"}),
            ):
                marked = rows["n_components"][rows[column]]
                axis.plot(marked, [place] * len(marked), "k", ls="", mfc="none", **style)
        mesh = axis.pcolormesh(*edges, values, **colours)
        figure.colorbar(mesh, ax=axis, location="bottom", aspect=40, pad=0.01, extend="min")
        axis.set(title=title, xlabel="NMF components")
        axis.locator_params("x", integer=True, min_n_ticks=1)
    figure.suptitle("Dot: passes both tests. Square: chosen. White: not needed.", size="medium")
    labels = [f"{r['low_kms'][0]:.0f}-{r['high_kms'][0]:.0f} {r['subset'][0]}" for r in groups]
    axes[0].set_yticks(range(len(groups)), [t.removesuffix(" all") for t in labels], size=6)
    axes[0].set_ylabel(f"{_DV90},\nVoigt components", size="small")


def _draw_improvement(axis: Axes, groups: list[Table]) -> None:
    for rows in (rows for rows in groups if rows["chosen"].any()):
        rows = rows[contenders(rows["p_reconstructed"], rows["p_simulated"])]
        gain = 100 * (1.0 - rows["variance"] / rows["variance"][0])
        (line,) = axis.plot(rows["n_components"], gain, ".-", lw=0.6)
        chosen = rows["chosen"]
        axis.plot(rows["n_components"][chosen], gain[chosen], "s", color=line.get_color())
    axis.locator_params("x", integer=True, min_n_ticks=1)
    axis.axhline(100 * IMPROVEMENT, color="0.5", ls="--")
    axis.set(
        xlabel="NMF components",
        ylabel="Fall in residual variance (%)",
        title="The 40% rule in each chosen bin",
    )


def _draw_widths(axis: Axes, model: Result[Any], parts: Sequence[Part], profiles: Table) -> None:
    known = np.asarray(profiles["dv90"])
    axis.ecdf(known, color="k", lw=3, alpha=0.3, label="library")
    axis.ecdf(profiles["dv90_reconstructed"], label="reconstructed")
    for name, match in (("default", True), ("paper", False)):
        drawn = ShapeMaker(parts, 0, reach_for(known.max()), match=match).draw(known)
        p = model.stored.attributes[f"p_{name}"]
        axis.ecdf(drawn.dv90_kms, ls="--", label=f"mocks, --method {name}: median KS p {p:.2f}")
    axis.set(xscale="log", xlabel=_DV90, ylabel="Share of profiles below", title="Widths")
    axis.xaxis.set(major_formatter=LogFormatter(), minor_formatter=LogFormatter())
    axis.legend()


def _draw_examples(
    figure: SubFigure, model: Result[Any], parts: Sequence[Part], profiles: Table
) -> None:
    shares = np.linspace(0.15, 0.97, _N_EXAMPLES)
    chosen = np.argsort(profiles["dv90"])[(shares * len(profiles)).astype(int)]
    widths, components = np.asarray(profiles["dv90"][chosen]), model.read_table("components")
    mocks = ShapeMaker(parts, 0, reach_for(widths.max())).draw(widths)
    velocity, axes = mocks.velocity_kms, figure.subplots(2, _N_EXAMPLES, sharex="col")
    for (above, below), index, width, shape in zip(
        axes.T, chosen, widths, mocks.depth, strict=True
    ):
        voigt = components[components["profile"] == index]
        areas, b_kms = 10.0 ** (voigt["logn"].value - profiles["logn"][index]), voigt["b"].value
        cores = np.exp(-(((velocity[:, None] - voigt["dv_kms"].value) / b_kms) ** 2))
        above.plot(velocity, cores @ (areas / b_kms) / np.sqrt(np.pi), "C0")
        below.plot(velocity, shape, "C4")
        above.set(title=f"{width:.0f} km/s", xlim=(-1.2 * width - 10, 1.2 * width + 10))
        below.set_xlabel("Velocity (km/s)")
    axes[0, 0].set_ylabel("Library")
    axes[1, 0].set_ylabel("Mock")
    figure.suptitle("Optical depth of unit area, at five widths", size="medium")
