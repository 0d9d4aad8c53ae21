"""The mode search: each number of components starts from the modes of its neighbours."""

import math

from linenest_kernels.backend.jit import Doubles, kernel
from linenest_kernels.backend.team import alone, each, put
from linenest_kernels.sampler.optimise import (
    SAME_PLACE,
    climb,
    climb_among,
    copy,
    distance,
    to_position,
    to_theta,
)
from linenest_kernels.sampler.protocol import Model, Scratch, n_parameters, propose
from linenest_kernels.sampler.workspace import Local, Modes, Settings, Workspace

_DEPTH = 6.0  # modes lower than the highest by more hold too little mass to finish
_IDLE_GAIN = 2.0  # a component that adds less to ln density is idle, and thins the search for more
_PRIOR_POWER_OF_BEST_FIT = 0.01  # just enough to keep a parameter at its limit finite


@kernel
def _climb_and_keep(model: Model, m: int, modes: Modes, local: Local, scratch: Scratch) -> None:
    """Climb from `local.here.position`, and file the mode by height if it is a new one."""
    size, count, heights = n_parameters(model, m), modes.n_found[m], modes.ln_posterior[m]
    rival = heights[0] - _DEPTH if count else -math.inf
    known = modes.position[m, :count], heights[:count]
    height, ln_density = climb_among(model, m, 1.0, rival, known, local, scratch)
    if count and height == -math.inf:
        return
    found = local.here.position
    slot = min(count, heights.size - 1)
    for k in range(count):
        if (
            abs(heights[k] - height) < 0.3
            and distance(model, m, found, modes.position[m, k]) < SAME_PLACE
        ):
            slot = k
            break
    if slot < count and not height > heights[slot]:
        return
    put(modes.n_found, m, max(count, slot + 1))
    while slot > 0 and not heights[slot - 1] >= height:
        copy(modes.position[m, slot - 1], size, modes.position[m, slot])
        for _ in alone():
            heights[slot] = heights[slot - 1]
            modes.ln_density[m, slot] = modes.ln_density[m, slot - 1]
        slot -= 1
    copy(found, size, modes.position[m, slot])
    for _ in alone():
        heights[slot], modes.ln_density[m, slot] = height, ln_density


@kernel
def search(model: Model, most: int, least_gain: float, settings: Settings, work: Workspace) -> None:
    """Find the modes of up to `most` components, adding one at a time and then removing.

    `least_gain` is that of `protocol.Effort`.
    """
    modes, local, stream, scratch = work.modes, work.local, work.stream, work.scratch
    n_idle = 0  # components in a row that gained next to nothing
    all_weak = True  # no component has yet gained `least_gain`
    for m in range(most + 1):
        size = n_parameters(model, m)
        put(modes.n_found, m, 0)
        n_parents = 1 if m == 0 or n_idle else min(settings.n_parents, modes.n_found[m - 1])
        n_starts = max(settings.n_starts >> min(n_idle, 2), 1)
        for rank in range(n_parents):
            if m > 0:
                to_theta(
                    modes.position[m - 1, rank], size - model.block_size, local, modes.parent_theta
                )
            starts = modes.starts[: n_starts if rank == 0 else (n_starts + 1) // 2]
            for start in range(propose(model, m, modes.parent_theta, starts, stream, scratch)):
                to_position(starts[start], size, local, local.here.position)
                _climb_and_keep(model, m, modes, local, scratch)
        gain = modes.ln_density[m, 0] - modes.ln_density[max(m - 1, 0), 0]
        all_weak = all_weak and gain < least_gain
        # A weak first component does not thin the search, since two can mask each other.
        idle = (m > 0 and gain < _IDLE_GAIN) or (m > 1 and all_weak)
        n_idle = n_idle + 1 if idle else 0

    for m in range(most - 1, 0, -1):
        if all_weak or modes.ln_density[m + 1, 0] < modes.ln_density[m, 0] + _IDLE_GAIN:
            continue
        for dropped in range(m + 1):
            gap = n_parameters(model, dropped)
            for i in each(n_parameters(model, m)):
                source = i if i < gap else i + model.block_size
                local.here.position[i] = modes.position[m + 1, 0, source]
            _climb_and_keep(model, m, modes, local, scratch)


@kernel
def polish(
    model: Model, m: int, to_beat: float, best: Doubles, local: Local, scratch: Scratch
) -> float:
    """Climb the density alone from `local.here.position`, and return the higher ln density.

    `best` is replaced if the climb ends above `to_beat`.
    """
    _, ln_density = climb(model, m, _PRIOR_POWER_OF_BEST_FIT, to_beat - 1.0, local, scratch)
    if not ln_density > to_beat:
        return to_beat
    to_theta(local.here.position, n_parameters(model, m), local, best)
    return ln_density


@kernel
def best_fit(
    model: Model, m: int, modes: Modes, best: Doubles, local: Local, scratch: Scratch
) -> float:
    """Write the parameters of highest density into `best`, and return that ln density."""
    highest = -math.inf
    for k in range(modes.n_found[m]):
        if modes.ln_density[m, k] > highest - 1.0:
            copy(modes.position[m, k], n_parameters(model, m), local.here.position)
            highest = polish(model, m, highest, best, local, scratch)
    return highest
