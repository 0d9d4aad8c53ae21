"""One labelling of exchangeable blocks, out of the m! that give the same model.

The best measured block of the reference claims the block nearest to it in all parameters, then
the next chooses among the rest. The points that this leaves in order fill 1/m! of the prior.
"""

import math

from linenest_kernels.backend.jit import Doubles, Singles, kernel
from linenest_kernels.backend.packs import if_negative, load_wide, splat_wide, store
from linenest_kernels.backend.team import each_wide, serial
from linenest_kernels.sampler.protocol import LANES, Model, n_parameters
from linenest_kernels.sampler.workspace import Labels


@kernel
def rank_blocks(model: Model, m: int, labels: Labels) -> None:
    """Fill `labels.order` from `labels.precision`, on one thread."""
    for block in range(m):
        slot = block
        while slot > 0 and _sharpness(model, labels.order[slot - 1], labels) < _sharpness(
            model, block, labels
        ):
            labels.order[slot] = labels.order[slot - 1]
            slot -= 1
        labels.order[slot] = block


@kernel
def _sharpness(model: Model, block: int, labels: Labels) -> float:
    product = 1.0
    for k in range(model.block_size):
        product *= labels.precision[n_parameters(model, block) + k]
    return product


@kernel
def relabel(model: Model, m: int, labels: Labels, point: Doubles | Singles) -> None:
    """Put the blocks of one point in the reference's labelling, on one thread."""
    for rank in range(m - 1):
        home = n_parameters(model, labels.order[rank])
        nearest, least = home, math.inf
        for later in range(rank, m):
            other, cost = n_parameters(model, labels.order[later]), 0.0
            for k in range(model.block_size):
                cost += (
                    labels.precision[home + k] * (point[other + k] - labels.centre[home + k]) ** 2
                )
            if cost < least:
                nearest, least = other, cost
        for k in range(model.block_size):
            point[home + k], point[nearest + k] = point[nearest + k], point[home + k]


@kernel
def mark_in_order(model: Model, m: int, labels: Labels, points: Singles, allowed: Singles) -> None:
    """Set `allowed` to 1 in the lanes that `relabel` would leave alone, and to 0 in the rest."""
    for lane in each_wide(LANES):
        is_in_order = splat_wide(1.0)
        for rank in serial(m - 1):
            home = n_parameters(model, labels.order[rank])
            for later in serial(rank + 1, m):
                other, lead = n_parameters(model, labels.order[later]), splat_wide(0.0)
                for k in serial(model.block_size):
                    centre = labels.centre[home + k]
                    near = load_wide(points, home + k, lane) - centre
                    far = load_wide(points, other + k, lane) - centre
                    lead += labels.precision[home + k] * (far * far - near * near)
                is_in_order = if_negative(lead, 0.0, is_in_order)
        store(is_in_order, allowed, lane)
