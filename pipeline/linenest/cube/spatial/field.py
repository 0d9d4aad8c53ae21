"""A piece of sky in the kernels' units: its voxels, its lone fits, and refits of its spectra."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from scipy import fft

from linenest.arrays import Bools, Floats, Indices, Reals, Records
from linenest.cube.cubelets import Box
from linenest.cube.noise.baseline import evaluate_baseline
from linenest.cube.noise.level import correlation_factor
from linenest.cube.noise.look import OWN_WIDTH, first_look
from linenest.cube.noise.model import SpectralNoise
from linenest.cube.noise.sample import Sample
from linenest.cube.options import ProfileOptions
from linenest.cube.spectrum.model import Axis, least_snr
from linenest.cube.spectrum.records import Flag
from linenest.lines.model import LineModel
from linenest_kernels.backend.cache import cached_jit, classes_in, ensure_compiled
from linenest_kernels.backend.jit import OPTIONS
from linenest_kernels.models.spatial import refit as kernel
from linenest_kernels.models.spatial.refit import PADDING, Refits, Voxels
from linenest_kernels.models.spectrum.shapes.protocol import CENTRE, LN_SIGMA, PEAK

Table = TypeVar("Table", bound=tuple[Any, ...])

NOWHERE = -1  # the index of a spectrum with no data, which stands for any that is not used
N_STEPS = 7  # in which the fit of a pixel converges
PRIOR_DOF = 6.0  # tails this heavy let a pixel that differs from its neighbours keep its values
_BATCH_VOXELS = 2**19
_OUTLIER_SIGMAS = 4.0  # a voxel farther from its lone fit counts for less
_FILTER_RATIO = 1.7  # between the widths of the matched filters
_NARROWEST_FILTER = 0.9  # in channels


@dataclass(frozen=True, eq=False)
class Sky:
    """The first stage's records in a box of a cube, and the way to their spectra."""

    box: Box
    lone: Records  # an image
    read: Callable[[Indices, Indices], Sample]  # takes the cube's rows and columns
    noise: SpectralNoise
    options: ProfileOptions

    @functools.cached_property
    def axis(self) -> Axis:
        return Axis.of(self.noise)

    @functools.cached_property
    def scale(self) -> Floats:
        """The noise of each spectrum. It is infinite for those that were not fitted."""
        scale = np.fmax(self.lone["noise"], self.lone["rms"]).astype(float)
        return np.where((self.lone["n_gauss"] >= 0) & (scale > 0), scale, np.inf)

    @functools.cached_property
    def unit(self) -> float:
        """The kernels' unit of flux: near the noise, and a power of two, which changes no digit."""
        usable = self.scale[np.isfinite(self.scale)]
        return float(2.0 ** np.round(np.log2(np.median(usable)))) if usable.size else 1.0

    def locate(self, pixels: Indices) -> tuple[Indices, Indices, Bools]:
        """Return where the cube's pixels (..., 2) lie in the box, and which are usable."""
        y, x = pixels[..., 0] - self.box.y0, pixels[..., 1] - self.box.x0
        row, column = np.clip(y, 0, self.box.shape[0] - 1), np.clip(x, 0, self.box.shape[1] - 1)
        return row, column, (row == y) & (column == x) & np.isfinite(self.scale[row, column])

    def blocks_at(self, pixels: Indices) -> Floats:
        """Return the lone fits' parameters, shape (..., components, block); NaN where none."""
        y, x, usable = self.locate(pixels)
        names = self.options.line_model.parameters
        blocks = np.stack([self.lone[name][y, x] for name in names], axis=-1).astype(float)
        blocks[..., PEAK] /= self.unit
        blocks[..., CENTRE] = (blocks[..., CENTRE] - self.axis.middle_kms) / self.axis.channel_kms
        blocks[..., LN_SIGMA] = np.log(blocks[..., LN_SIGMA] / self.axis.channel_kms)
        blocks[~usable] = np.nan
        return blocks


