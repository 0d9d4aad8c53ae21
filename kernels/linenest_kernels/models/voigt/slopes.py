"""The gradient and the curvature of the Voigt model's likelihood, at one point."""

from linenest_kernels.backend.fastmath import f32
from linenest_kernels.backend.jit import Doubles, Ints, Singles, implements, inline, kernel
from linenest_kernels.backend.vectors import clear, dot
from linenest_kernels.models.voigt import grid
from linenest_kernels.models.voigt.continuum import fit_continuum, whiten
from linenest_kernels.models.voigt.model import (
    BULK,
    CELLS,
    COLUMN,
    CONTINUUM,
    FINE,
    FLUX,
    MODES,
    PAD,
    PROFILE_SIZE,
    PROFILES,
    RESIDUAL,
    SLOPE_CELLS,
    SLOPES,
    SOURCE_SIZE,
    TRANSMISSION,
    VELOCITY,
    Absorber,
    source_at,
)
from linenest_kernels.models.voigt.pixels import cells_read, transmit, weights_at
from linenest_kernels.models.voigt.profile import depth_slopes
from linenest_kernels.numerics.linalg import GROUP, gram
from linenest_kernels.sampler.protocol import Scratch, linearise, n_parameters


@inline
def fill_slopes(profile: Singles, island_first: int, level: int, rows: Singles) -> None:
    """Leave in rows SLOPES the slopes of the absorption on a profile's cells, with PAD."""
    first, last = int(profile[grid.FIRST]), int(profile[grid.LAST])
    start, n_fine = (first - island_first) << level, (last - first) << level
    depth_slopes(
        rows[TRANSMISSION, start : start + grid.whole(n_fine)],
        profile[grid.LEAD],
        profile[grid.CELL_KMS] / f32(1 << level),
        profile[grid.B_KMS],
        profile[grid.PEAK],
        profile[grid.DAMPING],
        rows[SLOPES:],
    )
    for k in range(SOURCE_SIZE):
        grid.coarsen(rows[SLOPES + k], n_fine, level, rows)


@kernel
def _differentiate(
    model: Absorber,
    profile: Singles,
    island_first: int,
    level: int,
    weights: Singles,
    rows: Singles,
    block: Singles,
) -> tuple[int, int]:
    """Add a profile's slopes of the pixels' absorption to its source's rows; return the pixels."""
    first, last = int(profile[grid.FIRST]), int(profile[grid.LAST])
    fill_slopes(profile, island_first, level, rows)
    for k in range(SOURCE_SIZE):
        grid.add_cells(rows[SLOPES + k], f32(1.0), rows[SLOPE_CELLS + k, first - PAD : last + PAD])
    low = model.pixel_after[max(first - PAD - model.n_taps, 0)]
    high = model.pixel_after[last + PAD]
    species = model.species[int(profile[grid.KIND])]
    for i in range(low, high):
        cell, taps = model.first_cell[i], weights[i]
        a, b = rows[SLOPE_CELLS, cell:], rows[SLOPE_CELLS + 1, cell:]
        c = rows[SLOPE_CELLS + 2, cell:]
        x = y = z = f32(0.0)
        for tap in range(taps.size):
            x, y, z = x + taps[tap] * a[tap], y + taps[tap] * b[tap], z + taps[tap] * c[tap]
        block[species.column_at, i] += profile[grid.BY_COLUMN] * x
        block[VELOCITY, i] += y
        block[species.width_at, i] += profile[grid.BY_WIDTH] * z
        if species.column_at != COLUMN:
            block[COLUMN, i] += profile[grid.BY_FIRST_COLUMN] * x
            block[model.heat_at, i] += profile[grid.BY_HEAT] * z
    for k in range(SOURCE_SIZE):
        clear(rows[SLOPE_CELLS + k, first - PAD : last + PAD])
    return low, high


