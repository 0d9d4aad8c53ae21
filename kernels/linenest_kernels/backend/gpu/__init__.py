"""Launching the kernels on an NVIDIA card, a warp to each fit. It needs numba-cuda."""
