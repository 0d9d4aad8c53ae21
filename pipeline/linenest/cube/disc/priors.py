"""The priors of a thick disc: the default ones, and the user's in place of some."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from linenest.arrays import Floats
from linenest.cube.disc.model import ThickDisc
from linenest.cube.disc.start import (
    TYPICAL_HEIGHT,
    TYPICAL_LAG_SPEED,
    TYPICAL_LAG_WIDTH,
    TYPICAL_TURNOVER,
    anchors,
)
from linenest.rings.model.priors import Parameters
from linenest.rings.options import Prior
from linenest_kernels.models.disc.model import (
    ARMS_COS,
    ARMS_SIN,
    EXPANSION,
    INC,
    LAG_SHARE,
    LAG_SPEED,
    LAG_WIDTH,
    LN_BRIGHTNESS,
    LN_DISPERSION,
    LN_HEIGHT,
    LN_TURNOVER,
    LOPSIDED_MAJOR,
    LOPSIDED_MINOR,
    PA,
    ROTATION,
    TILT,
    TWIST,
    VSYS,
    X0,
    Y0,
)

PLACES = {"x0": X0, "y0": Y0, "vsys": VSYS, "pa": PA, "inc": INC}
LAG = [LAG_SHARE, LAG_SPEED, LAG_WIDTH]
INC_RANGE = math.radians(5), math.radians(90)
_WARP_SIGMAS = {TWIST: math.radians(10), TILT: math.radians(5)}  # over the order of the term
_STEP = 3e-3  # of the finite differences, as a share of the change that alters a line wholly


class Layer(NamedTuple):
    """A kind of second layer, by its share of the gas and its speed and width over the disc's."""

    typical: tuple[float, float, float]
    lower: tuple[float, float, float]
    upper: tuple[float, float, float]

    def start(self, disc: ThickDisc) -> Floats:
        """Return a disc's values with a typical layer, in lines that are as wide as before."""
        values = disc.values.copy()
        values[LAG] = self.typical
        widening = disc.with_values(values).widening / disc.widening
        values[disc.places(LN_DISPERSION)] -= math.log(widening)
        return values

    def allowed(self, parameters: Parameters) -> Parameters:
        lower, upper = parameters.lower.copy(), parameters.upper.copy()
        lower[LAG], upper[LAG] = self.lower, self.upper
        return replace(parameters, lower=lower, upper=upper)


LAGGING = Layer((0.15, TYPICAL_LAG_SPEED, TYPICAL_LAG_WIDTH), (0, 0.2, 0.8), (0.45, 0.8, 4))
BROAD = Layer((0.5, 1, 2.3), (0, 1, 1.7), (0.85, 1, 6))  # the wings of lines with a narrow core


