"""One step of building a model without sampling: climb, weigh by Laplace, look for what is left."""

import math

from linenest_kernels.backend.jit import Doubles
from linenest_kernels.backend.references import by_reference
from linenest_kernels.models.voigt.dips import accumulate, find_dip
from linenest_kernels.models.voigt.model import Absorber
from linenest_kernels.numerics.linalg import cholesky
from linenest_kernels.numerics.random import Stream
from linenest_kernels.sampler.optimise import climb, copy, expand, set_prior, to_position, to_theta
from linenest_kernels.sampler.protocol import Scratch, n_parameters, propose
from linenest_kernels.sampler.workspace import Local

IS_FILLER, LOW, HIGH, SNR, LOGN, VELOCITY, B_KMS = range(7)  # the columns of a zone


def settle(
    absorber: Absorber,
    m: int,
    theta: Doubles,
    starts: Doubles,
    zones: Doubles,
    stream: Stream,
    point: Local,
    room: Scratch,
) -> tuple[float, float]:
    """Move `theta` to a mode, and return Laplace's ln Z of that labelling, and ln L.

    If `starts` has rows, `theta` lacks its last component, and they are filled with places for it.
    Each row of `zones` is given the best dip that remains between its velocities.
    """
    model, local, scratch = by_reference(absorber), by_reference(point), by_reference(room)
    size, here = n_parameters(model, m), local.here
    set_prior(model, m, local)
    n_starts = propose(model, m, theta, starts, stream, scratch) if starts.shape[0] else 0
    highest = -math.inf
    for start in range(max(n_starts, 1)):
        to_position(starts[start] if n_starts else theta, size, local, here.position)
        height, _ = climb(model, m, 1.0, highest, local, scratch)
        if start == 0 or height > highest:
            highest = height
            to_theta(here.position, size, local, theta)

    to_position(theta, size, local, here.position)
    ln_z, ln_l = expand(model, m, 1.0, here, local, scratch)
    for i in range(size):
        copy(here.curvature[i], i + 1, local.factor[i])
    cholesky(local.factor, size)
    for i in range(size):
        ln_z += math.log(local.factor[i, i] * math.sqrt(2.0 * math.pi))

    accumulate(model, m, theta, scratch.rows)
    for index in range(zones.shape[0]):
        zone = zones[index]
        source = -1 if zone[IS_FILLER] else model.n_fillers
        zone[SNR], dip = find_dip(model, source, zone[LOW], zone[HIGH], starts[:0], scratch.rows)
        zone[LOGN], zone[VELOCITY], zone[B_KMS] = dip
    return ln_z, ln_l
