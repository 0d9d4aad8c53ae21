"""Searching a list of quasars: chunks of it, handed to the runner's workers."""

import math
from pathlib import Path
from typing import IO, Any

import numpy as np

from linenest.absorbers.survey import chunk_rows, stamp_spectra
from linenest.finder.options import SearchOptions
from linenest.finder.result.results import SearchResult
from linenest.finder.result.store import write_search
from linenest.finder.survey.inputs import open_quasars
from linenest.finder.survey.job import SearchJob
from linenest.io.hdf5 import create_result, printable
from linenest.options.parsing import parse_options
from linenest.options.paths import files_among
from linenest.options.running import RunOptions, ShardOptions
from linenest.paths import PathLike, file_of, picture_beside, size_and_time
from linenest.runner import Command, TaskArrays, claim_output, claim_run, on_root, run_tasks
from linenest.runner.failures import describe_failed_rows
from linenest.runner.stored import store

PICTURE_SUFFIX = ".completeness.png"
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
    """Find and fit the C IV, Mg II and Si IV doublets in quasar spectra as observed.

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
    parsed = parse_options(SearchOptions, options)
    running = ShardOptions(workers=workers, overwrite=overwrite, quiet=quiet, shard=shard)
    return on_root(lambda: run_search(catalogue, redshifts, output, parsed, running))


def run_search(
    source: Any, redshifts: Any, path: PathLike | None, options: SearchOptions, running: RunOptions
) -> SearchResult | None:
    """Do the work of `search`, on the root."""
    inputs = (file_of(source), file_of(redshifts), options.lsf)
    arguments = files_among(catalogue=source, redshifts=redshifts)
    has_picture = options.completeness and not getattr(running, "shard", None)
    picture_path = picture_beside(path, PICTURE_SUFFIX) if path and has_picture else None
    with (
        claim_run(path, Command("search", arguments, options), running, inputs=inputs) as output,
        claim_output(picture_path, inputs=inputs, overwrite=running.overwrite) as picture,
        open_quasars(source, redshifts, options.columns, output.scratch) as (
            catalogue,
            other_files,
        ),
    ):
        stamps = {
            "catalogue": catalogue.checksum,
            "spectra": stamp_spectra(catalogue, output.path),
            "lsf": options.lsf and size_and_time(options.lsf),
        }
        size, sizes = chunk_rows(
            catalogue.n_rows, math.ceil(_ROWS_PER_TASK / (1 + options.completeness))
        )
        journal = run_tasks(
            SearchJob(catalogue, size, options, running.quiet),
            sizes,
            output=output,
            fingerprint=options.model_dump(mode="json") | stamps,
            workers=running.workers,
            quiet=running.quiet,
            failures=_failed_rows,
        )
        if output.shard:
            return None

        def write(target: Path | IO[bytes]) -> None:
            name = Path(catalogue.name).name
            with create_result(
                target, "search", options, name, catalogue.checksum, arguments
            ) as file:
                write_search(file, journal, options)
                file["other_files"] = np.array(
                    [printable(own).encode() for own in other_files], "S"
                )

        result = SearchResult.read(store(output, write))
        if picture.path:
            with picture.writing() as partial:
                result.plot(partial)
        return result


def _failed_rows(index: int, arrays: TaskArrays) -> list[str]:
    return describe_failed_rows(arrays["sightlines"], "id")
