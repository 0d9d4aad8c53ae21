"""Absorption on the cells, each line computed only as far and as finely as it needs.

Overlapping lines form an island, which is sampled at the step of its sharpest member: a cell
halved `level` times. A half-band filter then coarsens it. That keeps its first eight moments, so
a line far narrower than a cell gives the right flux under any smooth line-spread function.
"""

import math

from linenest_kernels.backend.fastmath import LOG2_E, exp, exp2, f32, log
from linenest_kernels.backend.jit import Doubles, Singles, inline, kernel
from linenest_kernels.backend.packs import at_least, at_most, if_negative
from linenest_kernels.models.voigt.model import (
    EVEN,
    FINE,
    LOGN_UNIT,
    ODD,
    PAD,
    TRANSMISSION,
    VELOCITY,
    Absorber,
    doppler_kms,
    first_species,
    log_column,
    source_at,
)
from linenest_kernels.models.voigt.profile import add_depth

# The columns of a profile: one source in one placement. LEAD is the velocity of its first cell.
# AT is where the source's parameters begin, and BY_* are the slopes of ln N and ln b in them.
FIRST, LAST, LEVEL, LEAD, CELL_KMS, B_KMS, PEAK, DAMPING, AT, KIND = range(10)
BY_COLUMN, BY_FIRST_COLUMN, BY_WIDTH, BY_HEAT = range(10, 14)

Point = Singles | Doubles
LN_10 = f32(math.log(10.0))
MAX_STEPS_PER_B = 6.0
_DAMPED = 300.0  # in peak depth times a: beyond it the edges of the core are hidden
_LN_SHARPEST = 9.0  # ln of the depth over the tolerance at which a line needs all its steps
HALF_BAND = f32(1225 / 4096), f32(-245 / 4096), f32(49 / 4096), f32(-5 / 4096)


@inline
def steps_per_b(peak: f32, a: f32) -> f32:
    """Return the samples within one Doppler width that resolve a line's edges."""
    damped = f32(15.0) / math.sqrt(at_least(peak * a, _DAMPED))
    core = f32(1.0) + f32(1.1) * math.sqrt(log(f32(1.0) + peak))
    return if_negative(f32(_DAMPED) - peak * a, damped, core)


@inline
def steps_per_cell(peak: f32, a: f32, cells_per_b: f32, faintest: f32) -> f32:
    """The error of a sum falls as a Gaussian in its steps, so a faint line needs fewer."""
    blurred = at_most(peak * cells_per_b * f32(0.3), 1.0)
    share = at_most(log(f32(1.0) + blurred / faintest) / f32(_LN_SHARPEST), 1.0)
    return steps_per_b(peak, a) * math.sqrt(share) / cells_per_b


@inline
def reach_in_b(peak: f32, a: f32, faintest: f32) -> f32:
    """Return the distance, in units of b, beyond which a line is fainter than `faintest`."""
    ratio = peak / faintest
    core, wings = log(f32(1.0) + ratio) + f32(0.5), ratio * a * f32(1.0 / math.sqrt(math.pi))
    return math.sqrt(at_least(core, f32(2.0) + wings))  # type: ignore[return-value]


@inline
def level_for(model: Absorber, n_steps: float | f32) -> int:
    """Return the halvings of a cell that give it at least so many steps."""
    level = 0
    while level < model.n_levels and (1 << level) < n_steps:
        level += 1
    return level


@inline
def _broadening(model: Absorber, kind: int, at: int, theta: Point) -> tuple[f32, f32, f32]:
    """Return an ion's b, and the slopes of ln b in its width and in the thermal share."""
    species = model.species[kind]
    b_kms, by_width = doppler_kms(species, f32(theta[at + species.width_at]))
    if species.lightness == f32(0.0):
        return b_kms, by_width, f32(0.0)
    square = f32(1.0) + species.lightness * f32(theta[at + model.heat_at])
    return b_kms * f32(math.sqrt(square)), by_width, f32(0.5) * species.lightness / square


@kernel
def list_profiles(model: Absorber, n_sources: int, theta: Point, profiles: Singles) -> int:
    """List the profiles of `n_sources` sources by their first cell, and return how many."""
    faintest, count = f32(model.faintest / math.sqrt(max(n_sources, 1))), 0
    for source in range(n_sources):
        at, kind = source_at(model, source), -1
        velocity = float(theta[at + VELOCITY])
        first_logn, first_slope = log_column(
            model.species[first_species(model, source)], f32(theta[at])
        )
        column = b_kms = by_column = by_first = by_width = by_heat = f32(0.0)
        for index in range(*placements_of(model, source)):
            line = model.placements[index]
            if not line.low_kms <= velocity < line.high_kms:
                continue
            if line.species != kind:
                kind, species = line.species, model.species[line.species]
                logn, by_column = log_column(species, f32(theta[at + species.column_at]))
                logn, by_first = logn + species.follows * first_logn, species.follows * first_slope
                b_kms, by_width, by_heat = _broadening(model, kind, at, theta)
                column = exp(LN_10 * (logn - f32(LOGN_UNIT))) / b_kms
            width_kms, share = b_kms, f32(1.0)
            if line.spread_kms > 0.0:
                width_kms = f32(math.hypot(b_kms, line.spread_kms))
                share = b_kms / width_kms
            peak, a = f32(line.strength_kms) * column * share, f32(line.damping_kms) / width_kms
            centre = line.origin + velocity / line.cell_kms
            cells_per_b = width_kms / f32(line.cell_kms)
            reach = reach_in_b(peak, a, faintest) * cells_per_b
            first = int(max(centre - reach, line.first))
            last = int(min(centre + reach + 1.0, line.last))
            if last <= first:
                continue
            level = level_for(model, steps_per_cell(peak, a, cells_per_b, faintest))
            profile, count = profiles[make_room(profiles, count, first)], count + 1
            profile[FIRST], profile[LAST], profile[LEVEL] = first, last, level
            profile[AT], profile[KIND] = at, kind
            profile[LEAD], profile[CELL_KMS] = (first - centre) * line.cell_kms, line.cell_kms
            profile[B_KMS], profile[PEAK], profile[DAMPING] = width_kms, peak, a
            profile[BY_COLUMN], profile[BY_FIRST_COLUMN] = LN_10 * by_column, LN_10 * by_first
            profile[BY_WIDTH], profile[BY_HEAT] = by_width * share * share, by_heat * share * share
    return count


