"""Fitting a given number of sheets to the spectra of each window.

In a window, every parameter of a sheet follows a quadratic in position, and each spectrum departs
from that by a random amount. This is a nonlinear mixed-effects model, and is fitted by turns of
linearising it and solving it. The sizes of the slopes, the curvatures and the departures are those
of the highest evidence, found by MacKay's fixed-point rule.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import lapack

from linenest.arrays import Bools, Floats, Indices
from linenest.cube.spatial.field import NOWHERE, Field, batches, put_rows, take_rows
from linenest.cube.spatial.lattice import TERM_ORDERS, Lattice
from linenest_kernels.models.spatial.refit import Refits
from linenest_kernels.models.spectrum.shapes.protocol import CENTRE, FIRST_EXTRA, LN_SIGMA, PEAK

N_TERMS = len(TERM_ORDERS)
# What is expected before the data speak, for the peak, velocity, ln(dispersion) and any further
# parameter, in `natural_units`: the departures, then the change out to the rim at each order.
_USUAL_SCATTER = np.array([0.15, 0.15, 0.07, 0.05])
_USUAL_TREND = np.array([[2, 0.4, 0.3], [np.nan, 1, 0.3], [1, 0.1, 0.05], [0.4, 0.1, 0.05]])
_MOST_SCATTER = np.array([3.0, 0.7, 0.35, 0.3])  # beyond it the neighbours predict nothing
_HYPERPRIOR_DOF = 1.0
_FAINT_SCATTER = 0.3  # the share of a peak's variance that remains where the sheet fades out
_TOLERANCE = 3.0  # in ln Z: a spectrum whose lone fit is better by more begins to be an outlier
SHEET_COST = 5.0  # in ln Z; with the Occam factor, noise makes a sheet in under 1 window of 10,000
_IS_ORDER = (TERM_ORDERS[:, None] == np.arange(3)).astype(float)


class Sheets(NamedTuple):
    """The models of some windows, a row each. The sheets that are present come first."""

    spectrum: Indices  # (windows, samples), rows of the field
    present: Bools  # (windows, sheets)
    trend: Floats  # (windows, sheets, block, terms)
    scatter: Floats  # (windows, sheets, block): the variance of the departures
    height: Floats  # (windows, sheets): the rms peak
    theta: Floats  # (windows, samples, sheets, block): each spectrum's own parameters
    covariance: Floats  # of the trend: (windows, terms, terms, parameters, parameters)
    weight: Floats  # (windows, samples): the lattice's, less for outliers
    cost: Floats  # in ln Z, of the trends and the scales
    ln_odds: Floats  # against the lone fits, with that cost paid

    @classmethod
    def none(cls, spectrum: Indices, n_sheets: int, block_size: int) -> Sheets:
        """Return windows with room for sheets, which are yet to be fitted."""
        shape, size = (len(spectrum), n_sheets, block_size), n_sheets * block_size
        return cls(
            spectrum,
            np.zeros(shape[:2], bool),
            np.zeros((*shape, N_TERMS)),
            np.ones(shape),
            np.ones(shape[:2]),
            np.zeros((*spectrum.shape, *shape[1:])),
            np.zeros((shape[0], N_TERMS, N_TERMS, size, size), np.float32),
            np.zeros(spectrum.shape),
            np.zeros(shape[0]),
            np.full(shape[0], -np.inf),
        )

    @property
    def count(self) -> Indices:  # type: ignore[override]
        return np.asarray(self.present.sum(axis=1))

    def rows(self, index: Any) -> Sheets:
        """Return a copy of some windows."""
        return take_rows(self, index)

    def put(self, index: Any, others: Sheets) -> None:
        put_rows(self, index, others)

    def add(self, field: Field, lattice: Lattice, where: Indices, trend: Floats) -> None:
        """Give some windows one more sheet each, with a wide scatter."""
        slot = self.count[where]
        mean = evaluate(field, lattice.basis, trend[:, None])[:, :, 0]
        height = _height(field, self.spectrum[where], mean[:, :, None])
        units = natural_units(field, trend[:, None], height)[:, 0]
        self.present[where, slot], self.trend[where, slot] = True, trend
        self.theta[where, :, slot], self.height[where, slot] = mean, height[:, 0]
        self.scatter[where, slot] = (2 * _by_parameter(_USUAL_SCATTER, field) * units) ** 2

    def drop(self, which: Indices) -> None:
        """Take one sheet from each window. The last takes its place."""
        rows, last = np.arange(len(which)), self.count - 1
        for column in self.trend, self.scatter, self.height, self.theta.swapaxes(1, 2):
            column[rows, which] = column[rows, last]
        self.present[rows, last] = False


def evaluate(field: Field, terms: Floats, trend: Floats) -> Floats:
    """Return the sheets' parameters at some places, shape (windows, places, sheets, block).

    A sheet ends where its peak would be negative.
    """
    n_windows, n_sheets, block_size, _ = trend.shape
    values = terms @ trend.reshape(n_windows, n_sheets * block_size, N_TERMS).swapaxes(1, 2)
    values = values.reshape(n_windows, terms.shape[-2], n_sheets, block_size)
    lower = np.where(np.arange(block_size) == PEAK, 0, field.voxels.lower)
    return np.asarray(np.clip(values, lower, field.voxels.upper))


def variance_about(mean: Floats, scatter: Floats, height: Floats) -> Floats:
    """Return the variance of the departures from `mean`. Bright gas varies more than faint."""
    variance = np.broadcast_to(scatter[:, None], mean.shape).copy()
    brightness = (mean[..., PEAK] / height[:, None]) ** 2
    variance[..., PEAK] *= _FAINT_SCATTER + (1 - _FAINT_SCATTER) * brightness
    return variance


def natural_units(field: Field, trend: Floats, height: Floats) -> Floats:
    """Return each parameter's scale: the rms peak, the dispersion, 1, and any other's range."""
    lower, upper = field.voxels.lower, field.voxels.upper
    units = np.broadcast_to(upper - lower, trend.shape[:3]).copy()
    units[..., PEAK], units[..., LN_SIGMA] = height, 1.0
    ln_sigma = np.clip(trend[..., LN_SIGMA, 0], max(lower[LN_SIGMA], 0.0), upper[LN_SIGMA])
    units[..., CENTRE] = np.exp(ln_sigma)
    return units


def fit_sheets(field: Field, lattice: Lattice, sheets: Sheets, n_turns: int) -> Sheets:
    """Improve the windows' models in place, and return them. With no turns, only judge them."""
    counts = sheets.count
    for count in np.unique(counts):
        (alike,) = np.nonzero(counts == count)
        for part in batches(
            len(alike), len(lattice.basis) * (1 + count * sheets.theta.shape[3]) ** 2
        ):
            # Only turns touch the covariance, which is most of a window's size.
            table = sheets if count and n_turns else sheets._replace(covariance=sheets.cost.copy())
            some = table.rows(alike[part])
            _Fit(field, lattice, some, count, 1 if n_turns else 4).run(n_turns if count else 0)
            table.put(alike[part], some)
    return sheets


