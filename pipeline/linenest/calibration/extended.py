"""Extended gas injected into a patch of the cube's own noise, to see what the spatial fit gains."""

import math
from dataclasses import dataclass
from itertools import islice

import numpy as np
from astropy.table import Table
from numpy.lib import recfunctions
from scipy import ndimage
from threadpoolctl import threadpool_limits

from linenest.arrays import Floats, Indices, Reals, Records
from linenest.calibration.noise_pool import longest_runs, mirrored_tiles
from linenest.calibration.options import CalibrateOptions
from linenest.cube.cubelets import Box
from linenest.cube.job import load_kernels
from linenest.cube.noise.look import first_look
from linenest.cube.noise.model import CubeNoise
from linenest.cube.noise.sample import Sample
from linenest.cube.spatial.field import Sky, load_kernel
from linenest.cube.spatial.lattice import choose_lattices
from linenest.cube.spatial.tile import fit_tile
from linenest.cube.spectrum.decompose import decompose
from linenest.io.cube import Cube
from linenest.runner import TaskArrays

# Each layer's peak S/N, then its velocity and dispersion in those of the first.
LAYERS = {"broad": (5.0, 1.5, 1.0), "narrow": (6.0, 1.8, 0.35), "faint": (1.5, -3.0, 0.6)}
COLUMNS = ("found_alone", "found_joint", "error_alone", "error_joint", "coverage_joint")
_SPAN_SIGMAS = 12  # of the band that the layers need
_LEAST_CHANNELS, _LEAST_SIDE = 30, 8
_LEAST_FREE = 0.9  # of the patch, in each channel that is used
_SMOOTH_BEAMS = 4.0  # the FWHM of the layers' patterns
_MOST_PATCHES = 16
_TASK_SPECTRA = 100


@dataclass(frozen=True, eq=False)
class ExtendedJob:
    """A patch with its layers added. A task fits some of its spectra alone."""

    sample: Sample  # the pixels in reading order
    truth: dict[str, Floats]  # each of the shape (layers, ny, nx)
    noise: CubeNoise
    options: CalibrateOptions
    quiet: bool

    @property
    def tasks(self) -> list[Indices]:
        n_spectra = len(self.sample.flux)
        return np.split(np.arange(n_spectra), range(_TASK_SPECTRA, n_spectra, _TASK_SPECTRA))

    def warm_up(self) -> None:
        load_kernels(self.options, quiet=self.quiet)

    def run_task(self, index: int) -> TaskArrays:
        rows, noise = self.tasks[index], self.noise.spectral
        flux, sigma, _ = self._read(0 * rows, rows)
        look = first_look(flux, noise, sigma)
        return {"records": decompose(look, rows, noise, self.options, skip_empty=True)}

    def compare(self, records: Records) -> Table:
        """Fit the patch jointly too, and return a row for each layer."""
        shape = self.truth["peak"].shape[1:]
        box, lone = Box(0, shape[0], 0, shape[1]), records.reshape(shape)
        sky, joint = Sky(box, lone, self._read, self.noise.spectral, self.options), lone.copy()
        load_kernel(self.options.line_model, lambda: None)
        with threadpool_limits(1):
            lattices = choose_lattices(self.noise.rho_y, self.noise.rho_x)
            pixels, changed = fit_tile(sky, box, lattices, shape)
        best = joint[tuple(pixels.T)]
        recfunctions.assign_fields_by_name(best, changed, zero_unassigned=False)
        joint[tuple(pixels.T)] = best
        (found, error, _), after = self._score(lone), self._score(joint)
        return Table([list(LAYERS), found, after[0], error, *after[1:]], names=("layer", *COLUMNS))

    def _read(self, y: Indices, x: Indices) -> Sample:
        (flux, sigma, _), rows = self.sample, y * self.truth["peak"].shape[2] + x
        return Sample(flux[rows], None if sigma is None else sigma[rows])

    def _score(self, records: Records) -> Floats:
        """Return how often each layer is found, and the error and coverage of its intensity."""
        true = {name: values[:, records["n_gauss"] >= 0] for name, values in self.truth.items()}
        fits = records[records["n_gauss"] >= 0]
        sigma = true["dispersion"][..., None]
        distance = ((fits["velocity"] - true["velocity"][..., None]) / sigma) ** 2
        distance += (np.log(fits["dispersion"] / sigma) / 0.4) ** 2
        belongs = (distance == distance.min(axis=0)) & (distance < 9)
        found = belongs.any(axis=2)
        miss = np.where(belongs, fits["intensity"], 0).sum(axis=2) - true["intensity"]
        variance = np.where(belongs, fits["intensity_err"].astype(float) ** 2, 0).sum(axis=2)
        error = np.sqrt((miss**2).sum(axis=1) / (true["intensity"] ** 2).sum(axis=1))
        n_found = np.where(found.any(axis=1), found.sum(axis=1), np.nan)
        return np.array([found.mean(axis=1), error, (miss**2 < variance).sum(axis=1) / n_found])


