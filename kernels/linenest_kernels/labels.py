"""One labelling of exchangeable blocks, out of the m! that give the same model.

The best measured block of the reference claims the block nearest to it in all parameters, then
the next chooses among the rest. The points that this leaves in order fill 1/m! of the prior.
"""

import math

from linenest_kernels.fastmath import f32
from linenest_kernels.jit import Doubles, Singles, kernel
from linenest_kernels.model import LANES, Model, n_parameters
from linenest_kernels.workspace import Labels


@kernel
def rank_blocks(model: Model, m: int, labels: Labels) -> None:
    """Fill `labels.order` from `labels.precision`."""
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
def relabel(model: Model, m: int, labels: Labels, point: Doubles) -> None:
    """Put the blocks of one point in the reference's labelling."""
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
def mark_in_order(
    model: Model, m: int, labels: Labels, points: Singles, allowed: Singles, excess: Singles
) -> None:
    """Set `allowed` to 1 in the lanes that `relabel` would leave alone, and to 0 in the rest."""
    for lane in range(LANES):
        allowed[lane] = 1.0
    for rank in range(m - 1):
        home = n_parameters(model, labels.order[rank])
        for later in range(rank + 1, m):
            other = n_parameters(model, labels.order[later])
            for lane in range(LANES):
                excess[lane] = 0.0
            for k in range(model.block_size):
                own, rival = points[home + k], points[other + k]
                precision, centre = labels.precision[home + k], labels.centre[home + k]
                for lane in range(excess.size):
                    near, far = own[lane] - centre, rival[lane] - centre
                    excess[lane] += precision * (near * near - far * far)
            for lane in range(excess.size):
                allowed[lane] = allowed[lane] if excess[lane] <= f32(0.0) else f32(0.0)
