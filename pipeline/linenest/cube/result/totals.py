"""The table of total fluxes."""

import math

import h5py
import numpy as np
from astropy.table import Table
from astropy.units import Unit

from linenest.arrays import Reals
from linenest.cube.cubelets import BLOCK_PIXELS, Box, blocks
from linenest.cube.result.flux_scale import flux_scale
from linenest.cube.result.header import CubeHeader
from linenest.cube.result.patch import Grid
from linenest.io.hdf5 import write_table

_CONFUSED_WIDTHS = 3.0  # dispersions from the disc, within which its gas can pass for foreground
_CONFUSED_SHARE = 0.25  # the error in how that foreground is told from the galaxy
_FAINT_SNR = 7.0  # of a pixel's flux; noise does not reach it
# The most of the empty sky in which noise gives a component, and a place in the moments' mask.
_CHANCE_COMPONENTS, _CHANCE_MOMENTS = 0.006, 0.02
_CHANCE_PATCH_SNR = 9.0  # the most that the mask gathers around peaks of the noise


def write_totals(
    file: h5py.File, class_names: list[str], distance_mpc: float | None, vsys_kms: float | None
) -> None:
    """Write `/totals`: a row for the data, the model, the single Gaussian and each class.

    Foreground gas counts only in its own row.
    """
    header = CubeHeader.read(file)
    scale = flux_scale(header, distance_mpc, vsys_kms)
    paths = {"data": "maps/moment0", "model": "maps/total/intensity"} | {
        name: f"maps/{name}/intensity" for name in ("single", *class_names)
    }
    has_foreground = "foreground" in class_names
    sums = [_sum_map(file, path, header.pixels_per_independent_beam) for path in paths.values()]
    total, error, n_pixels = (np.array(column) for column in zip(*sums, strict=True))
    if has_foreground:
        is_shared = np.isin(list(paths), ["data", "model", "single", "bulk", "foreground"])
        error = np.hypot(error, is_shared * _CONFUSED_SHARE * _confused(file))
        unfitted = n_pixels[0] * _unfitted_foreground(file)
        total[0], error[0] = total[0] - unfitted, math.hypot(error[0], unfitted / 2)
    table = Table({"name": list(paths), "n_pixels": n_pixels})
    scales = {"flux": (scale.flux, scale.flux_unit), "hi_mass": (scale.hi_mass_msun, "solMass")}
    for name, (factor, unit) in scales.items():
        if factor is not None:
            for column, values in ((name, total), (f"{name}_err", error)):
                table[column] = factor * values
                table[column].unit = Unit(unit, parse_strict="silent")
    # The foreground does not lie at the galaxy's distance.
    if has_foreground and scale.hi_mass_msun is not None:
        for column in ("hi_mass", "hi_mass_err"):
            table[column][table["name"] == "foreground"] = np.nan
    write_table(file, "totals", table)
    file["totals"].attrs["unit"] = scale.flux_unit


def without_foreground(file: h5py.File, path: str, where: tuple[slice, slice]) -> Reals:
    """Return part of a map of intensity as the galaxy alone would give it."""
    values = np.asarray(file[path][where], float)
    is_mixed = path in ("maps/moment0", "maps/total/intensity", "maps/single/intensity")
    if not is_mixed or "maps/foreground" not in file:
        return values
    in_front = np.nan_to_num(file["maps/foreground/intensity"][where])
    galaxy = file["maps/total/intensity"][where] - in_front
    if path == "maps/single/intensity":
        return np.where(galaxy > in_front, np.fmin(values, galaxy), np.nan)
    # Foreground too faint for a component is everywhere, so only the disc and other gas count.
    counts = galaxy > 1e-4 * in_front
    if path == "maps/moment0":
        counts |= np.isfinite(file["maps/reference"][where])
    return np.where(counts, values - in_front, np.nan)


def _unfitted_foreground(file: h5py.File) -> float:
    """Return the usual moment 0 beside the galaxy that the foreground's components do not hold."""
    grid = Grid.over(Box(0, len(file["maps/n_gauss"]), 0, file["maps/n_gauss"].shape[1]), 512**2)
    beside = np.isnan(without_foreground(file, "maps/total/intensity", grid.slices))
    beside &= np.isnan(grid.read(file["maps/reference"]))
    beside &= grid.read(file["maps/n_gauss"]) >= 0
    moment0, fitted = (
        np.nan_to_num(grid.read(file[f"maps/{name}"]))
        for name in ("moment0", "foreground/intensity")
    )
    return float(np.median((moment0 - fitted)[beside])) if beside.mean() > 0.1 else 0.0


def pooling(file: h5py.File, box: Box) -> Reals:
    """Return the number of beams over which a spatial fit has made each pixel's errors alike."""
    if "independent" not in file:
        return np.ones(box.shape)
    return np.asarray(np.nan_to_num(file["maps/pooling"][box.slices], nan=1.0))


def _confused(file: h5py.File) -> float:
    """Return the intensity of the foreground that lies at the velocity of the disc."""
    total = 0.0
    for box in blocks(file["maps/n_gauss"].shape, 16 * BLOCK_PIXELS):
        intensity, velocity_kms, bulk_kms, width_kms = (
            file[f"maps/{path}"][box.slices]
            for path in (
                "foreground/intensity",
                "foreground/velocity",
                "bulk/velocity",
                "bulk/dispersion",
            )
        )
        total += intensity[np.abs(velocity_kms - bulk_kms) < _CONFUSED_WIDTHS * width_kms].sum()
    return float(total)


def _sum_map(file: h5py.File, path: str, pixels_per_beam: float) -> tuple[float, float, int]:
    """Return a map's sum, its error and its number of pixels. Pixels in a beam err together.

    The error includes the faint detections that may be peaks of the noise. They do not average out,
    and in empty sky they are all that there is.
    """
    total = variance = faint_total = faint_squares = 0.0
    n_pixels = n_faint = n_searched = 0
    for box in blocks(file[path].shape, 16 * BLOCK_PIXELS):
        values = without_foreground(file, path, box.slices)
        present = np.isfinite(values)
        values, errors = values[present], file[f"{path}_err"][box.slices][present].astype(float)
        if path not in ("maps/moment0", "maps/single/intensity"):
            errors *= np.sqrt(pooling(file, box)[present])
        faint = values[np.abs(values) < _FAINT_SNR * errors]
        total, variance = total + values.sum(), variance + np.nansum(errors**2)
        faint_total, faint_squares = faint_total + faint.sum(), faint_squares + faint @ faint
        n_pixels, n_faint = n_pixels + values.size, n_faint + faint.size
        n_searched += int((file["maps/n_gauss"][box.slices] >= 0).sum())
    n_by_chance = n_searched * _CHANCE_COMPONENTS
    if path == "maps/moment0":  # Its false patches have both signs, so they do not pile up.
        is_plain = total**2 > _CHANCE_PATCH_SNR**2 * variance * min(pixels_per_beam, n_pixels)
        n_by_chance = 0 if is_plain else n_searched * _CHANCE_MOMENTS
    doubt = min(n_by_chance / max(n_faint, 1), 1.0) ** 2
    variance = (variance + doubt * faint_squares) * min(pixels_per_beam, n_pixels)
    return total, math.sqrt(variance + (doubt * faint_total) ** 2), n_pixels
