"""What follows from a table of rings: physical columns, and the numbers of the whole disc."""

from __future__ import annotations

import math

import numpy as np
from astropy import constants
from astropy.table import Column, Table

from linenest.arrays import Floats
from linenest.cube.disc.exclusion import DISFAVOURED, EXCLUDED
from linenest.cube.disc.quality import UNEVEN
from linenest.rings.quality import MIN_LN_ODDS, OVERRULED
from linenest.rings.results import RingFit

HI_EDGE_MSUN_PC2 = 1.0
GOOD_ERROR, FAIR_ERROR = 0.05, 0.2  # of the outer rings' speeds
# Beam smearing or the depth of the line of sight biases a velocity field past these.
_FLAT_BEAMS, _FLAT_INC_DEG = 5.0, 72.0
_DRIFT_ERROR = 0.3  # of the correction, which takes the layer to be isotropic and not to flare
_MSUN_PER_KPC_KMS2 = float((1 / constants.G).to_value("Msun s2 / (km2 kpc)"))


def with_physical_columns(rings: RingFit, kpc_per_arcsec: float, msun_pc2: float) -> Table:
    """Return the table with `radius_kpc`, `surface_density` and `vcirc`.

    The two scales, of radius and of `surface_brightness`, are NaN where they are unknown.
    """
    table = rings.table.copy()
    radius, brightness, error = _columns(
        table, "radius_arcsec", "surface_brightness", "surface_brightness_err"
    )
    if rings.method == "2d":  # the brightness was turned face-on by a fixed cos(inc)
        inc, inc_err = np.radians(_columns(table, "inc", "inc_err"))
        error = np.hypot(error, brightness * np.tan(inc) * inc_err)
    vcirc, vcirc_err = _circular_speed(table)
    for name, values, unit in (
        ("radius_kpc", radius * kpc_per_arcsec, "kpc"),
        ("surface_density", brightness * msun_pc2, "solMass / pc2"),
        ("surface_density_err", error * msun_pc2, "solMass / pc2"),
        ("vcirc", vcirc, "km/s"),
        ("vcirc_err", vcirc_err, "km/s"),
    ):
        table[name] = Column(values, unit=unit, format=".2f")
    return table


def _circular_speed(table: Table) -> tuple[Floats, Floats]:
    """Add the asymmetric drift: vcirc^2 = vrot^2 - sigma^2 R d ln(Sigma sigma^2) / dR."""
    radius, vrot, vrot_err = _columns(table, "radius_arcsec", "vrot", "vrot_err")
    brightness, brightness_err = _columns(table, "surface_brightness", "surface_brightness_err")
    sigma, sigma_err = _columns(table, "dispersion_corrected", "dispersion_corrected_err")
    if not np.isfinite(sigma).any():  # with no beam, nothing was taken off
        sigma, sigma_err = _columns(table, "dispersion", "dispersion_err")
    known = (brightness > 0) & (sigma > 0) & np.isfinite(brightness_err + sigma_err)
    if known.sum() < 2:
        return np.full(len(table), np.nan), np.full(len(table), np.nan)
    ln_variance, variance_err = 2 * np.log(sigma[known]), 2 * (sigma_err / sigma)[known]
    error = np.hypot((brightness_err / brightness)[known], variance_err)
    level, slope = _local_lines(radius, radius[known], np.hypot(error, 0.1))
    variance = np.exp(level @ ln_variance)
    drift = -variance * radius * (slope @ (np.log(brightness[known]) + ln_variance))
    drift_err = np.hypot(
        variance * radius * np.sqrt(slope**2 @ error**2),
        drift * np.hypot(np.abs(level) @ variance_err, _DRIFT_ERROR),
    )
    vcirc = np.sqrt(np.where(vrot**2 + drift > 0, vrot**2 + drift, np.nan))
    return vcirc, np.hypot(vrot * vrot_err, drift_err / 2) / vcirc


def _local_lines(radius: Floats, known: Floats, error: Floats) -> tuple[Floats, Floats]:
    """Return the matrices that give a smoothed profile, and its slope, from its known points."""
    offsets = known - radius[:, None]
    gap = np.sort(np.abs(offsets), axis=1)[:, 1:2]
    weight = np.exp(-0.5 * (offsets / np.maximum(0.8 * gap, 0.1 * radius[-1])) ** 2) / error**2
    design = np.stack([np.ones(offsets.shape), offsets], axis=1)
    weighted = design * weight[:, None]
    solved = np.linalg.solve(weighted @ design.transpose(0, 2, 1), weighted)
    return solved[:, 0], solved[:, 1]


