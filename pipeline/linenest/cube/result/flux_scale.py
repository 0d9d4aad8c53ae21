"""From sums over pixels to Jy km/s and to HI mass."""

import math
from dataclasses import dataclass

import astropy.units as u
import numpy as np

from linenest.constants import C_KMS, HI_REST_HZ
from linenest.cube.spectrum.layout import unit_of
from linenest.errors import InputError
from linenest.io.cube import CubeFacts

HI_MSUN_PER_JY_KMS_MPC2 = 2.356e5  # optically thin; for radio velocity and luminosity distance


@dataclass(frozen=True)
class FluxScale:
    """What a sum of intensity over pixels is multiplied by."""

    flux: float
    flux_unit: str
    hi_mass_msun: float | None


def flux_scale(cube: CubeFacts, distance_mpc: float | None) -> FluxScale:
    """Return the scale, or raise `InputError` if there is a distance but can be no HI mass."""
    jansky = _jansky_per_value(cube)
    if distance_mpc is None:
        if jansky is None:
            return FluxScale(1.0, f"pix {unit_of('intensity', cube.unit)}", None)
        return FluxScale(jansky, "Jy km s-1", None)
    if jansky is None:
        raise InputError(
            f"--distance needs a flux in Jy, which a cube in '{cube.unit}' gives only with a beam, "
            "a pixel size and, for K, a rest frequency. Add --beam or --rest-frequency, or leave "
            "out --distance."
        )
    if cube.rest_frequency_hz and not math.isclose(
        cube.rest_frequency_hz, HI_REST_HZ, rel_tol=1e-3
    ):
        raise InputError(
            f"--distance gives an HI mass, but the rest frequency is "
            f"{cube.rest_frequency_hz / 1e6:.3f} MHz, not HI's {HI_REST_HZ / 1e6:.3f}. Leave out "
            "--distance, or correct --rest-frequency."
        )
    radio_per_kms = _doppler(cube)[1]
    mass_msun = HI_MSUN_PER_JY_KMS_MPC2 * distance_mpc**2 * jansky * radio_per_kms
    return FluxScale(jansky, "Jy km s-1", mass_msun)


def _jansky_per_value(cube: CubeFacts) -> float | None:
    """Return the flux density of one pixel whose value is 1; None if it cannot be known."""
    unit = u.Unit(cube.unit, parse_strict="silent")
    if unit.is_equivalent(u.Jy / u.pix):
        return float(unit.to(u.Jy / u.pix))
    if cube.beam is None or cube.pixel_arcsec is None:
        return None
    if unit.is_equivalent(u.Jy / u.beam):
        return float(unit.to(u.Jy / u.beam)) * cube.pixel_arcsec**2 / cube.beam.area_arcsec2
    if unit.is_equivalent(u.K) and cube.rest_frequency_hz:
        frequency = cube.rest_frequency_hz * _doppler(cube)[0] * u.Hz
        pixel = (cube.pixel_arcsec * u.arcsec) ** 2
        return float(unit.to(u.Jy, equivalencies=u.brightness_temperature(frequency, pixel)))
    return None


def _doppler(cube: CubeFacts) -> tuple[float, float]:
    """Return, at mid band, frequency over rest frequency and radio km/s per km/s of the axis."""
    beta = float(np.median(cube.velocity_kms)) / C_KMS
    if cube.convention == "radio":
        return 1 - beta, 1.0
    if cube.convention == "optical":
        return 1 / (1 + beta), 1 / (1 + beta) ** 2
    ratio = math.sqrt((1 - beta) / (1 + beta))
    return ratio, ratio / (1 - beta**2)
