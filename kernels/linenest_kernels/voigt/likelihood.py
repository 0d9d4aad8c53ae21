"""The Gaussian likelihood of the Voigt model: for many points at once, and with its derivatives."""

import math

from linenest_kernels.fastmath import f32
from linenest_kernels.jit import Doubles, Ints, Singles, implements, kernel
from linenest_kernels.linalg import GROUP, gram
from linenest_kernels.model import LANES, Scratch, criterion, linearise, ln_likelihood, n_parameters
from linenest_kernels.voigt import grid
from linenest_kernels.voigt.model import (
    BLOCK_SIZE,
    BULK,
    CELLS,
    FINE,
    FLUX,
    LIGHT,
    PAD,
    PROFILE_SIZE,
    PROFILES,
    SLOPE_CELLS,
    SLOPES,
    Absorber,
    source_at,
)
from linenest_kernels.voigt.pixels import (
    cells_read,
    clear,
    dot,
    fill_continuum,
    transmit,
    weights_at,
)
from linenest_kernels.voigt.profile import depth_slopes

# The rows of `scratch.lanes`, addressed through one flat view: at fixed distances the compiler
# can see that they do not overlap.
_ABSORBED, _TERM, _NOW, _BEFORE, _CONTINUUM, _CHI2 = (row * LANES for row in range(6))


@implements(ln_likelihood, Absorber)
def _ln_likelihood(model: Absorber, m: int, theta: Singles, out: Doubles, scratch: Scratch) -> None:
    n_lanes, rows, flat = out.size, scratch.rows, scratch.lanes.reshape(-1)
    n_cells, n_terms = model.pixel_after.size, model.weights.shape[0]
    by_lane = rows[BULK:].reshape(-1)[: n_cells * LANES]
    clear(by_lane)
    cells, profiles = by_lane.reshape(n_cells, LANES), rows[PROFILES].reshape(-1, PROFILE_SIZE)
    for lane in range(n_lanes):
        count = grid.list_profiles(model, model.n_fillers + m, theta[:, lane], profiles)
        grid.absorb(profiles[:count], cells[:, lane], rows)
        out[lane], flat[_CHI2 + lane] = model.ln_norm, 0.0
    resolution = theta[source_at(model, 0) - 1]
    for i in range(model.flux.size):
        near = by_lane[model.first_cell[i] * LANES :]
        _convolve(model.weights[0, i], model.n_taps, near, flat[_ABSORBED : _ABSORBED + n_lanes])
        for term in range(1, n_terms):
            _convolve(model.weights[term, i], model.n_taps, near, flat[_TERM : _TERM + n_lanes])
            _add_chebyshev_term(term, resolution[:n_lanes], flat)
        for lane in range(n_lanes):
            flat[_CONTINUUM + lane] = model.level
        for term in range(model.basis.shape[0]):
            shape, coefficients = model.basis[term, i], theta[term]
            if shape != 0.0:
                for lane in range(n_lanes):
                    flat[_CONTINUUM + lane] += shape * coefficients[lane]
        flux, precision = model.flux[i], model.precision[i]
        for lane in range(n_lanes):
            misfit = flux - flat[_CONTINUUM + lane] * (f32(1.0) - flat[_ABSORBED + lane])
            flat[_CHI2 + lane] += (misfit * precision) * (misfit * precision)
        if i % 64 == 63 or i == model.flux.size - 1:
            for lane in range(n_lanes):
                out[lane] -= 0.5 * flat[_CHI2 + lane]
                flat[_CHI2 + lane] = 0.0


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


@kernel
def _differentiate(
    model: Absorber,
    profile: Singles,
    island_first: int,
    level: int,
    weights: Singles,
    rows: Singles,
    jacobian: Singles,
    support: Ints,
) -> None:
    """Add one profile's derivatives of the pixels' absorption to its source's three rows."""
    first, last = int(profile[grid.FIRST]), int(profile[grid.LAST])
    start, n_fine = (first - island_first) << level, (last - first) << level
    depth_slopes(
        rows[LIGHT, start : start + grid.whole(n_fine)],
        profile[grid.LEAD],
        profile[grid.CELL_KMS] / f32(1 << level),
        profile[grid.B_KMS],
        profile[grid.PEAK],
        profile[grid.DAMPING],
        rows[SLOPES:],
    )
    factors = profile[grid.BY_COLUMN], f32(1.0), profile[grid.BY_WIDTH]
    for k in range(BLOCK_SIZE):
        grid.coarsen(rows[SLOPES + k], n_fine, level, rows)
        grid.add_cells(
            rows[SLOPES + k], factors[k], rows[SLOPE_CELLS + k, first - PAD : last + PAD]
        )
    low = model.pixel_after[max(first - PAD - model.n_taps, 0)]
    high = model.pixel_after[last + PAD]
    support[0], support[1] = min(support[0], low), max(support[1], high)
    for i in range(low, high):
        cell, taps = model.first_cell[i], weights[i]
        a, b = rows[SLOPE_CELLS, cell:], rows[SLOPE_CELLS + 1, cell:]
        c = rows[SLOPE_CELLS + 2, cell:]
        x = y = z = f32(0.0)
        for tap in range(taps.size):
            x, y, z = x + taps[tap] * a[tap], y + taps[tap] * b[tap], z + taps[tap] * c[tap]
        jacobian[0, i] += x
        jacobian[1, i] += y
        jacobian[2, i] += z
    for k in range(BLOCK_SIZE):
        clear(rows[SLOPE_CELLS + k, first - PAD : last + PAD])


