"""Choosing each window's sheets by their evidence."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from linenest.arrays import Bools, Floats, Indices
from linenest.cube.cubelets import Box
from linenest.cube.spatial import seeds
from linenest.cube.spatial.field import NOWHERE, Field, Sky, batches
from linenest.cube.spatial.lattice import SIDES, Lattice
from linenest.cube.spatial.sheets import SHEET_COST, Sheets, fit_sheets, unpredicted_share
from linenest_kernels.models.spectrum.shapes.protocol import PEAK

_LEAST_SAMPLES = 4
_N_TURNS = 3  # a model that is tried gets twice this, unless it is hopeless halfway
_HOPELESS = 25.0  # in ln Z
_LEAST_NEW_SNR = 3.5  # of a line in the stacked residuals, for a sheet to be tried there
_FEW_LINES = 4  # of a window's spectra: noise alone may give lines in fewer
_DEEP_TROUGH = 3.2  # in S/N, averaged over five windows; noise gives about 2.5
_SECURE_SNR = 8.0  # of a sheet whose removal is not worth trying
_MOST_UNPREDICTED = 0.4  # of the lines' power; unrelated spectra have 1 or more
_LEAST_LIKENESS = 0.55  # unrelated spectra have about 0.2, and a sky seen through a beam 0.8
_WIDER_ODDS = 3.0  # in ln Z; the narrower windows have tried more models, and so overfit more


class Windows(NamedTuple):
    """A grid of windows, and their sheets in reading order."""

    lattice: Lattice
    grid: Box
    sheets: Sheets

    def at(self, places: Indices) -> Indices:
        """Return the windows at some rows and columns (..., 2), or the nearest that there are."""
        inside = np.moveaxis(places - (self.grid.y0, self.grid.x0), -1, 0)
        return np.asarray(np.ravel_multi_index(tuple(inside), self.grid.shape, mode="clip"))

    def nearest(self, pixels: Indices) -> Indices:
        return self.at((pixels + self.lattice.stride // 2) // self.lattice.stride)


def find_sheets(sky: Sky, lattice: Lattice, grid: Box, wider: Windows | None) -> Windows:
    """Return the best model of each window. Its odds are under one where it is of no use.

    With `wider` windows, these keep the sheets of those unless their own have more evidence.
    """
    centres = lattice.centres(grid)
    y, x, usable = sky.locate(samples := lattice.samples(centres))
    has_lines = (usable & (sky.lone["n_gauss"][y, x] > 0)).sum(axis=1) > 1
    is_used = usable.sum(axis=1) >= _LEAST_SAMPLES
    if wider is not None:
        # Empty sky stays so. Its windows serve only to tell whether those beside them are wavy.
        parents = wider.nearest(centres)
        has_gas = has_lines | ((wider.sheets.count > 0) & (wider.sheets.ln_odds > 0))[parents]
        is_used &= ndimage.binary_dilation(has_gas.reshape(grid.shape)).ravel()
    field, used = Field.of(sky, samples[is_used]), np.flatnonzero(is_used)
    found = Windows(lattice, grid, Sheets.none(field.index(samples), *field.lone.shape[1:]))
    search = _Search(field, found, centres[used])
    rows = np.arange(len(used))
    if wider is None:
        search.from_scratch(rows)
    else:
        inherited = search.inherited(wider)
        # Gas that no spectrum shows alone is too faint for narrower windows to do better.
        rows = rows[has_lines[used]]
        start = rows[inherited.count[rows] > 0]
        search.attempt(start, seeds.afresh(field, lattice, inherited.rows(start)))
        search.from_scratch(rows)
        is_better = inherited.ln_odds > search.best.ln_odds
        search.best.put(is_better, inherited.rows(is_better))
    for _ in range(lattice.n_passes):
        search.borrow(rows)
    search.blank_wavy()
    search.blank_unpredicted()
    found.sheets.put(used, search.best)
    return found


class _Search:
    """The best models so far of the windows at some centres."""

    def __init__(self, field: Field, found: Windows, centres: Indices) -> None:
        self.field, self.lattice, self.found, self.centres = field, found.lattice, found, centres
        self.places = centres // self.lattice.stride
        self.best = self._fit(found.sheets.rows(found.at(self.places)), 0)

    def _fit(self, sheets: Sheets, n_turns: int) -> Sheets:
        return fit_sheets(self.field, self.lattice, sheets, n_turns)

    def attempt(self, rows: Indices, trial: Sheets, favour: Floats | float = 0.0) -> Indices:
        """Fit other models to some windows, keep the better ones, and return those windows."""
        bar = self.best.ln_odds[rows] - favour
        has_hope = self._fit(trial, _N_TURNS).ln_odds > bar - _HOPELESS
        rows, trial = rows[has_hope], self._fit(trial.rows(has_hope), _N_TURNS)
        is_better = trial.ln_odds > bar[has_hope]
        self.best.put(rows[is_better], trial.rows(is_better))
        return rows[is_better]

    def from_scratch(self, rows: Indices) -> None:
        for part in batches(len(rows), len(self.lattice.basis) * len(self.field.axis.x) // 2):
            self._seed(rows[part])
            self._grow(rows[part])
            self._split(rows[part])
            self._prune(rows[part])
        rows = rows[self.best.count[rows] > 0]
        self.best.put(rows, self._fit(self.best.rows(rows), _N_TURNS))

    def _seed(self, rows: Indices) -> None:
        spectrum = self.best.spectrum[rows]
        for eligible in _seed_spectra(np.isfinite(self.field.lone[spectrum, :, PEAK]).sum(axis=2)):
            if (some := eligible.sum(axis=1) > 1).any():
                given = self.centres[rows[some]], spectrum[some], eligible[some]
                self.attempt(rows[some], seeds.from_lone_fits(self.field, self.lattice, *given))

    def _grow(self, rows: Indices) -> None:
        while (rows := rows[~self.best.present[rows, -1]]).size:
            trend, snr = seeds.from_residuals(self.field, self.lattice, self.best.rows(rows))
            rows, trend = rows[snr > _LEAST_NEW_SNR], trend[snr > _LEAST_NEW_SNR]
            trial = self.best.rows(rows)
            trial.add(self.field, self.lattice, np.arange(len(rows)), trend)
            rows = self.attempt(rows, trial)

    def _split(self, rows: Indices) -> None:
        rows = rows[(self.best.count[rows] > 0) & ~self.best.present[rows, -1]]
        if rows.size:
            is_torn, trial = seeds.from_jumps(self.field, self.lattice, self.best.rows(rows))
            self.attempt(rows[is_torn], trial)

    def _prune(self, rows: Indices) -> None:
        while (rows := rows[self.best.count[rows] > 1]).size:
            trial = self.best.rows(rows)
            variance = np.einsum("wii->wi", trial.covariance[:, 0, 0]).reshape(trial.scatter.shape)
            snr = trial.height / np.sqrt(variance[..., PEAK] + 1e-30)
            snr[~trial.present] = np.inf
            trial.drop(snr.argmin(axis=1))
            is_doubtful = snr.min(axis=1) < _SECURE_SNR
            rows = self.attempt(rows[is_doubtful], trial.rows(is_doubtful))

    def borrow(self, rows: Indices) -> None:
        """Try the sheets that each neighbour had at the start, wherever they differ."""
        field, lattice, found = self.field, self.lattice, self.found
        found.sheets.put(found.at(self.places), self.best)
        around = found.at(self.places[:, None] + SIDES)
        is_witness = found.sheets.ln_odds[around] > 0
        is_witness &= (found.sheets.count[around] > 0) & (around != found.at(self.places)[:, None])
        for side, step in enumerate(SIDES * lattice.stride):
            if not (some := rows[is_witness[rows, side]]).size:
                continue
            others = found.sheets.rows(around[some, side])
            differs = ~seeds.agree(field, lattice, self.best.rows(some), others, step)
            some, spectrum = some[differs], self.best.spectrum[some[differs]]
            others = others.rows(differs)._replace(spectrum=spectrum)
            # A further sheet that a neighbour has found is not one of noise's many chances.
            count = self.best.count[some]
            favour = SHEET_COST * ((others.count > count) & (count > 0))
            self.attempt(some, seeds.from_neighbours(field, lattice, others, step), favour)

    def inherited(self, wider: Windows) -> Sheets:
        """Return the sheets of the nearest wider windows, judged on these windows' spectra."""
        spectrum, nearest = self.best.spectrum, wider.nearest(self.centres)
        offsets = self.lattice.samples(self.centres - wider.lattice.centres(wider.grid)[nearest])
        parents = wider.sheets.rows(nearest)
        is_useless = ~(parents.ln_odds > 0) & (parents.count > 0) | np.isinf(parents.ln_odds)
        # Each window bears the share of the cost that its independent spectra are of the parent's.
        own = (self.lattice.weight * (spectrum != NOWHERE)).sum(axis=1)
        whole = (wider.lattice.weight * (parents.spectrum != NOWHERE)).sum(axis=1)
        parents.cost[...] *= own / np.maximum(whole, own)
        terms = wider.lattice.terms(offsets)
        sheets = self._fit(seeds.from_wider(self.field, self.lattice, spectrum, parents, terms), 0)
        sheets.ln_odds[...] = np.where(is_useless, -np.inf, sheets.ln_odds + _WIDER_ODDS)
        return sheets

    def blank_wavy(self) -> None:
        """Give up faint sheets where the baselines share a flaw, with troughs as well as crests."""
        best, found = self.best, self.found
        n_with_lines = np.isfinite(self.field.lone[best.spectrum, 0, PEAK]).sum(axis=1)
        (faint,) = np.nonzero((best.count > 0) & (n_with_lines < _FEW_LINES))
        row_of = np.full(len(found.sheets.spectrum), -1)
        row_of[found.at(self.places)] = np.arange(len(self.places))
        around = row_of[found.at(self.places[faint, None] + np.vstack([SIDES, (0, 0)]))]
        needed, snr = np.unique(around[around >= 0]), np.full((2, len(self.places) + 1), np.nan)
        for part in batches(len(needed), len(self.lattice.basis) * len(self.field.axis.x)):
            rows = needed[part]
            snr[:, rows] = seeds.crest_and_trough(
                self.field, best.spectrum[rows], best.weight[rows]
            )
        crest, trough = np.nanmean(snr[:, around], axis=2)
        best.ln_odds[faint[(trough > _DEEP_TROUGH) & (crest < 2 * trough)]] = -np.inf

    def blank_unpredicted(self) -> None:
        """Give up the windows whose spectra resemble neither their sheets nor adjacent pixels."""
        (rows,) = np.nonzero(self.best.count > 0)
        for part in batches(len(rows), self.best.covariance[:1].size + 1):
            some = rows[part]
            likeness = seeds.likeness_next_door(
                self.field.sky, self.lattice.samples(self.centres[some])
            )
            some = some[likeness < _LEAST_LIKENESS]
            share = unpredicted_share(self.field, self.lattice, self.best.rows(some))
            self.best.ln_odds[some[~(share < _MOST_UNPREDICTED)]] = -np.inf


def _seed_spectra(counts: Indices) -> tuple[Bools, Bools]:
    """Return the spectra with their window's usual number of lines, and those with one more."""
    n_empty = (counts == 0).sum(axis=1, keepdims=True)
    middle = np.minimum((counts.shape[1] + n_empty) // 2, counts.shape[1] - 1)
    usual = np.maximum(np.take_along_axis(np.sort(counts, axis=1), middle, axis=1), 1)
    return counts == usual, counts == usual + 1
