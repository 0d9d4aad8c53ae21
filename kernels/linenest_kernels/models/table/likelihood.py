"""The likelihood of a table of lines, with its gradient or its Jacobian."""

import math

from linenest_kernels.backend.fastmath import f32
from linenest_kernels.backend.jit import Doubles, Singles, implements, inline, kernel
from linenest_kernels.backend.vectors import add_scaled, clear, dot
from linenest_kernels.models.table.model import (
    ABSORBED,
    HEAVY_TAILED,
    LOG_LOGISTIC,
    PULLED,
    RESPONSE,
    Table,
)
from linenest_kernels.models.voigt import grid
from linenest_kernels.models.voigt.continuum import fit_continuum, whiten
from linenest_kernels.models.voigt.model import (
    CELLS,
    CONTINUUM,
    FLUX,
    LOGN_UNIT,
    PAD,
    PROFILE_SIZE,
    PROFILES,
    RESIDUAL,
    SLOPE_CELLS,
    SLOPES,
    SOURCE_SIZE,
)
from linenest_kernels.models.voigt.pixels import cells_read
from linenest_kernels.models.voigt.slopes import fill_slopes
from linenest_kernels.sampler.protocol import Scratch, ln_likelihood

LN_10 = math.log(10.0)


@kernel
def _list_profiles(table: Table, profiles: Singles) -> int:
    """List the lines' profiles by their first cell, and return how many there are."""
    values, count = table.values, 0
    for index in range(table.lines.size):
        line = table.lines[index]
        source = table.sources[line.species]
        lead_kms = values[source.b_at]
        widening = 1.0 + source.lightness * values[source.heat_at]
        square = max(lead_kms * lead_kms * widening + source.b2_offset, 1e-4) + line.spread_kms**2
        b_kms = math.sqrt(square)
        column = math.exp(LN_10 * (values[source.logn_at] + source.logn_offset - LOGN_UNIT))
        peak, a = f32(line.strength_kms * column / b_kms), f32(line.damping_kms / b_kms)
        shift_kms = values[table.terms[table.line_regions[index]].shift_at]
        centre = line.origin + (values[source.velocity_at] + shift_kms) / line.cell_kms
        reach = grid.reach_in_b(peak, a, f32(table.seen.faintest)) * b_kms / line.cell_kms
        first = int(max(centre - reach, line.first))
        last = int(min(centre + reach + 1.0, line.last))
        if last <= first:
            continue
        level = grid.level_for(table.seen, grid.steps_per_b(peak, a) * line.cell_kms / b_kms)
        profile, count = profiles[grid.make_room(profiles, count, first)], count + 1
        profile[grid.FIRST], profile[grid.LAST], profile[grid.LEVEL] = first, last, level
        profile[grid.LEAD], profile[grid.CELL_KMS] = (first - centre) * line.cell_kms, line.cell_kms
        profile[grid.B_KMS], profile[grid.PEAK], profile[grid.DAMPING] = b_kms, peak, a
        profile[grid.AT], profile[grid.BY_WIDTH] = index, lead_kms * widening / square
        profile[grid.BY_HEAT] = 0.5 * lead_kms * lead_kms * source.lightness / square
    return count


@kernel
def _predict(table: Table, rows: Singles) -> tuple[float, int]:
    """Fill the rows by pixel, and return ln L and the number of profiles."""
    seen, values, cells = table.seen, table.values, rows[CELLS]
    profiles = rows[PROFILES].reshape(-1, PROFILE_SIZE)
    count = _list_profiles(table, profiles)
    clear(cells[: cells_read(seen)])
    grid.absorb(profiles[:count], cells, rows)
    for index in range(seen.regions.size):
        terms = table.terms[index]
        level, slope = values[terms.level_at], values[terms.slope_at]
        contrast = 1.0 - values[terms.zero_at]
        for i in range(seen.regions[index].first, seen.regions[index].last):
            absorbed = dot(seen.weights[0, i], cells[seen.first_cell[i] :])
            factor = level + slope * table.lever[i]
            rows[ABSORBED, i], rows[RESPONSE, i] = absorbed, -factor * contrast
            rows[FLUX, i] = factor * (1.0 - contrast * absorbed)
    return fit_continuum(seen, values, rows), count


@inline
def _add(out: Singles, at: int, column: int, slope: float) -> None:
    """Add a slope in a value, unless that is fixed."""
    if at < out.shape[0]:
        out[at, column] += slope


@kernel
def _add_profile(table: Table, profile: Singles, slopes: Singles, i: int, out: Singles) -> None:
    """Add slopes in a profile's ln N, velocity and ln b to a column of those in the values."""
    index = int(profile[grid.AT])
    source = table.sources[table.lines[index].species]
    _add(out, source.logn_at, i, LN_10 * slopes[0])
    _add(out, source.velocity_at, i, slopes[1])
    _add(out, table.terms[table.line_regions[index]].shift_at, i, slopes[1])
    _add(out, source.b_at, i, profile[grid.BY_WIDTH] * slopes[2])
    _add(out, source.heat_at, i, profile[grid.BY_HEAT] * slopes[2])


