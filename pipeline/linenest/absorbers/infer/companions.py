"""Known ions that may have a line among the fitted ones, so that their other lines can tell.

Nothing is decided here. A companion only lets the fit give that ion components of its own.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from linenest.absorbers.infer.initial_fit import SEEN_SNR, InitialFit
from linenest.absorbers.model.apparent import apparent_columns
from linenest.absorbers.options import AbsorberOptions
from linenest.absorbers.prepare.arms import good_pixels
from linenest.absorbers.prepare.filters import median
from linenest.absorbers.prepare.system import FOREST_DIMMING, Companion, Plan, cut_system
from linenest.absorbers.prepare.transitions import intruding_ions, span_about
from linenest.atomic.lines import LineList
from linenest.constants import C_KMS
from linenest.io.spectrum import Spectrum

COMMON_DOUBLETS = ("CIV", "MgII", "SiIV")


def find_companions(
    arms: Sequence[Spectrum],
    plan: Plan,
    fit: InitialFit,
    line_list: LineList,
    options: AbsorberOptions,
) -> tuple[Companion, ...]:
    """Return other ions that show at the system's redshift, and doublets at other redshifts."""
    if not fit.n_components:
        return ()
    system, (low, high), found = fit.model.system, plan.window_kms, []
    middle_kms = 0.5 * sum(fit.core_kms)
    reach = low - system.margin_kms - middle_kms, high + system.margin_kms - middle_kms
    others = [ion for ion in intruding_ions(system.used, reach, line_list) if ion not in plan.ions]
    if others and not plan.wings_kms:
        wider = cut_system(arms, replace(plan, ions=(*plan.ions, *others)), line_list, options)
        snrs = dict(zip(wider.ions, apparent_columns(wider, fit.core_kms)[1], strict=True))
        found = [
            Companion(line_list.by_ion[ion], plan.z)
            for ion in others
            if snrs.get(ion, 0) > SEEN_SNR
        ]
    known = [*found, *(Companion(line_list.by_ion[ion], plan.z) for ion in plan.ions)]
    if system.dimming < FOREST_DIMMING:  # in a forest every line seems to have a partner
        for pair in _doublets(arms, fit, line_list, options):
            if not any(_is_same(pair, other, high - low) for other in (*known, *found)):
                found.append(pair)
    return tuple(found)


def _doublets(
    arms: Sequence[Spectrum], fit: InitialFit, line_list: LineList, options: AbsorberOptions
) -> Iterator[Companion]:
    """Yield the doublets that a component, which rests on one line, could be half of."""
    system = fit.model.system
    for (_, velocity_kms, b_kms), passed in zip(fit.sources[:, 0].tolist(), fit.alone, strict=True):
        reach_kms = math.hypot(b_kms, 0.6 * system.fwhm_kms[1])
        snrs = np.append(fit.snrs(passed, (velocity_kms - reach_kms, velocity_kms + reach_kms)), 0)
        if not np.sort(snrs)[-2] < 2.0 * SEEN_SNR < snrs.max():
            continue
        line, depth = system.used[np.argmax(snrs)], 1.0 - passed.min()
        shift = (1.0 + system.z) * math.exp(velocity_kms / C_KMS)
        wave_aa, own_aa = (
            line.wavelength_aa * shift,
            [it.wavelength_aa * shift for it in system.used],
        )
        for pair in (line_list.by_ion[ion][:2] for ion in COMMON_DOUBLETS):
            for here, there in zip(pair, pair[::-1], strict=True):
                ratio = wave_aa / here.wavelength_aa
                partner_aa = there.wavelength_aa * ratio
                if any(abs(partner_aa / at_aa - 1.0) * C_KMS < reach_kms for at_aa in own_aa):
                    continue
                dips = (_least_depth(arm, partner_aa, reach_kms, options) for arm in arms)
                if max(dips) > 0.2 * depth:
                    yield Companion(pair, ratio - 1.0)


def _least_depth(
    arm: Spectrum, wave_aa: float, reach_kms: float, options: AbsorberOptions
) -> float:
    """Return the depth that a dip certainly has, under the median of its surroundings."""
    around, dip = (
        good_pixels(arm, *span_about(arm, wave_aa, (-half_kms, half_kms)), options)
        for half_kms in (20.0 * reach_kms, reach_kms)
    )
    if not dip.size or (level := median(arm.flux[around])) <= 0.0:
        return 0.0
    error = np.linalg.norm(arm.error[dip]) / dip.size
    return float(1.0 - (arm.flux[dip].mean() + SEEN_SNR * error) / level)


def _is_same(one: Companion, other: Companion, width_kms: float) -> bool:
    apart_kms = C_KMS * abs(math.log((1.0 + one.z) / (1.0 + other.z)))
    return one.lines[0] == other.lines[0] and apart_kms < 0.5 * width_kms
