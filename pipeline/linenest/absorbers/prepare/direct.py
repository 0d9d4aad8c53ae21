"""Measurements on the pixels, with no model of the line: its equivalent width and apparent column.

The apparent optical depth is -ln(flux / continuum) (Savage & Sembach 1991).
"""

from __future__ import annotations

import math

import numpy as np

from linenest.absorbers.options import Pair
from linenest.absorbers.prepare.region import Region
from linenest.absorbers.prepare.system import System
from linenest.arrays import Floats
from linenest.atomic.lines import Transition
from linenest.constants import C_KMS


def absorbed_range_kms(line: Transition, components: Floats, fwhm_kms: float) -> Pair:
    """Return the velocities that hold nearly all of a line. Rows are log N, velocity and b."""
    logn, velocity_kms, b_kms = components.T
    area_kms = 10.0**logn * line.area_kms_cm2
    core_kms = b_kms * np.sqrt(4.5 + np.log1p(area_kms / b_kms))
    wings_kms = 3.0 * np.sqrt(area_kms * line.damping_kms)
    reach_kms = np.hypot(np.maximum(core_kms, wings_kms), 1.2 * fwhm_kms)
    return float(np.min(velocity_kms - reach_kms)), float(np.max(velocity_kms + reach_kms))


def measure_directly(
    system: System, line: Transition, continuum: Floats, range_kms: Pair
) -> dict[str, float]:
    """Return a line's columns of /lines, from the system's pixels over their `continuum`.

    Arms that cover the range are averaged. Whatever else absorbs in it is counted too.
    """
    found = [
        sums
        for region, level in zip(
            system.regions, np.split(continuum, system.starts[1:-1]), strict=True
        )
        if (
            sums := _sums(
                region, system.velocity_kms(line, region.pixels["wave"]), level, range_kms
            )
        )
    ]
    if not found:
        return {}
    covered_kms, is_black, *rows = np.transpose(found)
    is_whole = covered_kms > 0.9 * covered_kms.max()
    weight = is_whole / rows[1] ** 2
    weight /= weight.sum()
    width_kms, depth_kms = weight @ rows[0], weight @ rows[2]
    width_error, depth_error = (math.sqrt(weight**2 @ errors**2) for errors in rows[1::2])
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
        "aod_is_limit": bool(is_black @ is_whole),
        "vmin_kms": range_kms[0],
        "vmax_kms": range_kms[1],
    }
    if depth_kms > 0.0:
        row["logn_aod"] = math.log10(depth_kms / area_kms_cm2)
        row["logn_aod_err"] = depth_error / (depth_kms * math.log(10.0))
    return row


def _sums(region: Region, velocity_kms: Floats, level: Floats, range_kms: Pair) -> list[float]:
    """Return the velocities covered, whether a pixel is black, and two integrals with errors.

    Those are of the depth and of the apparent optical depth. Missing pixels are bridged.
    """
    first, last = np.searchsorted(velocity_kms, range_kms)
    if last - first < 2:
        return []
    part, noise = slice(first, last), region.noise
    step_kms = np.gradient(velocity_kms[part])
    error = region.pixels["error"] / level
    wide = error * noise.line_scale((last - first) / math.sqrt(12.0))
    flux, single = region.pixels["flux"][part] / level[part], error[part] * noise.pixel_scale
    floored = np.maximum(flux, np.minimum(single, 0.5))
    # Noise raises the mean of -ln(flux), by half of its relative variance.
    depth = -np.log(floored) - 0.5 * np.minimum(single / floored, 0.5) ** 2

    # The continuum's error is what the pixels outside the range leave of it.
    modes = region.continuum.modes / level
    seen = modes * (np.clip(region.pixels["flux"] / level, 0.0, 1.0) / wide)
    seen[:, part] = 0.0
    shifts = (modes[:, part] * step_kms) @ np.array([flux, np.ones_like(flux)]).T
    of_continuum = np.sum(
        shifts * np.linalg.solve(seen @ seen.T + np.eye(len(seen)), shifts), axis=0
    )
    spread = wide[part] * step_kms
    return [
        step_kms.sum(),
        float(np.any(flux < floored)),
        (1.0 - flux) @ step_kms,
        math.sqrt(spread @ spread + of_continuum[0]),
        depth @ step_kms,
        math.sqrt(np.sum((spread / floored) ** 2) + of_continuum[1]),
    ]
