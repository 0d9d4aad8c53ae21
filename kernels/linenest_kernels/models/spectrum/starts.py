"""Where to search for one more line: at a bump in the residual, or by splitting one."""

import math

from linenest_kernels.backend.fastmath import BOX_PER_SIGMA, f32
from linenest_kernels.backend.jit import Doubles, Singles, implements, kernel
from linenest_kernels.backend.team import alone, each, put, serial, team_best, team_sum
from linenest_kernels.models.spectrum.model import (
    LN_SCALE,
    RESIDUAL,
    RUNNING_SUM,
    Spectrum,
    subtract_model,
)
from linenest_kernels.models.spectrum.shapes.protocol import (
    CENTRE,
    FIRST_EXTRA,
    LN_SIGMA,
    PEAK,
    stack_lines,
    start_extras,
)
from linenest_kernels.numerics.random import Stream, uniform
from linenest_kernels.sampler.optimise import copy
from linenest_kernels.sampler.protocol import Scratch, limits, n_parameters, propose


@kernel
def _ln_sigma_of_box(width: int) -> float:
    return math.log((width + 0.5) / BOX_PER_SIGMA)


@kernel
def _add_at_bump(
    model: Spectrum, running: Singles, earlier: Doubles, at: int, start: Doubles
) -> None:
    """Put a block on the best boxcar of the residual that no `earlier` start has taken.

    `running` is the cumulative sum of the residual, with a leading zero.
    """
    n, x = model.n_channels, model.x
    highest, found, width = -math.inf, -1, 1
    lowest_centre, room = limits(model, at + CENTRE)
    while 3 * width < 2 * n:
        norm, ln_sigma = 1.0 / math.sqrt(width + 0.3), _ln_sigma_of_box(width)
        stride = (width + 3) // 4
        for step in each((n - width) // stride + 1):
            first = step * stride
            height = (running[first + width] - running[first]) * norm
            if height > highest:
                centre = 0.5 * (x[first] + x[first + width - 1])
                is_new = 0.0 <= centre - lowest_centre <= room
                for row in serial(earlier.shape[0]):
                    other = earlier[row, at + LN_SIGMA]
                    apart = abs(earlier[row, at + CENTRE] - centre)
                    if abs(other - ln_sigma) < 1.0 and apart < 0.5 * width + math.exp(other):
                        is_new = False
                if is_new:
                    highest, found = height, width * n + first
        width *= 2
    width, first = divmod(team_best(highest, found), n)
    for _ in alone():
        start[at + PEAK], start[at + CENTRE], start[at + LN_SIGMA] = 0.01, x[n // 2], 0.0
        if width > 0:
            start[at + PEAK] = max(1.3 * (running[first + width] - running[first]) / width, 1e-4)
            start[at + CENTRE] = 0.5 * (x[first] + x[first + width - 1])
            start[at + LN_SIGMA] = _ln_sigma_of_box(width)


@kernel
def _split(source: int, at: int, sideways: float, start: Doubles) -> None:
    """Split a block in two: side by side, or into a core and wings if `sideways` is 0."""
    peak, centre, ln_sigma = start[source + PEAK], start[source + CENTRE], start[source + LN_SIGMA]
    shift = sideways * math.exp(ln_sigma)
    if sideways == 0.0:
        start[source + PEAK], start[source + LN_SIGMA] = 0.6 * peak, ln_sigma - 0.3
        start[at + PEAK], start[at + LN_SIGMA] = 0.4 * peak, ln_sigma + 0.4
    else:
        start[source + PEAK] = start[at + PEAK] = 0.65 * peak
        start[source + LN_SIGMA] = start[at + LN_SIGMA] = ln_sigma - 0.25
    start[source + CENTRE], start[at + CENTRE] = centre - shift, centre + shift


@kernel
def _redraw_near(source: int, at: int, stream: Stream, start: Doubles) -> None:
    """Put a random block on the flank of another, which gives up some of its peak."""
    share, side, spread = 0.1 + 0.5 * uniform(stream), uniform(stream), uniform(stream)
    for _ in alone():
        start[at + PEAK] = share * start[source + PEAK]
        offset = 5.0 * (side - 0.5) * math.exp(start[source + LN_SIGMA])
        start[at + CENTRE] = start[source + CENTRE] + offset
        start[at + LN_SIGMA] = start[source + LN_SIGMA] + 2.4 * spread - 1.6
        start[source + PEAK] *= 1.0 - 0.5 * share


@implements(propose, Spectrum)
def _propose(
    model: Spectrum, m: int, parent: Doubles, starts: Doubles, stream: Stream, scratch: Scratch
) -> int:
    n, at = model.n_channels, n_parameters(model, m - 1)
    residual, running = scratch.rows[RESIDUAL], scratch.rows[RUNNING_SUM]
    n_starts = 1 if m == 0 else (starts.shape[0] + 1) // 2 if m == 1 else starts.shape[0]
    if m == 0:
        for i in each(model.n_shared):
            starts[0, i] = 0.0
    else:
        subtract_model(model, m - 1, parent, scratch)
        for _ in alone():
            for i in serial(n):
                running[i + 1] = residual[i] = residual[i] * min(model.weight[i], f32(1.0))
            stack_lines(model.shape, model.x[:n], residual, running[1:])
            running[0] = total = f32(0.0)
            for i in serial(1, n + 1):
                running[i] = total = total + running[i]
        # The first starts are at bumps. The rest split a component, or else redraw near one.
        n_bumps = n_starts if m == 1 else (n_starts + 2) // 3
        for row in range(n_starts):
            start, turn = starts[row], row - n_bumps
            copy(parent, at, start)
            if row < n_bumps:
                _add_at_bump(model, running, starts[:row], at, start)
                for i in each(at + FIRST_EXTRA, at + model.block_size):
                    lower, width = limits(model, i)
                    start[i] = lower + 0.5 * width
                for _ in alone():
                    start_extras(model.shape, start[at:])
                continue
            source = n_parameters(model, _pick(model, m - 1, parent, turn % (m - 1)))
            copy(start[source:], model.block_size, start[at:])
            if turn < 2 * (m - 1):
                for _ in alone():
                    _split(source, at, 0.6 if turn < m - 1 else 0.0, start)
            else:
                _redraw_near(source, at, stream, start)
    for row in range(n_starts):
        # Start with the scale of all residuals, or the first steps take a line for outliers.
        subtract_model(model, m, starts[row], scratch)
        squares = 0.0
        for i in each(n):
            squares += (residual[i] * model.weight[i]) * (residual[i] * model.weight[i])
        put(starts[row], LN_SCALE, 0.5 * math.log(1.2 * team_sum(squares) / n + 1e-12))
    return n_starts


@kernel
def _pick(model: Spectrum, m: int, theta: Doubles, rank: int) -> int:
    """Return the component with the given rank in peak * sigma, counted from the largest."""
    for component in range(m):
        block, n_larger = theta[n_parameters(model, component) :], 0
        for other in range(m):
            rival = theta[n_parameters(model, other) :]
            n_larger += rival[PEAK] * math.exp(rival[LN_SIGMA] - block[LN_SIGMA]) > block[PEAK]
        if n_larger == rank:
            return component
    return rank
