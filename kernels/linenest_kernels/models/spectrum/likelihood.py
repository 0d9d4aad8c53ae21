"""The likelihood of the Gaussian model: for many points at once, and with its derivatives."""

import math

from linenest_kernels.backend.fastmath import LOG2_E, exp, exp2, f32, log, split_exponent
from linenest_kernels.backend.jit import Doubles, Ints, Singles, implements, inline, kernel
from linenest_kernels.backend.packs import Pack, any_negative, load, splat, store
from linenest_kernels.backend.team import alone, each, each_pack, serial
from linenest_kernels.models.spectrum.model import (
    BASELINE,
    BLOCK_SIZE,
    CENTRE,
    LN_SCALE,
    LN_SIGMA,
    PEAK,
    REACH,
    Spectrum,
    padded,
    subtract_model,
)
from linenest_kernels.numerics.linalg import GROUP, gram
from linenest_kernels.numerics.student_t import reweigh, unpack
from linenest_kernels.sampler.protocol import Scratch, linearise, ln_likelihood, n_parameters

# The rows of `scratch.lanes`. Each component has its own of the last two, in turn.
_EXPONENT, _LN_MANTISSA, _FALL, _REACH = range(4)
_MOST_COMPONENTS = 63  # a bit each


@inline
def _measure_components(model: Spectrum, m: int, theta: Singles, lane: int, lanes: Singles) -> None:
    """Store how fast the log2 of each component falls, and how far it reaches."""
    for component in serial(m):
        sigma = exp(load(theta, n_parameters(model, component) + LN_SIGMA, lane))
        store(f32(-0.5) * LOG2_E / (sigma * sigma), lanes, _FALL + 2 * component, lane)
        store(f32(REACH) * sigma, lanes, _REACH + 2 * component, lane)


@inline
def _components_near(
    model: Spectrum, m: int, theta: Singles, low: f32, high: f32, lane: int, lanes: Singles
) -> int:
    """Return a bit for each component that reaches between two positions in any lane of a pack."""
    middle, half, near = f32(0.5) * (high + low), f32(0.5) * (high - low), 0
    for component in serial(m):
        apart = abs(load(theta, n_parameters(model, component) + CENTRE, lane) - middle)
        near |= any_negative(apart - half - load(lanes, _REACH + 2 * component, lane)) << component
    return near


@inline
def _four_residuals(
    model: Spectrum, near: int, theta: Singles, i: int, lane: int, lanes: Singles
) -> tuple[Pack, Pack, Pack, Pack]:
    """Return the data less the model in four channels, which share the loads of the parameters."""
    x, flux, level = model.x, model.flux, load(theta, BASELINE, lane)
    a, b, c, d = flux[i] - level, flux[i + 1] - level, flux[i + 2] - level, flux[i + 3] - level
    for order in serial(1, model.n_shared - BASELINE):
        level, polynomial = load(theta, BASELINE + order, lane), model.basis[order]
        a, b = a - polynomial[i] * level, b - polynomial[i + 1] * level
        c, d = c - polynomial[i + 2] * level, d - polynomial[i + 3] * level
    for component in serial(_MOST_COMPONENTS):
        if near >> component == 0:
            break
        if near >> component & 1:
            at = n_parameters(model, component)
            peak, centre = load(theta, at + PEAK, lane), load(theta, at + CENTRE, lane)
            fall = load(lanes, _FALL + 2 * component, lane)
            p, q, r, s = x[i] - centre, x[i + 1] - centre, x[i + 2] - centre, x[i + 3] - centre
            a, b = a - peak * exp2(p * p * fall), b - peak * exp2(q * q * fall)
            c, d = c - peak * exp2(r * r * fall), d - peak * exp2(s * s * fall)
    return a, b, c, d