@inline
def make_room(profiles: Singles, slot: int, first: int) -> int:
    """Return a free row, in order among the first `slot`, for a profile that begins at a cell."""
    while slot > 0 and profiles[slot - 1, FIRST] > first:
        for k in range(BY_HEAT + 1):
            profiles[slot, k] = profiles[slot - 1, k]
        slot -= 1
    return slot


@inline
def placements_of(model: Absorber, source: int) -> tuple[int, int]:
    if source < model.n_fillers:
        return model.n_lines, model.placements.size
    return 0, model.n_lines


@inline
def find_island(profiles: Singles, start: int) -> tuple[int, int, int, int]:
    """Return the end of the island that begins at profile `start`, its cells and its level."""
    first, last = int(profiles[start, FIRST]), int(profiles[start, LAST])
    level, end = int(profiles[start, LEVEL]), start + 1
    while end < profiles.shape[0] and profiles[end, FIRST] < last:
        last, level = max(last, int(profiles[end, LAST])), max(level, int(profiles[end, LEVEL]))
        end += 1
    return end, first, last, level


@kernel
def absorb_island(island: Singles, first: int, last: int, level: int, rows: Singles) -> None:
    """Fill an island's row TRANSMISSION, and leave its absorption on the cells in row FINE.

    The absorption starts PAD cells before `first`, and ends as many after `last`.
    """
    n_fine = (last - first) << level
    # Whole vectors, which spare the loops their slow remainders.
    transmission = rows[TRANSMISSION, : whole(n_fine)]
    for i in range(transmission.size):
        transmission[i] = 0.0
    for k in range(island.shape[0]):
        profile = island[k]
        start = (int(profile[FIRST]) - first) << level
        n_samples = whole(int(profile[LAST] - profile[FIRST]) << level)
        step_kms = profile[CELL_KMS] / f32(1 << level)
        depth = rows[TRANSMISSION, start : start + n_samples]
        add_depth(depth, profile[LEAD], step_kms, profile[B_KMS], profile[PEAK], profile[DAMPING])
    absorbed = rows[FINE, PAD : PAD + transmission.size]
    for i in range(transmission.size):
        transmission[i] = exp2(-LOG2_E * transmission[i])
        absorbed[i] = f32(1.0) - transmission[i]
    coarsen(rows[FINE], n_fine, level, rows)


@inline
def whole(length: int) -> int:
    return (length + 7) & ~7


@kernel
def coarsen(values: Singles, n_fine: int, level: int, rows: Singles) -> None:
    """Halve `level` times the sampling of `values[PAD : PAD + n_fine]`, padded at both ends."""
    even, odd = rows[EVEN], rows[ODD]
    for i in range(PAD):
        values[i] = values[PAD + n_fine + i] = even[i] = odd[i] = 0.0
    for _ in range(level):
        n_fine >>= 1
        n_pairs = n_fine + PAD
        for i in range(whole(n_pairs)):
            even[i + 4], odd[i + 8] = values[2 * i], values[2 * i + 1]
        evens, odds = even[n_pairs + 4 :], odd[n_pairs + 8 :]
        for i in range(PAD):
            evens[i] = odds[i] = 0.0
        for i in range(whole(n_pairs + PAD)):
            values[i] = (
                f32(0.5) * even[i]
                + HALF_BAND[0] * (odd[i + 4] + odd[i + 3])
                + HALF_BAND[1] * (odd[i + 5] + odd[i + 2])
                + HALF_BAND[2] * (odd[i + 6] + odd[i + 1])
                + HALF_BAND[3] * (odd[i + 7] + odd[i])
            )


@kernel
def absorb(profiles: Singles, cells: Singles, rows: Singles) -> None:
    """Add the absorption of `profiles` to `cells`, which may be strided."""
    start = 0
    while start < profiles.shape[0]:
        end, first, last, level = find_island(profiles, start)
        absorb_island(profiles[start:end], first, last, level, rows)
        add_cells(rows[FINE], f32(1.0), cells[first - PAD : last + PAD])
        start = end


@inline
def add_cells(values: Singles, factor: f32, cells: Singles) -> None:
    for i in range(cells.size):
        cells[i] += factor * values[i]
