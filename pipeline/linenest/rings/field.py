"""The input of a ring fit, and its geometry on the sky."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from linenest.arrays import Bools, Floats
from linenest.constants import FWHM_PER_SIGMA
from linenest.io.fits.beam import Beam
from linenest.io.fits.sky import sky_offset_matrix

if TYPE_CHECKING:
    from astropy.wcs import WCS


@dataclass(frozen=True, eq=False)
class Field:
    """A velocity field. All maps have shape (ny, nx), with NaN for blanks."""

    velocity_kms: Floats
    error_kms: Floats | None = None
    """Only their ratios matter, since a scale and a floor are fitted."""
    wcs: WCS | None = None
    """Without one, north is up, east is left and a pixel counts as one arcsec."""
    beam: Beam | None = None
    pixels_per_beam: float = 1.0
    """The area of a round beam, used if `beam` or `wcs` is missing."""
    intensity: Floats | None = None
    """The line's brightness, in any unit. It tells which way the beam smears the velocities."""
    dispersion_kms: float | None = None
    """The usual width of the lines, which helps to tell rotation from turbulence."""
    is_one_source: bool = False
    """Whether all its pixels are known to be the galaxy's, however far apart its clumps lie."""

    @property
    def usable(self) -> Bools:
        usable: Bools = np.isfinite(self.velocity_kms)
        if self.error_kms is not None:
            usable &= np.isfinite(self.error_kms) & (self.error_kms > 0)
        return usable


@dataclass(frozen=True, eq=False)
class Frame:
    """The tangent plane at one pixel: (east, north) in arcsec is `matrix` @ (x, y) - `origin`."""

    origin: Floats
    matrix: Floats
    beam_covariance: Floats
    """Of the beam in (east, north), in arcsec squared; zero if there is none."""

    @classmethod
    def of(cls, field: Field, pixels: Bools) -> Frame:
        """Return the frame at the middle of some pixels."""
        origin = np.argwhere(pixels).mean(axis=0)[::-1]
        matrix = (
            np.diag([-1.0, 1.0]) if field.wcs is None else sky_offset_matrix(field.wcs, *origin)
        )
        if field.wcs is not None and field.beam is not None:
            angle = math.radians(field.beam.pa_deg)
            axes = np.array(
                [[math.sin(angle), math.cos(angle)], [math.cos(angle), -math.sin(angle)]]
            )
            axes *= np.array([field.beam.major_arcsec, field.beam.minor_arcsec]) / FWHM_PER_SIGMA
            return cls(origin, matrix, axes @ axes.T)
        area_arcsec2 = field.pixels_per_beam * abs(np.linalg.det(matrix))
        return cls(
            origin, matrix, np.eye(2) * area_arcsec2 / math.tau * (field.pixels_per_beam > 1)
        )

    def to_sky(self, x: NDArray[np.number], y: NDArray[np.number]) -> Floats:
        """Return east and north in arcsec, shape (2, n)."""
        return self.matrix @ np.array([x - self.origin[0], y - self.origin[1]], np.float64)

    @property
    def has_beam(self) -> bool:
        return bool(self.beam_covariance.any())

    @property
    def pixel_arcsec(self) -> float:
        return math.sqrt(abs(np.linalg.det(self.matrix)))

    @property
    def pixels_per_beam(self) -> float:
        area_arcsec2 = math.tau * math.sqrt(np.linalg.det(self.beam_covariance))
        return max(area_arcsec2 / self.pixel_arcsec**2, 1.0)

    @property
    def beam_pixels(self) -> float:
        """The beam's mean FWHM, and at least one."""
        return max(FWHM_PER_SIGMA * math.sqrt(self.pixels_per_beam / math.tau), 1.0)

    @property
    def beam_arcsec(self) -> float:
        return self.beam_pixels * self.pixel_arcsec
