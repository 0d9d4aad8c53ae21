"""Where to search for one more component: at a dip in the residual, or by splitting one."""

import math

from linenest_kernels.backend.fastmath import f32
from linenest_kernels.backend.jit import Doubles, Singles, implements, kernel
from linenest_kernels.models.voigt.dips import Source, accumulate, find_dip
from linenest_kernels.models.voigt.model import (
    COLUMN,
    LOGN_UNIT,
    SOURCE_SIZE,
    VELOCITY,
    WIDTH,
    Absorber,
    doppler_kms,
    first_species,
    log_column,
    source_at,
)
from linenest_kernels.numerics.random import Stream, uniform
from linenest_kernels.sampler.optimise import copy
from linenest_kernels.sampler.protocol import Scratch, n_parameters, propose

_DAMPED_B_KMS = 3.0


@kernel
def _limits_at(model: Absorber, source: int) -> int:
    """Return where a source's limits are in `model.lower` and `model.upper`."""
    return min(source_at(model, source), model.n_shared)


@kernel
def _read(model: Absorber, source: int, theta: Doubles) -> Source:
    prior, at = model.species[first_species(model, source)], source_at(model, source)
    logn, b_kms = (
        log_column(prior, f32(theta[at + COLUMN])),
        doppler_kms(prior, f32(theta[at + WIDTH])),
    )
    return float(logn[0]), theta[at + VELOCITY], float(b_kms[0])


@kernel
def write_source(
    model: Absorber, source: int, logn: float, velocity: float, b_kms: float, theta: Doubles
) -> None:
    """Set a source's parameters, a little inside their limits so that a search can move them.

    A component's other ions get the column that their priors expect, and the same b.
    """
    at, limits, kind = source_at(model, source), _limits_at(model, source), model.species.size - 1
    is_filler = source < model.n_fillers
    for species in range(kind if is_filler else 0, kind + is_filler):
        prior = model.species[species]
        x = 0.0 if prior.follows else (logn - prior.logn_centre) / prior.logn_scale
        theta[at + prior.column_at] = 2.0 * x / (1.0 + math.sqrt(1.0 + 4.0 * prior.bend * x * x))
        place = math.tanh((math.log(b_kms) - prior.ln_b_centre) / prior.ln_b_scale / 2)
        theta[at + prior.width_at] = place if prior.bend else b_kms
    theta[at + VELOCITY] = velocity
    if model.heat_at and not is_filler:
        theta[at + model.heat_at] = 0.5
    for k in range(SOURCE_SIZE if is_filler else model.block_size):
        low, high = model.lower[limits + k], model.upper[limits + k]
        margin = 0.002 * (high - low)
        theta[at + k] = min(max(theta[at + k], low + margin), high - margin)


@kernel
def _find_dip(model: Absorber, source: int, taken: Doubles, rows: Singles) -> Source:
    """Return the best place for a source within its limits, away from its places in `taken`."""
    limits = _limits_at(model, source) + VELOCITY
    return find_dip(model, source, model.lower[limits], model.upper[limits], taken, rows)[1]


@kernel
def _place_fillers(model: Absorber, m: int, start: Doubles, none: Doubles, rows: Singles) -> None:
    for filler in range(model.n_roaming):
        accumulate(model, m, start, rows)
        logn, velocity, b_kms = _find_dip(model, filler, none, rows)
        write_source(model, filler, logn, velocity, b_kms, start)


@kernel
def _fade_fillers(model: Absorber, start: Doubles) -> None:
    for filler in range(model.n_roaming):
        at = source_at(model, filler)
        start[at + COLUMN] = model.lower[at + COLUMN]


@kernel
def _nearest(model: Absorber, new: int, velocity: float, theta: Doubles) -> int:
    found, least = model.n_fillers, math.inf
    for source in range(model.n_fillers, new):
        _, centre, b_kms = _read(model, source, theta)
        if abs(centre - velocity) / b_kms < least:
            found, least = source, abs(centre - velocity) / b_kms
    return found


