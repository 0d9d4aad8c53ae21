"""Where the windows lie on the sky, and which of their spectra they use.

Pixels that share their noise are not witnesses for each other, so a window takes its spectra from
a lattice whose points are about one noise beam apart, and what they still share divides ln L.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from linenest.arrays import Floats, Indices, Reals
from linenest.cube.cubelets import Box

RADIUS = 3.3  # of a window, in steps of the lattice: it holds 37 spectra
TERM_ORDERS = np.array([0, 1, 1, 2, 2, 2])  # of the polynomial that a sheet follows in a window
SIDES = np.array([(0, 1), (1, 0), (0, -1), (-1, 0)])
_RIM_WEIGHT = 0.4
_OVERSAMPLING = 1.6  # lattice points in a noise beam: with fewer, some of the signal is unused
_FINER = 0.6  # the spacing of the second lattice over that of the first
_LEAST_STRIDE = 4  # in pixels; closer windows would take longer than the first stage


@dataclass(frozen=True)
class Lattice:
    spacing: int  # in pixels
    sharing: float  # lattice points to an independent value
    n_passes: int  # in which each window tries its neighbours' sheets

    @property
    def stride(self) -> int:
        """Pixels from one window's centre to the next."""
        return max(2 * self.spacing, _LEAST_STRIDE)

    @cached_property
    def steps(self) -> Indices:
        """The y and x of a window's spectra in steps from its centre, nearest first."""
        square = np.indices((2 * int(RADIUS) + 1,) * 2).reshape(2, -1).T - int(RADIUS)
        radius = np.hypot(*square.T)
        return square[np.argsort(radius, kind="stable")[: np.count_nonzero(radius <= RADIUS)]]

    @cached_property
    def weight(self) -> Floats:
        """The power of each spectrum's likelihood."""
        taper = 1 - (1 - _RIM_WEIGHT) * (np.hypot(*self.steps.T) / RADIUS) ** 4
        return np.asarray(taper / self.sharing)

    @property
    def variance_share(self) -> float:
        """A trend's true variance over that of its fit, in which the rim's spectra count less."""
        return float(self.sharing * np.sum(self.weight**2) / np.sum(self.weight))

    @cached_property
    def basis(self) -> Floats:
        return self.terms(self.steps * self.spacing)

    def terms(self, offsets: Indices | Floats) -> Floats:
        """Return the polynomial's terms at offsets (..., 2) in pixels from a window's centre."""
        y, x = np.moveaxis(offsets / (RADIUS * self.spacing), -1, 0)
        return np.stack([1 + 0 * y, y, x, y * y + x * x - 0.4, y * y - x * x, 2 * y * x], axis=-1)

    def windows(self, box: Box, shape: tuple[int, ...]) -> Box:
        """Return the rows and columns of the windows on which the pixels of a box depend.

        They are counted from the corner of a cube of this `shape`, so no fit depends on how the
        sky is cut up.
        """
        y1, x1, ny, nx = ((end - 1) // self.stride + 2 for end in (box.y1, box.x1, *shape))
        around = Box(box.y0 // self.stride, y1, box.x0 // self.stride, x1)
        return around.grown(self.n_passes, (ny, nx))

    def centres(self, windows: Box) -> Indices:
        """Return the windows' pixels in reading order, shape (n, 2)."""
        return np.asarray(np.mgrid[windows.slices].reshape(2, -1).T * self.stride)

    def samples(self, centres: Indices) -> Indices:
        """Return the pixels that each window uses, shape (n, samples, 2)."""
        return centres[:, None] + self.steps * self.spacing

    def extent(self, windows: Box) -> Box:
        """Return the pixels from the first window's centre to the last one's."""
        y0, y1, x0, x1 = (self.stride * each for each in windows)
        return Box(y0, y1 - self.stride + 1, x0, x1 - self.stride + 1)


def choose_lattices(rho_y: Reals, rho_x: Reals) -> list[Lattice]:
    """Return the lattices for noise with this correlation at lags of 1, 2, ... pixels.

    The first finds faint gas. A second, where the pixels allow one, follows bright structure.
    """

    def sharing(spacing: int) -> float:
        sums = (float(rho[spacing - 1 :: spacing].sum()) for rho in (rho_y, rho_x))
        return math.prod(1 + 2 * max(total, 0) for total in sums)

    wide = max(1, round(math.sqrt(sharing(1) / _OVERSAMPLING)))
    lattices, narrow = [Lattice(wide, sharing(wide), 2)], round(_FINER * wide)
    return lattices + [Lattice(narrow, sharing(narrow), 1)] * (narrow > 1)
