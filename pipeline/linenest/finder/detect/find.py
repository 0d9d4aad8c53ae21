"""Finding the systems of one sightline."""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from linenest.arrays import Floats
from linenest.atomic.instrument import SIGMA_PER_FWHM
from linenest.finder.detect.companions import LEAST_TELLING
from linenest.finder.detect.identify import Found, Identifier
from linenest.finder.detect.scan import GUIDED_REACH_KMS, Candidate, Scan
from linenest.finder.detect.sightline import Sightline
from linenest.finder.detect.spans import NOWHERE, inside
from linenest.finder.detect.species import USUAL_IONS, Doublet, doublet, usual_lines

# Gas that shows one doublet is this many times likelier than other gas to show another.
_GUIDED_RATE_FACTOR = 30.0
_WINDOW_SIGMAS, _WINDOW_MARGIN_KMS = 1.8, 50.0


@dataclass(frozen=True)
class System:
    """Linked doublets of one ion. Positions are c ln(1 + z)."""

    doublet: Doublet
    centre_kms: float
    low_kms: float  # the bluest component
    high_kms: float
    window_kms: tuple[float, float]  # in which its components are to be fitted
    fwhm_kms: float  # of the spectrum there
    area_kms: float  # the equivalent width of the stronger line, roughly
    ln_odds_none: float
    ln_odds: float
    snr: tuple[float, float]
    is_guided: bool  # it was found only with the help of another ion at its redshift

    @property
    def z(self) -> float:
        return float(self.doublet.redshift(self.doublet.rest_kms + self.centre_kms))


class Finder:
    """Searches for the usual ions, whichever are wanted, and for any others that are."""

    def __init__(
        self, sightline: Sightline, least_odds: float, link_kms: float, ions: Iterable[str] = ()
    ) -> None:
        self._sightline, self._link_kms, self._scan = sightline, link_kms, Scan.of(sightline)
        self._identifier = Identifier(sightline, self._scan, math.log(least_odds))
        self._sought = list(map(doublet, dict.fromkeys([*USUAL_IONS, *ions])))
        self._wide = self._identifier.settle_troughs()
        self._blind = self._wide + self._settle(self._sought)

    def blind_systems(self) -> list[System]:
        """Return the systems that their own doublets prove, by ion and then by redshift."""
        return self._link_all(self._blind)

    def systems(self) -> list[System]:
        """Return those, and the fainter doublets of other ions at their redshifts."""
        guided = self._identifier.settle(self._guided_candidates(self._blind))
        return self._link_all([*self._blind, *guided])

    def at_wrong_spacings(self) -> list[System]:
        """Return what passes for a doublet at spacings that none has. Call `systems` first."""
        return self._link_all(
            self._settle(pair for sought in self._sought for pair in sought.at_wrong_spacings())
        )

    def _settle(self, doublets: Iterable[Doublet]) -> list[Found]:
        candidates = []
        for pair in doublets:
            taken_kms = self._taken_kms(pair.ion)
            candidates += [
                candidate
                for candidate in self._scan.candidates(pair, *self._sightline.searched_kms(pair))
                if not inside(candidate.members_kms, taken_kms).any()
            ]
        return self._identifier.settle(candidates)

    def _taken_kms(self, ion: str) -> Floats:
        """Return the troughs, and their gas in other ions, whose many clouds pair up by chance."""
        lines = usual_lines()
        others_kms = lines.rest_kms[(lines.ion != ion) & (lines.strength >= LEAST_TELLING), None]
        troughs_kms = NOWHERE if ion == "FeII" else self._sightline.wide_kms
        gas_kms = (others_kms + system.window_kms for system in self._link_all(self._wide))
        return np.concatenate([troughs_kms, *gas_kms])

    def _guided_candidates(self, blind: list[Found]) -> Iterator[Candidate]:
        for sought in self._sought:
            likelier = replace(sought, rate_per_kms=_GUIDED_RATE_FACTOR * sought.rate_per_kms)
            low_kms, high_kms = self._sightline.searched_kms(sought)
            known_kms = np.array([_shift_kms(f) for f in blind if f.candidate.doublet == sought])
            # In the forest the strongest dip nearby is seldom the doublet's, so each pair counts.
            pairs = (
                self._scan.candidates(likelier, low_kms, high_kms) if sought.is_in_forest else []
            )
            for found in blind:
                shift_kms = _shift_kms(found)
                is_new = np.all(np.abs(known_kms - shift_kms) > self._link_kms)
                if is_new and low_kms <= sought.rest_kms + shift_kms <= high_kms:
                    sigma_kms, at_kms = found.candidate.sigma_kms, sought.rest_kms + shift_kms
                    if not sought.is_in_forest:
                        yield from self._scan.best_near(likelier, at_kms, sigma_kms)
                    for pair in pairs:
                        if abs(pair.position_kms - at_kms) < sigma_kms + GUIDED_REACH_KMS:
                            yield replace(pair, is_guided=True)

    def _link_all(self, found: list[Found]) -> list[System]:
        by_kind = defaultdict(list)
        for hit in found:
            by_kind[hit.candidate.doublet.ion, hit.candidate.doublet.spacing_kms].append(hit)
        systems = [
            system for kind in sorted(by_kind) for system in _link(by_kind[kind], self._link_kms)
        ]
        # Lines at the velocity of a broad trough are part of it.
        outflows_kms = self._sightline.outflows_kms + self._sightline.quasar_kms
        return [
            system for system in systems if not inside(np.array(system.centre_kms), outflows_kms)
        ]


