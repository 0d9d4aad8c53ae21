"""The data and the parameter layout of a model that is given as a table.

The pixels, cells, continuum and noise are those of a Voigt model. Every quantity is an entry of
`values`: first the free ones, each a function of one parameter, and then the fixed ones.
"""

from typing import NamedTuple

import numpy as np

from linenest_kernels.backend.jit import Doubles, Ints, Singles, implements
from linenest_kernels.models.voigt.model import BULK, PROFILE_SIZE, Absorber, Records
from linenest_kernels.sampler.protocol import select

EVEN, HEAVY_TAILED, LOG_LOGISTIC = range(3)
MAP = np.dtype([("shape", np.int64), ("centre", np.float64), ("scale", np.float64)])
"""How a value follows from the parameter in which its prior is flat."""

SOURCE = np.dtype(
    [
        *[(name, np.int64) for name in ("logn_at", "velocity_at", "b_at", "heat_at")],
        ("logn_offset", np.float64),
        # Its b**2 is the lead's times (1 + lightness * heat), plus `b2_offset`.
        ("lightness", np.float64),
        ("b2_offset", np.float64),
    ]
)
"""Where one component's log N, velocity and b are among the values."""

TERMS = np.dtype([(name, np.int64) for name in ("level_at", "slope_at", "zero_at", "shift_at")])
"""Where one region's factor on the continuum, zero level and shift are among the values."""

# Rows of the scratch, after the Voigt model's own.
ABSORBED, RESPONSE, PULLED = BULK, BULK + 1, BULK + 2


class Table(NamedTuple):
    """Regions that share parameters. It is its own batch, and has no exchangeable blocks."""

    n_shared: int
    block_size: int
    lower: Doubles
    upper: Doubles
    seen: Absorber  # only its data are used
    maps: Records
    values: Doubles  # the free ones are overwritten at each point
    sources: Records
    lines: Records  # `PLACEMENT`, whose species is a source
    line_regions: Ints
    terms: Records
    lever: Singles  # by pixel: what the slope of its region's factor multiplies

    def rows_shape(self, size: int) -> tuple[int, int]:
        seen = self.seen._replace(placements=self.lines) if len(self.lines) else self.seen
        return PULLED + 1, max(seen.rows_shape(0)[1], PROFILE_SIZE * (len(self.lines) + 1))


@implements(select, Table)
def _select(batch: Table, index: int) -> Table:
    return batch
