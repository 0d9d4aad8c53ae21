"""Fitting one absorber."""

import hashlib
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from linenest.absorbers.infer.solve import Target, solve
from linenest.absorbers.options import AbsorberOptions
from linenest.absorbers.prepare.arms import read_with
from linenest.absorbers.records import Gathered
from linenest.absorbers.result.results import AbsorberResult
from linenest.absorbers.result.store import Provenance, join
from linenest.atomic.lines import LineList
from linenest.errors import InputError
from linenest.options.parsing import parse_options
from linenest.options.paths import absolute
from linenest.options.running import RunOptions
from linenest.paths import PathLike
from linenest.runner import claim_output, on_root

_SAMPLES = 1000


def fit_absorber(
    source: Any,
    ion: str | Sequence[str],
    z: float,
    output: PathLike | None = None,
    *,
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
        the line whose width is quoted.
    output
        An HDF5 file to write.
    options
        The fields of `AbsorberOptions`, which are the flags of `linenest absorber`. Unless the
        file states its resolution, give `fwhm` in km/s, `resolving_power`, `lsf` or `fwhm_range`.
    """
    parsed = parse_options(AbsorberOptions, options)
    running = RunOptions(overwrite=overwrite, quiet=quiet)
    return on_root(lambda: run_absorber(source, ion, z, output, parsed, running))


def run_absorber(
    source: Any,
    ion: str | Sequence[str],
    z: float,
    path: PathLike | None,
    options: AbsorberOptions,
    running: RunOptions,
) -> AbsorberResult:
    """Do the work of `fit_absorber`, on the root."""
    ions: list[Any] = [ion] if isinstance(ion, str) or not hasattr(ion, "__iter__") else list(ion)
    if not ions or not all(isinstance(name, str) for name in ions):
        raise InputError(f"ion={ion!r} is not valid. Give one ion, such as 'CIV', or a list.")
    options = options.model_copy(update={"samples": options.samples or _SAMPLES})
    sources = source if isinstance(source, list | tuple) and len(source) < 100 else [source]
    files = [absolute(own) for own in sources if isinstance(own, str | os.PathLike)]
    inputs = (*files, *options.files)
    with claim_output(path, inputs=inputs, overwrite=running.overwrite) as output:
        line_list, arms = LineList.load(options.line_list), read_with(options, source)
        name = ", ".join(dict.fromkeys(Path(arm.name).name for arm in arms))
        target = Target(0, "0", name, ",".join(ions), _as_redshift(z))
        gathered = Gathered()
        gathered.add(solve(arms, target, line_list, options, quiet=running.quiet))
        checksum, *others = (arm.checksum() for arm in arms)
        if others:
            checksum = hashlib.sha256("".join([checksum, *others]).encode()).hexdigest()
        arguments = ({"spectrum": files} if files else {}) | {"ion": ions, "z": target.z}
        provenance = Provenance("absorber", options, name, checksum, inputs, arguments)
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