@kernel
def _weigh_pixels(table: Table, rows: Singles, out: Singles, is_summed: bool) -> None:
    """Turn row RESPONSE into the slope of the result in each pixel's absorption, and add the
    slopes in the regions' terms.
    """
    seen, values, weights = table.seen, table.values, rows[RESIDUAL]
    for index in range(seen.regions.size):
        region, terms = seen.regions[index], table.terms[index]
        if is_summed:  # the transpose of whitening is whitening backwards
            whiten(weights[region.first : region.last][::-1], region.gain, region.decay)
        for i in range(region.first, region.last):
            weight = rows[CONTINUUM, i] * seen.precision[i] * (weights[i] if is_summed else 1.0)
            column, absorbed = 0 if is_summed else i, rows[ABSORBED, i]
            passed = weight * (1.0 - (1.0 - values[terms.zero_at]) * absorbed)
            factor = values[terms.level_at] + values[terms.slope_at] * table.lever[i]
            _add(out, terms.level_at, column, passed)
            _add(out, terms.slope_at, column, passed * table.lever[i])
            _add(out, terms.zero_at, column, weight * factor * absorbed)
            rows[RESPONSE, i] *= weight


@kernel
def _differentiate(table: Table, count: int, rows: Singles, out: Singles, is_summed: bool) -> None:
    """Add to `out` the slopes of the flux over its error, by pixel, or that of ln L."""
    seen, pulled, slopes = table.seen, rows[PULLED], rows[CELLS]
    _weigh_pixels(table, rows, out, is_summed)
    for row in (PULLED, SLOPE_CELLS, SLOPE_CELLS + 1, SLOPE_CELLS + 2):
        clear(rows[row, : cells_read(seen)])
    for i in range(seen.flux.size if is_summed else 0):
        cell = seen.first_cell[i]
        add_scaled(pulled[cell : cell + seen.n_taps], rows[RESPONSE, i], seen.weights[0, i])
    profiles, start = rows[PROFILES].reshape(-1, PROFILE_SIZE)[:count], 0
    while start < count:
        end, island_first, island_last, level = grid.find_island(profiles, start)
        grid.absorb_island(profiles[start:end], island_first, island_last, level, rows)
        for index in range(start, end):
            profile = profiles[index]
            first, last = int(profile[grid.FIRST]), int(profile[grid.LAST])
            fill_slopes(profile, island_first, level, rows)
            for k in range(SOURCE_SIZE):
                slopes[k] = dot(pulled[first - PAD : last + PAD], rows[SLOPES + k])
            if is_summed:
                _add_profile(table, profile, slopes, 0, out)
            else:
                _spread(table, profile, rows, out)
        start = end


@kernel
def _spread(table: Table, profile: Singles, rows: Singles, out: Singles) -> None:
    """Add a profile's slopes, which lie on its cells, to those of each pixel that sees it."""
    seen, slopes = table.seen, rows[CELLS]
    first, last = int(profile[grid.FIRST]) - PAD, int(profile[grid.LAST]) + PAD
    for k in range(SOURCE_SIZE):
        grid.add_cells(rows[SLOPES + k], f32(1.0), rows[SLOPE_CELLS + k, first:last])
    for i in range(seen.pixel_after[max(first - seen.n_taps, 0)], seen.pixel_after[last]):
        for k in range(SOURCE_SIZE):
            near = rows[SLOPE_CELLS + k, seen.first_cell[i] :]
            slopes[k] = rows[RESPONSE, i] * dot(seen.weights[0, i], near)
        _add_profile(table, profile, slopes, i, out)
    for k in range(SOURCE_SIZE):
        clear(rows[SLOPE_CELLS + k, first:last])


def evaluate(table: Table, points: Doubles, rows: Singles, ln_l: Doubles, slopes: Singles) -> None:
    """Write ln L at each row of free values, and add to its matrix in `slopes`, by value.

    A matrix of one column gets the gradient of ln L; one with a column for each pixel gets the
    whitened Jacobian of the flux. The rows of the last point stay in `rows`, but for the residual
    after a gradient.
    """
    seen, n_columns = table.seen, slopes.shape[2]
    for point in range(points.shape[0]):
        for i in range(table.n_shared):
            table.values[i] = points[point, i]
        ln_l[point], count = _predict(table, rows)
        if n_columns:
            _differentiate(table, count, rows, slopes[point], n_columns == 1)
        for index in range(seen.regions.size if n_columns > 1 else 0):
            region = seen.regions[index]
            for i in range(table.n_shared):
                whiten(slopes[point, i, region.first : region.last], region.gain, region.decay)


@implements(ln_likelihood, Table)
def _ln_likelihood(table: Table, m: int, theta: Singles, out: Doubles, scratch: Scratch) -> None:
    for lane in range(out.size):
        for i in range(table.n_shared):
            prior, place = table.maps[i], float(theta[i, lane])
            value = prior.centre + prior.scale * place
            if prior.shape == HEAVY_TAILED:
                value = prior.centre + prior.scale * place / (1.0 - place * place)
            elif prior.shape == LOG_LOGISTIC:
                value = prior.centre * ((1.0 + place) / (1.0 - place)) ** prior.scale
            table.values[i] = value
        out[lane] = _predict(table, scratch.rows)[0]
