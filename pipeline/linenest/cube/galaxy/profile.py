"""A galaxy's global spectrum: the cube summed over its aperture, less any foreground."""

from __future__ import annotations

import math
from collections.abc import Iterator

import h5py
import numpy as np
from astropy.table import Table
from astropy.units import Unit
from scipy import fft

from linenest.arrays import Bools, Floats, Reals
from linenest.cube.disc.model import ThickDisc, Voxels, in_whole_packs
from linenest.cube.galaxy.aperture import Aperture
from linenest.cube.result.catalogue import ComponentClass
from linenest.cube.result.flux_scale import flux_scale
from linenest.cube.result.header import CubeHeader
from linenest.cube.result.patch import Grid, Patch
from linenest.cube.result.voxels import read_voxels
from linenest.io.cube import Cube
from linenest.rings.foreground import Lines

_STRIP_VOXELS = 2**20
_MODEL_CELLS = 48  # across the disc; a sum over the sky needs no more
_UNRESOLVED_SHARE = 0.5  # of a foreground's unevenness, which blends with the galaxy's lines
_MODEL_ERROR = 0.2  # of a symmetric disc's profile, where the data are hidden
_LEAST_SKY = 0.1  # share of the pixels that must lie outside the galaxy to measure a foreground


def global_profile(
    file: h5py.File,
    aperture: Aperture | None,
    cube: Cube | None,
    disc: ThickDisc | None,
    vsys_kms: float | None,
) -> Table:
    """Return `/profile`. With no cube it is that of the components, and with no aperture blank."""
    header = CubeHeader.read(file)
    flux, variance, model = np.full((3, header.velocity_kms.size), np.nan)
    if aperture is not None:
        flux, variance = _sum_voxels(file, header, aperture, cube)
    if disc is not None:
        model = _model_profile(disc, header, file["maps/n_gauss"].shape)
    scale = flux_scale(header, None, vsys_kms)
    table = Table({"velocity": header.velocity_kms}, units={"velocity": "km/s"})
    is_jansky = scale.flux_unit == "Jy km s-1"
    unit = Unit("Jy" if is_jansky else f"pix {header.unit}".strip(), parse_strict="silent")
    if scale.flux_unit.endswith("erg/(s cm2)"):
        unit = Unit(scale.flux_unit) / Unit("km/s")
    for name, values in {"flux": flux, "flux_err": np.sqrt(variance), "model": model}.items():
        table[name] = scale.flux * values
        table[name].unit = unit
    return table


def foreground_channels(file: h5py.File, header: CubeHeader) -> Bools:
    velocity_kms, hidden = header.velocity_kms, np.zeros(header.velocity_kms.size, bool)
    for low_kms, high_kms in file["maps/reference"].attrs["foreground_ranges_kms"]:
        margin_kms = 2 * header.channel_kms
        hidden |= (velocity_kms > low_kms - margin_kms) & (velocity_kms < high_kms + margin_kms)
    return hidden


def bridged(profile: Table, hidden: Bools) -> Table:
    """Return a profile whose `hidden` channels lean on the model, where they are less sure."""
    flux, error, model = (np.asarray(profile[name]) for name in ("flux", "flux_err", "model"))
    clear = ~hidden & np.isfinite(flux + model)
    if not model[clear].sum() > 0.2 * model.sum():
        return profile
    model = model * (flux[clear] @ model[clear]) / (model[clear] @ model[clear])
    model_err = np.hypot(_MODEL_ERROR * model, np.median(error[clear]))
    share = np.where(hidden, np.nan_to_num(error**2 / (error**2 + model_err**2), nan=1), 0)
    profile = profile.copy()
    profile["flux"] = np.where(hidden, share * model + (1 - share) * np.nan_to_num(flux), flux)
    profile["flux_err"] = np.where(hidden, np.sqrt(share) * model_err, error)
    return profile


