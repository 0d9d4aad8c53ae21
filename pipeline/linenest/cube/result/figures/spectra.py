"""A galaxy's summed spectra: its global profile, and its super-profiles."""

from __future__ import annotations

import math

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy import optimize

from linenest.arrays import Bools, Floats, Indices, Reals
from linenest.cube.result.figures.galaxy import ShownGalaxy, with_error
from linenest.errors import InputError
from linenest.io.cube import Cube
from linenest.io.units import unit_text
from linenest.plotting.figures import COLOURS, styled

LEAST_STACKED_SNR = 5.0  # below it, shifting by a noisy velocity sharpens the stack
_MAX_STACKED = 6000
_N_SECTORS = 8
_REACH_WIDTHS = 7.0


@styled
def plot_profile(galaxy: ShownGalaxy) -> Figure:
    figure, axes = plt.subplots(figsize=(8, 4.8), layout="constrained")
    if not draw_profile(axes, galaxy):
        plt.close(figure)
        raise InputError(
            f"{galaxy.result.name} has no global profile. {galaxy.rings.reason} "
            "`linenest classify --reference auto` measures one wherever there is a line."
        )
    axes.set_title(galaxy.result.name, parse_math=False)
    return figure


def draw_profile(axes: Axes, galaxy: ShownGalaxy) -> bool:
    """Draw `/profile` with its widths, and say whether there is one."""
    table = galaxy.result.read_table("profile")
    velocity_kms, flux, error, model = (np.asarray(table[name]) for name in table.colnames)
    if not np.isfinite(flux).any():
        return False
    with galaxy.result.stored.open() as file:
        origin, ranges_kms = (
            file["profile"].attrs["origin"],
            file["maps/reference"].attrs["foreground_ranges_kms"],
        )
    axes.fill_between(velocity_kms, flux - error, flux + error, step="mid", color="0.8", lw=0)
    label = "data" if origin == "cube" else "components (the cube was not found)"
    axes.step(velocity_kms, flux, "k", where="mid", linewidth=1, label=label)
    if np.isfinite(model).any():
        axes.plot(velocity_kms, model, color=COLOURS[1], label="disc model")
    for number, ends in enumerate(ranges_kms):
        label = "" if number else "foreground taken off"
        axes.axvspan(*ends, color=COLOURS[3], alpha=0.15, lw=0, label=label)
    axes.axhline(0, color="0.5", linewidth=0.5)
    lines = [
        f"{name.upper()} {with_error(galaxy.row[name], galaxy.row[f'{name}_err'])}"
        + " km/s" * math.isfinite(galaxy.row[name])
        for name in ("w50", "w20")
    ]
    axes.text(0.03, 0.96, "\n".join(lines), transform=axes.transAxes, va="top", size="small")
    low, high = galaxy.span_kms
    axes.set_xlim(
        max(1.3 * low - 0.3 * high, velocity_kms.min()),
        min(1.3 * high - 0.3 * low, velocity_kms.max()),
    )
    bottom, top = axes.get_ylim()
    axes.set(xlabel=galaxy.velocity_label, ylim=(bottom, 1.3 * top - 0.3 * bottom))
    axes.set_ylabel(f"Flux density ({unit_text(table['flux'].unit)})", parse_math=False)
    axes.legend(loc="upper right")
    return True


@styled
def plot_super_profiles(galaxy: ShownGalaxy, cube: Cube) -> Figure:
    """Stack spectra about their own velocity, as in Ianjamasimanana et al. (2012)."""
    centre_kms, width_kms = (galaxy.map(f"{galaxy.group}/{n}") for n in ("velocity", "dispersion"))
    chosen = np.isfinite(centre_kms) & (galaxy.map("maps/snr") > LEAST_STACKED_SNR)
    if chosen.sum() < 2 * _N_SECTORS:
        raise InputError(
            f"{galaxy.result.name} has {chosen.sum()} spectra with a peak S/N over "
            f"{LEAST_STACKED_SNR:g}, which is too few to stack. Try --show profile."
        )
    every = slice(None, None, math.ceil(chosen.sum() / _MAX_STACKED))
    y, x = galaxy.grid.pixels[:, chosen][:, every]
    stack = _Stack(
        galaxy, cube, (y, x), centre_kms[chosen][every], float(np.median(width_kms[chosen]))
    )
    place = (x - galaxy.axis[0][0]) + 1j * (y - galaxy.axis[0][1])
    radius = galaxy.rings.polar(x, y)[0] if galaxy.has_curve else np.abs(place)
    middle = np.median(radius)
    edge = f"{middle:.0f} {'arcsec' if galaxy.has_curve else 'pixels'}"
    parts = {
        "All": radius >= 0,
        f"Within {edge}": radius <= middle,
        f"Beyond {edge}": radius > middle,
    }
    figure, panels = plt.subplots(1, 3, figsize=(13, 4.6), layout="constrained")
    for axes, (title, member) in zip(panels, parts.items(), strict=True):
        rank = np.argsort(np.argsort(np.angle(place[member])))
        _draw_stack(axes, stack, member, rank * _N_SECTORS // member.sum())
        axes.set_title(f"{title}: {member.sum():,} spectra")
    panels[0].set_ylabel(
        f"Mean spectrum ({galaxy.header.unit})".removesuffix(" ()"), parse_math=False
    )
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=5)
    figure.suptitle(galaxy.result.name, parse_math=False, size="medium")
    return figure


