"""Any model's likelihood on the unit cube, as a C function that MultiNest can call.

All compiled code of this sub-package is in this file: it is cached with the model, and Numba
notices edits only to the file that defines a function.
"""

import ctypes
import functools
import math
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, NamedTuple

import numba
import numpy as np
from numba import types
from numba.extending import intrinsic

from linenest_kernels.backend.cache import cached_jit, ensure_compiled
from linenest_kernels.backend.jit import OPTIONS, Doubles, Ints, Singles, kernel
from linenest_kernels.sampler.protocol import LANES, Scratch, limit_index, ln_likelihood, select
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
    record: Doubles  # the point of highest likelihood so far, then that ln L
    leaders: Doubles  # the highest values of ln L so far, one for each live point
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
        record=np.full(size + 1, LN_ZERO),
        leaders=np.full(live_points, LN_ZERO),
        tally=tally,
    )


@intrinsic
def _store(typing_context: Any, value: Any, address: Any) -> Any:
    """Copy a tuple of arrays and scalars to memory, from where a C function can read it."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = builder.inttoptr(arguments[1], context.get_value_type(types.CPointer(value)))
        context.pack_value(builder, value, arguments[0], pointer)
        return context.get_dummy_value()

    return types.void(value, address), generate


def _prepare(problem: Problem, address: int) -> None:
    model = select(problem.batch, problem.row)
    for i in range(problem.lower.size):
        own = limit_index(model, i)
        problem.lower[i], problem.width[i] = model.lower[own], model.upper[own] - model.lower[own]
    _store(problem, address)  # type: ignore[call-arg]


@kernel
def _advance(problem: Problem, ln_l: float) -> None:
    leaders, tally, size = problem.leaders, problem.tally, problem.lower.size
    leaders[tally[_LAST_LEADER]], last = ln_l, 0
    for i in range(leaders.size):
        if leaders[i] < leaders[last]:
            last = i
    tally[_LAST_LEADER] = last
    tally[N_ADVANCES] += 1
    if tally[N_ADVANCES] == leaders.size:
        tally[N_FIRST_DRAWS] = tally[N_CALLS]
    if ln_l > problem.record[size]:
        for i in range(size):
            problem.record[i] = problem.theta[i, 0]
        problem.record[size] = ln_l


def _evaluate(cube: Any, n_dimensions: Any, n_stored: Any, ln_l: Any, context: Any) -> None:
    """Write ln L at a point of the unit cube. The arguments are MultiNest's, all pointers."""
    problem = context[0]
    for i in range(problem.lower.size):
        problem.theta[i, 0] = problem.lower[i] + problem.width[i] * cube[i]
    model = select(problem.batch, problem.row)
    ln_likelihood(model, problem.n_components, problem.theta, problem.out, problem.scratch)
    ln_l[0] = problem.out[0] if LN_ZERO < problem.out[0] < math.inf else LN_ZERO
    problem.tally[N_CALLS] += 1
    if ln_l[0] > problem.leaders[problem.tally[_LAST_LEADER]]:
        _advance(problem, ln_l[0])


@functools.cache
def _dispatchers(batch_class: type) -> tuple[Any, Any]:
    prepare = cached_jit(_prepare, batch_class, **OPTIONS)
    return prepare, cached_jit(_evaluate, batch_class, no_cfunc_wrapper=False, **OPTIONS)


def _pointer_types(problem: Problem) -> tuple[Any, ...]:
    targets = types.float64, types.intc, types.intc, types.float64, numba.typeof(problem)
    return tuple(types.CPointer(target) for target in targets)


def compile_for(batch: Any, announce: Callable[[], None]) -> None:
    """Load the likelihood of batches like this one, or call `announce` and compile it."""
    problem = new_problem(batch, 0, 0, 1, np.zeros(TALLY_SIZE, np.int64))
    prepare, evaluate = _dispatchers(batch.__class__)
    pointers = [SimpleNamespace(_numba_type_=pointer) for pointer in _pointer_types(problem)]
    ensure_compiled(prepare, (problem, 0), announce)
    ensure_compiled(evaluate, pointers, announce)


class Likelihood:
    """A problem's C `function` and the `context` to pass it. `compile_for` must have run."""

    def __init__(self, problem: Problem) -> None:
        prepare, evaluate = _dispatchers(problem.batch.__class__)
        target = prepare.targetctx
        n_bytes = target.get_abi_sizeof(target.get_data_type(numba.typeof(problem)))
        self.problem, self.size = problem, problem.lower.size
        self.context = ctypes.create_string_buffer(n_bytes)
        prepare(problem, ctypes.addressof(self.context))
        compiled = evaluate.overloads[_pointer_types(problem)]
        address = compiled.library.get_pointer_to_function(compiled.fndesc.llvm_cfunc_wrapper_name)
        self.function = ctypes.PYFUNCTYPE(None)(address)

    def for_python(self) -> Callable[[Doubles], float]:
        """Return ln L as a Python function of a point of the unit cube."""
        cube, ln_l = np.zeros(self.size), ctypes.c_double()
        pointers = ctypes.c_void_p(cube.ctypes.data), None, None, ctypes.byref(ln_l), self.context
        evaluate = functools.partial(self.function, *pointers)

        def at(point: Doubles) -> float:
            cube[:] = point
            evaluate()
            return ln_l.value

        return at
