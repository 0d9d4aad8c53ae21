"""The data and the parameter layout of the Voigt model.

Absorption is computed on a grid of cells, even in ln(wavelength) within each fitted region, with
the regions laid end to end. A pixel is a weighted sum of cells, whatever the instrument.

The parameters are the continuum's levels and the resolution, if those are sampled, and then a
block for each source: the fillers, which count as shared parameters, and the components. A filler
has a column, a velocity and a width. A component has those of its first ion, then what `SPECIES`
gives to the others. The continuum's `modes` are no parameters: the likelihood integrates over them.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from linenest_kernels.backend.fastmath import exp, f32, log
from linenest_kernels.backend.jit import Doubles, Ints, Singles, implements, inline
from linenest_kernels.backend.primitives import PACK_LANES
from linenest_kernels.sampler.protocol import select

COLUMN, VELOCITY, WIDTH = 0, 1, 2
SOURCE_SIZE = 3
MAX_MODES = 6  # of the continuum in one region
PAD = 8  # cells that lie between a region's edge and the first that a pixel uses
TAP_VECTOR = 32  # rows of weights are padded to a multiple of this
CELLS_PER_SIGMA = 2.5  # of the line-spread function
LOGN_UNIT = 13.0

Records = NDArray[Any]

PLACEMENT = np.dtype(
    [
        ("species", np.int64),
        ("first", np.int64),  # the cells of the region
        ("last", np.int64),
        ("cell_kms", np.float64),
        ("origin", np.float64),  # the cell on which a source at zero velocity is centred
        ("low_kms", np.float64),  # the velocities of the sources that this applies to
        ("high_kms", np.float64),
        ("strength_kms", np.float64),  # central optical depth times b, at log N = LOGN_UNIT
        ("damping_kms", np.float64),  # the Voigt parameter a, times b
        ("spread_kms", np.float64),  # added to b in quadrature, for a piece of a continuous edge
    ]
)
"""Where one transition falls in one region."""

SPECIES = np.dtype(
    [
        ("column_at", np.int32),  # in a block
        ("width_at", np.int32),
        ("logn_centre", np.float32),
        ("logn_scale", np.float32),
        ("ln_b_centre", np.float32),
        ("ln_b_scale", np.float32),
        ("bend", np.float32),  # 1 or, for parameters that are log N and b themselves, 0
        ("follows", np.float32),  # 1 if its log N is measured from the first ion's, else 0
        ("lightness", np.float32),  # the first ion's mass over its own, less 1
    ]
)
"""How an ion's log N and b follow from the parameters in which their prior is flat."""

REGION = np.dtype(
    [
        ("first", np.int64),  # its pixels
        ("last", np.int64),
        ("n_modes", np.int64),
        ("gain", np.float32),  # the noise that a pixel foretells in the next; 0 if it is white
        ("decay", np.float32),  # how much of that is left a pixel later
        ("line_weight", np.float32),  # the share of a line's squared S/N that whitening leaves
    ]
)
"""A run of pixels with one continuum and one correlation of the noise."""

# The rows of `Scratch.rows`, each with one meaning.
PROFILES = 0  # the list of profiles, PROFILE_SIZE numbers each
CELLS = 1  # by cell: the absorption
FLUX, CONTINUUM, RESIDUAL = 2, 3, 4  # by pixel; the flux is over the continuum
TRANSMISSION, FINE = 5, 6  # on an island's fine grid: exp(-depth), and the absorption
EVEN, ODD = 7, 8  # the alternate samples of a row that is being coarsened
NORMAL = 9  # the normal equations of one region's continuum
PULLS, VARIANCES = 10, 11  # running sums over the pixels, for finding dips
RATIOS = 12  # by species: its expected column over the first ion's
SLOPES, SLOPE_CELLS = 13, 16  # three rows each, on the fine grid and by cell
MODES = 19  # MAX_MODES rows: the continuum's modes, whitened
BULK = MODES + MAX_MODES  # from here on: the packs' cells and fine grid, or the Jacobian
PROFILE_SIZE = 16
N_SUMS = (MAX_MODES + 1) * (MAX_MODES + 3)  # packs that the likelihood keeps its sums in
PACKED_SIZE = 7  # packs that describe one profile


