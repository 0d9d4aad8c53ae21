"""The Gaussian: exp(-u**2 / 2), where u is the offset from the centre over sigma."""

import math
from typing import Any, NamedTuple

from linenest_kernels.backend.fastmath import LOG2_E, exp, exp2, f32
from linenest_kernels.backend.jit import Doubles, Singles, implements
from linenest_kernels.backend.packs import Pack, load, store
from linenest_kernels.backend.team import each
from linenest_kernels.models.spectrum.shapes import protocol
from linenest_kernels.models.spectrum.shapes.protocol import CENTRE, LN_SIGMA, PEAK

_REACH = f32(5.0)  # in sigma; beyond it the profile is under 4e-6
_FALL = f32(-0.5) * LOG2_E  # of the profile's log2, by u**2
_ROOT_TWO_PI = f32(math.sqrt(2.0 * math.pi))


class Gaussian(NamedTuple):
    """It needs no tables."""


@implements(protocol.reach, Gaussian)
def _reach(shape: Gaussian, sigma: Any) -> Any:
    return _REACH * sigma


@implements(protocol.prepare, Gaussian)
def _prepare(
    shape: Gaussian, theta: Singles, terms: Singles, at: int, lane: int, sigma: Pack
) -> None:
    store(_FALL / (sigma * sigma), terms, at + LN_SIGMA, lane)


@implements(protocol.profile_at, Gaussian)
def _profile_at(
    shape: Gaussian, theta: Singles, terms: Singles, at: int, lane: int, offset: Pack
) -> Pack:
    return exp2(offset * offset * load(terms, at + LN_SIGMA, lane))


@implements(protocol.fill_profile, Gaussian)
def _fill_profile(shape: Gaussian, block: Doubles, x: Singles, out: Singles) -> None:
    centre, inverse_sigma = f32(block[CENTRE]), f32(1.0 / math.exp(block[LN_SIGMA]))
    for i in each(x.size):
        u = (x[i] - centre) * inverse_sigma
        out[i] = exp2(u * u * _FALL)


@implements(protocol.fill_slopes, Gaussian)
def _fill_slopes(
    shape: Gaussian,
    block: Doubles,
    x: Singles,
    weight: Singles,
    rows: Singles,
    first: int,
    last: int,
) -> None:
    by_peak, by_centre = rows[PEAK, first:last], rows[CENTRE, first:last]
    by_ln_sigma = rows[LN_SIGMA, first:last]
    peak, centre, inverse_sigma = f32(block[PEAK]), f32(block[CENTRE]), exp(f32(-block[LN_SIGMA]))
    for i in each(x.size):
        u, profile = (x[i] - centre) * inverse_sigma, by_peak[i] * weight[i]
        by_peak[i] = profile
        by_centre[i] = peak * profile * u * inverse_sigma
        by_ln_sigma[i] = peak * profile * u * u


@implements(protocol.derived, Gaussian)
def _area(shape: Gaussian, which: int, block: Any, sigma: Any) -> Any:
    return _ROOT_TWO_PI * block[PEAK] * sigma
