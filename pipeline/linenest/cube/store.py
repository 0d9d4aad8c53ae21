"""Making a cube's result file from its fitted cubelets: the maps, the ring step and the classes."""

import json
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path

import h5py

from linenest.cube.cubelets import BLOCK_PIXELS, Box, blocks
from linenest.cube.job import CubeJob, unfitted
from linenest.cube.kinematics.classify import find_kinematics, write_derived
from linenest.cube.kinematics.iteration import Kinematics
from linenest.cube.kinematics.reference import GivenField
from linenest.cube.options import CubeOptions
from linenest.cube.plan import CubePlan
from linenest.cube.result.header import CubeHeader
from linenest.cube.spectrum.layout import RecordMaps, write_maps
from linenest.io.hdf5 import printable
from linenest.options.paths import IN_MEMORY
from linenest.runner import TaskArrays
from linenest.runner.follower import Follower, Step
from linenest.runner.job import is_machine_fault


def write_cube(
    file: h5py.File,
    job: CubeJob,
    plan: CubePlan,
    read_cubelet: Callable[[int], TaskArrays],
    given: GivenField | None,
    fit: Callable[[Follower], object] = lambda _: None,
) -> None:
    """Fill a new result file.

    `fit` makes the fits that are still missing, while the blocks of sky are written behind it.
    """
    assert isinstance(job.options, CubeOptions)
    file.attrs["notes"] = printable("\n".join(plan.notes))
    if (cube_path := json.loads(file.attrs["arguments"])["cube"]) != IN_MEMORY:
        file.attrs["input_path"] = printable(cube_path)
    if job.mask is not None:
        mask_name = printable(Path(job.mask.name).name)
        file.attrs.update(mask_name=mask_name, mask_checksum=plan.checksums["mask"])
    CubeHeader.of(job.cube, job.noise).write(file)
    with Follower(_steps(file, job, read_cubelet)) as follower:
        fit(follower)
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
        write_derived(file, kinematics, options, given)
    except Exception as error:
        if is_machine_fault(error):
            raise
        file.pop("rings", None)
        reason = (
            f"The ring step failed ({type(error).__name__}: {printable(str(error))}). The "
            "components are kept, and `linenest classify` repeats that step alone."
        )
        nothing = Kinematics.none(file["maps/n_gauss"].shape, reason)
        write_derived(file, nothing, options, None, failed=True)
