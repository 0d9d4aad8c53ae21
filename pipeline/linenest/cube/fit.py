"""Decomposing a whole cube: check, split, run, store and class."""

import functools
import os
from collections import defaultdict
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import h5py
import numpy as np

from linenest.cube.classify import check_options, find_kinematics, given_field, write_derived
from linenest.cube.cubelets import BLOCK_PIXELS, Box, blocks, plan_cubelets
from linenest.cube.failures import describe_failed_pixels
from linenest.cube.header import CubeHeader
from linenest.cube.inputs import naming, opened_cube, prepare_fits
from linenest.cube.iteration import Kinematics
from linenest.cube.job import CubeJob, unfitted
from linenest.cube.layout import RecordMaps
from linenest.cube.options import ClassOptions, CubeOptions
from linenest.cube.reference import GivenField
from linenest.cube.results import CubeResult
from linenest.io.hdf5 import PathLike, create_result, printable
from linenest.io.mask import Mask, open_mask
from linenest.options.parsing import parse_options
from linenest.options.paths import files_among
from linenest.options.running import RunOptions, ShardOptions
from linenest.runner import Command, Journal, TaskArrays, claim_run, on_root, run_tasks
from linenest.runner.stored import file_of, store


def fit_cube(
    source: Any,
    output: PathLike | None = None,
    mask: Any = None,
    workers: int | None = None,
    *,
    overwrite: bool = False,
    quiet: bool = False,
    shard: Any = None,
    **options: Any,
) -> CubeResult | None:
    """Split every spectrum of a cube into Gaussians.

    Under an MPI launcher every rank must call this; all but the root get None.

    Parameters
    ----------
    source
        A FITS file, an HDU or a SpectralCube.
    output
        The HDF5 file to write. With one, an interrupted run resumes when it is repeated.
    mask
        A 2D or 3D mask, as a FITS file or an HDU. All channels of its pixels are fitted.
    workers
        Processes that fit (default: the cores this process may use).
    shard
        `"I/N"` or `(I, N)`: do only that part and return None. `linenest.merge` joins the parts.
    options
        The fields of `CubeOptions`, which are the flags of `linenest cube`.
    """
    parsed = parse_options(CubeOptions, options)
    running = ShardOptions(workers=workers, overwrite=overwrite, quiet=quiet, shard=shard)
    return on_root(lambda: run_cube(source, output, mask, parsed, running))


def run_cube(
    source: Any, path: PathLike | None, mask_source: Any, options: CubeOptions, running: RunOptions
) -> CubeResult | None:
    """Do the work of `fit_cube`, on the root."""
    files = file_of(source), file_of(mask_source), file_of(options.reference)
    arguments = files_among(cube=source, mask=mask_source)
    with (
        claim_run(path, Command("cube", arguments, options), running, inputs=files) as output,
        opened_cube(source, options, output.scratch) as cube,
        nullcontext()
        if mask_source is None
        else open_mask(mask_source, cube, scratch=output.scratch) as mask,
    ):
        with naming(cube.name):
            check_options(options, cube, cube.shape[1:])
        options, noise, notes = prepare_fits(cube, options, quiet=running.quiet)
        header = CubeHeader.of(cube, noise)
        given = given_field(options, header, cube.shape[1:], quiet=running.quiet)

        chosen = np.ones(cube.shape[1:], bool) if mask is None else mask.footprint
        line_share = noise.line_share if mask is None else 1.0
        cubelets = plan_cubelets(chosen, cube.shape[0], line_share, options)
        job = CubeJob(cube, mask, noise, cubelets, options, running.quiet)
        checksums = {"input": cube.checksum(), "mask": mask.checksum() if mask else None}
        fitted_with = options.model_dump(mode="json", exclude=set(ClassOptions.model_fields))
        journal = run_tasks(
            job,
            [chosen[box.slices].sum() for box in cubelets],
            output=output,
            fingerprint=checksums | fitted_with,
            workers=running.workers,
            quiet=running.quiet,
            failures=functools.partial(_failed_pixels, cubelets),
        )
        if output.shard:
            return None

        def write(target: Path | IO[bytes]) -> None:
            name = Path(cube.name).name
            with create_result(
                target, "cube", options, name, str(checksums["input"]), arguments
            ) as file:
                _write_provenance(file, source, mask, checksums["mask"], notes)
                header.write(file)
                _write_records(file, job, journal)
                _classify_or_say_why(file, options, given, running.quiet)

        return replace(CubeResult.read(store(output, write)), source=source)


def _failed_pixels(cubelets: list[Box], index: int, arrays: TaskArrays) -> list[str]:
    records, box = arrays["records"], cubelets[index]
    return describe_failed_pixels(records["flags"], records["failure"], box.y0, box.x0)


def _classify_or_say_why(
    file: h5py.File, options: CubeOptions, given: GivenField | None, quiet: bool
) -> None:
    """Keep the decomposition whatever the ring step does. A kill leaves it in the journal."""
    try:
        write_derived(file, find_kinematics(file, options, given, quiet=quiet), options, given)
    except (OSError, MemoryError):  # the machine's fault, which a rerun may not meet
        raise
    except Exception as error:  # noqa: BLE001
        file.pop("rings", None)
        reason = (
            f"The ring step failed ({type(error).__name__}: {printable(str(error))}). The "
            "components are kept, and `linenest classify` repeats that step alone."
        )
        nothing = Kinematics.none(file["maps/n_gauss"].shape, reason)
        write_derived(file, nothing, options, None, failed=True)


def _write_provenance(
    file: h5py.File, source: Any, mask: Mask | None, mask_checksum: str | None, notes: list[str]
) -> None:
    file.attrs["notes"] = printable("\n".join(notes))
    if isinstance(source, str | os.PathLike):
        file.attrs["input_path"] = printable(str(Path(source).expanduser().absolute()))
    if mask is not None:
        file.attrs.update(mask_name=printable(Path(mask.name).name), mask_checksum=mask_checksum)


def _write_records(file: h5py.File, job: CubeJob, journal: Journal) -> None:
    """Gather the cubelets one block of sky at a time, so that memory stays flat."""
    _, ny, nx = job.cube.shape
    maps = {
        name: RecordMaps(file, array.dtype, (ny, nx))
        for name, array in unfitted((1, 1), job.options).items()
    }
    tasks_in_block = defaultdict(list)
    for index, box in enumerate(job.cubelets):
        tasks_in_block[box.y0 // BLOCK_PIXELS, box.x0 // BLOCK_PIXELS].append(index)
    for block in blocks((ny, nx)):
        gathered = unfitted(block.shape, job.options)
        for index in tasks_in_block[block.y0 // BLOCK_PIXELS, block.x0 // BLOCK_PIXELS]:
            for name, array in journal[index].items():
                gathered[name][job.cubelets[index].within(block)] = array
        for name, array in gathered.items():
            maps[name].write(block.slices, array)