def hi_radius(rings: RingFit) -> tuple[float, float]:
    """Return where the surface density last falls through 1 solar mass a square parsec.

    It may lie up to a ring past the last, and is NaN if it is farther or the disc is fainter.
    """
    radius, density, error = _columns(
        rings.table, "radius_arcsec", "surface_density", "surface_density_err"
    )
    known = (density > 0) & np.isfinite(error)
    radius, ln_density, error = (
        radius[known],
        np.log(density[known] / HI_EDGE_MSUN_PC2),
        (error / density)[known],
    )
    if radius.size < 2 or ln_density.max() <= 0:
        return math.nan, math.nan
    inner = min(np.flatnonzero(ln_density > 0)[-1], radius.size - 2)
    pair = slice(inner, inner + 2)
    (step,), (fall,) = np.diff(radius[pair]), -np.diff(ln_density[pair])
    if not fall > 0 or (place := ln_density[inner] / fall) > 2:
        return math.nan, math.nan
    spread = math.hypot((1 - place) * error[inner], place * error[inner + 1])
    spread = max(spread, float(error[pair].min()))  # neighbouring rings err together
    value = radius[inner] + place * step
    # A straight line in ln(density) misses the curve's bend, the more so outside the two rings.
    value_err = step * math.hypot(spread / fall, 0.05 + 0.5 * max(place - 1, 0))
    if rings.method == "2d" and rings.beam:  # as in Wang et al. (2016, MNRAS 460, 2143)
        sharp = math.sqrt(max(value**2 - rings.beam.major_arcsec * rings.beam.minor_arcsec / 4, 0))
        value, value_err = sharp, math.hypot(value_err, value - sharp)
    return float(value), float(value_err)


def flat_speed(table: Table) -> tuple[float, float]:
    """Return the weighted mean speed of the outer half. Its error includes any slope there."""
    vrot, error = _columns(_outer_half(table), "vrot", "vrot_err")
    if not vrot.size:
        return math.nan, math.nan
    weight = 1 / (error**2 + (0.01 * vrot) ** 2 + 1e-12)
    mean = np.average(vrot, weights=weight)
    # The rings share the inclination's error, so their number does not reduce it.
    return float(mean), math.sqrt(np.average(error**2 + (vrot - mean) ** 2, weights=weight))


def dynamical_mass(table: Table) -> tuple[float, float]:
    """Return the solar masses within the last ring, as vcirc^2 R / G."""
    if not len(outer := _outer_half(table)):
        return math.nan, math.nan
    last = outer[-1]
    name = "vcirc" if np.isfinite(last["vcirc"]) else "vrot"
    factor = _MSUN_PER_KPC_KMS2 * last["radius_kpc"] * last[name]
    return float(factor * last[name]), float(2 * abs(factor) * last[f"{name}_err"])


def grade(rings: RingFit) -> str:
    """Return how far the rotation curve can be used: `good`, `fair` or `poor`."""
    radius, vrot, error = _columns(_outer_half(rings.table), "radius_arcsec", "vrot", "vrot_err")
    if not rings.trustworthy or not vrot.size or rings.ln_odds_rotation < MIN_LN_ODDS:
        return "poor"
    if any(note.startswith((EXCLUDED, OVERRULED)) for note in rings.notes):
        return "poor"
    relative = np.median(error / np.maximum(vrot, 1e-9))
    assert rings.disc is not None
    is_unbiased = rings.method == "3d" or (
        radius[-1] >= _FLAT_BEAMS * rings.disc.frame.beam_arcsec and rings.inc <= _FLAT_INC_DEG
    )
    is_unbiased &= not any(note.startswith((DISFAVOURED, UNEVEN)) for note in rings.notes)
    if relative < GOOD_ERROR and rings.converged and is_unbiased and vrot.size > 1:
        return "good"
    return "fair" if relative < FAIR_ERROR else "poor"


def _outer_half(table: Table) -> Table:
    measured = table[np.isfinite(table["vrot"])]
    return measured[
        measured["radius_arcsec"] >= 0.5 * np.max(measured["radius_arcsec"].value, initial=0)
    ]


def _columns(table: Table, *names: str) -> list[Floats]:
    return [np.asarray(table[name], float) for name in names]
