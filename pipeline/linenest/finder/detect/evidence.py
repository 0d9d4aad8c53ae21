"""The evidence that two dips are a doublet, against unrelated lines and against nothing."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from linenest.finder.detect.scan import Candidate
from linenest.finder.detect.species import COMPONENT
from linenest.finder.detect.surroundings import Dips, Surroundings
from linenest.finder.detect.terms import Terms

_LEAST_LN_ODDS_NONE = 2.0
_CROWDED = 0.1  # the dimming at which the odds are halved, as mock forests ask


@dataclass(frozen=True)
class Verdict:
    ln_odds_none: float  # posterior odds against no absorption
    ln_odds: float  # against unrelated lines, their number free
    snr: tuple[float, float]  # of the two lines
    components: NDArray[np.void]
    resolution_kms: float  # the sigma of an unresolved line


NO_DOUBLET = Verdict(-math.inf, -math.inf, (0.0, 0.0), np.empty(0, COMPONENT), math.nan)


def judge(candidate: Candidate, known: Surroundings) -> Verdict:
    dips = Dips.of(candidate, known)
    if not dips.may_hold(candidate):
        return NO_DOUBLET
    terms = Terms(candidate, known, dips)
    ln_doublet, chosen = terms.explain(
        [terms.core], terms.singles if candidate.is_guided else terms.anything
    )
    if ln_doublet < _LEAST_LN_ODDS_NONE:
        return NO_DOUBLET
    components = terms.components(chosen)
    if dips.is_blended(candidate, components):  # then only the other line speaks for it
        return NO_DOUBLET
    ln_singles, _ = terms.explain([], terms.singles)
    snr = dips.snr(candidate, components)
    if candidate.doublet.is_in_forest:
        strong, weak = (-np.expm1(-components["depth"] * r) for r in (1.0, components["ratio"]))
        components["depth"], components["ratio"] = strong, weak / (strong + 1e-9)
        # Among many blends, one of the two accounts often misses its best terms. Chance pairs far
        # outnumber doublets there, so that error mostly makes false ones.
        ln_singles += math.log1p((max(known.dimming, 0.0) / _CROWDED) ** 6) * (
            not candidate.is_guided
        )
    return Verdict(ln_doublet, ln_doublet - ln_singles, snr, components, dips.resolution_kms)
