"""Numba's dispatchers, made to keep their machine code in our folders."""

import functools
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import UserProvidedCacheLocator

from linenest_kernels.backend.cache.folders import cache_folder

# The arguments of `dispatcher_in` that made each, so that another process can make the same.
RECIPES: weakref.WeakKeyDictionary[Any, tuple[Any, ...]] = weakref.WeakKeyDictionary()


class _Locator(UserProvidedCacheLocator):
    """Ignores where and when the package was installed, so that equal sources share their code."""

    @classmethod
    def get_suitable_cache_subpath(cls, py_file: str) -> str:
        return "code"

    def get_source_stamp(self) -> int:
        return 0


def cached_jit(function: Callable[..., Any], *classes: type, **jit_options: Any) -> Any:
    """Return `numba.njit(cache=True, **jit_options)(function)`, cached in `cache_folder`.

    A kernel that serves many models is given the `classes_in` its arguments.
    """
    recipe = function, str(cache_folder(function, *classes)), jit_options
    dispatcher = dispatcher_in(*recipe)
    RECIPES[dispatcher] = recipe
    return dispatcher


def dispatcher_in(function: Callable[..., Any], folder: str, jit_options: dict[str, Any]) -> Any:
    # Numba reads these settings once, as it makes the dispatcher.
    config: Any = numba.config
    users = config.CACHE_DIR, config.CACHE_LOCATOR_CLASSES
    config.CACHE_DIR, config.CACHE_LOCATOR_CLASSES = folder, f"{__name__}._Locator"
    try:
        dispatcher: Any = numba.njit(cache=True, **jit_options)(function)
    finally:
        config.CACHE_DIR, config.CACHE_LOCATOR_CLASSES = users
    dispatcher._cache.load_overload = functools.partial(_load, dispatcher._cache)
    return dispatcher


def _load(cache: Any, signature: Any, context: Any) -> Any:
    """Load as Numba does, but without starting its compiler, which takes longer than all else."""
    # Only code that allocates needs Numba's runtime, which starts with the compiler.
    if any(b"NRT_" in code.read_bytes() for code in Path(cache.cache_path).glob("*.nbc")):
        context.refresh()
    return cache._load_overload(signature, context)
