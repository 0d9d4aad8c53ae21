"""Decomposing many cubes as one job. All processes share each stage; a shard takes whole cubes."""

import hashlib
import json
from collections import defaultdict
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import IO, Any

from linenest.cube.batch.jobs import Cubes, FinishJob, FitJob, PlanJob
from linenest.cube.batch.listing import Source, find_sources
from linenest.cube.batch.results import CubesResult, results_folder, summary_table
from linenest.cube.options import CubeOptions
from linenest.errors import InputError
from linenest.io.hdf5 import create_result, write_table
from linenest.options.paths import files_among
from linenest.options.running import RunOptions
from linenest.paths import PathLike, file_of, size_and_time
from linenest.runner import Command, Output, Stage, claim_run
from linenest.runner.folders import has_saved_work
from linenest.runner.stored import store

_FIXED_COST_BYTES = 500_000  # the noise and the rings of a cube cost as much as fitting this much


def run_cubes(
    source: Any, path: PathLike | None, mask: Any, options: CubeOptions, running: RunOptions
) -> CubesResult | None:
    """Do the work of `fit_cube` for a folder or a list, on the root."""
    if path is None:
        raise InputError("Each of many cubes gets a result file. Give an output to put them by.")
    sources = find_sources(source, mask)
    several = isinstance(source, list | tuple)
    arguments = files_among(cube=source, mask=mask)
    names = [*(name for each in sources for name in (each.cube, each.mask)), options.reference]
    inputs = map(file_of, [*names, *(source if several else [source])])
    with claim_run(path, Command("cubes", arguments, options), running, inputs=inputs) as output:
        folder = _claim_results_folder(output, sources)
        stamps = {each.id: _stamp(each) for each in sources}
        fingerprint = options.model_dump(mode="json") | {
            "reference_file": size_and_time(options.reference),
            "cubes": stamps,
            "order": _digest(list(stamps)),
        }
        costs = [(stamp["cube"] or [0])[0] + _FIXED_COST_BYTES for stamp in stamps.values()]
        last = Stage(output, "cubes", [1] * len(sources), fingerprint, costs=lambda: costs)
        taken = {place for place in last.share if last.journal.is_inherited(place)}
        own = {place: sources[place] for place in last.share if place not in taken}
        cubes = Cubes(own, options, output.scratch, running.quiet)
        job = FinishJob(cubes, {}, {}, folder)
        if own:
            # The earlier stages number their tasks by the cubes that are left to this run.
            job = _plan_and_fit(job, output, _digest(sorted(taken)), fingerprint, running)
        rows = last.run(job, running, unit="cubes finished", failures=job.failures)
        if output.shard:
            return None

        def write(target: Path | IO[bytes]) -> None:
            name = f"{len(source)} paths" if several else Path(arguments["cube"]).name
            table = summary_table(sources, rows, folder.name)
            checksum = hashlib.sha256("".join(table["checksum"]).encode()).hexdigest()
            with create_result(target, "cubes", options, name, checksum, arguments) as file:
                write_table(file, "cubes", table)

        return CubesResult.read(store(output, write))


def _plan_and_fit(
    finish: FinishJob, output: Output, tag: str, fingerprint: dict[str, Any], running: RunOptions
) -> FinishJob:
    """Run the first two stages, and tell the last where their work lies."""
    planning = PlanJob(finish.cubes, list(finish.cubes.sources))
    stage = Stage(output, f"plan.{tag}", [1] * len(planning.places), fingerprint, private=True)
    journal = stage.run(planning, running, unit="cubes opened", failures=planning.failures)
    journal.sync()
    plans = {place: journal.locate(index) for index, place in enumerate(planning.places)}
    batches, sizes = [], []
    for place, plan in zip(planning.places, journal, strict=True):
        for start, stop in pairwise(plan.get("batch_starts", ())):
            batches.append((place, range(start, stop)))
            sizes.append(plan["sizes"][start:stop].sum())

    stage = Stage(output, f"fit.{tag}", sizes, fingerprint, private=True)
    job, on_cards = FitJob(finish.cubes, plans, batches), finish.cubes.options.device == "cuda"
    journal = stage.run(job, running, unit="spectra", threaded=on_cards)
    journal.sync()
    fits = defaultdict(list)
    for index, (place, cubelets) in enumerate(batches):
        fits[place].append((cubelets, journal.locate(index)))
    return replace(finish, plans=plans, fits=dict(fits))


def _claim_results_folder(output: Output, sources: list[Source]) -> Path:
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
    return files | {"distance_mpc": source.distance_mpc}


def _digest(values: list[Any]) -> str:
    return hashlib.sha256(json.dumps(values).encode()).hexdigest()[:12]
