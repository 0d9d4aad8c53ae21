"""The priors: on the number of components, on each one's log N and b, and on the continuum."""

import math
from dataclasses import dataclass

import numpy as np

from linenest.absorbers.options import AbsorberOptions, Pair
from linenest.atomic.instrument import Floats
from linenest.atomic.lines import Transition

TYPICAL_AREA_KMS = 20.0  # log N is centred where the strongest line's depth integrates to this
LOGN_SCALE = 1.0
TYPICAL_B_KMS, LN_B_SCALE = 15.0, 0.4
B_RANGE_KMS = (1.0, 150.0)
CONTINUUM_RANGE = (0.8, 1.2)
PAPER_LOGN_RANGE, PAPER_B_RANGE_KMS = (11.5, 16.0), (1.0, 30.0)


@dataclass(frozen=True)
class SourcePrior:
    """The prior of a component or a filler, and the coordinates in which it is flat.

    The kernels hold the same maps from those coordinates, in `voigt.model`.
    """

    logn_range: Pair
    b_range_kms: Pair
    logn_centre: float | None = None  # None makes it uniform in log N and b themselves

    @classmethod
    def of(
        cls, line: Transition, logn_range: Pair | None, b_range: Pair | None, method: str
    ) -> "SourcePrior":
        if method == "paper":
            return cls(logn_range or PAPER_LOGN_RANGE, b_range or PAPER_B_RANGE_KMS)
        centre = math.log10(TYPICAL_AREA_KMS / line.area_kms_cm2)
        return cls(logn_range or (min(11.0, centre - 2.5), 22.5), b_range or B_RANGE_KMS, centre)

    def record(self) -> tuple[float, ...]:
        """Return the fields of the kernels' `PRIOR`."""
        if self.logn_centre is None:
            return 0.0, 1.0, 0.0, 1.0, 0.0
        return self.logn_centre, LOGN_SCALE, math.log(TYPICAL_B_KMS), LN_B_SCALE, 1.0

    def box(self, window_kms: Pair) -> Floats:
        """Return a block's lower limits, then its upper ones."""
        return self.to_blocks(np.array([self.logn_range, window_kms, self.b_range_kms]).T)

    def to_blocks(self, sources: Floats) -> Floats:
        """Map log N, velocity and b, along the last axis, to the flat coordinates."""
        blocks = np.array(sources, np.float64)
        if self.logn_centre is not None:
            x = (sources[..., 0] - self.logn_centre) / LOGN_SCALE
            blocks[..., 0] = 2.0 * x / (1.0 + np.sqrt(1.0 + 4.0 * x * x))
            blocks[..., 2] = np.tanh(np.log(sources[..., 2] / TYPICAL_B_KMS) / (2.0 * LN_B_SCALE))
        return blocks

    def to_sources(self, blocks: Floats) -> Floats:
        """Undo `to_blocks`."""
        sources = np.array(blocks, np.float64)
        if self.logn_centre is not None:
            column, width = sources[..., 0], sources[..., 2]
            sources[..., 0] = self.logn_centre + LOGN_SCALE * column / (1.0 - column * column)
            sources[..., 2] = TYPICAL_B_KMS * ((1.0 + width) / (1.0 - width)) ** LN_B_SCALE
        return sources


def number_prior(options: AbsorberOptions) -> Floats:
    """Return the probability of 0, 1, ... components: a half for none, and half as much each time.

    The paper's prior is the same for every number above 0.
    """
    numbers = np.arange(1.0, options.max_components + 1)
    shares = (1.0 if options.method == "paper" else 0.5) ** numbers
    shares[numbers < options.min_components] = 0.0
    return np.concatenate([[0.5], 0.5 * shares / shares.sum()])


def continuum_range(options: AbsorberOptions) -> Pair:
    """Return the limits of the continuum's level, which are equal if it is fixed."""
    if options.continuum is not None:
        return options.continuum, options.continuum
    return options.continuum_range or ((1.0, 1.0) if options.method == "paper" else CONTINUUM_RANGE)
