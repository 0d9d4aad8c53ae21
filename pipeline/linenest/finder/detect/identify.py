"""Settling which candidates are real, when they compete for the same lines."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from linenest.absorbers.model.population import GAP_KMS
from linenest.arrays import Bools, Floats
from linenest.finder.detect.companions import (
    expected_lines,
    is_oxygen_and_silicon,
    ln_support,
    milky_way_lines,
)
from linenest.finder.detect.evidence import Verdict, judge
from linenest.finder.detect.scan import Candidate, Scan
from linenest.finder.detect.sightline import Sightline
from linenest.finder.detect.species import usual_lines
from linenest.finder.detect.surroundings import NEIGHBOURHOOD_KMS, Surroundings, profile

_LEAST_SNR = 2.5  # of either line
_MAX_ROUNDS = 3


@dataclass(frozen=True, eq=False)
class Found:
    candidate: Candidate
    verdict: Verdict
    ln_support: float  # from the lines of other ions; it only settles rivals

    @property
    def ln_merit(self) -> float:
        return self.verdict.ln_odds + self.ln_support


class Identifier:
    """Accepts the likeliest doublet, takes its lines out of the spectrum, and looks again."""

    def __init__(self, sightline: Sightline, scan: Scan, least_ln_odds: float) -> None:
        self._sightline, self._scan, self._least_ln_odds = sightline, scan, least_ln_odds
        self._position_kms = sightline.pixels["position_kms"].copy()
        self._accepted: dict[Found, NDArray[np.void]] = {}  # each with its expected lines
        self._judged: dict[tuple[Candidate, bytes], Found] = {}

    def settle(self, candidates: Iterable[Candidate]) -> list[Found]:
        """Return the candidates that hold, given each other and those of earlier calls."""
        earlier, candidates = set(self._accepted), list(candidates)
        for _ in range(_MAX_ROUNDS):
            # A new doublet may have hidden another, or made its stretch look crowded.
            while self._accept_in_turn(candidates):
                pass
            before = self._taken()
            for found in sorted(set(self._accepted) - earlier, key=_rank):
                self._review(found, candidates)
            for found in sorted(set(self._accepted) - earlier, key=_rank):
                self._review_with_neighbours(found, candidates, earlier)
            if before == self._taken():
                break
        return [found for found in self._accepted if found not in earlier]

    def _taken(self) -> set[Candidate]:
        return {found.candidate for found in self._accepted}

    def _accept_in_turn(self, candidates: list[Candidate]) -> bool:
        """Accept the best, and then those that still hold. Say whether there were any."""
        taken = self._taken()
        judged = (self._judge(candidate) for candidate in candidates if candidate not in taken)
        waiting = list(filter(self._holds, judged))
        while waiting:
            waiting.sort(key=_rank)
            found = waiting.pop()
            again = self._judge(found.candidate)
            if again is found:
                self._accept(found)
            elif self._holds(again):
                waiting.append(again)
        return len(self._accepted) > len(taken)

    def _accept(self, found: Found) -> None:
        components = found.verdict.components
        self._accepted[found] = expected_lines(found.candidate.doublet, components, self._scan)

    def _review(self, found: Found, candidates: list[Candidate]) -> None:
        """Judge a doublet again, against later ones and against other uses of its lines."""
        del self._accepted[found]
        again, candidate, kept = self._judge(found.candidate), found.candidate, dict(self._accepted)
        holds = self._holds(again)
        self._accept_in_turn([other for other in candidates if _is_rival(other, candidate)])
        ln_merit_of_rivals = sum(other.ln_merit for other in self._accepted if other not in kept)
        if holds and again.ln_merit >= ln_merit_of_rivals:
            self._accepted = kept
            self._accept(again)

    def _review_with_neighbours(
        self, found: Found, candidates: list[Candidate], earlier: set[Found]
    ) -> None:
        """Judge a group of one ion against another ion's use of all of its lines.

        Two clouds of Mg II that lie as far apart as the lines of C IV are also two of C IV.
        """
        doublet = found.candidate.doublet
        rivals = [c for c in candidates if c.doublet != doublet and _is_rival(c, found.candidate)]
        group = [
            other
            for other in self._accepted
            if other.candidate.doublet == doublet
            and other not in earlier
            and any(_is_rival(rival, other.candidate) for rival in rivals)
        ]
        if found not in group or len(group) < 2:
            return
        before = dict(self._accepted)
        self._accepted = {other: lines for other, lines in before.items() if other not in group}
        self._accept_in_turn(rivals)
        # A black trough fits either ion's spacing. The rivals must also explain as much of it.
        (ln_merit, ln_odds), (ln_rival_merit, ln_rival_odds) = (
            (sum(it.ln_merit for it in side), sum(it.verdict.ln_odds_none for it in side))
            for side in (group, [other for other in self._accepted if other not in before])
        )
        if ln_rival_merit <= ln_merit or ln_rival_odds < 0.9 * ln_odds:
            self._accepted = before

    def _holds(self, found: Found) -> bool:
        verdict, quasar_kms = found.verdict, self._sightline.quasar_kms
        return (
            verdict.ln_odds > self._least_ln_odds
            and min(verdict.snr) > (0.0 if found.candidate.is_guided else _LEAST_SNR)
            and not is_oxygen_and_silicon(
                found.candidate.doublet, verdict.components[0], self._scan, quasar_kms
            )
        )

    def _judge(self, candidate: Candidate) -> Found:
        """Weigh a candidate, unless nothing that bears on it has changed since the last time."""
        known = self._surroundings(candidate)
        key = candidate, known.digest()
        if key not in self._judged:
            verdict = judge(candidate, known)
            support = (
                ln_support(candidate.doublet, component, self._scan)
                for component in verdict.components
            )
            self._judged[key] = Found(candidate, verdict, max(support, default=0.0))
        return self._judged[key]

    def _surroundings(self, candidate: Candidate) -> Surroundings:
        reach_kms, ions = candidate.reach_kms, usual_lines().ion
        ends = np.searchsorted(
            self._position_kms, candidate.members_kms[:, None] + [-reach_kms, reach_kms]
        )
        pixels = self._sightline.pixels[np.union1d(np.arange(*ends[0]), np.arange(*ends[1]))]
        features = self._scan.features
        features = features[_is_near(features["position_kms"], candidate, NEIGHBOURHOOD_KMS)]
        # Lines among these pixels are for each account to explain, and may be the system's own.
        features = features[~_is_near(features["position_kms"], candidate, reach_kms)]
        explained, expected = np.zeros(len(pixels)), [milky_way_lines()]
        for found in sorted(self._accepted, key=lambda found: found.candidate.position_kms):
            accepted = found.candidate
            if abs(accepted.position_kms - candidate.position_kms) < 2.0 * NEIGHBOURHOOD_KMS:
                features = features[
                    ~_is_near(features["position_kms"], accepted, 3.0 * accepted.sigma_kms)
                ]
                shapes = profile(
                    found.verdict.components, accepted.doublet.spacing_kms, pixels["position_kms"]
                )
                explained += shapes.sum(axis=0).round(4)
            # The sought ion's lines at a known redshift are a doublet to find, not an excuse.
            is_other = (ions != accepted.doublet.ion) & (ions != candidate.doublet.ion)
            expected.append(self._accepted[found][is_other].ravel())
        lines = np.concatenate(expected)
        is_known = (
            np.abs(features["position_kms"][:, None] - lines["position_kms"])
            < 1.5 * lines["sigma_kms"]
        )
        is_known &= features["area_kms"][:, None] < 6.0 * lines["depth"] * lines["sigma_kms"]
        near = lines[_is_near(lines["position_kms"], candidate, reach_kms)]
        near = near[near["depth"] > 0.3 / np.sqrt(pixels["weight"].sum())]
        system_kms = [
            at_kms
            for found in self._accepted
            if found.candidate.doublet == candidate.doublet
            for at_kms in found.verdict.components["position_kms"].tolist()
            if abs(at_kms - candidate.position_kms) < reach_kms + 4.0 * GAP_KMS
        ]
        return Surroundings(
            pixels, explained, near, features[~is_known.any(axis=1)], np.sort(system_kms)
        )


def _rank(found: Found) -> tuple[float, float]:
    return found.ln_merit, found.candidate.position_kms


def _is_rival(one: Candidate, other: Candidate) -> bool:
    """Say whether two candidates share a line, and are not the same doublet."""
    reach_kms = 2.0 * (one.sigma_kms + other.sigma_kms)
    is_same = (
        one.doublet == other.doublet and abs(one.position_kms - other.position_kms) < reach_kms
    )
    return not is_same and bool(_is_near(one.members_kms, other, reach_kms).any())


def _is_near(position_kms: Floats, candidate: Candidate, reach_kms: float) -> Bools:
    """Return which positions lie within reach of either of a candidate's lines."""
    half_kms = 0.5 * candidate.doublet.spacing_kms
    return np.abs(np.abs(position_kms - candidate.position_kms - half_kms) - half_kms) < reach_kms
