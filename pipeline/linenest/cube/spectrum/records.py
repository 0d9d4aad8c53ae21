"""What the decomposition of one spectrum returns."""

from enum import IntFlag

import numpy as np

from linenest.lines.model import LineModel


class Flag(IntFlag):
    """Bits of `/maps/flags`."""

    BLANK = 1  # too few finite channels to fit
    CONSTANT = 2  # no scatter, so no noise to measure
    INFINITE = 4  # infinite values, left out like blanks
    CHANNELS_MISSING = 8  # fitted, with some channels blank
    OUTSIDE_MASK = 16
    SKIPPED_EMPTY = 32  # the quick test found no line, so only the baseline was fitted
    NARROW = 64  # a component's dispersion is under one channel
    AT_EDGE = 128  # a component runs off the band or presses on a limit of its prior
    AT_MAX_COMPONENTS = 256  # more components might fit better
    POORLY_SAMPLED = 512  # the errors rest on few independent samples
    FAILED = 1024  # the sampler failed; `failure` gives the cause
    ABSORPTION = 2048  # absorbed channels were left out
    FLOORED = 4096  # the baseline was kept from sinking under the whole spectrum


def record_dtype(line: LineModel, max_components: int, baseline_order: int) -> np.dtype[np.void]:
    """Return the layout of one spectrum's result. Missing values are NaN.

    Components come by increasing velocity. `baseline` holds Legendre coefficients in the
    cube's unit, on the velocity axis mapped from its lowest and highest value to -1 and 1.
    """
    per_component, per_model = (max_components,), (max_components + 1,)
    return np.dtype(
        [
            ("n_gauss", "i1"),
            ("flags", "u2"),
            ("failure", "u1"),  # a samplers.protocol.Failure
            ("snr", "f4"),
            ("rms", "f4"),
            ("baseline", "f4", (baseline_order + 1,)),
            *[(name, "f4", per_component) for name in line.fields],
            *[(f"single_{name}", "f4") for name in line.fields],
            ("total_intensity_err", "f4"),  # of the components' sum, with their covariance
            ("bic", "f4", per_model),
            ("ln_likelihood", "f4", per_model),
            ("ln_evidence", "f4", per_model),
            ("ln_evidence_err", "f4", per_model),
            ("method", "u1", per_model),  # a samplers.protocol.Method
        ]
    )