def refit_samples(
    field: Field,
    lattice: Lattice,
    sheets: Sheets,
    count: int,
    n_steps: int,
    *,
    residuals: bool = False,
) -> Refits:
    """Take steps in each spectrum of the windows, under their first `count` sheets."""
    if not count and not residuals:
        return take_rows(field.without_lines, sheets.spectrum.ravel())
    mean = evaluate(field, lattice.basis, sheets.trend[:, :count])
    variance = variance_about(mean, sheets.scatter[:, :count], sheets.height[:, :count])
    present = sheets.present[:, None, :count] & (sheets.spectrum != NOWHERE)[..., None]
    mean, variance, start = (
        each.reshape(sheets.spectrum.size, *each.shape[2:])
        for each in (mean, variance, sheets.theta[:, :, :count])
    )
    given = sheets.spectrum.ravel(), present.reshape(mean.shape[:2]), mean, variance
    return field.refit(*given, n_steps, start=start, residuals=residuals)


def unpredicted_share(field: Field, lattice: Lattice, sheets: Sheets) -> Floats:
    """Return the share of the lines' power that the trends alone miss, in a usual spectrum."""
    fits = refit_samples(field, lattice, sheets, sheets.count.max(initial=0), 1)
    variance = np.einsum("nii->ni", fits.covariance).reshape(fits.theta.shape)
    n_free = ((1 - variance * fits.precision) * fits.present[..., None]).sum(axis=(1, 2))
    missed = field.chi2(fits.spectrum, fits.present, fits.mean) - fits.chi2 - 2 * n_free
    power = np.maximum(field.chi2(fits.spectrum, fits.present & False, fits.mean) - fits.chi2, 0)
    weight = sheets.weight / (power + field.least_snr**2 + 1).reshape(sheets.weight.shape)
    missed, power = ((weight * each.reshape(weight.shape)).sum(axis=1) for each in (missed, power))
    return np.asarray(missed / (power + 1e-30))


