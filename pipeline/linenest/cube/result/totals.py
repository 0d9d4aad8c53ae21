"""The table of total fluxes."""

import math

import h5py
import numpy as np
from astropy.table import Table
from astropy.units import Unit

from linenest.cube.cubelets import BLOCK_PIXELS, blocks
from linenest.cube.result.flux_scale import flux_scale
from linenest.cube.result.header import CubeHeader
from linenest.io.hdf5 import write_table


def write_totals(file: h5py.File, class_names: list[str], distance_mpc: float | None) -> None:
    """Write `/totals`: a row for the data, the model, the single Gaussian and each class."""
    header = CubeHeader.read(file)
    scale = flux_scale(header, distance_mpc)
    paths = {"data": "maps/moment0", "model": "maps/total/intensity"} | {
        name: f"maps/{name}/intensity" for name in ("single", *class_names)
    }
    sums = [_sum_map(file, path, header.pixels_per_independent_beam) for path in paths.values()]
    total, error, n_pixels = (np.array(column) for column in zip(*sums, strict=True))
    table = Table({"name": list(paths), "n_pixels": n_pixels})
    scales = {"flux": (scale.flux, scale.flux_unit), "hi_mass": (scale.hi_mass_msun, "solMass")}
    for name, (factor, unit) in scales.items():
        if factor is not None:
            for column, values in ((name, total), (f"{name}_err", error)):
                table[column] = factor * values
                table[column].unit = Unit(unit, parse_strict="silent")
    write_table(file, "totals", table)
    file["totals"].attrs["unit"] = scale.flux_unit


def _sum_map(file: h5py.File, path: str, pixels_per_beam: float) -> tuple[float, float, int]:
    """Return a map's sum, its error and its number of pixels. Pixels in a beam err together."""
    total = variance = 0.0
    n_pixels = 0
    for box in blocks(file[path].shape, 16 * BLOCK_PIXELS):
        values = file[path][box.slices].astype(float)
        present = np.isfinite(values)
        total += values[present].sum()
        variance += np.nansum(file[f"{path}_err"][box.slices][present].astype(float) ** 2)
        n_pixels += int(present.sum())
    return total, math.sqrt(variance * min(pixels_per_beam, n_pixels)), n_pixels
