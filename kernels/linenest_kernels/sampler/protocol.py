"""What a model must offer to be searched and sampled.

A model is a `NamedTuple` with the fields of `Model`, and one `@implements` for each stub below.
With m components its parameters are `n_shared` shared ones, then m exchangeable blocks of
`block_size`. A block's first parameter is its strength: lowering it fades the component away.
A model with no components is fitted with m = 0 alone.

The prior is uniform between `lower` and `upper`, so a model picks the coordinates in which its
prior is flat. Any other prior is a factor of its likelihood.

To run on a GPU too, a model keeps to the rules in `team`.
"""

from typing import Any, NamedTuple, Protocol

from linenest_kernels.backend.jit import Doubles, Ints, Singles, inline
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
    products: Doubles  # square, 3 wider than the parameters: room for `linalg.gram`
    support: Ints  # (parameters + 1, 2)


@inline
def n_parameters(model: Model, n_components: int) -> int:
    return model.n_shared + n_components * model.block_size


@inline
def limit_index(model: Model, parameter: int) -> int:
    """Return where a parameter's limits are in `lower` and `upper`."""
    beyond = parameter - model.n_shared
    return parameter if beyond < 0 else model.n_shared + beyond % model.block_size


def select(batch: Any, index: int) -> Any:
    """Return one model of a batch, as views. It is implemented for the batch's class."""
    raise NotImplementedError


def ln_likelihood(
    model: Model, n_components: int, theta: Singles, out: Doubles, scratch: Scratch
) -> None:
    """Write ln L of the first `out.size` columns of `theta`, shape (parameters, LANES)."""
    raise NotImplementedError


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


def criterion(
    model: Model, n_components: int, theta: Doubles, best_ln_likelihood: float, scratch: Scratch
) -> float:
    """Return a score of a best fit, such as BIC; infinity rules that number of components out."""
    raise NotImplementedError
