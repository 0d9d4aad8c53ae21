"""Whether the data exclude a user's priors, judged from a fit that was made without them."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from linenest.cube.disc.errors import Linearisation
from linenest.cube.disc.priors import PLACES
from linenest.cube.disc.problem import Problem
from linenest.rings.options import GEOMETRY, Prior
from linenest.rings.results import RingFit

EXCLUDED = "The data exclude what was given"
DISFAVOURED = "The data disfavour what was given"
_SIGMAS = 5.0
_DISFAVOURED_SIGMAS, _DISFAVOURED_SLACK = 3.0, 0.4  # the second is a share of the slack
_MOST_SHARPENING = 4.0  # of the likelihood, where the true variance is less than it assumes


class Clash(NamedTuple):
    """What the data say against the user's values. An angle that is fixed is used all the same."""

    text: str = ""
    is_refused: bool = False


class _Measured(NamedTuple):
    """A value in the user's units, and the chi-square of the prior against it."""

    value: float
    error: float
    chi_square: float


def why_disc_excludes(
    unbound: Problem, linear: Linearisation, given: Mapping[str, Prior], ln_l_lost: float
) -> Clash:
    """Return which priors a thick disc excludes, given the ln L that they cost together."""
    disc, free = unbound.disc, unbound.parameters.free
    assumed, true = (np.diag(each) for each in linear.covariances(free))
    zeros = {"x0": disc.frame.origin[0], "y0": disc.frame.origin[1], "vsys": disc.zero_kms}
    found = {}
    for name in given:
        at, factor = np.searchsorted(free, PLACES[name]), 1 if name in zeros else math.degrees(1)
        found[name] = _Measured(
            zeros.get(name, 0) + factor * disc.values[PLACES[name]],
            factor * math.sqrt(true[at]),
            2 * ln_l_lost * min(assumed[at] / true[at], _MOST_SHARPENING),
        )
    radius_pixels = disc.reach_arcsec / disc.frame.pixel_arcsec
    return _why(given, found, max(disc.frame.beam_pixels, 0.15 * radius_pixels), disc.rotation_kms)


def why_rings_exclude(unbound: RingFit, given: Mapping[str, Prior]) -> Clash:
    """Return which priors a ring fit excludes."""
    if unbound.disc is None or not unbound.trustworthy:
        return Clash()
    found = {}
    for name in given.keys() & GEOMETRY.keys():
        value, error, prior = getattr(unbound, name), getattr(unbound, f"{name}_err"), given[name]
        variance = error**2 + (prior.sigma**2 if math.isfinite(prior.sigma) else 0)
        found[name] = _Measured(value, error, _gap(name, value, prior) ** 2 / variance)
    frame, table = unbound.disc.frame, unbound.table
    radius_pixels = table["radius_arcsec"][-1] / frame.pixel_arcsec
    rotation_kms = np.nanmax(table["vrot"]) * math.sin(math.radians(unbound.inc))
    return _why(given, found, max(frame.beam_pixels, 0.15 * radius_pixels), rotation_kms)


def _gap(name: str, value: float, prior: Prior) -> float:
    """Return how far a value lies from a prior's mean, or outside its range."""
    if name == "pa":
        value = prior.middle + (value - prior.middle + 180) % 360 - 180
    nearest = prior.mean if math.isfinite(prior.sigma) else min(max(value, prior.low), prior.high)
    return abs(value - nearest)


def _why(
    given: Mapping[str, Prior],
    found: Mapping[str, _Measured],
    slack_pixels: float,
    rotation_kms: float,
) -> Clash:
    # Published values often differ by more than their errors, so a small offset is let pass.
    slack = {"x0": slack_pixels, "y0": slack_pixels, "vsys": rotation_kms / 4, "pa": 20, "inc": 12}

    def beyond(sigmas: float, share: float) -> dict[str, str]:
        return {
            name: f"{name} is {value % 360 if name == 'pa' else value:.1f} +- {error:.1f} "
            f"{GEOMETRY[name]}, not {given[name].middle:g}"
            for name, (value, error, chi_square) in sorted(found.items())
            if _gap(name, value, given[name]) > share * slack[name] and chi_square > sigmas**2
        }

    if not (clashes := beyond(_SIGMAS, 1)):
        doubts = "; ".join(beyond(_DISFAVOURED_SIGMAS, _DISFAVOURED_SLACK).values())
        return Clash(doubts and f"{DISFAVOURED}: {doubts}. It is used all the same.")
    found_text = f"{EXCLUDED}: {'; '.join(clashes.values())}."
    is_reversed = "pa" in clashes and _gap("pa", found["pa"].value, given["pa"]) > 90
    if is_reversed:
        return Clash(f"{found_text} The pa must point to the receding side.", True)
    if all(name in ("pa", "inc") and given[name].low == given[name].high for name in clashes):
        return Clash(f"{found_text} The curve uses what was fixed, and is graded poor.")
    return Clash(
        f"{found_text} So no rotation curve is quoted. Correct it or leave it out; to insist on an "
        "angle, give it with --fix.",
        True,
    )
