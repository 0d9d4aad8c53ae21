"""The ring fit as a cube uses it: on a patch of the sky, and as a reference field."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from astropy.wcs import WCS
from numpy.typing import NDArray

from linenest.arrays import Bools, Reals
from linenest.cube.cubelets import Box
from linenest.cube.options import ClassifyOptions
from linenest.cube.result.header import CubeHeader
from linenest.cube.result.patch import Grid
from linenest.rings.field import Field, Frame
from linenest.rings.fit import fit_field
from linenest.rings.model.smearing import gaussian_nodes
from linenest.rings.options import Prior, RingOptions
from linenest.rings.quality import Picking
from linenest.rings.results import RingFit
from linenest_kernels.models.rings.model import X0, Y0

LEAST_MEASURED_BEAM_PIXELS = 1.5
_SMEARING_CIRCLES = 3


@dataclass(frozen=True, eq=False)
class RingFitter:
    """Fits fields that lie on one grid."""

    header: CubeHeader
    grid: Grid
    options: ClassifyOptions

    def fit(
        self, field: Field, hint: RingFit | None, *, quick: bool, picked_from: Picking | None = None
    ) -> RingFit:
        options = self._ring_options()
        return fit_field(
            field, options, self.options, hint=hint, quick=quick, picked_from=picked_from
        )

    def on_image(self, fit: RingFit, shape: tuple[int, int]) -> RingFit:
        """Return the same fit in the pixels of the whole image."""
        step, corner = self.grid.step, np.array([self.grid.box.x0, self.grid.box.y0])
        fit = replace(
            fit,
            x0=corner[0] + step * fit.x0,
            y0=corner[1] + step * fit.y0,
            x0_err=step * fit.x0_err,
            y0_err=step * fit.y0_err,
            galaxy=self.grid.onto(Grid(Box(0, shape[0], 0, shape[1])), fit.galaxy, False),
        )
        if fit.disc is None:
            return fit
        frame, patches, values = fit.disc.frame, fit.disc.patches, fit.values.copy()
        values[[X0, Y0]] *= step
        disc = replace(
            fit.disc,
            frame=replace(frame, origin=corner + step * frame.origin, matrix=frame.matrix / step),
            patches=replace(
                patches,
                first_pixel=corner + step * patches.first_pixel,
                step_pixels=step * patches.step_pixels,
            ),
        )
        return replace(fit, disc=disc, values=values)

    def _ring_options(self) -> RingOptions:
        """Return the options with any centre that they give in the pixels of the grid."""
        corners, step = {"x0": self.grid.box.x0, "y0": self.grid.box.y0}, self.grid.step
        on_grid = {
            name: Prior._make(
                [*((end - corners[name]) / step for end in given[:3]), given.sigma / step]
            )
            for name, given in self.options.priors().items()
            if name in corners
        }
        return self.options.with_priors(on_grid)


def field_on(header: CubeHeader, grid: Grid, velocity_kms: Reals) -> Field:
    """Return a field with the sky coordinates and the beam that it has on a grid."""
    wcs = header.wcs
    if wcs is None and grid.step > 1:  # keep the ring fit's one arcsec to a pixel of the cube
        wcs = WCS(
            {"CTYPE1": "RA---TAN", "CTYPE2": "DEC--TAN", "CDELT1": -1 / 3600, "CDELT2": 1 / 3600}
        )
    if wcs is not None:
        # astropy takes a step for binning, which would shift the grid by half of one.
        shift = (grid.step - 1) / 2
        wcs = wcs.deepcopy()
        wcs.wcs.crpix = wcs.wcs.crpix + shift
        wcs = wcs[grid.slices]
    beam_pixels = header.pixels_per_independent_beam
    if beam_pixels < LEAST_MEASURED_BEAM_PIXELS:
        beam_pixels = 1.0
    return Field(
        velocity_kms.astype(float),
        wcs=wcs,
        beam=header.beam,
        pixels_per_beam=max(beam_pixels / grid.step**2, 1.0),
    )


def beam_covariance_pixels(header: CubeHeader, shape: tuple[int, int]) -> Reals:
    """Return the covariance of the beam in (x, y); NaN if there is no known beam."""
    field = field_on(header, Grid(Box(0, shape[0], 0, shape[1])), np.zeros((1, 1)))
    frame = Frame.of(field, np.ones((2, 2), bool))
    to_pixels = np.linalg.inv(frame.matrix)
    return np.asarray(to_pixels @ frame.beam_covariance @ to_pixels.T * (frame.has_beam or np.nan))


def model_smearing(fit: RingFit, x: NDArray[np.intp], y: NDArray[np.intp]) -> Reals:
    """Return the scatter of the model's velocity over the gas that each pixel's beam covers."""
    if fit.disc is None or not fit.disc.frame.has_beam:
        return np.full(x.shape, np.nan)
    shift, (ee, ne, nn) = fit.disc.patches.at(x.astype(float), y.astype(float))
    to_pixels = np.linalg.inv(fit.disc.frame.matrix)
    first, second = np.zeros((2, x.size))
    for a, b, weight in gaussian_nodes(_SMEARING_CIRCLES):
        dx, dy = to_pixels @ (shift + np.array([ee * a, ne * a + nn * b]))
        velocity_kms = fit.model_field(x + dx, y + dy, smeared=False) - fit.vsys
        first += weight * velocity_kms
        second += weight * velocity_kms**2
    return np.asarray(np.sqrt((second - first**2).clip(0)))


def model_maps(
    fit: RingFit, pixels: NDArray[np.intp], edge_arcsec: float, reach_arcsec: float
) -> tuple[Reals, Reals, Bools]:
    """Return the model's velocity and smearing out to its reach, and what lies within the edge."""
    radius_arcsec = fit.polar(pixels[1], pixels[0])[0]
    inside = radius_arcsec <= reach_arcsec
    velocity_kms, smearing_kms = np.full((2, *inside.shape), np.nan, np.float32)
    y, x = pixels[:, inside]
    velocity_kms[inside], smearing_kms[inside] = fit.model_field(x, y), model_smearing(fit, x, y)
    return velocity_kms, smearing_kms, radius_arcsec <= edge_arcsec
