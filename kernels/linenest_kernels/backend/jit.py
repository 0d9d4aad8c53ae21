"""Numba's settings for every kernel, in one place."""

from collections.abc import Callable
from typing import Any, TypeVar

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


def implements(stub: Callable[..., Any], model_class: type) -> Callable[[Function], Function]:
    """Make the decorated function the body of `stub` for models of one class."""

    def register(function: Function) -> Function:
        def choose(model: Any, *arguments: Any) -> Function | None:
            return function if getattr(model, "instance_class", None) is model_class else None

        overload(stub, jit_options=_INNER_OPTIONS, strict=False)(choose)
        return function

    return register
