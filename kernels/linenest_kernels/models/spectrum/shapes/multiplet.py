"""Gaussian lines that share a velocity and a dispersion, with free ratios or an opacity.

With s**2 = sigma**2 + blur**2, and each channel's position as line j sees it,

    phi = sum over lines of height_j exp(-(x scale_j + shift_j - centre)**2 / (2 s**2))

A thin multiplet's profile is phi. Its extra parameters are ratios, each of which multiplies the
heights of some lines. A thick one has the single extra tau, and the profile

    (1 - exp(-tau phi)) / (1 - exp(-tau core))

where the constant `core` is about the highest phi, so that the peak hardly depends on tau.
"""

import math
from typing import Any, NamedTuple

from linenest_kernels.backend.fastmath import LOG2_E, exp2, f32
from linenest_kernels.backend.jit import Doubles, Ints, Singles, implements, inline, kernel
from linenest_kernels.backend.packs import Pack, any_negative, load, splat, store
from linenest_kernels.backend.team import each, serial
from linenest_kernels.models.spectrum.shapes import protocol
from linenest_kernels.models.spectrum.shapes.protocol import CENTRE, FIRST_EXTRA, LN_SIGMA, PEAK

TAU = FIRST_EXTRA
SCALE, SHIFT, HEIGHT = range(3)  # the columns of `lines` and `groups`
HALF_SPAN, STOP = 3, 4  # and of `groups` alone: its lines end before the row STOP
_LINE_REACH = CENTRE  # a row of `terms`
_REACH = f32(4.8)  # in sigma; beyond it a line is under 1e-5
_ROOT_FALL = f32(math.sqrt(0.5 * LOG2_E))  # exp(-u**2 / 2) is 2**-(u * this)**2
_ROOT_TWO_PI = math.sqrt(2.0 * math.pi)


class Multiplet(NamedTuple):
    """Every multiplet has this one type, so all share one compilation."""

    lines: Singles  # (lines, 3)
    ratios_of: Ints  # for each line, a bit for each ratio that multiplies it
    groups: (
        Singles  # (groups, 5): runs of close lines, with their usual height over the sum of squares
    )
    starts: Doubles  # of the extra parameters
    sums: Doubles  # (derived, 2, lines): each line's share of a numerator and of any denominator
    saturation: Doubles  # ln of the area over the thin one, by ln s and ln tau
    grid: tuple[float, float, float, float]  # its first ln s and step, then those of ln tau
    span: float  # the farthest that a line lies from the centre
    blur: float  # the sigma of the instrument and the channel
    core: float  # 0 for a thin multiplet


@inline
def _observed(shape: Multiplet, sigma: Any) -> Any:
    return math.sqrt(sigma * sigma + f32(shape.blur * shape.blur))


@inline
def _absorbed(depth: Any) -> Any:
    return f32(1.0) - exp2(depth * -LOG2_E)


@implements(protocol.reach, Multiplet)
def _reach(shape: Multiplet, sigma: Any) -> Any:
    return f32(shape.span) + f32(2.0) * _REACH * _observed(shape, sigma)  # lines may be stretched


@implements(protocol.prepare, Multiplet)
def _prepare(
    shape: Multiplet, theta: Singles, terms: Singles, at: int, lane: int, sigma: Pack
) -> None:
    observed = _observed(shape, sigma)
    store(_REACH * observed, terms, at + _LINE_REACH, lane)
    store(_ROOT_FALL / observed, terms, at + LN_SIGMA, lane)
    if shape.core > 0.0:
        at_core = _absorbed(load(theta, at + TAU, lane) * f32(shape.core))
        store(f32(1.0) / at_core, terms, at + TAU, lane)


