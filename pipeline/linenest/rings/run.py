"""The ring fit of a velocity field in a file, and its result."""

from __future__ import annotations

import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from linenest.arrays import Floats
from linenest.errors import InputError
from linenest.io.field import VelocityField, read_field, read_intensity
from linenest.io.fits.sky import wcs_of
from linenest.io.hdf5 import ResultFile, create_result, write_array
from linenest.notices import print_notes
from linenest.options.parsing import parse_options
from linenest.options.paths import files_among
from linenest.options.running import RunOptions
from linenest.paths import PathLike, file_of
from linenest.rings.field import Field
from linenest.rings.fit import fit_field, load_kernels, why_hopeless
from linenest.rings.options import FieldOptions
from linenest.rings.results import RingFit
from linenest.runner import Output, claim_output, on_root

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class RingResult(RingFit):
    """A ring fit with the field that it was made to."""

    name: str
    checksum: str
    arguments: dict[str, str]
    options: FieldOptions
    velocity_kms: Floats
    sky_cards: str
    """The sky WCS as a FITS header; empty if there is none."""
    convention: str

    def plot(self, path: PathLike | None = None) -> Figure:
        """Draw the field, the model, the residuals and the rings; save it to `path` if any."""
        from linenest.plotting.figures import finish
        from linenest.rings.plots import plot_rings

        return finish(plot_rings(self, self.velocity_kms, wcs_of(self.sky_cards), self.name), path)

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write an HDF5 file that `linenest.load` opens."""
        inputs = map(file_of, [*self.arguments.values(), self.options.intensity])
        with claim_output(path, inputs=inputs, overwrite=overwrite) as output:
            self._publish(output)

    def summary(self) -> str:
        convention = self.convention and f" ({self.convention} velocities)"
        return f"{self.name}{convention}: {super().summary()}"

    @classmethod
    def read(cls, stored: ResultFile) -> RingResult:
        with stored.open() as file:
            return cls(
                **vars(RingFit.read(file["rings"])),
                name=file.attrs["input_name"],
                checksum=file.attrs["input_checksum"],
                arguments=json.loads(file.attrs.get("arguments", "{}")),
                options=FieldOptions.model_validate_json(file.attrs["options"]),
                velocity_kms=file["maps/velocity"][()],
                sky_cards=file["sky_wcs"].asstr()[()] if "sky_wcs" in file else "",
                convention=file["maps/velocity"].attrs["convention"],
            )

    def _publish(self, output: Output) -> None:
        with (
            output.writing() as partial,
            create_result(
                partial, "rings", self.options, self.name, self.checksum, self.arguments
            ) as file,
        ):
            self.write(file.create_group("rings"))
            velocity = write_array(file, "maps/velocity", self.velocity_kms, "km/s")
            velocity.attrs["convention"] = self.convention
            write_array(file, "maps/model", self.model_field().astype(np.float32), "km/s")
            if self.sky_cards:
                write_array(file, "sky_wcs", self.sky_cards)


def fit_rings(
    source: Any,
    output: PathLike | None = None,
    errors: Any = None,
    *,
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
    parsed = parse_options(FieldOptions, options)
    running = RunOptions(overwrite=overwrite, quiet=quiet)
    return on_root(lambda: run_rings(source, output, errors, parsed, running))


def run_rings(
    source: Any, path: PathLike | None, errors: Any, options: FieldOptions, running: RunOptions
) -> RingResult:
    """Do the work of `fit_rings`."""
    inputs = file_of(source), file_of(errors), file_of(options.intensity)
    with claim_output(path, inputs=inputs, overwrite=running.overwrite) as output:
        given = read_field(source, errors, beam=options.beam)
        intensity = read_intensity(options.intensity, given) if options.intensity else None
        field = Field(
            given.velocity_kms, given.error_kms, given.wcs, given.beam, intensity=intensity
        )
        _refuse(given, why_hopeless(field, field.usable))
        load_kernels(options, quiet=running.quiet)
        fit = fit_field(field, options, options)
        _refuse(given, fit.reason if fit.disc is None else "")
        result = RingResult(
            **vars(replace(fit, notes=given.notes + fit.notes)),
            name=Path(given.name).name,
            checksum=given.checksum,
            arguments=files_among(field=source, errors=errors),
            options=options,
            velocity_kms=given.velocity_kms,
            sky_cards="" if given.sky_header is None else given.sky_header.tostring(),
            convention=given.convention or "",
        )
        print_notes(result.notes, quiet=running.quiet)
        if output.path is not None:
            result._publish(output)
    return result


def _refuse(given: VelocityField, reason: str) -> None:
    if reason:
        raise InputError(f"{given.name}: {reason} Give the velocity field of a resolved galaxy.")
