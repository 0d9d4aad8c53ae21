"""Quality checks of a cube's bulk field, beyond those that the ring fit makes on velocities.

Of several components in a pixel, one is often near any model by chance. A smooth bulk field is
therefore no proof of a disc.
"""

import math

import numpy as np

from linenest.arrays import Reals
from linenest.cube.kinematics.reference import Reference
from linenest.cube.kinematics.ring_step import beam_covariance_pixels
from linenest.cube.kinematics.source import LEAST_BEAMS, Source
from linenest.cube.options import ClassOptions
from linenest.cube.result.header import CubeHeader
from linenest.cube.result.patch import sum_members
from linenest.rings.quality import MIN_AXIS_RATIO
from linenest.rings.results import RingFit

LEAST_SIZE = 1.5  # variance along the source over the beam's, for a disc some 2.5 beams long
FILLS_RIM = 0.3
LEAST_ORDER_UNBOUNDED = 0.7  # a plane explains about 0.9 of the field of a flat rotation curve
LEAST_SHARE_FOLLOWED = 0.5
# A turbulent cloud has a gradient of up to about this many line widths, and this significance.
CLOUD_WIDTHS, CLOUD_SIGNIFICANCE = 3.0, 50.0
CLOUD_LEAST_SNR = 6.0  # below it, noise and blends scatter the velocities of a true disc as much


def why_not_a_disc(source: Source, header: CubeHeader, options: ClassOptions) -> str:
    """Return why rings should not be fitted to this source at all, or nothing."""
    patch, footprint = source.patch, source.footprint
    n_beams = footprint.sum() * patch.grid.step**2 / header.pixels_per_independent_beam
    if n_beams < LEAST_BEAMS:
        return (
            f"Too few beams: the best source covers {n_beams:.1f}, and rings need {LEAST_BEAMS:g}."
        )
    rotation_kms = _half_span(patch.mean(patch.velocity, source.member))
    width_kms = float(np.median(patch.dispersion[source.member]))
    is_ordered = rotation_kms > 2 * width_kms and source.order > LEAST_ORDER_UNBOUNDED
    if source.rim_share > FILLS_RIM and not is_ordered:
        return (
            "No rotating disc: the gas runs on past the edges of the field, and its velocity has "
            "no steady gradient larger than the width of its lines."
        )
    beam = np.nan_to_num(beam_covariance_pixels(header, footprint.shape))
    narrow, wide = np.linalg.eigvalsh(_second_moments(source) - beam).clip(0)
    if wide <= LEAST_SIZE * np.trace(beam) / 2:
        return "Too few beams: the best source is barely larger than the beam."
    ratio = math.sqrt(narrow / wide)
    if ratio < MIN_AXIS_RATIO and "inc" not in options.priors():
        return (
            f"Edge-on, or too narrow to tell: less the beam, the gas is {ratio:.2f} times as wide "
            "as long, so a line of sight crosses many rings. If the inclination is known to be "
            "lower, give it with --fix."
        )
    return ""


def why_not_followed(start_kms: Reals, bulk_kms: Reals, reference: Reference) -> str:
    """Return why the last model does not describe the source that it started from, or nothing."""
    in_source = np.isfinite(start_kms)
    share = float(np.isfinite(bulk_kms[in_source]).mean())
    if share < LEAST_SHARE_FOLLOWED:
        return f"No rotating disc: only {share:.0%} of the source has gas near the best ring model."
    rotation_kms = _half_span(reference.velocity_kms[np.isfinite(bulk_kms)])
    if rotation_kms < 0.5 * reference.dispersion_kms:
        return (
            f"No rotation to follow: the best ring model shows {rotation_kms:.2g} km/s, under half "
            "the width of the lines. The gas is face-on or is not a disc."
        )
    return ""


def why_a_cloud(
    bulk_kms: Reals,
    snr: Reals,
    reference: Reference,
    rings: RingFit,
    options: ClassOptions,
) -> str:
    """Return why turbulence could give this field, unless the user knows it for a disc."""
    rotation_kms = _half_span(reference.velocity_kms[np.isfinite(bulk_kms)])
    is_slow = rotation_kms < CLOUD_WIDTHS * reference.dispersion_kms
    error_kms = rings.scatter_kms / math.sqrt(rings.n_independent)
    is_weak = rotation_kms < CLOUD_SIGNIFICANCE * error_kms
    is_noise = np.median(np.nan_to_num(snr[np.isfinite(bulk_kms)])) < CLOUD_LEAST_SNR
    if is_slow and is_weak and not is_noise and not {"pa", "inc"} & options.priors().keys():
        return (
            f"No clear rotation: {rotation_kms:.2g} km/s, with a scatter of "
            f"{rings.scatter_kms:.2g} and lines {reference.dispersion_kms:.2g} km/s wide, as a "
            "turbulent cloud could give. If it is a disc, give its pa or inc with --prior."
        )
    return ""


def _half_span(velocity_kms: Reals) -> float:
    return float(np.ptp(np.nanpercentile(velocity_kms, [2, 98]))) / 2


def _second_moments(source: Source) -> Reals:
    """Return the covariance of the source's intensity in (x, y)."""
    y, x = source.patch.grid.pixels[:, source.footprint]
    weight = sum_members(source.patch.intensity, source.member)[source.footprint]
    return np.cov(x, y, aweights=weight, ddof=0)
