"""Velocity offsets between the parts of one fit.

The arms of a spectrograph are calibrated apart, and so in effect are the far ends of one arm. They
can differ by half a resolution element. Tied components cannot absorb that, and the lines would
pass for unrelated ones. So it is measured by refitting, and taken out.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from linenest.absorbers.infer.initial_fit import LN_DECISIVE, InitialFit, InitialFitter
from linenest.absorbers.model.voigt import Model
from linenest.absorbers.options import MAX_WINDOW_KMS, AbsorberOptions
from linenest.absorbers.prepare.system import System
from linenest.arrays import Bools, Floats
from linenest.constants import C_KMS

_N_STEPS = 4  # the most components of the quick fit, and the most steps of half a FWHM


def alignments(system: System, ratios: Floats, options: AbsorberOptions) -> list[System]:
    """Return the system with its arms aligned and, if that differs, with their far parts too.

    This comes before any neighbour is fitted, since neighbours would make up for an offset. They
    can also imitate one, so the caller must choose between the two.
    """
    if len(system.regions) == 1:
        return [system]
    ends = [(region.pixels["arm"][0], *region.pixels["wave"][[0, -1]]) for region in system.regions]
    arm, blue_aa, red_aa = np.transpose(ends)
    is_other = np.diff(arm) != 0
    is_far = ~is_other & (C_KMS * np.log(blue_aa[1:] / red_aa[:-1]) > MAX_WINDOW_KMS)
    if not options.preset.aligns_arms or not (is_other | is_far).any():
        return [system]
    fitter = InitialFitter(Model.of(system, options, ratios), options)
    fit = fitter.blank()
    while fit.n_components < _N_STEPS and (more := fitter.more_components(fit, 2)) is not fit:
        fit = more
    by_arm = _aligned(fit, is_other, ratios, options)
    by_part = _aligned(by_arm, is_other | is_far, ratios, options) if is_far.any() else by_arm
    return [by_arm.model.system] + [by_part.model.system] * (by_part is not by_arm)


def _aligned(
    fit: InitialFit, is_cut: Bools, ratios: Floats, options: AbsorberOptions
) -> InitialFit:
    """Move each group of regions to the one that shows the system best. `is_cut` parts them."""

    def refit(start: InitialFit, offsets_kms: Floats) -> InitialFit:
        model = Model.of(_shifted(start.model.system, offsets_kms), options, ratios)
        return InitialFitter(model, options).settle(model, start.theta)

    system, groups = fit.model.system, np.append(0, np.cumsum(is_cut))
    signal = ((1.0 - fit.best.passed[0]) * fit.model.kernel.precision) ** 2
    signals = np.bincount(groups[system.pixels["region"]], signal)
    for group in np.argsort(-signals)[1:]:
        if signals[group] > 10.0 * LN_DECISIVE:
            fit = _best_offset(fit, 0.5 * system.fwhm_kms[1] * (groups == group), refit)
    return fit


def _best_offset(
    fit: InitialFit, step_kms: Floats, refit: Callable[[InitialFit, Floats], InitialFit]
) -> InitialFit:
    """Move some regions by steps while that helps. Keep the result only if it is decisive."""
    before, here, after = refit(fit, -step_kms), fit, refit(fit, step_kms)
    if before.ln_likelihood > after.ln_likelihood:
        before, after, step_kms = after, before, -step_kms
    for _ in range(_N_STEPS):
        if after.ln_likelihood < here.ln_likelihood:
            break
        before, here, after = here, after, refit(after, step_kms)
    low, middle, high = (trial.ln_likelihood for trial in (before, here, after))
    bend = max(2.0 * middle - low - high, abs(high - low), 1e-9)
    share = 0.5 * (high - low) / bend  # of a step, to the top of a parabola
    gain = middle + 0.5 * bend * share**2 - fit.ln_likelihood
    if gain < LN_DECISIVE * max(float(np.mean(here.best.residual**2)), 1.0):
        return fit
    return refit(here, share * step_kms)


def _shifted(system: System, offsets_kms: Floats) -> System:
    regions = []
    for region, offset_kms in zip(system.regions, offsets_kms.tolist(), strict=True):
        pixels = region.pixels.copy()
        for name in ("wave", "wave_low", "wave_high"):
            pixels[name] *= np.exp(-offset_kms / C_KMS)
        regions.append(replace(region, pixels=pixels, shift_kms=region.shift_kms - offset_kms))
    return replace(system, regions=tuple(regions))
