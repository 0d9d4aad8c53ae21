"""A tilted-ring disc: its radial splines, its place on the sky, and the field that it gives."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy

from linenest.arrays import Floats, Indices
from linenest.rings.field import Frame
from linenest.rings.model.smearing import Patches, gaussian_nodes
from linenest_kernels.backend.cache import cached_jit, run_compiled
from linenest_kernels.backend.jit import OPTIONS
from linenest_kernels.models.rings import model as kernel
from linenest_kernels.models.rings.model import EXPANSION, INC, N_RADII, N_SCALARS, PA, ROTATION

CURVE_DEGREE = 2
FINE_CIRCLES = 2
_POINTS_AT_ONCE = 1 << 16


@functools.cache
def compiled_predictor() -> Any:
    return cached_jit(kernel.predict_each, nogil=True, **OPTIONS)


@dataclass(frozen=True, eq=False)
class Splines:
    """The radial profiles, as tables of each coefficient's B-spline."""

    profile: Indices
    basis: Floats
    """Shape (coefficients, N_RADII)."""
    anchor_arcsec: Floats
    """Coefficients that lie on a straight line at these radii give that line."""
    reach_arcsec: float
    is_projected: bool

    @classmethod
    def of(
        cls, knots_arcsec: dict[int, Floats], degrees: dict[int, int], is_projected: bool
    ) -> Splines:
        """Velocities start from zero and go on straight past the last knot; angles stay level."""
        outermost = knots_arcsec[ROTATION][-1]
        radii = np.linspace(0, 1.02 * outermost, N_RADII)
        inside = radii.clip(max=outermost)
        profiles, bases, anchors = [], [], []
        for profile, knots in knots_arcsec.items():
            degree = degrees[profile]
            padded = np.pad(knots, degree, mode="edge")
            spline = scipy.interpolate.BSpline(padded, np.eye(len(knots) + degree - 1), degree)
            basis, first = spline(inside).T, int(profile in (ROTATION, EXPANSION))
            if first and degree:
                basis = basis + np.outer(spline(outermost, nu=1), radii - inside)
            first = min(first, degree)
            middles = [padded[i + 1 : i + 1 + max(degree, 1)].mean() for i in range(len(basis))]
            profiles += [profile] * (len(basis) - first)
            bases.append(basis[first:])
            anchors += middles[first:]
        return cls(np.array(profiles), np.vstack(bases), np.array(anchors), radii[-1], is_projected)

    @property
    def n_values(self) -> int:
        return N_SCALARS + self.profile.size

    def places(self, profile: int) -> Indices:
        """Return where a profile's coefficients are among the values."""
        return N_SCALARS + np.flatnonzero(self.profile == profile)

    def design(self, profile: int, radius_arcsec: Floats) -> Floats:
        """Return the matrix that takes a profile's coefficients to its values at some radii."""
        place = radius_arcsec / self.reach_arcsec * (N_RADII - 1)
        below = place.astype(int).clip(0, N_RADII - 2)
        basis = self.basis[self.profile == profile]
        return np.asarray(basis[:, below] + (place - below) * np.diff(basis)[:, below])

    def evaluate(self, profile: int, values: Floats, radius_arcsec: Floats) -> Floats:
        """Return a profile for each row of `values`; velocities are in the plane of the disc."""
        result = values[..., self.places(profile)] @ self.design(profile, radius_arcsec)
        if self.is_projected and profile in (ROTATION, EXPANSION):
            result /= np.sin(self.evaluate(INC, values, radius_arcsec))
        return result


@dataclass(frozen=True, eq=False)
class Disc:
    """All that turns parameter values into velocities. Centres count from `frame.origin`."""

    frame: Frame
    splines: Splines
    patches: Patches
    zero_kms: float
    """The kernels' velocities count from this."""
    flat_beyond_arcsec: float = math.inf
    drift_kms: float = 0.0
    """The change in systemic velocity from the centre to the reach. The kernels leave it out."""

    def drift_shape(self, radius_arcsec: Floats) -> Floats:
        return np.minimum(radius_arcsec / self.splines.reach_arcsec, 1) ** 2

    def layout(self) -> kernel.Layout:
        splines = self.splines
        return kernel.Layout(
            profile=splines.profile.astype(np.int64),
            basis=_singles(splines.basis),
            radius_step=float(splines.reach_arcsec / (N_RADII - 1)),
            flat_beyond=float(self.flat_beyond_arcsec),
            to_sky=_singles(self.frame.matrix),
            is_warped=int(splines.places(PA).size + splines.places(INC).size > 2),
            is_projected=int(splines.is_projected),
            expands=int(splines.places(EXPANSION).size > 0),
        )

    def points(self, x: Floats, y: Floats, n_circles: int) -> kernel.Points:
        """Return some pixels as seen through the beam, or as points for no circles of nodes."""
        n_circles *= self.frame.has_beam
        shift, spread = self.patches.at(x, y) if n_circles else np.split(np.zeros((5, x.size)), [2])
        arrays = self.frame.to_sky(x, y), shift, spread, gaussian_nodes(n_circles)
        return kernel.Points(*map(_singles, arrays))

    def predict(self, points: kernel.Points, values: Floats) -> tuple[Floats, Floats]:
        """Return velocities from `zero_kms` for each row of `values`, and the last work rows."""
        n_points = points.position.shape[1]
        out = np.empty((len(values), n_points), np.float32)
        work = np.zeros((kernel.N_WORK_ROWS, max(n_points, N_RADII)), np.float32)
        run_compiled(compiled_predictor(), self.layout(), points, _singles(values), out, work)
        return out.astype(np.float64), work[kernel.RADIUS :, :n_points].astype(np.float64)

    def view(self, values: Floats, x: Floats, y: Floats, *, smeared: bool) -> Floats:
        """Return the velocity at some pixels and, unless smeared, their radius and azimuth."""
        result = np.empty((3, x.size))
        for first in range(0, x.size, _POINTS_AT_ONCE):
            part = slice(first, first + _POINTS_AT_ONCE)
            points = self.points(x[part], y[part], FINE_CIRCLES * smeared)
            (velocity,), (radius, cosine, sine) = self.predict(points, values[None])
            velocity += self.drift_kms * self.drift_shape(radius)
            result[:, part] = self.zero_kms + velocity, radius, np.degrees(np.arctan2(sine, cosine))
        return result


def _singles(array: Floats) -> Any:
    return np.ascontiguousarray(array, np.float32)
