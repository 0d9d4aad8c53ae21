"""The settings, scratch arrays and results of the search and the sampler.

All are allocated here, by the caller, so that the kernels never allocate. A `position` is in
unbounded coordinates, the logit of each parameter's place in its prior; `theta` is in the model's.
The `density` is L times the model's `ln_prior`, which is the posterior in the model's coordinates.
A `proposal` is one Student-t component of the mixture that draws come from.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from linenest_kernels.backend.jit import Doubles, Ints, Singles
from linenest_kernels.numerics.random import Stream
from linenest_kernels.sampler.protocol import LANES, Scratch

PROPOSAL_DOF = 6  # degrees of freedom of each proposal
ROUGH, IMPORTANCE, NESTED = 1, 2, 3  # how an evidence was found
_USUAL_SAMPLES = 512  # always given room, since a GPU compiles anew for each size of workspace


class Settings(NamedTuple):
    seed: int = 0
    min_components: int = 0
    max_components: int = 0
    always_sampled: int = -1  # a number of components sampled even if it is far behind
    always_share: float = 1.0  # of `target_ess`, which it then aims at
    by_evidence: bool = False  # the evidence chooses the model, not the criterion
    n_starts: int = 8  # from each parent
    n_parents: int = 2
    n_modes: int = 6  # kept for each number of components
    target_ess: float = 600.0  # effective samples of the chosen model
    rival_ess: float = 20.0  # and of the others within `margin` of the best ln Z
    fading: float = 0.5  # the factor on that for each spare component after the first
    margin: float = 10.0
    # The prior odds of one more component. If given, a model's aim follows its share of the
    # posterior, between `rival_ess` and `target_ess`.
    odds: float = 0.0
    least_share: float = 0.1  # of its target: a lower effective number calls for nested sampling
    proposal_rate: float = 0.8  # how readily the pilot adds proposals
    n_faint: int = 1  # proposals with a block too faint to see, each on a part of the model before
    max_proposals: int = 40
    max_batches: int = 64  # of importance draws, LANES each
    live_batches: int = 1  # live points of nested sampling, in units of 2 LANES
    max_levels: int = 12  # halvings of the volume in nested sampling
    n_steps: int = 8  # Markov steps to each new live point


class Fits(NamedTuple):
    """The results of n fits, by fit and then by number of components."""

    best: Doubles  # (n, M + 1, parameters), of highest density
    ln_likelihood: Doubles  # (n, M + 1), like all below
    ln_evidence: Doubles
    ln_evidence_err: Doubles
    ess: Doubles
    method: Ints
    n_calls: Ints
    samples: Singles  # (n, M + 1, parameters, samples), of equal weight
    failure: Ints  # (n,): 0, or the cause for which a sampler gave no answer


class Expansion(NamedTuple):
    """The log posterior to second order about a position."""

    position: Doubles
    gradient: Doubles
    curvature: Doubles


class Local(NamedTuple):
    """Arrays for work at a single point."""

    lower: Doubles  # the prior's box, for every parameter
    width: Doubles
    theta: Doubles
    place: Doubles  # of each parameter in its prior, from 0 to 1
    slope: Doubles  # of theta in the position
    direction: Doubles  # a step, or any other vector that `factor` is solved for
    factor: Doubles  # of the curvature, as `linalg.cholesky` leaves it
    here: Expansion
    trial: Expansion


class Modes(NamedTuple):
    """Distinct posterior modes for each number of components, the highest first."""

    position: Doubles  # (M + 1, n_modes, parameters)
    ln_posterior: Doubles  # (M + 1, n_modes)
    ln_density: Doubles
    n_found: Ints
    starts: Doubles  # (n_starts, parameters)
    parent_theta: Doubles  # the mode that the search adds a component to
    parent_position: Doubles  # (n_faint, parameters), spread over the last model sampled


class Mixture(NamedTuple):
    """The density that draws come from: a mixture of Student-t proposals."""

    mean: Singles  # (max_proposals, parameters)
    factor: Singles  # the precision's upper Cholesky factor
    root_norm: Singles  # the p-th root of its normalisation, as in `proposal.root_of_target`
    n_batches: Doubles  # drawn from each proposal, in whole lanes
    pilot_cover: Singles  # (max_proposals, pilot's draws): each proposal's part of the cover
    pilot_need: Singles  # (pilot's draws,): how much more cover would lower the variance there
    offsets: Singles  # (parameters, LANES), of a batch from a proposal's mean


class Labels(NamedTuple):
    """The reference by which exchangeable blocks are told apart."""

    centre: Singles
    precision: Singles
    order: Ints  # blocks, the best measured first


class Draws(NamedTuple):
    """Weighted samples, in batches of LANES."""

    position: Singles  # (batches, parameters, LANES)
    normals: Singles  # (batches, parameters + PROPOSAL_DOF + 1, LANES), from which it was made
    ln_target: Singles  # (batches, LANES) like all below: ln(prior L), less an offset
    root: Singles  # from `proposal.root_of_target`
    allowed: Singles  # 1 where the blocks are in the reference's labelling, else 0
    cover: Singles  # the summed density of the proposals over the target
    weight: Singles
    proposal: Singles  # that each draw came from
    theta: Singles  # (parameters, LANES)
    moved: Singles  # (parameters, LANES): the positions that a Markov step tries
    ln_density: Doubles  # (LANES,)
    best_position: Doubles  # of the highest density so far
    best_ln_density: Doubles  # (1,)
    picked: NDArray[np.int32]  # the draw that each sample of equal weight copies
    n_calls: Ints  # (1,)


class Workspace(NamedTuple):
    stream: Stream
    scratch: Scratch
    local: Local
    modes: Modes
    mixture: Mixture
    labels: Labels
    draws: Draws


def new_fits(n_fits: int, max_components: int, size: int, n_samples: int) -> Fits:
    """Return blank results for models of up to `size` parameters."""
    shape = (n_fits, max_components + 1)
    return Fits(
        best=np.full((*shape, size), np.nan),
        ln_likelihood=np.full(shape, np.nan),
        ln_evidence=np.full(shape, np.nan),
        ln_evidence_err=np.full(shape, np.nan),
        ess=np.zeros(shape),
        method=np.zeros(shape, np.int64),
        n_calls=np.zeros(shape, np.int64),
        samples=np.full((*shape, size, n_samples), np.nan, np.float32),
        failure=np.zeros(n_fits, np.int64),
    )


def _singles(*shape: int, allocate: Any = np.zeros) -> Singles:
    """Return an array that starts on a cache line, so that no vector load straddles two."""
    size = math.prod(shape)
    buffer: Singles = allocate(size + 16, np.float32)
    first = -buffer.__array_interface__["data"][0] % 64 // 4
    return buffer[first : first + size].reshape(shape)


def new_scratch(size: int, rows_shape: tuple[int, int]) -> Scratch:
    return Scratch(
        rows=_singles(*rows_shape),
        lanes=_singles(size + 8, LANES),
        products=np.zeros((size + 4, size + 4)),
        support=np.zeros((size + 1, 2), np.int64),
    )


def new_labels(size: int, n_blocks: int) -> Labels:
    return Labels(_singles(size), _singles(size), np.zeros(n_blocks, np.int64))


def new_workspace(
    settings: Settings, size: int, rows_shape: tuple[int, int], n_samples: int = 0
) -> Workspace:
    """Return scratch arrays for models of up to `size` parameters."""
    n_models, n_proposals = settings.max_components + 1, settings.max_proposals
    n_nested = settings.live_batches * settings.max_levels + 1
    n_batches = max(settings.max_batches + n_nested, n_proposals) + 1
    here, trial = (
        Expansion(np.zeros(size), np.zeros(size), np.zeros((size, size))) for _ in range(2)
    )
    lower, width, theta, place, slope, direction = np.zeros((6, size))
    ln_target, root, allowed, cover, weight = _singles(5, n_batches, LANES)
    return Workspace(
        stream=np.zeros(1, np.uint64),
        scratch=new_scratch(size, rows_shape),
        local=Local(
            lower, width, theta, place, slope, direction, np.zeros((size, size)), here, trial
        ),
        modes=Modes(
            position=np.zeros((n_models, settings.n_modes, size)),
            ln_posterior=np.zeros((n_models, settings.n_modes)),
            ln_density=np.zeros((n_models, settings.n_modes)),
            n_found=np.zeros(n_models, np.int64),
            starts=np.zeros((settings.n_starts, size)),
            parent_theta=np.zeros(size),
            parent_position=np.zeros((settings.n_faint, size)),
        ),
        mixture=Mixture(
            _singles(n_proposals, size),
            _singles(n_proposals, size, size),
            _singles(n_proposals),
            np.zeros(n_proposals),
            _singles(n_proposals, n_proposals * LANES, allocate=np.empty),
            _singles(n_proposals * LANES),
            _singles(size, LANES),
        ),
        labels=new_labels(size, n_models),
        draws=Draws(
            position=_singles(n_batches, size, LANES, allocate=np.empty),
            normals=_singles(n_batches, size + PROPOSAL_DOF + 1, LANES, allocate=np.empty),
            ln_target=ln_target,
            root=root,
            allowed=allowed,
            cover=cover,
            weight=weight,
            proposal=_singles(n_batches, LANES),
            theta=_singles(size, LANES),
            moved=_singles(size, LANES),
            ln_density=np.zeros(LANES),
            best_position=np.zeros(size),
            best_ln_density=np.zeros(1),
            picked=np.zeros(max(n_samples, _USUAL_SAMPLES) + 1, np.int32),
            n_calls=np.zeros(1, np.int64),
        ),
    )
