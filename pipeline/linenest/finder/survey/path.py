"""The redshift path along which a sightline could have shown an intervening absorber."""

import numpy as np

from linenest.arrays import Floats
from linenest.finder.detect import spans
from linenest.finder.detect.sightline import Sightline
from linenest.finder.detect.species import Doublet

_GAP_SIGMAS, _LEAST_GAP_KMS = 5.0, 100.0  # narrower gaps only lower the completeness
_SHARE_BIN_KMS = 2000.0


def path_z(sightline: Sightline, doublet: Doublet, proximate_kms: float, own_kms: Floats) -> Floats:
    """Return the intervals of redshift at which both lines have data.

    `own_kms` holds the positions that the catalogue's row answers for.
    """
    position_kms, sigma_kms = sightline.pixels["position_kms"], sightline.pixels["sigma_kms"]
    is_joined = np.diff(position_kms) < np.maximum(_GAP_SIGMAS * sigma_kms[1:], _LEAST_GAP_KMS)
    covered_kms = position_kms[spans.runs(is_joined)]
    bluest_kms = sightline.searched_kms(doublet)[0]
    at_quasar_kms = doublet.rest_kms + sightline.quasar_kms
    allowed_kms = np.array([[bluest_kms, max(at_quasar_kms - proximate_kms, bluest_kms)]])
    clear_kms = spans.overlap(allowed_kms, own_kms, covered_kms, covered_kms - doublet.spacing_kms)
    return doublet.redshift(spans.without(clear_kms, at_quasar_kms + sightline.outflows_kms))


def share_out(sightline: Sightline, owner_of_arm: list[int], n_owners: int) -> list[Floats]:
    """Return the positions at which each owner's arms hold the most weight."""
    pixels = sightline.pixels
    if not pixels.size:
        return [spans.NOWHERE] * n_owners
    cell = (pixels["position_kms"] // _SHARE_BIN_KMS).astype(np.intp)
    weight = np.zeros((n_owners, cell[-1] - cell[0] + 1))
    np.add.at(weight, (np.take(owner_of_arm, pixels["arm"]), cell - cell[0]), pixels["weight"])
    best = weight.argmax(axis=0)
    return [(cell[0] + spans.runs(best == owner)) * _SHARE_BIN_KMS for owner in range(len(weight))]


def distance(z: Floats, omega_matter: float) -> Floats:
    """Return the absorption distance X of Bahcall & Peebles (1969), in a flat universe."""
    expansion = np.sqrt(omega_matter * (1.0 + z) ** 3 + 1.0 - omega_matter)
    return np.asarray(2.0 / (3.0 * omega_matter) * (expansion - 1.0))


def lengths(spans_z: Floats, omega_matter: float) -> Floats:
    """Return the dX of each interval of redshift."""
    return np.diff(distance(spans_z, omega_matter), axis=1)[:, 0]


def redshift_along(spans_z: Floats, shares: Floats, omega_matter: float) -> Floats:
    """Return the redshifts that lie at some shares, from 0 to 1, of a path's dX."""
    ends = np.cumsum(lengths(spans_z, omega_matter))
    index = np.minimum(np.searchsorted(ends, shares * ends[-1]), len(ends) - 1)
    x = distance(spans_z[index, 1], omega_matter) - (ends[index] - shares * ends[-1])
    return np.asarray(
        np.cbrt(((1.5 * omega_matter * x + 1.0) ** 2 - 1.0) / omega_matter + 1.0) - 1.0
    )
