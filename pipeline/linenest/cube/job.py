"""One task of a cube run: fit a cubelet and take its moments."""

import atexit
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from linenest.cube.cubelets import Box
from linenest.cube.noise.emission import EmissionFinder
from linenest.cube.noise.measure import CubeNoise
from linenest.cube.noise.moments import blank_moments, measure_moments
from linenest.cube.options import CubeOptions, ProfileOptions
from linenest.cube.spectrum.absorption import decompose_emission
from linenest.cube.spectrum.decompose import blank_records, warm_up
from linenest.cube.spectrum.records import Flag
from linenest.io.cube import Cube
from linenest.io.mask import Mask
from linenest.notices import tell
from linenest.runner import TaskArrays, rank_in_node
from linenest.samplers import open_device
from linenest.samplers.devices import CPU, Device
from linenest_kernels.system.children import ChildProcess


def load_kernels(options: ProfileOptions, n_channels: int = 8, *, quiet: bool) -> None:
    """Check that the sampler is there and load the kernels, saying so if they must be compiled."""
    device = _device(options)

    def announce() -> None:
        how_often = "once" if device is CPU else "once for each size of the model"
        tell(f"Compiling the kernels. This takes about a minute, {how_often}.", quiet=quiet)
        if isinstance(options, CubeOptions) and options.reference != "none":
            # Other cores fill the cache meanwhile, for the fits that follow the decomposition.
            for package in ["rings", *["cube.disc"] * options.may_fit_disc]:
                atexit.register(ChildProcess(f"linenest.{package}.fit:fill_cache").close)

    warm_up(options, announce, n_channels, device)


def _device(options: ProfileOptions) -> Device:
    return open_device(options.device, rank_in_node()) if isinstance(options, CubeOptions) else CPU


def unfitted(shape: tuple[int, int], options: ProfileOptions) -> TaskArrays:
    """Return the records and moments of a box that lies outside the mask."""
    records = blank_records(shape[0] * shape[1], options).reshape(shape)
    records["flags"] = Flag.OUTSIDE_MASK
    return {"records": records, "moments": blank_moments(shape)}


@dataclass(frozen=True, eq=False)
class CubeJob:
    """What a worker needs to fit any of the cubelets."""

    cube: Cube
    mask: Mask | None
    noise: CubeNoise
    cubelets: list[Box]
    options: ProfileOptions
    quiet: bool

    def warm_up(self) -> None:
        load_kernels(self.options, self.cube.shape[0], quiet=self.quiet)

    def run_task(self, index: int) -> TaskArrays:
        """Return `records` and `moments`, both of the cubelet's shape."""
        box = self.cubelets[index]
        data, chosen, emission = self._read(box)
        y, x = np.nonzero(chosen)
        keys = (y + box.y0).astype(np.int64) * self.cube.shape[2] + x + box.x0
        flux, velocity_kms, rho = data[chosen], self.cube.velocity_kms, self.noise.rho.astype(float)
        device, is_unmasked = _device(self.options), self.mask is None
        records = decompose_emission(
            flux, velocity_kms, keys, rho, self.options, skip_empty=is_unmasked, device=device
        )
        arrays = unfitted(box.shape, self.options)
        arrays["records"][chosen] = records
        arrays["moments"][chosen] = measure_moments(
            flux, emission[chosen], records, velocity_kms, rho
        )
        return arrays

    def _read(self, box: Box) -> tuple[NDArray[Any], NDArray[np.bool_], NDArray[np.bool_]]:
        """Return the data (ny, nx, n_channels), the pixels to fit and the moments' mask."""
        chosen = np.ones(box.shape, bool)
        if self.mask is not None:
            inside = _spectra_last(self.mask.read(*box.slices))
            chosen = np.asarray(inside.any(axis=-1))
            if self.mask.is_3d:
                return _spectra_last(self.cube.read(*box.slices)), chosen, inside
        finder = EmissionFinder(self.noise, self.options.baseline_order)
        wider = box.grown(finder.halo, self.cube.shape[1:])
        data = _spectra_last(self.cube.read(*wider.slices))
        return data[box.within(wider)], chosen, finder.find(data)[box.within(wider)]


def _spectra_last(block: NDArray[Any]) -> NDArray[Any]:
    return np.ascontiguousarray(np.moveaxis(block, 0, -1))