class _Stack:
    """Spectra, and the disc's, each summed in bins of velocity about its own centre."""

    def __init__(
        self,
        galaxy: ShownGalaxy,
        cube: Cube,
        pixels: tuple[Indices, Indices],
        centre_kms: Reals,
        width_kms: float,
    ) -> None:
        axis_kms, bin_kms = galaxy.header.velocity_kms[:, None], galaxy.header.channel_kms
        half = math.ceil(_REACH_WIDTHS * max(width_kms / bin_kms, 1))
        self.offset_kms = galaxy.stretch * bin_kms * np.arange(-half, half + 1)
        self.bin_kms = galaxy.stretch * bin_kms
        data = galaxy.spectra(cube, *pixels)
        with galaxy.result.stored.open() as file:
            for low_kms, high_kms in file["maps/reference"].attrs["foreground_ranges_kms"]:
                data[(axis_kms[:, 0] > low_kms) & (axis_kms[:, 0] < high_kms)] = np.nan

        def shifted(spectra: Reals, about_kms: Reals) -> Floats:
            place = np.round((axis_kms - about_kms) / bin_kms).astype(int) + half
            channel, pixel = np.nonzero((place >= 0) & (place <= 2 * half))
            moved = np.full((spectra.shape[1], 2 * half + 1), np.nan)
            moved[pixel, place[channel, pixel]] = spectra[channel, pixel]
            return moved

        self.data, self.model = shifted(data, centre_kms), None
        if (model := galaxy.model_spectra(*pixels)) is not None:
            self.model = shifted(
                model, (axis_kms * model).sum(axis=0) / (model.sum(axis=0) + 1e-30)
            )


def _mean(spectra: Floats) -> Floats:
    return np.asarray(np.nansum(spectra, axis=0) / np.isfinite(spectra).sum(axis=0).clip(1))


def _two_gaussians(offset_kms: Reals, values: Floats) -> Floats:
    """The values are the centre, the two peaks, the narrow sigma and the other's excess."""
    sigmas_kms = np.cumsum(values[3:])[:, None]
    return np.asarray(
        values[1:3, None] * np.exp(-0.5 * ((offset_kms - values[0]) / sigmas_kms) ** 2)
    )


def _draw_stack(axes: Axes, stack: _Stack, member: Bools, sector: Indices) -> None:
    """Errors come from leaving out each sector in turn, and so include the galaxy's variety."""
    offset_kms, spectra = stack.offset_kms, stack.data[member]
    means = np.array([_mean(spectra[sector != out]) for out in range(-1, _N_SECTORS)])
    peak, reach_kms = means[0].max(), offset_kms[-1]
    start, fits = np.array([0, 0.6, 0.4, 0.1 * reach_kms, 0.1 * reach_kms]), list[Floats]()
    bounds = [-reach_kms, 0, 0, 0.3 * stack.bin_kms, 0], [reach_kms, 2, 2, reach_kms, reach_kms]
    for mean in means:
        fits.append(
            optimize.least_squares(
                lambda values, mean=mean: (
                    _two_gaussians(offset_kms, values).sum(axis=0) - mean / peak
                ),
                fits[0] if fits else start,
                bounds=bounds,
            ).x
        )
    sigmas_kms = np.cumsum(np.array(fits)[:, 3:], axis=1)
    areas = np.array(fits)[:, 1:3] * sigmas_kms
    # Rounding each spectrum's shift to a whole channel has added this variance.
    sigmas_kms = np.sqrt(sigmas_kms**2 - stack.bin_kms**2 / 12)
    numbers = np.column_stack([sigmas_kms, areas[:, 0] / areas.sum(axis=1)])
    error, errors = (
        np.std(each[1:], axis=0) * math.sqrt(_N_SECTORS - 1) for each in (means, numbers)
    )
    axes.errorbar(
        offset_kms, means[0], error, fmt="ko", markersize=2.5, linewidth=0.7, label="data"
    )
    fine_kms = np.linspace(-reach_kms, reach_kms, 300)
    narrow, broad = peak * _two_gaussians(fine_kms, fits[0])
    axes.plot(fine_kms, narrow + broad, color="0.4", linewidth=1, label="two Gaussians")
    axes.plot(fine_kms, narrow, color=COLOURS[0], linewidth=1, label="narrow")
    axes.plot(fine_kms, broad, color=COLOURS[2], linewidth=1, label="broad")
    if stack.model is not None:
        label = "disc model, with its beam smearing"
        axes.plot(offset_kms, _mean(stack.model[member]), "--", color=COLOURS[1], label=label)
    names = "narrow sigma", "broad sigma", "narrow share"
    lines = [
        f"{name}\n  {with_error(*each)}"
        for name, *each in zip(names, numbers[0], errors, strict=True)
    ]
    axes.text(0.03, 0.97, "\n".join(lines), transform=axes.transAxes, va="top", size="small")
    axes.set_xlabel("Velocity about the line's centre (km/s)")
