"""Opening a result file of any kind."""

from importlib import import_module
from typing import Any

from linenest.errors import InputError
from linenest.io.hdf5 import ResultFile
from linenest.paths import PathLike

# For each `kind`: the module, and in it the class whose `read` takes a ResultFile.
_RESULT_CLASSES = {
    "calibration": ("linenest.calibration.results", "CalibrationResult"),
    "absorber": ("linenest.absorbers.result.results", "AbsorberResult"),
    "search": ("linenest.finder.result.results", "SearchResult"),
    "survey": ("linenest.absorbers.result.results", "AbsorberResult"),
    "cube": ("linenest.cube.result.results", "CubeResult"),
    "cubes": ("linenest.cube.batch.results", "CubesResult"),
    "mock_profiles": ("linenest.mocks.results", "MockProfiles"),
    "profile_model": ("linenest.mocks.model", "ProfileModel"),
    "profile": ("linenest.cube.spectrum.profile", "ProfileResult"),
    "rings": ("linenest.rings.run", "RingResult"),
}


def load(path: PathLike) -> Any:
    """Return the result in an HDF5 file that linenest wrote. Large arrays are read on use."""
    stored = ResultFile.at(path)
    kind = stored.attributes["kind"]
    if kind not in _RESULT_CLASSES:
        raise InputError(
            f"{path} holds a result of kind '{kind}', and this linenest loads only "
            f"{', '.join(_RESULT_CLASSES)}. Upgrade linenest, or open the file with h5py."
        )
    module, name = _RESULT_CLASSES[kind]
    return getattr(import_module(module), name).read(stored)