@dataclass(frozen=True, eq=False)
class Field:
    """Some spectra of a `Sky`. Arrays have a row for each, and a last one for NOWHERE."""

    sky: Sky
    line: LineModel
    axis: Axis
    rows: Indices  # an image of the sky's box
    voxels: Voxels
    lone_level: Floats  # of the lone fit's baseline, over the centre of the prior
    noise: Floats  # of a usual channel, with the correlation between channels allowed for
    least_snr: float  # that a line needs in a spectrum alone
    lone: Floats  # (spectra, components, block); NaN where there is none
    lone_ln_evidence: Floats

    @classmethod
    def of(cls, sky: Sky, pixels: Indices) -> Field:
        """Read the usable ones of the cube's pixels (..., 2)."""
        y, x, usable = sky.locate(pixels)
        rows = np.full(sky.box.shape, NOWHERE)
        rows[y[usable], x[usable]] = 0
        y, x = np.nonzero(rows == 0)
        rows[y, x] = np.arange(len(y))
        pixels = np.stack([y + sky.box.y0, x + sky.box.x0], axis=1)
        axis, line, noise, lone = sky.axis, sky.options.line_model, sky.noise, sky.lone[y, x]
        n_channels, k, scale = (
            len(axis.x),
            correlation_factor(noise.rho),
            sky.scale[y, x] / sky.unit,
        )
        level, width = _baseline_prior(lone, noise)
        x_padded = np.pad(axis.x, (0, -n_channels % PADDING), "edge").astype(np.float32)
        flux, weight = np.zeros((2, len(y) + 1, len(x_padded)), np.float32)
        # The few with absorption take a slower path, so they are gathered.
        is_absorbed = lone["flags"] & int(Flag.ABSORPTION) != 0
        for alike in map(np.flatnonzero, (~is_absorbed, is_absorbed)):
            for part in map(alike.take, batches(len(alike), n_channels)):
                values, relative = _weighed(sky.read(*pixels[part].T), noise, is_absorbed[part[0]])
                values = values - evaluate_baseline(_terms(lone[part], noise), noise.basis)
                values += level[part, None].astype(np.float32)
                values *= (relative > 0) * np.float32(1 / sky.unit)
                relative /= (scale[part, None] * np.sqrt(k)).astype(np.float32)
                flux[part, :n_channels] = values.take(axis.order, axis=1)
                weight[part, :n_channels] = relative.take(axis.order, axis=1)
        lower, upper = np.array(line.limits(axis.x, axis.channel_kms, axis.middle_kms)).T.copy()
        lower[PEAK], upper[PEAK] = -np.inf, np.inf
        precision = np.append(1 / (width * scale) ** 2, 1.0)
        shape = line.kernel_shape(axis.channel_kms, axis.middle_kms)
        field = cls(
            sky,
            line,
            axis,
            rows,
            Voxels(x_padded, flux, weight, precision, lower, upper, PRIOR_DOF, shape),
            lone_level=level / sky.unit,
            noise=np.append(scale * np.sqrt(k), np.inf),
            least_snr=float(least_snr(sky.options, np.array([n_channels]), noise.rho)[0]),
            lone=sky.blocks_at(np.vstack([pixels, [-1, -1]])),
            lone_ln_evidence=np.zeros(len(y) + 1),
        )
        for part in batches(len(y), n_channels):
            field._judge_lone_fits(part, k)
        return field

    def _judge_lone_fits(self, rows: Indices, k: float) -> None:
        """Take the weight from outliers, then find the lone fits' evidence on this likelihood."""
        blocks, present = np.nan_to_num(self.lone[rows]), np.isfinite(self.lone[rows, :, PEAK])
        fits = self.refit(rows, present, blocks, np.ones(blocks.shape), 1, residuals=True)
        excess = np.abs(fits.residual) * np.float32(np.sqrt(k) / _OUTLIER_SIGMAS)
        (odd,) = np.nonzero((excess > 1).any(axis=1))
        self.voxels.weight[rows[odd]] /= np.maximum(excess[odd], 1) ** 2
        fits.chi2[odd] = self.chi2(rows[odd], present[odd], blocks[odd])
        costs = (self.cost_of_lines(blocks, rows[:, None]) * present).sum(axis=1)
        self.lone_ln_evidence[rows] = -fits.chi2 / 2 - costs

    def chi2(self, spectrum: Indices, present: Bools, blocks: Floats) -> Floats:
        return self.refit(spectrum, present, blocks, np.ones(blocks.shape), 1).chi2

    @functools.cached_property
    def without_lines(self) -> Refits:
        """The fit of each spectrum's level alone, which all the empty windows on it share."""
        none = np.zeros((len(self.noise), 0, self.lone.shape[2]))
        fits = self.refit(np.arange(len(none)), none[..., 0] > 0, none, none, 1)
        return fits._replace(residual=np.zeros((len(none), 0), np.float32))

    def cost_of_lines(self, blocks: Floats, spectrum: Indices) -> Floats:
        """Return what lines that no neighbour predicts cost in ln Z.

        It is what the first stage asks of a faint one, and grows as the parameters are pinned down.
        """
        area = np.sqrt(np.pi) * np.exp(blocks[..., LN_SIGMA])
        squared_snr = (blocks[..., PEAK] / self.noise[spectrum]) ** 2 * area
        least = max(self.least_snr, 1.0) ** 2
        return np.asarray(
            least / 2 + blocks.shape[-1] / 2 * np.log(np.fmax(squared_snr / least, 1))
        )

    def index(self, pixels: Indices) -> Indices:
        """Return the rows of the cube's pixels (..., 2), or NOWHERE for those that it lacks."""
        y, x, usable = self.sky.locate(pixels)
        return np.where(usable, self.rows[y, x], NOWHERE)

    def refit(
        self,
        spectrum: Indices,
        present: Bools,
        mean: Floats,
        variance: Floats,
        n_steps: int,
        *,
        start: Floats | None = None,
        residuals: bool = False,
    ) -> Refits:
        """Begin fits under these priors. The first step doubts them, and so follows the data."""
        n_fits, size = len(spectrum), mean.shape[1] * mean.shape[2]
        covariance = np.zeros((n_fits, size, size))
        doubt = 10 * variance * present[..., None]
        covariance[:, np.arange(size), np.arange(size)] = doubt.reshape(n_fits, size)
        theta = np.clip(mean if start is None else start, self.voxels.lower, self.voxels.upper)
        fits = Refits(
            np.asarray(spectrum % len(self.noise), np.int64),
            present.copy(),
            mean.copy(),
            variance.copy(),
            np.ascontiguousarray(theta),
            precision=np.zeros(mean.shape),
            covariance=covariance,
            ln_evidence=np.zeros(n_fits),
            chi2=np.zeros(n_fits),
            level=np.zeros(n_fits),
            residual=np.zeros((n_fits * residuals, len(self.voxels.x)), np.float32),
        )
        self.advance(fits, n_steps)
        return fits

    def advance(self, fits: Refits, n_steps: int) -> None:
        """Take more steps, in place."""
        work = kernel.new_workspace(fits.theta.shape[1], fits.theta.shape[2], len(self.voxels.x))
        compiled(self.voxels)(self.voxels, fits, n_steps, work)

    def strongest_line(self, projection: Reals, precision: Reals) -> tuple[Floats, Floats]:
        """Return the block and the S/N of the line that best matches each of some spectra.

        They are given as flux over variance, and as one over variance.
        """
        widths, length, filters, squares = self._filters
        n_channels, rows = len(self.axis.x), np.arange(len(projection))
        sums, norms = (
            fft.irfft(fft.rfft(values, length)[:, None] * by, length)[..., :n_channels]
            for values, by in ((projection, filters), (precision, squares))
        )
        norms = np.maximum(norms, 1e-3 * norms.max(axis=2, keepdims=True) + 1e-30)
        x, voxels = self.axis.x, self.voxels
        is_allowed = (x >= voxels.lower[CENTRE]) & (x <= voxels.upper[CENTRE])
        snr = (sums * is_allowed / np.sqrt(norms)).reshape(len(rows), len(widths) * n_channels)
        width, channel = np.divmod(snr.argmax(axis=1), n_channels)
        peak = sums[rows, width, channel] / norms[rows, width, channel]
        extras = (np.full(len(rows), value) for value in self.line.typical().values())
        block = np.stack([peak, x[channel], np.log(widths[width]), *extras], axis=-1)
        return block, snr.max(axis=1).astype(float)

    @functools.cached_property
    def _filters(self) -> tuple[Floats, int, Any, Any]:
        """Return the filters' widths and length, their transforms and those of their squares."""
        n_channels, step_kms = len(self.axis.x), self.axis.channel_kms
        count = max(1, int(np.log(n_channels / 5 / _NARROWEST_FILTER) / np.log(_FILTER_RATIO)) + 1)
        widths = _NARROWEST_FILTER * _FILTER_RATIO ** np.arange(count)
        length = fft.next_fast_len(2 * n_channels, real=True)
        offset_kms = -step_kms * fft.fftfreq(length, 1 / length)
        middle = (self.voxels.lower[CENTRE] + self.voxels.upper[CENTRE]) / 2
        values = self.line.typical() | {"dispersion": step_kms * widths[:, None], "peak": 1.0}
        values["velocity"] = self.axis.middle_kms + step_kms * middle
        profiles = self.line.profile(offset_kms, values).astype(np.float32)
        return widths, length, fft.rfft(profiles), fft.rfft(profiles**2)


