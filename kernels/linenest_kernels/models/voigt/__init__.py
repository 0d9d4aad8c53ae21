"""Voigt components seen through a spectrograph: the model of one absorption system."""

# Importing these registers the model with the search and the samplers.
from linenest_kernels.models.voigt import likelihood, slopes, starts

__all__ = ["likelihood", "slopes", "starts"]
