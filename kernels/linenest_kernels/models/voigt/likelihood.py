"""The Gaussian likelihood of the Voigt model, for many points at once."""

import math

from linenest_kernels.backend.fastmath import f32, log
from linenest_kernels.backend.jit import Doubles, Singles, implements, inline, kernel
from linenest_kernels.backend.vectors import clear
from linenest_kernels.models.voigt import grid
from linenest_kernels.models.voigt.model import (
    BULK,
    MAX_MODES,
    N_SUMS,
    PROFILE_SIZE,
    PROFILES,
    Absorber,
    source_at,
)
from linenest_kernels.sampler.protocol import LANES, Scratch, criterion, ln_likelihood, n_parameters

# The rows of `scratch.lanes`, addressed through one flat view: at fixed distances the compiler
# can see that they do not overlap.
_ABSORBED, _TERM, _NOW, _BEFORE, _CONTINUUM = (row * LANES for row in range(5))
# The rows of the sums: for each mode and then the residual, its value in this pixel, what earlier
# pixels foretell of it, and its products with the others.
_VALUE, _FORETOLD, _PRODUCTS = (row * (MAX_MODES + 1) for row in range(3))
_RUN = 64  # pixels whose chi-square is summed in single precision


@implements(ln_likelihood, Absorber)
def _ln_likelihood(model: Absorber, m: int, theta: Singles, out: Doubles, scratch: Scratch) -> None:
    n_lanes, rows, flat = out.size, scratch.rows, scratch.lanes.reshape(-1)
    n_cells, bulk = model.pixel_after.size, rows[BULK:].reshape(-1)
    by_lane, flat_sums = bulk[: n_cells * LANES], bulk[n_cells * LANES :][: N_SUMS * LANES]
    sums = flat_sums.reshape(N_SUMS, LANES)
    clear(by_lane)
    cells, profiles = by_lane.reshape(n_cells, LANES), rows[PROFILES].reshape(-1, PROFILE_SIZE)
    for lane in range(n_lanes):
        count = grid.list_profiles(model, model.n_fillers + m, theta[:, lane], profiles)
        grid.absorb(profiles[:count], cells[:, lane], rows)
        out[lane] = model.ln_norm
    for index in range(model.regions.size):
        region = model.regions[index]
        n_modes = region.n_modes
        chi2 = sums[_product_at(n_modes, n_modes)]
        clear(flat_sums[: (_product_at(n_modes, n_modes) + 1) * LANES])
        for i in range(region.first, region.last):
            _observe(model, i, theta, by_lane, flat, n_lanes)
            _fill_values(model, i, n_modes, flat, sums, n_lanes)
            if region.gain != f32(0.0):
                _whiten(region.gain, region.decay, n_modes, sums, n_lanes)
            _add_products(n_modes, sums, n_lanes)
            if i % _RUN == _RUN - 1:
                _take_chi2(chi2, out)
        _integrate_modes(n_modes, sums, n_lanes)
        _take_chi2(chi2, out)


@inline
def _product_at(later: int, earlier: int) -> int:
    return _PRODUCTS + later * (later + 1) // 2 + earlier


@inline
def _take_chi2(chi2: Singles, out: Doubles) -> None:
    for lane in range(out.size):
        out[lane] -= 0.5 * chi2[lane]
        chi2[lane] = 0.0


@inline
def _observe(
    model: Absorber, i: int, theta: Singles, by_lane: Singles, flat: Singles, n_lanes: int
) -> None:
    """Write one pixel's absorption and continuum in every lane."""
    near = by_lane[model.first_cell[i] * LANES :]
    _convolve(model.weights[0, i], model.n_taps, near, flat[_ABSORBED : _ABSORBED + n_lanes])
    for term in range(1, model.weights.shape[0]):
        _convolve(model.weights[term, i], model.n_taps, near, flat[_TERM : _TERM + n_lanes])
        _add_chebyshev_term(term, theta[source_at(model, 0) - 1, :n_lanes], flat)
    level = model.level[i]
    for lane in range(n_lanes):
        flat[_CONTINUUM + lane] = level
    for term in range(model.basis.shape[0]):
        shape, coefficients = model.basis[term, i], theta[term]
        if shape != 0.0:
            for lane in range(n_lanes):
                flat[_CONTINUUM + lane] += shape * coefficients[lane]


