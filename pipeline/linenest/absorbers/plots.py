"""Figures of one system: its fit with the posterior of its number of components, and corners."""

from __future__ import annotations

from typing import TYPE_CHECKING

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from linenest.absorbers.model import Model
from linenest.absorbers.posterior import percentiles
from linenest.absorbers.records import Records
from linenest.absorbers.summary import headline
from linenest.absorbers.system import System
from linenest.atomic.instrument import Floats
from linenest.atomic.lines import C_KMS, Transition
from linenest.errors import InputError
from linenest.io.figures import finish
from linenest.io.hdf5 import PathLike

if TYPE_CHECKING:
    from linenest.absorbers.results import AbsorberResult

_MAX_CORNER_COMPONENTS = 5
_MIN_CORNER_SAMPLES = 20


def draw(result: AbsorberResult, index: int, path: PathLike | None, *, corner: bool) -> Figure:
    """Save and close the figure if there is a path; else leave it for pyplot to show."""
    row = result.part("absorbers", index)
    if row["status"] == b"failed":
        raise InputError(f"System {index} has no fit to draw: {row['message'].decode()}")
    model = Model.of(_stored_system(result, index), result.options)
    figure = (_plot_corner if corner else _plot_fit)(result, index, model)
    name = result.part("systems", index)["spectrum"].decode()
    figure.suptitle(f"{name}\n{headline(row, result.options.limit_b)}", parse_math=False, size=11)
    return finish(figure, path)


def _stored_system(result: AbsorberResult, index: int) -> System:
    own, lines = result.part("systems", index), result.part("lines", index)
    ion = result.part("absorbers", index)["ion"].decode()
    return System(
        z=own["z"],
        window_kms=(own["vmin_kms"], own["vmax_kms"]),
        fwhm_kms=(own["fwhm_min_kms"], own["fwhm_max_kms"]),
        lines=tuple(Transition(ion, t["wavelength"], t["f"], t["gamma"], "") for t in lines),
        reasons=tuple(reason.decode() for reason in lines["reason"]),
        pixels=result.part("pixels", index),
    )


def _sources(system: System, components: Records) -> Floats:
    velocity_kms = C_KMS * np.log((1.0 + components["z"]) / (1.0 + system.z))
    return np.stack([components["logn"], velocity_kms, components["b"]], axis=-1)


def _samples(result: AbsorberResult, index: int, model: Model) -> dict[int, tuple[Floats, Floats]]:
    """Return the shared parameters and the components of the samples with each number."""
    numbers = result.part("samples/n_components", index)
    shared = result.part("samples/shared", index).reshape(len(numbers), -1)
    sources = _sources(model.system, result.part("samples/components", index))
    owner = np.repeat(numbers, numbers)
    return {
        int(m): (shared[numbers == m], sources[owner == m].reshape(count, m, 3))
        for m, count in zip(*np.unique(numbers, return_counts=True), strict=True)
    }


def _plot_fit(result: AbsorberResult, index: int, model: Model) -> Figure:
    samples, lines = _samples(result, index, model).values(), model.system.used
    band = percentiles(np.vstack([model.fluxes(model.point(*some)) for some in samples]))
    components = _sources(model.system, result.part("components", index))
    shared = np.median(np.vstack([some[0] for some in samples]), axis=0)
    alone = model.fluxes(model.point(shared, components[:, None]))
    figure, axes = plt.subplots(
        len(lines) + 1,
        figsize=(9, 2.4 * len(lines) + 2.4),
        height_ratios=[*[2.4] * len(lines), 1.2],
        layout="constrained",
    )
    for axis, line in zip(axes, lines, strict=False):
        _plot_line(axis, model.system, line, band, alone)
        axis.plot(
            components[:, 1],
            np.full(len(components), 0.95),
            "|",
            color="tab:blue",
            ms=10,
            transform=axis.get_xaxis_transform(),
        )
    axes[-2].set_xlabel(f"Velocity from z = {model.system.z:.6f} (km/s)")
    probability = result.part("models/probability", index)
    axes[-1].bar(np.arange(len(probability)), probability, color="tab:blue")
    axes[-1].set(xlabel="Number of components", ylabel="Probability", ylim=(0, 1.05))
    axes[-1].xaxis.set_major_locator(MaxNLocator(16, integer=True))
    return figure


def _plot_line(axis: Axes, system: System, line: Transition, band: Floats, alone: Floats) -> None:
    pixels, (low, high) = system.pixels, system.window_kms
    velocity_kms = system.velocity_kms(line, pixels["wave"])
    in_region = (
        pixels["region"] == pixels["region"][np.argmin(abs(velocity_kms - 0.5 * (low + high)))]
    )
    margin_kms = min(low - velocity_kms[in_region][0], velocity_kms[in_region][-1] - high)
    margin_kms = max(margin_kms, 100.0)
    shown = in_region & (low - margin_kms <= velocity_kms) & (velocity_kms <= high + margin_kms)
    x, flux = velocity_kms[shown], pixels["flux"][shown]
    axis.step(x, flux, where="mid", color="black", lw=0.7)
    axis.step(x, pixels["error"][shown], where="mid", color="grey", lw=0.7)
    axis.plot(x, alone[:, shown].T, ":", color="tab:blue", lw=1)
    axis.fill_between(x, band[0, shown], band[2, shown], color="tab:red", alpha=0.3, lw=0)
    axis.plot(x, band[1, shown], color="tab:red", lw=1.2)
    for outside in ((low - margin_kms, low), (high, high + margin_kms)):
        axis.axvspan(*outside, color="0.93", zorder=0)
    axis.set_xlim(low - margin_kms, high + margin_kms)
    axis.set_ylim(min(-0.05, *np.percentile(flux, [1])), max(1.2, 0.15 + np.percentile(flux, 99)))
    axis.set_ylabel(f"Flux, {line.name}", parse_math=False)


def _plot_corner(result: AbsorberResult, index: int, model: Model) -> Figure:
    """Draw the samples with the likeliest number of components, or its strongest few."""
    from corner import corner

    m = 1 + int(np.argmax(result.part("models/probability", index)[1:]))
    samples = _samples(result, index, model)
    if result.part("absorbers", index)["n_components"] == 0:
        raise InputError(f"System {index} is not detected, so it has no components to draw.")
    if m not in samples or len(samples[m][1]) < _MIN_CORNER_SAMPLES:
        raise InputError(f"System {index} has too few samples to draw. Fit it with more --samples.")
    sources = samples[m][1]
    shown = np.sort(np.argsort(-np.median(sources[..., 0], axis=0))[:_MAX_CORNER_COMPONENTS])
    labels = [
        label
        for k in shown + 1
        for label in (f"log $N_{{{k}}}$", f"$v_{{{k}}}$ (km/s)", f"$b_{{{k}}}$ (km/s)")
    ]
    figure: Figure = corner(
        sources[:, shown].reshape(len(sources), -1),
        labels=labels,
        quantiles=[0.16, 0.5, 0.84],
        levels=[0.393, 0.865],
        smooth=1.0,
        quiet=True,
    )
    figure.subplots_adjust(top=1.0 - 0.8 / figure.get_figheight())
    return figure
