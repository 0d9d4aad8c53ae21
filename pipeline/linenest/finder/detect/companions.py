"""The other lines of a doublet's gas, which must not be taken for doublets of their own."""

import functools
import math

import numpy as np
from numpy.typing import NDArray

from linenest.arrays import Bools, Floats
from linenest.atomic.lines import LineList
from linenest.finder.detect.scan import Scan
from linenest.finder.detect.species import INFALL_KMS, Doublet, position_kms, rest_kms, usual_lines
from linenest.finder.detect.surroundings import EXPECTED, gaussian

_NOT_LOW_IONS = ("HI", "CIV", "SiIV", "NV", "OVI", "CIII", "SiIII")
LEAST_TELLING, _LN_PER_LINE = 0.25, 2.5  # of strength; chance gives one such line in a dozen
_MILKY_WAY = ((20.0, 0.4), (80.0, 0.15))  # sigma in km/s and depth, when resolved and when not
_LOW_ION_SLACK = 1.5
_HOSTLESS_SHARE = 0.02  # of doublets
_CHANCE_KMS = np.linspace(-15_000.0, 15_000.0, 300)  # where chance absorption is sampled
_UNFORESEEN = 0.01  # the density, per unit of depth, of what neither account would give
_STRONG_LYMAN_ALPHA = 0.4  # in depth; a weaker one has no other line that shows


def expected_lines(doublet: Doublet, components: NDArray[np.void], scan: Scan) -> NDArray[np.void]:
    """Return the lines that some components may show, shape (usual lines, components).

    None is much stronger than the doublet suggests, or than the other lines of its kind allow.
    """
    lines = usual_lines(forest=scan.has_forest)
    expected = np.empty((len(lines), len(components)), EXPECTED)
    offsets_kms = lines.rest_kms - doublet.rest_kms
    expected["position_kms"] = offsets_kms[:, None] + components["position_kms"]
    expected["sigma_kms"] = components["sigma_kms"]
    same_ion, low_ions = _witnesses(doublet.ion, scan.has_forest)
    for row, component in zip(expected.T, components, strict=True):
        depth, error = scan.depth_at(row["position_kms"], component["sigma_kms"])
        allowed = np.minimum(
            _most(same_ion, lines.strength, depth, error),
            _LOW_ION_SLACK * _most(low_ions, lines.strength, depth, error),
        )
        row["depth"] = lines.strength * np.minimum(component["depth"] / doublet.strength, allowed)
    expected["depth"] += 1e-4
    return expected


@functools.cache
def milky_way_lines(sought_ion: str) -> NDArray[np.void]:
    """Return the lines of other ions that our own galaxy may put into any spectrum."""
    usual = usual_lines(forest=True)
    at_kms = [position_kms(line.wavelength_aa) for line in LineList.load().of_ion("NaI")[:2]]
    at_kms = at_kms * (sought_ion != "NaI") + usual.rest_kms[usual.ion != sought_ion].tolist()
    return np.array([(kms, *shape) for kms in at_kms for shape in _MILKY_WAY], EXPECTED)


def hydrogen_lines(scan: Scan, reddest_kms: float) -> NDArray[np.void]:
    """Return the other lines that each strong line of the forest brings, if it is Lyman-alpha."""
    features, lines = scan.features, usual_lines(forest=True)
    depth = features["area_kms"] / (math.sqrt(2.0 * math.pi) * features["sigma_kms"])
    is_strong = (depth > _STRONG_LYMAN_ALPHA) & (features["position_kms"] < reddest_kms)
    is_strong &= ~features["is_sky"] & scan.has_forest
    features, rows = features[is_strong], []
    lines = lines[np.isin(lines.ion, ("HI", "CIII", "SiIII")) & (lines["name"] != "HI 1215")]
    for feature in features if scan.has_forest else ():
        at_kms = feature["position_kms"] + lines.rest_kms - rest_kms("HI 1215")
        sigma_kms = 0.7 * feature["sigma_kms"]
        seen, error = scan.depth_at(at_kms, sigma_kms)
        # No line is stronger than those before it in the series.
        most = np.minimum.accumulate(np.where(lines.ion == "HI", seen + error, 1.0))
        rows += [(kms, sigma_kms, 0.5 * d) for kms, d in zip(at_kms, most, strict=True) if d > 0]
    return np.array(rows, EXPECTED)


