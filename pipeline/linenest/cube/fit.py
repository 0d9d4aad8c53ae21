"""Decomposing a whole cube: check, split, run, store and class."""

import functools
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from linenest.cube.batch.fit import run_cubes
from linenest.cube.batch.listing import is_many
from linenest.cube.batch.results import CubesResult
from linenest.cube.costs import estimate_costs
from linenest.cube.failures import failures_of_cubelet
from linenest.cube.inputs import open_inputs
from linenest.cube.options import ClassOptions, CubeOptions
from linenest.cube.plan import plan_cube
from linenest.cube.result.results import CubeResult
from linenest.cube.store import write_cube
from linenest.options.parsing import parse_options
from linenest.options.paths import files_among
from linenest.options.running import RunOptions, ShardOptions
from linenest.paths import PathLike, file_of
from linenest.runner import Command, Stage, claim_run, on_root
from linenest.runner.follower import Follower
from linenest.runner.shards import is_merging
from linenest.runner.stored import store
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
    """Split every spectrum of a cube into Gaussians.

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
    parsed = parse_options(CubeOptions, options)
    running = ShardOptions(workers=workers, overwrite=overwrite, quiet=quiet, shard=shard)
    return on_root(lambda: run_cube(source, output, mask, parsed, running))


def run_cube(
    source: Any, path: PathLike | None, mask_source: Any, options: CubeOptions, running: RunOptions
) -> CubeResult | CubesResult | None:
    """Do the work of `fit_cube`, on the root."""
    if not is_merging():
        require_device(options.device)
    run = run_cubes if is_many(source) else run_one_cube
    return run(source, path, mask_source, options, running)


def run_one_cube(
    source: Any, path: PathLike | None, mask_source: Any, options: CubeOptions, running: RunOptions
) -> CubeResult | None:
    """As `run_cube`, for one cube."""
    files = file_of(source), file_of(mask_source), file_of(options.reference)
    arguments = files_among(cube=source, mask=mask_source)
    with (
        claim_run(path, Command("cube", arguments, options), running, inputs=files) as output,
        ExitStack() as opened,
    ):
        cube, mask = open_inputs(source, mask_source, options, output.scratch)
        for each in filter(None, (cube, mask)):
            opened.enter_context(each)
        plan, given = plan_cube(cube, mask, options, quiet=running.quiet)
        job = plan.job(cube, mask, options, quiet=running.quiet)
        fitted_with = job.options.model_dump(mode="json", exclude=set(ClassOptions.model_fields))
        stage = Stage(
            output,
            "fit",
            plan.sizes,
            plan.checksums | fitted_with,
            costs=lambda: estimate_costs(job, plan.sizes),
        )

        def fit(follower: Follower | None) -> None:
            stage.run(
                job,
                running,
                unit="spectra",
                failures=functools.partial(failures_of_cubelet, plan.cubelets),
                threaded=options.device == "cuda",
                follower=follower,
            )

        if output.shard:
            fit(None)
            return None
        read = stage.journal.__getitem__
        stored = store(output, lambda to: write_cube(to, job, plan, read, given, arguments, fit))
        return replace(CubeResult.read(stored), source=source)
