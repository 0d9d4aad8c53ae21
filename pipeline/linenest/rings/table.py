"""The numbers that a posterior gives: for the whole disc, and ring by ring."""

from __future__ import annotations

from typing import Any

import numpy as np
from astropy.table import Table

from linenest.arrays import Bools, Floats
from linenest.rings.model.posterior import Posterior
from linenest.rings.options import UNITS
from linenest_kernels.models.rings.model import EXPANSION, INC, PA, ROTATION, SMEARING, VSYS, X0, Y0

SIDES = {"vrot_approaching": -1, "vrot_receding": 1}
_ONE_SIGMA = 0.6827
_N_REWEIGHTINGS = 8
_LEAST_COVERED = 0.75  # of the last ring's width; with less, its middle is extrapolated
_OFF_MINOR_AXIS = 0.5  # least |cos(azimuth)| at which a pixel shows a ring's rotation
_LEAST_BEAMS = 0.5  # of such pixels in a ring; fewer will do in the small inner rings


def estimate(name: str, rows: Floats) -> dict[str, Floats]:
    """The first row is the value; its error is the half-width that holds 68% of the rest."""
    error = np.quantile(np.abs(rows[1:] - rows[0]), _ONE_SIGMA, axis=0)
    return {name: rows[0] % 360 if name == "pa" else rows[0], f"{name}_err": error}


def _angles(posterior: Posterior, radius_arcsec: Floats) -> dict[str, Floats]:
    return {
        name: np.degrees(posterior.profile(profile, radius_arcsec))
        for name, profile in (("pa", PA), ("inc", INC))
    }


def whole_disc(posterior: Posterior, radius_arcsec: Floats) -> dict[str, Any]:
    """Return the attributes of a fit and their errors; angles are means over the given rings."""
    disc, rows = posterior.problem.disc, posterior.rows
    columns = {
        "x0": rows[:, X0] + disc.frame.origin[0],
        "y0": rows[:, Y0] + disc.frame.origin[1],
        "vsys": rows[:, VSYS] + disc.zero_kms,
        "smearing": rows[:, SMEARING],
    } | {name: angle.mean(axis=1) for name, angle in _angles(posterior, radius_arcsec).items()}
    estimates = (estimate(name, column) for name, column in columns.items())
    return {name: float(value) for each in estimates for name, value in each.items()}


def blank_table() -> Table:
    names = [name + end for name in ("pa", "inc", "vrot", *SIDES) for end in ("", "_err")]
    return with_units({name: np.zeros(0) for name in ("radius_arcsec", "n_beams", *names)})


def ring_table(posterior: Posterior, galaxy: Bools, width_arcsec: float) -> Table:
    """Return a row for each ring from the centre to the last that shows rotation."""
    disc = posterior.problem.disc
    y, x = np.array(np.nonzero(galaxy), np.float64)
    _, radius, azimuth = disc.view(posterior.values, x, y, smeared=False)
    ring, cosine = (radius // width_arcsec).astype(int), np.cos(np.radians(azimuth))
    outermost = min(
        radius[np.abs(cosine) >= min(0.7, np.abs(cosine).max())].max(), disc.splines.reach_arcsec
    )
    n_rings = max(int(outermost / width_arcsec + 1 - _LEAST_COVERED), 1)
    middles = (np.arange(n_rings) + 0.5) * width_arcsec

    def count(chosen: Bools) -> Floats:
        return np.bincount(ring[chosen & (ring < n_rings)], minlength=n_rings).astype(np.float64)

    def is_shown(side: Floats) -> Bools:
        """Say which rings have enough gas away from the minor axis."""
        area = np.pi * (2 * np.arange(n_rings) + 1) * (width_arcsec / disc.frame.pixel_arcsec) ** 2
        least = np.minimum(_LEAST_BEAMS * disc.frame.pixels_per_beam, area / 40)
        return count(side > _OFF_MINOR_AXIS) > least

    columns = {"radius_arcsec": middles, "n_beams": count(ring >= 0) / disc.frame.pixels_per_beam}
    for name, angle in _angles(posterior, middles).items():
        columns |= estimate(name, angle)
    columns |= estimate("vrot", posterior.profile(ROTATION, middles))
    for name, sign in SIDES.items():
        change_kms, added_variance = _one_side(posterior, sign, middles)
        is_seen = is_shown(sign * cosine)
        columns[name] = np.where(is_seen, columns["vrot"] + change_kms, np.nan)
        error_kms = np.sqrt(columns["vrot_err"] ** 2 + added_variance)
        columns[f"{name}_err"] = np.where(is_seen, error_kms, np.nan)
    # Either side of a lopsided disc may be the disturbed one: this is a quarter of their gap.
    drift_kms = disc.drift_kms * disc.drift_shape(middles) / np.sin(np.radians(columns["inc"]))
    columns["vrot_err"] = np.hypot(columns["vrot_err"], drift_kms / 2 * (columns["vrot_err"] > 0))
    if disc.splines.places(EXPANSION).size:
        columns |= estimate("vexp", posterior.profile(EXPANSION, middles))
    # The spline bridges a ring that has no gas, or has it only near the minor axis, where rotation
    # is across the line of sight. Nothing was measured there.
    is_measured = is_shown(np.abs(cosine))
    for name in columns.keys() & {"vrot", "vrot_err"}:
        columns[name] = np.where(is_measured, columns[name], np.nan)
    for name in columns.keys() & {"vexp", "vexp_err"}:
        columns[name] = np.where(columns["n_beams"] > 0, columns[name], np.nan)
    return with_units(columns)[: np.flatnonzero(np.append(True, is_measured[1:]))[-1] + 1]


def _one_side(posterior: Posterior, sign: int, radius_arcsec: Floats) -> tuple[Floats, Floats]:
    """Refit the curve to one half with the geometry held; return its change and added variance."""
    problem, linear = posterior.problem, posterior.linear
    splines, cells = problem.disc.splines, problem.cells
    curve = np.isin(linear.places, splines.places(ROTATION))
    if not curve.any():
        return np.zeros(radius_arcsec.size), np.zeros(radius_arcsec.size)
    disc = problem.disc
    _, radius, azimuth = disc.view(posterior.values, cells.x, cells.y, smeared=False)
    # About one systemic velocity, a lopsided disc's drift makes its two sides differ.
    residuals = (
        linear.residual_kms + disc.drift_kms * disc.drift_shape(radius)
    ) * linear.inverse_noise
    slopes, prior = linear.slopes[curve], linear.prior_precision[np.ix_(curve, curve)]
    half = slopes * (sign * np.cos(np.radians(azimuth)) > 0)
    one_side, both = (
        np.linalg.inv(part @ part.T / problem.temper + prior) for part in (half, slopes)
    )
    design = splines.design(ROTATION, radius_arcsec)
    if splines.is_projected:
        design = design / np.sin(splines.evaluate(INC, posterior.values, radius_arcsec))
    change = np.zeros(len(half))
    for _ in range(_N_REWEIGHTINGS):
        # The Student-t's weights, for residuals in units of the Gaussian-equivalent noise.
        weighted = half * 2 / (1 + 0.5 * (residuals - change @ half) ** 2) / problem.temper
        change = np.linalg.solve(weighted @ half.T + prior, weighted @ residuals)
    return change @ design, np.sum(design * ((one_side - both) @ design), axis=0).clip(0)


def with_units(columns: dict[str, Floats]) -> Table:
    table = Table(columns)
    for name in columns:
        quantity = name.partition("_")[0]
        table[name].unit = "arcsec" if quantity == "radius" else UNITS.get(quantity)
        table[name].format = ".2f"
    return table
