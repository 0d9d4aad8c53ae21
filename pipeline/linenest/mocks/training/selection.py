"""Choosing the bins of delta-v90 and their NMF models (Longobardi et al. 2023, section 4.2.2)."""

import math
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import stats
from sklearn.decomposition import non_negative_factorization
from sklearn.exceptions import ConvergenceWarning

from linenest.arrays import Floats
from linenest.mocks.factors import LEAST_P, Factorisation, dv90_of
from linenest.mocks.options import TrainOptions
from linenest.mocks.training.library import Library

Rows = NDArray[np.intp]

STEP_KMS = 20.0
N_STEPS = 4
N_DRAWS = 100
DRAWN_SHARE = 0.66
IMPROVEMENT = 0.4
MIN_IN_BIN = 8  # with fewer, a KS test would pass anything
_ITERATIONS = 25  # for each component added
_EMPTY = 1e-7  # of the area: cells in which no profile has more are not fitted


@dataclass(frozen=True)
class Candidate:
    """The profiles of a bin, or those of them with `few` or `many` Voigt components."""

    low_kms: float
    high_kms: float
    subset: str
    rows: Rows


@dataclass(frozen=True, eq=False)
class Trial:
    """One decomposition, and the paper's three tests of it."""

    candidate: Candidate
    factors: Factorisation
    variance: float  # the mean over profiles of the summed squared residual
    p_reconstructed: float
    p_simulated: float

    @property
    def passed(self) -> bool:
        return min(self.p_reconstructed, self.p_simulated) > LEAST_P

    def record(self) -> dict[str, Any]:
        return {
            "low_kms": self.candidate.low_kms,
            "high_kms": self.candidate.high_kms,
            "subset": self.candidate.subset,
            "n_profiles": self.candidate.rows.size,
            "n_components": len(self.factors.basis),
            "variance": self.variance,
            "p_reconstructed": self.p_reconstructed,
            "p_simulated": self.p_simulated,
            "passed": self.passed,
        }