class _Fit:
    """The fit of windows that have the same number of sheets."""

    def __init__(
        self, field: Field, lattice: Lattice, sheets: Sheets, count: int, n_steps: int
    ) -> None:
        self.field, self.lattice, self.sheets, self.count = field, lattice, sheets, count
        self.trend, self.scatter = sheets.trend[:, :count], sheets.scatter[:, :count]
        self.height = sheets.height[:, :count]
        self.fits = refit_samples(field, lattice, sheets, count, n_steps)
        self.shape = (*sheets.spectrum.shape, *self.scatter.shape[1:])
        self.size = count * self.shape[-1]
        self.theta, self.mean, self.precision = (
            each.reshape(self.shape)
            for each in (self.fits.theta, self.fits.mean, self.fits.precision)
        )
        self.own_covariance = self.fits.covariance.reshape(*self.shape[:2], self.size, self.size)
        self.base_weight = lattice.weight * (sheets.spectrum != NOWHERE)
        self.spread = self._usual()[1]  # the variance of the trend's terms, by order
        self._measure_spread(np.zeros(self.trend.shape) + (TERM_ORDERS > 0))

    def run(self, n_turns: int) -> None:
        gain = self._weigh()
        for turn in range(n_turns):
            if turn:
                self.field.advance(self.fits, 1)
                gain = self._weigh()
            self.sheets.cost[:] = self._turn(is_last=turn == n_turns - 1)
        self.sheets.theta[:, :, : self.count] = self.theta
        ln_odds = gain - self.sheets.cost
        self.sheets.ln_odds[:] = np.where(np.isfinite(ln_odds), ln_odds, -np.inf)

    def _weigh(self) -> Floats:
        """Set the spectra's weights, and return what the sheets gain on their lone fits."""
        gain = self.fits.ln_evidence.reshape(self.shape[:2])
        gain = gain - self.field.lone_ln_evidence[self.sheets.spectrum]
        # Noise may take a peak below zero, but a fit earns nothing by going farther.
        peak_variance = self._own_variance()[..., PEAK] + 1e-30
        depth = np.maximum(-self.theta[..., PEAK] / np.sqrt(peak_variance) - 2, 0)
        gain = np.where(self.base_weight > 0, gain - (depth**2).sum(axis=2), 0)
        lack, weight = np.log1p(np.maximum(-gain, 0) / _TOLERANCE), self.base_weight
        usual = (weight * lack).sum(axis=1, keepdims=True) / weight.sum(axis=1, keepdims=True)
        self.sheets.weight[:] = weight * np.exp(np.minimum(usual - lack, 0))
        return np.asarray((weight * (np.maximum(gain, 0) - _TOLERANCE * lack)).sum(axis=1))

    def _turn(self, *, is_last: bool) -> Floats:
        """Move the trends and the scales, and return what they cost in ln Z."""
        n_windows, n_samples, size = *self.shape[:2], self.size
        basis, weight = self.lattice.basis, self.sheets.weight
        # A spectrum holds the trend by its prior's precision, less what it yields to that prior.
        held = self.precision.copy()
        held[..., PEAK] *= self.mean[..., PEAK] > 0
        pull = (held * (self.theta - self.mean)).reshape(n_windows, n_samples, size)
        held = held.reshape(pull.shape)
        information = self.own_covariance * held[..., None]
        information *= -held[..., None, :]
        information = information.reshape(n_windows, n_samples, -1)
        information[..., :: size + 1] += held
        pairs = (basis[:, :, None] * basis[:, None]).reshape(n_samples, -1)
        normal = (pairs.T * weight[:, None]) @ information
        normal = normal.reshape(n_windows, N_TERMS, N_TERMS, size, size).transpose(0, 3, 1, 4, 2)
        normal = normal.reshape(n_windows, size * N_TERMS, size * N_TERMS)
        prior = 1 / self.spread[..., TERM_ORDERS]
        np.einsum("wii->wi", normal)[...] += prior.reshape(n_windows, -1)
        restoring = prior * self.trend * (TERM_ORDERS > 0)
        gradient = (pull.swapaxes(1, 2) @ (weight[..., None] * basis)).reshape(prior.shape)
        inverse_factor = _invert_factors(normal)
        half = inverse_factor @ (gradient - restoring).reshape(n_windows, -1, 1)
        step = (inverse_factor.swapaxes(1, 2) @ half).reshape(prior.shape)
        variance = np.einsum("wki,wki->wi", inverse_factor, inverse_factor).reshape(prior.shape)
        cost = 0.5 * (restoring * self.trend - np.log(prior)).sum(axis=(1, 2, 3))
        cost -= np.log(np.einsum("wii->wi", inverse_factor)).sum(axis=1)
        cost += self.count * SHEET_COST + self._cost_of_scales()
        if is_last:
            whole = inverse_factor.swapaxes(1, 2) @ inverse_factor
            whole = whole.reshape(n_windows, size, N_TERMS, size, N_TERMS)
            self.sheets.covariance[...] = 0
            self.sheets.covariance[..., :size, :size] = whole.transpose(0, 2, 4, 1, 3)
        self._move(step, held)
        determined = np.clip(1 - variance * prior, 0, 1)
        self._measure_scatter(determined.sum(axis=-1))
        self._measure_spread(determined)
        variance = variance_about(self.mean, self.scatter, self.height)
        self.fits.variance[...] = variance.reshape(self.fits.variance.shape)
        return np.asarray(cost)

    def _move(self, step: Floats, held: Floats) -> None:
        """Take the trends' step, shortened if it is long, and let each spectrum follow."""
        units = natural_units(self.field, self.trend, self.height)
        length = (np.sqrt(np.square(step).sum(axis=-1)) / units)[..., CENTRE:].max(axis=(1, 2))
        self.trend += step / np.maximum(length / 0.7, 1)[:, None, None, None]
        mean = evaluate(self.field, self.lattice.basis, self.trend)
        shift = (mean - self.mean).reshape(held.shape) * held
        self.theta += np.einsum("wsij,wsj->wsi", self.own_covariance, shift).reshape(self.shape)
        np.clip(self.theta, self.field.voxels.lower, self.field.voxels.upper, out=self.theta)
        self.mean[...] = mean
        self.height[...] = _height(self.field, self.sheets.spectrum, mean)

    def _measure_scatter(self, n_trend_terms: Floats) -> None:
        weight = self.sheets.weight
        squares = np.einsum("ws,wskb->wkb", weight, self.precision * (self.theta - self.mean) ** 2)
        told = 1 - self._own_variance() * self.precision
        count = np.einsum("ws,wskb->wkb", weight, told)
        count *= np.maximum(1 - n_trend_terms / weight.sum(axis=1)[:, None, None], 0.3)
        total = squares * self.scatter + _HYPERPRIOR_DOF * self._usual()[0]
        units = natural_units(self.field, self.trend, self.height)
        most = (_by_parameter(_MOST_SCATTER, self.field) * units) ** 2
        self.scatter[...] = np.minimum(total / (np.maximum(count, 0) + _HYPERPRIOR_DOF), most)

    def _measure_spread(self, determined: Floats) -> None:
        usual = self._usual()[1]
        self.spread = np.square(self.trend) @ _IS_ORDER + _HYPERPRIOR_DOF * usual
        self.spread /= determined @ _IS_ORDER + _HYPERPRIOR_DOF
        self.spread[..., 0] = usual[..., 0]  # the mean values have vague priors

    def _cost_of_scales(self) -> Floats:
        scatter, spread = self._usual()
        ratio = np.concatenate([(scatter / self.scatter)[..., None], spread / self.spread], axis=-1)
        return np.asarray(_HYPERPRIOR_DOF / 2 * (ratio - np.log(ratio) - 1).sum(axis=(1, 2, 3)))

    def _usual(self) -> tuple[Floats, Floats]:
        units = natural_units(self.field, self.trend, self.height)
        spread = _by_parameter(_USUAL_TREND, self.field) * units[..., None]
        spread[..., CENTRE, 0] = len(self.field.axis.x) / np.sqrt(2 * np.pi)
        return (_by_parameter(_USUAL_SCATTER, self.field) * units) ** 2, spread**2

    def _own_variance(self) -> Floats:
        return np.asarray(np.einsum("wsii->wsi", self.own_covariance).reshape(self.shape))


def _height(field: Field, spectrum: Indices, mean: Floats) -> Floats:
    """Return the rms peak of each sheet, which is never far under the noise."""
    used = spectrum != NOWHERE
    squares = (
        mean[..., PEAK] ** 2 + (0.3 * np.where(used, field.noise[spectrum], 0)[..., None]) ** 2
    )
    return np.asarray(np.sqrt((squares * used[..., None]).sum(axis=1) / used.sum(axis=1)[:, None]))


def _by_parameter(table: Floats, field: Field) -> Floats:
    return table[np.minimum(np.arange(len(field.line.parameters)), FIRST_EXTRA)]


def _invert_factors(matrices: Floats) -> Floats:
    """Return the inverses of the lower Cholesky factors; NaN where a fit has gone astray."""
    for matrix in matrices:
        factor, failed = lapack.dpotrf(matrix.T, lower=False, overwrite_a=True)
        matrix[...] = (
            np.nan if failed else lapack.dtrtri(factor, lower=False, overwrite_c=True)[0].T
        )
    return matrices
