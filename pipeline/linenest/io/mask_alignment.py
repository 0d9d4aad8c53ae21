"""Matching a mask's grid to a cube's, through their WCS."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from astropy.wcs import WCS

from linenest.arrays import Floats, Indices
from linenest.errors import InputError
from linenest.io.cube import Cube
from linenest.io.fits.axes import Axes, find_axes, is_spectral
from linenest.io.fits.image import FitsImage
from linenest.io.fits.sky import matching_pixels, read_sky_header
from linenest.io.fits.spectral_axis import read_spectral_axis
from linenest.io.stored import Volume

_TOLERANCE_PIXELS = 0.2
_REMEDY = "Give the mask made from this cube, or regrid the mask to it."


def align_mask(image: FitsImage, cube: Cube) -> tuple[Volume, tuple[Indices, Indices, Indices]]:
    """Return the mask's values and, along each axis of the cube, the mask's index or -1."""
    axes = find_axes(image)
    has_spectral_wcs = axes.spectral is not None
    if not has_spectral_wcs and axes.unnamed is not None:
        axes = replace(axes, spectral=axes.unnamed)
    axes, y, x = _align_sky(image, axes, cube)
    volume = axes.volume(image)
    n_channels = volume.shape[0]
    if axes.spectral is None or n_channels == 1:
        channels = np.zeros(cube.shape[0], np.intp)
    elif has_spectral_wcs:
        channels = _align_channels(image, axes.spectral, cube)
    elif n_channels == cube.shape[0]:
        channels = np.arange(n_channels)
    else:
        raise InputError(
            f"the mask has {n_channels} channels and {cube.name} has {cube.shape[0]}, and the mask "
            f"has no spectral WCS to align them by. {_REMEDY}"
        )
    return volume, (channels, y, x)


def align_spectrum(image: FitsImage, cube: Cube) -> tuple[Volume, tuple[Indices, Indices, Indices]]:
    """Do as `align_mask` for an image with one long axis, which stands for every pixel."""
    n_channels, ny, nx = cube.shape
    axis, length = int(np.argmax(image.lengths)), max(image.lengths)
    if is_spectral(image.cards, axis):
        channels = _align_channels(image, axis, cube)
    elif length == n_channels:
        channels = np.arange(n_channels)
    else:
        raise InputError(f"it has {length} values and {cube.name} has {n_channels} channels.")
    volume = Volume(image.stored, (length, 1, 1), (1, 0, 0))
    return volume, (channels, np.zeros(ny, np.intp), np.zeros(nx, np.intp))


def _align_sky(image: FitsImage, axes: Axes, cube: Cube) -> tuple[Axes, Indices, Indices]:
    _, ny, nx = cube.shape
    header, cube_wcs = read_sky_header(image, axes), cube.wcs
    if header is None or cube_wcs is None:
        if (shape := (image.lengths[axes.y], image.lengths[axes.x])) != (ny, nx):
            raise InputError(
                f"the mask is {shape[1]} x {shape[0]} pixels and {cube.name} is {nx} x {ny}, and "
                f"one has no sky WCS to align them by. {_REMEDY}"
            )
        return axes, np.arange(ny), np.arange(nx)
    wcs = WCS(header)
    if not {"EQUINOX", "EPOCH", "RADESYS"} & image.cards.keys():  # dropped when the mask was made
        wcs.wcs.radesys, wcs.wcs.equinox = cube_wcs.wcs.radesys, cube_wcs.wcs.equinox
    y, x = np.meshgrid(*(np.linspace(0, n - 1, 3).round() for n in (ny, nx)), indexing="ij")
    mask_x, mask_y = matching_pixels(cube_wcs, x, y, wcs)
    if wcs.wcs.lng != cube_wcs.wcs.lng:  # The sky axes are stored in the other order.
        axes, mask_x, mask_y = replace(axes, x=axes.y, y=axes.x), mask_y, mask_x
    rows = _whole_shift(y, mask_y, ny, image.lengths[axes.y])
    columns = _whole_shift(x, mask_x, nx, image.lengths[axes.x])
    if rows is None or columns is None:
        raise InputError(f"the mask is not on the sky grid of {cube.name}. {_REMEDY}")
    if rows.max() < 0 or columns.max() < 0:
        raise InputError(f"the mask covers another part of the sky than {cube.name}. {_REMEDY}")
    return axes, rows, columns


def _whole_shift(cube_at: Floats, mask_at: Floats, n_cube: int, n_mask: int) -> Indices | None:
    """Return the mask's indices, if the grids differ only by whole pixels or a flip."""
    for direction in (1, -1):
        shifts = mask_at - direction * cube_at
        shift = np.round(shifts.mean())
        if np.abs(shifts - shift).max() < _TOLERANCE_PIXELS:
            indices = direction * np.arange(n_cube) + int(shift)
            return np.where((indices >= 0) & (indices < n_mask), indices, -1)
    return None


def _align_channels(image: FitsImage, axis: int, cube: Cube) -> Indices:
    # An axis such as VELO-HEL was copied from the cube, and means what it means there.
    origin = {key: cube.image.cards.get(key, "") for key in ("ORIGIN", "HISTORY")}
    image = replace(image, cards=image.cards | origin)
    mask_kms = read_spectral_axis(image, axis, cube.convention, cube.rest_frequency_hz).velocity_kms
    order = np.argsort(mask_kms)
    midpoints = (mask_kms[order][1:] + mask_kms[order][:-1]) / 2
    nearest = order[np.searchsorted(midpoints, cube.velocity_kms)]
    tolerance_kms = _TOLERANCE_PIXELS * cube.channel_kms
    matches = np.abs(mask_kms[nearest] - cube.velocity_kms) < tolerance_kms
    overlaps = (cube.velocity_kms > mask_kms.min()) & (cube.velocity_kms < mask_kms.max())
    skips = np.abs(np.diff(nearest[matches])) != 1
    if not matches.any() or (overlaps & ~matches).any() or skips.any():
        raise InputError(
            f"the mask's channels ({_describe(mask_kms)}) are not those of {cube.name} "
            f"({_describe(cube.velocity_kms)}). {_REMEDY}"
        )
    return np.where(matches, nearest, -1)


def _describe(velocity_kms: Floats) -> str:
    return f"{velocity_kms.size} from {velocity_kms[0]:.1f} to {velocity_kms[-1]:.1f} km/s"
