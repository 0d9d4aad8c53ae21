"""The patch of a galaxy that each pixel sees: the beam, weighted by the gas under it."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from scipy import fft, ndimage, special

from linenest.arrays import Bools, Floats
from linenest.constants import FWHM_PER_SIGMA
from linenest.rings.field import Field, Frame

_N_DECONVOLUTIONS = 12
_FAINTEST = 1e-3  # of the typical brightness; it leaves the plain beam far from any gas
_WING_BEAMS = 1.2  # how far past the gas a field of high S/N has velocities
_BEAM_PIXELS = 3.0  # finer grids are averaged down to about this


@dataclass(frozen=True, eq=False)
class Patches:
    """Maps of the patch's first and second moments, on a grid that may be coarser."""

    moments: Floats
    """Shape (5, my, mx), in arcsec: shift east and north, then the covariance ee, en, nn."""
    first_pixel: Floats
    """The (x, y) of the grid's first point in the field."""
    step_pixels: float

    @classmethod
    def of(cls, field: Field, frame: Frame, galaxy: Bools) -> Patches:
        """Without an intensity map, the gas is taken to fade towards the field's outline."""
        if not frame.has_beam:
            return cls(np.zeros((5, 1, 1)), np.zeros(2), 1.0)
        step = max(int(frame.beam_pixels / _BEAM_PIXELS), 1)
        where, margin = np.argwhere(galaxy), math.ceil(3 * frame.beam_pixels)
        first = np.maximum(where.min(axis=0) - margin, 0)
        box = tuple(map(slice, first, where.max(axis=0) + margin + 1))
        seen = _block_mean(_brightness(field, frame, galaxy)[box], step)
        # Pixels dropped here and there are not holes in the gas.
        seen = ndimage.grey_closing(seen, 2 * round(frame.beam_pixels / step / 3) + 1)
        moments = _moments(seen + _FAINTEST, frame.matrix * step, frame.beam_covariance)
        return cls(moments, first[::-1] + (step - 1) / 2, float(step))

    def at(self, x: Floats, y: Floats) -> tuple[Floats, Floats]:
        """Return the shifts, shape (2, n), and the covariances' Cholesky factors, shape (3, n)."""
        places = (np.array([y, x]) - self.first_pixel[::-1, None]) / self.step_pixels
        *shift, ee, en, nn = (
            ndimage.map_coordinates(plane, places, order=1, mode="nearest")
            for plane in self.moments
        )
        first = np.sqrt(np.maximum(ee, 1e-20))
        return np.array(shift), np.array(
            [first, en / first, np.sqrt((nn - (en / first) ** 2).clip(0))]
        )


def gaussian_nodes(n_circles: int) -> Floats:
    """Return rows of (x, y, weight) that integrate over a unit Gaussian; one point for 0."""
    if n_circles == 0:
        return np.array([[0.0, 0.0, 1.0]])
    n_angles = 2 + 2 * n_circles
    halves, weights = special.roots_laguerre(n_circles)
    angles = math.tau / n_angles * (np.arange(n_angles) + 0.5 * np.arange(n_circles)[:, None])
    places = (np.sqrt(2 * halves)[:, None] * np.exp(1j * angles)).ravel()
    return np.column_stack([places.real, places.imag, np.repeat(weights / n_angles, n_angles)])


def _brightness(field: Field, frame: Frame, galaxy: Bools) -> Floats:
    if field.intensity is not None:
        intensity = np.nan_to_num(field.intensity.astype(np.float64), posinf=0.0).clip(0)
        if (typical := np.median(intensity[galaxy])) > 0:
            return np.asarray(intensity / typical)
    return _depth_beams(field, frame)


def brightness_if_deep(field: Field, frame: Frame) -> Floats | None:
    """Return the brightness if the field runs on into the beam's wings, past the last gas."""
    depth = _depth_beams(field, frame)
    if not np.ptp(depth) or depth.max() < 1.5 * _WING_BEAMS:
        return None
    gas = np.sqrt((depth - _WING_BEAMS).clip(0))
    return np.asarray(ndimage.gaussian_filter(gas, frame.beam_pixels / FWHM_PER_SIGMA))


def _depth_beams(field: Field, frame: Frame) -> Floats:
    """Return each pixel's distance within the field's outline; ones if it has none."""
    seen = ndimage.grey_closing(np.isfinite(field.velocity_kms), 2 * round(frame.beam_pixels) + 1)
    seen = ndimage.binary_fill_holes(seen)
    if seen.all():
        return np.ones(seen.shape)
    return np.asarray(ndimage.distance_transform_edt(seen) / frame.beam_pixels)


def _block_mean(image: Floats, step: int) -> Floats:
    padded = np.pad(image, [(0, -side % step) for side in image.shape], mode="edge")
    return np.asarray(padded.reshape(len(padded) // step, step, -1, step).mean(axis=(1, 3)))


def _moments(seen: Floats, matrix: Floats, beam: Floats) -> Floats:
    """Undo the beam by Richardson-Lucy steps, then take moments of the gas under it."""
    widest = np.linalg.eigvalsh(np.linalg.solve(matrix, np.linalg.solve(matrix, beam).T))[-1]
    reach = min(math.ceil(4.5 * math.sqrt(widest)), 2 * max(seen.shape))
    # The gas is taken to go on past the image's edge as it is there.
    sides = [fft.next_fast_len(side + 4 * reach, real=True) for side in seen.shape]
    pads = [(2 * reach, new - old - 2 * reach) for new, old in zip(sides, seen.shape, strict=True)]
    padded = np.pad(seen, pads, mode="edge")
    y, x = np.meshgrid(*(fft.fftfreq(side, 1 / side) for side in sides), indexing="ij")
    offset = -np.tensordot(matrix, [x, y], 1)
    kernel = np.exp(-0.5 * np.sum(offset * np.tensordot(np.linalg.inv(beam), offset, 1), axis=0))
    east, north = offset
    powers = np.array([east**0, east, north, east * east, east * north, north * north])
    transfers = fft.rfft2(powers * kernel / kernel.sum())

    def smooth(image: Floats, transfer: Floats) -> Floats:
        return np.asarray(fft.irfft2(fft.rfft2(image) * transfer, sides))

    gas = padded
    for _ in range(_N_DECONVOLUTIONS):
        gas = gas * smooth(padded / smooth(gas, transfers[0]), transfers[0])
    sums = smooth(gas, transfers)[:, 2 * reach :, 2 * reach :][:, : len(seen), : seen.shape[1]]
    moments = sums[1:] / sums[0]
    moments[2:] -= moments[[0, 0, 1]] * moments[[0, 1, 1]]
    # A beam of about a pixel is too coarsely sampled to give its own width.
    moments[2:] += (beam[[0, 0, 1], [0, 1, 1]] - transfers[3:, 0, 0].real)[:, None, None]
    return np.asarray(moments)
