"""The few lines that a cube run ends with."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from linenest.arrays import Bools, Reals
from linenest.cube.noise.blanks import between_windows
from linenest.cube.noise.level import correlation_factor
from linenest.cube.noise.model import LITTLE_WEIGHT, SpectralNoise
from linenest.cube.options import CubeOptions
from linenest.cube.result.header import CubeHeader
from linenest.cube.spectrum.records import Flag
from linenest.io.units import unit_text
from linenest.lines import MULTIPLETS
from linenest.notices import labelled
from linenest.rings.results import DiscResult
from linenest.samplers.protocol import Failure

_NOT_FITTED = {
    Flag.OUTSIDE_MASK: "outside the mask",
    Flag.BLANK: "blank",
    Flag.CONSTANT: "constant",
}
_WORTH_A_LOOK = {
    Flag.AT_MAX_COMPONENTS: "at --max-components",
    Flag.AT_EDGE: "at the edge of the band or a prior",
    Flag.NARROW: "narrower than a channel",
    Flag.POORLY_SAMPLED: "poorly sampled",
    Flag.ABSORPTION: "with absorption, which is left out",
    Flag.MISFIT: "where the fit leaves more than the noise",
    Flag.INFINITE: "with infinite values",
}
_MOST_RANGES = 6
_CHANCE_DIPS = 0.005
_FAILURES = {
    Failure.HUNG: "the sampler hung",
    Failure.RAISED: "the sampler raised an error",
    Failure.STOPPED: "the sampler's process stopped",
}


def summarise(result: DiscResult[CubeOptions], header: CubeHeader) -> str:
    """Return a heading and labelled lines."""
    n_gauss, flags, failure = (result[f"maps/{name}"] for name in ("n_gauss", "flags", "failure"))

    def flagged(labels: dict[Flag, str]) -> str:
        counts = {bit: np.count_nonzero(flags & int(bit)) for bit in labels}
        if counts.get(Flag.ABSORPTION, np.inf) < _CHANCE_DIPS * np.count_nonzero(n_gauss >= 0):
            labels = labels | {Flag.ABSORPTION: "with a dip left out (noise can give as many)"}
        return _counts({labels[bit]: count for bit, count in counts.items()})

    n_with = {n: np.count_nonzero(n_gauss == n) for n in range(result.options.max_components + 1)}
    lines = {
        "Velocity": _velocity(header),
        "Lines": _wrapped(_lines(result.options)),
        "Noise": _noise(header, result["maps/noise"]),
        "Channels": _wrapped(_weak_channels(header.noise, result.options.line_model.windows_kms)),
        "Baseline": _wrapped(_baseline(header, np.count_nonzero(flags & int(Flag.OWN_BASELINE)))),
        "Components": _counts({f"with {n or 'none'}": count for n, count in n_with.items()}),
        "Spatial": _wrapped(_spatial(result, n_gauss)),
        "Not fitted": flagged(_NOT_FITTED),
        "Failed": _counts(
            {f"as {text}": np.count_nonzero(failure == code) for code, text in _FAILURES.items()}
        ),
        "Flagged": _wrapped(flagged(_WORTH_A_LOOK)),
        **_kinematics(result),
        "Galaxy": _galaxy(result, header),
        **_totals(result),
        "Cold, warm": _classes(result),
        "Result": str(result.stored.path or ""),
    }
    ny, nx = n_gauss.shape
    heading = f"{result.name}: {nx} x {ny} pixels, {len(header.velocity_kms)} channels"
    return labelled(heading, lines)


def _counts(counts: dict[str, int | np.integer]) -> str:
    return ", ".join(f"{count:,} {text}" for text, count in counts.items() if count)


def _spatial(result: DiscResult[CubeOptions], n_gauss: np.ndarray) -> str:
    with result.stored.open() as file:
        if "independent" not in file:
            return ""
        is_joint, n_alone = file["maps/joint"][()] > 0, file["independent/n_gauss"][()]
        n_structures = len(file["structures"])
    has_line = n_gauss > 0
    n_new = np.count_nonzero(has_line & (n_alone == 0))
    return (
        f"{np.count_nonzero(is_joint & has_line):,} of {np.count_nonzero(has_line):,} pixels with "
        f"lines are fitted with their neighbours, and {n_new:,} "
        f"of those show none alone; {n_structures:,} structure{'s' * (n_structures != 1)}"
    )


def _velocity(header: CubeHeader) -> str:
    return (
        f"{header.velocity_kms.min():.1f} to {header.velocity_kms.max():.1f} km/s, "
        f"{header.convention} convention, frame {header.frame or 'not stated'}"
    )


def _lines(options: CubeOptions) -> str:
    """Say what a multiplet's velocities, dispersions and intensities mean."""
    table = options.line_table
    if table is None:
        return ""
    parts = [MULTIPLETS.get(options.line) or Path(options.line).name]
    if options.z is not None:
        parts.append(f"velocities are about z = {options.z:g}")
    if options.instrument_kms:
        parts.append("dispersions are intrinsic")
    elif table.is_optical:
        parts.append("dispersions include the instrument's (give --fwhm or --resolving-power)")
    if per_kms := options.line_model.flux_per_kms():
        parts.append("for fluxes, multiply intensities by {:.6g} {} per km/s".format(*per_kms))
    return "; ".join(parts)


