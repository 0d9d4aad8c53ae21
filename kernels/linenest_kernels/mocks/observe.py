"""From a shape and a column density to the flux in each pixel."""

from typing import NamedTuple

from linenest_kernels.backend.fastmath import exp, f32
from linenest_kernels.backend.jit import Doubles, Ints, Singles, inline
from linenest_kernels.backend.packs import Pack, if_negative, load, splat, store
from linenest_kernels.backend.primitives import PACK_LANES
from linenest_kernels.backend.team import each_pack, serial, team_sum
from linenest_kernels.backend.vectors import add_scaled, clear
from linenest_kernels.mocks.rows import STRIDE, between

_SHIFT_MARGIN = 3  # cells that a shift adds to a shape
MARGIN = 3 * STRIDE  # cells that must lie beyond the ends of any shape
_FAINTEST_WING_KMS2 = 5.0  # wings under an optical depth of 0.002 at 50 km/s are left out
_SERIES_BELOW = f32(0.03)


class Scratch(NamedTuple):
    """Rows of the cells and a `STRIDE` more. All but `shifted` are zero between profiles."""

    padded: Singles  # a profile's shape, after a few empty cells
    shifted: Singles  # that shape, moved by the fraction of a cell at which a line starts
    line_depth: Singles  # the optical depth of one line with damping wings
    total: Singles  # that of all lines, until it is turned into 1 - transmission


class Optics(NamedTuple):
    """An ion's lines, strongest first, and the pixels, on common cells of 1 km/s."""

    starts: Doubles  # (lines,): the cell on which each line's shape begins
    areas_kms_cm2: Doubles  # (lines,)
    damping_kms: Doubles  # (lines,): the Lorentzian's half width over pi
    wing: Singles  # (2 cells,): 1 / v^2, with v = 0 in the middle
    first_cell: Ints  # (pixels,)
    weights: Singles  # (terms, pixels, taps); or one row, if all pixels have the same


class Batch(NamedTuple):
    """Some profiles. The kernel reads the first four fields and fills the last three."""

    shapes: Singles  # (profiles, shape cells)
    spans: Ints  # (profiles, 2): the cells outside which each shape is 0
    column_cm2: Doubles  # (profiles,)
    terms: Singles  # (profiles, terms): the factor of each term of the weights
    flux: Singles  # (profiles, pixels)
    ew_kms: Doubles  # (profiles,): of the strongest line alone
    native_depth: Singles  # (profiles or 0, cells), holding zeros


def observe(optics: Optics, batch: Batch, scratch: Scratch) -> None:
    """Fill the batch's flux, equivalent widths and, if it has rows, native optical depth."""
    padded, shifted, line, total = (
        scratch.padded,
        scratch.shifted,
        scratch.line_depth,
        scratch.total,
    )
    n_cells = optics.wing.size // 2
    for row in range(batch.shapes.shape[0]):
        first, end = batch.spans[row, 0], batch.spans[row, 1]
        given, length = batch.shapes[row, first:end], end - first + 2 * _SHIFT_MARGIN
        for i in serial(given.size):
            padded[_SHIFT_MARGIN + i] = given[i]
        low, high = n_cells, 0
        for k in serial(optics.starts.size):
            area_kms = batch.column_cm2[row] * optics.areas_kms_cm2[k]
            start = int(optics.starts[k])
            scale = area_kms / _shift(padded, f32(1.0 + start - optics.starts[k]), length, shifted)
            start += first - 1
            if area_kms * optics.damping_kms[k] > _FAINTEST_WING_KMS2:
                add_scaled(line[start : start + length], f32(scale), shifted)
                for i in range(length):
                    strength = f32(scale * optics.damping_kms[k] * shifted[i])
                    add_scaled(line[:n_cells], strength, optics.wing[n_cells - start - i :])
                ew_kms, low, high = _add_line(line[:n_cells], 1.0, k == 0, total), 0, n_cells
                clear(line)
            else:
                ew_kms = _add_line(shifted[:length], scale, k == 0, total[start:])
                low, high = min(low, start), max(high, start + length)
            if k == 0:
                batch.ew_kms[row] = ew_kms
        if batch.native_depth.shape[0]:
            add_scaled(batch.native_depth[row], f32(1.0), total)
        for i in each_pack(low, high):
            store(_absorbed(load(total, i)), total, i)
        _to_pixels(optics, batch.terms[row], total, low, high, batch.flux[row])
        for i in each_pack(low, high):
            store(splat(0.0), total, i)
        for i in each_pack(length):
            store(splat(0.0), padded, i)


@inline
def _shift(values: Singles, t: f32, length: int, out: Singles) -> f32:
    """Sample `values` at 1 + `t` cells past each index, and return the sum."""
    total = splat(0.0)
    for i in each_pack(length):
        value = between(
            load(values, i), load(values, i + 1), load(values, i + 2), load(values, i + 3), t
        )
        store(value, out, i)
        total += value
    return team_sum(total)


@inline
def _absorbed(depth: Pack) -> Pack:
    """Return 1 - exp(-depth), without losing a weak line to rounding."""
    series = depth * (f32(1.0) - depth * (f32(0.5) - depth * f32(1 / 6)))
    return if_negative(depth - _SERIES_BELOW, series, f32(1.0) - exp(-depth))


@inline
def _add_line(shape: Singles, scale: float, is_measured: bool, total: Singles) -> f32:
    """Add a line's optical depth, whose last pack ends in zeros. Return its equivalent width."""
    ew_kms = splat(0.0)
    for i in each_pack(shape.size):
        depth = f32(scale) * load(shape, i)
        store(load(total, i) + depth, total, i)
        if is_measured:
            ew_kms += _absorbed(depth)
    return team_sum(ew_kms)


@inline
def _to_pixels(
    optics: Optics, terms: Singles, absorbed: Singles, low: int, high: int, flux: Singles
) -> None:
    """Write the pixels' flux, given that only the cells from `low` to `high` absorb."""
    weights = optics.weights
    _, n_rows, n_taps = weights.shape
    for pixel in serial(flux.size):
        first, row, lost = optics.first_cell[pixel], min(pixel, n_rows - 1), f32(0.0)
        if low - n_taps < first < high:
            start, stop = max(low - first, 0) & -STRIDE, min(high - first, n_taps)
            for term in serial(terms.size):
                even = odd = splat(0.0)
                for tap in serial(start, stop, STRIDE):
                    even += load(weights, term, row, tap) * load(absorbed, first + tap)
                    after = tap + PACK_LANES
                    odd += load(weights, term, row, after) * load(absorbed, first + after)
                lost += terms[term] * team_sum(even + odd)
        flux[pixel] = max(f32(1.0) - lost, f32(0.0))
