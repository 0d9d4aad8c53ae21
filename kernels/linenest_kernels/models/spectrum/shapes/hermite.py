"""The Gauss-Hermite series of van der Marel and Franx (1993), centred on its highest point.

    g(u) = exp(-u**2 / 2) p(u),  p(u) = 1 + h3 H3(u) + h4 H4(u)
    H3 = (2 u**3 - 3 u) / sqrt(3),  H4 = (4 u**4 - 12 u**2 + 3) / sqrt(24)

With g highest at u0, the profile is g(u0 + offset / sigma) / g(u0).
"""

import math
from typing import Any, NamedTuple

from linenest_kernels.backend.fastmath import LOG2_E, exp2, f32
from linenest_kernels.backend.jit import Doubles, Singles, implements, inline, kernel
from linenest_kernels.backend.packs import Pack, at_least, load, store
from linenest_kernels.backend.team import each, serial
from linenest_kernels.models.spectrum.shapes import protocol
from linenest_kernels.models.spectrum.shapes.protocol import CENTRE, FIRST_EXTRA, LN_SIGMA, PEAK

H3, H4 = FIRST_EXTRA, FIRST_EXTRA + 1
_TOP, _NORM = CENTRE, H3  # rows of `terms`
_REACH = f32(6.5)  # in sigma; beyond it the profile is under 1e-5
_FALL = f32(-0.5) * LOG2_E
_OF_H3, _OF_H4 = f32(3.0**-0.5), f32(24.0**-0.5)
_NEWTON_STEPS = 7
_LEAST_BEND = f32(0.8)  # holds back the first steps on a flat top


class Hermite(NamedTuple):
    """It needs no tables."""


@inline
def _h3(u: Any) -> Any:
    return _OF_H3 * u * (f32(2.0) * u * u - f32(3.0))


@inline
def _h4(u: Any) -> Any:
    return _OF_H4 * ((f32(4.0) * u * u - f32(12.0)) * u * u + f32(3.0))


@inline
def _series(u: Any, h3: Any, h4: Any) -> Any:
    return exp2(u * u * _FALL) * (f32(1.0) + h3 * _h3(u) + h4 * _h4(u))


@inline
def _slope_terms(u: Any) -> tuple[Any, Any]:
    """Return the factors of h3 and h4 in p' - u p, which is g' over the Gaussian."""
    square = u * u
    return (
        _OF_H3 * ((f32(9.0) - f32(2.0) * square) * square - f32(3.0)),
        _OF_H4 * u * ((f32(28.0) - f32(4.0) * square) * square - f32(27.0)),
    )


@inline
def _slope(u: Any, h3: Any, h4: Any) -> Any:
    of_h3, of_h4 = _slope_terms(u)
    return h3 * of_h3 + h4 * of_h4 - u


@inline
def _bend(u: Any, h3: Any, h4: Any) -> Any:
    """Return minus the derivative of `_slope`."""
    square = u * u
    of_h3 = _OF_H3 * u * (f32(18.0) - f32(8.0) * square)
    of_h4 = _OF_H4 * ((f32(84.0) - f32(20.0) * square) * square - f32(27.0))
    return f32(1.0) - h3 * of_h3 - h4 * of_h4


@kernel
def _top(h3: Any, h4: Any) -> Any:
    """Return u0, by Newton's method."""
    u = h3 * f32(-1.5)
    for step in serial(_NEWTON_STEPS):
        u += _slope(u, h3, h4) / at_least(_bend(u, h3, h4), _LEAST_BEND if step < 2 else f32(0.1))
    return u


@implements(protocol.reach, Hermite)
def _reach(shape: Hermite, sigma: Any) -> Any:
    return _REACH * sigma


