"""Decomposing many cubes as one job. All processes share each stage; a shard takes whole cubes."""

import hashlib
import json
from collections import defaultdict
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any

from linenest.cube.batch.jobs import Cubes, FinishJob, FitJob, PlanJob
from linenest.cube.batch.listing import Source, find_sources
from linenest.cube.batch.results import CubesResult, results_folder, summary_table
from linenest.cube.options import CubeOptions
from linenest.driver import Request, Run, drive
from linenest.errors import InputError
from linenest.io.hdf5 import write_table
from linenest.paths import file_of, size_and_time
from linenest.runner import Output
from linenest.runner.folders import has_saved_work
from linenest.runner.inputs import InputChangedError

_FIXED_COST_BYTES = 500_000  # the noise and the rings of a cube cost as much as fitting this much


def run_cubes(request: Request[CubeOptions]) -> CubesResult | None:
    """Do the work of `fit_cube` for a folder or a list, on the root."""
    if request.path is None:
        raise InputError("Each of many cubes gets a result file. Give an output to put them by.")
    source = request.inputs["cube"]
    with drive(request, CubesResult) as run:
        sources = find_sources(source, request.inputs["mask"], quiet=run.running.quiet)
        run.also_reads(file_of(name) or name for each in sources for name in (each.cube, each.mask))
        folder = claim_results_folder(run.output, sources)
        stamps = {each.id: _stamp(each) for each in sources}
        listed = {"cubes": stamps, "order": _digest(list(stamps))}
        costs = [(stamp["cube"] or [0])[0] + _FIXED_COST_BYTES for stamp in stamps.values()]
        last = run.stage("cubes", [1] * len(sources), listed, costs=lambda: costs)
        taken = {place for place in last.share if last.journal.is_inherited(place)}
        left = {place: sources[place] for place in last.share if place not in taken}
        cubes = Cubes(left, run.options, run.output.scratch, run.running.quiet)
        job = FinishJob(cubes, {}, {}, folder)
        if left:
            # The earlier stages number their tasks by the cubes that are left to this run.
            job = _plan_and_fit(job, run, _digest(sorted(taken)), listed)
        try:
            rows = last.run(job, run.running, unit="cubes finished", failures=job.failures)
        except InputChangedError:
            for place in left.keys() & last.journal.unfinished():
                if stamps[sources[place].id] != _stamp(sources[place]):
                    job.path_of(place).unlink(missing_ok=True)  # a worker may have just written it
            raise
        if run.is_shard:
            return None
        table = summary_table(sources, rows, folder.name)
        several = isinstance(source, list | tuple)
        return run.store(
            f"{len(source)} paths" if several else Path(run.arguments["cube"]).name,
            hashlib.sha256("".join(table["checksum"]).encode()).hexdigest(),
            lambda file: write_table(file, "cubes", table),
        )


def _plan_and_fit(
    finish: FinishJob, run: Run[CubeOptions, CubesResult], tag: str, listed: dict[str, Any]
) -> FinishJob:
    """Run the first two stages, and tell the last where their work lies."""
    planning = PlanJob(finish.cubes, list(finish.cubes.sources))
    stage = run.stage(f"plan.{tag}", [1] * len(planning.places), listed, private=True)
    journal = stage.run(planning, run.running, unit="cubes opened", failures=planning.failures)
    plans = dict(zip(planning.places, journal.frozen(), strict=True))
    batches, sizes = [], []
    for place, plan in zip(planning.places, journal, strict=True):
        for start, stop in pairwise(plan.get("batch_starts", ())):
            batches.append((place, range(start, stop)))
            sizes.append(plan["sizes"][start:stop].sum())

    stage = run.stage(f"fit.{tag}", sizes, listed, private=True)
    job, on_cards = FitJob(finish.cubes, plans, batches), run.options.device == "cuda"
    saved = stage.run(job, run.running, unit="spectra", threaded=on_cards).frozen()
    fits = defaultdict(list)
    for (place, cubelets), task in zip(batches, saved, strict=True):
        fits[place].append((cubelets, task))
    return replace(finish, plans=plans, fits=dict(fits))


def claim_results_folder(output: Output, sources: list[Source]) -> Path:
    assert output.path is not None
    folder = results_folder(output.path)
    try:
        folder.mkdir(exist_ok=True)
        there = {file.name for file in folder.iterdir()} & {f"{each.id}.h5" for each in sources}
    except OSError as error:
        raise InputError(
            f"{folder}: cannot keep the cubes' results here ({error.strerror}). Choose another "
            "name with -o."
        ) from error
    if there and not output.overwrite and not has_saved_work(output.path):
        raise InputError(
            f"{folder / min(there)} already exists. Add --overwrite to replace it, or choose "
            "another name with -o."
        )
    return folder


def _stamp(source: Source) -> dict[str, Any]:
    files = {"cube": size_and_time(source.cube), "mask": size_and_time(source.mask)}
    return files | {"distance_mpc": source.distance_mpc, "geometry": json.dumps(source.geometry)}


def _digest(values: list[Any]) -> str:
    return hashlib.sha256(json.dumps(values).encode()).hexdigest()[:12]
