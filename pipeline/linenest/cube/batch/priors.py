"""What a list of cubes says of each galaxy's geometry, as priors for its fit."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping

import astropy.units as u
import numpy as np
from astropy.coordinates import Angle, SkyCoord

from linenest.errors import InputError
from linenest.io.cube import CubeFacts
from linenest.io.fits.sky import sky_offset_matrix
from linenest.io.tables.text_table import cell_number, number_or_none
from linenest.rings.options import Prior

_ALIASES = {
    "ra": ("ra_deg", "raj2000", "ra_j2000"),
    "dec": ("dec_deg", "dej2000", "decj2000", "dec_j2000"),
    "vsys": ("v_sys", "vsys_kms"),
    "pa": ("pa_deg", "posang", "position_angle"),
    "inc": ("inc_deg", "incl", "inclination"),
}
COLUMNS = _ALIASES | {f"{name}_err": (f"err_{name}", f"e_{name}") for name in _ALIASES}
ANGLE_SIGMA_DEG, VSYS_SIGMA_CHANNELS = 10.0, 2.0
_UNIT_IN_TITLE = re.compile(r"[(\[]([^()\[\]]+)[)\]]\s*$")


def unit_in(title: str) -> str:
    """Return the unit that a column's title gives in brackets, or nothing."""
    return found[1].strip() if (found := _UNIT_IN_TITLE.search(title)) else ""


def listed_priors(
    cells: Mapping[str, tuple[str, str]], cube: CubeFacts, shape: tuple[int, ...]
) -> dict[str, Prior]:
    """Return the priors of one row, whose cells are given with their columns' units."""
    given = {name: _value(name, *cells.get(name, ("", ""))) for name in COLUMNS}
    priors = _centre(given, cube, shape)
    if not math.isnan(inc := given["inc"]):
        if not 0 <= inc <= 90:
            raise InputError(f"inc is {inc:g}. Give degrees from 0 to 90, or leave the cell empty.")
        given["inc"] = min(max(inc, 1.0), 89.0)
    usual = {"vsys": VSYS_SIGMA_CHANNELS * cube.channel_kms} | dict.fromkeys(
        ("pa", "inc"), ANGLE_SIGMA_DEG
    )
    for name, sigma in usual.items():
        if not math.isnan(given[name]):
            priors[name] = _prior(given[name], np.nan_to_num(given[f"{name}_err"], nan=sigma))
    return priors


def _prior(value: float, sigma: float) -> Prior:
    return (
        Prior(mean=float(value), sigma=float(sigma)) if sigma else Prior(float(value), float(value))
    )


def _value(name: str, text: str, unit: str) -> float:
    """Return a cell in degrees or km/s; NaN if it is empty."""
    wanted = u.km / u.s if name.startswith("vsys") else u.deg
    try:
        if name in ("ra", "dec") and number_or_none(text) is None:
            return float(Angle(text, u.hourangle if name == "ra" else u.deg).deg)
        value = cell_number(text, name)
        plain = {"degrees": "deg", "h": "hourangle", "hours": "hourangle", "j2000": "deg"}
        value *= u.Unit(plain.get(unit.lower(), unit.lower()) or wanted).to(wanted)
    except ValueError as error:
        cell = f"{text} {unit}".strip()
        raise InputError(f"{name} is '{cell}'. Give a number in {wanted}.") from error
    if math.isinf(value) or (name.endswith("_err") and value < 0):
        raise InputError(f"{name} is {text}. Give a finite number, and no error below 0.")
    return float(value)


def _centre(given: dict[str, float], cube: CubeFacts, shape: tuple[int, ...]) -> dict[str, Prior]:
    ra, dec = given["ra"], given["dec"]
    if math.isnan(ra) and math.isnan(dec):
        return {}
    if math.isnan(ra) or not abs(dec) <= 90:
        raise InputError(f"ra and dec are {ra:g} and {dec:g}. Give both in degrees, or neither.")
    if (wcs := cube.wcs) is None:
        raise InputError("The list gives ra and dec, but the cube has no sky coordinates.")
    pixel = np.array(wcs.world_to_pixel(SkyCoord(ra, dec, unit="deg")), float)
    if not np.all(np.abs(pixel / shape[::-1] - 0.5) < 1):
        raise InputError(f"ra {ra:g} and dec {dec:g} are far outside the cube. Give ICRS degrees.")
    beam_arcsec = cube.beam.major_arcsec if cube.beam else cube.pixel_arcsec
    errors_arcsec = np.nan_to_num(
        [3600 * given["ra_err"], 3600 * given["dec_err"]], nan=beam_arcsec or 1.0
    )
    to_pixels = np.linalg.inv(sky_offset_matrix(wcs, *pixel))
    sigmas = np.round(np.linalg.norm(to_pixels * errors_arcsec, axis=1), 3)
    if sigmas.max() > max(shape):
        raise InputError(
            "ra_err or dec_err is larger than the cube. They are in degrees, unless a column's "
            "title has a unit, as in 'ra_err (arcsec)'."
        )
    return dict(zip(("x0", "y0"), map(_prior, pixel, sigmas), strict=True))
