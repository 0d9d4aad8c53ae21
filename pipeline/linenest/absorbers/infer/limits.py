"""Whether each ion of a joint fit is there, and the upper limit of one that is not."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from linenest.absorbers.infer.posterior import Posterior
from linenest.absorbers.model.priors import SourcePrior
from linenest.absorbers.model.voigt import Model
from linenest.absorbers.options import AbsorberOptions
from linenest.absorbers.prepare.system import aim_kms
from linenest.arrays import Floats
from linenest.options.presets import Preset

_LIMIT_SIGMAS = 3.0
_GRID_DEX = np.concatenate([np.arange(-4.0, 2.5, 0.125), np.arange(2.5, 9.1, 0.5)])
_ABSENT = 0.0  # a log N
_SHAPE_PRICE = 2.5  # in ln Z, of each column that is fitted freely


@dataclass(frozen=True)
class Ladder:
    """Ever more of one ion, in a fixed shape, with all else as in the best fit."""

    model: Model  # flat
    shared: Floats
    logn: Floats  # the total on each rung; the first has none
    sources: Floats

    @classmethod
    def of(cls, posterior: Posterior, ion: int, b_kms: float) -> Ladder:
        """The shape is that of the first ion's components or, with none, one at z with `b_kms`."""
        model, best = posterior.model, posterior.best(posterior.n_components)
        system = model.system
        base = model.sources(best[None])[0]
        if not len(base):
            base = np.tile([_ABSENT, aim_kms(system.window_kms), b_kms], (1, len(system.ions), 1))
        elif model.layout.tie == "z":
            base[:, ion, 2] = base[:, 0, 2]
        shares = base[:, 0, 0] - np.log10(np.sum(10.0 ** base[:, 0, 0]))
        logn = np.append(
            _ABSENT, _GRID_DEX + math.log10(b_kms / system.strongest[ion].area_kms_cm2)
        )
        sources = np.repeat(base[None], len(logn), axis=0)
        sources[:, :, ion, 0] = logn[:, None] + shares
        return cls(model.flat(), best[: model.kernel.n_shared], logn, sources)

    def ln_likelihoods(self, model: Model | None = None) -> Floats:
        model = model or self.model
        points = model.point(self.shared[: model.kernel.n_shared], self.sources)
        return model.predict(points).ln_likelihood


def ion_probability(posterior: Posterior, ion: int, options: AbsorberOptions) -> float:
    """Return the chance that a detected system holds an ion, with even odds beforehand."""
    ladder, m = Ladder.of(posterior, ion, options.limit_b), posterior.n_components
    ln_l, line = ladder.ln_likelihoods(), posterior.model.system.strongest[ion]
    prior = SourcePrior.of(line, None, None, Preset())
    places = prior.to_blocks(np.outer(ladder.logn[1:], np.ones(3)))[:, 0]
    ln_tied = np.logaddexp.reduce(ln_l[1:] + np.log(np.gradient(places) / np.ptp(places)))
    ln_free = posterior.fits.ln_likelihood[0, m] - _SHAPE_PRICE * (m + 1)
    return float(np.exp(-np.logaddexp(0.0, ln_l[0] - max(ln_tied, ln_free))))


def upper_limit(posterior: Posterior, ion: int, b_kms: float, least: float) -> tuple[float, Floats]:
    """Return the total log N that an ion must stay under, and the used lines' widths at it.

    A filler may have taken the ion's own line. So either it counts as the ion's, or its pixels are
    left out; both give a valid limit, and the lower is kept. It is no less than `least`.
    """
    ladder = Ladder.of(posterior, ion, b_kms)
    model = _with_free_levels(ladder.model.with_fillers([]))
    limit = _limit(ladder, model)
    if ladder.model.kernel.n_fillers:
        passed = np.prod(ladder.model.fillers_alone(ladder.shared), axis=0)
        precision = model.kernel.precision
        is_covered = (1.0 - passed) * precision > 0.5
        masked = model.dimmed(passed).changed(precision=precision * ~is_covered)
        limit = float(np.fmin(limit, _limit(ladder, masked)))
    if math.isnan(limit):
        return limit, np.full(len(model.system.used), np.nan)
    limit, sources = max(limit, least), ladder.sources[:1].copy()
    sources[:, :, ion, 0] += limit - _ABSENT
    return limit, model.widths_aa(sources)[0]


def _limit(ladder: Ladder, model: Model) -> float:
    """Return where the matched-filter S/N is 3 above that of the data, or of 0 if it is less."""
    blank = model.predict(model.point(ladder.shared[: model.kernel.n_shared], ladder.sources[:1]))
    noiseless = model.changed(
        flux=(blank.passed[0] * blank.continuum[0]).astype(np.float32),
        level=(
            blank.continuum[0] - ladder.shared[: len(model.kernel.basis)] @ model.kernel.basis
        ).astype(np.float32),
    )
    expected, observed = (
        ln_l[1:] - ln_l[0] for ln_l in map(ladder.ln_likelihoods, (noiseless, model))
    )
    snr = np.sqrt(np.maximum(-2.0 * expected, 1e-4))
    seen = np.maximum((observed - expected) / snr, 0.0)
    excess = np.maximum.accumulate(np.log(np.maximum(snr - seen, 1e-30)))
    if excess[-1] < math.log(_LIMIT_SIGMAS):
        return math.nan
    return float(np.interp(math.log(_LIMIT_SIGMAS), excess, ladder.logn[1:]))


def _with_free_levels(model: Model) -> Model:
    """Let sampled levels of the continuum take up what they can of a line."""
    kernel = model.kernel
    if not len(kernel.basis):
        return model
    modes, regions = kernel.modes.copy(), kernel.regions.copy()
    modes[0], regions["n_modes"] = kernel.upper[0] * kernel.basis.sum(axis=0), 1
    return model.changed(modes=modes, regions=regions)
