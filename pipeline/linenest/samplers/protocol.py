"""What every sampler offers."""

from __future__ import annotations

from collections.abc import Callable
from enum import IntEnum
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from linenest_kernels.backend.jit import Ints
    from linenest_kernels.sampler.workspace import Fits, Settings


class Method(IntEnum):
    """How a model's evidence was found."""

    NOT_FITTED = 0
    ROUGH = 1  # a few importance draws, for a model far behind the best
    IMPORTANCE = 2
    NESTED = 3
    MULTINEST = 4
    POLYCHORD = 5


class Failure(IntEnum):
    """Why a sampler gave no answer."""

    NONE = 0
    HUNG = 1
    RAISED = 2
    STOPPED = 3


class Batch(Protocol):
    """Models of one kind: a `NamedTuple` that implements the sampler protocol's `select`."""

    @property
    def n_shared(self) -> int: ...
    @property
    def block_size(self) -> int: ...

    def rows_shape(self, size: int) -> tuple[int, int]:
        """Return the shape of `Scratch.rows` that its models need with `size` parameters."""


class Sampler(Protocol):
    def warm_up(self, batch: Batch, announce: Callable[[], None]) -> None:
        """Get ready for batches like this one, calling `announce` before any compilation."""

    def fit(self, batch: Batch, keys: Ints, settings: Settings, n_samples: int) -> Fits:
        """Fit each model for every number of components. `keys` seed the fits, one each."""
