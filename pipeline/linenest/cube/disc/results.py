"""A thick disc's fit, which stands wherever a ring fit does, and the disc in a result file."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import h5py
import numpy as np

from linenest.arrays import Floats
from linenest.cube.disc.model import RADII, ThickDisc, with_a_beam
from linenest.rings.field import Frame
from linenest.rings.results import RingFit, read_part
from linenest_kernels.models.disc import model as kernel

_GROUP = "thick_disc"


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class DiscFit(RingFit):
    """Rings from a fit to the cube itself."""

    method: str = "3d"
    height_arcsec: float = math.nan
    """The sigma of the gas layer's Gaussian profile."""
    height_arcsec_err: float = math.nan
    lagging_share: float = 0.0
    """The share of the gas in a layer that turns more slowly than the disc."""
    disc: ThickDisc | None = None  # type: ignore[assignment]

    def write(self, group: h5py.Group) -> None:
        RingFit.write(replace(self, disc=None), group)
        write_disc(group, self.disc)


def read_rings(group: h5py.Group) -> RingFit:
    """Return the fit in `/rings`, by whichever method it was made."""
    if group.attrs["method"] == RingFit.method:
        return RingFit.read(group)
    fit, disc = DiscFit.read(group), read_disc(group)
    return fit if disc is None else replace(fit, disc=disc, values=disc.values)


def write_disc(rings: h5py.Group, disc: ThickDisc | None) -> None:
    if disc is not None:
        group = rings.create_group(_GROUP)
        group.create_group("frame").update(vars(disc.frame))
        group.update({name: value for name, value in vars(disc).items() if name != "frame"})


def read_disc(rings: h5py.Group) -> ThickDisc | None:
    if _GROUP not in rings:
        return None
    return read_part(ThickDisc, rings[_GROUP], frame=read_part(Frame, rings[_GROUP]["frame"]))


def disc_of_rings(rings: RingFit, dispersion_kms: float) -> ThickDisc | None:
    """Return the thin disc that the table of a cube's ring fit describes.

    The table must be in the cube's own velocities. `dispersion_kms` fills in where it has none.
    """
    table = rings.table
    if (
        rings.disc is None
        or not (np.isfinite(table["vrot"]) & (table["surface_brightness"] > 0)).any()
    ):
        return None
    reach_arcsec = (len(table) + 1) * rings.ring_width_arcsec

    def curve(values: Any, inside: float | None = None) -> Floats:
        known = np.isfinite(values)
        radii, values = np.asarray(table["radius_arcsec"])[known], np.asarray(values)[known]
        first = values[0] if inside is None else inside
        radii, values = np.append(0, radii), np.append(first, values)
        return np.asarray(np.interp(RADII * reach_arcsec, radii, values))

    scalars = np.zeros(kernel.N_SCALARS)
    scalars[[kernel.X0, kernel.Y0]] = (rings.x0, rings.y0) - rings.disc.frame.origin
    scalars[[kernel.PA, kernel.INC]] = np.radians([rings.pa, rings.inc])
    scalars[[kernel.LN_TURNOVER, kernel.LN_HEIGHT]] = math.log(1e-6 * reach_arcsec)
    scalars[kernel.LAG_WIDTH] = 1
    brightness = curve(table["surface_brightness"])
    projection = math.sin(math.radians(rings.inc))
    widths_kms = np.nan_to_num(table["dispersion_corrected"], nan=dispersion_kms)
    curves = {
        kernel.LN_BRIGHTNESS: np.log(brightness.clip(1e-4 * brightness.max())),
        kernel.ROTATION: projection * curve(table["vrot"], 0.0),
        kernel.LN_DISPERSION: np.log(curve(widths_kms).clip(dispersion_kms / 3)),
        kernel.TWIST: np.radians(curve((table["pa"] - rings.pa + 180) % 360 - 180)),
        kernel.TILT: np.radians(curve(table["inc"] - rings.inc)),
    }
    if "vexp" in table.colnames:
        curves[kernel.EXPANSION] = projection * curve(table["vexp"], 0.0)
    return ThickDisc(
        with_a_beam(rings.disc.frame),
        rings.vsys,
        reach_arcsec,
        profile=np.array(list(curves)),
        basis=np.array(list(curves.values())),
        values=np.append(scalars, np.ones(len(curves))),
    )
