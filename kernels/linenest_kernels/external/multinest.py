"""One run of MultiNest (Feroz, Hobson & Bridges 2009, arXiv:0809.3437).

pymultinest finds the library, but its `run` puts Python into every likelihood call, and the C
entry behind that truncates the context pointer. So this calls the routine of `multinest.h`.
"""

from ctypes import CFUNCTYPE, POINTER, byref, c_double, c_int
from typing import Any

import numpy as np
from pymultinest.run import lib

from linenest_kernels.external.callback import LN_ZERO, Likelihood
from linenest_kernels.external.messages import Chain, Run

# As gfortran and Intel's compiler name it.
_NESTRUN = getattr(lib, "nested_mp_nestrun_", None) or lib["__nested_MOD_nestrun"]
_Dumper = CFUNCTYPE(
    None, *[POINTER(c_int)] * 3, *[POINTER(POINTER(c_double))] * 3, *[POINTER(c_double)] * 4
)
_N_SEEDS = 31328


def sample(likelihood: Likelihood, run: Run) -> Chain:
    size, latest = likelihood.size, {}

    def dump(*pointers: Any) -> None:
        n_points, _, _, _, posterior, _, _, ln_z, _, ln_z_err = (each[0] for each in pointers)
        columns = np.ctypeslib.as_array(posterior, (size + 2, n_points)).copy()
        ln_z_err = np.nan_to_num(ln_z_err)  # for a flat likelihood, the root of a rounding error
        latest["chain"] = Chain(ln_z, ln_z_err, columns[:size].T, columns[-1])

    arguments: dict[str, Any] = {
        # Its ln Z is too low for blended lines, by over 1 in 11 dimensions, at four times the cost.
        "importance_sampling": c_int(False),
        "separate_modes": c_int(False),
        "constant_efficiency": c_int(False),
        "live_points": c_int(run.live_points),
        "tolerance": c_double(run.tolerance),
        "efficiency": c_double(run.efficiency),
        "n_dimensions": c_int(size),
        "n_stored": c_int(size),
        "n_clustered": c_int(size),
        "max_modes": c_int(100),
        "iterations_per_update": c_int(1000),
        "least_ln_evidence_of_mode": c_double(-1e90),
        "file_root": np.ctypeslib.as_ctypes(np.full(1000, ord(" "), np.uint8)),
        "seed": c_int(run.seed % _N_SEEDS),
        "is_periodic": (c_int * size)(),
        "feedback": c_int(False),
        "resume": c_int(False),
        "write_files": c_int(False),
        "start_mpi": c_int(False),
        "ln_zero": c_double(LN_ZERO),
        "max_iterations": c_int(0),
    }
    _NESTRUN(
        *map(byref, arguments.values()), likelihood.function, _Dumper(dump), likelihood.context
    )
    return latest["chain"]
