"""Model and residual cubes, laid out like the input and written a few rows at a time."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from astropy.io import fits
from numpy.typing import NDArray

from linenest.cube.cubelets import BLOCK_PIXELS, Box
from linenest.cube.noise.model import SpectralNoise
from linenest.cube.result.catalogue import ComponentClass
from linenest.cube.result.results import CubeResult
from linenest.io.cube import Cube
from linenest.io.fits.axes import Axes, find_axes
from linenest.lines.model import LineModel
from linenest.report.export.fits_files import (
    STRIP_VALUES,
    ImageFile,
    beam_cards,
    cards,
    provenance_cards,
)

WHOLE = ""
"""Stands for all components and the baseline, where the name of a class would."""
DISC = "disc"
"""Stands for the rotating disc that the rings describe."""
# What describes the axes and the observation stays true of a model; other cards may not.
_KEPT = re.compile(
    r"(C(TYPE|UNIT|RVAL|RPIX|DELT|ROTA)|D(RVAL|UNIT|TYPE))\d|(PC|CD|PV|PS)\d+_\d+|PC\d{6}"
    r"|WCSAXES|L(ON|AT)POLE|RADEC?SYS|EQUINOX|EPOCH|REST(FRE?Q|WAV)|FREQ0|VELR|VELREF|SPECSYS"
    r"|ALTR(VAL|PIX)|SSYSOBS|VELOSYS|OBSGEO-.|(DATE|MJD)-OBS|TIMESYS|TELESCOP|INSTRUME|OBJECT"
    r"|[AB]P?_(ORDER|\d+_\d+)"
)


def cube_names(part: str) -> tuple[str, str]:
    """Return the file names of the model and the residual of a class, or of WHOLE."""
    ending = f"_{part}.fits" if part else ".fits"
    return f"model{ending}", f"residual{ending}"


def write_cubes(result: CubeResult, cube: Cube, parts: Sequence[str], folder: Path) -> None:
    """Write a model and a residual for each of `parts`. The two add up to the input."""
    axes, lengths = find_axes(cube.image), cube.image.lengths
    assert axes.spectral is not None
    lengths = tuple(cube.shape[0] if axis == axes.spectral else n for axis, n in enumerate(lengths))
    shape = tuple(1 if axis in axes.planes else n for axis, n in enumerate(lengths))[::-1]
    file_order = np.argsort([-axes.spectral, -axes.y, -axes.x])
    header, line = _header(result, cube, axes), result.options.line_model
    disc = result.disc
    with result.stored.open() as file, ExitStack() as stack:
        images = {
            name: stack.enter_context(ImageFile(folder / name, shape, np.float32, header))
            for part in parts
            for name in cube_names(part)
        }
        for rows, fitted in _strips(file, line, cube.shape):
            data = cube.read(y=rows)
            for part in parts:
                if part == DISC and disc is not None:
                    box = Box(rows.start, rows.stop, 0, cube.shape[2])
                    model = disc.cube(result.header.velocity_kms, box)
                else:
                    model = _model(line, fitted, result.header.noise, part)
                for name, values in zip(cube_names(part), (model, data - model), strict=True):
                    # Where the spectral axis is not the slowest, the file is one plane of rows.
                    strip = values if file_order[0] == 0 else values.transpose(file_order)[None]
                    images[name].write(strip, rows.start, cube.shape[1])
    for table in cube.image.tables[1:]:
        for name in images if table.name.upper().startswith("WCS") else ():
            fits.append(folder / name, table.data, table.header, verify=False)


def _header(result: CubeResult, cube: Cube, axes: Axes) -> fits.Header:
    kept = {key: value for key, value in cube.image.cards.items() if _KEPT.fullmatch(key)}
    cut = (
        {axes.spectral: cube.first_channel}
        if axes.spectral is not None and cube.first_channel
        else {}
    )
    for axis, plane in (axes.planes | cut).items():
        kept[f"CRPIX{axis + 1}"] = (cube.image.number(f"CRPIX{axis + 1}") or 0.0) - plane
    # A velocity axis keeps its values, and with them its own rest frequency.
    is_placed = result.options.line_table is not None
    if cube.axis_kind != "velocity" if is_placed else result.options.rest_frequency is not None:
        kept |= {"RESTFRQ": cube.rest_frequency_hz, "RESTFREQ": None, "RESTWAV": None}
    header = cards(kept | {"BUNIT": cube.unit}) + beam_cards(cube.beam)
    header.update(provenance_cards(result.stored.attributes))
    return header


def _strips(
    file: h5py.File, line: LineModel, shape: tuple[int, int, int]
) -> Iterator[tuple[slice, list[NDArray[Any]]]]:
    """Yield a few rows at a time, with their parameters, classes and baseline.

    Each chunk is unpacked once.
    """
    paths = [*(f"components/{name}" for name in (*line.parameters, "class")), "baseline", "ripple"]
    n_channels, ny, nx = shape
    height = max(1, STRIP_VALUES // (n_channels * nx))
    for top in range(0, ny, BLOCK_PIXELS):
        band = [file[path][:, top : top + BLOCK_PIXELS] for path in paths]
        for first in range(0, band[0].shape[1], height):
            strip = [values[:, first : first + height] for values in band]
            yield slice(top + first, top + first + strip[0].shape[1]), strip


def _model(
    line: LineModel, fitted: list[NDArray[Any]], noise: SpectralNoise, part: str
) -> NDArray[np.float32]:
    """Return the model of some rows, shape (n_channels, rows, nx); zero if not fitted."""
    *parameters, codes, baseline, ripple = fitted
    is_member, velocity_kms = np.isfinite(parameters[0]), noise.velocity_kms
    if part == WHOLE:
        basis = noise.basis.astype(np.float32)
        terms = np.nan_to_num(np.concatenate([baseline, ripple])[: len(basis)])
        model = np.einsum("iyx,ic->yxc", terms, basis, order="C")
    else:
        model = np.zeros((*codes.shape[1:], len(velocity_kms)), np.float32)
        is_member &= codes & int(ComponentClass[part.upper()]) > 0
    for number, at in enumerate(is_member):
        columns = (stack[number][at, None] for stack in parameters)
        values = dict(zip(line.parameters, columns, strict=True))
        # As `line.evaluate`, but in single precision once the offsets are known.
        offset_kms = (velocity_kms - values["velocity"]).astype(np.float32)
        model[at] += values["peak"] * line.profile(offset_kms, values)
    return np.asarray(np.moveaxis(model, -1, 0))
