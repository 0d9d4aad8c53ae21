"""Which axis of a FITS image is which, and a WCS from its mended cards."""

from __future__ import annotations

import re
from dataclasses import dataclass

from astropy.io import fits
from astropy.wcs import WCS

from linenest.errors import InputError
from linenest.io.fits.image import Cards, FitsImage, number
from linenest.io.stored import Volume
from linenest.io.units import mend_unit

_SPECTRAL = re.compile("FREQ|ENER|WAVN|VRAD|WAVE|VOPT|ZOPT|AWAV|VELO|BETA|FELO|VLSR|VHEL|LAMBDA")
_SKY = re.compile("RA(-|$)|DEC(-|$)|.LON|.LAT|..LN|..LT")
_WCS_NUMBER = re.compile(r"(CRVAL|CRPIX|CDELT|CROTA)\d|(PC|CD|PV)\d+_\d+|PC\d{6}|L(ON|AT)POLE")
_WCS_TEXT = re.compile(r"(CTYPE|CUNIT)\d|PS\d+_\d+|RADE(C)?SYS")


@dataclass(frozen=True)
class Axes:
    """FITS axis numbers, counted from 0, and the plane taken along each remaining axis."""

    spectral: int | None
    y: int
    x: int
    planes: dict[int, int]
    unnamed: int | None
    """A third axis of unknown type, in an image with no spectral axis."""
    notes: tuple[str, ...]

    def volume(self, image: FitsImage) -> Volume:
        return Volume.over(image.stored, (self.spectral, self.y, self.x), self.planes)


def axis_type(cards: Cards, axis: int) -> str:
    return str(cards.get(f"CTYPE{axis + 1}", "")).strip().upper()


def is_spectral(cards: Cards, axis: int) -> bool:
    return bool(_SPECTRAL.match(axis_type(cards, axis)))


def find_axes(image: FitsImage) -> Axes:
    """Find the axes by their CTYPE. The two sky axes keep their order in the file."""
    types = [axis_type(image.cards, axis) for axis in range(len(image.lengths))]
    spectral_axes = [axis for axis in range(len(types)) if is_spectral(image.cards, axis)]
    spectral = max(spectral_axes, key=lambda axis: image.lengths[axis], default=None)
    others = [axis for axis, name in enumerate(types) if axis != spectral and name != "STOKES"]
    if len(others) < 2:
        raise InputError(
            f"it does not have two sky axes ({describe_axes(image)}). Give an image of the sky."
        )
    x, y = sorted(sorted(others, key=lambda axis: not _SKY.match(types[axis]))[:2])
    planes, unnamed, notes = {}, None, []
    for axis, length in enumerate(image.lengths):
        if axis in (spectral, y, x) or length == 1:
            continue
        if types[axis] == "STOKES":
            planes[axis] = _stokes_i_plane(image.cards, axis, length)
            notes.append(f"Of {length} polarisations, only Stokes I is used.")
        elif spectral is None and unnamed is None:
            unnamed = axis
        else:
            raise InputError(
                f"axis {axis + 1} is neither sky, spectrum nor Stokes ({describe_axes(image)}). "
                "Save one plane of it."
            )
    return Axes(spectral, y, x, planes, unnamed, tuple(notes))


def describe_axes(image: FitsImage) -> str:
    parts = [f"{axis_type(image.cards, i) or 'unnamed'} x {n}" for i, n in enumerate(image.lengths)]
    return "axes: " + ", ".join(parts)


def _stokes_i_plane(cards: Cards, axis: int, length: int) -> int:
    value, pixel, step = (cards.get(f"{key}{axis + 1}", 1) for key in ("CRVAL", "CRPIX", "CDELT"))
    for plane in range(length):
        if round(value + (plane + 1 - pixel) * step) == 1:
            return plane
    raise InputError("none of its polarisations is Stokes I. Combine them into total intensity.")


def sub_wcs(image: FitsImage, axes: list[int], changes: Cards | None = None) -> WCS:
    """Return the WCS of some axes, in which a fault on any other axis plays no part."""
    cards = _wcs_cards(image.cards, len(image.lengths))
    for axis in set(range(len(image.lengths))) - set(axes):
        cards[f"CTYPE{axis + 1}"] = cards[f"CUNIT{axis + 1}"] = ""
        cards.pop(f"CROTA{axis + 1}", None)
        for key in (f"CDELT{axis + 1}", f"CD{axis + 1}_{axis + 1}"):
            if cards.get(key) == 0:
                cards[key] = 1.0
    header = fits.Header({"WCSAXES": len(image.lengths)} | cards | (changes or {}))
    try:
        wcs = WCS(header, fobj=image.tables).sub([axis + 1 for axis in axes])
        wcs.wcs.set()
    except (ValueError, KeyError, MemoryError) as error:  # WCSLIB reports a bad table as memory
        cause = str(error).strip().splitlines()[-1].rstrip(".")
        raise InputError(f"its WCS cannot be used ({cause}). Correct the header.") from None
    return wcs


def _wcs_cards(cards: Cards, n_axes: int) -> Cards:
    kept: Cards = {}
    for key, value in cards.items():
        axis_numbers = re.findall(r"\d{1,3}", key)[: 1 if key[:2] in ("PV", "PS") else 2]
        if any(int(axis) > n_axes for axis in axis_numbers):
            continue  # Cards of a dropped axis are often left behind.
        if _WCS_NUMBER.fullmatch(key) and number(cards, key) is not None:
            kept[key] = number(cards, key)
        elif _WCS_TEXT.fullmatch(key):
            kept[key] = mend_unit(value) if key.startswith("CUNIT") else str(value).strip()
    if equinox := re.search(r"\d{4}(\.\d*)?", str(cards.get("EQUINOX", cards.get("EPOCH")))):
        kept["EQUINOX"] = float(equinox[0])
    matrix_rows = {int(match[1]) for key in kept if (match := re.match(r"CD(\d+)_", key))}
    for axis in range(1, n_axes + 1):
        kept[f"CTYPE{axis}"] = axis_type(cards, axis - 1).removesuffix("-SIP")
        # Beside CD cards for other axes, WCSLIB would ignore this axis's CDELT and take 1.
        if matrix_rows and axis not in matrix_rows:
            kept[f"CD{axis}_{axis}"] = kept.get(f"CDELT{axis}", 1.0)
    return kept
