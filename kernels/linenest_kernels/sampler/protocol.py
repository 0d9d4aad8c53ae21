"""What a model must offer to be searched and sampled.

A model is a `NamedTuple` with the fields of `Model`, and one `@implements` for each stub below.
With m components its parameters are `n_shared` shared ones, then m exchangeable blocks of
`block_size`. A block's first parameter is its strength: lowering it fades the component away.
A model with no components is fitted with m = 0 alone.

The prior lies in the box between `lower` and `upper`. It is uniform there, unless the model
implements `ln_prior` and `linearise_prior`. Those two and `effort` are optional.

To run on a GPU too, a model keeps to the rules in `team`.
"""

import math
from typing import Any, NamedTuple, Protocol

from linenest_kernels.backend.jit import Doubles, Ints, Singles, generic, inline
from linenest_kernels.numerics.random import Stream

LANES = 64  # points whose likelihoods are found together


class Model(Protocol):
    @property
    def n_shared(self) -> int: ...
    @property
    def block_size(self) -> int: ...
    @property
    def lower(self) -> Doubles:
        """Limits of the shared parameters, then of one block."""

    @property
    def upper(self) -> Doubles: ...


class Scratch(NamedTuple):
    """Arrays that a model may overwrite in any call."""

    rows: Singles  # of the shape that the model's batch asks for
    lanes: Singles  # (parameters + 8, LANES)
    products: Doubles  # square, 4 wider than the parameters: room for `linalg.gram`
    support: Ints  # (parameters + 1, 2)


class Effort(NamedTuple):
    """How much work one fit deserves. The native sampler alone heeds it."""

    max_components: int
    least_gain: float  # in ln L: until a component gains this, the search for more is thinned
    # If under 1, and no component is chosen: that model alone is sampled, with this share of the
    # usual effective samples, and the others have no results.
    share_if_none: float


@inline
def n_parameters(model: Model, n_components: int) -> int:
    return model.n_shared + n_components * model.block_size


@inline
def limits(model: Model, parameter: int) -> tuple[float, float]:
    """Return a parameter's lower limit, and the width of its prior."""
    beyond = parameter - model.n_shared
    index = parameter if beyond < 0 else model.n_shared + beyond % model.block_size
    return model.lower[index], model.upper[index] - model.lower[index]


@generic
def select(batch: Any, index: int) -> Any:
    """Return one model of a batch, as views. It is implemented for the batch's class."""
    raise NotImplementedError


@generic
def ln_likelihood(
    model: Model, n_components: int, theta: Singles, out: Doubles, scratch: Scratch
) -> None:
    """Write ln L of the first `out.size` columns of `theta`, shape (parameters, LANES)."""
    raise NotImplementedError


@generic
def linearise(
    model: Model,
    n_components: int,
    theta: Doubles,
    gradient: Doubles,
    curvature: Doubles,
    scratch: Scratch,
) -> float:
    """Return ln L at one point, and write its gradient and its curvature there.

    The curvature stands for minus the Hessian and must not be negative in any direction:
    Gauss-Newton's will do. Only its lower triangle is read.
    """
    raise NotImplementedError


@generic
def ln_prior(
    model: Model, n_components: int, theta: Singles, out: Doubles, scratch: Scratch
) -> None:
    """Add ln p to `out`, for the points that `ln_likelihood` takes.

    p is the prior's density over that of the uniform box, so its mean over the box is 1. It must
    treat all blocks alike. The best fit is the highest point of L p, but the ln L that is
    reported and given to `criterion` leaves p out.
    """


@generic
def linearise_prior(
    model: Model,
    n_components: int,
    theta: Doubles,
    gradient: Doubles,
    curvature: Doubles,
    scratch: Scratch,
) -> float:
    """Return ln p at one point, and add its gradient and curvature to those of `linearise`."""
    return 0.0


@generic
def effort(model: Model, max_components: int) -> Effort:
    """Return the work that a fit deserves, for a model that can tell before the search."""
    return Effort(max_components, -math.inf, 1.0)


@generic
def propose(
    model: Model,
    n_components: int,
    parent: Doubles,
    starts: Doubles,
    stream: Stream,
    scratch: Scratch,
) -> int:
    """Fill rows of `starts` with points to search from, the best first, and return how many.

    `parent` is a mode with one component fewer; ignore it for m = 0.
    """
    raise NotImplementedError


@generic
def criterion(
    model: Model, n_components: int, theta: Doubles, best_ln_likelihood: float, scratch: Scratch
) -> float:
    """Return a score of a best fit, such as BIC; infinity rules that number of components out."""
    raise NotImplementedError
