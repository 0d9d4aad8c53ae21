"""The list of workflows. Each command, Python function, kind of job and result follows from it.

Code is named here as `module:name` and imported on use, so that `--help` is instant.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import Any


def imported(place: str) -> Any:
    """Return the object that `module:name` names within this package."""
    module, name = place.split(":")
    return getattr(import_module(f"linenest.{module}"), name)


@dataclass(frozen=True)
class Input:
    """An argument that is not an option. A command's first comes without a flag."""

    help: str
    type: Any = Path
    """`Path`, `list[Path]`, `Path | list[Path]`, `list[str]` or `float`."""
    is_optional: bool = False

    @property
    def names_files(self) -> bool:
        return self.type in (Path, list[Path], Path | list[Path])


@dataclass(frozen=True, kw_only=True)
class Workflow:
    """Something that a user runs on inputs, with options, to get an output."""

    command: str
    help: str
    function: str
    """What `linenest.NAME` is in Python."""
    run: str
    """The function in the same module that does the work, given a `driver.Request`."""
    options: str
    inputs: Mapping[str, Input] = field(default_factory=dict)
    results: Mapping[str, str] = field(default_factory=dict)
    """The class of each kind of result file that it writes."""
    output: Input = Input("The file to write.")
    fits: bool = True
    """Whether it takes `--workers`, and under MPI runs on the root while the other ranks serve."""
    has_shards: bool = False
    takes_lists: bool = False
    """Whether a flag of many values takes all that follow it, as in `--lines 1548 1550`."""

    @property
    def module(self) -> str:
        return self.function.partition(":")[0]


