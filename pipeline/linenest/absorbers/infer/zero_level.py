"""Light that fills in the cores of black lines.

Sky and scattered light are seldom subtracted exactly, a line-spread function may have wider wings
than its Gaussian, and a cloud may cover only part of the quasar. All leave

    flux = continuum x (zero level + (1 - zero level) x transmission).

Without that term a black line passes for a blend of thin ones, with interlopers in its weaker
transitions. So the zero level is measured by refitting, and taken out.
"""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from linenest.absorbers.infer.initial_fit import LN_DECISIVE, SEEN_SNR, InitialFit, InitialFitter
from linenest.absorbers.prepare.system import System
from linenest.constants import C_KMS

_USUAL = 0.03  # the scale of the Cauchy prior
# A row of narrow black lines that the instrument blurs together also has a flat bottom, and a
# high one. So high levels are believed only where it resolves such lines.
_RESOLVING_KMS, _HIGHEST, _HIGHEST_BLURRED = 25.0, 0.6, 0.2
_FLATNESS = 0.05  # of the deepest line's depth: pixels within this of its bottom are its floor
_N_HALVINGS, _N_STARTS = 4, 24

Searched = tuple[InitialFitter, InitialFit]


def with_zero_level(plain: Searched, fitter_of: Callable[[System], InitialFitter]) -> Searched:
    """Return the search under the likeliest zero level, if that is decisively better than none."""
    if (floor := _floor(plain[1])) is None:
        return plain
    system, (level, error) = plain[1].model.system, floor

    def ln_observed(fit: InitialFit) -> float:
        """The likelihood of the flux as it was observed, before it was stretched."""
        return fit.ln_likelihood - len(system.pixels) * math.log1p(-fit.model.system.zero_level)

    def ln_odds(fit: InitialFit) -> float:
        zero = fit.model.system.zero_level
        prior = math.sqrt(2.0 * math.pi) * error * _USUAL / (math.pi * (_USUAL**2 + zero**2))
        return fit.ln_posterior - fit.ln_likelihood + ln_observed(fit) + math.log(prior)

    def settled(start: InitialFit, zero: float) -> Searched:
        fitter = fitter_of(levelled(system, zero))
        limits_kms, n_roaming = start.model.filler_limits_kms, start.model.kernel.n_roaming
        return fitter, fitter.settle(fitter.model.with_fillers(limits_kms, n_roaming), start.theta)

    def refined(best: Searched) -> Searched:
        for step in max(0.25 * abs(level), error) * 0.5 ** np.arange(_N_HALVINGS):
            zero = best[1].model.system.zero_level
            trials = (settled(best[1], zero + change) for change in (-step, step))
            best = max(best, *trials, key=lambda it: ln_observed(it[1]))
        return best

    # A search under a level that the data rule out would go on adding lines, so climb first.
    best = refined(at_floor := settled(plain[1], level))
    if ln_observed(best[1]) < plain[1].ln_posterior:
        return plain
    best = max(best, refined((at_floor[0], at_floor[0].search())), key=lambda it: ln_odds(it[1]))
    # The light may instead come between two lines that were fitted as one, so try to part them.
    fitter, rival = max(plain, settled(best[1], 0.0), key=lambda it: it[1].ln_posterior)
    while ln_odds(best[1]) > rival.ln_posterior + LN_DECISIVE:
        if (more := fitter.more_components(rival, _N_STARTS)) is rival:
            return best
        rival = more
    return fitter, rival


def _floor(fit: InitialFit) -> tuple[float, float] | None:
    """Return the flux at the bottom of the deepest lines and its error, if a zero level may be it.

    A zero level shows as a flat bottom, or as interlopers that make up the weaker lines.
    """
    system, passed = fit.model.system, fit.best.passed[0]
    is_resolved = system.fwhm_kms[0] < _RESOLVING_KMS
    highest = _HIGHEST if is_resolved else _HIGHEST_BLURRED
    if (least := float(passed.min())) > highest:
        return None
    is_floor = passed < least + _FLATNESS * (1.0 - least)
    pixels, continuum = system.pixels[is_floor], fit.best.continuum[0][is_floor]
    widths = C_KMS * np.log(pixels["wave_high"] / pixels["wave_low"]) / pixels["fwhm_kms"]
    scales = system.by_region([region.error_scale for region in system.regions])[is_floor]
    flux = pixels["flux"] / np.maximum(continuum, 1e-3)
    weight = (np.maximum(continuum, 1e-3) / (pixels["error"] * scales)) ** 2
    level = float(np.quantile(flux, 0.5, weights=weight, method="inverted_cdf"))
    error = 1.25 / math.sqrt(weight.sum())
    is_suspect = widths.sum() > 1.0 or (is_resolved and fit.model.kernel.n_fillers)
    return (level, error) if is_suspect and SEEN_SNR * error < abs(level) < highest else None


def levelled(system: System, zero_level: float) -> System:
    """Return a system with a zero level taken out of its flux and of its continuum."""
    regions = []
    for region in system.regions:
        pixels = region.pixels.copy()
        pixels["flux"] = (pixels["flux"] - zero_level * region.continuum.level) / (1.0 - zero_level)
        pixels["error"] /= 1.0 - zero_level
        pixels["continuum"] *= 1.0 - zero_level
        regions.append(replace(region, pixels=pixels, zero_level=zero_level))
    return replace(system, regions=tuple(regions))
