"""A fixed list of Voigt lines, any of whose parameters may be fixed or tied."""

# Importing this registers the model with the samplers.
from linenest_kernels.models.table import likelihood

__all__ = ["likelihood"]