@kernel
def _absorb_with_slopes(
    model: Absorber,
    n_sources: int,
    theta: Doubles,
    weights: Singles,
    rows: Singles,
    lead: int,
    support: Ints,
) -> None:
    """Leave the absorption in row CELLS and its slopes from row BULK + `lead` on."""
    cells, listed = rows[CELLS], rows[PROFILES].reshape(-1, PROFILE_SIZE)
    for row in (CELLS, SLOPE_CELLS, SLOPE_CELLS + 1, SLOPE_CELLS + 2):
        clear(rows[row, : cells_read(model)])
    profiles, start = listed[: grid.list_profiles(model, n_sources, theta, listed)], 0
    while start < profiles.shape[0]:
        end, first, last, level = grid.find_island(profiles, start)
        grid.absorb_island(profiles[start:end], first, last, level, rows)
        grid.add_cells(rows[FINE], f32(1.0), cells[first - PAD : last + PAD])
        for k in range(start, end):
            at = int(profiles[k, grid.AT])
            block = rows[BULK + lead + at :]
            low, high = _differentiate(model, profiles[k], first, level, weights, rows, block)
            size = SOURCE_SIZE if at < model.n_shared else model.block_size
            for group in range((lead + at) // GROUP, (lead + at + size - 1) // GROUP + 1):
                span = support[group]
                span[0], span[1] = min(span[0], low), max(span[1], high)
        start = end


@kernel
def _whiten_rows(model: Absorber, table: Singles, first: int, last: int, support: Ints) -> None:
    for index in range(model.regions.size):
        region = model.regions[index]
        if region.gain != f32(0.0):
            for row in range(first, last):
                span = support[row // GROUP]
                if span[0] < region.last and region.first < span[1]:
                    values = table[row, max(span[0], region.first) : region.last]
                    whiten(values, region.gain, region.decay)
                    span[1] = max(span[1], region.last)


@kernel
def _project_out_modes(
    model: Absorber, size: int, jacobian: Singles, curvature: Doubles, scratch: Scratch
) -> None:
    """Take from the curvature what the continuum can imitate."""
    along = scratch.lanes.reshape(-1)
    for index in range(model.regions.size):
        first, last = model.regions[index].first, model.regions[index].last
        for mode in range(model.regions[index].n_modes):
            for i in range(size):
                along[i] = dot(scratch.rows[MODES + mode, first:last], jacobian[i, first:last])
                if abs(along[i]) > f32(1e-6):
                    for j in range(i + 1):
                        curvature[i, j] -= along[i] * along[j]
    for i in range(size):
        curvature[i, i] = abs(curvature[i, i])


@implements(linearise, Absorber)
def _linearise(
    model: Absorber, m: int, theta: Doubles, gradient: Doubles, curvature: Doubles, scratch: Scratch
) -> float:
    rows, n_pixels, size = scratch.rows, model.flux.size, n_parameters(model, m)
    n_nuisances, table, support = source_at(model, 0), rows[BULK:], scratch.support
    # The residual comes first, then unused rows if those let each source's rows fill groups.
    lead = GROUP - n_nuisances % GROUP if model.block_size % GROUP == 0 else 1
    n_groups = (lead + size + GROUP - 1) // GROUP
    for row in range(GROUP * n_groups):
        clear(table[row, :n_pixels])
    for group in range(n_groups):
        is_whole = GROUP * group < lead + n_nuisances
        support[group, 0], support[group, 1] = (0, n_pixels) if is_whole else (n_pixels, 0)
    weights, weight_slopes = weights_at(model, theta, rows)
    _absorb_with_slopes(model, model.n_fillers + m, theta, weights, rows, lead, support)

    passed, scale = rows[FLUX, :n_pixels], rows[CONTINUUM, :n_pixels]
    transmit(model, weights, rows[CELLS], passed)
    ln_l = fit_continuum(model, theta, rows)
    for i in range(n_pixels):
        table[0, i] = rows[RESIDUAL, i]
        scale[i] *= -model.precision[i]
    for term in range(model.basis.shape[0]):
        row_of_term, shape = table[lead + term], model.basis[term]
        for i in range(n_pixels):
            row_of_term[i] = shape[i] * passed[i] * model.precision[i]
    if model.weights.shape[0] > 1:
        for i in range(n_pixels):
            slope = dot(weight_slopes[i], rows[CELLS, model.first_cell[i] :])
            table[lead + n_nuisances - 1, i] = scale[i] * slope
    for row in range(lead + n_nuisances, lead + size):
        slopes = table[row]
        for i in range(n_pixels):
            slopes[i] *= scale[i]
    _whiten_rows(model, table, lead, lead + size, support)
    gram(table, n_groups, support, scratch.products)
    for i in range(size):
        gradient[i] = scratch.products[lead + i, 0]
        for j in range(i + 1):
            curvature[i, j] = scratch.products[lead + i, lead + j]
    _project_out_modes(model, size, table[lead:], curvature, scratch)
    return ln_l