_RESULT_AND_CUBE = {
    "result": Input("A file that linenest wrote."),
    "cube": Input("The cube that was fitted, if it has moved.", is_optional=True),
}
_WORKFLOWS = [
    Workflow(
        command="cube",
        help="Decompose every spectrum of a FITS cube.",
        function="cube.fit:fit_cube",
        run="run_cube",
        options="cube.options:CubeOptions",
        inputs={
            "cube": Input(
                "The FITS cube. Or many: a folder such as SoFiA's cubelets, a list, or several "
                "files.",
                Path | list[Path],
            ),
            "mask": Input(
                "A 2D or 3D FITS mask, such as SoFiA's. All channels of the pixels in it are "
                "fitted. Many cubes find their own masks by name: beside them, or in a folder "
                "given here.",
                is_optional=True,
            ),
        },
        results={
            "cube": "cube.result.results:CubeResult",
            "cubes": "cube.batch.results:CubesResult",
        },
        has_shards=True,
    ),
    Workflow(
        command="classify",
        help="Redo a cube's rings, classes and totals, with no refit. Earlier options are kept.",
        function="cube.classify:classify",
        run="run_classify",
        options="cube.options:ReclassifyOptions",
        inputs=_RESULT_AND_CUBE
        | {"result": Input("A file from `linenest cube`, of one cube or many.")},
        output=Input(
            "The file to write (default: RESULT is replaced, once the new one is complete).",
            is_optional=True,
        ),
    ),
    Workflow(
        command="calibrate",
        help="Test the fit on known lines in a cube's own noise.",
        function="calibration.fit:calibrate",
        run="run_calibration",
        options="calibration.options:CalibrateOptions",
        inputs={"cube": Input("The FITS cube, not masked.")},
        results={"calibration": "calibration.results:CalibrationResult"},
    ),
    Workflow(
        command="rings",
        help="Fit tilted rings to a velocity field, with no starting values.",
        function="rings.run:fit_rings",
        run="run_rings",
        options="rings.options:FieldOptions",
        inputs={
            "field": Input("The FITS velocity field."),
            "errors": Input("A FITS map of its 1-sigma errors.", is_optional=True),
        },
        results={"rings": "rings.run:RingResult"},
    ),
    Workflow(
        command="absorber",
        help="Fit Voigt components to one absorber, their number included.",
        function="absorbers.fit:fit_absorber",
        run="run_absorber",
        options="absorbers.options:AbsorberOptions",
        inputs={
            "spectrum": Input(
                "One or more spectra of the quasar, as observed, in any known layout. They "
                "replace any that --model names.",
                list[Path],
                is_optional=True,
            ),
            "ion": Input(
                'Such as CIV, "C IV" or civ; several are fitted together. "CIV 1548" also picks '
                "the line whose width is quoted. all is every ion with a usable line.",
                list[str],
                is_optional=True,
            ),
            "z": Input("The absorber's redshift, to within the window.", float, is_optional=True),
            "model": Input(
                "Components to start from, in place of --ion and --z: a table as `export --only "
                "model` writes it, or VPFIT's .13, .26 or .f26 file.",
                is_optional=True,
            ),
        },
        results={"absorber": "absorbers.result.results:AbsorberResult"},
        takes_lists=True,
    ),
    Workflow(
        command="survey",
        help="Fit every absorber of a catalogue.",
        function="absorbers.survey:fit_survey",
        run="run_survey",
        options="absorbers.options:AbsorberOptions",
        inputs={
            "catalogue": Input(
                "A table with the columns spectrum, ion and z, and optionally id, target, "
                "vmin_kms, vmax_kms, fwhm_kms and z_qso, which override the options. Paths are "
                "relative to it. A row may list several ions, files and widths, with ; between "
                "them. Or the result of a search."
            ),
            "ion": Input(
                "The ions to fit in every row, in place of its own. all is every ion with a usable "
                "line.",
                list[str],
                is_optional=True,
            ),
        },
        results={"survey": "absorbers.result.results:SurveyResult"},
        has_shards=True,
        takes_lists=True,
    ),
    Workflow(
        command="search",
        help="Find and fit doublets, such as C IV, Mg II or O VI, in a list of quasars.",
        function="finder.run:search",
        run="run_search",
        options="finder.options:SearchOptions",
        inputs={
            "catalogue": Input(
                "A folder of spectra, or a table with the columns spectrum and z_qso, and "
                "optionally id, target and fwhm_kms. Paths are relative to it."
            ),
            "redshifts": Input(
                "A table with TARGETID and Z, for spectra that have no z_qso. ZWARN marks "
                "doubtful ones.",
                is_optional=True,
            ),
        },
        results={"search": "finder.result.results:SearchResult"},
        has_shards=True,
    ),
    Workflow(
        command="mock cube",
        help="Write a FITS cube of a rotating disc, with its truth in the extensions.",
        function="cube.mock.generate:mock_cube",
        run="run_mock_cube",
        options="cube.mock.options:MockCubeOptions",
        fits=False,
    ),
    Workflow(
        command="mock profiles",
        help="Write absorber profiles with their truth, which `linenest survey` can fit.",
        function="mocks.generate:mock_profiles",
        run="run_profiles",
        options="mocks.options:MockProfileOptions",
        results={"mock_profiles": "mocks.results:MockProfiles"},
        fits=False,
        takes_lists=True,
    ),
    Workflow(
        command="mock train",
        help="Train a model for `mock profiles` on fitted absorbers.",
        function="mocks.training.train:train_profiles",
        run="run_training",
        options="mocks.options:TrainOptions",
        inputs={
            "library": Input(
                "A result of `linenest survey`, or a table with a row for each Voigt component: "
                "id, dv_kms or z, logn and b, and optionally ion and saturated."
            )
        },
        results={"profile_model": "mocks.training.results:ProfileModel"},
        fits=False,
    ),
    Workflow(
        command="report",
        help="Write a result as one HTML page, which needs no server and no network.",
        function="report.page.write:write_report",
        run="run_report",
        options="report.options:ReportOptions",
        inputs=_RESULT_AND_CUBE,
        fits=False,
    ),
    Workflow(
        command="export",
        help="Write a result as FITS maps and cubes, tables, and files for other tools.",
        function="report.export.write:export",
        run="run_export",
        options="report.options:ExportOptions",
        inputs=_RESULT_AND_CUBE,
        output=Input("The folder to write in."),
        fits=False,
    ),
]

WORKFLOWS = {workflow.command: workflow for workflow in _WORKFLOWS}
WORKFLOW_OF_KIND = {kind: workflow for workflow in _WORKFLOWS for kind in workflow.results}
RESULT_CLASSES = {kind: workflow.results[kind] for kind, workflow in WORKFLOW_OF_KIND.items()} | {
    "profile": "cube.profile.fit:ProfileResult"  # which no command makes
}
