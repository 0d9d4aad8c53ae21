"""One run of PolyChord (Handley, Hobson & Lasenby 2015, arXiv:1506.00171).

Its C interface differs between releases, so the likelihood is called through pypolychord.
"""

from pathlib import Path

import numpy as np
from pypolychord import run_polychord
from pypolychord.settings import PolyChordSettings

from linenest_kernels.backend.jit import Doubles
from linenest_kernels.external.callback import LN_ZERO, Likelihood
from linenest_kernels.external.messages import Chain, Run

# All but `write_stats`, whose file pypolychord reads as it returns.
_FILE_SWITCHES = (
    *("posteriors", "equals", "cluster_posteriors", "read_resume"),
    *("write_resume", "write_live", "write_dead", "write_prior"),
)


def sample(likelihood: Likelihood, run: Run) -> Chain:
    """Run in the current folder, which must be a temporary one."""
    size, latest = likelihood.size, {}
    settings = PolyChordSettings(
        size,
        0,
        nlive=run.live_points,
        num_repeats=run.repeats,
        precision_criterion=run.tolerance,
        seed=run.seed,
        logzero=LN_ZERO,
        feedback=0,
        **dict.fromkeys(_FILE_SWITCHES, False),
    )
    Path(settings.cluster_dir).mkdir(parents=True)

    def dump(_: Doubles, dead: Doubles, ln_weights: Doubles, ln_z: float, ln_z_err: float) -> None:
        latest["chain"] = Chain(ln_z, ln_z_err, dead[:, :size].copy(), np.exp(ln_weights))

    ln_l, no_derived = likelihood.for_python(), np.zeros(0)
    run_polychord(lambda cube: (ln_l(cube), no_derived), size, 0, settings, np.asarray, dump)
    return latest["chain"]
