"""Fitting one absorber."""

import functools
import hashlib
import math
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from linenest.absorbers.infer.solve import Target
from linenest.absorbers.options import AbsorberOptions
from linenest.absorbers.phases.grouping import listed_ions
from linenest.absorbers.phases.solve import solve_phases
from linenest.absorbers.prepare.arms import read_with
from linenest.absorbers.records import Gathered
from linenest.absorbers.result.results import AbsorberResult
from linenest.absorbers.result.store import join, write_chunks
from linenest.atomic.lines import LineList
from linenest.driver import Request, drive
from linenest.errors import InputError
from linenest.io.spectra.fits_images import partner
from linenest.paths import PathLike

_SAMPLES = 1000


def fit_absorber(
    source: Any = None,
    ion: str | Sequence[str] | None = None,
    z: float | None = None,
    output: PathLike | None = None,
    *,
    model: Any = None,
    workers: int | None = None,
    overwrite: bool = False,
    quiet: bool = False,
    **options: Any,
) -> AbsorberResult | None:
    """Fit Voigt components to the ions of one system, their number included.

    Under an MPI launcher every rank must call this; all but the root get None.

    Parameters
    ----------
    source
        A spectrum as observed: a file, a table, a specutils spectrum or arrays (wavelength, flux,
        error). A list of them is fitted together, each with its own resolution.
    ion
        Such as `CIV`, `C IV` or `civ`, or a list of ions to fit together. `CIV 1548` also picks
        the line whose width is quoted. `all` is every ion with a usable line. It may be left out
        if `phase` names the ions, as in `phase=["HI SiIII", "HI OVI"]`.
    output
        An HDF5 file to write.
    model
        Components to start from, in place of `ion` and `z`: a table like a result's `model`, its
        file, or a file of VPFIT. It may name the spectra too.
    options
        The fields of `AbsorberOptions`, which are the flags of `linenest absorber`. Unless the
        file states its resolution, give `fwhm` in km/s, `resolving_power`, `lsf` or `fwhm_range`.
    """
    inputs = {"spectrum": source, "ion": ion, "z": z, "model": model}
    running = {"workers": workers, "overwrite": overwrite, "quiet": quiet}
    return Request.of("absorber", inputs, output, options, running).run()


def run_absorber(request: Request[AbsorberOptions]) -> AbsorberResult:
    """Do the work of `fit_absorber`, on the root."""
    source, ion, z, given = (request.inputs.get(name) for name in request.workflow.inputs)
    request = request.with_options(samples=request.options.samples or _SAMPLES)
    options, quiet = request.options, request.running.quiet
    ions = listed_ions(ion)
    source = [source] if isinstance(source, str | os.PathLike) else source
    has_spectra = source is not None and not (isinstance(source, list) and not source)
    if given is None:
        _require_target(has_spectra, ion, z, options)
    z, line_list = (
        z if z is None else _as_redshift(z),
        LineList.load(options.line_list, options.f_values),
    )
    if given is not None:
        from linenest.absorbers.table import solve as table

        model = table.model_for(given, ions, line_list, options)
        if model.is_morton and "f_values" not in options.model_fields_set:
            request = request.with_options(f_values="morton")
            options, line_list = request.options, LineList.load(options.line_list, "morton")
        source = source if has_spectra else table.named_spectra(model)
    inputs = {"spectrum": source, "ion": ions or None, "z": z, "model": given}
    request = replace(request, inputs=inputs)
    with drive(request, AbsorberResult, files=map(partner, request.files())) as run:
        as_vpfit = given is not None and any(each.has_continuum for each in model.ranges)
        arms = read_with(options, source, as_vpfit=as_vpfit)
        name = ", ".join(dict.fromkeys(Path(arm.name).name for arm in arms))
        target = Target(0, "0", name, ",".join(ions), math.nan if z is None else z)
        gathered = Gathered()
        if given is None:
            gathered.add(solve_phases(arms, target, line_list, options, quiet=quiet))
        else:
            for parts in table.fit_table(arms, model, target, line_list, options, quiet=quiet):
                gathered.add(parts)
        checksum, *others = (arm.checksum() for arm in arms)
        if others:
            checksum = hashlib.sha256("".join([checksum, *others]).encode()).hexdigest()
        arrays = gathered.arrays()
        write = functools.partial(write_chunks, chunks=[arrays])
        return run.store(name, checksum, write, is_small=True).in_memory(join(arrays))


def _require_target(has_spectra: bool, ion: Any, z: Any, options: AbsorberOptions) -> None:
    if options.model_only:
        raise InputError("--model-only needs --model. Give a table of components.")
    needed = {"the spectrum": has_spectra, "--ion": ion is not None or options.phase}
    for name, is_given in (needed | {"--z": z is not None}).items():
        if not is_given:
            raise InputError(f"{name} is missing. Give a spectrum with --ion and --z, or --model.")


def _as_redshift(z: Any) -> float:
    try:
        return float(z)
    except (TypeError, ValueError):
        raise InputError(f"z={z!r} is not valid. Give the absorber's redshift.") from None
