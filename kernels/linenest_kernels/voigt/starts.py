"""Where to search for one more component: at a dip in the residual, or by splitting one."""

import math

from linenest_kernels.fastmath import f32
from linenest_kernels.jit import Doubles, Singles, implements, kernel
from linenest_kernels.model import Scratch, n_parameters, propose
from linenest_kernels.optimise import copy
from linenest_kernels.random import Stream, uniform
from linenest_kernels.voigt.grid import placements_of
from linenest_kernels.voigt.model import (
    CELLS_PER_SIGMA,
    COLUMN,
    EVEN,
    FLUX,
    LOGN_UNIT,
    ODD,
    VELOCITY,
    WIDTH,
    Absorber,
    doppler_kms,
    log_column,
    source_at,
)
from linenest_kernels.voigt.pixels import predict

_BOX_PER_SIGMA = 2.8  # the boxcar that best matches a Gaussian
_DAMPED_B_KMS = 3.0
_Source = tuple[float, float, float]  # log N, velocity, b


@kernel
def _limits_at(model: Absorber, source: int) -> int:
    """Return where a source's limits are in `model.lower` and `model.upper`."""
    return min(source_at(model, source), model.n_shared)


@kernel
def _read(model: Absorber, source: int, theta: Doubles) -> _Source:
    prior, at = model.priors[int(source < model.n_fillers)], source_at(model, source)
    logn, b_kms = (
        log_column(prior, f32(theta[at + COLUMN])),
        doppler_kms(prior, f32(theta[at + WIDTH])),
    )
    return float(logn[0]), theta[at + VELOCITY], float(b_kms[0])


@kernel
def _write(
    model: Absorber, source: int, logn: float, velocity: float, b_kms: float, theta: Doubles
) -> None:
    """Set a source's parameters, a little inside their limits so that a search can move them."""
    prior, at, limits = (
        model.priors[int(source < model.n_fillers)],
        source_at(model, source),
        _limits_at(model, source),
    )
    x = (logn - prior.logn_centre) / prior.logn_scale
    theta[at + COLUMN] = 2.0 * x / (1.0 + math.sqrt(1.0 + 4.0 * prior.bend * x * x))
    theta[at + VELOCITY], theta[at + WIDTH] = velocity, b_kms
    if prior.bend:
        theta[at + WIDTH] = math.tanh((math.log(b_kms) - prior.ln_b_centre) / prior.ln_b_scale / 2)
    for k in (COLUMN, VELOCITY, WIDTH):
        low, high = model.lower[limits + k], model.upper[limits + k]
        margin = 0.002 * (high - low)
        theta[at + k] = min(max(theta[at + k], low + margin), high - margin)


@kernel
def _accumulate(model: Absorber, m: int, theta: Doubles, rows: Singles) -> None:
    """Leave running sums over the pixels of the pull toward more depth, and of its variance."""
    predict(model, m, theta, rows)
    flux, pulls, variances = rows[FLUX, : model.flux.size], rows[EVEN], rows[ODD]
    pulls[0] = variances[0] = 0.0
    for i in range(flux.size):
        response = flux[i] * model.precision[i]
        pulls[i + 1] = pulls[i] + response * (flux[i] - model.flux[i]) * model.precision[i]
        variances[i + 1] = variances[i] + response * response


@kernel
def _box(
    model: Absorber, source: int, velocity: float, width_kms: float, rows: Singles
) -> tuple[float, float]:
    """Return the pull and its variance for a box of depth in every line of a source."""
    pull, variance = 0.0, 1e-6
    for index in range(*placements_of(model, source)):
        line = model.placements[index]
        if line.low_kms <= velocity < line.high_kms:
            # A pixel is filed under its first cell, half its weights before its centre.
            centre = line.origin + velocity / line.cell_kms - 0.5 * model.n_taps + 2.0
            half = 0.5 * width_kms / line.cell_kms
            low = model.pixel_after[int(min(max(centre - half, line.first), line.last))]
            high = model.pixel_after[int(min(max(centre + half, line.first), line.last))]
            pull += line.strength_kms * (rows[EVEN, high] - rows[EVEN, low])
            variance += line.strength_kms**2 * (rows[ODD, high] - rows[ODD, low])
    return pull, variance


