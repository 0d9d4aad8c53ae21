"""All that touches Numba's internals or LLVM: compiling, caching, vectors and warps."""
