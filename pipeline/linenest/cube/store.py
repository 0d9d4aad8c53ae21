"""Making a cube's result file from its fitted cubelets: the maps, the ring step and the classes."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

import h5py

from linenest.cube.cubelets import BLOCK_PIXELS, Box, blocks
from linenest.cube.job import CubeJob, unfitted
from linenest.cube.kinematics.classes import DERIVED_PATHS
from linenest.cube.kinematics.classify import (
    check_options,
    find_kinematics,
    given_field,
    write_derived,
)
from linenest.cube.kinematics.iteration import Kinematics
from linenest.cube.kinematics.reference import GivenField
from linenest.cube.options import ClassifyOptions, ClassOptions, CubeOptions
from linenest.cube.plan import CubePlan
from linenest.cube.result.header import CubeHeader
from linenest.cube.result.results import CubeResult
from linenest.cube.spatial.job import SpatialJob
from linenest.cube.spatial.store import write_joint_fits
from linenest.cube.spectrum.layout import RecordMaps, write_maps
from linenest.errors import naming
from linenest.io.cube import Cube
from linenest.io.hdf5 import printable
from linenest.options.paths import IN_MEMORY
from linenest.runner import TaskArrays
from linenest.runner.follower import Follower, Step
from linenest.runner.job import is_machine_fault


def _fit_tiles_here(job: SpatialJob) -> Iterable[TaskArrays]:
    job.warm_up()
    return map(job.run_task, range(len(job.tiles)))


def write_cube(
    file: h5py.File,
    job: CubeJob,
    plan: CubePlan,
    read_cubelet: Callable[[int], TaskArrays],
    given: GivenField | None,
    fit: Callable[[Follower], object] = lambda _: None,
    fit_tiles: Callable[[SpatialJob], Iterable[TaskArrays]] = _fit_tiles_here,
) -> None:
    """Fill a new result file.

    `fit` makes the fits that are still missing, while the blocks of sky are written behind it.
    `fit_tiles` runs the second stage, if there is one.
    """
    assert isinstance(job.options, CubeOptions)
    file.attrs["notes"] = printable("\n".join(plan.notes))
    if (cube_path := json.loads(file.attrs["arguments"])["cube"]) != IN_MEMORY:
        file.attrs["input_path"] = printable(cube_path)
    if job.mask is not None:
        mask_name = printable(Path(job.mask.name).name)
        file.attrs.update(mask_name=mask_name, mask_checksum=plan.checksums["mask"])
    CubeHeader.of(job.cube, job.noise).write(file)
    n_lines = [0] * len(job.cubelets)

    def read_and_count(index: int) -> TaskArrays:
        arrays = read_cubelet(index)
        n_lines[index] = int(arrays["records"]["n_gauss"].clip(0).sum())
        return arrays

    with Follower(_steps(file, job, read_and_count)) as follower:
        fit(follower)
    # What a mask has set to zero is neither noise nor gas, so it says nothing of its neighbours.
    if job.options.fits_jointly and not job.noise.spectral.masked_rms:
        second = SpatialJob(job, plan.sizes, read_cubelet, n_lines)
        blank = unfitted((0, 0), job.options)
        write_joint_fits(file, blank["records"].dtype, second.tiles, fit_tiles(second))
    _classify_or_say_why(file, job, job.options, given)


def _steps(file: h5py.File, job: CubeJob, read_cubelet: Callable[[int], TaskArrays]) -> list[Step]:
    """Return a step for each block of sky. Only one is in memory at a time."""
    _, ny, nx = job.cube.shape
    blank = unfitted((min(ny, BLOCK_PIXELS), min(nx, BLOCK_PIXELS)), job.options)
    maps = {name: RecordMaps(file, array.dtype, (ny, nx)) for name, array in blank.items()}

    def write(block: Box, tasks: list[int]) -> None:
        gathered = {name: array[block.within(block)].copy() for name, array in blank.items()}
        for index in tasks:
            for name, array in read_cubelet(index).items():
                gathered[name][job.cubelets[index].within(block)] = array
        write_maps((each for name in maps for each in maps[name].split(gathered[name])), block)

    tasks_in_block = defaultdict(list)
    for index, box in enumerate(job.cubelets):
        tasks_in_block[box.y0 // BLOCK_PIXELS, box.x0 // BLOCK_PIXELS].append(index)
    steps = []
    for block in blocks((ny, nx)):
        tasks = tasks_in_block[block.y0 // BLOCK_PIXELS, block.x0 // BLOCK_PIXELS]
        steps.append(Step(max(tasks, default=-1) + 1, partial(write, block, tasks)))
    return steps


def _classify_or_say_why(
    file: h5py.File, job: CubeJob, options: CubeOptions, given: GivenField | None
) -> None:
    """Keep the decomposition whatever the ring step does. A kill leaves it in the journal."""
    try:
        kinematics = find_kinematics(file, options, given, lambda: job.cube, quiet=job.quiet)
        write_derived(file, kinematics, options, given, lambda: job.cube)
    except Exception as error:
        if is_machine_fault(error):
            raise
        file.pop("rings", None)
        reason = (
            f"The ring step failed ({type(error).__name__}: {printable(str(error))}). The "
            "components are kept, and `linenest classify` repeats that step alone."
        )
        nothing = Kinematics.none(file["maps/n_gauss"].shape, reason)
        write_derived(file, nothing, options, None, lambda: None, failed=True)


def write_classed_again(
    file: h5py.File, old: CubeResult, options: ClassifyOptions, named: Any, *, quiet: bool
) -> None:
    """Fill a new file with a result's decomposition, and all that follows from it by new options.

    `named` is the cube that was fitted, if the user said where it is.
    """
    shape = old.n_gauss.shape
    with naming(str(old.stored.path or old.name)):
        check_options(options, old.header, shape)
    given = given_field(options, old.header, shape, quiet=quiet)
    cube = None if named is None else old.input_cube(named)

    def find_cube() -> Cube | None:
        return cube or old.cube_if_found()

    with old.stored.open() as before:
        _copy_decomposition(before, file)
    changed = options.model_dump(include=set(ClassOptions.model_fields))
    file.attrs["options"] = old.options.model_copy(update=changed).model_dump_json()
    kinematics = find_kinematics(file, options, given, find_cube, quiet=quiet)
    write_derived(file, kinematics, options, given, find_cube)


def _copy_decomposition(source: h5py.File, target: h5py.File) -> None:
    """Copy all that classes do not change. HDF5 would not reuse the space of what is deleted."""
    target.attrs.update(source.attrs)
    for name, item in source.items():
        paths = [f"{name}/{child}" for child in item] if name in ("maps", "components") else [name]
        for path in paths:
            if path.partition(".")[0] not in DERIVED_PATHS:
                source.copy(path, target, path)
