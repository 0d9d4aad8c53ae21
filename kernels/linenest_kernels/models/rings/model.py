"""The parameter layout of the tilted-ring model, and the velocities that it predicts.

Positions are (east, north) in arcsec, angles are in radians and velocities in km/s. The `values`
of a disc are the scalars named below, then the spline coefficients of its radial profiles.
SMEARING scales the shift and the covariance of every patch: 1 is the whole beam and 0 is none.
"""

import math
from typing import NamedTuple

from linenest_kernels.backend.fastmath import f32
from linenest_kernels.backend.jit import Ints, Singles, inline, kernel

LN_SCALE, FLOOR, X0, Y0, VSYS, SMEARING = range(6)
N_SCALARS = 6
ROTATION, EXPANSION, PA, INC = range(4)  # the profiles, and the work rows of their tables
N_RADII = 512  # in each table

# The other work rows. The last three are left as the last node of the beam set them.
_COS_PA, _SIN_PA, _SEC_INC = range(4, 7)  # by radius
_EAST, _NORTH, _OWN_COS, _OWN_SIN, _OWN_SEC = range(7, 12)  # by point
RADIUS, COS_AZIMUTH, SIN_AZIMUTH = range(12, 15)
N_WORK_ROWS = 15


class Layout(NamedTuple):
    profile: Ints  # that each coefficient belongs to
    basis: Singles  # (coefficients, N_RADII), at equal steps from the centre
    radius_step: float
    flat_beyond: float  # past the table and up to this radius, the curves go on straight
    to_sky: Singles  # (2, 2), from pixels
    # 0 or 1, because Numba cannot read a bool in a tuple through the pointer that MultiNest passes.
    is_warped: int
    is_projected: int  # the coefficients of the velocities include sin(inc)
    expands: int


class Points(NamedTuple):
    """Where a field is measured. Each point sees a Gaussian patch: the beam times the gas."""

    position: Singles  # (2, n)
    shift: Singles  # (2, n), to the middle of the patch
    spread: Singles  # (3, n): the Cholesky factor of its covariance, by rows
    nodes: Singles  # (nodes, 3): places and weights that integrate over a unit Gaussian


@kernel
def _tabulate(layout: Layout, values: Singles, work: Singles) -> None:
    for profile in range(INC + 1):
        table = work[profile]
        for t in range(N_RADII):
            table[t] = 0.0
    for index in range(layout.profile.size):
        table, shape = work[layout.profile[index]], layout.basis[index]
        coefficient = values[N_SCALARS + index]
        for t in range(N_RADII):
            table[t] += coefficient * shape[t]
    for t in range(N_RADII if layout.is_warped else 1):
        work[_COS_PA, t], work[_SIN_PA, t] = math.cos(work[PA, t]), math.sin(work[PA, t])
        work[_SEC_INC, t] = 1.0 / math.cos(work[INC, t])
    sin_inc = f32(math.sin(work[INC, 0]))
    for t in range(0 if layout.is_projected else N_RADII):
        if layout.is_warped:
            sin_inc = f32(math.sin(work[INC, t]))
        work[ROTATION, t] *= sin_inc
        work[EXPANSION, t] *= sin_inc


@inline
def _between(table: Singles, below: int, share: f32) -> f32:
    return f32(table[below] + share * (table[below + 1] - table[below]))


@inline
def _in_plane(east: f32, north: f32, cos_pa: f32, sin_pa: f32, sec_inc: f32) -> tuple[f32, f32]:
    return east * sin_pa + north * cos_pa, (east * cos_pa - north * sin_pa) * sec_inc


@inline
def _overshoot(layout: Layout, east: f32, north: f32, t: int, work: Singles) -> float:
    """Return how far outside ring t a position lies, in the plane of that ring."""
    major, minor = _in_plane(east, north, work[_COS_PA, t], work[_SIN_PA, t], work[_SEC_INC, t])
    return math.sqrt(major * major + minor * minor) - t * layout.radius_step


