"""Fitting a catalogue of absorbers: chunks of rows, handed to the runner's workers."""

import hashlib
import math
import os
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from linenest.absorbers.job import SurveyJob
from linenest.absorbers.options import AbsorberOptions
from linenest.absorbers.result.results import AbsorberResult
from linenest.absorbers.result.store import Provenance, write_chunks
from linenest.atomic.lines import LineList
from linenest.errors import InputError
from linenest.io.catalogue import Catalogue, open_catalogue
from linenest.options.parsing import parse_options
from linenest.options.paths import files_among
from linenest.options.running import RunOptions, ShardOptions
from linenest.paths import PathLike, file_of, size_and_time
from linenest.runner import Command, TaskArrays, claim_run, on_root, run_tasks
from linenest.runner.failures import describe_failed_rows
from linenest.runner.stored import store

_SAMPLES = 100
_ROWS_PER_TASK, _MIN_TASKS = 64, 64


def fit_survey(
    catalogue: Any,
    output: PathLike | None = None,
    workers: int | None = None,
    *,
    overwrite: bool = False,
    quiet: bool = False,
    shard: Any = None,
    **options: Any,
) -> AbsorberResult | None:
    """Fit every row of a catalogue. A row that cannot be fitted is `failed`, and the rest go on.

    Under an MPI launcher every rank must call this; all but the root get None.

    Parameters
    ----------
    catalogue
        A file or an astropy table with the columns `spectrum`, `ion` and `z`, and optionally
        `id`, `vmin_kms`, `vmax_kms`, `fwhm_kms` and `z_qso`, which override the options.
    output
        The HDF5 file to write. With one, an interrupted run resumes when it is repeated.
    workers
        Processes that fit (default: the cores this process may use).
    shard
        `"I/N"` or `(I, N)`: do only that part and return None. `linenest.merge` joins the parts.
    options
        The fields of `AbsorberOptions`, which are the flags of `linenest survey`.
    """
    parsed = parse_options(AbsorberOptions, options)
    running = ShardOptions(workers=workers, overwrite=overwrite, quiet=quiet, shard=shard)
    return on_root(lambda: run_survey(catalogue, output, parsed, running))


def run_survey(
    source: Any, path: PathLike | None, options: AbsorberOptions, running: RunOptions
) -> AbsorberResult | None:
    """Do the work of `fit_survey`, on the root."""
    options = options.model_copy(update={"samples": options.samples or _SAMPLES})
    inputs = (file_of(source), *options.files)
    arguments = files_among(catalogue=source)
    with (
        claim_run(path, Command("survey", arguments, options), running, inputs=inputs) as output,
        open_catalogue(source, output.scratch) as catalogue,
    ):
        line_list = LineList.load(options.line_list)
        fingerprint = options.model_dump(mode="json") | {
            "catalogue": catalogue.checksum,
            "spectra": stamp_spectra(catalogue, output.path),
            "files": {str(name): size_and_time(name) for name in options.files if name},
            "line_data": hashlib.sha256(repr(line_list).encode()).hexdigest(),
        }
        size, sizes = chunk_rows(catalogue.n_rows, _ROWS_PER_TASK)
        journal = run_tasks(
            SurveyJob(catalogue, size, line_list, options, running.quiet),
            sizes,
            output=output,
            fingerprint=fingerprint,
            workers=running.workers,
            quiet=running.quiet,
            unit="systems",
            failures=_failed_rows,
        )
        if output.shard:
            return None
        name = Path(catalogue.name).name
        provenance = Provenance("survey", options, name, catalogue.checksum, inputs, arguments)

        def write(target: Path | IO[bytes]) -> None:
            with provenance.create(target) as result_file:
                write_chunks(result_file, journal)

        return AbsorberResult(store(output, write), provenance)


def chunk_rows(n_rows: int, most_per_task: int) -> tuple[int, list[int]]:
    """Return the rows in a full task, and those in each."""
    size = min(math.ceil(n_rows / _MIN_TASKS), most_per_task)
    return size, [min(size, n_rows - first) for first in range(0, n_rows, size)]


def _failed_rows(index: int, arrays: TaskArrays) -> list[str]:
    return describe_failed_rows(arrays["absorbers"], "system")


def stamp_spectra(catalogue: Catalogue, output: Path | None) -> str:
    """Return a digest of the spectra's sizes and times, so that a resumed run sees a change."""
    digest, replaced = hashlib.sha256(), output.stat() if output and output.exists() else None
    for path in catalogue.spectrum_paths():
        status = None
        with suppress(OSError, ValueError):  # its rows will say what is wrong with it
            status = path.stat()
        if status and replaced and os.path.samestat(status, replaced):
            raise InputError(f"{output} is an input of this run. Choose another output with -o.")
        digest.update(repr(status and (status.st_size, status.st_mtime_ns)).encode())
    return digest.hexdigest()
