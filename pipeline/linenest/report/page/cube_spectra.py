"""The spectra and fits of a cube's page: which have room, packed by tile."""

from __future__ import annotations

import itertools
from typing import Any

import h5py
import numpy as np

from linenest.arrays import Bools, Reals, Singles
from linenest.cube.cubelets import BLOCK_PIXELS, Box, blocks
from linenest.cube.options import CubeOptions
from linenest.cube.result.patch import Grid
from linenest.cube.result.results import CubeResult
from linenest.io.cube import Cube
from linenest.lines.formula import formula_steps
from linenest.lines.model import LineModel, label_of, unit_powers
from linenest.report.page.content import Content
from linenest.report.page.packing import TEXT_PER_BYTE, pack, to_bits, to_step

TILE = BLOCK_PIXELS
_STEPS_PER_RMS = 8  # at least; the rounding then adds under 0.1% to the noise
_STEPS_PER_ERROR = 128  # an error is shown to two figures
# About the most room that a packed pixel takes.
_BYTES_PER_CHANNEL, _BYTES_PER_FIT, _BYTES_PER_QUANTITY = 0.9, 22, 5.0
_DISC_BYTES_PER_CHANNEL = 0.3
# The significant bits that are kept of each array.
_BITS = dict.fromkeys(("maps/rms", "maps/snr", "baseline", "ripple"), 11)
_BITS |= dict.fromkeys(
    ("maps/n_gauss", "maps/flags", "maps/objection", "components/class", "components/structure"), 24
)


def describe_line(line: LineModel, unit: str) -> dict[str, Any]:
    """Return what the script needs to draw and list components."""
    names = dict.fromkeys(["velocity", "dispersion", *line.parameters, *line.derived])
    # The lines' own intensities and the usual ratios say all that the fitted ratios do.
    listed = [name for name in names if not name.endswith("/ratio")]
    listed.sort(key=lambda name: unit_powers(name)[0])  # fluxes have the widest headings
    units = {(0, 0): "", (0, 1): "km/s", (1, 0): unit, (1, 1): f"{unit} km/s"}
    return {
        "noun": line.noun,
        "reach": line.reach_sigmas,
        "span": list(map(float, line.span_kms)),
        "blur": line.blur_kms,
        "windows": line.windows_kms,
        "names": line.line_names(),
        "steps": formula_steps(line),
        "columns": [
            {"key": name, "name": label_of(name), "unit": units[unit_powers(name)]}
            for name in listed
        ],
    }


