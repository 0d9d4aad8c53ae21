"""Settling which candidates are real, when they compete for the same lines."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from linenest.absorbers.model.population import GAP_KMS
from linenest.arrays import Bools, Floats
from linenest.finder.detect.companions import (
    expected_lines,
    hydrogen_lines,
    is_iron,
    is_oxygen_and_silicon,
    ln_required,
    ln_support,
    milky_way_lines,
)
from linenest.finder.detect.evidence import NO_DOUBLET, Verdict, judge
from linenest.finder.detect.scan import Candidate, Scan
from linenest.finder.detect.sightline import LYMAN_ALPHA_KMS, Sightline
from linenest.finder.detect.species import Doublet, usual_lines
from linenest.finder.detect.surroundings import EXPECTED, NEIGHBOURHOOD_KMS, Surroundings, profile

_LEAST_SNR = 2.5  # of either line
_MAX_ROUNDS = 3
_HOPELESS = 2.0  # in ln odds: more than the doublets nearby can change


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
        self._known_of: set[Found] = set()
        self._known_by_ion: dict[str, tuple[list[Found], Floats, NDArray[np.void]]] = {}
        self._hopeless: set[Candidate] = set()
        self._hydrogen = hydrogen_lines(scan, LYMAN_ALPHA_KMS + sightline.quasar_kms)

    def settle_troughs(self) -> list[Found]:
        """Accept each trough that is a doublet, as the ion that the other lines favour."""
        settled = []
        for span_kms, accounts in zip(self._sightline.wide_kms, self._sightline.wide, strict=True):
            if is_iron(span_kms, self._scan):
                continue
            options = []
            for pair, components, ln_odds, snr in accounts:
                main = components[np.argmax(components["depth"] * components["sigma_kms"])]
                candidate = Candidate(pair, main["position_kms"], main["sigma_kms"], (1.0, 1.0))
                resolution_kms = np.interp(
                    main["position_kms"], self._position_kms, self._sightline.pixels["sigma_kms"]
                )
                verdict = Verdict(0.5 * snr**2, ln_odds, (snr, snr), components, resolution_kms)
                options.append(Found(candidate, verdict, self._ln_support(pair, components)))
            settled.append(max(options, key=_rank))
            self._accept(settled[-1])
        return settled

    def _ln_support(self, pair: Doublet, components: NDArray[np.void]) -> float:
        return max(
            (ln_support(pair, component, self._scan) for component in components), default=0.0
        )

    def settle(self, candidates: Iterable[Candidate]) -> list[Found]:
        """Return the candidates that hold, given each other and those of earlier calls."""
        earlier, candidates = set(self._accepted), list(dict.fromkeys(candidates))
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
        one_may_do = found.candidate.is_guided and not found.candidate.doublet.is_in_forest
        return (
            verdict.ln_odds > self._least_ln_odds
            and min(verdict.snr) > (0.0 if one_may_do else _LEAST_SNR)
            and not is_oxygen_and_silicon(
                found.candidate.doublet, verdict.components[0], self._scan, quasar_kms
            )
        )

    def _judge(self, candidate: Candidate) -> Found:
        """Weigh a candidate, unless nothing that bears on it has changed since the last time."""
        # Among the many chance pairs of a forest, few are worth weighing more than once.
        if candidate.doublet.is_in_forest and candidate in self._hopeless:
            return Found(candidate, NO_DOUBLET, 0.0)
        known = self._surroundings(candidate)
        key = candidate, known.digest()
        if key not in self._judged:
            verdict = judge(candidate, known)
            for main in verdict.components[:1]:
                ln_odds = ln_required(
                    candidate.doublet, main, self._scan, is_guided=candidate.is_guided
                )
                verdict = replace(verdict, ln_odds=verdict.ln_odds + ln_odds)
            support = self._ln_support(candidate.doublet, verdict.components)
            self._judged[key] = Found(candidate, verdict, support)
            if verdict.ln_odds < self._least_ln_odds - _HOPELESS and not known.explained.any():
                self._hopeless.add(candidate)
        return self._judged[key]

    def _known(self, ion: str) -> tuple[list[Found], Floats, NDArray[np.void]]:
        """Return the accepted doublets, their lines' positions and all that `ion` may meet."""
        if self._known_of != self._accepted.keys():
            self._known_of, self._known_by_ion = set(self._accepted), {}
        if ion not in self._known_by_ion:
            accepted = sorted(self._accepted, key=lambda found: found.candidate.position_kms)
            ions = usual_lines(forest=self._scan.has_forest).ion
            # The sought ion's lines at a known redshift are a doublet to find, not an excuse.
            expected = [milky_way_lines(ion), self._hydrogen] + [
                self._accepted[found][(ions != found.candidate.doublet.ion) & (ions != ion)].ravel()
                for found in accepted
            ]
            self._known_by_ion[ion] = (
                accepted,
                np.reshape([found.candidate.members_kms for found in accepted], (-1, 2)),
                np.concatenate([part.view(float) for part in expected]).view(EXPECTED),
            )
        return self._known_by_ion[ion]

    def _surroundings(self, candidate: Candidate) -> Surroundings:
        reach_kms = candidate.reach_kms
        ends = np.searchsorted(
            self._position_kms, candidate.members_kms[:, None] + [-reach_kms, reach_kms]
        )
        pixels = self._sightline.pixels[np.union1d(np.arange(*ends[0]), np.arange(*ends[1]))]
        features = self._scan.features
        features = features[_is_near(features["position_kms"], candidate, NEIGHBOURHOOD_KMS)]
        # Lines among these pixels are for each account to explain, and may be the system's own.
        features = features[~_is_near(features["position_kms"], candidate, reach_kms)]
        explained = np.zeros(len(pixels))
        accepted, members_kms, lines = self._known(candidate.doublet.ion)
        is_close = _is_near(members_kms, candidate, 2.0 * NEIGHBOURHOOD_KMS).any(axis=1)
        close = list(itertools.compress(accepted, np.ravel(is_close)))
        for found in close:
            other, components = found.candidate, found.verdict.components
            features = features[~_is_near(features["position_kms"], other, 3.0 * other.sigma_kms)]
            shapes = profile(components, other.doublet.spacing_kms, pixels["position_kms"])
            explained += shapes.sum(axis=0).round(4)
        lines = lines[_is_near(lines["position_kms"], candidate, 1.2 * NEIGHBOURHOOD_KMS)]
        is_known = (
            np.abs(features["position_kms"][:, None] - lines["position_kms"])
            < 1.5 * lines["sigma_kms"]
        )
        is_known &= features["area_kms"][:, None] < 6.0 * lines["depth"] * lines["sigma_kms"]
        near = lines[_is_near(lines["position_kms"], candidate, reach_kms)]
        near = near[near["depth"] > 0.3 / np.sqrt(pixels["weight"].sum())]
        system_kms = [
            at_kms
            for found in close
            if found.candidate.doublet == candidate.doublet
            for at_kms in found.verdict.components["position_kms"].tolist()
            if abs(at_kms - candidate.position_kms) < reach_kms + 4.0 * GAP_KMS
        ]
        dimming = 0.0
        if candidate.doublet.is_in_forest:
            around_kms = candidate.members_kms + NEIGHBOURHOOD_KMS * np.array([-2.0, 2.0])
            around = self._sightline.pixels[slice(*np.searchsorted(self._position_kms, around_kms))]
            dimming = float(np.mean(around["depth"].clip(-2.0, 2.0) * ~around["is_spike"]))
        unexplained = features[~is_known.any(axis=1)]
        return Surroundings(pixels, explained, near, unexplained, np.sort(system_kms), dimming)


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
