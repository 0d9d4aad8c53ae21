"""Compiled kernels: the models, the mode search and the native sampler."""
