"""Print the PTX of the search, sampler and Gaussian model. It needs numba-cuda, but no card."""

from types import SimpleNamespace

import line_twin
import numba
import numpy as np
from numba import cuda
from numba.cuda import dispatcher

from linenest_kernels.fit import fit_range
from linenest_kernels.workspace import Settings, new_fits, new_workspace

dispatcher.get_current_device = lambda: SimpleNamespace(compute_capability=(9, 0))
batch, settings = line_twin.batch_of(np.zeros((1, 16))), Settings(max_components=1)
work, fits = new_workspace(settings, 5, batch.rows_shape(5)), new_fits(1, 1, 5, 1)
arguments = batch, np.arange(1), 0, 1, settings, work, fits
signature = numba.void(*map(numba.typeof, arguments))
print(cuda.compile_ptx(fit_range, signature, device=False, cc=(9, 0))[0])
