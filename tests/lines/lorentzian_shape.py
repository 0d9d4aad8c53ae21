"""The kernel file of a shape that linenest lacks: a Lorentzian, with a fourth parameter to skew it.

With u the offset over the half-width and q = 1 / (1 + u**2), the profile is q (1 + skew u q).
"""

import math
from typing import NamedTuple

from linenest_kernels.backend.fastmath import f32
from linenest_kernels.backend.jit import implements, inline
from linenest_kernels.backend.packs import load, store
from linenest_kernels.backend.team import each
from linenest_kernels.models.spectrum.shapes import protocol
from linenest_kernels.models.spectrum.shapes.protocol import CENTRE, FIRST_EXTRA, LN_SIGMA, PEAK

SKEW = FIRST_EXTRA


class Lorentzian(NamedTuple):
    pass


@inline
def _profile(u, skew):
    q = f32(1.0) / (f32(1.0) + u * u)
    return q * (f32(1.0) + skew * u * q)


@implements(protocol.reach, Lorentzian)
def _reach(shape, sigma):
    return f32(100.0) * sigma


@implements(protocol.prepare, Lorentzian)
def _prepare(shape, theta, terms, at, lane, sigma):
    store(f32(1.0) / sigma, terms, at + LN_SIGMA, lane)


@implements(protocol.profile_at, Lorentzian)
def _profile_at(shape, theta, terms, at, lane, offset):
    return _profile(offset * load(terms, at + LN_SIGMA, lane), load(theta, at + SKEW, lane))


@implements(protocol.fill_profile, Lorentzian)
def _fill_profile(shape, block, x, out):
    inverse = math.exp(-block[LN_SIGMA])
    for i in each(x.size):
        out[i] = _profile((x[i] - block[CENTRE]) * inverse, block[SKEW])


@implements(protocol.fill_slopes, Lorentzian)
def _fill_slopes(shape, block, x, weight, rows, first, last):
    inverse = math.exp(-block[LN_SIGMA])
    for i in each(x.size):
        u = (x[i] - block[CENTRE]) * inverse
        q = 1.0 / (1.0 + u * u)
        scale = block[PEAK] * weight[i] * q * q
        by_u = scale * (block[SKEW] * (1.0 - 4.0 * u * u * q) - 2.0 * u)
        rows[PEAK, first + i] *= weight[i]
        rows[CENTRE, first + i], rows[LN_SIGMA, first + i] = -by_u * inverse, -by_u * u
        rows[SKEW, first + i] = scale * u


@implements(protocol.derived, Lorentzian)
def _derived(shape, which, block, sigma):
    return math.pi * block[PEAK] * sigma if which == protocol.AREA else 2.0 * sigma
