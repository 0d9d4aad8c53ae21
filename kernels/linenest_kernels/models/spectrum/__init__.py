"""Lines of any shape on a polynomial baseline: the model of one spectrum of a cube."""

# Importing these registers the model with the search and the samplers.
from linenest_kernels.models.spectrum import likelihood, selection, starts

__all__ = ["likelihood", "selection", "starts"]