class Absorber(NamedTuple):
    """One system. It is also its own batch, since no two systems have arrays of one shape."""

    n_shared: int
    block_size: int
    lower: Doubles
    upper: Doubles
    guess: Doubles  # a start for the shared parameters, then for any number of components
    n_settled: int  # components of `guess`; models with so few get no other start
    n_fillers: int
    n_roaming: int  # the first fillers, for which `guess` has no place
    n_lines: int  # the first placements are the components', the rest the fillers'
    placements: Records
    species: Records  # the components' ions, then the fillers'
    heat_at: int  # where a block has the thermal share of its first ion's b**2, or 0 for nowhere
    faintest: float  # the optical depth at which a lone line is cut off
    n_levels: int  # the most halvings of a cell
    n_widest: int  # the most cells in a region
    pixel_after: Ints  # by cell: the first pixel whose weights start at or beyond it
    first_cell: Ints  # by pixel, never decreasing
    n_taps: int  # a multiple of 4
    weights: Singles  # (terms, pixels, taps): a Chebyshev series in the resolution parameter
    regions: Records
    level: Singles  # by pixel
    basis: Singles  # (levels, pixels): the continuum is `level` plus a sum of these
    modes: Singles  # (MAX_MODES, pixels): and of these, with unit Gaussian priors in each region
    flux: Singles
    precision: Singles  # 1 / the error of what earlier pixels do not foretell
    ln_norm: float

    def rows_shape(self, size: int) -> tuple[int, int]:
        n_cells, n_pixels = len(self.pixel_after), len(self.flux)
        n_profiles = (size // SOURCE_SIZE + 1) * max(self.n_lines, len(self.regions))
        # In a pack of points, a filler may lie in any of its placements.
        n_packed = max(size - self.n_shared, 0) // self.block_size * self.n_lines
        n_packed += self.n_fillers * (len(self.placements) - self.n_lines)
        length = max(
            (self.n_widest << self.n_levels) + 6 * PAD,
            n_cells + self.weights.shape[2] + 2 * PAD,
            n_pixels + 1,
            PROFILE_SIZE * max(n_profiles, n_packed),
            MAX_MODES * (MAX_MODES + 1),
        )
        length = -(-length // 16) * 16
        n_fine = (self.n_widest // PACK_LANES + 3) << self.n_levels
        n_packs = n_cells + N_SUMS + PACKED_SIZE * (n_packed + 1) + n_fine
        by_lane = -(-n_packs * PACK_LANES // length)
        by_row = size + 4 + -(-2 * self.weights[0].size // length)
        return BULK + max(by_lane, by_row), length


@implements(select, Absorber)
def _select(batch: Absorber, index: int) -> Absorber:
    return batch


@inline
def source_at(model: Absorber, source: int) -> int:
    """Return the index of a source's first parameter."""
    beyond = source - model.n_fillers
    return model.n_shared + beyond * (SOURCE_SIZE if beyond < 0 else model.block_size)


@inline
def first_species(model: Absorber, source: int) -> int:
    return model.species.size - 1 if source < model.n_fillers else 0


@inline
def stretch(place: f32, bend: f32) -> tuple[f32, f32]:
    """Return x and its slope. With a bend, an even `place` in (-1, 1) gives x tails like x**-2."""
    square = bend * place * place
    inverse = f32(1.0) / (f32(1.0) - square)
    return place * inverse, (f32(1.0) + square) * inverse * inverse


@inline
def log_column(prior: Any, place: f32) -> tuple[f32, f32]:
    """Return log N and its slope in the parameter."""
    value, slope = stretch(place, prior.bend)
    return prior.logn_centre + prior.logn_scale * value, prior.logn_scale * slope


@inline
def doppler_kms(prior: Any, place: f32) -> tuple[f32, f32]:
    """Return b, and the slope of ln b in the parameter.

    With a bend, an even `place` in (-1, 1) gives ln b a logistic distribution.
    """
    if prior.bend == f32(0.0):
        return place, f32(1.0) / place
    above, below = f32(1.0) + place, f32(1.0) - place
    ln_b = prior.ln_b_centre + prior.ln_b_scale * log(above / below)
    return exp(ln_b), f32(2.0) * prior.ln_b_scale / (above * below)