def default_priors(disc: ThickDisc, channel_kms: float) -> Parameters:
    """Return broad priors about a disc, for all of its values."""
    start, frame, unit = disc.values, disc.frame, np.eye(disc.values.size)
    reach, width_kms = disc.reach_arcsec, max(disc.dispersion_kms, channel_kms / 2)
    speed_kms, size = disc.rotation_kms + width_kms, reach / frame.pixel_arcsec
    fine = min(width_kms / speed_kms, 1.0)
    brightness, rotation = disc.places(LN_BRIGHTNESS), disc.places(ROTATION)
    dispersion, peak = disc.places(LN_DISPERSION), start[brightness].max()

    boxes = np.zeros((start.size, 3))  # lower limit, upper limit, and the scale of a change
    for place in (X0, Y0):
        boxes[place] = start[place] - size, start[place] + size, min(frame.beam_pixels, size * fine)
    boxes[VSYS] = start[VSYS] - speed_kms, start[VSYS] + speed_kms, width_kms
    boxes[PA] = start[PA] - 1.5, start[PA] + 1.5, fine
    boxes[INC] = *INC_RANGE, fine
    boxes[LN_TURNOVER] = math.log(0.01 * reach), math.log(2 * reach), 1
    boxes[LN_HEIGHT] = math.log(0.002 * reach), math.log(0.3 * reach), 3
    boxes[[LOPSIDED_MAJOR, LOPSIDED_MINOR]] = -0.9, 0.9, 3
    boxes[LAG] = (0, 0, 1), (0, 0, fine), (0, 0, 1)
    boxes[disc.places(ARMS_COS, ARMS_SIN)] = -2, 2, 3
    boxes[brightness] = peak - 10, peak + 4, 1
    boxes[rotation] = -0.3 * speed_kms, 3 * speed_kms, width_kms
    boxes[disc.places(EXPANSION)] = -speed_kms, speed_kms, width_kms
    boxes[dispersion] = math.log(0.3 * channel_kms), math.log(5 * width_kms), 1
    boxes[disc.places(TWIST, TILT)] = -0.8, 0.8, fine

    gaussians: list[tuple[Floats, Floats | float, float]] = [
        (unit[[X0, Y0]], start[[X0, Y0]], 0.2 * size),
        (unit[[LN_TURNOVER]], math.log(TYPICAL_TURNOVER * reach), 0.9),
        (unit[[LN_HEIGHT]], math.log(TYPICAL_HEIGHT * reach), 0.7),
        (unit[[LOPSIDED_MAJOR, LOPSIDED_MINOR]], 0.0, 0.3),
        (unit[disc.places(ARMS_COS, ARMS_SIN)], 0.0, 0.35),
        (np.diff(unit[brightness], 2, axis=0), 0.0, 1.2),
        (np.diff(unit[brightness], axis=0), 0.0, 2.5),
        (_curve_rows(anchors(disc, ROTATION)) @ unit[rotation], 0.0, disc.rotation_kms + 1e-3),
        (unit[disc.places(EXPANSION)], 0.0, 0.2 * speed_kms),
        (np.diff(unit[dispersion], axis=0), 0.0, 0.35),
    ]
    for profile, sigma in _WARP_SIGMAS.items():
        terms = unit[disc.places(profile)]
        gaussians.append((terms * np.arange(1, len(terms) + 1)[:, None], 0.0, sigma))
    rows = np.vstack([rows / sigma for rows, _, sigma in gaussians])
    targets = [np.broadcast_to(mean / sigma, len(rows)) for rows, mean, sigma in gaussians]
    lower, upper, scale = boxes.T
    return Parameters(start, lower, upper, _STEP * scale, rows, np.concatenate(targets))


def _curve_rows(radius: Floats) -> Floats:
    """Return rows that whiten a rotation curve's departures, as shares of its amplitude.

    Its level is free. It may slope across the disc, most near the centre, and has small bumps.
    """
    apart = np.abs(np.subtract.outer(radius, radius))
    slope = 0.2 + 0.25 * np.exp(-radius / 0.15)
    bumps = 0.03 + 0.15 * np.exp(-radius / 0.15)
    covariance = 9 + np.outer(slope, slope) * np.exp(-0.5 * (apart / 0.6) ** 2)
    covariance += np.outer(bumps, bumps) * np.exp(-apart / 0.2)
    return np.asarray(np.linalg.inv(np.linalg.cholesky(covariance)), np.float64)


def _in_disc_units(name: str, prior: Prior, disc: ThickDisc) -> Prior:
    """Return a user's prior as the disc's values count it."""
    turns = round((prior.middle - math.degrees(disc.values[PA])) / 360)
    zeros = {"x0": disc.frame.origin[0], "y0": disc.frame.origin[1], "vsys": disc.zero_kms}
    zero = 360.0 * turns if name == "pa" else zeros.get(name, 0.0)
    factor = 1.0 if name in zeros else math.radians(1)
    low, high, mean = ((value - zero) * factor for value in prior[:3])
    return Prior(low, high, mean, prior.sigma * factor)


def with_given(parameters: Parameters, given: Mapping[str, Prior], disc: ThickDisc) -> Parameters:
    """Return the priors with the user's added."""
    lower, upper = parameters.lower.copy(), parameters.upper.copy()
    rows, targets = [parameters.rows], list(parameters.targets)
    for name, stated in given.items():
        place, prior = PLACES[name], _in_disc_units(name, stated, disc)
        if math.isinf(prior.sigma):
            lower[place], upper[place] = prior.low, prior.high
            continue
        rows.append(np.eye(lower.size)[[place]] / prior.sigma)
        targets.append(prior.mean / prior.sigma)
    return replace(
        parameters, lower=lower, upper=upper, rows=np.vstack(rows), targets=np.array(targets)
    )