@implements(protocol.prepare, Hermite)
def _prepare(
    shape: Hermite, theta: Singles, terms: Singles, at: int, lane: int, sigma: Pack
) -> None:
    h3, h4 = load(theta, at + H3, lane), load(theta, at + H4, lane)
    top = _top(h3, h4)
    store(top, terms, at + _TOP, lane)
    store(f32(1.0) / sigma, terms, at + LN_SIGMA, lane)
    store(f32(1.0) / _series(top, h3, h4), terms, at + _NORM, lane)


@implements(protocol.profile_at, Hermite)
def _profile_at(
    shape: Hermite, theta: Singles, terms: Singles, at: int, lane: int, offset: Pack
) -> Pack:
    u = offset * load(terms, at + LN_SIGMA, lane) + load(terms, at + _TOP, lane)
    h3, h4 = load(theta, at + H3, lane), load(theta, at + H4, lane)
    profile: Pack = _series(u, h3, h4) * load(terms, at + _NORM, lane)
    return profile


@implements(protocol.fill_profile, Hermite)
def _fill_profile(shape: Hermite, block: Doubles, x: Singles, out: Singles) -> None:
    h3, h4, centre = f32(block[H3]), f32(block[H4]), f32(block[CENTRE])
    top, inverse_sigma = _top(h3, h4), f32(math.exp(-block[LN_SIGMA]))
    norm = f32(1.0) / _series(top, h3, h4)
    for i in each(x.size):
        out[i] = norm * _series((x[i] - centre) * inverse_sigma + top, h3, h4)


@implements(protocol.fill_slopes, Hermite)
def _fill_slopes(
    shape: Hermite,
    block: Doubles,
    x: Singles,
    weight: Singles,
    rows: Singles,
    first: int,
    last: int,
) -> None:
    by_peak, by_centre = rows[PEAK, first:last], rows[CENTRE, first:last]
    by_ln_sigma, by_h3, by_h4 = (
        rows[LN_SIGMA, first:last],
        rows[H3, first:last],
        rows[H4, first:last],
    )
    h3, h4, centre = f32(block[H3]), f32(block[H4]), f32(block[CENTRE])
    top, inverse_sigma = _top(h3, h4), f32(math.exp(-block[LN_SIGMA]))
    peak, norm, bend = f32(block[PEAK]), f32(1.0) / _series(top, h3, h4), _bend(top, h3, h4)
    # As h3 or h4 changes, the top moves and so does its height.
    moves_h3, moves_h4 = _slope_terms(top)
    moves_h3, moves_h4, at_top = moves_h3 / bend, moves_h4 / bend, norm * exp2(top * top * _FALL)
    rises_h3, rises_h4 = at_top * _h3(top), at_top * _h4(top)
    for i in each(x.size):
        offset, profile = (x[i] - centre) * inverse_sigma, by_peak[i] * weight[i]
        u = offset + top
        gaussian = peak * norm * weight[i] * exp2(u * u * _FALL)
        slope = gaussian * _slope(u, h3, h4)
        by_peak[i], by_centre[i], by_ln_sigma[i] = profile, -slope * inverse_sigma, -slope * offset
        by_h3[i] = slope * moves_h3 + gaussian * _h3(u) - peak * profile * rises_h3
        by_h4[i] = slope * moves_h4 + gaussian * _h4(u) - peak * profile * rises_h4


@implements(protocol.derived, Hermite)
def _derived(shape: Hermite, which: int, block: Any, sigma: Any) -> Any:
    """Return the area, or else the velocity of the Gaussian that the series multiplies."""
    h3, h4 = block[H3], block[H4]
    top = _top(h3, h4)
    if which != protocol.AREA:
        return block[CENTRE] - top * sigma
    height = math.exp(-0.5 * top * top) * (1.0 + h3 * _h3(top) + h4 * _h4(top))
    return math.sqrt(2.0 * math.pi) * block[PEAK] * sigma * (1.0 + 3.0 * _OF_H4 * h4) / height


@implements(protocol.start_extras, Hermite)
def _start_extras(shape: Hermite, block: Doubles) -> None:
    block[H3] = block[H4] = 0.0
