"""All that follows the decomposition: the ring step, the classes and their tables. No refit."""

import shutil
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import h5py
import numpy as np
from astropy.table import hstack

from linenest.cube.kinematics.classes import DERIVED_PATHS, write_classes
from linenest.cube.kinematics.iteration import Kinematics, follow_given, iterate
from linenest.cube.kinematics.quality import why_not_a_disc
from linenest.cube.kinematics.radial import blank_profiles, radial_profiles
from linenest.cube.kinematics.reference import GivenField, read_given_field
from linenest.cube.kinematics.source import find_source
from linenest.cube.options import ClassifyOptions, ClassOptions
from linenest.cube.result.flux_scale import flux_scale
from linenest.cube.result.header import CubeHeader
from linenest.cube.result.results import CubeResult
from linenest.errors import InputError, naming
from linenest.io.cube import CubeFacts
from linenest.io.hdf5 import ResultFile, new_file, printable, write_array
from linenest.io.result_index import input_files
from linenest.notices import print_notes
from linenest.options.fitting import FitOptions
from linenest.options.parsing import parse_options
from linenest.options.running import RunOptions
from linenest.paths import PathLike, file_of
from linenest.rings.fit import load_kernels
from linenest.rings.options import UNITS
from linenest.runner import claim_output, on_root
from linenest.runner.folders import has_saved_work, resolve
from linenest.runner.stored import store


def classify(
    result: PathLike | CubeResult,
    output: PathLike | None = None,
    *,
    overwrite: bool = False,
    quiet: bool = False,
    **options: Any,
) -> CubeResult | None:
    """Redo the rings, the classes and the totals of a cube's result, with no refit.

    Under an MPI launcher every rank must call this; all but the root get None.

    Parameters
    ----------
    result
        A result file, which is replaced unless there is an `output`; or a loaded result, whose
        file is left alone.
    options
        The fields of `ClassifyOptions`, which are the flags of `linenest classify`. Those not
        given take their defaults, except that a stored distance is kept.
    """
    parsed = parse_options(ClassifyOptions, options)
    running = RunOptions(overwrite=overwrite, quiet=quiet)
    return on_root(lambda: run_classify(result, output, parsed, running))


def run_classify(
    source: PathLike | CubeResult,
    path: PathLike | None,
    options: ClassifyOptions,
    running: RunOptions,
) -> CubeResult:
    """Do the work of `classify`, on the root."""
    old = source if isinstance(source, CubeResult) else _open_cube_result(source)
    in_place = not isinstance(source, CubeResult) and resolve(path or source) == resolve(source)
    if in_place and old.stored.path and not running.overwrite:
        _refuse_unfinished_run(old.stored.path)
    options = options.model_copy(update={"distance": options.distance or old.options.distance})
    class_options = options.model_dump(include=set(ClassOptions.model_fields))
    inputs = [file_of(options.reference), *input_files(old.stored)]
    with claim_output(
        old.stored.path if in_place else path,
        inputs=inputs,
        overwrite=in_place or running.overwrite,
    ) as output:
        with naming(str(old.stored.path or old.name)):
            check_options(options, old.header, old.n_gauss.shape)
        given = given_field(options, old.header, old.n_gauss.shape, quiet=running.quiet)
        print_notes(_dropped_settings(old.options, options), quiet=running.quiet)

        def write(target: Path | IO[bytes]) -> None:
            with old.stored.open() as before, new_file(target) as file:
                _copy_decomposition(before, file)
                file.attrs["options"] = old.options.model_copy(
                    update=class_options
                ).model_dump_json()
                kinematics = find_kinematics(file, options, given, quiet=running.quiet)
                write_derived(file, kinematics, options, given)
            if in_place and output.path and isinstance(target, Path):
                shutil.copymode(output.path, target)

        return replace(CubeResult.read(store(output, write)), source=old.source)


def check_options(options: ClassOptions, cube: CubeFacts, shape: tuple[int, ...]) -> None:
    """Refuse, before any work, what cannot apply to this cube."""
    flux_scale(cube, options.distance)
    ends = {"x0": (0, shape[1] - 1), "y0": (0, shape[0] - 1)}
    ends["vsys"] = cube.velocity_kms.min(), cube.velocity_kms.max()
    for name, value in options.stated().items():
        low, high = ends.get(name, (value, value))
        if abs(value - (low + high) / 2) > high - low:
            raise InputError(
                f"{name} = {value:g} is far outside the cube, which runs from {low:g} to {high:g} "
                f"{UNITS[name]}. Correct --fix or --prior."
            )


