"""Figures of one spectrum: its fit, and its posterior."""

from __future__ import annotations

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from astropy.table import Table
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from linenest.cube.noise.blanks import between_windows
from linenest.cube.profile.fitted import FittedSpectrum
from linenest.cube.spectrum.records import Objection, baseline_of
from linenest.io.units import unit_text
from linenest.plotting.figures import COLOURS, corner_plot, styled

_LINE_NAME: dict[str, Any] = {"size": "x-small", "rotation": 90, "ha": "center", "va": "top"}


@styled
def plot_profile(fit: FittedSpectrum, title: str) -> Figure:
    """Draw the spectrum with its components, the residual, and the BIC of each model."""
    figure, axes = plt.subplot_mosaic(
        [["spectrum", "ladder"], ["residual", "ladder"]],
        figsize=(10, 4.8),
        width_ratios=(3, 1),
        height_ratios=(3, 1),
        layout="constrained",
    )
    figure.suptitle(title, parse_math=False, size="medium")
    spectrum, residual = axes["spectrum"], axes["residual"]
    _plot_spectrum(spectrum, fit)
    residual.sharex(spectrum)
    spectrum.tick_params(labelbottom=False)
    residual.axhspan(-1, 1, color="0.9", lw=0)
    noise = np.where(np.isinf(noise := fit.noise), np.nan, noise)
    residual.step(fit.velocity_kms, (fit.flux - fit.model) / noise, "0.3", where="mid", lw=0.8)
    if fit.n_gauss >= 0 and np.isnan(noise).any():
        edges = np.interp(np.arange(len(noise) + 1) - 0.5, np.arange(len(noise)), fit.velocity_kms)
        left_out, across = np.isnan(noise) * 1.0, spectrum.get_xaxis_transform()
        limits = spectrum.get_ylim()  # or the shading would pull them to zero
        spectrum.stairs(left_out, edges, fill=True, color="0.9", zorder=0, transform=across)
        spectrum.set_ylim(limits)
    residual.set(xlabel="Velocity (km/s)", ylabel="Residual / noise")
    residual.set_xlim(fit.velocity_kms.min(), fit.velocity_kms.max())
    _plot_ladder(axes["ladder"], fit)
    return figure


def _plot_spectrum(axis: Axes, fit: FittedSpectrum) -> None:
    axis.step(fit.velocity_kms, fit.flux, "0.45", where="mid", lw=0.8, label="data")
    low_kms, high_kms = fit.velocity_kms.min(), fit.velocity_kms.max()
    fine_kms = np.linspace(low_kms, high_kms, 6 * len(fit.velocity_kms))
    baseline = baseline_of(fit.record, fit.noise_model, fine_kms)
    line, curves = fit.options.line_model, fit.curves(fine_kms)
    baseline = np.where(between_windows(fine_kms, line.windows_kms), np.nan, baseline)
    if fit.n_gauss > 0 and (names := line.line_names()):
        at_kms = np.add(list(names.values()), fit.record["single_velocity"])
        for name, velocity_kms in zip(names, at_kms, strict=True):
            axis.annotate(
                name,
                (velocity_kms, 0.98),
                xycoords=axis.get_xaxis_transform(),
                parse_math=False,
                **_LINE_NAME,
            )
        axis.update_datalim([(low_kms, np.nanmax(fit.flux) + 0.25 * np.ptp(axis.get_ylim()))])
    if (wave_aa := line.wavelength_aa(fine_kms)) is not None:
        axis.tick_params(top=False)
        top = axis.secondary_xaxis("top", xlabel="Vacuum wavelength (Å)")
        ticks_aa = MaxNLocator(8, steps=[1, 2, 5, 10]).tick_values(wave_aa[0], wave_aa[-1])
        ticks_aa = ticks_aa[(ticks_aa >= wave_aa[0]) & (ticks_aa <= wave_aa[-1])]
        top.set_xticks(np.interp(ticks_aa, wave_aa, fine_kms), [f"{aa:g}" for aa in ticks_aa])
    axis.plot(fine_kms, baseline + curves.sum(axis=0), "k", lw=1.3, label="model", zorder=3)
    for index, (curve, row) in enumerate(zip(curves, fit.components, strict=True)):
        places = 1 if row["dispersion"] > 1 else 2
        label = f"{row['velocity']:.{places}f} km/s, $\\sigma$ = {row['dispersion']:.3g}"
        label += "".join(f", {name} = {row[name]:.2g}" for name in line.extras if "/" not in name)
        label += f" ({fit.classes[index]})" if fit.classes and fit.classes[index] else ""
        colour = COLOURS[index % len(COLOURS)]
        axis.fill_between(
            fine_kms, baseline, baseline + curve, color=colour, alpha=0.35, lw=0, label=label
        )
    axis.set_ylabel(f"Flux ({fit.unit})" if fit.unit else "Flux", parse_math=False)
    flags = ", ".join(str(flag.name).lower().replace("_", " ") for flag in fit.flags)
    axis.legend(title=flags and f"Flags: {flags}", title_fontsize="small", alignment="left")


def _plot_ladder(axis: Axes, fit: FittedSpectrum) -> None:
    bic = fit.record["bic"]
    if fit.n_gauss >= 0 and np.isfinite(bic).any():
        above_best = bic - np.nanmin(bic)
        axis.plot(above_best, "o-", color="0.3")
        chosen = fit.n_gauss, above_best[fit.n_gauss]
        axis.plot(*chosen, "*", color=COLOURS[1], markersize=15, clip_on=False)
        title = f"{fit.n_gauss} {'with neighbours' if fit.is_joint else 'chosen'}"
        if objection := Objection(fit.record["objection"]):
            title += f"\n{np.nanargmin(bic)}: {objection.name.lower().replace('_', ' ')}"
        elif chosen[1] > 0 and not fit.is_joint:
            by_bic = fit.options.select == "bic"
            title += f"; {np.nanargmin(bic)} fails a cut" if by_bic else " by its evidence"
        axis.set_title(title, size="small")
    axis.set_yscale("symlog", linthresh=10)
    axis.set_ylim(-1, max(10.0, 1.5 * axis.get_ylim()[1]))
    axis.set(xticks=range(len(bic)), xlim=(-0.4, len(bic) - 0.6))
    axis.set(xlabel=f"Number of {fit.options.line_model.noun}s", ylabel="BIC above the lowest")


def _label(name: str, unit: str) -> str:
    unit = unit or ("flux" if name.startswith("peak") else "")
    return name.replace("_", " ") + (f"\n({unit})" if unit else "")


@styled
def plot_corner(fit: FittedSpectrum, samples: Table, title: str) -> Figure:
    """Draw the posterior of each component's parameters."""
    parameters = fit.options.line_model.parameters
    names = [name for name in samples.colnames if name.rpartition("_")[0] in parameters]
    size_in = 1.5 + 1.4 * len(names)
    figure = corner_plot(
        np.column_stack([samples[name] for name in names]),
        labels=[_label(name, unit_text(samples[name].unit)) for name in names],
        label_kwargs={"parse_math": False},
        labelpad=0.12,
        max_n_ticks=3,
        color=COLOURS[0],
        fig=plt.figure(figsize=(size_in, size_in)),
    )
    figure.subplots_adjust(left=1.2 / size_in, bottom=1.2 / size_in, top=1 - 0.6 / size_in)
    figure.suptitle(title, parse_math=False, size="medium", y=1 - 0.1 / size_in, wrap=True)
    return figure
