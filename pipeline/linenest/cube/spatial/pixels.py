"""Fitting each pixel under the sheets of the four windows around it.

A pixel keeps its lone fit unless those sheets explain it at least as well.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from linenest.arrays import Bools, Floats, Indices
from linenest.cube.cubelets import Box, blocks
from linenest.cube.spatial.continuity import N_SWEEPS, PixelFits
from linenest.cube.spatial.field import N_STEPS, Field, Sky, put_rows, take_rows
from linenest.cube.spatial.seeds import squared_distance
from linenest.cube.spatial.selection import Windows
from linenest.cube.spatial.sheets import Sheets, evaluate, variance_about
from linenest_kernels.models.spatial.refit import Refits
from linenest_kernels.models.spectrum.shapes.protocol import CENTRE, LN_SIGMA, PEAK

_CORNERS = np.array([(0, 0), (0, 1), (1, 0), (1, 1)])
_PART_VALUES = 2**20  # that an array of one part of a tile may hold
_OWN_SAY = 0.5  # the power of a pixel's own evidence in the choice among its windows
# In ln Z, for a line that has passed the first stage's threshold, and for noise's second chance.
_SEEN_ALONE, _NOT_SEEN_ALONE = 4.0, -2.0
_SAME_SHEET = 0.6  # the squared distance within which two windows describe the same gas


class _Priors(NamedTuple):
    present: Bools
    mean: Floats
    variance: Floats
    covariance: Floats  # of the mean


def fit_pixels(sky: Sky, windows: Windows, tile: Box) -> Iterator[tuple[PixelFits, Bools]]:
    """Fit a tile in parts. Yield each one's fits with its margin, and which to keep."""
    size = max(len(sky.axis.x), len(_CORNERS) * windows.sheets.covariance[0, 0, 0].size)
    for part in blocks(tile.shape, max(math.isqrt(_PART_VALUES // size) - 2 * N_SWEEPS, 8)):
        y0, y1, x0, x1 = np.add(part, [tile.y0, tile.y0, tile.x0, tile.x0])
        wider = np.mgrid[y0 - N_SWEEPS : y1 + N_SWEEPS, x0 - N_SWEEPS : x1 + N_SWEEPS]
        if fits := _fit(sky, windows, wider.reshape(2, -1).T):
            is_inside = ((fits.pixels >= (y0, x0)) & (fits.pixels < (y1, x1))).all(axis=1)
            yield fits, fits.is_joint & is_inside


def _fit(sky: Sky, windows: Windows, pixels: Indices) -> PixelFits | None:
    """Fit those of some pixels (n, 2), in reading order, that lie in a useful window."""
    lattice, sheets = windows.lattice, windows.sheets
    window = windows.at(pixels[:, None] // lattice.stride + _CORNERS)
    fraction = ((pixels % lattice.stride + 0.25) / (lattice.stride - 0.5))[:, None]
    nearness = np.where(_CORNERS, fraction, 1 - fraction).prod(axis=2)
    nearness *= ((sheets.ln_odds > 0) & (sheets.count > 0))[window]
    if not (rows := nearness.any(axis=1) & sky.locate(pixels)[2]).any():
        return None
    pixels, window = pixels[rows], window[rows]
    field, spectrum = Field.of(sky, pixels), np.arange(len(pixels))
    terms = lattice.terms(pixels[:, None] - lattice.centres(windows.grid)[window])
    priors, start = _blend(field, sheets, spectrum, window, terms, nearness[rows])
    fits = field.refit(spectrum, *priors[:3], N_STEPS, start=start, residuals=True)
    _add_own_line(field, fits)
    found = PixelFits.of(field, pixels, fits, lattice.variance_share * priors.covariance)
    found.settle()
    return found


def _blend(
    field: Field,
    sheets: Sheets,
    spectrum: Indices,
    window: Indices,
    terms: Floats,
    nearness: Floats,
) -> tuple[_Priors, Floats]:
    """Return each pixel's prior, and a start for its fit.

    The nearest window that suits the pixel gives the sheets. Their values are averaged over the
    windows that share them, so that the maps do not jump from one window to the next.
    """
    rows, shape = np.arange(len(spectrum)), (*window.shape, *sheets.scatter.shape[1:])
    every = window.ravel()
    mean = evaluate(field, terms.reshape(len(every), 1, terms.shape[-1]), sheets.trend[every])
    variance = variance_about(mean, sheets.scatter[every], sheets.height[every])
    present = sheets.present[window] & (nearness > 0)[..., None]
    flat = present.reshape(len(every), shape[2]), mean[:, 0], variance[:, 0]
    fits = field.refit(np.repeat(spectrum, len(_CORNERS)), *flat, N_STEPS)
    mean, variance, theta = (each.reshape(shape) for each in (mean, variance, fits.theta))
    ln_evidence = np.where(nearness > 0, fits.ln_evidence.reshape(window.shape), -np.inf)
    say = nearness * np.exp(_OWN_SAY * (ln_evidence - ln_evidence.max(axis=1, keepdims=True)))
    # Windows that agree on the number of sheets vote together.
    counts = present.sum(axis=2)
    votes = ((counts[:, :, None] == counts[:, None]) * say[:, None]).sum(axis=2)
    best = (votes + 1e-3 * say).argmax(axis=1)
    start = theta[rows, best]
    distance = squared_distance(start[:, None, :, None], theta[:, :, None])
    distance = np.where(present[:, :, None], distance, np.inf)
    same = distance.argmin(axis=3)[..., None]
    share = say[..., None] * np.exp(-distance.min(axis=3) / _SAME_SHEET) + 1e-300
    share = (share / share.sum(axis=1, keepdims=True))[..., None]
    mean, variance = (
        (share * np.take_along_axis(each, same, axis=2)).sum(axis=1) for each in (mean, variance)
    )
    covariance = np.zeros((len(rows), *sheets.covariance.shape[3:]))
    window, terms = window[rows, best], terms[rows, best]
    for index in np.unique(window):
        own = terms[window == index]
        pairs = own[:, :, None] * own[:, None]
        covariance[window == index] = np.einsum("nab,abij->nij", pairs, sheets.covariance[index])
    return _Priors(present[rows, best], mean, variance, covariance), start


def _add_own_line(field: Field, fits: Refits) -> None:
    """Give one more component to spectra that hold a line of their own, such as a small cloud.

    It must be about as significant as the first stage requires.
    """
    weight = field.voxels.weight[fits.spectrum]
    lines, snr = field.strongest_line(fits.residual * weight, weight**2)
    (rows,) = np.nonzero((snr > 0.6 * field.least_snr) & ~fits.present[:, -1])
    present = fits.present[rows]
    mean, variance, start = fits.mean[rows], fits.variance[rows], fits.theta[rows]
    new, lines = (np.arange(len(rows)), present.sum(axis=1)), lines[rows]
    width = np.tile(field.voxels.upper - field.voxels.lower, (len(rows), 1))
    width[:, PEAK], width[:, LN_SIGMA] = 10 * lines[:, PEAK], 1.0
    width[:, CENTRE] = 5 * np.exp(lines[:, LN_SIGMA])
    present[new], mean[new], start[new], variance[new] = True, lines, lines, width**2
    trial = field.refit(
        fits.spectrum[rows], present, mean, variance, N_STEPS, start=start, residuals=True
    )
    # The usual cost of a line replaces the Occam factor of this arbitrary prior.
    own_variance = np.einsum("nii->ni", trial.covariance).reshape(mean.shape)[new]
    trial.ln_evidence[...] -= 0.5 * np.log(own_variance * trial.precision[new]).sum(axis=1)
    trial.ln_evidence[...] -= field.cost_of_lines(trial.theta[new], trial.spectrum)
    n_alone = np.isfinite(field.lone[trial.spectrum, :, PEAK]).sum(axis=1)
    trial.ln_evidence[...] += np.where(n_alone >= present.sum(axis=1), _SEEN_ALONE, _NOT_SEEN_ALONE)
    is_better = (trial.ln_evidence > fits.ln_evidence[rows]) & (trial.theta[new][:, PEAK] > 0)
    put_rows(fits, rows[is_better], take_rows(trial, is_better))
