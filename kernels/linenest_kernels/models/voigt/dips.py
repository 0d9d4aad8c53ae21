"""Where a model's residual asks for more absorption: a scan with boxes of many widths."""

import math

from linenest_kernels.backend.fastmath import BOX_PER_SIGMA
from linenest_kernels.backend.jit import Doubles, Singles, kernel
from linenest_kernels.models.voigt.continuum import predict, whiten
from linenest_kernels.models.voigt.grid import placements_of
from linenest_kernels.models.voigt.model import (
    CELLS_PER_SIGMA,
    CONTINUUM,
    FLUX,
    LOGN_UNIT,
    PULLS,
    RATIOS,
    RESIDUAL,
    VARIANCES,
    VELOCITY,
    Absorber,
    source_at,
)

_WIDEST_KMS = 400.0
Source = tuple[float, float, float]  # log N, velocity, b


@kernel
def accumulate(model: Absorber, m: int, theta: Doubles, rows: Singles) -> None:
    """Leave running sums over the pixels of the pull toward more depth, and of its variance."""
    predict(model, m, theta, rows)
    pulls, variances = rows[PULLS], rows[VARIANCES]
    pulls[0] = variances[0] = 0.0
    for index in range(model.regions.size):
        region = model.regions[index]
        whiten(rows[RESIDUAL, region.first : region.last][::-1], region.gain, region.decay)
        for i in range(region.first, region.last):
            response = rows[FLUX, i] * rows[CONTINUUM, i] * model.precision[i]
            pulls[i + 1] = pulls[i] - response * rows[RESIDUAL, i]
            variances[i + 1] = variances[i] + region.line_weight * response * response
    for kind in range(model.species.size):
        species = model.species[kind]
        rows[RATIOS, kind] = 10.0**species.logn_centre if species.follows else 1.0


@kernel
def _box(
    model: Absorber, first: int, last: int, velocity: float, width_kms: float, rows: Singles
) -> tuple[float, float]:
    """Return the pull and its variance for a box of depth in some placements."""
    pull, variance = 0.0, 1e-6
    for index in range(first, last):
        line = model.placements[index]
        if line.low_kms <= velocity < line.high_kms:
            # A pixel is filed under its first cell, half its weights before its centre.
            centre = line.origin + velocity / line.cell_kms - 0.5 * model.n_taps + 2.0
            half = 0.5 * width_kms / line.cell_kms
            low = model.pixel_after[int(min(max(centre - half, line.first), line.last))]
            high = model.pixel_after[int(min(max(centre + half, line.first), line.last))]
            strength = line.strength_kms * rows[RATIOS, line.species]
            pull += strength * (rows[PULLS, high] - rows[PULLS, low])
            # In a black trough a line can show nothing, whatever rounding leaves of the sums.
            floor = 1.0 + 1e-6 * rows[VARIANCES, high]
            variance += strength * strength * (rows[VARIANCES, high] - rows[VARIANCES, low] + floor)
    return pull, variance


@kernel
def find_dip(
    model: Absorber, source: int, low: float, high: float, taken: Doubles, rows: Singles
) -> tuple[float, Source]:
    """Return the S/N and the shape of the best new source for the sums of `accumulate`.

    It lies between two velocities, away from where the rows of `taken` have it.
    """
    first, last, cell_kms = model.placements.size, 0, math.inf
    for index in range(*placements_of(model, source)):
        line = model.placements[index]
        if line.low_kms < high and low < line.high_kms:
            first, last, cell_kms = min(first, index), index + 1, min(cell_kms, line.cell_kms)
    at, sigma_kms = source_at(model, source), CELLS_PER_SIGMA * cell_kms
    found, highest, width = (0.0, 0.5 * (low + high), sigma_kms), -math.inf, 3.0 * sigma_kms
    while first < last:
        b_kms = math.sqrt(2.0 * ((width / BOX_PER_SIGMA) ** 2 - sigma_kms**2))
        n_places = int(4.0 * (high - low) / width) + 1
        for place in range(n_places):
            velocity = low + (place + 0.5) * (high - low) / n_places
            pull, variance = _box(model, first, last, velocity, width, rows)
            if pull > highest * math.sqrt(variance):
                is_new = True
                for row in range(taken.shape[0]):
                    is_new &= abs(taken[row, at + VELOCITY] - velocity) > 0.6 * width
                if is_new:
                    highest = pull / math.sqrt(variance)
                    column = max(pull / variance, 0.5 / math.sqrt(variance)) * width / 1.4
                    found = LOGN_UNIT + math.log10(column), velocity, b_kms
        width *= 1.8
        if width > min(high - low, _WIDEST_KMS):
            break
    return highest, found
