"""The restoring beam, from wherever a FITS file keeps it."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from linenest.errors import InputError

if TYPE_CHECKING:
    from linenest.io.fits.image import FitsImage

_NUMBER = r"\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:[Ee][-+]?\d+)?)"
_AIPS_HISTORY = re.compile(rf"BMAJ\s*={_NUMBER}\s+BMIN\s*={_NUMBER}(?:\s+BPA\s*={_NUMBER})?")
_CASA_HISTORY = re.compile(
    rf"restoration:?{_NUMBER}\s+by{_NUMBER}\s*\(arcsec\)\s*at pa{_NUMBER}", re.IGNORECASE
)


@dataclass(frozen=True)
class Beam:
    """A Gaussian beam: its two FWHM, and the major axis's angle from north through east."""

    major_arcsec: float
    minor_arcsec: float
    pa_deg: float = 0.0

    @property
    def area_arcsec2(self) -> float:
        return math.pi / (4 * math.log(2)) * self.major_arcsec * self.minor_arcsec


def parse_beam(value: Any) -> Beam:
    """Return a Beam from (major, minor, angle), in arcsec and degrees unless they are Quantity."""
    if isinstance(value, Beam):
        return value
    parts = (value.major, value.minor, value.pa) if hasattr(value, "major") else value
    try:
        numbers = [
            float(part.to_value(unit) if hasattr(part, "unit") else part)
            for part, unit in zip(parts, ("arcsec", "arcsec", "deg"), strict=True)
        ]
    except (TypeError, ValueError):
        numbers = [math.nan] * 3
    if (beam := _valid_beam(*numbers)) is None:
        raise InputError(
            f"{value} is not a beam. Give the major and minor FWHM in arcsec, both positive, and "
            "the position angle in degrees."
        )
    return beam


def read_beam(image: FitsImage, pixel_arcsec: float | None, notes: list[str]) -> Beam | None:
    """Return the beam of a CASA table, the header cards or the history, in that order."""
    return (
        _from_table(image, notes) or _from_cards(image, pixel_arcsec, notes) or _from_history(image)
    )


def _valid_beam(major_arcsec: float, minor_arcsec: float, pa_deg: float) -> Beam | None:
    if not (0 < major_arcsec < math.inf and 0 < minor_arcsec < math.inf and math.isfinite(pa_deg)):
        return None
    if minor_arcsec > major_arcsec:
        return Beam(minor_arcsec, major_arcsec, (pa_deg + 90) % 180)
    return Beam(major_arcsec, minor_arcsec, pa_deg)


def _from_cards(image: FitsImage, pixel_arcsec: float | None, notes: list[str]) -> Beam | None:
    number = image.number
    if (major := number("BMAJ")) and major > 0:
        minor = number("BMIN") or major
        # Some programs write arcsec here, against the convention.
        in_arcsec = pixel_arcsec is not None and 3600 * major > 1000 * pixel_arcsec
        if in_arcsec:
            notes.append(f"BMAJ = {major:g} would be over 1000 pixels, so it is read as arcsec.")
        scale = 1 if in_arcsec else 3600
        return _valid_beam(major * scale, minor * scale, number("BPA") or 0.0)
    for prefix in ("BM", "CLBM"):  # GIPSY's cards, in arcsec or sometimes degrees
        if major := number(f"{prefix}MAJ"):
            minor = number(f"{prefix}MIN") or major
            scale = 3600 if pixel_arcsec is not None and major < 0.1 * pixel_arcsec else 1
            return _valid_beam(major * scale, minor * scale, number(f"{prefix}PA") or 0.0)
    return None


def _from_history(image: FitsImage) -> Beam | None:
    for line in reversed(image.cards["HISTORY"]):
        for pattern, scale in ((_AIPS_HISTORY, 3600), (_CASA_HISTORY, 1)):
            if match := pattern.search(line):
                major, minor, pa = (float(text or 0) for text in match.groups())
                return _valid_beam(major * scale, minor * scale, pa)
    return None


def _from_table(image: FitsImage, notes: list[str]) -> Beam | None:
    """Return the beam of median area among the channels."""
    if "BEAMS" not in image.tables:
        return None
    table = image.tables["BEAMS"]
    names = [name.upper() for name in table.columns.names]
    if not {"BMAJ", "BMIN", "BPA"} <= set(names):
        return None
    rows = (
        table.data[table.data["POL"] == table.data["POL"].min()] if "POL" in names else table.data
    )
    unit = (table.columns[names.index("BMAJ")].unit or "").strip().lower()[:4]
    scale = {"deg": 3600, "degr": 3600, "arcm": 60, "rad": math.degrees(3600)}.get(unit, 1)
    candidates = (
        _valid_beam(float(major) * scale, float(minor) * scale, float(pa))
        for major, minor, pa in zip(rows["BMAJ"], rows["BMIN"], rows["BPA"], strict=True)
    )
    beams = sorted(filter(None, candidates), key=lambda beam: beam.area_arcsec2)
    if not beams:
        return None
    median = beams[len(beams) // 2]
    spread = np.ptp([beam.area_arcsec2 for beam in beams]) / median.area_arcsec2
    if spread > 0.02:
        notes.append(
            f"The beam's area varies by {spread:.0%} over the channels; the median is used."
        )
    return median
