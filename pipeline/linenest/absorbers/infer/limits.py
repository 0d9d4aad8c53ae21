"""Whether each ion of a joint fit is there, and the upper limit of one that is not."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from linenest.absorbers.infer.initial_fit import InitialFit
from linenest.absorbers.infer.posterior import BestFit
from linenest.absorbers.model.priors import SourcePrior, usual_b_kms
from linenest.absorbers.model.voigt import Model
from linenest.absorbers.options import AbsorberOptions
from linenest.absorbers.prepare.filters import median
from linenest.absorbers.prepare.system import aim_kms
from linenest.absorbers.records import Flag
from linenest.arrays import Floats
from linenest.options.presets import Preset
from linenest_kernels.models.voigt.model import SOURCE_SIZE

LIMIT_SIGMAS = 3.0
_GRID_DEX = np.concatenate([np.arange(-3.5, 2.0, 0.2), np.arange(2.0, 9.1, 1.0)])  # in peak depth
_ADDED_DEX = np.arange(0.0, 4.0, 0.1)  # to the column of a component that is made narrow
_SHAPE_PRICE = 2.5  # in ln Z, of each column that is fitted freely


class Probe:
    """The best fit, in which one ion's components can be given any shape and column."""

    def __init__(self, posterior: BestFit, ion: int) -> None:
        model, best = posterior.model, posterior.best(posterior.n_components)
        self.model, self.ion, self.shared = model.flat(), ion, best[: model.kernel.n_shared]
        self.line, self.fitted = model.system.strongest[ion], posterior.best_sources.copy()
        if model.layout.tie == "z":
            self.fitted[..., ion, 2] = self.fitted[..., 0, 2]

    def lone(self, velocity_kms: Floats, b_kms: float) -> Floats:
        """Return sources of one component of this ion at each velocity."""
        sources = np.zeros((len(velocity_kms), 1, len(self.model.system.ions), 3))
        sources[..., 1], sources[..., 2] = velocity_kms[:, None, None], b_kms
        return sources

    def rungs(self, shape: Floats) -> Floats:
        """Return ever higher totals of log N for a shape, from far too faint to see."""
        b_kms = float(shape[..., self.ion, 2].mean())
        return np.asarray(_GRID_DEX + math.log10(b_kms / self.line.area_kms_cm2))

    def filled(self, shapes: Floats, logn: Floats) -> Floats:
        """Return the shapes with these totals of the ion, shared out as the first ion's is."""
        # A log N of 0 marks a component of a phase that lacks the ion.
        first = shapes[..., 0, 0] * (shapes[..., self.ion, 0] != 0.0)
        shares = first - np.log10((10.0**first).sum(axis=-1, keepdims=True))
        sources = shapes.repeat(len(logn) // len(shapes), axis=0)
        sources[..., self.ion, 0] = logn[:, None] + shares
        return sources

    def gains(self, model: Model, sources: Floats) -> Floats:
        """Return ln L of sources, over that without the ion."""
        both = np.concatenate([self.filled(sources[:1], np.zeros(1)), sources])
        ln_l = model.predict(model.point(self.shared[: model.kernel.n_shared], both)).ln_likelihood
        return np.asarray(ln_l[1:] - ln_l[0])


def ion_probability(posterior: BestFit, ion: int) -> float:
    """Return the chance that a detected system holds an ion, with even odds beforehand."""
    probe, m = Probe(posterior, ion), posterior.n_components
    logn = probe.rungs(probe.fitted)
    sources = np.concatenate([probe.filled(probe.fitted, logn), probe.fitted])
    gains = probe.gains(probe.model, sources)
    prior = SourcePrior.of(probe.line, None, None, math.inf, Preset())
    places = prior.to_blocks(np.outer(logn, np.ones(3)))[:, 0]
    ln_tied = np.logaddexp.reduce(gains[:-1] + np.log(np.gradient(places) / np.ptp(places)))
    ln_free = gains[-1] - _SHAPE_PRICE * (m + 1)
    return float(np.exp(-np.logaddexp(0.0, -max(ln_tied, ln_free))))


def narrow_logn(posterior: BestFit, ion: int) -> tuple[float, float]:
    """Return the highest totals that fit within 1 and 3 sigma if one component is very narrow.

    Samples seldom reach such a line, since the prior on b describes blends. Either may be -inf.
    """
    probe = Probe(posterior, ion)
    sources = probe.fitted.repeat(1 + len(_ADDED_DEX), axis=0)
    strongest = sources[1:, int(probe.fitted[0, :, ion, 0].argmax()), ion]
    strongest[:, 0] += _ADDED_DEX
    strongest[:, 2] = np.minimum(strongest[:, 2], 0.25 * usual_b_kms(probe.line.ion))
    ln_l = probe.model.predict(probe.model.point(probe.shared, sources)).ln_likelihood
    logn = np.log10((10.0 ** sources[1:, :, ion, 0]).sum(axis=1))
    is_possible = strongest[:, 0] < posterior.model.layout.priors[0].logn_range[1]
    high, limit = (
        max(logn[is_possible & (ln_l[1:] > ln_l[0] - 0.5 * n * n)].tolist(), default=-math.inf)
        for n in (1.0, LIMIT_SIGMAS)
    )
    return high, limit


def doubtful_column(fit: InitialFit, ion: int) -> float:
    """Return the column of the interlopers in the window that would fit as well as the ion's."""
    model, system, column = fit.model, fit.model.system, 0.0
    low, high = system.window_kms
    for index, velocities_kms in enumerate(fit.interlopers_kms() if len(fit.neighbours) else ()):
        logn, _, b_kms = fit.neighbours[index]
        for line, velocity_kms in zip(system.used, velocities_kms, strict=True):
            if line.ion != system.ions[ion] or not low < velocity_kms < high:
                continue
            added = np.tile([0.0, velocity_kms, b_kms], (1, len(system.ions), 1))
            added[0, ion, 0] = logn + math.log10(
                system.strongest[0].area_kms_cm2 / line.area_kms_cm2
            )
            at, limits = model.n_nuisances + SOURCE_SIZE * index, model.filler_limits_kms
            shared = np.delete(fit.theta[: model.kernel.n_shared], slice(at, at + SOURCE_SIZE))
            other = model.with_fillers(limits[:index] + limits[index + 1 :]).flat()
            point = other.point(shared, np.concatenate([fit.sources, added])[None])
            if other.predict(point).ln_likelihood[0] > fit.ln_likelihood - 0.5 * LIMIT_SIGMAS**2:
                column += 10.0 ** added[0, ion, 0]
                break
    return column


def allow_for(row: dict[str, Any], column: float) -> None:
    """Raise a row's limit by a column that may be the ion's, and whose error may be as large."""
    if column:
        row["logn_limit"] = math.log10(10.0 ** row["logn_limit"] + 2.0 * column)
        row["flags"] |= Flag.BLENDED
        if row["status"] == "upper_limit":
            row["logn_total"] = row["logn_limit"]


def upper_limit(posterior: BestFit, ion: int, options: AbsorberOptions) -> tuple[float, Floats]:
    """Return the total log N that an ion must stay under, and the used lines' widths at it.

    It has the shape of the other ions, if they show. If not, it is one line with the place in the
    window and the likely b that allow most, or with `limit_b` at z.
    """
    probe, system = Probe(posterior, ion), posterior.model.system
    readings, (low, high) = _readings(probe), system.window_kms
    if posterior.n_components:
        shapes = [probe.fitted]
    elif options.limit_b:
        shapes = [probe.lone(np.array([aim_kms((low, high))]), options.limit_b)]
    else:
        usual_kms = usual_b_kms(probe.line.ion)
        shapes = [_best_hidden(probe, readings, factor * usual_kms) for factor in (0.5, 2.0)]
    limits = np.array([min(_limit(probe, pair, shape) for pair in readings) for shape in shapes])
    if not np.isfinite(limits).any():
        return math.nan, np.full(len(system.used), np.nan)
    at_limit = [probe.filled(shape, limits[[k]]) for k, shape in enumerate(shapes)]
    bounded = [sources for sources in at_limit if np.isfinite(sources).all()]
    widths_aa = probe.model.widths_aa(np.concatenate(bounded)).max(axis=0)
    return float(limits.max()) if np.isfinite(limits).all() else math.nan, widths_aa


def _readings(probe: Probe) -> list[tuple[Model, Model]]:
    """Return models of the data, each with a twin whose flux has no noise and none of the ion.

    A neighbour may have taken the ion's own line. So either it counts as the ion's, or its pixels
    are left out. Both give a valid limit.
    """
    models = [_with_free_levels(probe.model.with_fillers([]))]
    if probe.model.kernel.n_fillers:
        passed = np.prod(probe.model.fillers_alone(probe.shared), axis=0)
        precision = models[0].kernel.precision
        is_covered = (1.0 - passed) * precision > 0.5
        models.append(models[0].dimmed(passed).changed(precision=precision * ~is_covered))
    others = probe.filled(probe.fitted, np.zeros(1)) if probe.fitted.size else probe.fitted
    pairs = []
    for model in models:
        blank = model.predict(model.point(probe.shared[: model.kernel.n_shared], others))
        flux = blank.passed[0] * blank.continuum[0]
        level = blank.continuum[0] - probe.shared[: len(model.kernel.basis)] @ model.kernel.basis
        pairs.append((model, model.changed(flux=np.float32(flux), level=np.float32(level))))
    return pairs


def _snrs(probe: Probe, reading: tuple[Model, Model], sources: Floats) -> tuple[Floats, Floats]:
    """Return the matched-filter S/N that sources would have, and that of the data, or 0 if less."""
    observed, expected = (probe.gains(model, sources) for model in reading)
    snr = np.sqrt(np.maximum(-2.0 * expected, 1e-4))
    return snr, np.maximum((observed - expected) / snr, 0.0)


def _best_hidden(probe: Probe, readings: list[tuple[Model, Model]], b_kms: float) -> Floats:
    """Return the line with this b at the place in the window where the most column could hide."""
    system = probe.model.system
    (low, high), step_kms = system.window_kms, math.hypot(0.7 * b_kms, 0.4 * system.fwhm_kms[0])
    shapes = probe.lone(np.linspace(low, high, 2 + int((high - low) / step_kms)), b_kms)
    logn = math.log10(math.sqrt(math.pi) * b_kms / probe.line.area_kms_cm2)  # a peak depth of 1
    for dex in range(4):
        sources = probe.filled(shapes, np.full(len(shapes), logn + dex))
        found = [_snrs(probe, reading, sources) for reading in readings]
        allowed = np.minimum.reduce([(LIMIT_SIGMAS + seen) / snr for snr, seen in found])
        # In a gap nothing is known, and the flags say so.
        allowed[found[0][0] < 0.25 * median(found[0][0])] = 0.0
        if not dex or allowed.max() > 1.0:
            best = int(np.argmax(allowed))
        if allowed.max() < 1.0:
            break
    return np.asarray(shapes[[best]])


def _limit(probe: Probe, reading: tuple[Model, Model], shape: Floats) -> float:
    """Return the log N at which a shape's S/N is 3 above that of the data."""
    logn = probe.rungs(shape)
    snr, seen = _snrs(probe, reading, probe.filled(shape, logn))
    excess = np.maximum.accumulate(np.log(np.maximum(snr - seen, 1e-30)))
    return float(np.interp(math.log(LIMIT_SIGMAS), excess, logn, right=math.inf))


def _with_free_levels(model: Model) -> Model:
    """Let sampled levels of the continuum take up what they can of a line."""
    kernel = model.kernel
    if not len(kernel.basis):
        return model
    modes, regions = kernel.modes.copy(), kernel.regions.copy()
    modes[0], regions["n_modes"] = kernel.upper[0] * kernel.basis.sum(axis=0), 1
    return model.changed(modes=modes, regions=regions)