def ln_required(doublet: Doublet, main: np.void, scan: Scan, *, is_guided: bool) -> float:
    """Return ln of the odds from the lines that a rarer doublet's gas cannot lack.

    They are the ion's further strong lines and, unless the search was guided, its hosts'.
    """
    if not doublet.hosts:
        return 0.0
    lines, depth, ln_odds = LineList.load().of_ion(doublet.ion), min(main["depth"], 0.95), 0.0
    shift_kms = main["position_kms"] - doublet.rest_kms
    for line in lines[2:4]:
        thin = 1.0 - (1.0 - depth) ** (line.area_kms_cm2 / lines[0].area_kms_cm2)
        depths = thin + (depth - thin) * np.array([0.0, 0.0, 0.2, 0.4, 0.7])
        at_kms = shift_kms + position_kms(line.wavelength_aa)
        ln_odds += math.log(_odds_of_line(scan, at_kms, main["sigma_kms"], depths))
    if not is_guided:
        depths = np.linspace(0.7 * depth, min(8.0 * depth, 1.1), 12)
        odds = math.prod(
            _odds_of_line(scan, shift_kms + rest_kms(host), main["sigma_kms"], depths)
            for host in doublet.hosts
        )
        ln_odds += math.log(_HOSTLESS_SHARE + (1.0 - _HOSTLESS_SHARE) * odds)
    return ln_odds


def _odds_of_line(scan: Scan, at_kms: float, sigma_kms: float, depths: Floats) -> float:
    """Return how much likelier the depth at a place is with a line of one of some depths there.

    With or without it, there is also chance absorption like that of the surroundings.
    """
    seen, error = scan.depth_at(np.append(at_kms, at_kms + _CHANCE_KMS), sigma_kms)
    chance = seen[1:][error[1:] < 3.0 * error[0]]
    if error[0] > 1.0 or not chance.size:
        return 1.0
    depths = np.append(0.0, depths)[:, None]
    spread = np.hypot(error[0], 0.01 + 0.2 * depths)
    misses = (seen[0] - chance - depths * (1.0 - chance)) / spread
    density = gaussian(misses).mean(axis=1) / (math.sqrt(2.0 * math.pi) * spread[:, 0])
    return float((density[1:].mean() + _UNFORESEEN) / (density[0] + _UNFORESEEN))


def ln_support(doublet: Doublet, main: np.void, scan: Scan) -> float:
    """Return ln of how much likelier the other ions' lines make a doublet's redshift."""
    lines = usual_lines()
    lines = lines[(lines.strength >= LEAST_TELLING) & (lines.ion != doublet.ion)]
    at_kms = main["position_kms"] + lines.rest_kms - doublet.rest_kms
    depth, error = scan.depth_at(at_kms, main["sigma_kms"])
    is_there = (depth > 4.0 * error) & (
        depth < 3.0 * main["depth"] * lines.strength / doublet.strength
    )
    return _LN_PER_LINE * np.count_nonzero(is_there)


@functools.cache
def _witnesses(found_ion: str, forest: bool) -> tuple[Bools, Bools]:
    """Return, in a row for each line, which others are of its ion, and which are low like it."""
    ions = usual_lines(forest=forest).ion
    is_other = ~np.eye(len(ions), dtype=bool)
    is_low = ~np.isin(ions, [*_NOT_LOW_IONS, found_ion])
    return is_other & (ions == ions[:, None]), is_other & is_low & is_low[:, None]


def _most(witnesses: Bools, strength: Floats, depth: Floats, error: Floats) -> Floats:
    """Return the depth per unit of strength that each row's witnesses show, plus its error."""
    weight = witnesses @ (strength / error) ** 2 + 1e-12
    return np.asarray(
        np.maximum(witnesses @ (depth * strength / error**2) / weight, 0.0) + weight**-0.5
    )


def is_oxygen_and_silicon(doublet: Doublet, main: np.void, scan: Scan, quasar_kms: float) -> bool:
    """Say whether a pair is O I 1302 and Si II 1304, which lie as far apart as C IV's lines.

    Such gas may show no doublet at all, but it has C II 1334 and Si II 1526.
    """
    shift_kms = main["position_kms"] - rest_kms("OI 1302")
    if doublet.ion != "CIV" or shift_kms > quasar_kms + INFALL_KMS:
        return False
    witnesses_kms = shift_kms + np.array([rest_kms("CII 1334"), rest_kms("SiII 1526")])
    (carbon, silicon), errors = scan.depth_at(witnesses_kms, main["sigma_kms"])
    least = 0.7 * main["depth"] * main["ratio"]
    return bool(carbon > max(least, 4.0 * errors[0]) and silicon + errors[1] > least)


def is_iron(span_kms: Floats, scan: Scan) -> bool:
    """Say whether a trough is two lines of Fe II that run together, as the other pair shows."""
    along_kms, sigma_kms = np.linspace(span_kms[0], span_kms[1], 30), 200.0
    depth = scan.depth_at(along_kms, sigma_kms)[0]
    apart_kms = rest_kms("FeII 2600") - rest_kms("FeII 2382")
    other, error = scan.depth_at(
        along_kms[depth.argmax()] + np.array([-1, 1]) * apart_kms, sigma_kms
    )
    return bool(np.any(other - error > 0.5 * depth.max()))
