"""What is known of the noise before any fit, and the weight that it gives each voxel.

A voxel's noise is its spectrum's scale, which is fitted, over its weight.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import ndimage

from linenest.arrays import Bools, Floats, Reals
from linenest.cube.noise.baseline import BaselinePrior

LITTLE_WEIGHT = 1.5  # a channel with this many times the usual noise counts for little
_CACHED_VALUES = 2**16


class Voxels(NamedTuple):
    """Spectra along the last axis. Where a voxel is left out, its flux and weight are zero."""

    flux: Reals
    weight: Reals  # the noise of a usual channel over the voxel's

    def rows(self, index: Bools | slice | np.ndarray) -> Voxels:
        return Voxels(self.flux[index], self.weight[index])


@dataclass(frozen=True, eq=False)
class SpectralNoise:
    """The noise and the baselines of a set of spectra."""

    velocity_kms: Floats
    rho: Floats  # the correlation at lags of 1, 2, ... channels
    channel: Floats  # each channel's noise over the median; infinite where it is left out
    given_channel: Floats  # the part of that which a given noise accounts for
    baseline: BaselinePrior
    zero_run: int = 1  # this many exact zeros in a row are blanks
    sharpness: float = 0.0  # the rms of the noise's fourth differences over its own; 0 if unknown
    masked_rms: float = 0.0  # the noise of a cube that was multiplied by its mask; else 0
    given_factor: float = 1.0  # the measured noise over the given one
    was_used: bool = True  # false for the stand-in of a result that was fitted without one

    @classmethod
    def even(cls, velocity_kms: Reals, rho: Reals, baseline: BaselinePrior) -> SpectralNoise:
        """Return the model of spectra whose channels all have one noise."""
        ones = np.ones(len(velocity_kms))
        return cls(velocity_kms.astype(float), rho.astype(float), ones, ones, baseline)

    def to_arrays(self) -> dict[str, Any]:
        """Return the fields by name, with those of the baseline's prior as `baseline_NAME`."""
        values = asdict(self)
        values |= {f"baseline_{name}": value for name, value in values.pop("baseline").items()}
        return {name: np.asarray(value) for name, value in values.items()}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Any]) -> SpectralNoise:
        def values(of: Any, prefix: str) -> dict[str, Any]:
            names = (item.name for item in fields(of) if item.name != "baseline")
            found = {
                name: np.asarray(arrays[prefix + name]) for name in names if prefix + name in arrays
            }
            return {name: each if each.ndim else each.item() for name, each in found.items()}

        return cls(**values(cls, ""), baseline=BaselinePrior(**values(BaselinePrior, "baseline_")))

    def with_baseline(self, baseline: BaselinePrior) -> SpectralNoise:
        return replace(self, baseline=baseline)

    @cached_property
    def basis(self) -> Reals:
        return self.baseline.basis(self.velocity_kms)

    def weigh(self, flux: Reals, sigma: Reals | None = None) -> Voxels:
        """Weigh spectra, shape (n, n_channels), with NaN for blanks. `sigma` is a given noise."""
        present = np.isfinite(flux)
        if self.masked_rms:
            # What the mask removed was too faint to see: zero, within the noise.
            flux = np.where(present, flux, 0)
            present = np.broadcast_to(flux.any(axis=1, keepdims=True), flux.shape)
        else:
            present &= ~zero_runs(flux, self.zero_run)
        weight = present.astype(flux.dtype)
        weight /= self.channel.astype(flux.dtype)
        if sigma is not None:
            relative = self.usual_sigma(sigma)[:, None] * self.given_channel / sigma
            weight *= np.where(np.isfinite(relative), relative, 0)
        return Voxels(flux if weight.all() else np.where(weight > 0, flux, 0), weight)

    def usual_sigma(self, sigma: Reals) -> Reals:
        """Return the given noise of a usual channel in each spectrum."""
        return median_of_finite(sigma / self.given_channel)


@dataclass(frozen=True, eq=False)
class CubeNoise:
    """The noise of a cube: along its spectra, and its correlation along columns and rows."""

    spectral: SpectralNoise
    rho_y: Reals
    rho_x: Reals
    pixels_per_independent_beam: float
    line_share: float  # of the sampled spectra that are not blank
    zero_share: float  # of their values: the exact zeros that are taken for blanks
    n_spikes: int  # channels that were left out as interference


def cached_rows(n_rows: int, n_values: int) -> list[slice]:
    """Cut rows of `n_values` into runs that stay in the processor's cache from pass to pass."""
    size = max(1, _CACHED_VALUES // n_values)
    return [slice(start, start + size) for start in range(0, n_rows, size)]


def zero_runs(flux: Reals, length: int) -> Bools:
    """Mark the runs of at least `length` exact zeros in each row."""
    zero: Bools = flux == 0
    if length > 1 and zero.any():
        return np.asarray(ndimage.binary_opening(zero, np.ones((1, length), bool)))
    return zero


def median_of_finite(values: Reals) -> Reals:
    """Return the median of the finite values along the last axis; NaN if there are none."""
    ranked = np.sort(np.where(np.isfinite(values), values, np.nan), axis=-1)
    count = np.isfinite(ranked).sum(axis=-1, keepdims=True)
    middle = np.concatenate([np.maximum(count - 1, 0), count], axis=-1) // 2
    return np.asarray(np.take_along_axis(ranked, middle, axis=-1).mean(axis=-1))


def robust_rms(values: Reals) -> Reals:
    """Return the rms about zero of the finite values along the last axis, less outliers."""
    size = np.abs(values)
    limit = 3.0 / 0.6745 * median_of_finite(size)[..., None]
    kept = size <= np.where(limit > 0, limit, np.finfo(size.dtype).max)  # integers tie at zero
    squares = np.square(np.where(kept, size, 0), dtype=float).sum(axis=-1)
    count = kept.sum(axis=-1)
    return np.asarray(np.sqrt(squares / np.where(count > 0, count, np.nan)) / 0.9866)