@kernel
def _split(model: Absorber, old: int, new: int, shift: float, share: float, start: Doubles) -> None:
    """Give a share of a component to a new one, `shift` times its b away."""
    logn, velocity, b_kms = _read(model, old, start)
    shift_kms, narrower = shift * b_kms, max(1.0 - 0.3 * abs(shift), 0.5) * b_kms
    write_source(
        model, old, logn + math.log10(1.0 - share), velocity - share * shift_kms, narrower, start
    )
    new_b_kms = narrower if abs(shift) > 0.3 else (0.45 * b_kms if share > 0.3 else 2.0 * b_kms)
    write_source(
        model, new, logn + math.log10(share), velocity + (1.0 - share) * shift_kms, new_b_kms, start
    )


@kernel
def _width_kms(model: Absorber, source: int, theta: Doubles) -> float:
    """Return roughly the equivalent width of a component's core in the strongest line."""
    logn, _, b_kms = _read(model, source, theta)
    thin_kms = model.placements[0].strength_kms * 10.0 ** (logn - LOGN_UNIT)
    return float(math.sqrt(math.pi) * thin_kms / (1.0 + thin_kms / (2.2 * b_kms)))


@kernel
def _damp(model: Absorber, m: int, rank: int, start: Doubles) -> None:
    """Trade the component of a given rank in width for a narrow, damped one that is as wide.

    At low resolution the two look alike, yet no climb leads from one to the other.
    """
    line, sources = model.placements[0], range(model.n_fillers, model.n_fillers + m)
    for source in sources:
        width_kms, n_wider = _width_kms(model, source, start), 0
        for other in sources:
            n_wider += other != source and _width_kms(model, other, start) > width_kms
        if n_wider == rank:
            wings = 4.0 * math.sqrt(math.pi) * line.strength_kms * max(line.damping_kms, 1e-9)
            logn = LOGN_UNIT + math.log10(width_kms * width_kms / wings)
            write_source(model, source, logn, _read(model, source, start)[1], _DAMPED_B_KMS, start)
            return


@implements(propose, Absorber)
def _propose(
    model: Absorber, m: int, parent: Doubles, starts: Doubles, stream: Stream, scratch: Scratch
) -> int:
    rows, new, none = scratch.rows, model.n_fillers + m - 1, starts[:0]
    if m == 0:
        copy(model.guess, model.n_shared, starts[0])
        _fade_fillers(model, starts[0])
        _place_fillers(model, 0, starts[0], none, rows)
        return 1
    if m <= model.n_settled:
        copy(model.guess, n_parameters(model, m), starts[0])
        return 1
    n_starts = starts.shape[0] if m > 1 else min(starts.shape[0], 4)
    accumulate(model, m - 1, parent, rows)
    logn, velocity, b_kms = _find_dip(model, new, none, rows)
    for row in range(n_starts):
        start = starts[row]
        copy(parent, n_parameters(model, m - 1), start)
        if row == 0:
            write_source(model, new, logn, velocity, b_kms, start)
        elif row == 1 and m == 1:  # the far end of the curve of growth
            write_source(model, new, logn + 3.0, velocity, 0.3 * b_kms, start)
        elif row == 1:
            old = _nearest(model, new, velocity, parent)
            side = 0.9 if velocity > _read(model, old, parent)[1] else -0.9
            _split(model, old, new, side, 0.4, start)
        elif 4 <= row < 6:
            write_source(model, new, logn, velocity, b_kms, start)
            _damp(model, m, row - 4, start)
        elif row % 3 == 2 or m == 1:
            other = _find_dip(model, new, starts[:row], rows)
            write_source(model, new, other[0], other[1], other[2], start)
        else:
            old = model.n_fillers + int(uniform(stream) * (m - 1))
            shift, share = 3.2 * (uniform(stream) - 0.5), 0.1 + 0.4 * uniform(stream)
            _split(model, old, new, shift, share, start)
    if model.guess.size == n_parameters(model, m):
        copy(model.guess, model.guess.size, starts[n_starts - 1])
    elif model.n_roaming:
        # The fillers may have taken the component's own lines: let it choose first.
        start = starts[n_starts - 1]
        copy(parent, n_parameters(model, m - 1), start)
        _fade_fillers(model, start)
        accumulate(model, m - 1, start, rows)
        logn, velocity, b_kms = _find_dip(model, new, none, rows)
        write_source(model, new, logn, velocity, b_kms, start)
        _place_fillers(model, m, start, none, rows)
    return n_starts
