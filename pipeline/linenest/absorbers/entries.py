"""Calling the absorbers' kernels from Python."""

import functools
from collections.abc import Callable
from typing import Any

from linenest_kernels.backend.cache import cached_jit, run_compiled
from linenest_kernels.backend.jit import OPTIONS


@functools.cache
def compiled(function: Callable[..., Any]) -> Any:
    """Return an entry point of the kernels, compiled."""
    return cached_jit(function, nogil=True, **OPTIONS)


def call(function: Callable[..., Any], *arguments: Any) -> Any:
    return run_compiled(compiled(function), *arguments)
