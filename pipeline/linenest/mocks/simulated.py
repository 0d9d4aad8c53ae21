"""The simulated library behind the built-in model. No observed system goes into it.

`python -m linenest.mocks.simulated` trains that model again, and replaces its file.
"""

import numpy as np
from astropy.table import Table
from scipy import special

from linenest.arrays import Floats
from linenest.mocks.factors import dv90_of
from linenest.mocks.model import BUILT_IN
from linenest.mocks.training.train import train_profiles
from linenest.mocks.widths import Widths

_B_MEDIAN_KMS, _B_SCATTER, _B_RANGE_KMS = 11.0, 0.45, (3.0, 45.0)
_LOGN_MEAN, _LOGN_SCATTER = 12.9, 0.4
_KMS_PER_COMPONENT = 35.0
_TOLERANCE = 0.05
_EDGES_KMS = np.arange(-800.0, 801.0)


def simulated_library(n_systems: int = 800, seed: int = 0) -> Table:
    """Return Voigt components of systems whose delta-v90 follow both families, half each."""
    rng = np.random.default_rng(seed)
    shares = (np.arange(n_systems) + 0.5) / n_systems
    wanted = [
        Widths.of_family("moderate").at(shares[::2]),
        Widths.of_family("low").at(shares[1::2]),
    ]
    rows = [
        (number, *component)
        for number, dv90_kms in enumerate(rng.permutation(np.concatenate(wanted)))
        for component in _system(dv90_kms, rng).T
    ]
    meta = {"name": "simulated systems"}
    return Table(rows=rows, names=("id", "dv_kms", "logn", "b"), meta=meta)


def _system(dv90_kms: float, rng: np.random.Generator) -> Floats:
    """Draw systems until one has about this width, and scale it the rest of the way."""
    dv90_kms = max(dv90_kms, 2.33 * _B_RANGE_KMS[0])  # that of the narrowest component
    while True:
        n = 1 + rng.poisson(dv90_kms / _KMS_PER_COMPONENT)
        b_kms = rng.lognormal(np.log(_B_MEDIAN_KMS), _B_SCATTER, n).clip(*_B_RANGE_KMS)
        logn = rng.normal(_LOGN_MEAN, _LOGN_SCATTER, n)
        # Components gather in clumps, as they do in a galaxy's halo.
        clumps_kms = rng.uniform(-0.6, 0.6, 1 + n // 3) * dv90_kms
        centres_kms = rng.choice(clumps_kms, n) + rng.normal(0, min(0.3 * dv90_kms, 30.0), n)
        below = special.erf((_EDGES_KMS[:, None] - centres_kms) / b_kms) @ 10.0**logn
        scale = dv90_kms / dv90_of(np.diff(below)[None])[0]
        if abs(scale - 1.0) < _TOLERANCE:
            return np.array([scale * centres_kms, logn, scale * b_kms])


if __name__ == "__main__":
    print(train_profiles(simulated_library(), BUILT_IN, overwrite=True))
