"""Measurements on the pixels, with no model of the line: its equivalent width and apparent column.

The apparent optical depth is -ln(flux / continuum) (Savage & Sembach 1991).
"""

from __future__ import annotations

import itertools
import math
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from linenest.absorbers.options import Pair
from linenest.absorbers.prepare.region import Region
from linenest.absorbers.prepare.system import System
from linenest.arrays import Floats
from linenest.atomic.lines import Transition
from linenest.constants import C_KMS


def absorbed_range_kms(line: Transition, components: Floats, fwhm_kms: float) -> Pair:
    """Return the velocities that hold nearly all of a line. Rows are log N, velocity and b."""
    blue_kms, red_kms = math.inf, -math.inf
    for logn, velocity_kms, b_kms in components.tolist():
        area_kms = 10.0**logn * line.area_kms_cm2
        core_kms = b_kms * math.sqrt(4.5 + math.log1p(area_kms / b_kms))
        wings_kms = 3.0 * math.sqrt(area_kms * line.damping_kms)
        reach_kms = math.hypot(max(core_kms, wings_kms), 1.2 * fwhm_kms)
        blue_kms = min(blue_kms, velocity_kms - reach_kms)
        red_kms = max(red_kms, velocity_kms + reach_kms)
    return blue_kms, red_kms


def measure_directly(
    system: System, line: Transition, continuum: Floats, range_kms: Pair
) -> dict[str, float]:
    """Return a line's columns of /lines, from the system's pixels over their `continuum`.

    Arms that cover the range are averaged. Whatever else absorbs in it is counted too.
    """
    velocity_kms = system.velocity_kms(line, system.pixels["wave"])
    parts = itertools.starmap(slice, itertools.pairwise(system.starts))
    found = [
        sums
        for region, part in zip(system.regions, parts, strict=True)
        if (sums := _sums(region, velocity_kms[part], continuum[part], range_kms))
    ]
    if not found:
        return {}
    most_kms = max(sums.covered_kms for sums in found)
    found = [sums for sums in found if sums.covered_kms > 0.9 * most_kms]
    total = sum(sums.width_error**-2 for sums in found)
    shares = [(sums.width_error**-2 / total, sums) for sums in found]
    width_kms, width_error = sum(share * it.width_kms for share, it in shares), total**-0.5
    depth_kms = sum(share * it.depth_kms for share, it in shares)
    depth_error = math.hypot(*(share * it.depth_error for share, it in shares))
    # Lines of one ion that no spectrum resolves, as those of C II* 1335, absorb together.
    area_kms_cm2 = sum(
        choice.line.area_kms_cm2
        for choice in system.choices
        if choice.line.ion == line.ion
        and abs(choice.line.wavelength_aa / line.wavelength_aa - 1.0) * C_KMS < 15.0
    )
    row = {
        "ew_direct": width_kms * line.wavelength_aa / C_KMS,
        "ew_direct_err": width_error * line.wavelength_aa / C_KMS,
        "aod_is_limit": any(sums.is_black for sums in found),
        "vmin_kms": range_kms[0],
        "vmax_kms": range_kms[1],
    }
    if depth_kms > 0.0:
        row["logn_aod"] = math.log10(depth_kms / area_kms_cm2)
        row["logn_aod_err"] = depth_error / (depth_kms * math.log(10.0))
    return row


class _Sums(NamedTuple):
    """Integrals over one region, in km/s: of the depth and of the apparent optical depth."""

    covered_kms: float
    is_black: bool  # in some pixel
    width_kms: float
    width_error: float
    depth_kms: float
    depth_error: float


def _sums(region: Region, velocity_kms: Floats, level: Floats, range_kms: Pair) -> _Sums | None:
    """Missing pixels are bridged."""
    first, last = velocity_kms.searchsorted(range_kms).tolist()
    if last - first < 2:
        return None
    part, noise = slice(first, last), region.noise
    gaps_kms = velocity_kms[first + 1 : last] - velocity_kms[first : last - 1]
    gaps_kms = np.concatenate([gaps_kms[:1], gaps_kms, gaps_kms[-1:]])
    step_kms = 0.5 * (gaps_kms[1:] + gaps_kms[:-1])
    passed, error = region.pixels["flux"] / level, region.pixels["error"] / level
    wide = error * noise.line_scale((last - first) / math.sqrt(12.0))
    flux, single = passed[part], error[part] * noise.pixel_scale
    floored = np.maximum(flux, np.minimum(single, 0.5))
    # Noise raises the mean of -ln(flux), by half of its relative variance.
    depth = -np.log(floored) - 0.5 * np.minimum(single / floored, 0.5) ** 2

    # The continuum's error is what the pixels outside the range leave of it.
    modes = region.continuum.modes / level
    seen = modes * (np.minimum(np.maximum(passed, 0.0), 1.0) / wide)
    seen[:, part] = 0.0
    shifts, normal = np.array([flux * step_kms, step_kms]) @ modes[:, part].T, seen @ seen.T
    normal.flat[:: len(normal) + 1] += 1.0
    solved = lapack.dposv(normal, shifts.T)[1].T if len(normal) else shifts
    of_width, of_depth = np.vecdot(solved, shifts).tolist()
    spread, covered_kms = wide[part] * step_kms, float(step_kms.sum())
    relative = spread / floored
    return _Sums(
        covered_kms,
        bool(np.count_nonzero(flux < floored)),
        covered_kms - flux @ step_kms,
        math.sqrt(spread @ spread + of_width),
        depth @ step_kms,
        math.sqrt(relative @ relative + of_depth),
    )
