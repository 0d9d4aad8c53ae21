"""The numbers that a thick disc's posterior gives, in the form that the ring fit gives them."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from astropy.table import Table

from linenest.arrays import Bools, Floats
from linenest.cube.disc.model import ThickDisc
from linenest.cube.disc.posterior import Posterior
from linenest.rings.model.priors import DEFAULT_RINGS, MAX_RINGS
from linenest.rings.table import SIDES, estimate, with_units
from linenest_kernels.models.disc.model import (
    ARMS_COS,
    ARMS_SIN,
    EXPANSION,
    INC,
    LN_BRIGHTNESS,
    LN_DISPERSION,
    ROTATION,
    VSYS,
    X0,
    Y0,
)

_LAST_RING_SHARE = 0.98  # of the gas lies within the last ring
# A spline rounds off what is sharper than the beam. These shares of the change of the speed and of
# the brightness across half a beam are added to their errors.
_UNSEEN_BEND, _UNSEEN_EDGE = 0.08, 0.35
_LEAST_RING_SNR = 3.0
_NEAR_MAJOR_AXIS = 0.5  # least |cos(azimuth)| at which gas shows a ring's rotation


def ring_width_arcsec(disc: ThickDisc, asked_arcsec: float | None) -> float:
    """Return the width asked for, or else a beam; half a beam for a small disc."""
    edge, beam = disc.radius_holding(_LAST_RING_SHARE), disc.frame.beam_arcsec
    usual = max(beam if edge > 6 * beam else beam / 2, edge / DEFAULT_RINGS)
    return float(np.clip(asked_arcsec or usual, edge / MAX_RINGS, edge))


def whole_disc(posterior: Posterior, radius_arcsec: Floats) -> dict[str, Any]:
    """Return the attributes of a fit and their errors; angles are means over the given rings."""
    disc, rows = posterior.problem.disc, posterior.rows
    pa, inc = _angles(posterior, radius_arcsec)
    columns = {
        "x0": rows[:, X0] + disc.frame.origin[0],
        "y0": rows[:, Y0] + disc.frame.origin[1],
        "vsys": rows[:, VSYS] + disc.zero_kms,
        "pa": np.degrees(pa.mean(axis=1)),
        "inc": np.degrees(inc.mean(axis=1)),
    }
    return {
        key: float(value)
        for name, column in columns.items()
        for key, value in estimate(name, column).items()
    }


def ring_table(posterior: Posterior, width_arcsec: float, *, expands: bool) -> Table:
    """Return a row for each ring from the centre to the last in which gas is detected."""
    disc, rows = posterior.problem.disc, posterior.rows
    count = max(round(disc.radius_holding(_LAST_RING_SHARE) / width_arcsec + 0.2), 1)
    middles = (np.arange(count) + 0.5) * width_arcsec
    is_seen = {name: _detected(posterior, middles, sign) for name, sign in SIDES.items()}
    is_measured = _detected(posterior, middles, 0)

    pa, inc = _angles(posterior, middles)
    lift = 1 / np.sin(rows[:, [INC]])
    flattening = np.maximum(np.cos(inc[0]), disc.frame.beam_arcsec / (math.pi * middles)).clip(
        max=1
    )
    area_arcsec2 = math.tau * middles * width_arcsec * flattening
    beam_arcsec2 = disc.frame.pixels_per_beam * disc.frame.pixel_arcsec**2
    columns = {"radius_arcsec": middles, "n_beams": area_arcsec2 / beam_arcsec2}
    columns |= estimate("pa", np.degrees(pa)) | estimate("inc", np.degrees(inc))
    columns |= estimate("vrot", disc.curve(ROTATION, middles, rows) * lift)
    inner_kms, outer_kms = _half_a_beam_apart(disc, ROTATION, middles) * lift[0]
    columns["vrot_err"] = np.hypot(columns["vrot_err"], _UNSEEN_BEND * (outer_kms - inner_kms))
    for name, sign in SIDES.items():
        change_kms, added_variance = _one_side(posterior, sign, middles)
        error_kms = np.sqrt(columns["vrot_err"] ** 2 + added_variance * lift[0] ** 2)
        columns[name] = np.where(is_seen[name], columns["vrot"] + change_kms * lift[0], np.nan)
        columns[f"{name}_err"] = np.where(is_seen[name], error_kms, np.nan)
    if expands:
        columns |= estimate("vexp", disc.curve(EXPANSION, middles, rows) * lift)
    # The spline bridges a ring that has no gas, but nothing was measured there.
    for name in columns.keys() & {"vrot", "vrot_err", "vexp", "vexp_err"}:
        columns[name] = np.where(is_measured, columns[name], np.nan)
    return with_units(columns)[: np.flatnonzero(np.append(True, is_measured[1:]))[-1] + 1]


def gas_profiles(posterior: Posterior, radius_arcsec: Floats, unit: float) -> dict[str, Floats]:
    """Return the face-on brightness and the dispersion, both free of the beam, with errors."""
    disc, rows = posterior.problem.disc, posterior.rows
    brightness, dispersion_kms = (
        np.exp(disc.curve(profile, radius_arcsec, rows))
        for profile in (LN_BRIGHTNESS, LN_DISPERSION)
    )
    dispersion_kms *= np.array([[disc.with_values(row).widening] for row in rows])
    arms = np.hypot(*(disc.curve(profile, radius_arcsec) for profile in (ARMS_COS, ARMS_SIN)))
    scale = unit * np.i0(arms)  # the mean around a ring
    columns = estimate("surface_brightness", brightness * scale)
    inner, outer = scale * np.exp(_half_a_beam_apart(disc, LN_BRIGHTNESS, radius_arcsec))
    error = np.hypot(columns["surface_brightness_err"], _UNSEEN_EDGE * (outer - inner))
    columns["surface_brightness_err"] = error
    return columns | estimate("dispersion_corrected", dispersion_kms)


def _half_a_beam_apart(disc: ThickDisc, profile: int, radius_arcsec: Floats) -> Floats:
    """Return a profile a quarter of a beam inside and outside some radii."""
    offsets = disc.frame.beam_arcsec * np.array([-0.25, 0.25])
    return np.array([disc.curve(profile, (radius_arcsec + each).clip(0)) for each in offsets])


def _angles(posterior: Posterior, radius_arcsec: Floats) -> tuple[Floats, Floats]:
    pa, inc = posterior.problem.disc.angles(radius_arcsec, posterior.rows)
    return pa, math.pi / 2 - np.abs(math.pi / 2 - inc)


def _detected(posterior: Posterior, middles: Floats, sign: int) -> Bools:
    """Say which rings show gas near the major axis: on one side, or for a sign of 0 on either."""
    problem = posterior.problem
    clouds, (major, minor) = problem.renderer.clouds(problem.disc.values), problem.renderer.places()
    radius = np.hypot(major, minor)
    is_near = (sign * major if sign else np.abs(major)) > _NEAR_MAJOR_AXIS * radius
    # The curve is smooth, so gas that close measures it too.
    reach = max(middles[0], problem.disc.frame.beam_arcsec / 2, problem.disc.reach_arcsec / 12)
    rings = (clouds[:, is_near & (np.abs(radius - middle) < reach)] for middle in middles)
    snr = [problem.weights.signal_to_noise(problem.renderer.add(ring)) for ring in rings]
    return np.array(snr) > _LEAST_RING_SNR


def _one_side(posterior: Posterior, sign: int, radius_arcsec: Floats) -> tuple[Floats, Floats]:
    """Refit the curve to one half with all else held; return its change and added variance."""
    problem, linear = posterior.problem, posterior.linear
    disc, velocity_kms = problem.disc, problem.renderer.grid.velocity
    offset_kms = velocity_kms[problem.weights.index % velocity_kms.size] - disc.values[VSYS]
    curve = disc.places(ROTATION)
    part = np.ix_(curve, curve)
    half, prior = linear.slopes[curve] * (sign * offset_kms > 0), linear.prior_precision[part]
    one, both = (np.linalg.inv(each + prior) for each in (half @ half.T, linear.information[part]))
    # At the best fit, the prior's pull balances that of all the data.
    change = one @ ((half - linear.slopes[curve]) @ linear.misses)
    moved = disc.values + np.eye(disc.values.size)[curve]
    design = disc.curve(ROTATION, radius_arcsec, moved) - disc.curve(ROTATION, radius_arcsec)
    return change @ design, np.sum(design * ((one - both) @ design), axis=0).clip(0)
