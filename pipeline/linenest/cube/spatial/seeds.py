"""First guesses at a window's sheets: from its lone fits, and from what its sheets leave over."""

import math

import numpy as np
from scipy import sparse

from linenest.arrays import Bools, Floats, Indices, Reals
from linenest.cube.spatial.field import Field, Sky
from linenest.cube.spatial.lattice import RADIUS, TERM_ORDERS, Lattice
from linenest.cube.spatial.sheets import N_TERMS, Sheets, evaluate, refit_samples
from linenest_kernels.models.spectrum.shapes.protocol import CENTRE, LN_SIGMA, PEAK

_N_CANDIDATES = 4  # lone fits that are tried as the seed of a window
_RAGGED = 0.12  # in dispersions
_SAME_SHEET = 0.15  # the squared distance within which two windows describe the same gas
_LN_SIGMA_SCALE = 0.5  # widths that differ by this are as unlike as centres a dispersion apart


def squared_distance(one: Floats, other: Floats) -> Floats:
    """Return how unlike two components are, in velocity and width."""
    offset = (one[..., CENTRE] - other[..., CENTRE]) ** 2
    offset *= np.exp(-one[..., LN_SIGMA]) * np.exp(-other[..., LN_SIGMA])
    return np.asarray(offset + ((one[..., LN_SIGMA] - other[..., LN_SIGMA]) / _LN_SIGMA_SCALE) ** 2)


def from_lone_fits(
    field: Field, lattice: Lattice, centres: Indices, spectrum: Indices, eligible: Bools
) -> Sheets:
    """Follow the components of one spectrum through each window.

    Of the `eligible` spectra nearest the centre, it is the one that the other lone fits bear out.
    """
    n_windows = len(centres)
    nearest = np.argsort(~eligible, axis=1, kind="stable")[:, :_N_CANDIDATES]
    window, rank = np.nonzero(np.take_along_axis(eligible, nearest, axis=1))
    offsets = lattice.steps[nearest[window, rank]] * lattice.spacing
    trend, present, support = _follow(field, lattice, centres[window], offsets, spectrum[window])
    table, row = np.full(nearest.shape, -np.inf), np.zeros(nearest.shape, int)
    table[window, rank], row[window, rank] = support, np.arange(len(window))
    best = row[np.arange(n_windows), table.argmax(axis=1)]
    sheets = Sheets.none(spectrum, *field.lone.shape[1:])
    return afresh(field, lattice, sheets._replace(present=present[best], trend=trend[best]))


def _follow(
    field: Field, lattice: Lattice, centres: Indices, offsets: Indices, spectrum: Indices
) -> tuple[Floats, Bools, Floats]:
    """Return trends through the components at some offsets, and how many spectra support them."""
    blocks = field.sky.blocks_at(centres + offsets)
    blocks, present = np.nan_to_num(blocks), np.isfinite(blocks[..., CENTRE])
    trend = np.zeros((*blocks.shape, N_TERMS))
    # Lattice points may differ by many dispersions, so the first slopes come from adjacent pixels.
    for term, step in (1, (1, 0)), (2, (0, 1)):
        sides = field.sky.blocks_at((centres + offsets)[:, None] + np.outer([1, -1], step))
        found, likeness = _counterparts(sides, blocks[:, None])
        change = (found[..., CENTRE] - blocks[:, None, :, CENTRE]) * np.array([[1], [-1]])
        slope = (likeness * change).sum(axis=1) / (likeness.sum(axis=1) + 0.2)
        trend[..., CENTRE, term] = slope * RADIUS * lattice.spacing
    trend[..., 0] = blocks - np.einsum("wkbt,wt->wkb", trend, lattice.terms(offsets))
    distance = np.hypot(*(lattice.steps - offsets[:, None] / lattice.spacing).transpose(2, 0, 1))
    ridge = np.diag(np.array([0.01, 0.1, 0.5])[TERM_ORDERS])
    for reach in 1.5, 2.5, np.inf:
        mean = evaluate(field, lattice.basis, trend)
        found, likeness = _counterparts(field.lone[spectrum], mean)
        weighted = (likeness * (distance <= reach)[..., None]).swapaxes(1, 2)[:, :, None]
        weighted = weighted * lattice.basis.T
        gradient = weighted @ (found - mean).swapaxes(1, 2)
        trend += np.linalg.solve(weighted @ lattice.basis + ridge, gradient).swapaxes(2, 3)
    return trend, present, (likeness * present[:, None]).sum(axis=(1, 2))


