"""Names for the types of arrays."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Singles = NDArray[np.float32]
Reals = NDArray[np.floating]  # of either precision
Bools = NDArray[np.bool_]
Indices = NDArray[np.intp]
Records = NDArray[np.void]