def take_rows(table: Table, index: Any) -> Table:
    """Return a copy of some rows of a named tuple of arrays."""
    return type(table)(*(column[index] for column in table))


def put_rows(table: Table, index: Any, rows: Table) -> None:
    for column, values in zip(table, rows, strict=True):
        column[index] = values


def batches(n_items: int, size: int) -> Iterator[Indices]:
    """Share out items of `size` values each, so that memory does not grow with their number."""
    step = max(1, _BATCH_VOXELS // size)
    return (np.arange(first, min(first + step, n_items)) for first in range(0, n_items, step))


def load_kernel(line: LineModel, announce: Callable[[], None]) -> None:
    """Load the kernel, or announce and compile it."""
    row, block, singles = np.zeros(0), np.zeros((0, 0, 0)), np.zeros((0, 0), np.float32)
    voxels = Voxels(
        singles.ravel(), singles, singles, row, row, row, 1.0, line.kernel_shape(1.0, 0.0)
    )
    fits = Refits._make([row.astype(np.int64), singles > 0, *[block] * 5, *[row] * 3, singles])
    arguments = voxels, fits, 1, kernel.new_workspace(1, 1, 1)
    ensure_compiled(compiled(voxels), arguments, announce)


def compiled(voxels: Voxels) -> Any:
    """Return the kernel for these voxels' line shape."""
    return _compiled(*classes_in(voxels))


@functools.cache
def _compiled(*classes: type) -> Any:
    return cached_jit(kernel.refit, *classes, nogil=True, **OPTIONS)


def _weighed(sample: Sample, noise: SpectralNoise, is_absorbed: bool) -> tuple[Reals, Reals]:
    """Return the flux and the weights that the lone fits had, which leave out absorption."""
    if not is_absorbed:
        return noise.weigh(sample.flux, sample.sigma)
    look = first_look(sample.flux, noise, sample.sigma)
    return look.flux, look.fitted_weight


def _terms(lone: Records, noise: SpectralNoise) -> Reals:
    return np.concatenate([lone["baseline"], lone["ripple"]], axis=-1)[:, : len(noise.basis)]


def _baseline_prior(lone: Records, noise: SpectralNoise) -> tuple[Floats, Floats]:
    """Return each baseline's level over its prior's centre, and that prior's width in rms."""
    prior, is_own = noise.baseline, lone["flags"] & int(Flag.OWN_BASELINE) != 0
    width = np.where(is_own, 2 * OWN_WIDTH, np.clip(prior.width[0], 1e-4, 1e4))
    level = ((_terms(lone, noise) - prior.centre) * noise.basis.mean(axis=1)).sum(axis=1)
    return np.where(is_own | np.isinf(prior.width[0]), 0, level), width
