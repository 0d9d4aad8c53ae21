"""Bayesian decomposition of spectral lines in data cubes and quasar spectra."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from linenest.errors import InputError as InputError
from linenest.workflows import WORKFLOWS, imported

if TYPE_CHECKING:  # only so that editors can show the signatures
    from linenest.absorbers.fit import fit_absorber as fit_absorber
    from linenest.absorbers.survey import fit_survey as fit_survey
    from linenest.api.merge import merge as merge
    from linenest.api.run import run as run
    from linenest.api.status import status as status
    from linenest.calibration.fit import calibrate as calibrate
    from linenest.cube.classify import classify as classify
    from linenest.cube.fit import fit_cube as fit_cube
    from linenest.cube.mock.generate import mock_cube as mock_cube
    from linenest.cube.profile.fit import fit_profile as fit_profile
    from linenest.finder.run import search as search
    from linenest.mocks.generate import mock_profiles as mock_profiles
    from linenest.mocks.training.train import train_profiles as train_profiles
    from linenest.report.export.write import export as export
    from linenest.report.page.write import write_report as write_report
    from linenest.results.base import load as load
    from linenest.rings.run import fit_rings as fit_rings

# Each name is imported on first use, so that `import linenest` and `--help` are instant.
_PLACES = [
    *(workflow.function for workflow in WORKFLOWS.values()),
    *("results.base:load", "api.run:run", "api.merge:merge", "api.status:status"),
    "cube.profile.fit:fit_profile",
]
_PLACE_OF = {place.partition(":")[2]: place for place in _PLACES}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version(__name__)
    if name not in _PLACE_OF:
        raise AttributeError(f"module 'linenest' has no attribute {name!r}")
    return imported(_PLACE_OF[name])


def __dir__() -> list[str]:
    return sorted([*_PLACE_OF, "InputError", "__version__"])
