"""Classing every cube of a job again, with all processes sharing the cubes."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from linenest.cube.batch.fit import claim_results_folder
from linenest.cube.batch.jobs import failing_alone, warm_up_kinematics
from linenest.cube.batch.listing import Source
from linenest.cube.batch.results import CubesResult, describe_cube, results_folder, summary_table
from linenest.cube.options import ClassOptions, CubeOptions, ReclassifyOptions
from linenest.cube.result.results import CubeResult
from linenest.cube.store import write_classed_again
from linenest.driver import Request, drive
from linenest.errors import InputError
from linenest.io.hdf5 import write_table
from linenest.options.parsing import parse_options
from linenest.paths import size_and_time
from linenest.results.file import FORMAT_VERSION, write_result
from linenest.runner import TaskArrays
from linenest.runner.output import replacing


def classify_cubes(request: Request[ReclassifyOptions], old: CubesResult) -> CubesResult:
    """Do the work of `classify` for the result of many cubes, on the root."""
    if request.path is None or old.stored.path is None:
        raise InputError("Each of many cubes gets a result file. Give an output to put them by.")
    if request.inputs["cube"] is not None:
        raise InputError(
            "--cube names one cube, and this result has many. Put any that have moved beside their "
            f"results, in {results_folder(old.stored.path)}."
        )
    table = old.table
    with drive(request, CubesResult) as run:
        sources = [Source(row["id"], row["cube"], row["mask"] or None) for row in table]
        folder = claim_results_folder(run.output, sources)
        job = _ClassifyJob(old.stored.path.resolve(), folder, request.options, run.running.quiet)
        stage = run.stage("classify", [1] * len(table), {"table": size_and_time(old.stored.path)})
        rows = stage.run(job, run.running, unit="cubes classed", failures=job.failures)

        def write(file: h5py.File) -> None:
            changed = request.options.model_dump(include=set(ClassOptions.model_fields))
            file.attrs["options"] = old.options.model_copy(update=changed).model_dump_json()
            file.attrs["arguments"] = old.stored.attributes["arguments"]
            write_table(file, "cubes", summary_table(sources, rows, folder.name))

        return run.store(old.name, old.stored.attributes["input_checksum"], write)


@dataclass
class _ClassifyJob:
    """A task classes one cube again, writes its result, and returns its row of the table."""

    table_path: Path
    folder: Path
    options: ReclassifyOptions
    quiet: bool
    _old: CubesResult | None = None

    def warm_up(self) -> None:
        warm_up_kinematics(self.options, quiet=self.quiet)

    def run_task(self, index: int) -> TaskArrays:
        old = self._old = self._old or CubesResult.at(self.table_path)
        row = old.table[index]
        if not row["result"]:
            return {"message": np.array(row["message"]), "is_old": np.array(True)}
        arrays = failing_alone(
            lambda: {"row": np.array(json.dumps(self._classify(old, row["id"])))}
        )
        if (
            "message" in arrays
            and self.folder.resolve() == self.table_path.parent / Path(row["result"]).parent
        ):
            # Its earlier result is still there, and the row must go on leading to it.
            kept = {
                "status": "failed",
                "message": arrays["message"].item(),
                "checksum": row["checksum"],
            }
            return {**arrays, "row": np.array(json.dumps(kept))}
        return arrays

    def failures(self, index: int, arrays: TaskArrays) -> list[str]:
        is_new = "message" in arrays and "is_old" not in arrays
        return [f"cube {index + 1}: {arrays['message']}"] if is_new else []

    def _classify(self, job: CubesResult, name: str) -> dict[str, Any]:
        old, path = job[name], self.folder / f"{name}.h5"
        options = _with_own(self.options, job.options, old.options)

        def write(file: h5py.File) -> None:
            write_classed_again(file, old, options, None, quiet=True)

        with replacing(path, path.with_name(f".{path.stem}.part")) as partial:
            write_result(partial, {"format_version": FORMAT_VERSION}, write)
        return describe_cube(CubeResult.at(path))


def _with_own(options: ReclassifyOptions, job: CubeOptions, own: CubeOptions) -> ReclassifyOptions:
    """Keep the distance and the priors in which one cube differed from its job, as by the list."""
    shared = job.priors()
    priors = {name: prior for name, prior in own.priors().items() if prior != shared.get(name)}
    changes: dict[str, Any] = {"distance": own.distance} if own.distance != job.distance else {}
    changes |= {"pa_either_side": own.pa_either_side} if "pa" in priors else {}
    return parse_options(ReclassifyOptions, dict(options.with_priors(priors)) | changes)