@kernel
def _find_dip(model: Absorber, source: int, taken: Doubles, rows: Singles) -> _Source:
    """Return the best new source for the sums of `_accumulate`, away from those in `taken`."""
    limits, at = _limits_at(model, source), source_at(model, source)
    low, high = model.lower[limits + VELOCITY], model.upper[limits + VELOCITY]
    sigma_kms = CELLS_PER_SIGMA * model.placements[placements_of(model, source)[0]].cell_kms
    found, highest, width = (0.0, 0.5 * (low + high), sigma_kms), -math.inf, 3.0 * sigma_kms
    while True:
        b_kms = math.sqrt(2.0 * ((width / _BOX_PER_SIGMA) ** 2 - sigma_kms**2))
        n_places = int(4.0 * (high - low) / width) + 1
        for place in range(n_places):
            velocity = low + (place + 0.5) * (high - low) / n_places
            pull, variance = _box(model, source, velocity, width, rows)
            if pull > highest * math.sqrt(variance):
                is_new = True
                for row in range(taken.shape[0]):
                    is_new &= abs(taken[row, at + VELOCITY] - velocity) > 0.6 * width
                if is_new:
                    highest = pull / math.sqrt(variance)
                    column = max(pull / variance, 0.5 / math.sqrt(variance)) * width / 1.4
                    found = LOGN_UNIT + math.log10(column), velocity, b_kms
        width *= 1.8
        if width > min(high - low, 400.0):
            return found


@kernel
def _place_fillers(model: Absorber, m: int, start: Doubles, none: Doubles, rows: Singles) -> None:
    for filler in range(model.n_fillers):
        _accumulate(model, m, start, rows)
        logn, velocity, b_kms = _find_dip(model, filler, none, rows)
        _write(model, filler, logn, velocity, b_kms, start)


@kernel
def _fade_fillers(model: Absorber, start: Doubles) -> None:
    for filler in range(model.n_fillers):
        at = source_at(model, filler)
        start[at + COLUMN] = model.lower[at + COLUMN]


@kernel
def _nearest(model: Absorber, new: int, velocity: float, theta: Doubles) -> int:
    found, least = model.n_fillers, math.inf
    for source in range(model.n_fillers, new):
        _, own_velocity, b_kms = _read(model, source, theta)
        if abs(own_velocity - velocity) / b_kms < least:
            found, least = source, abs(own_velocity - velocity) / b_kms
    return found


@kernel
def _split(model: Absorber, old: int, new: int, shift: float, share: float, start: Doubles) -> None:
    """Give a share of a component to a new one, `shift` times its b away."""
    logn, velocity, b_kms = _read(model, old, start)
    shift_kms, narrower = shift * b_kms, max(1.0 - 0.3 * abs(shift), 0.5) * b_kms
    _write(
        model, old, logn + math.log10(1.0 - share), velocity - share * shift_kms, narrower, start
    )
    own_b = narrower if abs(shift) > 0.3 else (0.45 * b_kms if share > 0.3 else 2.0 * b_kms)
    _write(model, new, logn + math.log10(share), velocity + (1.0 - share) * shift_kms, own_b, start)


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
            _write(model, source, logn, _read(model, source, start)[1], _DAMPED_B_KMS, start)
            return


@implements(propose, Absorber)
def _propose(
    model: Absorber, m: int, parent: Doubles, starts: Doubles, stream: Stream, scratch: Scratch
) -> int:
    rows, new, none = scratch.rows, model.n_fillers + m - 1, starts[:0]
    if m == 0:
        for i in range(model.n_shared):
            starts[0, i] = 0.5 * (model.lower[i] + model.upper[i])
        _fade_fillers(model, starts[0])
        _place_fillers(model, 0, starts[0], none, rows)
        return 1
    n_starts = starts.shape[0] if m > 1 else min(starts.shape[0], 4)
    _accumulate(model, m - 1, parent, rows)
    logn, velocity, b_kms = _find_dip(model, new, none, rows)
    for row in range(n_starts):
        start = starts[row]
        copy(parent, n_parameters(model, m - 1), start)
        if row == 0:
            _write(model, new, logn, velocity, b_kms, start)
        elif row == 1 and m == 1:  # the far end of the curve of growth
            _write(model, new, logn + 3.0, velocity, 0.3 * b_kms, start)
        elif row == 1:
            old = _nearest(model, new, velocity, parent)
            side = 0.9 if velocity > _read(model, old, parent)[1] else -0.9
            _split(model, old, new, side, 0.4, start)
        elif 4 <= row < 6:
            _write(model, new, logn, velocity, b_kms, start)
            _damp(model, m, row - 4, start)
        elif row % 3 == 2 or m == 1:
            other = _find_dip(model, new, starts[:row], rows)
            _write(model, new, other[0], other[1], other[2], start)
        else:
            old = model.n_fillers + int(uniform(stream) * (m - 1))
            shift, share = 3.2 * (uniform(stream) - 0.5), 0.1 + 0.4 * uniform(stream)
            _split(model, old, new, shift, share, start)
    if model.n_fillers:
        # The fillers may have taken the component's own lines: let it choose first.
        start = starts[n_starts - 1]
        copy(parent, n_parameters(model, m - 1), start)
        _fade_fillers(model, start)
        _accumulate(model, m - 1, start, rows)
        logn, velocity, b_kms = _find_dip(model, new, none, rows)
        _write(model, new, logn, velocity, b_kms, start)
        _place_fillers(model, m, start, none, rows)
    return n_starts
