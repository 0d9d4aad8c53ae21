"""The radial profiles that a cube adds to the table of rings."""

import math

import h5py
import numpy as np
from astropy.table import Table
from astropy.units import Unit

from linenest.arrays import Reals
from linenest.cube.kinematics.reference import Reference
from linenest.cube.options import ClassOptions
from linenest.cube.result.catalogue import ComponentClass
from linenest.cube.result.header import CubeHeader
from linenest.cube.result.patch import Grid, Patch, sum_members
from linenest.cube.spectrum.layout import unit_of
from linenest.cube.spectrum.records import Flag
from linenest.rings.initial_fit import robust_rms
from linenest.rings.results import RingFit

PROFILES = ("surface_brightness", "dispersion", "dispersion_corrected", "cold_fraction")
_MEDIAN_PER_MEAN_ERROR = math.sqrt(math.pi / 2)


def radial_profiles(
    file: h5py.File, rings: RingFit, grid: Grid, reference: Reference, options: ClassOptions
) -> Table:
    """Return the columns of PROFILES and their errors. The class maps must have been written."""
    header = CubeHeader.read(file)
    maps = _pixel_values(file, Patch.read(file, grid), reference.part(grid), options)
    y, x = grid.pixels
    ring = rings.polar(x, y)[0] // rings.ring_width_arcsec
    pixels_per_beam = max(header.pixels_per_independent_beam / grid.step**2, 1.0)
    table = blank_profiles(header.unit, len(rings.table))
    for index, row in enumerate(table):
        values = {name: each[ring == index] for name, each in maps.items()}
        face_on = math.cos(math.radians(rings.table["inc"][index]))
        covered = np.isfinite(values["moment0"]) * 1.0
        variance = _median(values["variance_corrected"], pixels_per_beam)
        estimates = (
            _ratio(face_on * values["moment0"], covered, pixels_per_beam),
            _median(values["dispersion"], pixels_per_beam),
            (math.sqrt(variance[0]), variance[1] / 2 / math.sqrt(variance[0]))
            if variance[0] > 0
            else (math.nan, math.nan),
            _ratio(values["cold"], values["model"], pixels_per_beam),
        )
        for name, estimate in zip(PROFILES, estimates, strict=True):
            row[name], row[f"{name}_err"] = estimate
    return table


def blank_profiles(data_unit: str, n_rings: int) -> Table:
    table = Table()
    units = unit_of("intensity", data_unit), "km/s", "km/s", ""
    for name, unit in zip(PROFILES, units, strict=True):
        for column in (name, f"{name}_err"):
            table[column] = np.full(n_rings, np.nan)
            table[column].unit = Unit(unit, parse_strict="silent") if unit else None
            table[column].format = ".3g"
    return table


def _pixel_values(
    file: h5py.File, patch: Patch, reference: Reference, options: ClassOptions
) -> dict[str, Reals]:
    grid = patch.grid
    codes = grid.read(file["components/class"])
    foreground = codes & int(ComponentClass.FOREGROUND) > 0
    galaxy = patch.present & ~foreground
    # Where the foreground hides the disc, or there are no data, the pixel tells nothing.
    is_unknown = (foreground & (codes & int(ComponentClass.BULK) > 0)).any(axis=0)
    is_unknown |= grid.read(file["maps/flags"]) & int(Flag.BLANK | Flag.CONSTANT | Flag.FAILED) > 0
    moment0 = np.nan_to_num(grid.read(file["maps/moment0"]))
    moment0 = moment0 - np.nan_to_num(sum_members(patch.intensity, foreground))

    # A smeared line is often split in two, so its width is that of all the gas near the rotation.
    near = galaxy & (
        np.abs(patch.velocity - reference.velocity_kms) <= reference.limit_kms(options)
    )
    offset_kms = patch.velocity - patch.mean(patch.velocity, near)
    variance = patch.mean(patch.dispersion**2 + offset_kms**2, near)
    is_cold = codes & int(ComponentClass.COLD) > 0
    maps = {
        "moment0": moment0,
        "dispersion": np.sqrt(variance),
        "variance_corrected": variance - reference.smearing_kms**2,
        "cold": np.nan_to_num(sum_members(patch.intensity, galaxy & is_cold)),
        "model": sum_members(patch.intensity, galaxy),
    }
    return {
        name: np.where(is_unknown, np.nan, values).astype(float) for name, values in maps.items()
    }


def _ratio(top: Reals, bottom: Reals, pixels_per_beam: float) -> tuple[float, float]:
    """Return the ratio of two sums, and its error from the scatter around the ring."""
    known = np.isfinite(top + bottom)
    top, bottom = top[known], bottom[known]
    if top.size < 2:
        return math.nan, math.nan
    ratio = top.sum() / bottom.sum()
    scatter = np.std(top - ratio * bottom, ddof=1) / bottom.mean()
    return ratio, scatter / math.sqrt(max(top.size / pixels_per_beam, 1))


def _median(values: Reals, pixels_per_beam: float) -> tuple[float, float]:
    values = values[np.isfinite(values)]
    if values.size < 2:
        return math.nan, math.nan
    median = float(np.median(values))
    scatter = robust_rms(values.astype(float) - median)
    return median, _MEDIAN_PER_MEAN_ERROR * scatter / math.sqrt(
        max(values.size / pixels_per_beam, 1)
    )
