"""Absorption on the cells for a pack of points, as `grid` gives it for one.

The profiles are set up for all the points together. Each point is then sampled on a fine grid of
its own, which is kept as one row of cells for each step within a cell. So every loop is over whole
packs of cells, and coarsening only adds shifted rows.
"""

import math
from typing import Any

from linenest_kernels.backend.fastmath import LOG2_E, exp, exp2, f32
from linenest_kernels.backend.jit import Singles, inline, kernel
from linenest_kernels.backend.packs import Pack, at_least, at_most, if_negative, load, splat, store
from linenest_kernels.backend.primitives import PACK_LANES
from linenest_kernels.backend.team import serial, team_max
from linenest_kernels.models.voigt import grid
from linenest_kernels.models.voigt.model import (
    LOGN_UNIT,
    PACKED_SIZE,
    PAD,
    PROFILE_SIZE,
    PROFILES,
    VELOCITY,
    Absorber,
    doppler_kms,
    first_species,
    log_column,
    source_at,
)
from linenest_kernels.models.voigt.profile import core_depth_at, depth_at

# The packs of one profile. _SHARPNESS is 1 / b, and _STEPS are those that it needs in a cell.
_FIRST, _LAST, _STEPS, _VELOCITY, _SHARPNESS, _PEAK, _DAMPING = range(PACKED_SIZE)
_RAMP, _ISLAND, _TABLE = 0, 1, 4  # where in the scratch: 0, 1, 2..., an island's extent, profiles
_MOST_WINGS = 0.3  # the flux that damping moves, over a (1 + peak) or over 4 a peak
_NOWHERE = 1e9


@inline
def get(packs: Singles, index: int) -> Pack:
    """Return one of the packs that lie end to end in an array."""
    return load(packs, index * PACK_LANES)


@inline
def put(value: Pack, packs: Singles, index: int) -> None:
    store(value, packs, index * PACK_LANES)


@inline
def add(value: Pack, packs: Singles, index: int) -> None:
    put(get(packs, index) + value, packs, index)


@inline
def clear_packs(packs: Singles, first: int, last: int) -> None:
    for i in serial(first, last):
        put(splat(0.0), packs, i)


@inline
def _describe(
    line: Any, velocity: Pack, column: Pack, b_kms: Pack, faintest: f32, own: Singles
) -> None:
    """Write the packs of one profile. Outside the placement's velocities it has no cells."""
    width_kms = math.sqrt(b_kms * b_kms + f32(line.spread_kms**2))
    sharpness, cells_per_b = f32(1.0) / width_kms, width_kms / f32(line.cell_kms)
    peak, a = f32(line.strength_kms) * column * sharpness, f32(line.damping_kms) * sharpness
    centre = f32(line.origin) + velocity / f32(line.cell_kms)
    reach = grid.reach_in_b(peak, a, faintest) * cells_per_b
    first, last = (
        at_least(centre - reach, line.first),
        at_most(centre + reach + f32(1.0), line.last),
    )
    is_in = if_negative(velocity - f32(line.high_kms), first - last, 0.0)
    is_in = if_negative(velocity - f32(line.low_kms), 0.0, is_in)  # negative, if it is
    steps = grid.steps_per_cell(peak, a, cells_per_b, faintest)
    wings = f32(_MOST_WINGS) * a * at_most(f32(4.0) * peak, f32(1.0) + peak)
    put(if_negative(is_in, first, _NOWHERE), own, _FIRST)
    put(if_negative(is_in, last, 0.0), own, _LAST)
    put(if_negative(is_in, steps, 0.0), own, _STEPS)
    put(velocity, own, _VELOCITY)
    put(sharpness, own, _SHARPNESS)
    put(peak, own, _PEAK)
    put(if_negative(wings - faintest, 0.0, a), own, _DAMPING)


@kernel
def _list_profiles(
    model: Absorber, n_sources: int, theta: Singles, lane: int, room: Singles, profiles: Singles
) -> int:
    """Describe the profiles in `room`, list them by their first cell in any lane, and count them.

    In the list, AT is a profile's place in `room`, and KIND is its placement.
    """
    faintest, count = f32(model.faintest / math.sqrt(max(n_sources, 1))), 0
    for source in range(n_sources):
        at, kind = source_at(model, source), -1
        velocity, first = load(theta, at + VELOCITY, lane), first_species(model, source)
        first_logn = log_column(model.species[first], load(theta, at, lane))[0]
        slowest, fastest = (
            -team_max(at_least(-velocity, -_NOWHERE)),
            team_max(at_least(velocity, -_NOWHERE)),
        )
        column = b_kms = splat(0.0)
        for index in range(*grid.placements_of(model, source)):
            line = model.placements[index]
            if fastest < line.low_kms or line.high_kms <= slowest:
                continue
            if line.species != kind:
                kind, species = line.species, model.species[line.species]
                logn = log_column(species, load(theta, at + species.column_at, lane))[0]
                heat = species.lightness * load(theta, at + model.heat_at, lane)
                b_kms = doppler_kms(species, load(theta, at + species.width_at, lane))[0]
                b_kms *= math.sqrt(f32(1.0) + heat)
                column = exp(grid.LN_10 * (logn + species.follows * first_logn - f32(LOGN_UNIT)))
            place = _TABLE + PACKED_SIZE * count
            own = room[place * PACK_LANES :]
            _describe(line, velocity, column, b_kms, faintest, own)
            blue, red = int(-team_max(-get(own, _FIRST))), int(team_max(get(own, _LAST)))
            if blue < red:
                profile, count = profiles[grid.make_room(profiles, count, blue)], count + 1
                profile[grid.FIRST], profile[grid.LAST], profile[grid.LEVEL] = blue, red, 0
                profile[grid.AT], profile[grid.KIND] = place, index
    return count