def _counterparts(lone: Floats, blocks: Floats) -> tuple[Floats, Floats]:
    """Return the `lone` components that are most like `blocks`, and their likeness from 0 to 1."""
    shape = np.broadcast_shapes((*lone.shape[:2], 1), blocks.shape[:3])
    least, nearest = np.full(shape, np.inf), np.zeros(shape, np.intp)
    for component in np.flatnonzero(np.isfinite(lone[..., PEAK]).any(axis=(0, 1))):
        distance = squared_distance(blocks, lone[:, :, component, None])
        np.putmask(nearest, distance < least, component)
        np.fmin(distance, least, out=least)
    nearest += lone.shape[2] * np.arange(math.prod(shape[:2])).reshape(*shape[:2], 1)
    found = lone.reshape(-1, lone.shape[3]).take(nearest, axis=0)
    return np.where(np.isinf(least)[..., None], blocks, found), np.exp(-least / 3)


def likeness_next_door(sky: Sky, pixels: Indices) -> Floats:
    """Return how like the lone components of windows' `pixels` are to those of adjacent pixels."""
    blocks = sky.blocks_at(pixels)
    _, likeness = _counterparts(sky.blocks_at(np.add(pixels, (0, 1))), blocks)
    return np.asarray(
        likeness.sum(axis=(1, 2)) / (np.isfinite(blocks[..., PEAK]).sum(axis=(1, 2)) + 1)
    )


def from_wider(
    field: Field, lattice: Lattice, spectrum: Indices, wider: Sheets, terms: Floats
) -> Sheets:
    """Restate the sheets of wider windows, whose polynomials have these `terms` at the spectra."""
    change = np.linalg.pinv(lattice.basis) @ terms
    trend = np.einsum("wab,wkpb->wkpa", change, wider.trend)
    shape = wider.covariance.shape
    change = change.astype(np.float32)
    covariance = change @ wider.covariance.reshape(*shape[:2], math.prod(shape[2:]))
    covariance = change[:, None] @ covariance.reshape(*shape[:3], math.prod(shape[3:]))
    covariance = covariance.reshape(shape)
    theta = evaluate(field, lattice.basis, trend)
    return wider._replace(spectrum=spectrum, trend=trend, covariance=covariance, theta=theta)


def afresh(field: Field, lattice: Lattice, sheets: Sheets) -> Sheets:
    """Return sheets with the same trends, and all else still to be fitted."""
    fresh = Sheets.none(sheets.spectrum, *sheets.scatter.shape[1:])
    for sheet in range(sheets.present.shape[1]):
        (where,) = np.nonzero(sheets.present[:, sheet])
        fresh.add(field, lattice, where, sheets.trend[where, sheet])
    return fresh


def from_neighbours(field: Field, lattice: Lattice, others: Sheets, step: Indices) -> Sheets:
    """Restate the trends of windows that lie `step` pixels away."""
    offsets = lattice.steps * lattice.spacing - step
    # A quadratic is a poor guide outside its own window.
    weighted = lattice.basis.T * np.where(np.hypot(*offsets.T) <= RADIUS * lattice.spacing, 1, 0.01)
    ridge = np.diag(0.5 * (TERM_ORDERS == 2))
    shift = np.linalg.solve(weighted @ lattice.basis + ridge, weighted @ lattice.terms(offsets))
    return afresh(field, lattice, others._replace(trend=others.trend @ shift.T))


def agree(field: Field, lattice: Lattice, sheets: Sheets, others: Sheets, step: Indices) -> Bools:
    """Tell which windows have the same sheets as the `others`, halfway between them."""
    one = evaluate(field, lattice.terms(step[None] / 2), sheets.trend)[:, 0]
    other = evaluate(field, lattice.terms(-step[None] / 2), others.trend)[:, 0]
    is_same = squared_distance(one[:, :, None], other[:, None]) < _SAME_SHEET
    is_shared = (is_same & sheets.present[:, :, None]).any(axis=1)
    return np.asarray((is_shared | ~others.present).all(axis=1) & (sheets.count == others.count))