@implements(protocol.four_profiles, Multiplet)
def _four_profiles(
    shape: Multiplet, theta: Singles, terms: Singles, at: int, lane: int, x: Singles, i: int
) -> tuple[Pack, Pack, Pack, Pack]:
    lines, groups, centre = shape.lines, shape.groups, load(theta, at + CENTRE, lane)
    middle, half = f32(0.5) * (x[i + 3] + x[i]), f32(0.5) * (x[i + 3] - x[i])
    reach, inverse = load(terms, at + _LINE_REACH, lane), load(terms, at + LN_SIGMA, lane)
    a = b = c = d = splat(0.0)
    is_near, first = False, 0
    for group in serial(groups.shape[0]):
        scale, stop = groups[group, SCALE], int(groups[group, STOP])
        apart = abs(middle * scale + groups[group, SHIFT] - centre)
        if any_negative(apart - reach - (half * scale + groups[group, HALF_SPAN])):
            is_near = True
            for line in serial(first, stop):
                height, bits = splat(lines[line, HEIGHT]), shape.ratios_of[line]
                for k in serial(shape.starts.size if bits else 0):
                    if bits >> k & 1:
                        height *= load(theta, at + FIRST_EXTRA + k, lane)
                step = inverse * lines[line, SCALE]
                u = (x[i] * lines[line, SCALE] + lines[line, SHIFT] - centre) * inverse
                a += height * exp2(-u * u)
                v = u + (x[i + 1] - x[i]) * step
                b += height * exp2(-v * v)
                v = u + (x[i + 2] - x[i]) * step
                c += height * exp2(-v * v)
                v = u + (x[i + 3] - x[i]) * step
                d += height * exp2(-v * v)
        first = stop
    if is_near and shape.core > 0.0:
        tau, norm = load(theta, at + TAU, lane), load(terms, at + TAU, lane)
        a, b = norm * _absorbed(tau * a), norm * _absorbed(tau * b)
        c, d = norm * _absorbed(tau * c), norm * _absorbed(tau * d)
    return a, b, c, d


@inline
def _ratio(block: Any, bits: int) -> float:
    """Return the product of the ratios that have a bit."""
    product, k = 1.0, FIRST_EXTRA
    while bits:
        product *= block[k] if bits & 1 else 1.0
        bits, k = bits >> 1, k + 1
    return product


@kernel
def _n_below(x: Singles, position: float) -> int:
    low, high = 0, x.size
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if x[middle] < position else (low, middle)
    return low


@inline
def _channels_of(lines: Singles, line: int, x: Singles, centre: f32, sigma: f32) -> tuple[int, int]:
    """Return the channels that one line reaches."""
    middle, half = (centre - lines[line, SHIFT]) / lines[line, SCALE], _REACH * sigma
    half /= lines[line, SCALE]
    return _n_below(x, middle - half), _n_below(x, middle + half)


@implements(protocol.fill_profile, Multiplet)
def _fill_profile(shape: Multiplet, block: Doubles, x: Singles, out: Singles) -> None:
    _fill(shape, block, x, out)


@kernel
def _fill(shape: Multiplet, block: Doubles, x: Singles, out: Singles) -> None:
    lines, centre = shape.lines, f32(block[CENTRE])
    sigma = f32(_observed(shape, math.exp(block[LN_SIGMA])))
    inverse = _ROOT_FALL / sigma
    for i in each(x.size):
        out[i] = 0.0
    for line in serial(lines.shape[0]):
        first, last = _channels_of(lines, line, x, centre, sigma)
        scale, shift = lines[line, SCALE], lines[line, SHIFT] - centre
        height = f32(lines[line, HEIGHT] * _ratio(block, shape.ratios_of[line]))
        for i in each(first, last):
            u = (x[i] * scale + shift) * inverse
            out[i] += height * exp2(-u * u)
    if shape.core > 0.0:
        tau, norm = f32(block[TAU]), f32(-1.0 / math.expm1(-block[TAU] * shape.core))
        for i in each(x.size):
            out[i] = norm * _absorbed(tau * out[i])


@implements(protocol.fill_slopes, Multiplet)
def _fill_slopes(
    shape: Multiplet,
    block: Doubles,
    x: Singles,
    weight: Singles,
    rows: Singles,
    first: int,
    last: int,
) -> None:
    _slopes_of_phi(shape, block, x, rows, first)
    profile, peak = rows[PEAK, first:last], f32(block[PEAK])
    by_centre, by_ln_sigma = rows[CENTRE, first:last], rows[LN_SIGMA, first:last]
    if shape.core > 0.0:
        by_tau, tau = rows[TAU, first:last], f32(block[TAU])
        norm = f32(-1.0 / math.expm1(-block[TAU] * shape.core))
        of_norm = f32(shape.core) * (norm - f32(1.0))
        for i in each(x.size):
            left = norm - profile[i]  # exp(-tau phi), times the norm
            by_centre[i] *= tau * left
            by_ln_sigma[i] *= tau * left
            by_tau[i] = by_tau[i] * left - profile[i] * of_norm
    for k in serial(CENTRE, FIRST_EXTRA + shape.starts.size):
        row = rows[k, first:last]
        for i in each(x.size):
            row[i] *= peak * weight[i]
    for i in each(x.size):
        profile[i] *= weight[i]


