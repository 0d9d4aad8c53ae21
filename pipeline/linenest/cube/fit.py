"""Decomposing a whole cube: check, split, run, store and class."""

import functools
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

from linenest.cube.batch.fit import run_cubes
from linenest.cube.batch.listing import is_many
from linenest.cube.batch.results import CubesResult
from linenest.cube.costs import estimate_costs
from linenest.cube.failures import failures_of_cubelet
from linenest.cube.inputs import open_inputs
from linenest.cube.options import ClassOptions, CubeOptions
from linenest.cube.plan import plan_cube
from linenest.cube.result.results import CubeResult
from linenest.cube.spatial.job import SpatialJob, read_saved
from linenest.cube.store import write_cube
from linenest.driver import Request, drive
from linenest.paths import PathLike
from linenest.runner.follower import Follower
from linenest.runner.journal import Journal
from linenest.runner.shards import is_merging
from linenest.samplers import require_device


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
) -> CubeResult | CubesResult | None:
    """Split every spectrum of a cube into components.

    Under an MPI launcher every rank must call this; all but the root get None.

    Parameters
    ----------
    source
        A FITS file, an HDU or a SpectralCube. Or many cubes: a folder, a file that lists them,
        or a list of paths. These need an `output`, and give a `CubesResult`.
    output
        The HDF5 file to write. With one, an interrupted run resumes when it is repeated.
    mask
        A 2D or 3D mask, as a FITS file or an HDU. All channels of its pixels are fitted. Many
        cubes find their own masks by name: beside them, or in a folder given here.
    workers
        Processes that fit (default: the cores this process may use).
    shard
        `"I/N"` or `(I, N)`: do only that part and return None. `linenest.merge` joins the parts.
    options
        The fields of `CubeOptions`, which are the flags of `linenest cube`.
    """
    running = {"workers": workers, "overwrite": overwrite, "quiet": quiet, "shard": shard}
    return Request.of("cube", {"cube": source, "mask": mask}, output, options, running).run()


def run_cube(request: Request[CubeOptions]) -> CubeResult | CubesResult | None:
    """Do the work of `fit_cube`, on the root."""
    if not is_merging():
        require_device(request.options.device)
    return run_cubes(request) if is_many(request.inputs["cube"]) else _run_one_cube(request)


def _run_one_cube(request: Request[CubeOptions]) -> CubeResult | None:
    source, options, quiet = request.inputs["cube"], request.options, request.running.quiet
    with drive(request, CubeResult) as run, ExitStack() as opened:
        cube, mask = open_inputs(source, request.inputs["mask"], options, run.output.scratch)
        for each in filter(None, (cube, mask)):
            opened.enter_context(each)
        plan, given = plan_cube(cube, mask, options, quiet=quiet)
        job = plan.job(cube, mask, options, quiet=quiet)
        run.options = cast("CubeOptions", job.options)
        stage = run.stage(
            "fit",
            plan.sizes,
            plan.checksums,
            ignoring=[*ClassOptions.model_fields, "spatial"],
            costs=lambda: estimate_costs(job, plan.sizes),
        )

        def fit(follower: Follower | None) -> None:
            stage.run(
                job,
                run.running,
                unit="spectra",
                failures=functools.partial(failures_of_cubelet, plan.cubelets),
                threaded=options.device == "cuda",
                follower=follower,
            )

        def fit_tiles(second: SpatialJob) -> Journal:
            second = replace(
                second, read_cubelet=functools.partial(read_saved, stage.journal.frozen())
            )
            tiles = run.stage(
                "spatial", second.tiles.values(), plan.checksums, ignoring=ClassOptions.model_fields
            )
            return tiles.run(second, run.running, unit="joint fits")

        if run.is_shard:
            fit(None)
            return None
        result = run.store(
            Path(cube.name).name,
            str(plan.checksums["input"]),
            lambda file: write_cube(
                file, job, plan, stage.journal.__getitem__, given, fit, fit_tiles
            ),
        )
        result.source = source
        return result
