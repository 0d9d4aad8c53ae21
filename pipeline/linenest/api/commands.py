"""Each command as data: its inputs, by their names on the command line, and its options."""

from abc import abstractmethod
from pathlib import Path
from typing import Annotated, Any, ClassVar

from pydantic import Field

from linenest.absorbers.options import AbsorberOptions
from linenest.calibration.options import CalibrateOptions
from linenest.cube.mock.options import MockCubeOptions
from linenest.cube.options import ClassifyOptions, CubeOptions
from linenest.finder.options import SearchOptions
from linenest.mocks.options import ProfileOptions, TrainOptions
from linenest.options.fitting import Options
from linenest.options.paths import File
from linenest.options.running import RunOptions
from linenest.options.types import ONE_OR_MORE
from linenest.report.options import ExportOptions, ReportOptions
from linenest.rings.options import FieldOptions


class Job(Options):
    """All that decides a result. The first field of each kind is its main input."""

    command: ClassVar[str]
    kind: ClassVar[str | None] = None
    """That of the result file which it writes."""
    has_shards: ClassVar[bool] = False

    @abstractmethod
    def run(self, output: Path, running: RunOptions) -> Any:
        """Do the work, on the root, and return the result."""


class Cube(Job):
    command, kind, has_shards = "cube", "cube", True
    cube: File | list[File]
    mask: File | None = None
    options: CubeOptions

    def run(self, output: Path, running: RunOptions) -> Any:
        from linenest.cube.fit import run_cube

        return run_cube(self.cube, output, self.mask, self.options, running)


class Classify(Job):
    command = "classify"
    result: File
    options: ClassifyOptions

    def run(self, output: Path, running: RunOptions) -> Any:
        from linenest.cube.kinematics.classify import run_classify

        return run_classify(self.result, output, self.options, running)


class Calibrate(Job):
    command, kind = "calibrate", "calibration"
    cube: File
    options: CalibrateOptions

    def run(self, output: Path, running: RunOptions) -> Any:
        from linenest.calibration.fit import run_calibration

        return run_calibration(self.cube, output, self.options, running)


class Rings(Job):
    command, kind = "rings", "rings"
    field: File
    errors: File | None = None
    options: FieldOptions

    def run(self, output: Path, running: RunOptions) -> Any:
        from linenest.rings.run import run_rings

        return run_rings(self.field, output, self.errors, self.options, running)


class Absorber(Job):
    command, kind = "absorber", "absorber"
    spectrum: Annotated[list[File], ONE_OR_MORE, Field(min_length=1)]
    ion: Annotated[list[str], ONE_OR_MORE]
    z: float
    options: AbsorberOptions

    def run(self, output: Path, running: RunOptions) -> Any:
        from linenest.absorbers.fit import run_absorber

        return run_absorber(self.spectrum, self.ion, self.z, output, self.options, running)


class Survey(Job):
    command, kind, has_shards = "survey", "survey", True
    catalogue: File
    options: AbsorberOptions

    def run(self, output: Path, running: RunOptions) -> Any:
        from linenest.absorbers.survey import run_survey

        return run_survey(self.catalogue, output, self.options, running)


class Search(Job):
    command, kind, has_shards = "search", "search", True
    catalogue: File
    redshifts: File | None = None
    options: SearchOptions

    def run(self, output: Path, running: RunOptions) -> Any:
        from linenest.finder.run import run_search

        return run_search(self.catalogue, self.redshifts, output, self.options, running)


class MockCube(Job):
    command = "mock cube"
    options: MockCubeOptions

    def run(self, output: Path, running: RunOptions) -> Any:
        from linenest.cube.mock.generate import run_mock_cube

        return run_mock_cube(output, self.options, overwrite=running.overwrite)


class MockProfiles(Job):
    command, kind = "mock profiles", "mock_profiles"
    options: ProfileOptions

    def run(self, output: Path, running: RunOptions) -> Any:
        from linenest.mocks.generate import run_profiles

        return run_profiles(output, self.options, running)


class MockTrain(Job):
    command, kind = "mock train", "profile_model"
    library: File
    options: TrainOptions

    def run(self, output: Path, running: RunOptions) -> Any:
        from linenest.mocks.training.train import run_training

        return run_training(self.library, output, self.options, running)


class Report(Job):
    command = "report"
    result: File
    cube: File | None = None
    options: ReportOptions

    def run(self, output: Path, running: RunOptions) -> Any:
        from linenest.api.present import write_report

        options = self.options.model_dump()
        return write_report(
            self.result, output, cube=self.cube, overwrite=running.overwrite, **options
        )


class Export(Job):
    command = "export"
    result: File
    cube: File | None = None
    options: ExportOptions

    def run(self, output: Path, running: RunOptions) -> Any:
        from linenest.api.present import export

        options = self.options.model_dump()
        return export(self.result, output, cube=self.cube, overwrite=running.overwrite, **options)


COMMANDS = {job.command: job for job in Job.__subclasses__()}
