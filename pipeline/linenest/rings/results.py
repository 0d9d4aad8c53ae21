"""A ring fit, its group in a result file, and what the results that hold one share."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from typing import Any, Self, TypeVar

import h5py
import numpy as np
from astropy.table import Table
from numpy.typing import ArrayLike

from linenest.arrays import Bools, Floats
from linenest.constants import FWHM_PER_SIGMA
from linenest.io.fits.beam import Beam
from linenest.io.hdf5 import read_table, write_table
from linenest.results.base import OptionsT, Result
from linenest.rings.field import Frame
from linenest.rings.model.disc import Disc, Splines
from linenest.rings.model.smearing import Patches
from linenest.rings.options import GEOMETRY
from linenest.rings.rest_frame import RestFrame, stretched
from linenest.rings.table import blank_table

Part = TypeVar("Part")
_DISC_PARTS = {"frame": Frame, "splines": Splines, "patches": Patches}


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class RingFit:
    """Posterior means and 1-sigma errors, in pixels from 0, km/s and degrees; NaN if not fitted."""

    method: str = "2d"
    """`2d` for a fit to a velocity field, and `3d` for one to the cube."""
    x0: float = math.nan
    x0_err: float = math.nan
    y0: float = math.nan
    y0_err: float = math.nan
    vsys: float = math.nan
    vsys_err: float = math.nan
    pa: float = math.nan
    """From north through east to the receding side; the mean over the rings, like `inc`."""
    pa_err: float = math.nan
    inc: float = math.nan
    inc_err: float = math.nan
    smearing: float = math.nan
    """The share of the beam's smearing that the model includes."""
    smearing_err: float = math.nan
    scatter_kms: float = math.nan
    ring_width_arcsec: float = math.nan
    n_beams: float = 0.0
    n_independent: float = 0.0
    """The measurements that the correlation of the residuals leaves."""
    ln_evidence: float = math.nan
    ln_odds_rotation: float = math.nan
    """Of a disc against a smooth field with no rotation, from the velocity field."""
    redshift: float = math.nan
    """Of `vsys`. If it is known, the speeds and dispersions of `table` are in that frame."""
    converged: bool = False
    reason: str = ""
    """Why the fit cannot be trusted; empty if it can."""
    notes: tuple[str, ...] = ()
    table: Table = field(default_factory=blank_table)
    """A row for each ring, outward from the centre."""
    galaxy: Bools
    """The pixels that were fitted."""
    disc: Disc | None = None
    values: Floats = field(default_factory=lambda: np.zeros(0))

    @classmethod
    def blank(cls, shape: tuple[int, ...], reason: str) -> RingFit:
        return cls(galaxy=np.zeros(shape, bool), reason=reason)

    @property
    def trustworthy(self) -> bool:
        return not self.reason

    def in_rest_frame(self, convention: str | None) -> Self:
        """Return this fit, made in velocities of some convention, with its table converted."""
        frame = RestFrame.at(self.vsys, convention)
        return replace(self, redshift=frame.redshift, table=stretched(self.table, frame.stretch))

    @property
    def beam(self) -> Beam | None:
        """The beam that the model is seen through."""
        if self.disc is None or not self.disc.frame.has_beam:
            return None
        variances, directions = np.linalg.eigh(self.disc.frame.beam_covariance)
        minor, major = FWHM_PER_SIGMA * np.sqrt(variances)
        return Beam(major, minor, math.degrees(math.atan2(*directions[:, 1])) % 180)

    def model_field(
        self, x: ArrayLike | None = None, y: ArrayLike | None = None, *, smeared: bool = True
    ) -> Floats:
        """Return the model's velocity in km/s at some pixels, or at all of the field's.

        It is seen through the beam if `smeared`. Past the last ring the rotation curve is flat.
        """
        return np.asarray(self._view(x, y, smeared)[0])

    def polar(
        self, x: ArrayLike | None = None, y: ArrayLike | None = None
    ) -> tuple[Floats, Floats]:
        """Return the radius in arcsec, and the azimuth in degrees from the receding side."""
        _, radius_arcsec, azimuth_deg = self._view(x, y, False)
        return radius_arcsec, azimuth_deg

    def summary(self) -> str:
        """Return a few lines on what was found."""
        if self.disc is None:
            return f"No ring fit. {self.reason}"
        values = [
            f"{name} {getattr(self, name):.2f} +- {getattr(self, f'{name}_err'):.2f} {unit}"
            for name, unit in GEOMETRY.items()
        ]
        rings = f"{len(self.table)} rings of {self.ring_width_arcsec:.3g} arcsec"
        lines = [
            f"{rings} over {self.n_beams:.0f} beams; scatter {self.scatter_kms:.2g} km/s",
            ", ".join(values[:3]),
            ", ".join(values[3:]),
        ]
        return "\n".join(
            [*lines, f"Do not trust this fit. {self.reason}"] if self.reason else lines
        )

    def __repr__(self) -> str:
        return self.summary()

    def write(self, group: h5py.Group) -> None:
        """Fill an empty group."""
        group.attrs.update({name: getattr(self, name) for name in _attribute_names(type(self))})
        group.attrs.update(trustworthy=self.trustworthy, notes="\n".join(self.notes))
        write_table(group, "table", self.table)
        group.create_dataset("galaxy", data=self.galaxy.astype(np.uint8), compression="gzip")
        if self.disc is not None:
            model = group.create_group("model")
            model["values"] = self.values
            for name, value in vars(self.disc).items():
                if name in _DISC_PARTS:
                    model.create_group(name).update(vars(value))
                else:
                    model[name] = value

    @classmethod
    def read(cls, group: h5py.Group) -> Self:
        """Undo `write`."""
        stored = {name: np.asarray(group.attrs[name]).item() for name in _attribute_names(cls)}
        if "model" in group:
            model = group["model"]
            parts: dict[str, Any] = {
                name: read_part(kind, model[name]) for name, kind in _DISC_PARTS.items()
            }
            stored |= {"disc": read_part(Disc, model, **parts), "values": model["values"][()]}
        return cls(
            **stored,
            notes=tuple(group.attrs["notes"].splitlines()),
            table=read_table(group, "table"),
            galaxy=group["galaxy"][()].astype(bool),
        )

    def _view(self, x: ArrayLike | None, y: ArrayLike | None, smeared: bool) -> Floats:
        if x is None or y is None:
            y, x = np.indices(self.galaxy.shape)
        x, y = np.broadcast_arrays(np.asarray(x, np.float64), np.asarray(y, np.float64))
        view, known = np.full((3, *x.shape), np.nan), np.isfinite(x + y)
        if self.disc is not None:
            view[:, known] = self.disc.view(self.values, x[known], y[known], smeared=smeared)
        return view