def add_spectra(
    file: h5py.File, result: CubeResult, grid: Grid, cube: Cube | None, content: Content
) -> Bools:
    """Pack the fitted pixels that there is room for, lines first; return which those are."""
    n_gauss, line = grid.read(file["maps/n_gauss"]), result.options.line_model
    # The disc of a multiplet is one line with the flux of all, which no spectrum looks like.
    disc = result.disc if result.rings.trustworthy and not line.is_multiplet else None
    in_disc = np.zeros(n_gauss.shape, bool) if disc is None else grid.read(result.rings.galaxy)
    velocity_kms = result.header.velocity_kms
    n_channels = 0 if cube is None else cube.shape[0]
    component_bytes = _BYTES_PER_QUANTITY * len(line.quantities)
    cost = _BYTES_PER_CHANNEL * n_channels + _BYTES_PER_FIT + component_bytes * n_gauss
    cost += _DISC_BYTES_PER_CHANNEL * len(velocity_kms) * in_disc
    if "independent" in file:
        cost += _BYTES_PER_FIT / 4 + component_bytes * grid.read(file["independent/n_gauss"])

    def arrays_of(tile: Box, chosen: Bools) -> dict[str, Singles]:
        y0, y1, x0, x1 = grid.box
        top, bottom, left, right = (grid.step * edge for edge in tile)
        box = Box(y0 + top, min(y0 + bottom, y1), x0 + left, min(x0 + right, x1))
        arrays = _tile(file, result.options, Grid(box, grid.step), chosen, cube)
        if disc is not None and in_disc[tile.slices].any():
            model = disc.cube(velocity_kms, box)[:, :: grid.step, :: grid.step][:, chosen].T
            arrays["disc"] = to_step(model, arrays["rms"][:, None] / _STEPS_PER_RMS)
        return arrays

    tiles = list(blocks(n_gauss.shape, TILE))
    if TEXT_PER_BYTE * cost[n_gauss >= 0].sum() > content.spare_bytes:
        # Room is short, so see how well the fullest tile really packs.
        fullest = max(tiles, key=lambda tile: np.sum(n_gauss[tile.slices] + 1))
        fitted = n_gauss[fullest.slices] >= 0
        n_bytes = len(pack(arrays_of(fullest, fitted))) / TEXT_PER_BYTE
        cost *= n_bytes / cost[fullest.slices][fitted].sum()
    kept = _choose(n_gauss, TEXT_PER_BYTE * cost, content.spare_bytes)
    for what, pixels in (("with lines", n_gauss > 0), ("with no line", n_gauss == 0)):
        if (n_kept := np.count_nonzero(kept & pixels)) < (n_all := np.count_nonzero(pixels)):
            content.left_out.append(
                f"The page holds the spectra of {n_kept:,} of the {n_all:,} pixels {what}"
                f"{', evenly spread' if n_kept else ''}. --max-mb makes room for more, and "
                "`linenest plot --pixel X Y` draws any."
            )
    for tile in tiles:
        if (chosen := kept[tile.slices]).any():
            content.add_block(f"tile-{tile.y0 // TILE}-{tile.x0 // TILE}", arrays_of(tile, chosen))
    return kept


def _choose(n_gauss: np.ndarray, cost: np.ndarray, budget: float) -> Bools:
    """Take pixels in the order of a Bayer dither, so that any number of them is evenly spread."""
    y, x = np.indices(n_gauss.shape)
    rank = np.zeros(n_gauss.shape, np.int64)
    for bit in range(max(n_gauss.shape).bit_length()):
        rank = 4 * rank + 2 * ((x ^ y) >> bit & 1) + (y >> bit & 1)
    order = np.lexsort([rank.ravel(), -np.sign(n_gauss).ravel()])
    kept = np.zeros(n_gauss.size, bool)
    kept[order] = np.cumsum(cost.ravel()[order]) <= budget
    return kept.reshape(n_gauss.shape) & (n_gauss >= 0)


def _tile(
    file: h5py.File, options: CubeOptions, grid: Grid, chosen: Bools, cube: Cube | None
) -> dict[str, Singles]:
    """Return arrays whose last axis is the chosen pixels, row by row; `flux` is the other way."""

    def read(path: str) -> Reals:
        return grid.read(file[path])[..., chosen]

    arrays = {path.split("/")[-1]: to_bits(read(path), n_bits) for path, n_bits in _BITS.items()}
    groups = {"": "components"}
    if "independent" in file:
        groups["alone/"] = "independent/components"
        arrays["joint"] = to_bits(read("maps/joint"), 8)
        arrays |= {
            f"alone/{n}": to_bits(read(f"independent/{n}"), 11) for n in ("n_gauss", "baseline")
        }
    for (prefix, group), name in itertools.product(groups.items(), options.line_model.quantities):
        values, errors = read(f"{group}/{name}"), read(f"{group}/{name}_err")
        step = np.fmin(errors / _STEPS_PER_ERROR, np.abs(values) / 2**10)
        arrays[prefix + name] = to_step(values, np.fmax(step, np.abs(values) / 2**23))
        arrays[f"{prefix}{name}_err"] = to_bits(errors, 8)
    scores = read("models/bic") if options.select == "bic" else -read("models/ln_evidence")
    arrays["behind"] = to_step(scores - np.fmin.reduce(scores, axis=0), 1 / 32)
    if cube is not None:
        flux = cube.read_pixels(*grid.pixels[:, chosen]).T
        arrays["flux"] = to_step(flux, arrays["rms"][:, None] / _STEPS_PER_RMS)
    return arrays
