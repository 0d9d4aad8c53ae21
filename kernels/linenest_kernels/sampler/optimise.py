"""Levenberg-Marquardt ascent of the posterior, in unbounded coordinates."""

import math

from linenest_kernels.backend.jit import Doubles, kernel
from linenest_kernels.backend.team import each, serial, team_sum
from linenest_kernels.numerics.linalg import cholesky, solve
from linenest_kernels.sampler.protocol import (
    Model,
    Scratch,
    limits,
    linearise,
    linearise_prior,
    n_parameters,
)
from linenest_kernels.sampler.workspace import Expansion, Local

_MAX_STEP = 2.0
_MAX_POSITION = 16.0
_TOLERANCE = 0.01  # in the log posterior
_TOLERANCE_OF_LATER_START = 0.04
_SAME_HEIGHT, SAME_PLACE = 2.0, 0.2  # a climb this near to a known mode would end on it


@kernel
def set_prior(model: Model, max_components: int, local: Local) -> None:
    for i in each(n_parameters(model, max_components)):
        local.lower[i], local.width[i] = limits(model, i)


@kernel
def copy(source: Doubles, size: int, target: Doubles) -> None:
    for i in each(size):
        target[i] = source[i]


@kernel
def to_theta(position: Doubles, size: int, local: Local, theta: Doubles) -> None:
    for i in each(size):
        theta[i] = local.lower[i] + local.width[i] / (1.0 + math.exp(-position[i]))


@kernel
def to_position(theta: Doubles, size: int, local: Local, position: Doubles) -> None:
    """Map a point to unbounded coordinates, moving it inside the prior if it is outside."""
    for i in each(size):
        place = min(max((theta[i] - local.lower[i]) / local.width[i], 1e-5), 1.0 - 1e-5)
        position[i] = math.log(place / (1.0 - place))


@kernel
def expand(
    model: Model, m: int, prior_power: float, at: Expansion, local: Local, scratch: Scratch
) -> tuple[float, float]:
    """Return the height and ln density at `at.position`, and fill in the rest of `at`.

    The height is ln(density J**prior_power), where J is the uniform prior in unbounded
    coordinates. With a power of 1 it is the log posterior of the position.
    """
    size = n_parameters(model, m)
    place, slope = local.place, local.slope
    ln_jacobian, jacobian = 0.0, 1.0
    for i in each(size):
        place[i] = 1.0 / (1.0 + math.exp(-at.position[i]))
        local.theta[i] = local.lower[i] + local.width[i] * place[i]
        slope[i] = local.width[i] * place[i] * (1.0 - place[i])
        jacobian *= place[i] * (1.0 - place[i])
        if jacobian < 1e-200:
            ln_jacobian, jacobian = ln_jacobian + math.log(jacobian), 1.0
    ln_density = linearise(model, m, local.theta, at.gradient, at.curvature, scratch)
    ln_density += linearise_prior(model, m, local.theta, at.gradient, at.curvature, scratch)
    for i in each(size):
        for j in serial(i + 1):
            at.curvature[i, j] *= slope[i] * slope[j]
        pull, tilt = at.gradient[i] * slope[i], 1.0 - 2.0 * place[i]
        at.gradient[i] = pull + prior_power * tilt
        # J and the logit both add curvature. This is their sum at a mode, or else near a limit.
        at_mode = prior_power * 0.5 * (1.0 + tilt * tilt)
        at.curvature[i, i] += max(at_mode, min(-pull * tilt, 1.0))
    return ln_density + prior_power * team_sum(ln_jacobian + math.log(jacobian)), ln_density


@kernel
def distance(model: Model, m: int, first: Doubles, second: Doubles) -> float:
    """Return the largest difference of two positions, each block set against its nearest."""
    largest = 0.0
    for i in range(model.n_shared):
        largest = max(largest, abs(first[i] - second[i]))
    for block in range(m):
        nearest = math.inf
        for other in range(m):
            i, j = n_parameters(model, block), n_parameters(model, other)
            apart = 0.0
            for k in range(model.block_size):
                apart = max(apart, abs(first[i + k] - second[j + k]))
            nearest = min(nearest, apart)
        largest = max(largest, nearest)
    return largest


@kernel
def climb(
    model: Model, m: int, prior_power: float, rival: float, local: Local, scratch: Scratch
) -> tuple[float, float]:
    """Move `local.here.position` up to a mode and return the height and ln density there.

    It gives up early when it has no hope of reaching the height `rival`.
    """
    none = local.factor[:0], local.theta[:0]
    return climb_among(model, m, prior_power, rival, none, local, scratch)


@kernel
def climb_among(
    model: Model,
    m: int,
    prior_power: float,
    rival: float,
    known: tuple[Doubles, Doubles],
    local: Local,
    scratch: Scratch,
) -> tuple[float, float]:
    """As `climb`, but give a height of minus infinity once it nears a mode that is known.

    `known` holds the positions of those, and their heights.
    """
    size = n_parameters(model, m)
    here, trial = local.here, local.trial
    height, ln_density = expand(model, m, prior_power, here, local, scratch)
    damping, pace = 1e-2, math.inf
    tolerance = _TOLERANCE_OF_LATER_START if known[1].size else _TOLERANCE
    for iteration in range(40 + 2 * size):
        for i in each(size):
            for j in serial(i + 1):
                local.factor[i, j] = here.curvature[i, j]
            local.factor[i, i] *= 1.0 + damping
            local.direction[i] = here.gradient[i]
        cholesky(local.factor, size)
        promise = 0.5 * solve(local.factor, size, local.direction)
        if promise < tolerance * min(1.0, 0.01 * tolerance / damping):
            break
        longest = _MAX_STEP
        for i in serial(size):
            longest = max(longest, abs(local.direction[i]))
        for i in each(size):
            moved = here.position[i] + local.direction[i] * (_MAX_STEP / longest)
            trial.position[i] = min(max(moved, -_MAX_POSITION), _MAX_POSITION)
        trial_height, trial_ln_density = expand(model, m, prior_power, trial, local, scratch)
        gain = trial_height - height
        if gain > 0.0:
            here, trial, height, ln_density = trial, here, trial_height, trial_ln_density
            damping *= 0.2 if gain > 0.6 * promise else (0.7 if gain > 0.25 * promise else 2.0)
            pace = gain if iteration < 2 else max(gain, 0.5 * min(pace, 1e300))
            if height + 15.0 * pace < rival:
                break
            for k in serial(known[1].size):
                is_just_below = 0.0 < known[1][k] - height < _SAME_HEIGHT
                if is_just_below and distance(model, m, here.position, known[0][k]) < SAME_PLACE:
                    return -math.inf, ln_density
        elif promise < _TOLERANCE:
            break
        else:
            damping = max(4.0 * damping, 1e-6)
    copy(here.position, size, local.here.position)
    return height, ln_density