@implements(ln_likelihood, Spectrum)
def _ln_likelihood(model: Spectrum, m: int, theta: Singles, out: Doubles, scratch: Scratch) -> None:
    n, tails, is_data, one = model.n_channels, model.noise.tails, model.basis[0], f32(1.0)
    stretch = 8 if n < 256 else 32  # of channels, for which the near components are found at once
    for lane in each_pack(out.size):
        _measure_components(model, m, theta, lane, scratch.lanes)
        inverse = exp(-load(theta, LN_SCALE, lane)) * f32(1.0 / tails.width)
        # The channels' factors are multiplied up, so that all share one logarithm.
        mantissa, exponent, near = splat(1.0), splat(0.0), 0
        for i in serial(0, n, 4):
            if i & (stretch - 1) == 0:
                low, high = model.x[i], model.x[min(i + stretch, n) - 1]
                near = _components_near(model, m, theta, low, high, lane, scratch.lanes)
            a, b, c, d = _four_residuals(model, near, theta, i, lane, scratch.lanes)
            if i + 4 > n:
                b, c, d = b * is_data[i + 1], c * is_data[i + 2], d * is_data[i + 3]
            a, b, c, d = a * inverse, b * inverse, c * inverse, d * inverse
            product = (one + a * a) * (one + b * b) * (one + c * c) * (one + d * d)
            mantissa, carried = split_exponent(mantissa * product)
            exponent += carried
        store(exponent, scratch.lanes, _EXPONENT, lane)
        store(log(mantissa), scratch.lanes, _LN_MANTISSA, lane)
    for lane in each(out.size):
        cost = math.log(2.0) * scratch.lanes[_EXPONENT, lane] + scratch.lanes[_LN_MANTISSA, lane]
        ln_l = n * (tails.ln_norm - theta[LN_SCALE, lane]) - tails.power * cost
        out[lane] = ln_l / model.noise.temper


@kernel
def differentiate(
    model: Spectrum, m: int, theta: Doubles, weight: Singles, rows: Singles, support: Ints
) -> None:
    """Write the model's derivatives times `weight`, each in the row of its parameter.

    The components' rows and `support` must be as `subtract_model` left them.
    """
    for order in range(model.n_shared - BASELINE):
        row, polynomial = rows[BASELINE + order], model.basis[order]
        for i in each(weight.size):
            row[i] = weight[i] * polynomial[i]
    for component in serial(m):
        at = model.n_shared + BLOCK_SIZE * component
        first, last = support[component, 0], support[component, 1]
        x, factor, by_peak = model.x[first:last], weight[first:last], rows[at + PEAK, first:last]
        by_centre, by_width = rows[at + CENTRE, first:last], rows[at + LN_SIGMA, first:last]
        peak, centre = f32(theta[at + PEAK]), f32(theta[at + CENTRE])
        sharpness = exp(f32(-theta[at + LN_SIGMA]))
        for i in each(x.size):
            offset, shape = (x[i] - centre) * sharpness, by_peak[i] * factor[i]
            by_peak[i] = shape
            by_centre[i] = peak * shape * offset * sharpness
            by_width[i] = peak * shape * offset * offset


@implements(linearise, Spectrum)
def _linearise(
    model: Spectrum, m: int, theta: Doubles, gradient: Doubles, curvature: Doubles, scratch: Scratch
) -> float:
    length, size = padded(model.n_channels), n_parameters(model, m)
    # Unused rows come first, so that each component's three fill one group.
    unused = -model.n_shared % GROUP
    n_whole = (unused + model.n_shared) // GROUP
    rows, support = scratch.rows[unused:], scratch.support[n_whole:]
    residual, weight = rows[LN_SCALE, :length], rows[size, :length]
    for group in each(n_whole):
        scratch.support[group, 0], scratch.support[group, 1] = 0, length
    subtract_model(model, m, theta, residual, rows[model.n_shared :], support)
    for i in each(length):
        weight[i] = model.basis[0, i]
    ln_l, pull, bend = reweigh(
        model.noise.tails, theta[LN_SCALE], model.n_channels, residual, weight
    )
    differentiate(model, m, theta, weight, rows, support)
    gram(scratch.rows, n_whole + m, scratch.support, scratch.products)
    power = 1.0 / model.noise.temper
    unpack(scratch.products, unused, size, power, gradient, curvature)
    for _ in alone():
        gradient[LN_SCALE], curvature[LN_SCALE, LN_SCALE] = power * pull, power * bend
    return power * ln_l