@kernel
def _find_own_rings(layout: Layout, n_points: int, work: Singles) -> None:
    """Give each point the orientation of the ring that passes through it."""
    for row in range(3):
        own, innermost = work[_OWN_COS + row], work[_COS_PA + row, 0]
        for i in range(n_points):
            own[i] = innermost
    # Bisection, because iterating on the radius diverges in a strong warp.
    for i in range(n_points if layout.is_warped else 0):
        east, north, below, step = work[_EAST, i], work[_NORTH, i], 0, N_RADII // 2
        while step > 0:
            below += step if _overshoot(layout, east, north, below + step, work) > 0.0 else 0
            step //= 2
        below = min(below, N_RADII - 2)
        inner = _overshoot(layout, east, north, below, work)
        outer = min(_overshoot(layout, east, north, below + 1, work), 0.0)
        share = f32(inner / (inner - outer + 1e-20))
        for row in range(3):
            work[_OWN_COS + row, i] = _between(work[_COS_PA + row], below, share)


@kernel
def _deproject(points: Points, along: f32, across: f32, work: Singles) -> None:
    """Write the radius and azimuth of one node of every point's patch."""
    n_points, spread = points.position.shape[1], points.spread
    radii, majors, minors = work[RADIUS], work[COS_AZIMUTH], work[SIN_AZIMUTH]
    # Short loops over few arrays, so that each vectorises.
    for i in range(n_points):
        majors[i] = work[_EAST, i] + along * spread[0, i]
    for i in range(n_points):
        minors[i] = work[_NORTH, i] + along * spread[1, i] + across * spread[2, i]
    cos_pa, sin_pa, sec_inc = work[_OWN_COS], work[_OWN_SIN], work[_OWN_SEC]
    for i in range(n_points):
        majors[i], minors[i] = _in_plane(majors[i], minors[i], cos_pa[i], sin_pa[i], sec_inc[i])
    for i in range(n_points):
        radius = f32(math.sqrt(majors[i] * majors[i] + minors[i] * minors[i] + f32(1e-20)))
        inverse = f32(1.0) / radius
        radii[i], majors[i], minors[i] = radius, majors[i] * inverse, minors[i] * inverse


@kernel
def _add_motion(
    layout: Layout, table: Singles, weight: f32, radii: Singles, part: Singles, out: Singles
) -> None:
    per_arcsec, limit = f32(1.0 / layout.radius_step), f32(layout.flat_beyond)
    for i in range(out.size):
        place = (radii[i] if radii[i] < limit else limit) * per_arcsec
        below = int(place if place < f32(N_RADII - 2) else f32(N_RADII - 2))
        out[i] += weight * part[i] * _between(table, below, place - f32(below))


@kernel
def predict(layout: Layout, points: Points, values: Singles, out: Singles, work: Singles) -> None:
    """Write the mean velocity in each point's patch. `work` is at least N_RADII wide."""
    _tabulate(layout, values, work)
    for axis in range(2):
        centre = layout.to_sky[axis, 0] * values[X0] + layout.to_sky[axis, 1] * values[Y0]
        offset, pull = work[_EAST + axis], values[SMEARING]
        for i in range(out.size):
            offset[i] = points.position[axis, i] + pull * points.shift[axis, i] - centre
    _find_own_rings(layout, out.size, work)
    vsys, width = values[VSYS], f32(math.sqrt(max(values[SMEARING], f32(0.0))))
    for i in range(out.size):
        out[i] = vsys
    for node in range(points.nodes.shape[0]):
        _deproject(points, width * points.nodes[node, 0], width * points.nodes[node, 1], work)
        weight = points.nodes[node, 2]
        _add_motion(layout, work[ROTATION], weight, work[RADIUS], work[COS_AZIMUTH], out)
        if layout.expands:
            _add_motion(layout, work[EXPANSION], weight, work[RADIUS], work[SIN_AZIMUTH], out)


def predict_each(
    layout: Layout, points: Points, values: Singles, out: Singles, work: Singles
) -> None:
    """Call `predict` for each row of `values` and `out`."""
    for row in range(values.shape[0]):
        predict(layout, points, values[row], out[row], work)
