"""Any model's likelihood on the unit cube, as a C function that MultiNest can call.

The libraries sample the prior's box evenly, so they are given ln L plus the model's `ln_prior`.

All compiled code of this sub-package is in this file: it is cached with the model, and Numba
notices edits only to the file that defines a function.
"""

import ctypes
import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from linenest_kernels.backend.cache import cached_jit, classes_in, ensure_compiled
from linenest_kernels.backend.callbacks import as_c_function, pointers_to, room_for, store_at
from linenest_kernels.backend.jit import OPTIONS, Doubles, Ints, Singles, kernel
from linenest_kernels.sampler.protocol import (
    LANES,
    Scratch,
    limits,
    ln_likelihood,
    ln_prior,
    select,
)
from linenest_kernels.sampler.workspace import new_scratch

LN_ZERO = -1e30  # both libraries ignore points at or below it
# The entries of `Problem.tally`. An advance is a point that joins the `leaders`.
N_CALLS, N_ADVANCES, N_FIRST_DRAWS, _LAST_LEADER = range(4)
TALLY_SIZE = 4


class Problem(NamedTuple):
    """All that the likelihood reads and writes during one run."""

    batch: Any
    row: int
    n_components: int
    lower: Doubles  # the prior's box, for every parameter
    width: Doubles
    theta: Singles
    out: Doubles
    scratch: Scratch
    best: Doubles  # the highest point so far
    best_ln_density: Doubles  # (1,): ln L plus ln prior there
    best_ln_likelihood: Doubles  # (1,)
    leaders: Doubles  # the highest values so far, one for each live point
    tally: Ints


def new_problem(batch: Any, row: int, n_components: int, live_points: int, tally: Ints) -> Problem:
    size = batch.n_shared + n_components * batch.block_size
    return Problem(
        batch,
        row,
        n_components,
        lower=np.zeros(size),
        width=np.zeros(size),
        theta=np.zeros((size, LANES), np.float32),
        out=np.zeros(1),
        scratch=new_scratch(size, batch.rows_shape(size)),
        best=np.full(size, LN_ZERO),
        best_ln_density=np.full(1, LN_ZERO),
        best_ln_likelihood=np.full(1, LN_ZERO),
        leaders=np.full(live_points, LN_ZERO),
        tally=tally,
    )


def _prepare(problem: Problem, address: int) -> None:
    model = select(problem.batch, problem.row)
    for i in range(problem.lower.size):
        problem.lower[i], problem.width[i] = limits(model, i)
    store_at(problem, address)


@kernel
def _advance(problem: Problem, ln_density: float, ln_l: float) -> None:
    leaders, tally, size = problem.leaders, problem.tally, problem.lower.size
    leaders[tally[_LAST_LEADER]], last = ln_density, 0
    for i in range(leaders.size):
        if leaders[i] < leaders[last]:
            last = i
    tally[_LAST_LEADER] = last
    tally[N_ADVANCES] += 1
    if tally[N_ADVANCES] == leaders.size:
        tally[N_FIRST_DRAWS] = tally[N_CALLS]
    if ln_density > problem.best_ln_density[0]:
        for i in range(size):
            problem.best[i] = problem.theta[i, 0]
        problem.best_ln_density[0], problem.best_ln_likelihood[0] = ln_density, ln_l


def _evaluate(cube: Any, n_dimensions: Any, n_stored: Any, answer: Any, context: Any) -> None:
    """Answer at a point of the unit cube. The arguments are MultiNest's, all pointers."""
    problem = context[0]
    for i in range(problem.lower.size):
        problem.theta[i, 0] = problem.lower[i] + problem.width[i] * cube[i]
    model, out = select(problem.batch, problem.row), problem.out
    ln_likelihood(model, problem.n_components, problem.theta, out, problem.scratch)
    ln_l = out[0]
    ln_prior(model, problem.n_components, problem.theta, out, problem.scratch)
    answer[0] = out[0] if LN_ZERO < out[0] < math.inf else LN_ZERO
    problem.tally[N_CALLS] += 1
    if answer[0] > problem.leaders[problem.tally[_LAST_LEADER]]:
        _advance(problem, answer[0], ln_l)


@functools.cache
def _dispatchers(*classes: type) -> tuple[Any, Any]:
    prepare = cached_jit(_prepare, *classes, **OPTIONS)
    return prepare, cached_jit(_evaluate, *classes, no_cfunc_wrapper=False, **OPTIONS)


def _pointers(problem: Problem) -> list[Any]:
    return pointers_to(0.0, np.intc(0), np.intc(0), 0.0, problem)


def compile_for(batch: Any, announce: Callable[[], None]) -> None:
    """Load the likelihood of batches like this one, or call `announce` and compile it."""
    problem = new_problem(batch, 0, 0, 1, np.zeros(TALLY_SIZE, np.int64))
    prepare, evaluate = _dispatchers(*classes_in(batch))
    ensure_compiled(prepare, (problem, 0), announce)
    ensure_compiled(evaluate, _pointers(problem), announce)


class Likelihood:
    """A problem's C `function` and the `context` to pass it. `compile_for` must have run."""

    def __init__(self, problem: Problem) -> None:
        prepare, evaluate = _dispatchers(*classes_in(problem.batch))
        self.problem, self.size = problem, problem.lower.size
        self.context = room_for(problem, prepare)
        prepare(problem, ctypes.addressof(self.context))
        self.function = as_c_function(evaluate, _pointers(problem))

    def for_python(self) -> Callable[[Doubles], float]:
        """Return `function` as a Python function of a point of the unit cube."""
        cube, ln_l = np.zeros(self.size), ctypes.c_double()
        pointers = ctypes.c_void_p(cube.ctypes.data), None, None, ctypes.byref(ln_l), self.context
        evaluate = functools.partial(self.function, *pointers)

        def at(point: Doubles) -> float:
            cube[:] = point
            evaluate()
            return ln_l.value

        return at
