"""A first disc from a galaxy's components, and the radial functions that a disc is built from."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import scipy

from linenest.arrays import Floats
from linenest.cube.disc.model import RADII, ThickDisc
from linenest.rings.field import Frame
from linenest.rings.options import RingOptions
from linenest_kernels.models.disc.model import (
    ARMS_COS,
    ARMS_SIN,
    EXPANSION,
    INC,
    LAG_SPEED,
    LAG_WIDTH,
    LN_BRIGHTNESS,
    LN_DISPERSION,
    LN_HEIGHT,
    LN_TURNOVER,
    N_SCALARS,
    PA,
    ROTATION,
    TILT,
    TWIST,
    X0,
    Y0,
)

TYPICAL_HEIGHT, TYPICAL_TURNOVER = 0.03, 0.2  # of the disc's reach
TYPICAL_LAG_SPEED, TYPICAL_LAG_WIDTH = 0.6, 1.3
WARP_ORDER = 2  # the highest that the evidence may choose
_WARP_END = 0.85  # of the reach; beyond it there is too little gas to follow a warp


class Gas(NamedTuple):
    """The components of one galaxy, as flat arrays."""

    x: Floats
    y: Floats
    velocity_kms: Floats
    dispersion_kms: Floats
    flux: Floats  # moment 0, times the pixels that the component stands for


def first_disc(gas: Gas, frame: Frame, channel_kms: float, options: RingOptions) -> ThickDisc:
    """Return a disc with the second moments that the gas has in position and velocity."""
    points = np.vstack([frame.to_sky(gas.x, gas.y), gas.velocity_kms])
    # The root keeps a bright centre, or one bright cloud, from deciding everything.
    weight = np.sqrt(gas.flux)
    middle = np.average(points, axis=1, weights=weight)
    offsets = points - middle[:, None]
    spread = (offsets * weight) @ offsets.T / weight.sum()
    pa = math.atan2(spread[0, 2], spread[1, 2])
    axes = np.array([[math.sin(pa), math.cos(pa)], [math.cos(pa), -math.sin(pa)]])
    along, across = np.diag(axes @ (spread[:2, :2] - 0.7 * frame.beam_covariance) @ axes.T)
    along = max(along, (0.35 * frame.beam_arcsec) ** 2)
    reach = max(2.8 * math.sqrt(along), np.percentile(np.abs(axes[0] @ offsets[:2]), 99.5))
    # The beam widens the lines, so the narrowest are the nearest to the truth.
    dispersion_kms = max(float(np.percentile(gas.dispersion_kms, 25)), 0.5 * channel_kms)
    variance = spread[2, 2] + np.average(gas.dispersion_kms**2, weights=weight)
    speed_kms = math.sqrt(2.3 * max(variance - dispersion_kms**2, 0.2 * dispersion_kms**2))

    scalars = np.zeros(N_SCALARS)
    scalars[[X0, Y0]] = np.linalg.solve(frame.matrix, middle[:2])
    scalars[[PA, INC]] = pa, math.acos(math.sqrt(np.clip(across / along, 0.03, 0.75)))
    scalars[[LN_TURNOVER, LN_HEIGHT]] = np.log([TYPICAL_TURNOVER * reach, TYPICAL_HEIGHT * reach])
    scalars[[LAG_SPEED, LAG_WIDTH]] = TYPICAL_LAG_SPEED, TYPICAL_LAG_WIDTH
    central = gas.flux.sum() * frame.pixel_arcsec**2 / (math.tau * along)
    curves = {
        LN_BRIGHTNESS: math.log(central) - 0.5 * (RADII * reach) ** 2 / along,
        ROTATION: np.full(RADII.size, speed_kms),
        LN_DISPERSION: np.full(RADII.size, math.log(dispersion_kms)),
    }
    blank = ThickDisc(frame, float(middle[2]), reach, np.zeros(0, int), np.zeros(0), scalars)
    return _following(blank, curves, options)


def resized(disc: ThickDisc, options: RingOptions) -> ThickDisc:
    """Return nearly the same disc, with a reach that suits its gas."""
    reach = max(1.12 * disc.radius_holding(0.99), 0.5 * disc.frame.beam_arcsec)
    radii, new = RADII * reach, replace(disc, reach_arcsec=reach)
    curves = {profile: disc.curve(profile, radii) for profile in (LN_BRIGHTNESS, LN_DISPERSION)}
    curves[LN_BRIGHTNESS] -= 10 * (radii / disc.reach_arcsec - 1).clip(0)
    level = np.append(disc.values[:N_SCALARS], np.ones(disc.profile.size))
    rise = new.curve(ROTATION, radii[1:], level)
    curves[ROTATION] = np.interp(radii, radii[1:], disc.curve(ROTATION, radii[1:]) / rise)
    return _following(new, curves, options)


def anchors(disc: ThickDisc, profile: int) -> Floats:
    """Return the mean radius, over the reach, at which each coefficient of a profile acts."""
    basis = disc.basis[disc.profile == profile]
    return np.asarray(basis @ RADII / basis.sum(axis=1))


def _following(disc: ThickDisc, curves: dict[int, Floats], options: RingOptions) -> ThickDisc:
    """Return a disc with the same scalars, whose splines follow some curves; the rest are zero."""
    n_beams = disc.reach_arcsec / disc.frame.beam_arcsec
    arms = np.vstack([np.ones(RADII.size), _polynomials(2)])
    bases = {
        LN_BRIGHTNESS: _splines(np.clip(n_beams / 0.9, 2, 12), 2),
        ROTATION: _splines(np.clip(n_beams / 1.3, 2, 10), 2),
        EXPANSION: _splines(np.clip(n_beams / 3, 1, 4), 1)[1:],
        LN_DISPERSION: _splines(np.clip(n_beams / 4, 1, 3), 1),
        TWIST: _polynomials(options.pa_order or WARP_ORDER),
        TILT: _polynomials(options.inc_order or WARP_ORDER),
        ARMS_COS: arms,
        ARMS_SIN: arms,
    }
    coefficients = [
        np.linalg.lstsq(basis.T, curves.get(profile, 0 * RADII))[0]
        for profile, basis in bases.items()
    ]
    return replace(
        disc,
        profile=np.repeat(list(bases), [len(basis) for basis in bases.values()]),
        basis=np.vstack(list(bases.values())),
        values=np.concatenate([disc.values[:N_SCALARS], *coefficients]),
    )


def _splines(n_intervals: float, degree: int) -> Floats:
    knots = np.pad(np.linspace(0, 1, round(n_intervals) + 1), degree, mode="edge")
    return np.asarray(scipy.interpolate.BSpline.design_matrix(RADII, knots, degree).toarray().T)


def _polynomials(order: int) -> Floats:
    """Return Legendre's polynomials from the first, which leave an angle's mean as it is."""
    place = 2 * np.minimum(RADII / _WARP_END, 1) - 1
    return np.asarray(np.polynomial.legendre.legvander(place, order).T[1:], np.float64)
