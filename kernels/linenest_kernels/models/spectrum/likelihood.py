"""The likelihood of one spectrum: for many points at once, and with its derivatives.

ln L = sum over channels of ln StudentT(weight * residual; scale) / temper

The residual is flux - baseline - sum of peak * profile. The sum of ln(weight) is left to the
caller, since it is a constant. The baseline's terms have a Gaussian prior.
"""

import math

from linenest_kernels.backend.fastmath import exp, f32, log, split_exponent
from linenest_kernels.backend.jit import Doubles, Singles, implements, inline, kernel
from linenest_kernels.backend.packs import Pack, any_negative, load, splat, store
from linenest_kernels.backend.team import alone, each, each_pack, serial
from linenest_kernels.models.spectrum.model import (
    BASELINE,
    JACOBIAN,
    LN_SCALE,
    RESIDUAL,
    WEIGHT,
    Spectrum,
    baseline_chi2,
    padded,
    set_support,
    subtract_model,
)
from linenest_kernels.models.spectrum.shapes.protocol import (
    CENTRE,
    LN_SIGMA,
    PEAK,
    fill_slopes,
    four_profiles,
    prepare,
    reach,
)
from linenest_kernels.numerics.linalg import GROUP, gram
from linenest_kernels.numerics.student_t import reweigh, unpack
from linenest_kernels.sampler.protocol import (
    Scratch,
    linearise,
    linearise_prior,
    ln_likelihood,
    ln_prior,
    n_parameters,
)

# The rows of `scratch.lanes` follow those of `theta`: in each block one is for its reach, and the
# rest are the shape's. When a pack is done with them, the first two rows take its result.
_EXPONENT, _LN_MANTISSA, _REACH = 0, 1, 0
_MOST_COMPONENTS = 63  # a bit each


@inline
def _prepare_components(model: Spectrum, m: int, theta: Singles, lane: int, lanes: Singles) -> None:
    for component in serial(m):
        at = n_parameters(model, component)
        sigma = exp(load(theta, at + LN_SIGMA, lane))
        store(reach(model.shape, sigma), lanes, at + _REACH, lane)
        prepare(model.shape, theta, lanes, at, lane, sigma)


@inline
def _components_near(
    model: Spectrum, m: int, theta: Singles, low: f32, high: f32, lane: int, lanes: Singles
) -> int:
    """Return a bit for each component that reaches between two positions in any lane of a pack."""
    middle, half, near = f32(0.5) * (high + low), f32(0.5) * (high - low), 0
    for component in serial(m):
        at = n_parameters(model, component)
        apart = abs(load(theta, at + CENTRE, lane) - middle)
        near |= any_negative(apart - half - load(lanes, at + _REACH, lane)) << component
    return near


@inline
def _four_residuals(
    model: Spectrum, near: int, theta: Singles, i: int, lane: int, lanes: Singles
) -> tuple[Pack, Pack, Pack, Pack]:
    """Return the data less the model in four channels, which share the loads of the parameters."""
    x, flux, zero = model.x, model.flux, splat(0.0)
    a, b, c, d = flux[i] - zero, flux[i + 1] - zero, flux[i + 2] - zero, flux[i + 3] - zero
    for term in serial(model.n_shared - BASELINE):
        size, curve = load(theta, BASELINE + term, lane), model.basis[term]
        a, b = a - curve[i] * size, b - curve[i + 1] * size
        c, d = c - curve[i + 2] * size, d - curve[i + 3] * size
    for component in serial(_MOST_COMPONENTS):
        if near >> component == 0:
            break
        if near >> component & 1:
            at = n_parameters(model, component)
            peak = load(theta, at + PEAK, lane)
            at_a, at_b, at_c, at_d = four_profiles(model.shape, theta, lanes, at, lane, x, i)
            a, b, c, d = a - peak * at_a, b - peak * at_b, c - peak * at_c, d - peak * at_d
    return a, b, c, d


@implements(ln_likelihood, Spectrum)
def _ln_likelihood(model: Spectrum, m: int, theta: Singles, out: Doubles, scratch: Scratch) -> None:
    n, tails, weight, one = model.n_channels, model.noise.tails, model.weight, f32(1.0)
    stretch = (
        8 if n < 64 else 16 if n < 256 else 32
    )  # of channels, for which the near components are found at once
    for lane in each_pack(out.size):
        _prepare_components(model, m, theta, lane, scratch.lanes)
        inverse = exp(-load(theta, LN_SCALE, lane)) * f32(1.0 / tails.width)
        # The channels' factors are multiplied up, so that all share one logarithm.
        mantissa, exponent, near = splat(1.0), splat(0.0), 0
        for i in serial(0, n, 4):
            if i & (stretch - 1) == 0:
                low, high = model.x[i], model.x[min(i + stretch, n) - 1]
                near = _components_near(model, m, theta, low, high, lane, scratch.lanes)
                mantissa, carried = split_exponent(mantissa)
                exponent += carried
            a, b, c, d = _four_residuals(model, near, theta, i, lane, scratch.lanes)
            a, b = a * (inverse * weight[i]), b * (inverse * weight[i + 1])
            c, d = c * (inverse * weight[i + 2]), d * (inverse * weight[i + 3])
            product = (one + a * a) * (one + b * b) * (one + c * c) * (one + d * d)
            factor, carried = split_exponent(product)
            mantissa, exponent = mantissa * factor, exponent + carried
        store(exponent, scratch.lanes, _EXPONENT, lane)
        store(log(mantissa), scratch.lanes, _LN_MANTISSA, lane)
    for lane in each(out.size):
        cost = math.log(2.0) * scratch.lanes[_EXPONENT, lane] + scratch.lanes[_LN_MANTISSA, lane]
        ln_l = n * (tails.ln_norm - theta[LN_SCALE, lane]) - tails.power * cost
        out[lane] = ln_l / model.noise.temper


