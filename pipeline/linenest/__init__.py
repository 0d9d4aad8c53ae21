"""Bayesian decomposition of spectral lines in data cubes and quasar spectra."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from linenest.errors import InputError as InputError

if TYPE_CHECKING:
    from linenest.absorbers.fit import fit_absorber as fit_absorber
    from linenest.absorbers.survey import fit_survey as fit_survey
    from linenest.api.merge import merge as merge
    from linenest.api.present import export as export
    from linenest.api.present import write_report as write_report
    from linenest.api.results import load as load
    from linenest.api.run import run as run
    from linenest.api.status import status as status
    from linenest.calibration.fit import calibrate as calibrate
    from linenest.cube.fit import fit_cube as fit_cube
    from linenest.cube.kinematics.classify import classify as classify
    from linenest.cube.mock.generate import mock_cube as mock_cube
    from linenest.cube.spectrum.profile import fit_profile as fit_profile
    from linenest.finder.run import search as search
    from linenest.mocks.generate import mock_profiles as mock_profiles
    from linenest.mocks.training.train import train_profiles as train_profiles
    from linenest.rings.run import fit_rings as fit_rings

# Each name is imported on first use, so that `import linenest` and `--help` are instant.
_MODULE_OF = {
    "calibrate": "linenest.calibration.fit",
    "export": "linenest.api.present",
    "fit_absorber": "linenest.absorbers.fit",
    "classify": "linenest.cube.kinematics.classify",
    "fit_cube": "linenest.cube.fit",
    "fit_profile": "linenest.cube.spectrum.profile",
    "fit_rings": "linenest.rings.run",
    "fit_survey": "linenest.absorbers.survey",
    "load": "linenest.api.results",
    "merge": "linenest.api.merge",
    "mock_cube": "linenest.cube.mock.generate",
    "mock_profiles": "linenest.mocks.generate",
    "run": "linenest.api.run",
    "search": "linenest.finder.run",
    "status": "linenest.api.status",
    "train_profiles": "linenest.mocks.training.train",
    "write_report": "linenest.api.present",
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version(__name__)
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'linenest' has no attribute {name!r}")
    return getattr(import_module(_MODULE_OF[name]), name)


def __dir__() -> list[str]:
    return sorted([*_MODULE_OF, "InputError", "__version__"])
