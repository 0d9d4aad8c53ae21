"""From a shape and a column density to the flux in each pixel."""

from typing import NamedTuple

from linenest_kernels.backend.fastmath import exp, f32
from linenest_kernels.backend.jit import Doubles, Ints, Singles, inline, kernel
from linenest_kernels.backend.vectors import add_scaled, clear, dot
from linenest_kernels.mocks.rows import STRIDE, between, in_strides

_SHIFT_MARGIN = 3  # cells that a shift adds to a shape
MARGIN = 3 * STRIDE  # cells that must lie beyond the ends of any shape
_FAINTEST_WING_KMS2 = 5.0  # wings under an optical depth of 0.002 at 50 km/s are transmission out
_SERIES_BELOW = f32(0.03)


class Scratch(NamedTuple):
    """Rows with a value for each cell. All but `shifted` are zero between profiles."""

    padded: Singles  # a profile's shape, after a few empty cells
    shifted: Singles  # that shape, moved by the fraction of a cell at which a line starts
    line_depth: Singles  # the optical depth of one line
    total: Singles  # that of all lines, until it is turned into 1 - transmission


class Optics(NamedTuple):
    """An ion's lines, strongest first, and the pixels, on common cells of 1 km/s."""

    starts: Doubles  # (lines,): the cell on which each line's shape begins
    areas_kms_cm2: Doubles  # (lines,)
    damping_kms: Doubles  # (lines,): the Lorentzian's half width over pi
    wing: Singles  # (2 cells,): 1 / v^2, with v = 0 in the middle
    first_cell: Ints  # (pixels,)
    weights: Singles  # (terms, pixels, taps)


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
    padded, line, total = scratch.padded, scratch.line_depth, scratch.total
    for row in range(batch.shapes.shape[0]):
        first, end = batch.spans[row, 0], batch.spans[row, 1]
        shape = padded[_SHIFT_MARGIN : _SHIFT_MARGIN + end - first]
        add_scaled(shape, f32(1.0), batch.shapes[row, first:end])
        low, high = total.size, 0
        for k in range(optics.starts.size):
            area_kms = batch.column_cm2[row] * optics.areas_kms_cm2[k]
            start = int(optics.starts[k])
            shifted = scratch.shifted[: in_strides(shape.size + _SHIFT_MARGIN)]
            scale = area_kms / _shift(padded, f32(1.0 + start - optics.starts[k]), shifted)
            start += first - 1
            stop = start + shifted.size
            add_scaled(line[start:stop], f32(scale), shifted)
            if area_kms * optics.damping_kms[k] > _FAINTEST_WING_KMS2:
                for i in range(shifted.size):
                    strength = f32(scale * optics.damping_kms[k] * shifted[i])
                    add_scaled(line, strength, optics.wing[total.size - start - i :])
                start, stop = 0, total.size
            add_scaled(total[start:stop], f32(1.0), line[start:stop])
            if k == 0:
                batch.ew_kms[row] = _absorb(line[start:stop])
            clear(line[start:stop])
            low, high = min(low, start), max(high, stop)
        if batch.native_depth.shape[0]:
            add_scaled(batch.native_depth[row], f32(1.0), total)
        _absorb(total[low : low + in_strides(high - low)])
        _to_pixels(optics, batch.terms[row], total, low, high, batch.flux[row])
        clear(total[low:high])
        clear(shape)


@kernel
def _shift(values: Singles, t: f32, out: Singles) -> f32:
    """Sample `values` at 1 + `t` cells past each index, and return the sum."""
    total = f32(0.0)
    for i in range(out.size):
        out[i] = between(values[i], values[i + 1], values[i + 2], values[i + 3], t)
        total += out[i]
    return total


@inline
def _absorbed(depth: f32) -> f32:
    """Return 1 - exp(-depth), without losing a weak line to rounding."""
    series = depth * (f32(1.0) - depth * (f32(0.5) - depth * f32(1 / 6)))
    in_full = f32(1.0) - exp(-depth)
    return series if depth < _SERIES_BELOW else in_full


@kernel
def _absorb(cells: Singles) -> f32:
    """Turn optical depth into 1 - transmission, and return its sum."""
    total = f32(0.0)
    for i in range(cells.size):
        cells[i] = _absorbed(cells[i])
        total += cells[i]
    return total


@kernel
def _to_pixels(
    optics: Optics, terms: Singles, absorbed: Singles, low: int, high: int, flux: Singles
) -> None:
    """Write the pixels' flux, given that only the cells from `low` to `high` absorb."""
    n_taps = optics.weights.shape[2]
    for pixel in range(flux.size):
        first, transmission = optics.first_cell[pixel], f32(1.0)
        if low - n_taps < first < high:
            start = max(low - first, 0) & -STRIDE
            stop = min(in_strides(high - first), n_taps)
            for term in range(terms.size):
                weights = optics.weights[term, pixel, start:stop]
                transmission -= terms[term] * dot(weights, absorbed[first + start :])
        flux[pixel] = max(transmission, f32(0.0))
