"""Figures of a cube's maps and of one spectrum's fit."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from linenest.cube.baseline import Floats, baseline_basis

if TYPE_CHECKING:
    from linenest.cube.mock_truth import TrueMaps
    from linenest.cube.profile import ProfileResult
    from linenest.cube.results import CubeResult

MAX_SIDE_PIXELS = 1500  # a larger map is thinned; no panel can show more
_COLOURS = {"intensity": "magma_r", "velocity": "turbo", "dispersion": "viridis"}
_Panel = tuple[str, Floats, dict[str, Any]]  # label, map and style


def plot_maps(result: CubeResult, truth: TrueMaps | None = None) -> Figure:
    """Draw intensity, velocity and dispersion by row, for the moments and each class.

    It follows figure 3 of Oh et al. (2019). A mock's `truth` adds a first column.
    """
    motions = {"Bulk": "bulk", "Non-circular": "non_circular"}
    groups = (motions if result.has_bulk else {"Single Gaussian": "single"}) | {
        "Cold": "cold",
        "Warm": "warm",
    }
    with result.stored.open() as file:
        ny, nx = file["maps/n_gauss"].shape
        step = math.ceil(max(ny, nx) / MAX_SIDE_PIXELS)

        def read(*names: str) -> list[Floats]:
            return [file[f"maps/{name}"][::step, ::step] for name in names]

        columns = {"Moments": read("moment0", "moment1", "moment2")} | {
            title: read(*(f"{group}/{name}" for name in _COLOURS))
            for title, group in groups.items()
        }
        scales = read(*(f"single/{name}" for name in _COLOURS))
        reference, rms, n_gauss, snr = read("reference", "rms", "n_gauss", "snr")
    if truth is not None:
        shown = np.isfinite(columns["Moments"][0])
        inputs = [
            np.where(shown, getattr(truth, name)[::step, ::step], np.nan) for name in _COLOURS
        ]
        columns = {"Input disc": inputs} | columns
    if result.has_bulk and np.isfinite(columns["Bulk"][1]).any():
        scales[1] = columns["Bulk"][1]
    scales[2] = np.array([scales[2], columns["Cold"][2], columns["Warm"][2]])

    size = 2.3 * (len(columns) + 1) + 2.2, 1.0 + 3 * 2.3 * float(np.clip(ny / nx, 0.6, 1.4))
    figure, axes = plt.subplots(
        3, len(columns) + 1, figsize=size, sharex=True, sharey=True, layout="constrained"
    )
    remark = "" if result.has_bulk else f"\nNo bulk field. {result.rings.reason}"
    figure.suptitle(result.name + remark, parse_math=False, wrap=True)
    extent = (-0.5, nx - 0.5, -0.5, ny - 0.5)
    units = (f"{result.header.unit} km/s".strip(), "km/s", "km/s")
    styles: list[dict[str, Any]] = []
    for row, (name, colours) in enumerate(_COLOURS.items()):
        styles.append({"cmap": colours, **_limits(scales[row], 0.2 if name == "intensity" else 2)})
        for axis, maps in zip(axes[row], columns.values(), strict=False):
            image = _show(axis, maps[row], extent, **styles[row])
        bar = figure.colorbar(image, ax=axes[row, :-1], pad=0.01)
        bar.set_label(f"{name.capitalize()} ({units[row]})", parse_math=False)
    for axis, title in zip(axes[0], columns, strict=False):
        axis.set_title(title)

    first: _Panel = ("Reference (km/s)", reference, styles[1])
    if not result.has_bulk:
        first = (
            f"rms ({result.header.unit or 'data units'})",
            rms,
            {"cmap": "gray", **_limits(rms, 1)},
        )
    _plot_side(axes[:, -1], first, n_gauss, snr, result.options.max_components, extent)
    figure.supxlabel("x (pixels)")
    figure.supylabel("y (pixels)")
    return figure


def _plot_side(
    axes: Any, first: _Panel, n_gauss: Floats, snr: Floats, most: int, extent: Any
) -> None:
    counted = {"cmap": plt.get_cmap("YlGnBu", most + 1), "vmin": -0.5, "vmax": most + 0.5}
    snr = np.where(n_gauss > 0, snr, np.nan)
    panels: list[_Panel] = [
        first,
        ("Number of Gaussians", np.where(n_gauss >= 0, n_gauss, np.nan), counted),
        ("Peak S/N", snr, {"cmap": "magma_r", **_limits(snr, 0.2)}),
    ]
    for axis, (label, values, style) in zip(axes, panels, strict=True):
        ticks = MaxNLocator(6, integer=style is counted)
        bar = axis.figure.colorbar(_show(axis, values, extent, **style), ax=axis, ticks=ticks)
        bar.set_label(label, parse_math=False)


def _show(axis: Axes, values: Floats, extent: Any, **style: Any) -> Any:
    return axis.imshow(values, origin="lower", extent=extent, interpolation="nearest", **style)


def _limits(values: Floats, outside_percent: float) -> dict[str, float]:
    finite = values[np.isfinite(values)]
    ends = [outside_percent, 100 - outside_percent]
    low, high = np.percentile(finite, ends) if finite.size else (0.0, 1.0)
    return {"vmin": float(low), "vmax": float(high)}


def plot_profile(fit: ProfileResult, title: str) -> Figure:
    """Draw the spectrum with its components, the residual, and the BIC of each model."""
    figure, axes = plt.subplot_mosaic(
        [["spectrum", "ladder"], ["residual", "ladder"]],
        figsize=(10, 4.5),
        width_ratios=(3, 1),
        height_ratios=(3, 1),
        layout="constrained",
    )
    figure.suptitle(title, parse_math=False)
    spectrum, residual = axes["spectrum"], axes["residual"]
    _plot_spectrum(spectrum, fit)
    residual.sharex(spectrum)
    spectrum.tick_params(labelbottom=False)
    residual.axhspan(-1, 1, color="0.9")
    residual.step(fit.velocity_kms, (fit.flux - fit.model) / fit.rms, "0.3", where="mid", lw=0.8)
    residual.set(xlabel="Velocity (km/s)", ylabel="Residual / rms")
    _plot_ladder(axes["ladder"], fit)
    return figure


def _plot_spectrum(axis: Axes, fit: ProfileResult) -> None:
    axis.step(fit.velocity_kms, fit.flux, "0.45", where="mid", lw=0.8, label="data")
    low_kms, high_kms = fit.velocity_kms.min(), fit.velocity_kms.max()
    fine_kms = np.linspace(low_kms, high_kms, 6 * len(fit.velocity_kms))
    baseline = fit.record["baseline"] @ baseline_basis(fine_kms, fit.options.baseline_order)
    gaussians = fit.gaussians(fine_kms)
    for gaussian, row in zip(gaussians, fit.components, strict=True):
        label = f"{row['velocity']:.1f} km/s, $\\sigma$ = {row['dispersion']:.3g}"
        axis.fill_between(fine_kms, baseline, baseline + gaussian, alpha=0.35, label=label)
    axis.plot(fine_kms, baseline + gaussians.sum(axis=0), "k", lw=1.3, label="model")
    axis.set_ylabel(f"Flux ({fit.unit})" if fit.unit else "Flux", parse_math=False)
    axis.legend(fontsize="small", frameon=False, title=fit.flags.name, title_fontsize="x-small")


def _plot_ladder(axis: Axes, fit: ProfileResult) -> None:
    bic = fit.record["bic"]
    if fit.n_gauss >= 0 and np.isfinite(bic).any():
        above_best = bic - np.nanmin(bic)
        axis.plot(above_best, "o-", color="0.3")
        chosen = fit.n_gauss, above_best[fit.n_gauss]
        axis.plot(*chosen, "*", color="C3", markersize=15, label="chosen", clip_on=False)
        axis.legend(fontsize="small", frameon=False)
    axis.set_yscale("symlog", linthresh=10)
    axis.set_ylim(-1, max(10.0, 1.5 * axis.get_ylim()[1]))
    axis.set(xticks=range(len(bic)), xlabel="Number of Gaussians", ylabel="BIC above the lowest")
