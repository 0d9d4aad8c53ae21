"""The mixture that draws come from: Student-t proposals, shaped by the local curvature."""

import math

from linenest_kernels.backend.fastmath import exp, exp2, f32, log
from linenest_kernels.backend.jit import Singles, inline, kernel
from linenest_kernels.backend.packs import Pack, at_least, at_most, load_wide, splat_wide, store
from linenest_kernels.backend.team import alone, each, each_wide, put, serial, team_sum
from linenest_kernels.numerics.linalg import cholesky, solve
from linenest_kernels.sampler.optimise import expand
from linenest_kernels.sampler.protocol import LANES, Model, Scratch, n_parameters
from linenest_kernels.sampler.workspace import PROPOSAL_DOF, Local, Mixture

FAINT = 6.0  # curvature in a block's strength below which the data barely see the block
_FAINT_PRECISION = 1.8  # in ln(S/N)
_PRIOR_PRECISION = 0.5  # of the proposal that best covers the logistic prior
_SLACK = 0.85  # on a proposal's precision: one too wide costs a little, one too narrow much
_STIFFNESS_OF_PROPOSAL, _STIFFNESS_OF_STEP = 0.3, 2.0
_LN_NORM_OF_DOF = 0.5 * PROPOSAL_DOF * math.log(PROPOSAL_DOF) - math.lgamma(0.5 * PROPOSAL_DOF)


@kernel
def _factorise(model: Model, m: int, stiffness: float, local: Local) -> None:
    """Factor the curvature at `local.here`, raised so that a proposal stays on a curved ridge.

    A ridge of width w that bends on a scale of one leaves its tangent after a length sqrt(w),
    so `stiffness` adds about the square root of the curvature, not a multiple of it.
    """
    size, curvature = n_parameters(model, m), local.here.curvature
    for i in each(size):
        for j in serial(i + 1):
            local.factor[i, j] = curvature[i, j]
        strength = i if i < model.n_shared else i - (i - model.n_shared) % model.block_size
        signal_to_noise = math.sqrt(curvature[strength, strength] + 100.0)
        local.factor[i, i] += stiffness * curvature[i, i] / signal_to_noise
    cholesky(local.factor, size)


@kernel
def _free_faint_blocks(model: Model, m: int, local: Local) -> None:
    """Give each block that the data barely see the freedom of its prior, at a like S/N."""
    here, size, along = local.here, n_parameters(model, m), local.direction
    for block in range(m):
        first, last = n_parameters(model, block), n_parameters(model, block + 1)
        seen = here.curvature[first, first]
        if not seen < FAINT:
            continue
        for _ in alone():
            # The gradient of ln(S/N): a wider line, say, must be fainter to stay unseen.
            for i in range(first, last):
                ratio = here.curvature[i, first] / max(seen - 1.0, 0.5)
                along[i] = 1.0 if i == first else min(max(ratio, -0.7), 0.7)
            for i in range(first, last):
                for j in range(size):
                    inside = first <= j < last
                    value = _FAINT_PRECISION * along[i] * along[j] if inside else 0.0
                    here.curvature[max(i, j), min(i, j)] = value
                here.curvature[i, i] += 0.0 if i == first else _PRIOR_PRECISION
                here.gradient[i] = 0.0


@kernel
def add_proposal(
    model: Model,
    m: int,
    at_mode: bool,
    index: int,
    mixture: Mixture,
    local: Local,
    scratch: Scratch,
) -> float:
    """Put a proposal at `local.here.position`, and return the Laplace estimate of its ln mass."""
    size, here = n_parameters(model, m), local.here
    height, _ = expand(model, m, 1.0, here, local, scratch)
    _free_faint_blocks(model, m, local)
    if not at_mode:
        # Step across the ridge to its crest. A step along it would lead back to a covered mode.
        _factorise(model, m, _STIFFNESS_OF_STEP, local)
        solve(local.factor, size, here.gradient)
        for i in each(size):
            here.position[i] += min(max(here.gradient[i], -1.0), 1.0)
    _factorise(model, m, 0.0 if at_mode else _STIFFNESS_OF_PROPOSAL, local)
    ln_volume, shrink = 0.0, math.sqrt(_SLACK)
    for i in each(size):
        mixture.mean[index, i] = here.position[i]
        ln_volume += float(log(f32(local.factor[i, i] / shrink)))
        mixture.factor[index, i, i] = shrink / local.factor[i, i]
        for j in serial(i + 1, size):
            mixture.factor[index, i, j] = local.factor[j, i] * shrink
    ln_volume, power = team_sum(ln_volume), 0.5 * (PROPOSAL_DOF + size)
    ln_norm = math.lgamma(power) + _LN_NORM_OF_DOF - 0.5 * size * math.log(math.pi) - ln_volume
    put(mixture.root_norm, index, math.exp(ln_norm / power))
    return height + ln_volume + 0.5 * size * math.log(2.0 * math.pi * _SLACK)


@kernel
def place(mixture: Mixture, index: int, size: int, normals: Singles, out: Singles) -> None:
    """Turn a batch of standard normal draws into draws from one proposal."""
    factor, mean = mixture.factor[index], mixture.mean[index]
    for lane in each_wide(LANES):
        total = splat_wide(0.0)
        for k in serial(PROPOSAL_DOF):
            normal = load_wide(normals, size + k, lane)
            total += normal * normal
        scale = math.sqrt(f32(PROPOSAL_DOF) / total)
        for i in range(size - 1, -1, -1):
            value = scale * load_wide(normals, i, lane)
            for j in range(size - 1, i, -1):
                value -= factor[i, j] * load_wide(out, j, lane)
            store(value * (f32(1.0) / factor[i, i]), out, i, lane)
        for i in serial(size):
            store(load_wide(out, i, lane) + mean[i], out, i, lane)


@inline
def root_of_target(ln_target: Pack, size: int) -> Pack:
    """Return target**(-1 / p), where a proposal falls as the power p of its squared radius."""
    return exp(ln_target * f32(-2.0 / (PROPOSAL_DOF + size)))


@inline
def proposal_cover(
    mixture: Mixture, index: int, size: int, points: Singles, root: Pack, lane: int
) -> Pack:
    """Return one proposal's density over the target, for a pack with its `root_of_target`.

    The result is held within 2**79 of 1.
    """
    factor, mean, radius = mixture.factor[index], mixture.mean[index], splat_wide(PROPOSAL_DOF)
    for i in serial(size):
        store(load_wide(points, i, lane) - mean[i], mixture.offsets, i, lane)
    for i in serial(size):
        whitened = splat_wide(0.0)
        for j in serial(i, size):
            whitened += factor[i, j] * load_wide(mixture.offsets, j, lane)
        radius += whitened * whitened
    twice_power = PROPOSAL_DOF + size
    limit = exp2(f32(2 * 79 / twice_power))
    base = at_least(at_most(root * mixture.root_norm[index] / radius, limit), f32(1.0) / limit)
    cover = math.sqrt(base) if twice_power & 1 else splat_wide(1.0)
    bits = twice_power >> 1
    while bits > 1:
        if bits & 1:
            cover *= base
        base, bits = base * base, bits >> 1
    return cover * base
