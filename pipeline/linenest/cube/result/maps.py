"""The maps of a cube's result: their names, and the part of each that is shown, in what colours."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from functools import cached_property

import h5py
import numpy as np
from astropy.table import Row

from linenest.arrays import Reals
from linenest.cube.cubelets import Box
from linenest.cube.result.header import CubeHeader
from linenest.cube.result.patch import Grid, bounding_box
from linenest.cube.spectrum.layout import line_of
from linenest.lines.model import label_of
from linenest.plotting.look import VELOCITY_COLOURS
from linenest.plotting.sky_axes import Scale, SkyView

ROWS = ("intensity", "velocity", "dispersion")
MOMENTS = ("maps/moment0", "maps/moment1", "maps/moment2")
_SAME_AS = {"moment0": "intensity", "moment1": "velocity", "moment2": "dispersion"} | {
    "reference": "velocity",
    "beam_smearing": "dispersion",
}
_FEWEST_PIXELS = 20
_TITLES = {
    "single": "Single {}",
    "non_circular": "Non-circular",
    "high_velocity": "High-velocity",
    "n_gauss": "Number of {}s",
    "snr": "Peak S/N",
    "joint": "Fitted with neighbours",
} | {name: name for name in ("rms", "tau", "h3", "h4")}


def quantity_of(path: str) -> str:
    """Return what a map measures: one of ROWS, or else its own name."""
    name = path.rpartition("/")[2]
    return _SAME_AS.get(name, name)


def structure_title(row: Row) -> str:
    """Return a heading for a row of `/structures`."""
    return f"Structure {row['id']}: {row['velocity']:.1f} km/s"


class ShownMaps:
    """The fitted part of the sky, thinned to at most `max_side` pixels a side."""

    def __init__(self, file: h5py.File, max_side: int) -> None:
        self._file, self._header = file, CubeHeader.read(file)
        self.line = line_of(file)
        fitted = file["maps/n_gauss"][()] >= 0
        box = Box(0, fitted.shape[0], 0, fitted.shape[1])
        if fitted.any():
            tight = bounding_box(fitted)
            box = tight.grown(math.ceil(0.1 * max(tight.shape)), fitted.shape)
        self.grid = Grid(box, math.ceil(max(box.shape) / max_side))
        self.view = SkyView(*self.grid.slices, self._header.wcs, self._header.beam)

    def __getitem__(self, path: str) -> Reals:
        """Return a map, or a stack of them, with NaN where there is nothing to show."""
        values = self.grid.read(self._file[path]).astype(np.float32)
        return np.where(values < 0, np.nan, values) if path == "maps/n_gauss" else values

    def of_structure(self, number: int) -> list[Reals]:
        """Return the maps of one structure, in the order of ROWS."""
        labels, *stacks = self._components
        return [np.fmax.reduce(np.where(labels == number, each, np.nan)) for each in stacks]

    @cached_property
    def _components(self) -> list[Reals]:
        return [self[f"components/{name}"] for name in ("structure", *ROWS)]

    def title_of(self, name: str) -> str:
        """Return a heading for a class or a map."""
        return _TITLES.get(name, name.replace("_", " ").capitalize()).format(self.line.noun)

    def name_of(self, path: str) -> str:
        """Return what a reader calls a map's values."""
        return self.title_of("beam_smearing" if path == "maps/beam_smearing" else quantity_of(path))

    def of_line(self) -> dict[str, str]:
        """Return the maps that only this kind of line has, with their headings."""
        line = self.line
        singles = (name for name in (*line.extras, *line.derived[1:]) if not line.totals)
        paths = {f"maps/single/{name}": name for name in singles}
        paths |= {f"maps/total/{name}": name for name in line.totals}
        return {path: label_of(name) for path, name in paths.items()}

    def scale(self, path: str, spanned: Sequence[Reals] = ()) -> Scale:
        """Return the colours for a map, or those that suit some maps like it."""
        quantity = quantity_of(path)
        unit = self._file[path].attrs.get("unit", "")
        if quantity.startswith(("intensity", "moment0")):
            unit = f"{self._header.unit} km/s".strip()
        title = label_of(path[path.index("ratios/") :]) if "ratios/" in path else self.name_of(path)
        label = re.sub("( /)? err$", " error", title) + (f" ({unit})" if unit else "")
        if quantity == "n_gauss":
            return Scale(label, "YlGnBu", -0.5, len(self._file["components/peak"]) + 0.5, True)
        if quantity == "joint":
            return Scale(label, "YlGnBu", -0.5, 1.5, True)
        if quantity == "velocity":
            return Scale.spanning(label, VELOCITY_COLOURS, self._galaxy_kms, 1)
        maps = spanned or [self[path]]
        # A few stray pixels must not set the scale of all the maps.
        maps = [each for each in maps if np.isfinite(each).sum() >= _FEWEST_PIXELS] or [
            np.array(maps)
        ]
        if quantity in ("intensity", "peak", "snr"):
            scale = Scale.shared([Scale.spanning(label, "magma_r", each, 0.2) for each in maps])
            return scale._replace(low=0.0) if scale.high > 0 else scale
        return Scale.shared([Scale.spanning(label, "viridis", each, 2) for each in maps])

    @cached_property
    def _galaxy_kms(self) -> Reals:
        """All velocity fields share the colours of the cleanest."""
        fields = (self[f"maps/{name}"] for name in ("bulk/velocity", "single/velocity", "moment1"))
        return next((f for f in fields if np.isfinite(f).any()), self._header.velocity_kms)
