"""A ring fit as 3D-Barolo takes it: its own table of rings, and a parameter file that reads it.

3D-Barolo reads only part of a header's WCS, so velocities and angles are converted to what it
will make of the cube.
"""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path

import astropy.units as u
import numpy as np
import scipy

from linenest.arrays import Floats
from linenest.constants import C_KMS
from linenest.io.cube import Cube
from linenest.io.fits.axes import axis_type, find_axes
from linenest.io.fits.spectral_axis import convert_convention
from linenest.io.units import mend_unit
from linenest.rings.rest_frame import RestFrame, kpc_per_arcsec, stretched
from linenest.rings.results import RingFit

NAMES = RINGS_NAME, PARAMETERS_NAME = "barolo_rings.txt", "barolo.par"
_DEFAULT_DISPERSION_KMS = 8.0  # 3D-Barolo's


@dataclass(frozen=True)
class _Velocities:
    """3D-Barolo's velocity axis, near the galaxy."""

    vsys_kms: float
    stretch: float = 1.0  # its km/s for each of the fit's
    settings: dict[str, str] = field(default_factory=dict)


def write_barolo(
    rings: RingFit,
    convention: str,
    distance_mpc: float | None,
    path: str,
    cube: Cube | None,
    folder: Path,
) -> None:
    """Write both files. 3D-Barolo stops reading a row at a NaN, so there are none."""
    table = rings.table[np.isfinite(rings.table["vrot"])]
    frame = RestFrame.at(rings.vsys, convention)
    if np.isfinite(rings.redshift):
        table = stretched(table, 1 / frame.stretch)
    axis = _velocities(rings.vsys, cube) if cube else _Velocities(rings.vsys)
    dispersion_kms = np.full(len(table), _DEFAULT_DISPERSION_KMS)
    for name in ("dispersion", "dispersion_corrected") if "dispersion" in table.colnames else ():
        dispersion_kms = np.where(
            np.isfinite(table[name]), axis.stretch * table[name], dispersion_kms
        )
    pa_deg, handedness = _position_angles(rings, np.asarray(table["pa"]), cube)
    # Its azimuth turns from the receding side towards PA - 90, and ours towards PA + 90.
    radial_kms = -handedness * axis.stretch * table["vexp"] if "vexp" in table.colnames else 0.0
    scale_kpc = (
        kpc_per_arcsec(distance_mpc, np.fmax(rings.redshift, frame.redshift))
        if distance_mpc
        else 0.0
    )
    # Each heading, with the keyword that reads the column and its values.
    columns = {
        "RAD(Kpc)": ("", scale_kpc * table["radius_arcsec"]),
        "RAD(arcs)": ("RADII", table["radius_arcsec"]),
        "VROT(km/s)": ("VROT", axis.stretch * table["vrot"]),
        "DISP(km/s)": ("VDISP", dispersion_kms),
        "INC(deg)": ("INC", table["inc"]),
        "P.A.(deg)": ("PA", np.unwrap(pa_deg, period=360)),
        "Z0(pc)": ("", 0.0),
        "Z0(arcs)": ("", 0.0),
        "SIG(E20)": ("", 1.0),
        "XPOS(pix)": ("XPOS", rings.x0),
        "YPOS(pix)": ("YPOS", rings.y0),
        "VSYS(km/s)": ("VSYS", axis.vsys_kms),
        "VRAD(km/s)": ("VRAD", radial_kms),
    }
    rows = np.column_stack(np.broadcast_arrays(*(values for _, values in columns.values())))
    heading = " ".join(f"{name:11}" for name in columns).rstrip()
    np.savetxt(folder / RINGS_NAME, rows, "%-11.4f", header=heading, comments="#")
    # A line break in the path would start a setting of its own.
    settings = {"FITSFILE": re.sub(r"[\0-\x1f]", "?", path), "3DFIT": "true", "FREE": "VROT VDISP"}
    settings |= axis.settings | {
        keyword: f"file({RINGS_NAME},{number})"
        for number, (keyword, _) in enumerate(columns.values(), 1)
        if keyword
    }
    text = "".join(f"{keyword:10}{value}\n" for keyword, value in settings.items())
    (folder / PARAMETERS_NAME).write_bytes(os.fsencode(text))


def _velocities(vsys_kms: float, cube: Cube) -> _Velocities:
    """Follow the galaxy's channel along the axis, which 3D-Barolo takes to be linear."""
    image, axis = cube.image, find_axes(cube.image).spectral
    assert axis is not None
    n, order = axis + 1, np.argsort(cube.velocity_kms)
    near_kms = vsys_kms + np.array([-1.0, 0.0, 1.0])
    channels = scipy.interpolate.make_interp_spline(cube.velocity_kms[order], order, k=1)(near_kms)
    channels += cube.first_channel
    start, step = image.number(f"CRVAL{n}"), image.number(f"CDELT{n}", f"CD{n}_{n}")
    kind = axis_type(image.cards, axis)[:4]
    usual = {"FREQ": "Hz", "WAVE": "m", "AWAV": "m"}.get(kind, "m/s")
    unit = u.Unit(mend_unit(image.cards.get(f"CUNIT{n}", "")) or usual, parse_strict="silent")
    if start is None or not step or not unit.is_equivalent((u.Hz, u.m, u.m / u.s)):
        return _Velocities(vsys_kms)  # an axis that it cannot read
    values = (start + step * (channels + 1 - (image.number(f"CRPIX{n}") or 0.0))) * unit
    settings, doppler = {}, []
    if unit.is_equivalent(u.Hz):
        rest_hz = image.number("FREQ0", "RESTFREQ", "RESTFRQ") or cube.rest_frequency_hz
        settings = {"VELDEF": "radio", "RESTFREQ": f"{rest_hz:.12g}"}
        doppler = u.doppler_radio(rest_hz * u.Hz)
    elif unit.is_equivalent(u.m):
        # In the axis's own unit, and in air if that is.
        rest = values[1] / (1 + convert_convention(near_kms, cube.convention, "optical")[1] / C_KMS)
        settings = {"VELDEF": "relativistic", "RESTWAVE": f"{rest.value:.10g}"}
        doppler = u.doppler_relativistic(rest)
    below, middle, above = values.to_value(u.km / u.s, doppler)
    return _Velocities(middle, abs(above - below) / 2, settings)


def _position_angles(rings: RingFit, pa_deg: Floats, cube: Cube | None) -> tuple[Floats, float]:
    """Return 3D-Barolo's position angles, and -1 if it sees the sky mirrored, or else 1.

    It takes east and north to run along the pixel axes with the signs of CDELT, turned only by a
    card CROTA that has no number.
    """
    assert rings.disc is not None
    matrix, turn_deg = rings.disc.frame.matrix, 0.0
    signs = np.where(np.diag(matrix) < 0, -1.0, 1.0)
    if cube:
        steps = [cube.image.number(f"CDELT{n}", f"CD{n}_{n}") or 1.0 for n in (1, 2)]
        signs, turn_deg = np.sign(steps), cube.image.number("CROTA") or 0.0
    to_its_sky = (signs * np.linalg.norm(matrix, axis=0))[:, None] * np.linalg.inv(matrix)
    east, north = to_its_sky @ [np.sin(np.radians(pa_deg)), np.cos(np.radians(pa_deg))]
    angles_deg = (np.degrees(np.arctan2(east, north)) - turn_deg) % 360
    return angles_deg, float(np.sign(np.linalg.det(to_its_sky)))
