"""From absorption on the cells to flux in the pixels, for one point."""

from linenest_kernels.backend.fastmath import f32
from linenest_kernels.backend.jit import Doubles, Singles, inline, kernel
from linenest_kernels.backend.vectors import clear, dot
from linenest_kernels.models.voigt.grid import absorb, list_profiles
from linenest_kernels.models.voigt.model import (
    CELLS,
    PROFILE_SIZE,
    PROFILES,
    Absorber,
    source_at,
)


@kernel
def weights_at(model: Absorber, theta: Doubles, rows: Singles) -> tuple[Singles, Singles]:
    """Return the pixels' weights at one resolution, and their slope in it if it is free."""
    n_terms, n_pixels, n_taps = model.weights.shape
    if n_terms == 1:
        return model.weights[0], model.weights[0]
    size, flat = n_pixels * n_taps, rows.reshape(-1)
    weights, slopes = flat[flat.size - size :], flat[flat.size - 2 * size : flat.size - size]
    clear(weights)
    clear(slopes)
    x = theta[source_at(model, 0) - 1]
    value, value_before, slope, slope_before = 1.0, x, 0.0, 1.0
    for term in range(n_terms):
        coefficients = model.weights[term].reshape(-1)
        for i in range(size):
            weights[i] += f32(value) * coefficients[i]
            slopes[i] += f32(slope) * coefficients[i]
        slope, slope_before = 2.0 * (value + x * slope) - slope_before, slope
        value, value_before = 2.0 * x * value - value_before, value
    return weights.reshape(n_pixels, n_taps), slopes.reshape(n_pixels, n_taps)


@kernel
def transmit(model: Absorber, weights: Singles, cells: Singles, out: Singles) -> None:
    """Write the share of the continuum that reaches each pixel."""
    for i in range(out.size):
        out[i] = f32(1.0) - dot(weights[i], cells[model.first_cell[i] :])


@kernel
def fill_cells(model: Absorber, n_sources: int, theta: Doubles, rows: Singles) -> int:
    """Leave the sources' absorption in row CELLS, and return their number of profiles."""
    profiles = rows[PROFILES].reshape(-1, PROFILE_SIZE)
    count = list_profiles(model, n_sources, theta, profiles)
    clear(rows[CELLS, : cells_read(model)])
    absorb(profiles[:count], rows[CELLS], rows)
    return count


@inline
def cells_read(model: Absorber) -> int:
    """Return the length of the cells, with what the padding of the weights reaches beyond."""
    return model.pixel_after.size + int(model.weights.shape[2])
