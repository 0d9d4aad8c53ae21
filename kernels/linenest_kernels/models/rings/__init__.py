"""Tilted rings seen through a beam: the model of a velocity field."""

# Importing this registers the model with the search and the samplers.
from linenest_kernels.models.rings import likelihood

__all__ = ["likelihood"]
