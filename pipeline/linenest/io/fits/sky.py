"""The sky grid of an image: its WCS, its local geometry, and its relation to another grid."""

from __future__ import annotations

import math
import re

import numpy as np
from astropy.io import fits
from astropy.wcs import WCS
from astropy.wcs.utils import pixel_to_pixel, wcs_to_celestial_frame

from linenest.arrays import Floats
from linenest.errors import InputError
from linenest.io.fits.axes import Axes, axis_type, sub_wcs
from linenest.io.fits.image import FitsImage

_NOT_OF_THE_SKY = ("RESTFRQ", "RESTWAV", "MJDREF", "DATEREF", "SPECSYS")


def read_sky_header(image: FitsImage, axes: Axes) -> fits.Header | None:
    """Return standard cards for the two sky axes, or None if they are not celestial."""
    changes = {}
    for axis in (axes.x, axes.y):
        # GIPSY writes RA-NCP. Where no projection is named, a small field barely needs one.
        if name := re.fullmatch("(RA|DEC)-*([A-Z]{3})?", axis_type(image.cards, axis)):
            changes[f"CTYPE{axis + 1}"] = f"{name[1]:-<5}{name[2] or 'TAN'}"
    wcs = sub_wcs(image, [axes.x, axes.y], changes)
    scale_keys = [key for n in (axes.x + 1, axes.y + 1) for key in (f"CDELT{n}", f"CD{n}_{n}")]
    has_scale = image.number(*scale_keys, "PC1_1", "PC1_2", "CD1_2") is not None
    if not (wcs.has_celestial and has_scale):
        return None
    header = wcs.to_header(relax=False)
    for key in _NOT_OF_THE_SKY:
        header.remove(key, ignore_missing=True)
    return header


def wcs_of(cards: str | None) -> WCS | None:
    """Return the WCS of stored header text, if there is any."""
    return WCS(fits.Header.fromstring(cards), fix=False) if cards else None


def sky_offset_matrix(wcs: WCS, x: float, y: float) -> Floats:
    """Return M such that (east, north) in arcsec = M @ (dx, dy) near the pixel (x, y).

    North is that of the WCS's own coordinates at this pixel, so M allows for a flipped, rotated
    or transposed grid, and for a reference point far outside the image.
    """
    world = wcs.all_pix2world(
        x + np.array([0, 0.5, -0.5, 0, 0]), y + np.array([0, 0, 0, 0.5, -0.5]), 0
    )
    lon, lat = np.radians(world[wcs.wcs.lng]), np.radians(world[wcs.wcs.lat])
    east = np.cos(lat) * np.sin(lon - lon[0])
    north = np.sin(lat) * np.cos(lat[0]) - np.cos(lat) * np.sin(lat[0]) * np.cos(lon - lon[0])
    offsets = np.degrees([east, north]) * 3600
    return np.asarray(offsets[:, [1, 3]] - offsets[:, [2, 4]], np.float64)


def pixel_size_arcsec(header: fits.Header | None, shape: tuple[int, ...]) -> float | None:
    """Return the side of a square with the area of the central pixel of an (ny, nx) image."""
    if header is None:
        return None
    matrix = sky_offset_matrix(WCS(header, fix=False), (shape[1] - 1) / 2, (shape[0] - 1) / 2)
    if not np.isfinite(matrix).all():
        raise InputError("its WCS puts the image's centre off the sky. Correct the header.")
    return math.sqrt(abs(np.linalg.det(matrix)))


def matching_pixels(source: WCS, x: Floats, y: Floats, target: WCS) -> tuple[Floats, Floats]:
    """Return where the pixels (x, y) of `source` lie in `target`, across sky frames if need be."""
    try:
        wcs_to_celestial_frame(source), wcs_to_celestial_frame(target)
    except ValueError:  # Astropy knows no frame for these axes, so take them to be the same.
        target_x, target_y = target.all_world2pix(*source.all_pix2world(x, y, 0), 0)
    else:
        target_x, target_y = pixel_to_pixel(source, target, x, y)
    return np.asarray(target_x, np.float64), np.asarray(target_y, np.float64)
