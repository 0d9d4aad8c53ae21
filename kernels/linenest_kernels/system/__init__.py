"""Child processes and file locks, for the kernels and the pipeline alike. It needs no Numba."""
