"""Writing `/profile` and `/galaxy`."""

from __future__ import annotations

import math
from dataclasses import replace

import h5py
import numpy as np
from astropy.table import Table
from astropy.units import Unit

from linenest.arrays import Floats
from linenest.cube.disc.results import read_disc
from linenest.cube.galaxy.aperture import Aperture
from linenest.cube.galaxy.curves import (
    dynamical_mass,
    flat_speed,
    grade,
    hi_radius,
    with_physical_columns,
)
from linenest.cube.galaxy.profile import bridged, foreground_channels, global_profile
from linenest.cube.galaxy.widths import line_widths, sum_with_error
from linenest.cube.result.flux_scale import flux_scale, hi_msun_pc2
from linenest.cube.result.header import CubeHeader
from linenest.io.cube import Cube
from linenest.io.hdf5 import read_table, write_table
from linenest.rings.rest_frame import RestFrame, kpc_per_arcsec
from linenest.rings.results import RingFit

UNITS = {"w50": "km/s", "w20": "km/s", "hi_radius_arcsec": "arcsec", "vflat": "km/s"} | {
    "dynamical_mass": "solMass"
}
_CUT_NOTE = "The band cuts off the galaxy's line, so its fluxes and HI masses are lower limits."


def in_physical_units(
    rings: RingFit, header: CubeHeader, distance_mpc: float | None, z: float
) -> RingFit:
    """Return a fit, made in the cube's velocities, in the galaxy's frame and with all columns.

    `z` is the redshift at which the cube's velocity is zero.
    """
    rings = rings.in_rest_frame(header.convention)
    rings = replace(rings, redshift=rings.redshift + z * (1 + rings.redshift))
    scale = (
        kpc_per_arcsec(distance_mpc or math.nan, rings.redshift) if header.sky_cards else math.nan
    )
    density = hi_msun_pc2(header, distance_mpc, rings.vsys) if len(rings.table) else None
    return replace(rings, table=with_physical_columns(rings, scale, density or math.nan))


def write_galaxy(
    file: h5py.File, rings: RingFit, aperture: Aperture | None, cube: Cube | None
) -> None:
    """Measure the galaxy of a result whose classes and rings are written."""
    header = CubeHeader.read(file)
    aperture = None if aperture is None or aperture.is_empty else aperture
    span_kms = (aperture.low_kms.min(), aperture.high_kms.max()) if aperture else (np.nan, np.nan)
    vsys_kms = rings.vsys if rings.trustworthy else float(np.mean(span_kms)) if aperture else None
    profile = global_profile(file, aperture, cube, read_disc(file["rings"]), vsys_kms)
    origin = "none" if not aperture else "cube" if cube else "components"
    place = np.array([*aperture.grid.box, *span_kms] if aperture else [np.nan] * 6)
    if origin == "components" and _has_sum_over(file, place):
        origin, earlier = "cube", read_table(file, "profile")
        profile["flux"], profile["flux_err"] = earlier["flux"], earlier["flux_err"]
    write_table(file, "profile", profile)
    file["profile"].attrs.update(origin=origin, aperture=place)

    seen, profile = profile, bridged(profile, foreground_channels(file, header))
    flux, flux_err = sum_with_error(profile, header.rho, span_kms)
    flux_err = math.hypot(flux_err, (flux - sum_with_error(seen, header.rho, span_kms)[0]) / 2)
    stretch = RestFrame.at(vsys_kms or 0.0, header.convention).stretch
    row = {name: stretch * value for name, value in line_widths(profile, header.rho).items()}
    usable = rings if rings.trustworthy else replace(rings, table=rings.table[:0])
    for name, (value, error) in {
        "hi_radius_arcsec": hi_radius(usable),
        "vflat": flat_speed(usable.table),
        "dynamical_mass": dynamical_mass(usable.table),
        "flux_profile": (flux, flux_err),
    }.items():
        row |= {name: value, f"{name}_err": error}
    units = UNITS | {
        "flux_profile": Unit(flux_scale(header, None).flux_unit, parse_strict="silent")
    }
    table = Table([row], units={name: units[name.removesuffix("_err")] for name in row})
    table["quality"] = [grade(rings)]
    write_table(file, "galaxy", table)
    if _is_cut(profile):
        file["rings"].attrs["notes"] = "\n".join([*rings.notes, _CUT_NOTE])


def _is_cut(profile: Table) -> bool:
    """Whether the galaxy is still bright in the first or the last channel of the band."""
    flux, error = (np.nan_to_num(np.asarray(profile[name])) for name in ("flux", "flux_err"))
    return bool(np.any(flux[[0, -1]] > np.maximum(4 * error[[0, -1]], 0.2 * flux.max())))


def _has_sum_over(file: h5py.File, place: Floats) -> bool:
    """Whether an earlier run summed the cube over nearly the same ranges of y, x and velocity."""
    if "profile" not in file or file["profile"].attrs["origin"] != "cube":
        return False
    ranges, earlier = place.reshape(3, 2), file["profile"].attrs["aperture"].reshape(3, 2)
    return bool(np.all(np.abs(ranges - earlier) <= 0.15 * np.diff(ranges)))