def _noise(header: CubeHeader, rms: Reals) -> str:
    rms = rms[np.isfinite(rms)]
    level = f"median rms {np.median(rms):.3g} {header.unit}".strip() + "; " if rms.size else ""
    return (
        f"{level}{correlation_factor(header.rho):.2f} channels and "
        f"{header.pixels_per_independent_beam:.1f} pixels per independent value"
    )


def _weak_channels(noise: SpectralNoise, windows_kms: Sequence[tuple[float, float]]) -> str:
    """Name the channels that count for little or nothing."""
    is_out, is_noisy = np.isinf(noise.channel), np.isfinite(noise.channel)
    is_noisy &= noise.channel >= LITTLE_WEIGHT
    is_out &= ~between_windows(noise.velocity_kms, windows_kms)
    parts = [f"left out: {_ranges(is_out, noise.velocity_kms)}"] if is_out.any() else []
    if is_noisy.any():
        factor = f"up to {noise.channel[is_noisy].max():.1f} times the usual noise"
        parts.append(f"{factor}, and weighted down: {_ranges(is_noisy, noise.velocity_kms)}")
    return "; ".join(parts)


def _ranges(chosen: Bools, velocity_kms: Reals) -> str:
    """List runs of channels, counted from 0, with their velocities."""
    edges = np.flatnonzero(np.diff(chosen, prepend=False, append=False))
    runs = []
    for first, stop in edges.reshape(-1, 2)[:_MOST_RANGES]:
        ends = sorted({first, stop - 1})
        speeds = " to ".join(f"{kms:.1f}" for kms in np.sort(velocity_kms[ends]))
        runs.append(f"{' to '.join(map(str, ends))} ({speeds} km/s)")
    n_more = len(edges) // 2 - len(runs)
    return ", ".join(runs) + (f" and {n_more} more runs (see /noise/channel)" if n_more else "")


def _baseline(header: CubeHeader, n_own: int | np.integer) -> str:
    prior = header.noise.baseline
    if prior.kind != "auto":
        each = f" in each of {len(prior.windows_kms)} windows" * bool(len(prior.windows_kms))
        free = f"order {prior.order}{each}, with a flat prior"
        return "fixed at zero" if prior.kind == "zero" else free
    centre, width, n_powers = prior.centre, prior.width, prior.order + 1
    level = f"{centre[0]:.3g} {header.unit}".strip() if centre[0] else "zero"
    parts = [f"{level}, give or take {width[0]:.2g} rms" if width[0] else f"{level}, as measured"]
    if centre[1:n_powers].any() or width[1:n_powers].any():
        parts.append("with a slope" if prior.order == 1 else f"of order {prior.order}")
    if prior.ripple_kms:
        parts.append(f"with a ripple of period {prior.ripple_kms:.4g} km/s")
    own = f"; a separate baseline in {n_own:,} of the pixels" if n_own else ""
    return ", ".join(parts) + own