def _sum_voxels(
    file: h5py.File, header: CubeHeader, aperture: Aperture, cube: Cube | None
) -> tuple[Floats, Floats]:
    """Return each channel's sum over the aperture and its variance, for pixels of the cube."""
    velocity_kms, area = header.velocity_kms, aperture.grid.step**2
    hidden = foreground_channels(file, header)
    total, variance, count = np.zeros((3, velocity_kms.size))
    planes = np.zeros((hidden.sum(), *aperture.low_kms.shape), np.float32)
    for rows, flux, sigma in _strips(file, header, aperture, cube):
        inside = aperture.holds(velocity_kms, rows) & np.isfinite(sigma)
        total += flux.sum(axis=(1, 2), where=inside, dtype=float)
        variance += np.square(sigma, dtype=float).sum(axis=(1, 2), where=inside)
        count += inside.sum(axis=(1, 2))
        planes[:, rows] = np.where(np.isfinite(sigma[hidden]), flux[hidden], np.nan)
    variance *= np.clip(header.pixels_per_independent_beam / area, 1, np.maximum(count, 1))
    lines, codes = (
        Patch.read(file, aperture.grid).lines,
        aperture.grid.read(file["components/class"]),
    )
    in_front = codes & int(ComponentClass.FOREGROUND | ComponentClass.BULK) == int(
        ComponentClass.FOREGROUND
    )
    separate = lines._replace(intensity=lines.intensity * in_front)
    for channel, plane in zip(np.flatnonzero(hidden), planes, strict=True):
        # Its own components are taken off, and then what the sky around still shows of it.
        inside = aperture.holds(velocity_kms[[channel]])[0]
        fitted = np.where(np.isfinite(plane), _line_sum(separate, velocity_kms[[channel]])[0], 0)
        total[channel] -= fitted[inside].sum() + _foreground_within(plane - fitted, inside)[0]
        variance[channel] += _UNRESOLVED_SHARE**2 * _foreground_within(plane, inside)[1]
    is_known = np.where(count > 0, 1.0, np.nan)
    return area * total * is_known, area**2 * variance * is_known


def _strips(
    file: h5py.File, header: CubeHeader, aperture: Aperture, cube: Cube | None
) -> Iterator[tuple[slice, Reals, Reals]]:
    """Yield some rows of the aperture's grid at a time, with their voxels and the noise."""
    grid, (ny, nx) = aperture.grid, aperture.low_kms.shape
    height = max(_STRIP_VOXELS // (nx * header.velocity_kms.size), 1)
    for top in range(0, ny, height):
        first = grid.box.y0 + top * grid.step
        box = grid.box._replace(y0=first, y1=min(first + height * grid.step, grid.box.y1))
        part, rows = Grid(box, grid.step), slice(top, top + height)
        if cube is not None:
            yield rows, *read_voxels(file, cube, *part.slices)
            continue
        flux = _line_sum(Patch.read(file, part).lines, header.velocity_kms)
        sigma = np.nan_to_num(part.read(file["maps/noise"]), nan=np.inf, posinf=np.inf)
        yield rows, flux, np.broadcast_to(sigma, flux.shape)


def _line_sum(lines: Lines, velocity_kms: Reals) -> Reals:
    """Return the cube of some components, each as a Gaussian of its area and width."""
    offsets = (velocity_kms[:, None, None, None] - lines.velocity) / lines.dispersion
    peaks = lines.intensity / lines.dispersion / math.sqrt(math.tau)
    return np.asarray(np.nansum(peaks * np.exp(-0.5 * offsets**2), axis=1))


def _foreground_within(plane: Reals, inside: Bools) -> tuple[float, float]:
    """Return the foreground that an aperture is expected to hold in a channel, and its variance.

    Both come from the sky around it: the mean, and the covariance of pixels at each separation.
    """
    known = np.isfinite(plane)
    sky, inside = known & ~inside, known & inside
    if sky.sum() <= _LEAST_SKY * known.sum():
        return 0.0, 0.0
    mean = float(plane[sky].mean())
    padded = [fft.next_fast_len(2 * side - 1, real=True) for side in plane.shape]
    products, n_pairs, n_inside = (
        fft.irfft2(np.abs(fft.rfft2(each, padded)) ** 2, padded)
        for each in (np.where(sky, plane - mean, 0.0), sky * 1.0, inside * 1.0)
    )
    covariance = products / np.maximum(n_pairs, 0.3 * sky.sum())
    variance = float(np.sum(covariance * n_inside)) * (1 + inside.sum() / sky.sum())
    return mean * inside.sum(), max(variance, 0.0)  # a measured covariance can sum below zero


def _model_profile(disc: ThickDisc, header: CubeHeader, shape: tuple[int, int]) -> Floats:
    """Return the sum of a disc's cube over the image, from cells that may be many pixels wide."""
    box = disc.box(shape, disc.reach_arcsec, 2)
    step = math.ceil(max(box.shape) / _MODEL_CELLS)
    box, order = box.grown(3 * step, shape), np.argsort(header.velocity_kms)
    cells = math.ceil(box.shape[0] / step), math.ceil(box.shape[1] / step)
    axis_kms = in_whole_packs(header.velocity_kms[order].astype(float), header.channel_kms)
    middle, blur = (step - 1) / 2, 0.4 * (step**2 - 1)
    voxels = Voxels(
        box.x0 + middle, box.y0 + middle, step, cells, axis_kms, header.channel_kms, blur
    )
    spectrum = disc.renderer(voxels).cube(disc.values).sum(axis=(0, 1), dtype=float)
    return np.asarray(step**2 * spectrum[: order.size][np.argsort(order)])
