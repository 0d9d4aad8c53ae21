"""The pixels about a candidate, and what is already known of them."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import linalg

from linenest.arrays import Floats
from linenest.finder.detect.scan import Candidate

_BIN = 0.4  # of the candidate's width
NEIGHBOURHOOD_KMS = 4000.0  # unexplained lines this near set the rate of interlopers
# Real lines are not Gaussian. This error, relative to their depth, holds a line's S/N under 15.
_SHAPE_ERROR = 0.14
_LEAST_CONTINUUM_ERROR = 0.002
_LEAST_FLUX = 0.03  # the doubt of the zero level
_BLACK_WEIGHT = 1e-4  # a black pixel gives only a lower limit to its optical depth
_MOST_BLENDED = 1.8  # a dip, over the line of a doublet in it

EXPECTED = np.dtype([(name, float) for name in ("position_kms", "sigma_kms", "depth")])
"""A line that a known system may have here; `depth` is the mean of an exponential prior."""


@dataclass(frozen=True)
class Surroundings:
    """What is known of the pixels about a candidate."""

    pixels: NDArray[np.void]
    explained: Floats  # the depth that other doublets account for, in each pixel
    expected: NDArray[np.void]
    unexplained: NDArray[np.void]  # the features of the neighbourhood
    system_kms: Floats  # where accepted doublets of the same kind lie close by
    dimming: float  # the share of the light that is absorbed in the neighbourhood

    def digest(self) -> bytes:
        """Return what tells this apart from the same pixels at another stage of the search."""
        # Only the number of unexplained lines matters, and in a crowd only roughly.
        counts = np.round(12.0 * np.log1p(np.bincount(self.unexplained["is_sky"], minlength=2)))
        arrays = self.explained, self.expected, counts, self.system_kms
        return b"".join(array.tobytes() for array in arrays)


def profile(components: NDArray[np.void], spacing_kms: float, position_kms: Floats) -> Floats:
    """Return the depth of some doublets' stronger lines and of their weaker ones, shape (2, n)."""
    offsets = position_kms - components["position_kms"][:, None]
    sigma_kms, depth = components["sigma_kms"][:, None], components["depth"]
    return np.array(
        [
            depth @ gaussian(offsets / sigma_kms),
            depth * components["ratio"] @ gaussian((offsets - spacing_kms) / sigma_kms),
        ]
    )


def gaussian(x: Floats) -> Floats:
    return np.asarray(np.exp(-0.5 * np.minimum(x * x, 60.0)))  # denormal numbers are slow


@dataclass(frozen=True)
class Dips:
    """The pixels of both lines, in bins narrower than the candidate."""

    position_kms: Floats
    depth: Floats  # less what is explained; the optical depth, for a doublet of the forest
    weight: Floats
    shape_error: Floats
    continuum_error: Floats
    continuum_length_kms: Floats
    sky_share: Floats
    resolution_kms: float

    @classmethod
    def of(cls, candidate: Candidate, known: Surroundings) -> Dips:
        pixels, step_kms = known.pixels, _BIN * candidate.sigma_kms
        offset_kms = pixels["position_kms"] - candidate.position_kms
        is_weaker = offset_kms > 0.5 * candidate.doublet.spacing_kms
        weight = pixels["weight"] / np.take(candidate.noise_scale, is_weaker) ** 2
        starts = np.flatnonzero(np.diff(np.floor(offset_kms / step_kms), prepend=-np.inf))
        names = "position_kms", "depth", "continuum_error", "continuum_length_kms", "is_sky"
        columns = np.array([known.explained, *(pixels[name] for name in names)])
        total = np.add.reduceat(weight, starts)
        explained, position, depth, error, length_kms, sky = (
            np.add.reduceat(columns * weight, starts, 1) / total
        )
        is_near = np.abs(position - position[:, None]) < 1.5 * candidate.sigma_kms
        blur = total * gaussian((position - position[:, None]) / step_kms)
        smoothed = blur @ depth / blur.sum(axis=1)
        deepest = np.max(is_near * smoothed, axis=1)
        resolution_kms = float(weight @ pixels["sigma_kms"] / weight.sum())
        if candidate.doublet.is_in_forest:
            # Its lines saturate and overlap, so only in optical depth are they Gaussians that add.
            # The logarithm is expanded about the smoothed flux, which the noise biases less.
            floor = np.hypot(blur.sum(axis=1) ** -0.5, _LEAST_FLUX)
            flux = np.maximum(1.0 - smoothed, floor)
            total = flux**2 / (1.0 / total + (_LEAST_FLUX * smoothed) ** 2)
            total *= np.where(flux > 2.0 * _LEAST_FLUX, 1.0, _BLACK_WEIGHT)
            depth = (depth - smoothed) / flux - np.log(flux)
            explained, deepest = (-np.log(np.maximum(1.0 - d, floor)) for d in (explained, deepest))
        return cls(
            position,
            depth - explained,
            total,
            _SHAPE_ERROR * deepest,
            error,
            length_kms,
            sky,
            resolution_kms,
        )

    def may_hold(self, candidate: Candidate) -> bool:
        """Say quickly whether both dips are still there, now that others are explained."""
        offsets_kms = self.position_kms - candidate.members_kms[:, None]
        snr = self._snr(gaussian(offsets_kms / candidate.sigma_kms))
        return max(snr) > 2.5 and (candidate.is_guided or min(snr) > 1.5)

    def snr(self, candidate: Candidate, components: NDArray[np.void]) -> tuple[float, float]:
        return self._snr(profile(components, candidate.doublet.spacing_kms, self.position_kms))

    def is_blended(self, candidate: Candidate, components: NDArray[np.void]) -> bool:
        """Say whether either line is plainly the lesser part of the dip in which it lies."""
        shapes = profile(components, candidate.doublet.spacing_kms, self.position_kms)
        return bool(
            np.any(self._snr(shapes) > _MOST_BLENDED * np.sqrt(shapes**2 @ self.weight) + 2.0)
        )

    def _snr(self, shapes: Floats) -> tuple[float, float]:
        noise = np.sqrt(shapes**2 @ self.weight + 1e-30)
        strong, weak = shapes @ (self.weight * self.depth) / noise
        return float(strong), float(weak)

    def whitening(self) -> Floats:
        """Return the matrix that makes the errors, the continuum's included, independent."""
        error = np.hypot(self.continuum_error, _LEAST_CONTINUUM_ERROR)
        apart_kms = self.position_kms - self.position_kms[:, None]
        covariance = np.outer(error, error) * gaussian(apart_kms / self.continuum_length_kms.min())
        covariance += np.diag(1.0 / self.weight + self.shape_error**2)
        return np.asarray(linalg.lapack.dtrtri(np.linalg.cholesky(covariance), lower=True)[0])