def given_field(
    options: ClassOptions, header: CubeHeader, shape: tuple[int, ...], *, quiet: bool
) -> GivenField | None:
    """Return the user's reference field, if the options name one."""
    if options.reference in ("auto", "none"):
        return None
    given = read_given_field(options.reference, header, shape)
    print_notes(given.notes, quiet=quiet)
    return given


def find_kinematics(
    file: h5py.File, options: ClassifyOptions, given: GivenField | None, *, quiet: bool
) -> Kinematics:
    """Do the ring step on the components in an open result. It writes nothing."""
    header, shape = CubeHeader.read(file), file["maps/n_gauss"].shape
    if options.reference == "none":
        return Kinematics.none(shape, "None was asked for (--reference none).")
    source = find_source(file, header, options.stated())
    if source is None:
        return Kinematics.none(shape, "No line was found.")

    if given is None and (reason := why_not_a_disc(source, header, options)):
        return Kinematics.none(shape, reason)
    load_kernels(options, quiet=quiet)
    if given is None:
        return iterate(file, header, source, options)
    return follow_given(file, header, source, given, options)


def write_derived(
    file: h5py.File,
    kinematics: Kinematics,
    options: ClassifyOptions,
    given: GivenField | None,
    *,
    failed: bool = False,
) -> None:
    """Write the classes, their maps, the totals and `/rings`."""
    rings, reference = kinematics.rings, kinematics.reference
    write_classes(file, reference, options)
    profiles = blank_profiles(file.attrs["data_unit"], len(rings.table))
    if rings.trustworthy and reference and kinematics.grid:
        profiles = radial_profiles(file, rings, kinematics.grid, reference, options)
    group = file.create_group("rings")
    replace(rings, table=hstack([rings.table, profiles])).write(group)
    write_array(group, "residuals", np.array(kinematics.changes_kms, float), "km/s")
    group.attrs.update(
        converged=rings.converged and kinematics.settled,
        settled=kinematics.settled,
        failed=failed,
        sampling=options.model_dump_json(include=set(FitOptions.model_fields)),
    )
    attributes = file["maps/reference"].attrs
    attributes["origin"] = "none" if reference is None else "given" if given else "rings"
    if reference is not None:
        centre = np.array(file["maps/n_gauss"].shape) // 2
        attributes["dispersion_kms"] = reference.dispersion_kms
        attributes["foreground_kms"] = [
            foreground.velocity_kms(centre) for foreground in reference.foregrounds
        ]
    if given is not None:
        attributes.update(name=printable(Path(given.name).name), checksum=given.checksum)


def _open_cube_result(path: PathLike) -> CubeResult:
    stored = ResultFile.at(path)
    if (kind := stored.attributes["kind"]) != "cube":
        raise InputError(f"{path} holds a result of kind '{kind}'. Give one from `linenest cube`.")
    return CubeResult.read(stored)


def _refuse_unfinished_run(path: Path) -> None:
    """Replacing a result would discard the work of a run that is to replace it."""
    if has_saved_work(resolve(path)):
        raise InputError(
            f"{path}: a run that is to replace it is unfinished. Finish that, choose another name "
            "with -o, or add --overwrite to discard its work."
        )


def _dropped_settings(old: ClassOptions, new: ClassOptions) -> list[str]:
    names = set(ClassOptions.model_fields)
    before, now = (each.model_dump(include=names, exclude_defaults=True) for each in (old, new))
    flags = [f"--{name.replace('_', '-')}" for name in before if name not in now]
    return (
        [f"The earlier {', '.join(flags)} was not given again, so it is dropped."] if flags else []
    )


def _copy_decomposition(source: h5py.File, target: h5py.File) -> None:
    """Copy all that classes do not change. HDF5 would not reuse the space of what is deleted."""
    target.attrs.update(source.attrs)
    for name, item in source.items():
        paths = [f"{name}/{child}" for child in item] if name in ("maps", "components") else [name]
        for path in paths:
            if path.partition(".")[0] not in DERIVED_PATHS:
                source.copy(path, target, path)