@inline
def _fill_values(
    model: Absorber, i: int, n_modes: int, flat: Singles, sums: Singles, n_lanes: int
) -> None:
    flux, precision = model.flux[i], model.precision[i]
    for mode in range(n_modes):
        values, shape = sums[_VALUE + mode], model.modes[mode, i] * precision
        for lane in range(n_lanes):
            values[lane] = shape * (f32(1.0) - flat[_ABSORBED + lane])
    values = sums[_VALUE + n_modes]
    for lane in range(n_lanes):
        passed = f32(1.0) - flat[_ABSORBED + lane]
        values[lane] = (flux - flat[_CONTINUUM + lane] * passed) * precision


@inline
def _whiten(gain: f32, decay: f32, n_modes: int, sums: Singles, n_lanes: int) -> None:
    for row in range(n_modes + 1):
        values, foretold = sums[_VALUE + row], sums[_FORETOLD + row]
        for lane in range(n_lanes):
            value, before = values[lane], foretold[lane]
            values[lane], foretold[lane] = value - before, decay * before + gain * value


@inline
def _add_products(n_modes: int, sums: Singles, n_lanes: int) -> None:
    for later in range(n_modes + 1):
        first = sums[_VALUE + later]
        for earlier in range(later + 1):
            second = sums[_VALUE + earlier]
            product = sums[_product_at(later, earlier)]
            for lane in range(n_lanes):
                product[lane] += first[lane] * second[lane]


@kernel
def _integrate_modes(n_modes: int, sums: Singles, n_lanes: int) -> None:
    """Eliminate each mode in turn, which leaves -2 ln L in the residual's square."""
    chi2 = sums[_product_at(n_modes, n_modes)]
    for mode in range(n_modes):
        pivot = sums[_product_at(mode, mode)]
        for lane in range(n_lanes):
            pivot[lane] = f32(1.0) + abs(pivot[lane])
            chi2[lane] += log(pivot[lane])
        for later in range(mode + 1, n_modes + 1):
            first = sums[_product_at(later, mode)]
            for earlier in range(mode + 1, later + 1):
                second = sums[_product_at(earlier, mode)]
                product = sums[_product_at(later, earlier)]
                for lane in range(n_lanes):
                    product[lane] -= first[lane] * (second[lane] / pivot[lane])


@kernel
def _convolve(weights: Singles, n_taps: int, cells: Singles, out: Singles) -> None:
    """Write one pixel's absorption in every lane. Four taps a pass: stores bound the loop."""
    clear(out)
    for tap in range(0, n_taps, 4):
        a, b, c, d = weights[tap], weights[tap + 1], weights[tap + 2], weights[tap + 3]
        near = cells[tap * LANES :]
        for lane in range(out.size):
            out[lane] += (a * near[lane] + b * near[lane + LANES]) + (
                c * near[lane + 2 * LANES] + d * near[lane + 3 * LANES]
            )


@kernel
def _add_chebyshev_term(term: int, x: Singles, flat: Singles) -> None:
    for lane in range(x.size):
        now = flat[_NOW + lane] if term > 1 else f32(1.0)
        before = flat[_BEFORE + lane] if term > 1 else x[lane]
        flat[_NOW + lane], flat[_BEFORE + lane] = f32(2.0) * x[lane] * now - before, now
        flat[_ABSORBED + lane] += flat[_NOW + lane] * flat[_TERM + lane]


@implements(criterion, Absorber)
def _bic(
    model: Absorber, m: int, theta: Doubles, best_ln_likelihood: float, scratch: Scratch
) -> float:
    return n_parameters(model, m) * math.log(model.flux.size) - 2.0 * best_ln_likelihood