@implements(ln_prior, Spectrum)
def _ln_prior(model: Spectrum, m: int, theta: Singles, out: Doubles, scratch: Scratch) -> None:
    for lane in each(out.size):
        out[lane] += model.ln_prior_peak
    for i in serial(BASELINE, model.n_shared):
        half_precision = 0.5 * model.precision[i - BASELINE]
        for lane in each(out.size):
            out[lane] -= half_precision * theta[i, lane] * theta[i, lane]


@implements(linearise_prior, Spectrum)
def _linearise_prior(
    model: Spectrum, m: int, theta: Doubles, gradient: Doubles, curvature: Doubles, scratch: Scratch
) -> float:
    for i in each(BASELINE, model.n_shared):
        gradient[i] -= model.precision[i - BASELINE] * theta[i]
        curvature[i, i] += model.precision[i - BASELINE]
    return model.ln_prior_peak - 0.5 * baseline_chi2(model, theta)


@kernel
def differentiate(model: Spectrum, m: int, theta: Doubles, scratch: Scratch) -> None:
    """Fill the Jacobian with the model's derivatives times the WEIGHT row.

    The components' rows and supports must be as `subtract_model` left them.
    """
    jacobian, weight = scratch.rows[JACOBIAN:], scratch.rows[WEIGHT, : padded(model.n_channels)]
    for term in range(model.n_shared - BASELINE):
        row, curve = jacobian[BASELINE + term], model.basis[term]
        for i in each(weight.size):
            row[i] = weight[i] * curve[i]
    for component in serial(m):
        at = n_parameters(model, component)
        first, last = scratch.support[component, 0], scratch.support[component, 1]
        x, part = model.x[first:last], weight[first:last]
        fill_slopes(model.shape, theta[at:], x, part, jacobian[at:], first, last)


@inline
def _group_blocks(model: Spectrum, m: int, first_group: int, scratch: Scratch) -> int:
    """Give each group of the blocks' rows its support, from `first_group` on; return how many."""
    support, rows = scratch.support, scratch.rows[JACOBIAN + model.n_shared :]
    n_groups = (m * model.block_size + GROUP - 1) // GROUP
    for group in serial(n_groups):
        top = GROUP * group
        low, high = top // model.block_size, min((top + GROUP - 1) // model.block_size, m - 1)
        first, last = min(support[low, 0], support[high, 0]), max(support[low, 1], support[high, 1])
        set_support(support, first_group + group, first, last)
        # A group that spans two components is read wherever either reaches.
        for row in serial(top, top + GROUP if low != high else top):
            component = row // model.block_size
            for i in each(first, last):
                if not support[component, 0] <= i < support[component, 1]:
                    rows[row, i] = 0.0
    return n_groups


@implements(linearise, Spectrum)
def _linearise(
    model: Spectrum, m: int, theta: Doubles, gradient: Doubles, curvature: Doubles, scratch: Scratch
) -> float:
    length, size = padded(model.n_channels), n_parameters(model, m)
    residual, weight = scratch.rows[RESIDUAL, :length], scratch.rows[WEIGHT, :length]
    subtract_model(model, m, theta, scratch)
    for i in each(length):
        weight[i] = model.weight[i]
    ln_l, pull, bend = reweigh(
        model.noise.tails, theta[LN_SCALE], model.n_channels, residual, weight
    )
    differentiate(model, m, theta, scratch)
    # Unused rows come first, so that the blocks start a group. In `scratch.support` the groups
    # follow the components.
    unused = -model.n_shared % GROUP
    n_groups = (unused + model.n_shared) // GROUP
    for group in each(m, m + n_groups):
        scratch.support[group, 0], scratch.support[group, 1] = 0, length
    n_groups += _group_blocks(model, m, m + n_groups, scratch)
    gram(scratch.rows[JACOBIAN - unused :], n_groups, scratch.support[m:], scratch.products)
    power = 1.0 / model.noise.temper
    unpack(scratch.products, unused, size, power, gradient, curvature)
    for _ in alone():
        gradient[LN_SCALE], curvature[LN_SCALE, LN_SCALE] = power * pull, power * bend
    return power * ln_l