@kernel
def _absorb_with_slopes(
    model: Absorber,
    n_sources: int,
    theta: Doubles,
    weights: Singles,
    rows: Singles,
    jacobian: Singles,
    support: Ints,
) -> None:
    """Leave the absorption in row CELLS, and fill the sources' `jacobian` and `support`."""
    cells, listed = rows[CELLS], rows[PROFILES].reshape(-1, PROFILE_SIZE)
    for row in (CELLS, SLOPE_CELLS, SLOPE_CELLS + 1, SLOPE_CELLS + 2):
        clear(rows[row, : cells_read(model)])
    for source in range(n_sources):
        support[source, 0], support[source, 1] = model.flux.size, 0
    profiles, start = listed[: grid.list_profiles(model, n_sources, theta, listed)], 0
    while start < profiles.shape[0]:
        end, first, last, level = grid.find_island(profiles, start)
        grid.shade(profiles[start:end], first, last, level, rows)
        grid.add_cells(rows[FINE], f32(1.0), cells[first - PAD : last + PAD])
        for k in range(start, end):
            source = int(profiles[k, grid.SOURCE])
            own = jacobian[BLOCK_SIZE * source :]
            _differentiate(model, profiles[k], first, level, weights, rows, own, support[source])
        start = end


@implements(linearise, Absorber)
def _linearise(
    model: Absorber, m: int, theta: Doubles, gradient: Doubles, curvature: Doubles, scratch: Scratch
) -> float:
    rows, n_pixels, size = scratch.rows, model.flux.size, n_parameters(model, m)
    n_sources, n_nuisances = model.n_fillers + m, source_at(model, 0)
    # The residual and unused rows come first, so that each source's three fill one group.
    n_whole = n_nuisances // GROUP + 1
    lead, table = GROUP * n_whole - n_nuisances, rows[BULK:]
    for row in range(lead + size):
        clear(table[row, :n_pixels])
    for group in range(n_whole):
        scratch.support[group, 0], scratch.support[group, 1] = 0, n_pixels
    jacobian, support = table[lead + n_nuisances :], scratch.support[n_whole:]
    weights, weight_slopes = weights_at(model, theta, rows)
    _absorb_with_slopes(model, n_sources, theta, weights, rows, jacobian, support)

    residual, passed, scale = table[0, :n_pixels], rows[FLUX, :n_pixels], rows[FINE, :n_pixels]
    transmit(model, weights, rows[CELLS], passed)
    fill_continuum(model, theta, scale)
    chi2 = 0.0
    for i in range(n_pixels):
        residual[i] = (model.flux[i] - scale[i] * passed[i]) * model.precision[i]
        scale[i] *= -model.precision[i]
        chi2 += float(residual[i]) * float(residual[i])
    for term in range(model.basis.shape[0]):
        row_of_term, shape = table[lead + term], model.basis[term]
        for i in range(n_pixels):
            row_of_term[i] = shape[i] * passed[i] * model.precision[i]
    if model.weights.shape[0] > 1:
        for i in range(n_pixels):
            slope = dot(weight_slopes[i], rows[CELLS, model.first_cell[i] :])
            table[lead + n_nuisances - 1, i] = scale[i] * slope
    for row in range(BLOCK_SIZE * n_sources):
        own = jacobian[row]
        for i in range(n_pixels):
            own[i] *= scale[i]
    gram(table, n_whole + n_sources, scratch.support, scratch.products)
    for i in range(size):
        gradient[i] = scratch.products[lead + i, 0]
        for j in range(i + 1):
            curvature[i, j] = scratch.products[lead + i, lead + j]
    return model.ln_norm - 0.5 * chi2


@implements(criterion, Absorber)
def _bic(
    model: Absorber, m: int, theta: Doubles, best_ln_likelihood: float, scratch: Scratch
) -> float:
    return n_parameters(model, m) * math.log(model.flux.size) - 2.0 * best_ln_likelihood