def no_comparison() -> Table:
    return Table(names=("layer", *COLUMNS), dtype=("U1", *[float] * len(COLUMNS)))


def inject_layers(
    cube: Cube, noise: CubeNoise, options: CalibrateOptions, n_pixels: int, *, quiet: bool
) -> ExtendedJob | None:
    """Add the layers to the emptiest of some patches; None if none has room for them."""
    best, velocity_kms = None, cube.velocity_kms
    for flux, _, pixel, sigma in islice(
        mirrored_tiles(cube, noise, math.isqrt(n_pixels)), _MOST_PATCHES
    ):
        if len(pixel) and (shape := np.ptp(pixel, axis=0) + 1).min() >= _LEAST_SIDE:
            start, stop = longest_runs(np.isfinite(flux).mean(axis=0)[None] >= _LEAST_FREE)[0]
            room = len(pixel) * (stop - start) * (stop - start >= _LEAST_CHANNELS)
            if room > (best[0] if best else 0):
                best = room, flux, sigma, pixel - pixel.min(axis=0), tuple(shape), start, stop
    if best is None:
        return None
    _, flux, sigma, pixel, shape, start, stop = best
    given = sigma if cube.noise is not None else None
    rms = float(np.nanmedian(first_look(flux, noise.spectral, given).rms))
    unit_kms = min(5.0, (stop - start) / _SPAN_SIGMAS) * abs(np.median(np.diff(velocity_kms)))
    beam_pixels = max(math.sqrt(noise.pixels_per_independent_beam / 2.27), 2.0)
    patterns = _patterns(np.random.default_rng(options.seed), shape, beam_pixels)
    snr, offset, width = np.array(list(LAYERS.values())).T[..., None, None]
    line = options.line_model
    truth = {
        "peak": rms * snr * np.exp(0.3 * patterns[0]),
        "velocity": velocity_kms[(start + stop) // 2] + unit_kms * (offset + 0.25 * patterns[1]),
        "dispersion": unit_kms * width * np.exp(0.1 * patterns[2]),
    }
    values = {name: each[..., None] for name, each in truth.items()} | line.typical()
    truth["intensity"] = line.derive(values)["intensity"][..., 0]

    def whole(spectra: Reals) -> Reals:
        image = np.full((*shape, len(velocity_kms)), np.nan, np.float32)
        image[tuple(pixel.T)] = spectra
        return image.reshape(-1, len(velocity_kms))

    flux = whole(flux + line.evaluate(velocity_kms, values).sum(axis=0)[tuple(pixel.T)])
    sample = Sample(flux, None if given is None else whole(given))
    return ExtendedJob(sample, truth, noise, options, quiet)


def _patterns(rng: np.random.Generator, shape: tuple[int, ...], beam_pixels: float) -> Floats:
    """Return smooth random maps of unit scatter, for three parameters of each layer."""
    sigma = _SMOOTH_BEAMS * beam_pixels / 2.355
    margin = math.ceil(3 * sigma)
    white = rng.standard_normal((3, len(LAYERS), *np.add(shape, 2 * margin)))
    smooth = ndimage.gaussian_filter(white, (0, 0, sigma, sigma))[
        ..., margin:-margin, margin:-margin
    ]
    return np.asarray(smooth * 2 * math.sqrt(math.pi) * sigma)
