"""The likelihood of the Gaussian model: for many points at once, and with its derivatives."""

from linenest_kernels.fastmath import exp, f32, log
from linenest_kernels.gaussians.model import (
    BASELINE,
    BLOCK_SIZE,
    CENTRE,
    LN_SCALE,
    LN_SIGMA,
    PEAK,
    REACH,
    Spectrum,
    channel_range,
    gaussian,
    padded,
    subtract_model,
)
from linenest_kernels.jit import Doubles, Ints, Singles, implements, kernel
from linenest_kernels.linalg import GROUP, gram
from linenest_kernels.model import LANES, Scratch, linearise, ln_likelihood, n_parameters
from linenest_kernels.student_t import reweigh, unpack

# The rows of `scratch.lanes`, addressed through one flat view: at fixed distances the compiler
# can see that they do not overlap.
_A, _B, _C, _D, _INVERSE_SCALE, _COST, _SHARPNESS = (row * LANES for row in range(7))


@kernel
def _measure_components(
    model: Spectrum, m: int, theta: Singles, n_lanes: int, scratch: Scratch
) -> None:
    """Store each component's 1 / sigma, and the channels that it reaches in any lane."""
    for component in range(m):
        block = theta[model.n_shared + BLOCK_SIZE * component :]
        centre, ln_sigma = block[CENTRE], block[LN_SIGMA]
        sharpness = scratch.lanes[_SHARPNESS // LANES + component]
        low, high = 1 << 30, -(1 << 30)  # integers, since their extremes vectorise
        for lane in range(n_lanes):
            sharpness[lane] = exp(-ln_sigma[lane])
            reach = f32(REACH) / sharpness[lane]
            low, high = min(low, int(centre[lane] - reach)), max(high, int(centre[lane] + reach))
        first, last = channel_range(model.x, model.n_channels, low - 1.0, high + 1.0)
        scratch.support[component, 0], scratch.support[component, 1] = first, last


@implements(ln_likelihood, Spectrum)
def _ln_likelihood(model: Spectrum, m: int, theta: Singles, out: Doubles, scratch: Scratch) -> None:
    n_lanes, flat = out.size, scratch.lanes.reshape(-1)
    x, flux, basis = model.x, model.flux, model.basis
    _measure_components(model, m, theta, n_lanes, scratch)
    ln_scale, level, tails = theta[LN_SCALE], theta[BASELINE], model.noise.tails
    for lane in range(n_lanes):
        flat[_INVERSE_SCALE + lane], flat[_COST + lane] = (
            exp(-ln_scale[lane]) / f32(tails.width),
            0.0,
        )
        out[lane] = model.n_channels * (tails.ln_norm - ln_scale[lane])
    # Four channels a pass share the loads of the parameters, and one logarithm.
    for i in range(0, model.n_channels, 4):
        a, b, c, d = flux[i], flux[i + 1], flux[i + 2], flux[i + 3]
        for lane in range(n_lanes):
            value = level[lane]
            flat[_A + lane], flat[_B + lane] = a - value, b - value
            flat[_C + lane], flat[_D + lane] = c - value, d - value
        for order in range(1, model.n_shared - BASELINE):
            row = theta[BASELINE + order]
            for channel in range(4):
                residual, value = scratch.lanes[channel], basis[order, i + channel]
                for lane in range(n_lanes):
                    residual[lane] -= value * row[lane]
        a, b, c, d = x[i], x[i + 1], x[i + 2], x[i + 3]
        for component in range(m):
            if scratch.support[component, 0] <= i < scratch.support[component, 1]:
                first = model.n_shared + BLOCK_SIZE * component
                peaks, centres = theta[first + PEAK], theta[first + CENTRE]
                sharpnesses = scratch.lanes[_SHARPNESS // LANES + component]
                for lane in range(n_lanes):
                    peak, centre, sharpness = peaks[lane], centres[lane], sharpnesses[lane]
                    flat[_A + lane] -= peak * gaussian((a - centre) * sharpness)
                    flat[_B + lane] -= peak * gaussian((b - centre) * sharpness)
                    flat[_C + lane] -= peak * gaussian((c - centre) * sharpness)
                    flat[_D + lane] -= peak * gaussian((d - centre) * sharpness)
        a, b, c, d = basis[0, i], basis[0, i + 1], basis[0, i + 2], basis[0, i + 3]
        for lane in range(n_lanes):
            inverse, one = flat[_INVERSE_SCALE + lane], f32(1.0)
            p, q = a * flat[_A + lane] * inverse, b * flat[_B + lane] * inverse
            r, s = c * flat[_C + lane] * inverse, d * flat[_D + lane] * inverse
            flat[_COST + lane] += log((one + p * p) * (one + q * q) * (one + r * r) * (one + s * s))
        if i % 256 == 252 or i + 4 >= model.n_channels:
            for lane in range(n_lanes):
                out[lane] -= tails.power * flat[_COST + lane]
                flat[_COST + lane] = 0.0
    for lane in range(n_lanes):
        out[lane] /= model.noise.temper


@kernel
def differentiate(
    model: Spectrum, m: int, theta: Doubles, weight: Singles, rows: Singles, support: Ints
) -> None:
    """Write the model's derivatives times `weight`, each in the row of its parameter.

    The components' rows and `support` must be as `subtract_model` left them.
    """
    for order in range(model.n_shared - BASELINE):
        row, polynomial = rows[BASELINE + order], model.basis[order]
        for i in range(weight.size):
            row[i] = weight[i] * polynomial[i]
    for component in range(m):
        at = model.n_shared + BLOCK_SIZE * component
        first, last = support[component, 0], support[component, 1]
        x, factor, by_peak = model.x[first:last], weight[first:last], rows[at + PEAK, first:last]
        by_centre, by_width = rows[at + CENTRE, first:last], rows[at + LN_SIGMA, first:last]
        peak, centre = f32(theta[at + PEAK]), f32(theta[at + CENTRE])
        sharpness = exp(f32(-theta[at + LN_SIGMA]))
        for i in range(x.size):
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
    for group in range(n_whole):
        scratch.support[group, 0], scratch.support[group, 1] = 0, length
    subtract_model(model, m, theta, residual, rows[model.n_shared :], support)
    for i in range(length):
        weight[i] = model.basis[0, i]
    ln_l, pull, bend = reweigh(
        model.noise.tails, theta[LN_SCALE], model.n_channels, residual, weight
    )
    differentiate(model, m, theta, weight, rows, support)
    gram(scratch.rows, n_whole + m, scratch.support, scratch.products)
    power = 1.0 / model.noise.temper
    unpack(scratch.products, unused, size, power, gradient, curvature)
    gradient[LN_SCALE] = power * pull
    curvature[LN_SCALE, LN_SCALE] = power * bend
    return power * ln_l