def from_jumps(field: Field, lattice: Lattice, sheets: Sheets) -> tuple[Bools, Sheets]:
    """Return the windows in which a sheet's velocity is ragged, and their sheets with it torn.

    Its spectra are shared between two level sheets, as they would be on the two sides of a shock.
    """
    raggedness = sheets.scatter[..., CENTRE] * np.exp(-2 * sheets.trend[..., LN_SIGMA, 0])
    raggedness *= sheets.present
    is_torn = raggedness.max(axis=1) > _RAGGED**2
    sheets, which = sheets.rows(is_torn), raggedness[is_torn].argmax(axis=1)
    rows = np.arange(len(which))
    theta = sheets.theta[rows, :, which]
    weight = (sheets.weight * np.maximum(theta[..., PEAK], 0) ** 2)[..., None] + 1e-30
    middle = (weight * theta).sum(axis=1, keepdims=True) / weight.sum(axis=1, keepdims=True)
    is_above = (theta > middle)[..., CENTRE, None]
    for slot, side in (which, is_above), (sheets.count, ~is_above):
        trend, share = np.zeros((len(rows), theta.shape[2], N_TERMS)), weight * side + 1e-60
        trend[..., 0] = (share * theta).sum(axis=1) / share.sum(axis=1)
        trend[:, PEAK] = np.einsum(
            "ts,ws->wt", np.linalg.pinv(lattice.basis), (theta * side)[..., PEAK]
        )
        sheets.trend[rows, slot], sheets.present[rows, slot] = trend, True
    return is_torn, afresh(field, lattice, sheets)


def from_residuals(field: Field, lattice: Lattice, sheets: Sheets) -> tuple[Floats, Floats]:
    """Return the trend and the S/N of the strongest line that each window's sheets leave over.

    The residuals are stacked as they are, and along the velocities of each sheet.
    """
    n_windows, n_channels, counts = len(sheets.spectrum), len(field.voxels.x), sheets.count
    (lit,), (empty,) = np.nonzero(counts), np.nonzero(counts == 0)
    projection, precision = _weighted_residuals(field, lattice, sheets.rows(lit))
    stacks = np.zeros((2, n_windows, projection.shape[2]), np.float32)
    stacks[:, lit] = projection.sum(axis=1), precision.sum(axis=1)
    stacks[:, empty] = _stack_empty(field, sheets.spectrum[empty], sheets.weight[empty])
    trend = np.zeros((n_windows, field.lone.shape[2], N_TERMS))
    trend[..., 0], snr = field.strongest_line(*stacks)
    for sheet in range(counts.max(initial=0)):
        rows = lit[some := counts[lit] > sheet]
        flow = sheets.trend[rows, sheet, CENTRE] * (TERM_ORDERS > 0)
        shift = np.rint((flow[:, None] * lattice.basis).sum(axis=2)).astype(int)
        shift = np.clip(shift, -n_channels, n_channels)
        blocks, found = field.strongest_line(
            _stack(projection[some], shift), _stack(precision[some], shift)
        )
        is_better = found > snr[rows]
        better = rows[is_better]
        trend[better, CENTRE], trend[better, :, 0] = flow[is_better], blocks[is_better]
        snr[better] = found[is_better]
    return trend, snr


def crest_and_trough(field: Field, spectrum: Indices, weight: Floats) -> tuple[Floats, Floats]:
    """Return the S/N of the strongest line and of the deepest dip in windows' stacked spectra."""
    stacked, norm = _stack_empty(field, spectrum, weight)
    return field.strongest_line(stacked, norm)[1], field.strongest_line(-stacked, norm)[1]


def _stack_empty(field: Field, spectrum: Indices, weight: Floats) -> tuple[Reals, Reals]:
    """Return the sums of `_weighted_residuals` over windows with no sheet, which share spectra."""
    rows, place = np.unique(spectrum, return_inverse=True)
    starts = np.arange(len(spectrum) + 1) * spectrum.shape[1]
    entries = weight.ravel().astype(np.float32), place.ravel(), starts
    summing = sparse.csr_array(entries, (len(spectrum), len(rows)))
    precision = field.voxels.weight[rows] ** 2
    residual = field.voxels.flux[rows] - field.without_lines.level[rows, None].astype(np.float32)
    return summing @ (residual * precision), summing @ precision


def _weighted_residuals(field: Field, lattice: Lattice, sheets: Sheets) -> tuple[Reals, Reals]:
    """Return each voxel's residual over its variance, and one over that variance."""
    fits = refit_samples(field, lattice, sheets, sheets.count.max(initial=0), 1, residuals=True)
    weight = field.voxels.weight[sheets.spectrum]
    tapered = weight * sheets.weight[..., None].astype(np.float32)
    return tapered * fits.residual.reshape(weight.shape), tapered * weight


def _stack(spectra: Reals, shift: Indices) -> Floats:
    """Sum each window's spectra, each moved down by its own number of channels."""
    n_windows, n_samples, n_channels = spectra.shape
    padded = np.pad(spectra, ((0, 0), (0, 0), (n_channels, n_channels)))
    views = np.lib.stride_tricks.sliding_window_view(padded, n_channels, axis=2)
    moved = views[np.arange(n_windows)[:, None], np.arange(n_samples), n_channels + shift]
    return np.asarray(moved.sum(axis=1))
