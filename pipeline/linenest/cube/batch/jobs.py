"""The three stages of a run on many cubes, as the workers do them: plan, fit and finish.

Plans and fits are read from the journals where they lie, so a worker holds one cube's at most.
"""

import functools
import json
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from linenest.cube.batch.listing import Source
from linenest.cube.batch.priors import listed_priors
from linenest.cube.batch.results import describe_cube
from linenest.cube.cubelets import TASK_S, seconds_per_line
from linenest.cube.disc.fit import load_kernels as load_disc_kernels
from linenest.cube.inputs import open_inputs
from linenest.cube.job import CubeJob, load_kernels
from linenest.cube.kinematics.classify import given_field
from linenest.cube.options import ClassifyOptions, CubeOptions
from linenest.cube.plan import CubePlan, plan_cube
from linenest.cube.result.header import CubeHeader
from linenest.cube.result.results import CubeResult
from linenest.cube.store import write_cube
from linenest.errors import InputError
from linenest.io.cube import Cube
from linenest.io.hdf5 import printable
from linenest.io.tables.text_table import cell_number
from linenest.options.parsing import parse_options
from linenest.options.paths import files_among
from linenest.results.file import root_attributes, write_result
from linenest.rings.fit import load_kernels as load_ring_kernels
from linenest.runner import TaskArrays
from linenest.runner.job import RunError, cause_of_failure
from linenest.runner.journal import SavedTask
from linenest.runner.output import replacing


@dataclass(frozen=True)
class Cubes:
    """What all stages share."""

    sources: dict[int, Source]  # those that this run does, by their place among all
    options: CubeOptions
    scratch: Path | None
    quiet: bool

    def options_of(self, source: Source, cube: Cube) -> CubeOptions:
        """Return the options with what the list says of one cube in place of the job's."""
        priors, changes = listed_priors(source.geometry, cube, cube.shape[1:]), dict[str, Any]()
        if not np.isnan(distance_mpc := cell_number(source.distance_mpc, "distance_mpc")):
            changes["distance"] = distance_mpc
        if "pa" in priors:
            changes["pa_either_side"] = True
        options = self.options.with_priors(priors) if priors else self.options
        return parse_options(CubeOptions, dict(options) | changes) if priors or changes else options

    def open(self, place: int, saved_plan: SavedTask) -> tuple[CubeJob, CubePlan]:
        source, plan = self.sources[place], CubePlan.from_arrays(_unless_failed(saved_plan.read()))
        cube, mask = open_inputs(source.cube, source.mask, self.options, self.scratch)
        return plan.job(cube, mask, self.options_of(source, cube), quiet=True), plan


def warm_up_kinematics(options: ClassifyOptions, *, quiet: bool) -> None:
    if options.reference != "none":
        load_ring_kernels(options, quiet=quiet)
    if options.may_fit_disc:
        load_disc_kernels(options, quiet=quiet)


def failing_alone(work: Callable[[], TaskArrays]) -> TaskArrays:
    """Return what `work` does, or a `message` if its cube is at fault."""
    try:
        return work()
    except RunError:
        raise
    except Exception as error:  # noqa: BLE001
        return {"message": np.array(printable(cause_of_failure(error)))}


def _unless_failed(arrays: TaskArrays) -> TaskArrays:
    if "message" in arrays:
        raise InputError(arrays["message"].item())
    return arrays


@dataclass(frozen=True)
class PlanJob:
    """A task opens one cube, measures its noise and groups its cubelets into batches."""

    cubes: Cubes
    places: list[int]

    def warm_up(self) -> None:
        pass

    def run_task(self, index: int) -> TaskArrays:
        return failing_alone(lambda: self._plan(self.cubes.sources[self.places[index]]))

    def failures(self, index: int, arrays: TaskArrays) -> list[str]:
        name = self.cubes.sources[self.places[index]].id
        return [f"{name}: {arrays['message']}"] if "message" in arrays else []

    def _plan(self, source: Source) -> TaskArrays:
        cube, mask = open_inputs(source.cube, source.mask, self.cubes.options, self.cubes.scratch)
        options = self.cubes.options_of(source, cube)
        plan, _ = plan_cube(cube, mask, options, quiet=True)
        # A small cube has small cubelets, and opening it for each would cost more than the fits.
        line_share = max(plan.noise.line_share, 0.05) if mask is None else 1.0
        per_batch = TASK_S / (line_share * seconds_per_line(cube.shape[0], options))
        before = np.cumsum(plan.sizes) - plan.sizes
        starts = np.unique(before // per_batch, return_index=True)[1]
        return plan.to_arrays() | {"batch_starts": np.append(starts, len(plan.sizes))}


@dataclass(frozen=True)
class FitJob:
    """A task fits a batch of one cube's cubelets."""

    cubes: Cubes
    plans: dict[int, SavedTask]
    batches: list[tuple[int, range]]  # the cube's place, and which of its cubelets
    _last: dict[int, CubeJob] = field(default_factory=dict)

    def warm_up(self) -> None:
        load_kernels(self.cubes.options, quiet=self.cubes.quiet)

    def run_task(self, index: int) -> TaskArrays:
        return failing_alone(lambda: self._fit(*self.batches[index]))

    def _fit(self, place: int, cubelets: range) -> TaskArrays:
        if (job := self._last.get(place)) is None:
            self._last.clear()
            job = self._last[place] = self.cubes.open(place, self.plans[place])[0]
        return {f"{n}/{name}": part for n in cubelets for name, part in job.run_task(n).items()}


@dataclass(frozen=True)
class FinishJob:
    """A task does one cube's ring step, writes its result, and returns its row of the table."""

    cubes: Cubes
    plans: dict[int, SavedTask]
    fits: dict[int, list[tuple[range, SavedTask]]]
    folder: Path

    def warm_up(self) -> None:
        warm_up_kinematics(self.cubes.options, quiet=self.cubes.quiet)

    def path_of(self, place: int) -> Path:
        return self.folder / f"{self.cubes.sources[place].id}.h5"

    def run_task(self, place: int) -> TaskArrays:
        path = self.path_of(place)
        arrays = failing_alone(lambda: {"row": np.array(json.dumps(self._finish(place, path)))})
        if "message" in arrays:
            path.unlink(missing_ok=True)  # from the run that --overwrite replaces
        return arrays

    def failures(self, place: int, arrays: TaskArrays) -> list[str]:
        is_new = "message" in arrays and place in self.fits
        return [f"{self.cubes.sources[place].id}: {arrays['message']}"] if is_new else []

    def _finish(self, place: int, path: Path) -> dict[str, Any]:
        source, (job, plan) = self.cubes.sources[place], self.cubes.open(place, self.plans[place])
        batch_of = {n: saved for cubelets, saved in self.fits[place] for n in cubelets}
        read_batch = functools.lru_cache(1)(lambda saved: _unless_failed(saved.read()))

        def read_cubelet(n: int) -> TaskArrays:
            return {name: read_batch(batch_of[n])[f"{n}/{name}"] for name in ("records", "moments")}

        header, shape = CubeHeader.of(job.cube, plan.noise), job.cube.shape[1:]
        given = given_field(self.cubes.options, header, shape, quiet=True)
        arguments = files_among(cube=source.cube, mask=source.mask)
        name, checksum = Path(job.cube.name).name, str(plan.checksums["input"])
        root = root_attributes(CubeResult.kind, job.options, name, checksum, arguments)
        with replacing(path, path.with_name(f".{path.stem}.part")) as partial:
            write_result(partial, root, lambda to: write_cube(to, job, plan, read_cubelet, given))
        return describe_cube(CubeResult.at(path))
