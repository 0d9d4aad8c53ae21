"""The rings, priors and starts for one galaxy, from its initial disc and the user's options."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from linenest.arrays import Floats, Indices
from linenest.rings.field import Frame
from linenest.rings.initial_fit import InitialDisc, half_span, robust_rms
from linenest.rings.model.cells import Cells
from linenest.rings.model.disc import CURVE_DEGREE, Disc, Splines
from linenest.rings.options import Prior, RingOptions
from linenest_kernels.models.rings.model import (
    EXPANSION,
    FLOOR,
    INC,
    LN_SCALE,
    N_SCALARS,
    PA,
    ROTATION,
    SMEARING,
    VSYS,
    X0,
    Y0,
)

DEFAULT_RINGS = 20
MAX_RINGS = 60
INC_RANGE = math.radians(5), math.radians(87)
_MAX_SMEARING = 2.0
_BOUNDED = ("inc", "smearing")  # a Gaussian prior must not carry these past their limits
_CENTRE_SIGMA = 0.15  # of the galaxy's radius, about the middle of its outline
_BEND_SIGMA = 0.7  # change in a curve's slope at one knot, over amplitude / radius
_WARP_SIGMA = math.radians(30)  # from one coefficient of an angle to the next


def plan_rings(
    cells: Cells, initial: InitialDisc, frame: Frame, options: RingOptions, *, is_solid: bool
) -> tuple[Splines, float]:
    """Return the splines that cover a galaxy, and the ring width in arcsec."""
    major, radius = initial.in_plane(frame.to_sky(cells.x, cells.y))
    # A ring that is seen only near the minor axis says nothing of rotation.
    outermost = max(min(radius.max(), 1.1 * np.abs(major).max()), frame.beam_arcsec)
    cell_arcsec = cells.side_pixels * frame.pixel_arcsec
    width = options.ring_width or max(frame.beam_arcsec, cell_arcsec, outermost / DEFAULT_RINGS)
    width = np.clip(width, outermost / MAX_RINGS, outermost)
    edges = np.linspace(0, outermost, max(round(outermost / width), 1) + 1)
    # A curve turns over near the centre, where the first ring is split as finely as it is seen.
    finest = max(frame.beam_arcsec / 2, 0.75 * cell_arcsec)
    n_splits = int(np.clip(round(math.log2(edges[1] / finest)), 0, 2))
    inner = edges[1] / 2.0 ** np.arange(n_splits, 0, -1)
    whole, priors = edges[[0, -1]], options.priors()
    knots = {ROTATION: np.concatenate([[0], inner, edges[1:]]), PA: whole, INC: whole}
    degrees = {ROTATION: CURVE_DEGREE, PA: options.pa_order or 0, INC: options.inc_order or 0}
    if options.expansion or "vexp" in priors:
        knots[EXPANSION] = np.linspace(0, outermost, (len(edges) + 2) // 3 + 1)
        degrees[EXPANSION] = 1
    if is_solid:
        knots[ROTATION], degrees[ROTATION] = whole, 1
    for name, profile in (("vrot", ROTATION), ("vexp", EXPANSION), ("pa", PA), ("inc", INC)):
        if name in priors and priors[name].low == priors[name].high:
            knots[profile], degrees[profile] = whole, 0
    return Splines.of(knots, degrees, not {"vrot", "vexp"} & priors.keys()), float(width)


@dataclass(frozen=True, eq=False)
class Parameters:
    """The prior of a disc's values: a box, and a unit Gaussian in rows @ values - targets."""

    start: Floats
    lower: Floats
    upper: Floats
    step: Floats
    """For finite differences; 0 for the parameters of the noise."""
    rows: Floats
    targets: Floats

    @property
    def free(self) -> Indices:
        return np.flatnonzero(self.upper > self.lower)

    def fixing(self, places: Sequence[int], values: Floats) -> Parameters:
        """Return these priors with `values` as the start, and some of them fixed."""
        lower, upper = self.lower.copy(), self.upper.copy()
        lower[places] = upper[places] = values[places]
        return replace(self, start=values, lower=lower, upper=upper)

    def inside(self, values: Floats) -> Floats:
        """Move values a little way into the box."""
        margin = 1e-3 * (self.upper - self.lower)
        return np.asarray(values.clip(self.lower + margin, self.upper - margin))


