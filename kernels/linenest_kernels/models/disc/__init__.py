"""A thick rotating disc seen through a beam: the model of a cube."""

# Importing this registers the model with the search and the samplers.
from linenest_kernels.models.disc import likelihood

__all__ = ["likelihood"]
