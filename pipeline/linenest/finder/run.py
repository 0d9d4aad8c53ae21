"""Searching a list of quasars: chunks of it, handed to the runner's workers."""

import math
from typing import Any

import h5py
import numpy as np

from linenest.absorbers.survey import rows_per_task, run_catalogue
from linenest.driver import Request, drive
from linenest.finder.options import SearchOptions
from linenest.finder.result.results import SearchResult
from linenest.finder.result.store import write_search
from linenest.finder.survey.inputs import open_quasars
from linenest.finder.survey.job import SearchJob
from linenest.io.hdf5 import printable
from linenest.paths import PathLike
from linenest.runner import (
    Journal,
)

_ROWS_PER_TASK = 8


def search(
    catalogue: Any,
    output: PathLike | None = None,
    workers: int | None = None,
    *,
    redshifts: Any = None,
    overwrite: bool = False,
    quiet: bool = False,
    shard: Any = None,
    **options: Any,
) -> SearchResult | None:
    """Find and fit doublets in quasar spectra as observed: C IV, Mg II and Si IV, or any `ion`.

    Under an MPI launcher every rank must call this; all but the root get None.

    Parameters
    ----------
    catalogue
        A folder of spectra, or a file or an astropy table with the columns `spectrum` and `z_qso`,
        and optionally `id`, `target` and `fwhm_kms`.
    output
        The HDF5 file to write. With one, an interrupted run resumes when it is repeated.
    workers
        Processes that search (default: the cores this process may use).
    redshifts
        A file or a table with `TARGETID` and `Z`, for spectra that have no `z_qso`.
    shard
        `"I/N"` or `(I, N)`: do only that part and return None. `linenest.merge` joins the parts.
    options
        The fields of `SearchOptions`, which are the flags of `linenest search`.
    """
    inputs = {"catalogue": catalogue, "redshifts": redshifts}
    running = {"workers": workers, "overwrite": overwrite, "quiet": quiet, "shard": shard}
    return Request.of("search", inputs, output, options, running).run()


def run_search(request: Request[SearchOptions]) -> SearchResult | None:
    """Do the work of `search`, on the root."""
    options, sources = request.options, (request.inputs["catalogue"], request.inputs["redshifts"])
    with (
        drive(
            request, SearchResult, picture=".completeness.png" * bool(options.completeness)
        ) as run,
        open_quasars(*sources, options, run.output.scratch) as (catalogue, other_files),
    ):

        def write(file: h5py.File, journal: Journal) -> None:
            write_search(file, journal, options)
            file["other_files"] = np.array([printable(name).encode() for name in other_files], "S")

        size = rows_per_task(catalogue, math.ceil(_ROWS_PER_TASK / (1 + options.completeness)))
        job = SearchJob(catalogue, size, options, run.running.quiet)
        return run_catalogue(run, catalogue, job, size, "spectra", write)
