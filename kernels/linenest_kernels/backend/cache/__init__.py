"""Compiled kernels on disk, shared by all processes. No edit here recompiles anything."""

from linenest_kernels.backend.cache.compiling import ensure_compiled, run_compiled
from linenest_kernels.backend.cache.dispatchers import cached_jit
from linenest_kernels.backend.cache.folders import cache_folder, classes_in

__all__ = [
    "cache_folder",
    "cached_jit",
    "classes_in",
    "ensure_compiled",
    "run_compiled",
]
