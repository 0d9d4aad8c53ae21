"""What a set of mocks will hold: each profile's numbers, each ion's lines, and the pixels."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from linenest.arrays import Floats
from linenest.atomic.lines import LineList, Transition
from linenest.errors import InputError
from linenest.io.tables.named_columns import read_named_columns
from linenest.mocks.model import open_model
from linenest.mocks.observe import Observer, Pixels, gaussian, line_reach_kms, offset_kms
from linenest.mocks.options import LIMITS, MockProfileOptions
from linenest.mocks.shapes import reach_for
from linenest.mocks.tables import numbers
from linenest.mocks.widths import Widths, family_of, read_widths

Arrays = dict[str, NDArray[Any]]

DEFAULT_N = 1000
PARTNER_KMS = 3000.0  # the widest common doublet, Ca II, is split by 2,640 km/s
_PIXELS_PER_FWHM = 3.75
_MAX_FWHM_RATIO = 20.0
_COLUMNS = {"ion": (), "logn": (), "snr": (), "fwhm": ("fwhm_kms",), "dv90": ("dv90_kms",)}


@dataclass(frozen=True)
class Species:
    """One ion of the mocks."""

    anchor: Transition  # the line at velocity 0
    lines: tuple[Transition, ...]
    widths: Widths
    observer: Observer


class Plan:
    """The options, checked against each other and against any values given for each profile.

    `given` holds inputs from memory: `model`, `distribution`, and arrays by option name.
    """

    def __init__(self, options: MockProfileOptions, given: Mapping[str, Any]) -> None:
        self.options = options
        self.arrays = _read_per_profile(options.per_profile) if options.per_profile else {}
        self.arrays |= {name: given[name] for name in _COLUMNS if name in given}
        self.n = _count(
            options.n, self.arrays, f"{options.per_profile}: " if options.per_profile else ""
        )
        self.model = open_model(given.get("model", options.model))
        line_list = LineList.load(options.line_list, options.f_values)
        names, self.which = np.unique(self.arrays.get("ion", [options.ion]), return_inverse=True)
        anchors = [line_list.named(name) or line_list.of_ion(name)[0] for name in names.tolist()]
        widths = self._widths(given.get("distribution", options.distribution), anchors)
        self.reach_kms = reach_for(max(each.dv90_kms[-1] for each in widths))
        lines = [(a,) if options.single else line_list.by_ion[a.ion] for a in anchors]
        self.velocity_kms, self.pixels = self._pixels(anchors, lines)
        self.species = list(map(self._species, anchors, lines, widths))

    def limits(self, name: str) -> tuple[float, float]:
        """Return the least and greatest value of a number that may differ between profiles."""
        values = self.arrays.get(name, getattr(self.options, name))
        return float(np.min(values)), float(np.max(values))

    def _widths(self, distribution: Any, anchors: list[Transition]) -> list[Widths]:
        if "dv90" in self.arrays or self.options.dv90:
            chosen = Widths(np.array([0.0, 1.0]), np.array(self.limits("dv90")))
        elif distribution is not None:
            chosen = read_widths(distribution)
        elif self.model.widths and not self.options.family:
            chosen = self.model.widths
        else:
            return [Widths.of_family(self.options.family or family_of(a.ion)) for a in anchors]
        return [chosen] * len(anchors)

    def _line_reach_kms(self, line: Transition) -> float:
        return line_reach_kms(line, self.limits("logn")[1], self.reach_kms)

    def _pixels(
        self, anchors: list[Transition], lines: list[tuple[Transition, ...]]
    ) -> tuple[Floats, Pixels]:
        least, most = self.limits("fwhm")
        if most > _MAX_FWHM_RATIO * least:
            raise InputError(
                f"The FWHM runs from {least:g} to {most:g} km/s. Keep it within a factor of "
                f"{_MAX_FWHM_RATIO:g}, as the profiles share their pixels."
            )
        ends = [
            offset + side * (self._line_reach_kms(line) + gaussian(most).reach_kms(np.ones(1))[0])
            for anchor, of_ion in zip(anchors, lines, strict=True)
            for line in of_ion
            if abs(offset := offset_kms(line, anchor.wavelength_aa)) < PARTNER_KMS
            for side in (-1, 1)
        ]
        low, high = self.options.window or (min(ends), max(ends))
        step = self.options.pixel_kms or least / _PIXELS_PER_FWHM or 1.0
        if step > (grid_kms := min(high - low, 2 * self.reach_kms)):
            raise InputError(
                f"A pixel of {step:g} km/s is wider than the profile's grid, which spans "
                f"{grid_kms:g} km/s. Give a smaller --pixel-kms."
            )
        centres = step * np.arange(math.floor(low / step + 0.5), math.ceil(high / step + 0.5))
        zero_aa = anchors[0].wavelength_aa * (1.0 + self.options.z)
        fwhm_range = (least, most) if least < most else None
        edges = centres - 0.5 * step, centres + 0.5 * step
        return centres, Pixels(zero_aa, *edges, gaussian(most), fwhm_range)

    def _species(
        self, anchor: Transition, lines: tuple[Transition, ...], widths: Widths
    ) -> Species:
        def is_seen(line: Transition) -> bool:
            offset = offset_kms(line, anchor.wavelength_aa)
            beyond = max(self.velocity_kms[0] - offset, offset - self.velocity_kms[-1])
            return abs(offset) < PARTNER_KMS or bool(beyond < self._line_reach_kms(line))

        lines = tuple(filter(is_seen, lines))
        reach_kms = max(map(self._line_reach_kms, lines))
        observer = Observer(lines, anchor.wavelength_aa, self.pixels, reach_kms)
        return Species(anchor, lines, widths, observer)


def _read_per_profile(path: str) -> Arrays:
    columns = read_named_columns(Path(path), {"logn": ()}, _COLUMNS)
    if not columns["logn"]:
        raise InputError(f"{path} has no rows. Give one for each profile.")
    return {
        name: np.array(cells, str) if name == "ion" else numbers(columns, name, path)
        for name, cells in columns.items()
    }


def _count(n: int | None, arrays: Arrays, where: str) -> int:
    """Return the number of profiles, having checked the values given for each."""
    n = n or max(map(len, arrays.values()), default=DEFAULT_N)
    for name, values in arrays.items():
        if values.shape != (n,) or not n:
            raise InputError(
                f"{where}{values.size:,} values of {name} are given for {n:,} profiles. Give one "
                "for each, a single value, or the two limits of a range."
            )
        if name in LIMITS:
            least, most = LIMITS[name]
            if (bad := np.flatnonzero(~((values >= least) & (values <= most)))).size:
                raise InputError(
                    f"{where}the {name} of profile {bad[0]} is {values[bad[0]]:g}. Give values "
                    f"from {least:g} to {most:g}."
                )
    return n
