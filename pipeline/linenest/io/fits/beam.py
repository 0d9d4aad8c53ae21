"""The restoring beam, from wherever a FITS file keeps it."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from linenest.arrays import Floats, Indices
from linenest.errors import InputError

if TYPE_CHECKING:
    from linenest.io.fits.image import FitsImage

_NUMBER = r"\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:[Ee][-+]?\d+)?)"
_AIPS_HISTORY = re.compile(rf"BMAJ\s*={_NUMBER}\s+BMIN\s*={_NUMBER}(?:\s+BPA\s*={_NUMBER})?")
_CASA_HISTORY = re.compile(
    rf"restoration:?{_NUMBER}\s+by{_NUMBER}\s*\(arcsec\)\s*at pa{_NUMBER}", re.IGNORECASE
)
_ARCSEC = {"arcsec": 1.0, "degrees": 3600.0, "arcmin": 60.0, "radians": math.degrees(3600)}
# Each set of cards, with its usual unit and the one that some programs write instead.
_CARDS = {
    ("BMAJ", "BMIN", "BPA"): ("degrees", "arcsec"),
    ("BMMAJ", "BMMIN", "BMPA"): ("arcsec", "degrees"),
    ("CLBMMAJ", "CLBMMIN", "CLBMPA"): ("arcsec", "degrees"),
}
_SIZE_PIXELS, _SIZE_ARCSEC = (0.05, 1000.0), (1e-5, 36_000.0)  # the second, with no sky WCS
_ODD_AREA, _ODD_SIZE_PIXELS = 2.0, 100.0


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
    stated = _from_cards(image, pixel_arcsec, notes) or _from_history(image, pixel_arcsec)
    beam = _from_table(image, pixel_arcsec, stated, notes) or stated
    # It may be right, for a single dish on an interferometer's grid, or be in arcmin.
    if beam and pixel_arcsec and beam.major_arcsec > _ODD_SIZE_PIXELS * pixel_arcsec:
        notes.append(
            f"The beam is read as {beam.major_arcsec:.4g} arcsec, which is "
            f"{beam.major_arcsec / pixel_arcsec:.0f} pixels. If the file has it in another unit, "
            "give it with --beam."
        )
    return beam


def _is_plausible(size_arcsec: Any, pixel_arcsec: float | None) -> Any:
    """Whether a FWHM could be a beam's, and is not a blank's marker or in the wrong unit."""
    low, high = np.multiply(_SIZE_PIXELS, pixel_arcsec) if pixel_arcsec else _SIZE_ARCSEC
    return (low <= size_arcsec) & (size_arcsec <= high)


def _valid_beam(major_arcsec: float, minor_arcsec: float, pa_deg: float) -> Beam | None:
    if not (0 < major_arcsec < math.inf and 0 < minor_arcsec < math.inf and math.isfinite(pa_deg)):
        return None
    if minor_arcsec > major_arcsec:
        return Beam(minor_arcsec, major_arcsec, (pa_deg + 90) % 180)
    return Beam(major_arcsec, minor_arcsec, pa_deg)


def _from_cards(image: FitsImage, pixel_arcsec: float | None, notes: list[str]) -> Beam | None:
    for keys, units in _CARDS.items():
        major, minor, pa = map(image.number, keys)
        if not major or major < 0:
            continue
        minor = minor or major
        sizes = np.array([major, minor])
        fitting = (u for u in units if _is_plausible(sizes * _ARCSEC[u], pixel_arcsec).all())
        if (unit := next(fitting, None)) is None:
            notes.append(
                f"{keys[0]} = {major:g} and {keys[1]} = {minor:g} are no beam for these pixels, "
                "and are not used."
            )
            continue
        if unit != units[0]:
            notes.append(f"{keys[0]} = {major:g} fits the pixels only if it is read as {unit}.")
        return _valid_beam(major * _ARCSEC[unit], minor * _ARCSEC[unit], pa or 0.0)
    return None


def _from_history(image: FitsImage, pixel_arcsec: float | None) -> Beam | None:
    for line in reversed(image.cards["HISTORY"]):
        for pattern, scale in ((_AIPS_HISTORY, 3600), (_CASA_HISTORY, 1)):
            if match := pattern.search(line):
                major, minor, pa = (float(text or 0) for text in match.groups())
                if _is_plausible(major * scale, pixel_arcsec):
                    return _valid_beam(major * scale, minor * scale, pa)
    return None


def _from_table(
    image: FitsImage, pixel_arcsec: float | None, stated: Beam | None, notes: list[str]
) -> Beam | None:
    """Return the beam of median area among the channels that have one."""
    if "BEAMS" not in image.tables:
        return None
    table = image.tables["BEAMS"]
    names = [name.upper() for name in table.columns.names]
    if not {"BMAJ", "BMIN", "BPA"} <= set(names) or not len(rows := table.data):
        return None
    if "POL" in names:
        rows = rows[rows["POL"] == rows["POL"].min()]
    sizes = np.array([rows["BMAJ"], rows["BMIN"]], np.float64)
    sizes[:, ~np.isfinite(rows["BPA"])] = np.nan
    size_unit, pa_unit = (_angle_unit(table.columns[names.index(n)].unit) for n in ("BMAJ", "BPA"))
    unit = _table_unit(sizes, size_unit, pixel_arcsec, stated, notes)
    sizes *= _ARCSEC[unit]
    if not (is_good := _is_plausible(sizes, pixel_arcsec).all(axis=0)).any():
        notes.append("The BEAMS table holds no beam that fits the pixels, and is not used.")
        return None
    (good,), areas = np.nonzero(is_good), sizes.prod(axis=0)
    middle = good[np.argsort(areas[good], kind="stable")[good.size // 2]]
    ratios = areas / areas[middle]
    is_good &= (ratios < _ODD_AREA) & (ratios > 1 / _ODD_AREA)
    if not is_good.all():
        channels = rows["CHAN"] if "CHAN" in names else np.arange(len(rows))
        notes.append(
            f"The beam is blank, or over {_ODD_AREA:g} times off the median area, in these "
            f"channels (from 0): {_as_ranges(channels[~is_good])}."
        )
    if (spread := np.ptp(ratios[is_good])) > 0.02:
        notes.append(
            f"The beam's area varies by {spread:.0%} over the channels; the median is used."
        )
    major, minor = sizes[:, middle].tolist()
    pa = float(rows["BPA"][middle])
    beam = _valid_beam(major, minor, math.degrees(pa) if pa_unit == "radians" else pa)
    if beam and stated and not math.isclose(beam.area_arcsec2, stated.area_arcsec2, rel_tol=0.1):
        ratio = beam.area_arcsec2 / stated.area_arcsec2
        notes.append(
            f"The BEAMS table, which is used, has a beam of {ratio:.3g} times the header's area. "
            "If the header is right, give its beam with --beam."
        )
    return beam


def _angle_unit(label: str | None) -> str | None:
    start = (label or "").strip().lower()[:4]
    return next((unit for unit in _ARCSEC if len(start) > 2 and unit.startswith(start)), None)


def _table_unit(
    sizes: Floats,
    written: str | None,
    pixel_arcsec: float | None,
    stated: Beam | None,
    notes: list[str],
) -> str:
    """Return the unit in which a table agrees with the header or, failing that, with the pixels."""
    usual = written or "arcsec"

    def merit(unit: str) -> tuple[bool, float]:
        major = sizes[0][_is_plausible(sizes[0] * _ARCSEC[unit], pixel_arcsec)] * _ARCSEC[unit]
        if stated and major.size and 0.5 < np.median(major) / stated.major_arcsec < 2:
            return True, major.size
        if unit == written and major.size:
            return False, math.inf
        return False, major.size * (unit in ("arcsec", "degrees"))

    unit = max((usual, *_ARCSEC), key=merit)
    if unit != usual:
        notes.append(f"The BEAMS table fits the pixels and header only if it is read as {unit}.")
    return unit


def _as_ranges(numbers: Indices) -> str:
    runs = np.split(numbers, np.flatnonzero(np.diff(numbers) != 1) + 1)
    texts = [f"{run[0]} to {run[-1]}" if run.size > 1 else str(run[0]) for run in runs[:20]]
    return ", ".join(texts) + (f", ... ({numbers.size} in all)" if len(runs) > 20 else "")