def plan_parameters(
    disc: Disc, cells: Cells, initial: InitialDisc, options: RingOptions, smearing: float
) -> Parameters:
    """Return the default priors, with the user's in place of some."""
    boxes, splines = _default_boxes(disc, cells, initial, smearing), disc.splines
    unit = np.eye(splines.n_values)
    outline = np.array([cells.x.mean(), cells.y.mean()]) - disc.frame.origin
    centre_sigma = _CENTRE_SIGMA * splines.reach_arcsec / disc.frame.pixel_arcsec
    bend_sigma = _BEND_SIGMA * half_span(cells.velocity_kms) * _deprojection(splines, initial.inc)
    gaussians = {
        "x0": (unit[[X0]], outline[0], centre_sigma),
        "y0": (unit[[Y0]], outline[1], centre_sigma),
        "bends": (_bends(splines), 0.0, bend_sigma),
        "twists": (np.diff(unit[splines.places(PA)], axis=0), 0.0, _WARP_SIGMA),
        "tilts": (np.diff(unit[splines.places(INC)], axis=0), 0.0, _WARP_SIGMA),
    }
    start, lower, upper, step = boxes.T
    for name, given in options.priors().items():
        places, prior = _in_kernel_units(name, given, disc, initial)
        gaussians.pop(name, None)
        if name == "smearing":
            lower[places], upper[places] = 0.0, _MAX_SMEARING
        if math.isinf(prior.sigma):
            lower[places], upper[places] = prior.low, prior.high
            continue
        # A curve's prior holds in each ring, an angle's for its mean.
        rows = unit[places].mean(axis=0, keepdims=True) if name in ("pa", "inc") else unit[places]
        gaussians[name] = rows, prior.mean, prior.sigma
        reach = np.minimum(5 * prior.sigma, upper - lower)[places] * (name not in _BOUNDED)
        lower[places] = np.minimum(lower[places], prior.mean - reach)
        upper[places] = np.maximum(upper[places], prior.mean + reach)
    rows = np.vstack([rows / sigma for rows, _, sigma in gaussians.values()])
    targets = [mean / sigma for rows, mean, sigma in gaussians.values() for _ in rows]
    return Parameters(start, lower, upper, step, rows, np.array(targets))


def _default_boxes(disc: Disc, cells: Cells, initial: InitialDisc, smearing: float) -> Floats:
    """Return a row of start, lower limit, upper limit and step for each value."""
    frame, splines = disc.frame, disc.splines
    amplitude = half_span(cells.velocity_kms)
    scatter = robust_rms(cells.velocity_kms - initial.velocity(frame.to_sky(cells.x, cells.y)))
    size = splines.reach_arcsec / frame.pixel_arcsec
    speed = amplitude * _deprojection(splines, INC_RANGE[0])

    boxes = np.zeros((splines.n_values, 4))
    boxes[LN_SCALE, :3] = np.log([scatter + 2e-3 * amplitude, 1e-3 * amplitude, 5 * amplitude])
    boxes[FLOOR] = (0.5, 1e-3, 1, 0) if np.ptp(cells.variance) else (1, 1, 1, 0)
    for place, middle in zip((X0, Y0), np.linalg.solve(frame.matrix, initial[:2]), strict=True):
        boxes[place] = middle, middle - size, middle + size, 5e-4 * size
    boxes[VSYS] = 0, -1.5 * amplitude, 1.5 * amplitude, 1e-2 * amplitude
    boxes[SMEARING] = smearing, smearing, smearing, 1e-2
    boxes[splines.places(PA)] = initial.pa, initial.pa - 1.5, initial.pa + 1.5, 1e-3
    boxes[splines.places(INC)] = initial.inc, *INC_RANGE, 1e-3
    boxes[splines.places(EXPANSION)] = 0, -speed, speed, 1e-2 * amplitude
    rotation = splines.places(ROTATION)
    boxes[rotation] = 0, -speed, 3 * speed, 1e-2 * amplitude
    curve = initial.curve(splines.anchor_arcsec[rotation - N_SCALARS])
    boxes[rotation, 0] = curve * _deprojection(splines, initial.inc)
    return boxes


def _deprojection(splines: Splines, inc: float) -> float:
    """Return the factor from a velocity along the line of sight to a curve's coefficient."""
    return 1.0 if splines.is_projected else 1 / math.sin(inc)


def _bends(splines: Splines) -> Floats:
    """Return rows that give each change in the slope of the velocities, times its radius.

    They are zero for a solid body, and let the curve bend most near the centre.
    """
    rows = []
    for profile in (ROTATION, EXPANSION):
        places = splines.places(profile)
        radii = np.concatenate([[0], splines.anchor_arcsec[places - N_SCALARS]])
        heights = np.vstack([np.zeros(splines.n_values), np.eye(splines.n_values)[places]])
        slopes = np.diff(heights, axis=0) / np.diff(radii)[:, None]
        rows.append(np.diff(slopes, axis=0) * radii[1:-1, None])
    return np.vstack(rows)


def _in_kernel_units(
    name: str, prior: Prior, disc: Disc, initial: InitialDisc
) -> tuple[Indices, Prior]:
    """Return the places of a parameter's values, and its prior in the kernels' units."""
    turns = round((prior.middle - math.degrees(initial.pa)) / 360)
    splines, degree = disc.splines, math.radians(1)
    places, zero, factor = {
        "x0": ([X0], disc.frame.origin[0], 1.0),
        "y0": ([Y0], disc.frame.origin[1], 1.0),
        "vsys": ([VSYS], disc.zero_kms, 1.0),
        "smearing": ([SMEARING], 0.0, 1.0),
        "pa": (splines.places(PA), 360.0 * turns, degree),
        "inc": (splines.places(INC), 0.0, degree),
        "vrot": (splines.places(ROTATION), 0.0, 1.0),
        "vexp": (splines.places(EXPANSION), 0.0, 1.0),
    }[name]
    low, high, mean = ((value - zero) * factor for value in prior[:3])
    return np.asarray(places), Prior(low, high, mean, prior.sigma * factor)
