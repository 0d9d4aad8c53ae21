"""Fitting a catalogue of absorbers: chunks of rows, handed to the runner's workers."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import h5py

from linenest.absorbers.job import SurveyJob
from linenest.absorbers.options import NO_RESOLUTION, AbsorberOptions
from linenest.absorbers.phases.grouping import listed_ions, requested
from linenest.absorbers.result.results import SurveyResult
from linenest.absorbers.result.store import write_chunks
from linenest.absorbers.rooms import share_out
from linenest.atomic.lines import LineList
from linenest.driver import Request, Run, drive
from linenest.errors import InputError
from linenest.io.catalogue import OPTIONAL, REQUIRED, Catalogue, open_catalogue
from linenest.notices import print_notes
from linenest.paths import PathLike, file_of
from linenest.results.base import load
from linenest.runner import Job, Journal, TaskArrays
from linenest.runner.failures import describe_failed_rows

_SAMPLES = 100
ResultT = TypeVar("ResultT", bound=SurveyResult)

_MOST_ROWS, _MIN_TASKS = 64, 64


def fit_survey(
    catalogue: Any,
    output: PathLike | None = None,
    workers: int | None = None,
    *,
    ion: str | Sequence[str] | None = None,
    overwrite: bool = False,
    quiet: bool = False,
    shard: Any = None,
    **options: Any,
) -> SurveyResult | None:
    """Fit every row of a catalogue. A row that cannot be fitted is `failed`, and the rest go on.

    Under an MPI launcher every rank must call this; all but the root get None.

    Parameters
    ----------
    catalogue
        A file or an astropy table with the columns `spectrum`, `ion` and `z`, and optionally
        `id`, `vmin_kms`, `vmax_kms`, `fwhm_kms` and `z_qso`, which override the options. Or the
        file of a search's result, whose systems are then fitted.
    output
        The HDF5 file to write. With one, an interrupted run resumes when it is repeated.
    workers
        Processes that fit (default: the cores this process may use).
    ion
        The ions to fit in every row, in place of its own, such as `all`.
    shard
        `"I/N"` or `(I, N)`: do only that part and return None. `linenest.merge` joins the parts.
    options
        The fields of `AbsorberOptions`, which are the flags of `linenest survey`.
    """
    running = {"workers": workers, "overwrite": overwrite, "quiet": quiet, "shard": shard}
    return Request.of(
        "survey", {"catalogue": catalogue, "ion": ion}, output, options, running
    ).run()


def run_survey(request: Request[AbsorberOptions]) -> SurveyResult | None:
    """Do the work of `fit_survey`, on the root."""
    if request.options.model_only:
        raise InputError("--model-only needs --model, which only `linenest absorber` takes.")
    request = request.with_options(samples=request.options.samples or _SAMPLES)
    ions = listed_ions(request.inputs.get("ion"))
    request = replace(request, inputs={**request.inputs, "ion": ions or None})
    is_given = any(getattr(request.options, name) for name in NO_RESOLUTION)
    line_list = LineList.load(request.options.line_list, request.options.f_values)
    if ions or request.options.phase:  # a slip in these would fail every row
        requested(",".join(ions), line_list, request.options)
    needed = [name for name in REQUIRED if name != "ion" or not (ions or request.options.phase)]
    optional = OPTIONAL if ions or "ion" in needed else (*OPTIONAL, "ion")
    with (
        drive(request, SurveyResult) as run,
        open_catalogue(
            _as_catalogue(run.inputs["catalogue"], bool(ions), is_given),
            run.output.scratch,
            required=needed,
            optional=optional,
            has_resolution=is_given,
        ) as catalogue,
    ):
        # Storing a task costs half as much as a small fit, so a short catalogue has fewer tasks.
        size = rows_per_task(catalogue, _MOST_ROWS)
        size = max(size, min(math.isqrt(catalogue.n_rows) // 2, _MOST_ROWS))
        rooms_kms = {} if run.options.window else share_out(catalogue)
        job = SurveyJob(
            catalogue, size, line_list, run.options, run.running.quiet, rooms_kms, ",".join(ions)
        )
        return run_catalogue(run, catalogue, job, size, "systems", write_chunks)


def _as_catalogue(source: Any, has_ions: bool, has_resolution: bool) -> Any:
    """Return the systems of a search's result as a table, and any other source as it is."""
    if not (path := file_of(source)) or not h5py.is_hdf5(path):
        return source
    if not hasattr(result := load(path), "catalogue"):
        return source
    table = result.catalogue(by_group=has_ions)
    if not len(table):
        raise InputError(f"{path}: the search found no system, so there is none to fit.")
    return table[[name for name in table.colnames if name != "fwhm_kms" or not has_resolution]]


def rows_per_task(catalogue: Catalogue, most: int) -> int:
    """Return the rows in a full task: fewer than `most` if that leaves too few tasks."""
    return min(math.ceil(catalogue.n_rows / _MIN_TASKS), most)


def run_catalogue(
    run: Run[Any, ResultT],
    catalogue: Catalogue,
    job: Job,
    size: int,
    unit: str,
    write: Callable[[h5py.File, Journal], None],
) -> ResultT | None:
    """Run a job on `size` rows at a time and, unless this is a shard, `write` its result."""
    print_notes(catalogue.notes, quiet=run.running.quiet)
    spectra = run.also_reads(catalogue.spectrum_paths())
    sizes = [min(size, catalogue.n_rows - first) for first in range(0, catalogue.n_rows, size)]
    ions = {"ion": run.inputs["ion"]} if run.inputs.get("ion") else {}
    stage = run.stage("fit", sizes, {"catalogue": catalogue.checksum, "spectra": spectra, **ions})
    failures = functools.partial(_failed_rows, *run.result_class.items_table)
    journal = stage.run(job, run.running, unit=unit, failures=failures)
    if run.is_shard:
        return None
    return run.store(Path(catalogue.name).name, catalogue.checksum, lambda to: write(to, journal))


def _failed_rows(table: str, key: str, index: int, arrays: TaskArrays) -> list[str]:
    return describe_failed_rows(arrays[table], key)
