"""Whether a source is a rotating disc that rings describe, for a cube and a field alike."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from linenest.arrays import Bools, Floats
from linenest.rings.field import Field, Frame
from linenest.rings.galaxy import Galaxy
from linenest.rings.source import outside

MIN_BEAMS_LONG = 4.5
MAX_INC_DEG = 80.0
MIN_AXIS_RATIO = 0.2  # that of a thin disc inclined by 78 degrees
MIN_LN_ODDS = 1.0  # of a disc against a cloud
MAX_SCATTER = 0.35  # of the projected rotation
MIN_SHARE_FOLLOWED = 0.45
OVERRULED = "The given geometry is used, though without it the fit would be refused."
_EDGE_ON = "each line of sight crosses many rings, so no one velocity stands for its rotation"


class Picking(NamedTuple):
    """A cube's source, of which a bulk field is the part near a model.

    Of several components one is often near any model, so such a field flatters a disc. The whole
    source does the opposite, since it holds all of a disc's other gas. Their odds are averaged.
    """

    ln_odds: float
    share: float


def why_unresolved(field: Field, pixels: Bools, stated: Mapping[str, float]) -> str:
    """Return why a source's size or shape rules out rings, or nothing."""
    frame, (y, x) = Frame.of(field, pixels), np.nonzero(pixels)
    sky = frame.to_sky(x, y)
    # These are the axes of the evenly filled ellipse that has the pixels' second moments.
    width, length = 4 * np.sqrt(np.linalg.eigvalsh(np.cov(sky, ddof=0)).clip(0)) / frame.beam_arcsec
    if length < MIN_BEAMS_LONG:
        return (
            f"Too few beams: the source is {length:.1f} beams long, and rings need "
            f"{MIN_BEAMS_LONG:g}."
        )
    ratio = max(width - 1, 0) / (length - 1)  # the beam adds about its own width to each axis
    weight = np.zeros(1) if field.intensity is None else np.nan_to_num(field.intensity[y, x])
    if weight.max() > 0:
        moments = np.cov(sky, aweights=weight.clip(0), ddof=0) - frame.beam_covariance
        narrow, wide = np.linalg.eigvalsh(moments).clip(1e-12)
        ratio = min(ratio, math.sqrt(narrow / wide))
    if ratio < MIN_AXIS_RATIO and "inc" not in stated:
        return (
            f"Edge-on, or too narrow to tell: less the beam, the gas is {ratio:.2f} times as wide "
            f"as long. In an edge-on disc {_EDGE_ON}. If the inclination is known to be lower, "
            "give it with --fix."
        )
    return ""


def why_contradicted(stated: Mapping[str, float], galaxy: Galaxy, velocity_kms: Floats) -> str:
    """Return which of the user's values cannot be those of this source, or nothing."""
    y, x = np.nonzero(galaxy.pixels)
    if names := outside(stated, x, y, velocity_kms[y, x], slack=0.5):
        return (
            f"The given {' and '.join(names)} cannot be that of the source, which lies near x "
            f"{x.mean():.0f}, y {y.mean():.0f} and {np.median(velocity_kms[y, x]):.0f} km/s. "
            "Correct --fix or --prior."
        )
    if "pa" in stated and math.cos(math.radians(stated["pa"]) - galaxy.initial.pa) < -0.5:
        return (
            "The given pa points to the approaching side, and must point to the receding one. "
            f"Give {(stated['pa'] + 180) % 360:g}."
        )
    return ""


def why_edge_on(inc: float, inc_err: float) -> str:
    return f"Edge-on: at {inc:.0f} degrees {_EDGE_ON}." if inc - inc_err > MAX_INC_DEG else ""


def why_a_cloud(ln_odds: float) -> str:
    """Return why the evidence does not show rotation, or nothing if it does."""
    if ln_odds >= MIN_LN_ODDS:
        return ""
    finding = (
        "No rotating disc: a smooth field with no rotation, as in a turbulent cloud, is likelier"
        if ln_odds < 0
        else "No clear rotation: the velocities cannot tell a disc from a turbulent cloud"
    )
    return (
        f"{finding} (ln odds {ln_odds:.1f}, and a disc needs {MIN_LN_ODDS:g}). If it is known to "
        "be a disc, give its pa or inc with --prior."
    )


def why_poor(rotation_kms: float, scatter_kms: float, share_followed: float) -> str:
    """Return why the best rings leave too much unexplained, or nothing."""
    if scatter_kms > MAX_SCATTER * rotation_kms:
        return (
            f"A poor fit: the rotation is {rotation_kms:.3g} km/s and the scatter "
            f"{scatter_kms:.3g} km/s."
        )
    if share_followed < MIN_SHARE_FOLLOWED:
        return f"A poor fit: only {share_followed:.0%} of the source follows the rotation."
    return ""


def weigh_doubts(cloud: str, poor: str, stated: Mapping[str, float]) -> tuple[str, list[str]]:
    """Return the reason against a fit, and notes on any that the user's geometry overrules.

    One who gives an angle knows the source for a disc. With both, the rings are those asked for.
    """
    n_angles = len({"pa", "inc"} & stated.keys())
    doubts = [cloud, poor]
    notes = [
        f"{OVERRULED} {doubt}"
        for doubt in (each.partition(" If it is known")[0] for each in doubts[:n_angles])
        if doubt
    ]
    return next(filter(None, doubts[n_angles:]), ""), notes[:1]