class DiscResult(Result[OptionsT]):
    """A result with maps of the sky and a ring fit."""

    @property
    def rings(self) -> RingFit:
        """The tilted rings, with the radial profiles in `table`; blank if none were fitted."""
        with self.stored.open() as file:
            return RingFit.read(file["rings"])

    def map_paths(self) -> dict[str, str]:
        with self.stored.open() as file:
            paths = {
                name: path for name, path in super().map_paths().items() if file[path].ndim > 1
            }
        models = "rings/model/", "rings/thick_disc/"
        return {name: path for name, path in paths.items() if not path.startswith(models)}

    def derived_tables(self) -> dict[str, Callable[[], Table]]:
        rings = self.rings
        units = {name + end: unit for name, unit in GEOMETRY.items() for end in ("", "_err")}
        row = {name: [getattr(rings, name)] for name in (*units, "trustworthy", "reason")}
        return {"geometry": lambda: Table(row, units=units)}


def _attribute_names(kind: type[RingFit]) -> list[str]:
    return [item.name for item in fields(kind) if item.type in ("float", "bool", "str")]


def read_part(kind: type[Part], group: h5py.Group, **given: Any) -> Part:
    stored = {name: group[name][()] for name in kind.__annotations__ if name not in given}
    return kind(**stored, **given)
