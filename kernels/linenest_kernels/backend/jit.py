"""Numba's settings for every kernel, in one place."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np
from numba.extending import overload, register_jitable
from numpy.typing import NDArray

Doubles = NDArray[np.float64]
Singles = NDArray[np.float32]
Ints = NDArray[np.int64]
Function = TypeVar("Function", bound=Callable[..., Any])

OPTIONS: dict[str, Any] = {
    # Not `True`, which would make tests for NaN and infinity false.
    "fastmath": {"reassoc", "contract", "arcp", "nsz"},
    "error_model": "numpy",
    # Kernels never allocate, and counting references to their arrays would double their time.
    "_nrt": False,
}
_INNER_OPTIONS: Any = OPTIONS | {"no_cfunc_wrapper": True}


def kernel(function: Function) -> Function:
    """Let compiled code, on a CPU or a GPU, call this function."""
    register_jitable(**_INNER_OPTIONS)(function)
    return function


def inline(function: Function) -> Function:
    """As `kernel`, for scalar code that must merge into a loop for it to vectorise."""
    register_jitable(**_INNER_OPTIONS, forceinline=True)(function)
    return function


def generic(default: Function, **options: Any) -> Function:
    """Make a kernel whose body depends on the class of its first argument, a named tuple.

    Classes give their bodies with `implements`. Any other class gets the decorated function.
    """
    stub = functools.singledispatch(default)

    def choose(first: Any, *arguments: Any) -> Any:
        return stub.dispatch(first.instance_class)

    overload(stub, jit_options=_INNER_OPTIONS | options, strict=False)(choose)
    return cast(Function, stub)


def generic_inline(default: Function) -> Function:
    """As `generic`, with every body merged into its caller as by `inline`."""
    return generic(default, forceinline=True)


def implements(stub: Any, owner: type) -> Callable[[Function], Function]:
    """Make the decorated function the body of a `generic` kernel for one class."""
    return cast(Callable[[Function], Function], stub.register(owner))
