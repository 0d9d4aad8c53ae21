"""Classing a stored decomposition again."""

import json
import shutil
from dataclasses import replace
from pathlib import Path
from typing import Any

import h5py

from linenest.cube.kinematics.classes import DERIVED_PATHS
from linenest.cube.kinematics.classify import (
    check_options,
    find_kinematics,
    given_field,
    write_derived,
)
from linenest.cube.options import ClassifyOptions, ClassOptions, ReclassifyOptions
from linenest.cube.result.results import CubeResult
from linenest.driver import Request, drive
from linenest.errors import InputError, naming
from linenest.io.cube import Cube
from linenest.notices import print_notes
from linenest.options.parsing import parse_options
from linenest.paths import PathLike, file_of
from linenest.runner.folders import has_saved_work, resolve


def classify(
    result: PathLike | CubeResult,
    output: PathLike | None = None,
    *,
    cube: Any = None,
    workers: int | None = None,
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
    cube
        The cube that was fitted, if it has moved. Without it no thick disc can be fitted.
    options
        The fields of `ReclassifyOptions`, which are the flags of `linenest classify`. Those not
        given stay as they were. With `reset=True` all but the distance take their defaults.
    """
    running = {"workers": workers, "overwrite": overwrite, "quiet": quiet}
    return Request.of("classify", {"result": result, "cube": cube}, output, options, running).run()


def run_classify(request: Request[ReclassifyOptions]) -> CubeResult:
    """Do the work of `classify`, on the root."""
    source, quiet = request.inputs["result"], request.running.quiet
    old = source if isinstance(source, CubeResult) else CubeResult.at(source)
    if "distance" not in request.options.model_fields_set:  # a fact, which outlasts a reset
        request = request.with_options(distance=old.options.distance)
    if not request.options.reset:
        request = replace(request, options=_with_earlier(request.options, old, quiet=quiet))
    in_place = source is not old and resolve(request.path or source) == resolve(source)
    if in_place:
        if not request.running.overwrite:
            _refuse_unfinished_run(resolve(source))
        running = replace(request.running, overwrite=True)
        request = replace(
            request, inputs={**request.inputs, "result": old}, path=source, running=running
        )
    else:
        old.protect_inputs(*filter(None, [request.path]))
    options, shape = request.options, old.n_gauss.shape
    with drive(request, CubeResult, files=map(file_of, old.input_files())) as run:
        with naming(str(old.stored.path or old.name)):
            check_options(options, old.header, shape)
        given = given_field(options, old.header, shape, quiet=quiet)

        named = request.inputs["cube"]
        cube = None if named is None else old.input_cube(named)

        def find_cube() -> Cube | None:
            try:
                return cube or old.input_cube()
            except InputError:
                return None

        def write(file: h5py.File) -> None:
            with old.stored.open() as before:
                _copy_decomposition(before, file)
            changed = options.model_dump(include=set(ClassOptions.model_fields))
            file.attrs["options"] = old.options.model_copy(update=changed).model_dump_json()
            kinematics = find_kinematics(file, options, given, find_cube, quiet=quiet)
            write_derived(file, kinematics, options, given)
            if in_place:
                shutil.copymode(resolve(source), file.filename)

        result = run.store(old.name, old.stored.attributes["input_checksum"], write)
        result.source = old.source if named is None else named
        return result


def _refuse_unfinished_run(path: Path) -> None:
    """Replacing a result would discard the work of a run that is to replace it."""
    if has_saved_work(path):
        raise InputError(
            f"{path}: a run that is to replace it is unfinished. Finish that, choose another name "
            "with -o, or add --overwrite to discard its work."
        )


def _with_earlier(given: ReclassifyOptions, old: CubeResult, *, quiet: bool) -> ReclassifyOptions:
    """Return the options with the result's own in place of those that were not given."""
    with old.stored.open() as file:
        sampling = json.loads(file["rings"].attrs["sampling"])
    earlier = {name: getattr(old.options, name) for name in ClassifyOptions.model_fields} | sampling
    kept = {
        name: value
        for name, value in earlier.items()
        if name not in given.model_fields_set and value != getattr(given, name)
    }
    flags = ", ".join(f"--{name.replace('_', '-')}" for name in kept)
    try:
        options = parse_options(ReclassifyOptions, dict(given) | kept)
    except InputError as error:
        raise InputError(f"{error} The earlier {flags} is kept; --reset drops it.") from None
    print_notes([f"The earlier {flags} is kept; --reset drops it."] if kept else [], quiet=quiet)
    return options


def _copy_decomposition(source: h5py.File, target: h5py.File) -> None:
    """Copy all that classes do not change. HDF5 would not reuse the space of what is deleted."""
    target.attrs.update(source.attrs)
    for name, item in source.items():
        paths = [f"{name}/{child}" for child in item] if name in ("maps", "components") else [name]
        for path in paths:
            if path.partition(".")[0] not in DERIVED_PATHS:
                source.copy(path, target, path)
