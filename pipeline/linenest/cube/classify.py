"""Classing a stored decomposition again."""

import json
import shutil
from dataclasses import replace
from pathlib import Path
from typing import Any

import h5py

from linenest.cube.batch.classify import classify_cubes
from linenest.cube.batch.results import CubesResult
from linenest.cube.options import ClassifyOptions, ReclassifyOptions
from linenest.cube.result.results import CubeResult
from linenest.cube.store import write_classed_again
from linenest.driver import Request, drive
from linenest.errors import InputError
from linenest.notices import print_notes
from linenest.options.parsing import parse_options
from linenest.paths import PathLike, file_of
from linenest.results.file import ResultFile
from linenest.runner.folders import has_saved_work, resolve


def classify(
    result: PathLike | CubeResult | CubesResult,
    output: PathLike | None = None,
    *,
    cube: Any = None,
    workers: int | None = None,
    overwrite: bool = False,
    quiet: bool = False,
    **options: Any,
) -> CubeResult | CubesResult | None:
    """Redo the rings, the classes and the totals of a cube's result, with no refit.

    Under an MPI launcher every rank must call this; all but the root get None.

    Parameters
    ----------
    result
        A result file, which is replaced unless there is an `output`; or a loaded result, whose
        file is left alone. For the result of many cubes, each cube is classed again.
    cube
        The cube that was fitted, if it has moved. Without it no thick disc can be fitted.
    options
        The fields of `ReclassifyOptions`, which are the flags of `linenest classify`. Those not
        given stay as they were. With `reset=True` all but the distance take their defaults.
    """
    running = {"workers": workers, "overwrite": overwrite, "quiet": quiet}
    return Request.of("classify", {"result": result, "cube": cube}, output, options, running).run()


def run_classify(request: Request[ReclassifyOptions]) -> CubeResult | CubesResult:
    """Do the work of `classify`, on the root."""
    source, quiet = request.inputs["result"], request.running.quiet
    old = source if isinstance(source, CubeResult | CubesResult) else _open(source)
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
    if isinstance(old, CubesResult):
        return classify_cubes(request, old)
    with drive(request, CubeResult, files=map(file_of, old.input_files())) as run:
        named = request.inputs["cube"]

        def write(file: h5py.File) -> None:
            write_classed_again(file, old, request.options, named, quiet=quiet)
            if in_place:
                shutil.copymode(resolve(source), file.filename)

        result = run.store(old.name, old.stored.attributes["input_checksum"], write)
        result.source = old.source if named is None else named
        return result


def _open(path: PathLike) -> CubeResult | CubesResult:
    is_many = ResultFile.at(path).attributes["kind"] == CubesResult.kind
    return CubesResult.at(path) if is_many else CubeResult.at(path)


def _refuse_unfinished_run(path: Path) -> None:
    """Replacing a result would discard the work of a run that is to replace it."""
    if has_saved_work(path):
        raise InputError(
            f"{path}: a run that is to replace it is unfinished. Finish that, choose another name "
            "with -o, or add --overwrite to discard its work."
        )


def _with_earlier(
    given: ReclassifyOptions, old: CubeResult | CubesResult, *, quiet: bool
) -> ReclassifyOptions:
    """Return the options with the result's own in place of those that were not given."""
    with old.stored.open() as file:
        sampling = (
            json.loads(file["rings"].attrs["sampling"]) if old.kind == CubeResult.kind else {}
        )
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
