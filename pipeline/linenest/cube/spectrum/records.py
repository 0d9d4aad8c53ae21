"""What the decomposition of one spectrum returns."""

from enum import IntEnum, IntFlag
from typing import Any

import numpy as np

from linenest.arrays import Floats, Reals, Records
from linenest.cube.noise.baseline import evaluate_baseline
from linenest.cube.noise.model import SpectralNoise
from linenest.lines.model import LineModel


class Flag(IntFlag):
    """Bits of `/maps/flags`."""

    BLANK = 1  # too few channels with data to fit
    CONSTANT = 2  # no scatter, so no noise to measure
    INFINITE = 4  # infinite values, left out like blanks
    CHANNELS_MISSING = 8  # fitted, with some channels blank or excluded
    OUTSIDE_MASK = 16
    SKIPPED_EMPTY = 32  # the quick test found no line, so only the baseline was fitted
    NARROW = 64  # a component's dispersion is under one channel
    AT_EDGE = 128  # a component runs off the band or presses on a limit of its prior
    AT_MAX_COMPONENTS = 256  # more components might fit better
    POORLY_SAMPLED = 512  # the errors rest on few independent samples
    FAILED = 1024  # the sampler failed; `failure` gives the cause
    ABSORPTION = 2048  # absorbed channels were left out
    MISFIT = 8192  # the lines leave significantly more than the noise
    BESIDE_ABSORPTION = 16384  # a component reaches into absorbed channels
    OWN_BASELINE = 32768  # the spectrum departs from the cube's baseline, as a continuum does


class Objection(IntEnum):
    """Values of `/maps/objection`: why the fit with the lowest BIC was not chosen."""

    NONE = 0
    FAINT = 1  # a component is under the least S/N
    ADDS_LITTLE = 2  # its further components gain too little
    UNLIKELY_BASELINE = 3


def baseline_of(records: Any, noise: SpectralNoise, velocity_kms: Reals | None = None) -> Reals:
    """Return the fitted baseline of one record or many, in the channels or on a finer axis."""
    basis = noise.basis if velocity_kms is None else noise.baseline.basis(velocity_kms)
    terms = np.concatenate([records["baseline"], records["ripple"]], axis=-1)
    return evaluate_baseline(terms[..., : len(basis)].astype(float), basis)


def lines_of(
    records: Records, line: LineModel, velocity_kms: Reals, *, as_one: bool = False
) -> Floats:
    """Return the sum of each record's components, shape (n, n_channels), or each `as_one` line."""
    total = np.zeros((len(records), len(velocity_kms)))
    for index in range(records["n_gauss"].max(initial=0)):
        rows = records["n_gauss"] > index
        values = {name: records[name][rows, index, None] for name in line.parameters}
        total[rows] += (line.as_one_line if as_one else line.evaluate)(velocity_kms, values)
    return total


def record_dtype(line: LineModel, max_components: int, n_powers: int) -> np.dtype[np.void]:
    """Return the layout of one spectrum's result. Missing values are NaN.

    Components come by increasing velocity. `baseline` holds Legendre coefficients in the
    cube's unit, on the velocity axis mapped from its lowest and highest value to -1 and 1; with
    several windows, those of each in turn.
    """
    per_component, per_model = (max_components,), (max_components + 1,)
    return np.dtype(
        [
            ("n_gauss", "i1"),
            ("flags", "u2"),
            ("failure", "u1"),  # a samplers.protocol.Failure
            ("objection", "u1"),
            ("snr", "f4"),
            ("rms", "f4"),
            ("noise", "f4"),
            ("baseline", "f4", (n_powers,)),
            ("ripple", "f4", (2,)),  # the amplitudes of its cosine and sine
            *[(name, "f4", per_component) for name in line.fields],
            *[(f"single_{name}", "f4") for name in line.fields],
            ("total_intensity_err", "f4"),  # of the components' sum, with their covariance
            *[(f"total_{name}{suffix}", "f4") for name in line.totals for suffix in ("", "_err")],
            ("bic", "f4", per_model),
            ("ln_likelihood", "f4", per_model),
            ("ln_evidence", "f4", per_model),
            ("ln_evidence_err", "f4", per_model),
            ("method", "u1", per_model),  # a samplers.protocol.Method
        ]
    )