def _kinematics(result: DiscResult[CubeOptions]) -> dict[str, str]:
    with result.stored.open() as file:
        rings, reference = dict(file["rings"].attrs), dict(file["maps/reference"].attrs)
        changes_kms = file["rings/residuals"][()]
    notes = [_wrapped(note) for note in rings["notes"].splitlines()]
    if reference["origin"] == "none":
        return {"Bulk": "\n".join([_wrapped(f"No bulk field. {rings['reason']}"), *notes])}
    if reference["origin"] == "given":
        how = f"nearest to {reference['name']}"
    elif rings["method"] == "3d":
        how = "by a thick disc fitted to the cube"
    else:
        ending = "converged" if rings["settled"] else "NOT converged"
        how = (
            f"{ending} after {len(changes_kms)} ring fits (last change {changes_kms[-1]:.2f} km/s)"
        )
    totals = dict(result.read_table("totals").iterrows("name", "n_pixels"))
    foregrounds = " and ".join(
        f"{low:.0f} to {high:.0f}" for low, high in reference["foreground_ranges_kms"]
    )
    return {
        "Bulk": f"in {totals['bulk']:,} of {totals['model']:,} pixels with lines; {how}",
        "Rings": _wrapped(f"No ring fit. {rings['reason']}")
        if rings["reason"]
        else "\n".join([result.rings.summary(), *notes]),
        "Foreground": foregrounds
        and _wrapped(f"gas at {foregrounds} km/s runs past the field's edge, and is set aside"),
    }


def _galaxy(result: DiscResult[CubeOptions], header: CubeHeader) -> str:
    table = result.read_table("galaxy")
    parts = [
        f"{name.removesuffix('_arcsec')} {table[name][0]:.4g} +- {table[f'{name}_err'][0]:.2g} "
        + unit_text(table[name].unit)
        for name in ("w50", "w20", "vflat", "hi_radius_arcsec", "dynamical_mass")
        if np.isfinite(table[name][0])
    ]
    if not parts:
        return ""
    parts.append(f"quality {table['quality'][0]}")
    lines = [",\n".join(", ".join(parts[first : first + 3]) for first in range(0, len(parts), 3))]
    with result.stored.open() as file:
        if file["profile"].attrs["origin"] == "components":
            lines.append("The cube was not found, so the widths are those of the components alone.")
    if np.isfinite(table["vflat"][0]) and not result.options.distance:
        also = "" if header.rest_frequency_hz else ", and takes the line for HI"
        lines.append(f"--distance adds masses and radii in kpc{also}.")
    return "\n".join(lines)


def _wrapped(text: str) -> str:
    return textwrap.fill(text, 86, break_on_hyphens=False)


def _totals(result: DiscResult[CubeOptions]) -> dict[str, str]:
    table = result.read_table("totals")
    table = table[table["name"] != "single"]
    lines = {}
    for label, column in (("Flux", "flux"), ("HI mass", "hi_mass")):
        if column in table.colnames:
            rows = table.iterrows("name", column, f"{column}_err")
            parts = [
                f"{name} {value:.4g} +- {error:.3g}"
                for name, value, error in rows
                if np.isfinite(value)
            ]
            by_three = (", ".join(parts[first : first + 3]) for first in range(0, len(parts), 3))
            lines[label] = ",\n".join(by_three) + f" ({unit_text(table[column].unit)})"
    return lines


def _classes(result: DiscResult[CubeOptions]) -> str:
    options, cold_below_kms = result.options, result.options.cold_below
    with result.stored.open() as file:
        by_model = file["components/class"].attrs["by_model"]
    among = "components that differ by more than beam and errors" if by_model else "two or more"
    if options.warm:
        cold = f"under {cold_below_kms:g} km/s" if cold_below_kms else f"the narrowest of {among}"
        return f"{cold}; dispersion from {options.warm[0]:g} to {options.warm[1]:g} km/s"
    if cold_below_kms is None:
        return _wrapped(f"the narrowest and widest of {among}; not thermal phases")
    return f"dispersion under and over {cold_below_kms:g} km/s"
