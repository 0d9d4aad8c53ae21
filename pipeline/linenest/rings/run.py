"""The ring fit of a velocity field in a file, and its result."""

from __future__ import annotations

import functools
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import h5py
import numpy as np

from linenest.arrays import Floats
from linenest.driver import Request, drive
from linenest.errors import InputError
from linenest.io.field import VelocityField, read_field, read_intensity
from linenest.io.fits.sky import wcs_of
from linenest.io.hdf5 import write_array
from linenest.notices import print_notes
from linenest.paths import PathLike
from linenest.results.base import Sky
from linenest.results.file import ResultFile
from linenest.rings.field import Field
from linenest.rings.fit import fit_field, load_kernels, why_hopeless
from linenest.rings.options import FieldOptions
from linenest.rings.results import DiscResult, RingFit

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class RingResult(RingFit, DiscResult[FieldOptions]):
    """A ring fit with the field that it was made to."""

    kind, exports = "rings", ("maps", "tables", "barolo")

    stored: ResultFile
    name: str
    options: FieldOptions
    velocity_kms: Floats
    sky_cards: str
    convention: str

    @classmethod
    def read(cls, stored: ResultFile) -> RingResult:
        with stored.open() as file:
            return cls(
                **vars(RingFit.read(file["rings"])),
                stored=stored,
                name=file.attrs["input_name"],
                options=FieldOptions.model_validate_json(file.attrs["options"]),
                velocity_kms=file["maps/velocity"][()],
                sky_cards=file["sky_wcs"].asstr()[()] if "sky_wcs" in file else "",
                convention=file["maps/velocity"].attrs["convention"],
            )

    def summary(self) -> str:
        convention = self.convention and f" ({self.convention} velocities)"
        return f"{self.name}{convention}: {super().summary()}"

    def sky(self) -> Sky:
        return Sky(self.sky_cards, self.beam, self.convention)

    def _figure(self) -> Figure:
        from linenest.rings.plots import plot_rings

        return plot_rings(self, self.velocity_kms, wcs_of(self.sky_cards), self.name)


def fit_rings(
    source: Any,
    output: PathLike | None = None,
    errors: Any = None,
    *,
    workers: int | None = None,
    overwrite: bool = False,
    quiet: bool = False,
    **options: Any,
) -> RingResult | None:
    """Fit tilted rings to a velocity field. Check the result's `trustworthy` and `reason`.

    Under an MPI launcher every rank must call this; all but the root get None.

    Parameters
    ----------
    source, errors
        The field and its 1-sigma errors, each a FITS file or an HDU.
    output
        The HDF5 file to write.
    options
        The fields of `FieldOptions`, which are the flags of `linenest rings`. `fix` and `prior` may
        be dictionaries: `fix={"inc": 66}`, `prior={"pa": (120, 5), "vsys": "125:140"}`.
    """
    inputs = {"field": source, "errors": errors}
    running = {"workers": workers, "overwrite": overwrite, "quiet": quiet}
    return Request.of("rings", inputs, output, options, running).run()


def run_rings(request: Request[FieldOptions]) -> RingResult:
    """Do the work of `fit_rings`."""
    options, running = request.options, request.running
    with drive(request, RingResult) as run:
        given = read_field(run.inputs["field"], run.inputs["errors"], beam=options.beam)
        intensity = read_intensity(options.intensity, given) if options.intensity else None
        field = Field(
            given.velocity_kms, given.error_kms, given.wcs, given.beam, intensity=intensity
        )
        _refuse(given, why_hopeless(field, field.usable))
        load_kernels(options, quiet=running.quiet)
        fit = fit_field(field, options, options)
        _refuse(given, fit.reason if fit.disc is None else "")
        fit = replace(fit, notes=given.notes + fit.notes).in_rest_frame(given.convention)
        print_notes(fit.notes, quiet=running.quiet)
        write = functools.partial(_write, fit, given)
        return run.store(Path(given.name).name, given.checksum, write, is_small=True)


def _write(fit: RingFit, given: VelocityField, file: h5py.File) -> None:
    fit.write(file.create_group("rings"))
    velocity = write_array(file, "maps/velocity", given.velocity_kms, "km/s")
    velocity.attrs["convention"] = given.convention or ""
    write_array(file, "maps/model", fit.model_field().astype(np.float32), "km/s")
    if given.sky_header is not None:
        write_array(file, "sky_wcs", given.sky_header.tostring())


def _refuse(given: VelocityField, reason: str) -> None:
    if reason:
        raise InputError(f"{given.name}: {reason} Give the velocity field of a resolved galaxy.")
