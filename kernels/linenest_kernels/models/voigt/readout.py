"""What is read from the Voigt model after a fit: fluxes, equivalent widths and labels."""

import math

from linenest_kernels.backend.jit import Doubles, Singles, kernel
from linenest_kernels.backend.references import by_reference
from linenest_kernels.models.voigt import grid
from linenest_kernels.models.voigt.continuum import predict
from linenest_kernels.models.voigt.model import (
    CELLS,
    CONTINUUM,
    FLUX,
    PAD,
    PROFILE_SIZE,
    PROFILES,
    RESIDUAL,
    Absorber,
)
from linenest_kernels.models.voigt.pixels import fill_cells
from linenest_kernels.sampler.labels import rank_blocks, relabel
from linenest_kernels.sampler.workspace import Labels


def predict_pixels(
    absorber: Absorber, m: int, points: Doubles, rows: Singles, out: Doubles
) -> None:
    """Fill each point's row of `out`: ln L, then by pixel transmission, continuum and residual."""
    model, n_pixels = by_reference(absorber), absorber.flux.size
    for point in range(points.shape[0]):
        out[point, 0] = predict(model, m, points[point], rows)
        for i in range(n_pixels):
            out[point, 1 + i] = rows[FLUX, i]
            out[point, 1 + n_pixels + i] = rows[CONTINUUM, i]
            out[point, 1 + 2 * n_pixels + i] = rows[RESIDUAL, i]


def measure_widths(
    absorber: Absorber, m: int, points: Doubles, rows: Singles, out: Doubles
) -> None:
    """Write the equivalent width in km/s of each placement's components alone, by point.

    The placements must lie in regions of their own.
    """
    model = by_reference(absorber)
    for point in range(points.shape[0]):
        cells, count = rows[CELLS], fill_cells(model, m, points[point], rows)
        profiles = rows[PROFILES].reshape(-1, PROFILE_SIZE)[:count]
        for index in range(model.n_lines):
            line, total = model.placements[index], 0.0
            for cell in range(line.first - PAD, line.last + PAD):
                total += cells[cell]
            half_kms = 0.5 * (line.last - line.first) * line.cell_kms
            beyond = _wings_beyond(profiles, line.first, line.last, half_kms)
            out[point, index] = total * line.cell_kms + beyond


@kernel
def _wings_beyond(profiles: Singles, first: int, last: int, half_kms: float) -> float:
    """Return the equivalent width of the damping wings, of depth C / v^2, outside a region."""
    c = 0.0
    for k in range(profiles.shape[0]):
        profile = profiles[k]
        if first <= profile[grid.FIRST] < last:
            damped = profile[grid.PEAK] * profile[grid.DAMPING]
            c += damped * profile[grid.B_KMS] ** 2 / math.sqrt(math.pi)
    x = math.sqrt(c) / half_kms
    return 2.0 * half_kms * (math.sqrt(math.pi) * x * math.erf(x) + math.expm1(-x * x))


def match_blocks(absorber: Absorber, m: int, like: Labels, points: Doubles) -> None:
    """Put the blocks of each row of `points` in the order of those that they resemble."""
    model, labels = by_reference(absorber), by_reference(like)
    rank_blocks(model, m, labels)
    for point in range(points.shape[0]):
        relabel(model, m, labels, points[point])