@inline
def _add_depth(
    line: Any, own: Singles, first: int, level: int, ramp: Pack, n_packs: int, fine: Singles
) -> None:
    """Add one lane of a profile to rows of `n_packs`, which begin a pack before cell `first`."""
    blue, red = int(own[_FIRST * PACK_LANES]) - first, int(own[_LAST * PACK_LANES]) - first
    sharpness, cell_kms = splat(own[_SHARPNESS * PACK_LANES]), f32(line.cell_kms)
    peak, a = own[_PEAK * PACK_LANES], own[_DAMPING * PACK_LANES]
    step_kms = cell_kms / f32(1 << level)
    lead_kms = (first - line.origin) * line.cell_kms - own[_VELOCITY * PACK_LANES]
    for pack in range(blue // PACK_LANES, (red + PACK_LANES - 1) // PACK_LANES):
        offset_kms = f32(lead_kms + pack * PACK_LANES * line.cell_kms) + cell_kms * ramp
        for step in serial(1 << level):
            if a == f32(0.0):
                add(core_depth_at(offset_kms, sharpness, peak), fine, step * n_packs + pack + 1)
            else:
                add(depth_at(offset_kms, sharpness, peak, a), fine, step * n_packs + pack + 1)
            offset_kms += step_kms


@inline
def _coarsen(fine: Singles, level: int, n_packs: int) -> None:
    """Filter the rows of all the steps into the first, as `grid.coarsen` does."""
    h1, h3, h5, h7 = grid.HALF_BAND
    for left in range(level, 0, -1):
        stride = n_packs * PACK_LANES << (level - left)
        for step in serial(0, 1 << left, 2):
            a, b = _at(step - 1, left, stride), _at(step + 1, left, stride)
            c, d = _at(step - 3, left, stride), _at(step + 3, left, stride)
            e, f = _at(step - 5, left, stride), _at(step + 5, left, stride)
            g, h = _at(step - 7, left, stride), _at(step + 7, left, stride)
            for i in serial(PACK_LANES - PAD, n_packs * PACK_LANES - PAD, PACK_LANES):
                value = f32(0.5) * load(fine, step * stride + i)
                value += h1 * (load(fine, a + i) + load(fine, b + i))
                value += h3 * (load(fine, c + i) + load(fine, d + i))
                value += h5 * (load(fine, e + i) + load(fine, f + i))
                value += h7 * (load(fine, g + i) + load(fine, h + i))
                store(value, fine, step * stride + i)


@inline
def _at(step: int, level: int, stride: int) -> int:
    """Return where a step of the first cell is. It may be one of a cell to either side."""
    return (step & ((1 << level) - 1)) * stride + (step >> level)


@kernel
def absorb_pack(
    model: Absorber,
    m: int,
    theta: Singles,
    lanes: tuple[int, int],
    cells: Singles,
    room: Singles,
    rows: Singles,
) -> None:
    """Add to `cells` the absorption of up to a pack of points, given the first and their number.

    `cells` and `room`, which is scratch, hold packs end to end.
    """
    profiles, begin = rows[PROFILES].reshape(-1, PROFILE_SIZE), 0
    profiles = profiles[
        : _list_profiles(model, model.n_fillers + m, theta, lanes[0], room, profiles)
    ]
    for k in serial(PACK_LANES):
        room[_RAMP * PACK_LANES + k] = k
    ramp, extent = get(room, _RAMP), room[_ISLAND * PACK_LANES :]
    fine = room[(_TABLE + PACKED_SIZE * profiles.shape[0]) * PACK_LANES :]
    while begin < profiles.shape[0]:
        end = grid.find_island(profiles, begin)[0]
        blue, red, steps = splat(_NOWHERE), splat(0.0), splat(0.0)
        for k in serial(begin, end):
            place = int(profiles[k, grid.AT])
            blue, red = (
                at_most(blue, get(room, place + _FIRST)),
                at_least(red, get(room, place + _LAST)),
            )
            steps = at_least(get(room, place + _STEPS), steps)
        put(blue, extent, _FIRST)
        put(red, extent, _LAST)
        put(steps, extent, _STEPS)
        for lane in serial(lanes[1]):
            first, last = (
                int(extent[_FIRST * PACK_LANES + lane]),
                int(extent[_LAST * PACK_LANES + lane]),
            )
            if last <= first:
                continue
            level = grid.level_for(model, extent[_STEPS * PACK_LANES + lane])
            n_packs = (last - first + PACK_LANES - 1) // PACK_LANES + 2  # one to spare at each end
            clear_packs(fine, 0, n_packs << level)
            for k in serial(begin, end):
                own = room[int(profiles[k, grid.AT]) * PACK_LANES + lane :]
                line = model.placements[int(profiles[k, grid.KIND])]
                _add_depth(line, own, first, level, ramp, n_packs, fine)
            for row in serial(0, n_packs << level, n_packs):
                for i in serial(row + 1, row + n_packs - 1):
                    put(f32(1.0) - exp2(-LOG2_E * get(fine, i)), fine, i)
            if level == 1:  # the usual case, whose shifts the compiler can then work out
                _coarsen(fine, 1, n_packs)
            else:
                _coarsen(fine, level, n_packs)
            spill = min(4 * level, PAD)
            source, target = (
                fine[PACK_LANES - spill :],
                cells[(first - spill) * PACK_LANES + lane :],
            )
            for i in serial(last - first + 2 * spill):
                target[i * PACK_LANES] += source[i]
        begin = end
