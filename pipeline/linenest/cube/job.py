"""One task of a cube run: fit a cubelet and take its moments."""

import atexit
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from linenest.arrays import Bools, Singles
from linenest.cube.cubelets import Box
from linenest.cube.noise.emission import EmissionFinder
from linenest.cube.noise.look import Look, first_look
from linenest.cube.noise.model import CubeNoise
from linenest.cube.noise.moments import blank_moments, measure_moments
from linenest.cube.noise.sample import read_box
from linenest.cube.options import CubeOptions, ProfileOptions
from linenest.cube.spectrum.decompose import blank_records, decompose, warm_up
from linenest.cube.spectrum.records import Flag, baseline_of, lines_of
from linenest.io.cube import Cube
from linenest.io.mask import Mask
from linenest.notices import tell
from linenest.runner import TaskArrays, rank_in_node
from linenest.samplers import open_device
from linenest.samplers.devices import CPU, Device
from linenest_kernels.system.children import ChildProcess

_FAINTEST_LINE = 0.01  # of the fit's highest point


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
    _last_seen: list[tuple[Box, Singles]] = field(default_factory=list, init=False, repr=False)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_last_seen": []}

    def warm_up(self) -> None:
        load_kernels(self.options, self.cube.shape[0], quiet=self.quiet)

    def run_task(self, index: int) -> TaskArrays:
        """Return `records` and `moments`, both of the cubelet's shape."""
        box = self.cubelets[index]
        look, chosen, emission = self._look(box)
        y, x = np.nonzero(chosen)
        keys = (y + box.y0).astype(np.int64) * self.cube.shape[2] + x + box.x0
        noise, options = self.noise.spectral, self.options
        records = decompose(
            look, keys, noise, options, skip_empty=self.mask is None, device=_device(options)
        )
        if options.line_model.is_multiplet and not (self.mask and self.mask.is_3d):
            # Lines too faint to pass the mask's threshold are known to be there from the others.
            lines = lines_of(records, options.line_model, noise.velocity_kms)
            is_line = lines > _FAINTEST_LINE * lines.max(axis=1, keepdims=True, initial=0)
            emission = emission | (is_line & (look.weight * 2 > 1))
        moments, rows = blank_moments(len(keys)), emission.any(axis=1) & (records["n_gauss"] >= 0)
        (lit,) = np.nonzero(records["n_gauss"] > 0)
        rows[lit] |= (look.weight[lit] * 2 <= 1).any(axis=1)
        fits = records[rows]
        fitted = baseline_of(fits, noise), lines_of(fits, options.line_model, noise.velocity_kms)
        as_one = None
        if options.line_model.is_multiplet:
            as_one = lines_of(fits, options.line_model, noise.velocity_kms, as_one=True)
        moments[rows] = measure_moments(
            look.rows(rows), emission[rows], fits, fitted, noise, as_one
        )
        arrays = unfitted(box.shape, options)
        arrays["records"][chosen], arrays["moments"][chosen] = records, moments
        return arrays

    def _look(self, box: Box) -> tuple[Look, Bools, Bools]:
        """Return the spectra to fit, their pixels in the box, and the mask of their moments."""
        chosen, inside, noise = np.ones(box.shape, bool), None, self.noise.spectral
        if self.mask is not None:
            selected = np.moveaxis(self.mask.read(*box.slices), 0, -1)
            chosen = np.asarray(selected.any(axis=-1))
            inside = selected[chosen] if self.mask.is_3d else None
        finder = EmissionFinder(self.noise)
        needs_margin = inside is None and not noise.masked_rms
        wider = box.grown(finder.halo * needs_margin, self.cube.shape[1:])
        wanted = np.zeros(wider.shape, bool)
        wanted[box.within(wider)] = chosen
        if not needs_margin:
            look = self._first_look(box, chosen)
            return look, chosen, look.flux != 0 if inside is None else inside
        # Margins overlap, so what the last task saw of this one's is not looked at again.
        snr, is_new = np.empty((*wider.shape, self.cube.shape[0]), np.float32), ~wanted
        for before, seen in self._last_seen.copy():
            if min((shared := wider.overlap(before)).shape) > 0:
                snr[shared.within(wider)] = seen[shared.within(before)]
                is_new[shared.within(wider)] = False
        is_new |= wanted
        look = self._first_look(wider, is_new)
        snr[is_new] = look.snr(noise.basis)
        self._last_seen[:] = [(wider, snr)]
        look, inside = look.rows(wanted[is_new]), finder.find(snr, box.within(wider))[chosen]
        # Where a mask picks peaks of much higher noise, they add far more flux than it finds.
        return look, chosen, inside & (look.weight * 2 > 1)

    def _first_look(self, box: Box, wanted: Bools) -> Look:
        flux, sigma, _ = read_box(self.cube, *box.slices)
        return first_look(
            flux[wanted], self.noise.spectral, None if sigma is None else sigma[wanted]
        )
