"""Rough column densities from the apparent optical depth, to start a fit of several ions."""

import math

import numpy as np

from linenest.absorbers.options import Pair
from linenest.absorbers.prepare.system import System
from linenest.arrays import Floats
from linenest.constants import C_KMS

_SATURATED_FLUX = 0.25  # under it, the apparent depth is only a lower limit


def apparent_columns(system: System, range_kms: Pair) -> tuple[Floats, Floats, Floats]:
    """Return each ion's column in cm^-2, its S/N and the S/N that its unsaturated lines give."""
    pixels = system.pixels
    error = pixels["error"] * system.by_region([region.error_scale for region in system.regions])
    flux = np.maximum(pixels["flux"], np.minimum(np.maximum(error, 0.02), 1.0)).astype(float)
    step_kms = C_KMS * np.log(pixels["wave_high"] / pixels["wave_low"])
    depth_kms, variance = -np.log(flux) * step_kms, (error / flux * step_kms) ** 2
    found = []
    for ion in system.ions:
        rows = [(0.0, math.inf, False)]
        for line in system.used_of(ion):
            for arm in np.unique(pixels["arm"][near := system.near(line, range_kms)]):
                in_arm = near & (pixels["arm"] == arm)
                sums = np.array([depth_kms[in_arm].sum(), math.sqrt(variance[in_arm].sum())])
                rows.append((*sums / line.area_kms_cm2, flux[in_arm].min() > _SATURATED_FLUX))
        column, spread, is_thin = np.array(rows).T
        snr = np.maximum(column, 0.0) / spread
        weight = np.where(is_thin, 1.0, 1e-3) / (spread**2 + (0.2 * column) ** 2) + 1e-99
        mean = max(float(weight @ column / weight.sum()), min(float(spread.min()), 1e16))
        found.append((mean, np.linalg.norm(snr), np.linalg.norm(snr * np.where(is_thin, 1, 0.1))))
    columns, snrs, thin_snrs = np.array(found).T
    return columns, snrs, thin_snrs
