"""Fitting one absorber."""

import os
from pathlib import Path
from typing import Any

from linenest.absorbers.options import AbsorberOptions
from linenest.absorbers.records import Gathered
from linenest.absorbers.results import AbsorberResult
from linenest.absorbers.solve import Target, solve
from linenest.absorbers.store import Provenance, join
from linenest.atomic.lines import LineList
from linenest.errors import InputError
from linenest.io.hdf5 import PathLike
from linenest.io.spectrum import read_spectrum
from linenest.options.parsing import parse_options
from linenest.runner import claim_output, on_root

_SAMPLES = 1000


def fit_absorber(
    source: Any,
    ion: str,
    z: float,
    output: PathLike | None = None,
    *,
    overwrite: bool = False,
    quiet: bool = False,
    **options: Any,
) -> AbsorberResult | None:
    """Fit Voigt components to one ion of one system, their number included.

    Under an MPI launcher every rank must call this; all but the root get None.

    Parameters
    ----------
    source
        A normalised spectrum in vacuum Angstrom: a text file, a table, a specutils spectrum or
        arrays (wavelength, flux, error).
    ion
        Such as `CIV`, `C IV` or `civ`. `CIV 1548` also picks the line whose width is quoted.
    output
        An HDF5 file to write.
    options
        The fields of `AbsorberOptions`, which are the flags of `linenest absorber`. The
        resolution is required: `fwhm` in km/s, `resolving_power` or `fwhm_range`.
    """
    parsed = parse_options(AbsorberOptions, options)
    return on_root(
        lambda: run_absorber(source, ion, z, output, parsed, overwrite=overwrite, quiet=quiet)
    )


def run_absorber(
    source: Any,
    ion: str,
    z: float,
    path: PathLike | None,
    options: AbsorberOptions,
    *,
    overwrite: bool,
    quiet: bool,
) -> AbsorberResult:
    """Do the work of `fit_absorber`, on the root."""
    if not isinstance(ion, str):
        raise InputError(f"ion={ion!r} is not valid. Give the name of one ion, such as 'CIV'.")
    options = options.model_copy(update={"samples": options.samples or _SAMPLES})
    file = os.path.expanduser(source) if isinstance(source, str | os.PathLike) else None  # noqa: PTH111
    inputs = (file, options.line_list)
    with claim_output(path, inputs=inputs, overwrite=overwrite) as output:
        line_list = LineList.load(options.line_list)
        spectrum = read_spectrum(source, options.columns)
        name = Path(spectrum.name).name
        target = Target(0, "0", name, ion, _as_redshift(z))
        gathered = Gathered()
        gathered.add(solve(spectrum, target, line_list, options, quiet=quiet))
        provenance = Provenance("absorber", options, name, spectrum.checksum(), inputs)
        result = AbsorberResult(join(gathered.arrays()), provenance)
        if output.path is not None:
            with output.writing() as partial:
                result.write(partial)
        return result


def _as_redshift(z: Any) -> float:
    try:
        return float(z)
    except (TypeError, ValueError):
        raise InputError(f"z={z!r} is not valid. Give the absorber's redshift.") from None
