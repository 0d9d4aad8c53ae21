"""From sums over pixels to Jy km/s and to HI mass."""

import math
import re
from dataclasses import dataclass

import astropy.units as u
import numpy as np

from linenest.constants import C_KMS, HI_REST_HZ
from linenest.cube.spectrum.layout import unit_of
from linenest.errors import InputError
from linenest.io.cube import CubeFacts
from linenest.io.units import PER_ANGSTROM, mend_brightness
from linenest.rings.rest_frame import RestFrame, kpc_per_arcsec

HI_MSUN_PER_JY_KMS_MPC2 = 2.356e5  # optically thin; for radio velocity and luminosity distance
NHI_CM2_PER_K_KMS = 1.823e18
NHI_CM2_PER_MSUN_PC2 = 1.248e20
_LEAST_OPTICAL_HZ, _CGS_PER_JY = 1e13, 1e-23
_ANTENNA_LABEL = re.compile(r" \(T.*\)$")


@dataclass(frozen=True)
class FluxScale:
    """What a sum of intensity over pixels is multiplied by."""

    flux: float
    flux_unit: str
    hi_mass_msun: float | None


def flux_scale(
    cube: CubeFacts, distance_mpc: float | None, vsys_kms: float | None = None
) -> FluxScale:
    """Return the scale, or raise `InputError` if there is a distance but can be no HI mass.

    It holds at `vsys_kms`, or else at mid band.
    """
    frame = _rest_frame(cube, vsys_kms)
    jansky = _jansky_per_value(cube, frame.redshift)
    # An optical line has no HI mass, but a distance still gives its galaxy's size.
    if distance_mpc is None or (cube.rest_frequency_hz or 0) > _LEAST_OPTICAL_HZ:
        if cube.unit.endswith(PER_ANGSTROM) and cube.rest_frequency_hz:
            aa_per_kms = 1e13 / cube.rest_frequency_hz  # at the line, where the velocity is near 0
            return FluxScale(aa_per_kms, cube.unit.replace(" Angstrom", ""), None)
        if jansky is not None and (cube.rest_frequency_hz or 0) > _LEAST_OPTICAL_HZ:
            hz_per_kms = (cube.rest_frequency_hz or 0) / C_KMS
            return FluxScale(jansky * _CGS_PER_JY * hz_per_kms, "erg/(s cm2)", None)
        if jansky is None:
            return FluxScale(1.0, _summed_unit(cube), None)
        return FluxScale(jansky, "Jy km s-1", None)
    if jansky is None:
        raise InputError(
            f"--distance needs a flux in Jy, but {_why_no_jansky(cube)}. Mend that, or leave out "
            "--distance."
        )
    if cube.rest_frequency_hz and not _is_hi(cube):
        raise InputError(
            f"--distance gives an HI mass, but the rest frequency is "
            f"{cube.rest_frequency_hz / 1e6:.3f} MHz, not HI's {HI_REST_HZ / 1e6:.3f}. Leave out "
            "--distance, or correct --rest-frequency."
        )
    radio_per_kms = frame.stretch / (1 + frame.redshift)
    mass_msun = HI_MSUN_PER_JY_KMS_MPC2 * distance_mpc**2 * jansky * radio_per_kms
    return FluxScale(jansky, "Jy km s-1", mass_msun)


def hi_msun_pc2(
    cube: CubeFacts, distance_mpc: float | None, vsys_kms: float | None
) -> float | None:
    """Return the HI surface density of a unit of intensity; None if it cannot be known.

    The line is HI if its rest frequency says so or, where there is none, if a distance is given.
    """
    if not (_is_hi(cube) if cube.rest_frequency_hz else distance_mpc):
        return None
    frame, unit = (
        _rest_frame(cube, vsys_kms),
        u.Unit(mend_brightness(cube.unit), parse_strict="silent"),
    )
    if unit.is_equivalent(u.K):
        column_cm2 = NHI_CM2_PER_K_KMS * unit.to(u.K) * (1 + frame.redshift) * frame.stretch
        return float(column_cm2 / NHI_CM2_PER_MSUN_PC2)
    if _why_no_jansky(cube) or cube.pixel_arcsec is None:
        return None
    pixel_pc = 1e3 * kpc_per_arcsec(1.0, frame.redshift) * cube.pixel_arcsec
    return (flux_scale(cube, 1.0, vsys_kms).hi_mass_msun or 0.0) / pixel_pc**2


def _is_hi(cube: CubeFacts) -> bool:
    return math.isclose(cube.rest_frequency_hz or 0.0, HI_REST_HZ, rel_tol=1e-3)


def flux_notes(cube: CubeFacts) -> list[str]:
    """Say why the totals are not in Jy km/s, if they are not."""
    cause = _why_no_jansky(cube)
    return (
        [f"Totals are sums over pixels, not fluxes in Jy km/s: {cause}."]
        if cause and not cube.unit.endswith(PER_ANGSTROM)
        else []
    )


def _summed_unit(cube: CubeFacts) -> str:
    unit = _ANTENNA_LABEL.sub("", mend_brightness(cube.unit))
    return f"pix {unit_of('intensity', unit)}"


def _why_no_jansky(cube: CubeFacts) -> str:
    text = mend_brightness(cube.unit)
    unit = u.Unit(text, parse_strict="silent")
    if unit.is_equivalent(u.Jy / u.pix):
        return ""
    if _ANTENNA_LABEL.search(text):
        return f"{text} is an antenna temperature (divide by the main-beam efficiency to get K)"
    if not unit.is_equivalent((u.Jy / u.beam, u.Jy / u.sr, u.K)):
        stated = repr(text) if text else "missing"
        return f"BUNIT is {stated}, and not a brightness such as Jy/beam, Jy/pixel or K"
    if cube.pixel_arcsec is None:
        return "the header gives no pixel size"
    if cube.beam is None and not unit.is_equivalent(u.Jy / u.sr):
        return "the header gives no beam (add --beam)"
    if unit.is_equivalent(u.K) and not cube.rest_frequency_hz:
        return "the header gives no rest frequency (add --rest-frequency)"
    return ""


def _jansky_per_value(cube: CubeFacts, redshift: float) -> float | None:
    """Return the flux density of one pixel whose value is 1; None if it cannot be known."""
    if _why_no_jansky(cube):
        return None
    unit = u.Unit(mend_brightness(cube.unit))
    if unit.is_equivalent(u.Jy / u.pix):
        return float(unit.to(u.Jy / u.pix))
    if cube.pixels_per_beam and unit.is_equivalent(u.Jy / u.beam):
        return float(unit.to(u.Jy / u.beam)) / cube.pixels_per_beam
    pixel = (cube.pixel_arcsec * u.arcsec) ** 2
    if not cube.rest_frequency_hz or unit.is_equivalent(u.Jy / u.sr):
        return float((unit * pixel).to_value(u.Jy))
    frequency = cube.rest_frequency_hz / (1 + redshift) * u.Hz
    return float(unit.to(u.Jy, equivalencies=u.brightness_temperature(frequency, pixel)))


def _rest_frame(cube: CubeFacts, vsys_kms: float | None) -> RestFrame:
    velocity_kms = float(np.median(cube.velocity_kms)) if vsys_kms is None else vsys_kms
    return RestFrame.at(velocity_kms, cube.convention)