@kernel
def _slopes_of_phi(shape: Multiplet, block: Doubles, x: Singles, rows: Singles, start: int) -> None:
    """Write phi's derivatives from the column `start` on, and in the row of tau phi itself."""
    lines, centre, n_extras = shape.lines, f32(block[CENTRE]), shape.starts.size
    intrinsic = math.exp(block[LN_SIGMA])
    sigma = f32(_observed(shape, intrinsic))
    inverse, resolved = f32(1.0) / sigma, f32((intrinsic / sigma) ** 2)
    for k in serial(CENTRE, FIRST_EXTRA + n_extras):
        row = rows[k, start:]
        for i in each(x.size):
            row[i] = 0.0
    by_centre, by_ln_sigma = rows[CENTRE, start:], rows[LN_SIGMA, start:]
    for line in serial(lines.shape[0]):
        first, last = _channels_of(lines, line, x, centre, sigma)
        scale, shift, bits = lines[line, SCALE], lines[line, SHIFT] - centre, shape.ratios_of[line]
        height = f32(lines[line, HEIGHT] * _ratio(block, bits))
        for i in each(first, last):
            u = (x[i] * scale + shift) * inverse
            slope = height * exp2(-u * u * (_ROOT_FALL * _ROOT_FALL)) * u
            by_centre[i] += slope * inverse
            by_ln_sigma[i] += slope * u * resolved
        for k in serial(n_extras):
            if shape.core > 0.0 or bits >> k & 1:
                row = rows[FIRST_EXTRA + k, start:]
                height = f32(lines[line, HEIGHT] * _ratio(block, bits & ~(1 << k)))
                for i in each(first, last):
                    u = (x[i] * scale + shift) * (inverse * _ROOT_FALL)
                    row[i] += height * exp2(-u * u)


@inline
def _weighted_sum(shape: Multiplet, which: int, side: int, block: Any) -> float:
    total = 0.0
    for line in serial(shape.ratios_of.size):
        if shape.sums[which, side, line] > 0.0:
            total += shape.sums[which, side, line] * _ratio(block, shape.ratios_of[line])
    return total


@inline
def _cell(value: float, first: float, step: float, count: int) -> tuple[int, float]:
    place = min(max((value - first) / step, 0.0), count - 1.001)
    return int(place), place - int(place)


@inline
def _ln_saturation(shape: Multiplet, sigma: float, tau: float) -> float:
    table, grid = shape.saturation, shape.grid
    row, up = _cell(math.log(sigma), grid[0], grid[1], table.shape[0])
    column, along = _cell(math.log(tau), grid[2], grid[3], table.shape[1])
    low = table[row, column] + along * (table[row, column + 1] - table[row, column])
    high = table[row + 1, column] + along * (table[row + 1, column + 1] - table[row + 1, column])
    return float(low + up * (high - low))


@implements(protocol.derived, Multiplet)
def _derived(shape: Multiplet, which: int, block: Any, sigma: Any) -> Any:
    """A thick multiplet has its area and T; a thin one has the values that `sums` describes."""
    observed = _observed(shape, sigma)
    if shape.core > 0.0:
        amplitude = -block[PEAK] / math.expm1(-block[TAU] * shape.core)
        if which != protocol.AREA:
            return amplitude
        kept = math.exp(_ln_saturation(shape, observed, block[TAU]))
        return _ROOT_TWO_PI * observed * amplitude * block[TAU] * kept
    above, below = _weighted_sum(shape, which, 0, block), _weighted_sum(shape, which, 1, block)
    return above / below if below > 0.0 else _ROOT_TWO_PI * observed * block[PEAK] * above


@implements(protocol.denominator, Multiplet)
def _denominator(shape: Multiplet, which: int, block: Any, sigma: Any) -> Any:
    if shape.core > 0.0:
        return 0.0
    return _weighted_sum(shape, which, 1, block) * block[PEAK] * _observed(shape, sigma)


@implements(protocol.stack_lines, Multiplet)
def _stack_lines(shape: Multiplet, x: Singles, residual: Singles, out: Singles) -> None:
    groups = shape.groups
    for i in serial(x.size):
        out[i] = 0.0
    for group in serial(groups.shape[0]):
        nearest = 0
        for i in serial(x.size):
            wanted = (x[i] - groups[group, SHIFT]) / groups[group, SCALE]
            while nearest + 1 < x.size and x[nearest + 1] + x[nearest] < wanted + wanted:
                nearest += 1
            if abs(x[nearest] - wanted) < 1.5:
                out[i] += groups[group, HEIGHT] * residual[nearest]


@implements(protocol.start_extras, Multiplet)
def _start_extras(shape: Multiplet, block: Doubles) -> None:
    for k in serial(shape.starts.size):
        block[FIRST_EXTRA + k] = shape.starts[k]