def _link(found: list[Found], link_kms: float) -> Iterator[System]:
    """Join the components of one kind of doublet, as friends of friends."""
    components = np.concatenate([hit.verdict.components for hit in found])
    components["position_kms"] -= found[0].candidate.doublet.rest_kms
    order = np.argsort(components["position_kms"])
    founder = np.repeat(range(len(found)), [len(hit.verdict.components) for hit in found])
    at_kms = components["position_kms"][order]
    breaks = np.flatnonzero(np.diff(at_kms) > link_kms) + 1
    borders_kms = [-math.inf, *(0.5 * (at_kms[breaks - 1] + at_kms[breaks])), math.inf]
    for members, room_kms in zip(
        np.split(order, breaks), itertools.pairwise(borders_kms), strict=True
    ):
        yield _as_system(components[members], [found[i] for i in set(founder[members])], room_kms)


def _as_system(
    components: NDArray[np.void], found: list[Found], room_kms: tuple[float, float]
) -> System:
    at_kms, sigma_kms = components["position_kms"], components["sigma_kms"]
    areas_kms = math.sqrt(2.0 * math.pi) * (components["depth"] + 1e-9) * sigma_kms
    reach_kms = _WINDOW_SIGMAS * sigma_kms + _WINDOW_MARGIN_KMS
    low_kms, high_kms = np.clip([min(at_kms - reach_kms), max(at_kms + reach_kms)], *room_kms)
    return System(
        doublet=found[0].candidate.doublet,
        centre_kms=float(np.average(at_kms, weights=areas_kms)),
        low_kms=float(at_kms[0]),
        high_kms=float(at_kms[-1]),
        window_kms=(float(low_kms), float(high_kms)),
        fwhm_kms=min(hit.verdict.resolution_kms for hit in found) / SIGMA_PER_FWHM,
        area_kms=float(areas_kms.sum()),
        ln_odds_none=max(hit.verdict.ln_odds_none for hit in found),
        ln_odds=max(hit.verdict.ln_odds for hit in found),
        snr=max((hit.verdict.snr for hit in found), key=min),
        is_guided=all(hit.candidate.is_guided for hit in found),
    )


def _shift_kms(found: Found) -> float:
    return float(found.verdict.components[0]["position_kms"] - found.candidate.doublet.rest_kms)