def median_ks_p(known: Floats, draws: Floats) -> float:
    """Return the median p of two-sample KS tests of each row of `draws` against `known`."""
    known, draws = np.sort(known), np.sort(draws, axis=1)
    steps = np.arange(draws.shape[1] + 1) / draws.shape[1]
    above = steps[1:] - np.searchsorted(known, draws, "right") / known.size
    below = np.searchsorted(known, draws, "left") / known.size - steps[:-1]
    # At given sizes p falls as the distance grows, so only the median draw needs its p.
    median = np.argsort(np.maximum(above, below).max(axis=1))[len(draws) // 2]
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # exact or asymptotic
        return float(stats.ks_2samp(known, draws[median]).pvalue)


def contenders(p_reconstructed: Floats, p_simulated: Floats) -> NDArray[np.bool_]:
    """Mark the models that pass both tests; failing any, the first test; failing that, all."""
    rebuilds = np.asarray(p_reconstructed > LEAST_P)
    choices = rebuilds & np.asarray(p_simulated > LEAST_P), rebuilds, np.ones_like(rebuilds)
    return next(is_chosen for is_chosen in choices if is_chosen.any())


def by_improvement(trials: list[Trial]) -> Trial | None:
    """Return the first trial whose variance is 40% below that of the simplest."""
    return next((t for t in trials if t.variance < (1 - IMPROVEMENT) * trials[0].variance), None)


def halves(whole: Candidate, n_voigt: NDArray[np.int64]) -> list[Candidate]:
    """Split a bin most evenly by number of Voigt components, if both parts are large enough."""
    counts = n_voigt[whole.rows]
    is_few = min((counts <= n for n in np.unique(counts)), key=lambda few: abs(few.mean() - 0.5))
    parts = [
        Candidate(whole.low_kms, whole.high_kms, subset, whole.rows[chosen])
        for subset, chosen in (("few", is_few), ("many", ~is_few))
    ]
    return parts if min(part.rows.size for part in parts) >= MIN_IN_BIN else []


def next_bins(dv90_kms: Floats, low_kms: float) -> list[Candidate]:
    """Return the bins, one to four steps wide, that may start at `low_kms`.

    A bin grows until it has enough profiles, and takes in any too few that would be left above.
    """
    above = np.sort(dv90_kms[dv90_kms > low_kms])
    bins: dict[int, Candidate] = {}
    for k in range(1, N_STEPS + 1):
        high_kms = max(low_kms + k * STEP_KMS, _round_up(above[MIN_IN_BIN - 1]))
        if np.sum(above > high_kms) < MIN_IN_BIN:
            high_kms = _round_up(above[-1])
        rows = np.flatnonzero((dv90_kms > low_kms) & (dv90_kms <= high_kms))
        bins.setdefault(rows.size, Candidate(low_kms, high_kms, "all", rows))
    return list(bins.values())


def _round_up(dv90_kms: float) -> float:
    return STEP_KMS * math.ceil(dv90_kms / STEP_KMS)


class Selection:
    """Walks up the library's delta-v90, and keeps a record of every trial for the diagnostics."""

    def __init__(self, library: Library, options: TrainOptions) -> None:
        self._library, self._options = library, options
        self.records: list[dict[str, Any]] = []

    def run(self, advance: Callable[[int], None]) -> list[Trial]:
        """Return the chosen trials, telling `advance` of the profiles in each finished bin."""
        dv90_kms, low_kms, chosen = self._library.profiles["dv90"], 0.0, []
        while low_kms < dv90_kms.max():
            in_bin = self._choose_bin(next_bins(dv90_kms, low_kms))
            chosen += in_bin
            low_kms = in_bin[0].candidate.high_kms
            advance(sum(trial.candidate.rows.size for trial in in_bin))
        return chosen

    def _choose_bin(self, candidates: list[Candidate]) -> list[Trial]:
        best = [self._choose_model(candidate) for candidate in candidates]
        if passed := [trial for trial in best if trial.passed]:
            return [min(passed, key=lambda trial: trial.variance)]
        split = halves(candidates[0], self._library.profiles["n_voigt"])
        return [self._choose_model(half) for half in split] or best[:1]

    def _choose_model(self, candidate: Candidate) -> Trial:
        """Add components until the 40% rule is met, or else take the best of the contenders."""
        trials: list[Trial] = []
        shapes = self._library.shapes[candidate.rows]
        for factors in _factorisations(shapes, self._options.max_components):
            trials.append(self._test(candidate, shapes, factors))
            self.records.append(trials[-1].record())
            if chosen := by_improvement([trial for trial in trials if trial.passed]):
                return chosen
        p = np.array([(trial.p_reconstructed, trial.p_simulated) for trial in trials])
        usable = [trials[index] for index in np.flatnonzero(contenders(*p.T))]
        return by_improvement(usable) or min(usable, key=lambda trial: trial.variance)

    def _test(self, candidate: Candidate, shapes: Floats, factors: Factorisation) -> Trial:
        known = self._library.profiles["dv90"][candidate.rows]
        rebuilt = factors.weights @ factors.basis
        drawn = factors.draw_widths(N_DRAWS * round(DRAWN_SHARE * known.size), self._options.seed)
        return Trial(
            candidate,
            factors,
            variance=float(np.sum((shapes - rebuilt) ** 2) / known.size),
            p_reconstructed=median_ks_p(known, dv90_of(rebuilt)[None]),
            p_simulated=median_ks_p(known, drawn.reshape(N_DRAWS, -1)),
        )


def _factorisations(shapes: Floats, max_components: int) -> Iterator[Factorisation]:
    """Yield models of 2, 3, ... components, each started from the last and what that missed."""
    is_used = shapes.max(axis=0) > _EMPTY
    data = np.ascontiguousarray(shapes[:, is_used])
    weights, basis = np.ones((len(data), 1)), data.mean(axis=0, keepdims=True)
    for n_components in range(2, min(max_components, len(data)) + 1):
        missed = np.maximum(data - weights @ basis, _EMPTY * basis.max(axis=0))
        worst = missed[np.argmax(np.sum(missed**2, axis=1))]
        # The solver need not converge, because the KS tests decide whether a model will do.
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            weights, basis, _ = non_negative_factorization(
                data,
                np.column_stack([weights, missed @ worst / (worst @ worst)]),
                np.vstack([basis, worst]),
                n_components,
                init="custom",
                solver="cd",
                max_iter=_ITERATIONS,
            )
        on_grid = np.zeros((n_components, is_used.size), np.float32)
        on_grid[:, is_used] = basis
        yield Factorisation(weights.astype(np.float32), on_grid)
