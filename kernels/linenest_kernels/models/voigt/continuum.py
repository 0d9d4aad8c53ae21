"""From transmission to residuals, for one point: the continuum that fits best, and whitening.

The noise is a first-order autoregressive moving average. Subtracting from each pixel what the
earlier ones foretell leaves it white.
"""

import math

from linenest_kernels.backend.fastmath import f32
from linenest_kernels.backend.jit import Doubles, Singles, kernel
from linenest_kernels.backend.vectors import add_scaled, dot
from linenest_kernels.models.voigt.model import (
    CELLS,
    CONTINUUM,
    FLUX,
    MAX_MODES,
    MODES,
    NORMAL,
    RESIDUAL,
    Absorber,
)
from linenest_kernels.models.voigt.pixels import fill_cells, transmit, weights_at
from linenest_kernels.numerics.linalg import cholesky, solve

_FLOOR = f32(1e-12)  # keeps a decaying tail clear of slow subnormals


@kernel
def whiten(values: Singles, gain: f32, decay: f32) -> None:
    if gain != f32(0.0):
        foretold = f32(0.0)
        for i in range(values.size):
            value = values[i]
            values[i] = value - foretold
            foretold = decay * foretold + (gain * value + _FLOOR)


@kernel
def _fit_modes(model: Absorber, first: int, last: int, n_modes: int, rows: Singles) -> float:
    """Move a region's continuum and residual to the best fit, and return what it adds to -2 ln L.

    The modes are left scaled so that their outer products sum to the fit's projection.
    """
    small = rows[NORMAL, : MAX_MODES * (MAX_MODES + 1)].reshape(MAX_MODES + 1, MAX_MODES)
    best, residual, cost = small[MAX_MODES], rows[RESIDUAL, first:last], 0.0
    for a in range(n_modes):
        mode_row = rows[MODES + a, first:last]
        best[a] = dot(mode_row, residual)
        for b in range(a + 1):
            small[a, b] = dot(mode_row, rows[MODES + b, first:last]) + f32(a == b)
    cholesky(small, n_modes)  # type: ignore[arg-type]
    solve(small, n_modes, best)  # type: ignore[arg-type]
    for a in range(n_modes):
        mode_row = rows[MODES + a, first:last]
        cost += best[a] * best[a] - 2.0 * math.log(small[a, a])
        add_scaled(residual, -best[a], mode_row)
        add_scaled(rows[CONTINUUM, first:last], best[a], model.modes[a, first:last])
        for b in range(a):
            add_scaled(mode_row, -small[a, b], rows[MODES + b, first:last])
        for i in range(mode_row.size):
            mode_row[i] *= small[a, a]
    return cost


@kernel
def fit_continuum(model: Absorber, theta: Doubles, rows: Singles) -> float:
    """Fill rows CONTINUUM, RESIDUAL and MODES from the transmission in FLUX, and return ln L."""
    n_pixels, chi2 = model.flux.size, 0.0
    passed, continuum = rows[FLUX, :n_pixels], rows[CONTINUUM, :n_pixels]
    residual = rows[RESIDUAL, :n_pixels]
    for i in range(n_pixels):
        continuum[i] = model.level[i]
    for term in range(model.basis.shape[0]):
        add_scaled(continuum, f32(theta[term]), model.basis[term])
    for i in range(n_pixels):
        residual[i] = (model.flux[i] - continuum[i] * passed[i]) * model.precision[i]
    for index in range(model.regions.size):
        region = model.regions[index]
        first, last = region.first, region.last
        whiten(residual[first:last], region.gain, region.decay)
        for mode in range(region.n_modes):
            whitened, shape = rows[MODES + mode, first:last], model.modes[mode, first:last]
            transmission, precision = passed[first:last], model.precision[first:last]
            for i in range(whitened.size):
                whitened[i] = shape[i] * transmission[i] * precision[i]
            whiten(whitened, region.gain, region.decay)
        chi2 += _fit_modes(model, first, last, region.n_modes, rows)
    for i in range(n_pixels):
        chi2 += float(residual[i]) * float(residual[i])
    return model.ln_norm - 0.5 * chi2


@kernel
def predict(model: Absorber, m: int, theta: Doubles, rows: Singles) -> float:
    """Leave the transmission in row FLUX, fit the continuum and return ln L."""
    fill_cells(model, model.n_fillers + m, theta, rows)
    transmit(model, weights_at(model, theta, rows)[0], rows[CELLS], rows[FLUX, : model.flux.size])
    return fit_continuum(model, theta, rows)
