"""The noise of a whole cube, from a fixed sample of patches of sky."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from linenest.arrays import Bools, Reals
from linenest.cube.noise.baseline import baseline_basis, fit_baseline
from linenest.cube.noise.level import (
    correlation_factor,
    find_line_free,
    measure_correlation,
    usable_channels,
)
from linenest.errors import InputError
from linenest.io.cube import Cube

SAMPLE_VOXELS = 400_000
PATCH_VOXELS = 60_000
PATCH_SIDE_PIXELS = (4, 24)
LEAST_SPATIAL_CORRELATION = 0.05
LEAST_SLOPE_POWER = 2.0  # over that of noise
_MEDIAN_CHI2, _MEDIAN_CHI2_ERROR = 0.455, 2.33  # for one degree of freedom; relative, of one draw


@dataclass(frozen=True)
class CubeNoise:
    """Correlations at lags 1, 2, ... along the channels (`rho`), the columns and the rows."""

    rho: Reals
    rho_y: Reals
    rho_x: Reals
    pixels_per_independent_beam: float
    baseline_order: int
    line_share: float  # of the sampled spectra that are not blank


def measure_cube_noise(
    cube: Cube, baseline_order: int | None, rho: Reals | None = None
) -> CubeNoise:
    """Measure the noise in a sample that depends on the cube alone. What is given is kept."""
    patches = np.array(list(_sample_patches(cube)))
    if not patches.size:
        raise InputError(
            f"{cube.name}: every spectrum is blank or constant, so there is nothing to fit. "
            "Check the step that made the cube, and that this is not its mask."
        )
    if baseline_order is not None:
        return _measure(cube, patches, baseline_order, rho)
    level = _measure(cube, patches, 0, rho)
    return _measure(cube, patches, 1, rho) if _slopes_show(patches, level) else level


def _slopes_show(patches: Reals, level: CubeNoise) -> bool:
    """Whether empty spectra slope more than noise makes them. Slopes pass for broad lines."""
    spectra = patches.reshape(-1, patches.shape[-1])
    spectra = spectra[_has_data(spectra)]
    noise = find_line_free(spectra, level.rho, 1)
    empty = ~noise.has_line & np.isfinite(noise.rms)
    if not empty.any():
        return False
    flux, free = np.where(noise.free, spectra, 0.0)[empty].astype(float), noise.free[empty]
    basis = baseline_basis(np.arange(flux.shape[1], dtype=float), 1)
    slope = fit_baseline(flux, free, basis) - fit_baseline(flux, free, basis[:1])
    chi2 = (slope**2 * free).sum(axis=1) / noise.rms[empty] ** 2 / correlation_factor(level.rho)
    error = _MEDIAN_CHI2_ERROR * math.sqrt(level.pixels_per_independent_beam / len(chi2))
    return bool(np.median(chi2) / _MEDIAN_CHI2 > max(LEAST_SLOPE_POWER, 1 + 4 * error))


def _measure(cube: Cube, patches: Reals, baseline_order: int, rho: Reals | None) -> CubeNoise:
    spectra = patches.reshape(-1, cube.shape[0])
    present = _has_data(spectra)
    if rho is None:
        rho, noise = measure_correlation(spectra[present], baseline_order)
    else:
        noise = find_line_free(spectra[present], rho, baseline_order)
    scaled, free = np.zeros(spectra.shape), np.zeros(spectra.shape, bool)
    scaled[present] = np.where(noise.free, noise.residual / noise.rms[:, None], 0.0)
    free[present] = noise.free
    rho_y, rho_x = (
        _spatial_correlation(scaled.reshape(patches.shape), free.reshape(patches.shape), axis)
        for axis in (1, 2)
    )
    # Noise smoothed after imaging is shared over twice the beam's area, so the larger counts.
    measured = correlation_factor(rho_y) * correlation_factor(rho_x)
    return CubeNoise(
        rho=rho,
        rho_y=rho_y,
        rho_x=rho_x,
        pixels_per_independent_beam=max(measured, cube.pixels_per_beam or 1.0),
        baseline_order=baseline_order,
        line_share=float(noise.has_line.mean()),
    )


def _has_data(spectra: Reals) -> Bools:
    return np.asarray(usable_channels(spectra).any(axis=-1))


def _sample_patches(cube: Cube) -> Iterator[Reals]:
    """Yield patches (side, side, n_channels) in a fixed random order until there are enough."""
    n_channels, ny, nx = cube.shape
    side = int(np.clip(math.isqrt(PATCH_VOXELS // n_channels), *PATCH_SIDE_PIXELS))
    n_rows, n_columns = math.ceil(ny / side), math.ceil(nx / side)
    n_useful = n_held = 0
    for index in np.random.default_rng(0).permutation(n_rows * n_columns):
        y, x = (side * int(step) for step in divmod(index, n_columns))
        data = np.moveaxis(cube.read(slice(y, y + side), slice(x, x + side)), 0, -1)
        if not (n_spectra := int(_has_data(data).sum())):
            continue
        patch = np.full((side, side, n_channels), np.nan, np.float32)
        patch[: data.shape[0], : data.shape[1]] = data
        yield patch
        n_useful, n_held = n_useful + n_spectra * n_channels, n_held + patch.size
        if n_useful >= SAMPLE_VOXELS or n_held >= 10 * SAMPLE_VOXELS:
            return


def _spatial_correlation(scaled: Reals, free: Bools, axis: int) -> Reals:
    """Return the correlation along one sky axis, up to the lag at which it is lost."""
    scaled, free = np.moveaxis(scaled, axis, 0), np.moveaxis(free, axis, 0)
    rho = []
    for lag in range(1, len(scaled)):
        both = free[lag:] & free[:-lag]
        ahead, behind = scaled[lag:][both], scaled[:-lag][both]
        norm = math.sqrt(np.sum(ahead**2) * np.sum(behind**2))
        if norm == 0:
            break
        value = np.sum(ahead * behind) / norm
        if value < max(LEAST_SPATIAL_CORRELATION, 4 / math.sqrt(ahead.size)):
            break
        rho.append(value)
    return np.array(rho)
