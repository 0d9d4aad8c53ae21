"""A cube's components: their classes, and a table of them for tools such as TOPCAT."""

from enum import IntFlag

import astropy.units as u
import h5py
import numpy as np
from astropy.table import Table
from astropy.wcs import WCS

from linenest.lines.model import LineModel


class ComponentClass(IntFlag):
    """Bits of `/components/class`. Each has its maps, under its name in lower case."""

    COLD = 1
    WARM = 2
    BULK = 4
    NON_CIRCULAR = 8
    HIGH_VELOCITY = 16
    FOREGROUND = 32
    COOL = 64
    HOT = 128


def class_names(code: int) -> str:
    """Spell out the bits of `/components/class`."""
    return ", ".join(str(bit.name).lower().replace("_", "-") for bit in ComponentClass(int(code)))


def component_table(file: h5py.File, wcs: WCS | None, line: LineModel) -> Table:
    """Return a row for each component, by y, x and then velocity."""
    n_gauss = file["maps/n_gauss"][()]
    y, x = np.nonzero(n_gauss > 0)
    pixel, number = np.nonzero(np.arange(len(file["components/peak"])) < n_gauss[y, x][:, None])
    y, x = y[pixel], x[pixel]
    table = Table({"x": x.astype(np.int32), "y": y.astype(np.int32)})
    if wcs is not None:
        world = wcs.pixel_to_world_values(x, y)
        for axis in (wcs.wcs.lng, wcs.wcs.lat):
            table[wcs.wcs.ctype[axis][:4].rstrip("-").lower()] = world[axis] * u.deg
    table["n_gauss"], table["component"] = n_gauss[y, x].astype(np.int16), np.int16(number + 1)
    for name in line.fields:
        dataset = file[f"components/{name}"]
        table[name] = _at(dataset, number, y, x)
        table[name].unit = u.Unit(dataset.attrs.get("unit", ""), parse_strict="silent")
    codes = _at(file["components/class"], number, y, x)
    for name, bit in ComponentClass.__members__.items():
        if name.lower() in file["maps"]:
            table[name.lower()] = codes & int(bit) > 0
    table["flags"] = file["maps/flags"][()][y, x].astype(np.int16)
    return table


def _at(dataset: h5py.Dataset, number: np.ndarray, y: np.ndarray, x: np.ndarray) -> np.ndarray:
    """Pick values from a stack of maps, a strip of rows at a time. `y` rises."""
    values, height = np.empty(len(y), dataset.dtype), dataset.chunks[-2]
    for top in np.unique(y // height) * height:
        rows = slice(*np.searchsorted(y, [top, top + height]))
        values[rows] = dataset[:, top : top + height][number[rows], y[rows] - top, x[rows]]
    return values
