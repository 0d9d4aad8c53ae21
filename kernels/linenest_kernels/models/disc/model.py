"""The parameter layout of the thick disc, and the cube that it gives.

The disc is summed over clouds that lie on rings in its midplane. Its rotation does not change with
height and its vertical profile is Gaussian, so its thickness only widens the beam along the minor
axis. Each cloud is therefore one Gaussian in x, y and velocity, and nothing is convolved.

Radii are in arcsec, angles in radians and velocities in km/s. The `values` of a disc are the
scalars named below, then the coefficients of its radial profiles.
"""

import math
from typing import NamedTuple

from linenest_kernels.backend.fastmath import exp, f32
from linenest_kernels.backend.jit import Doubles, Ints, Singles, inline, kernel
from linenest_kernels.backend.packs import at_least, load, store
from linenest_kernels.backend.primitives import PACK_LANES
from linenest_kernels.backend.team import each_pack

X0, Y0, VSYS, PA, INC = range(5)
LN_TURNOVER, LN_HEIGHT = 5, 6  # the radius within which the curve rises; the layer's sigma
LOPSIDED_MAJOR, LOPSIDED_MINOR = 7, 8  # the brightness's relative change from the centre to `reach`
LAG_SHARE, LAG_SPEED, LAG_WIDTH = 9, 10, 11  # a slower layer; the last two are over the disc's
N_SCALARS = 12
# The profiles. Speeds include sin(INC), and TWIST and TILT are added to PA and INC.
LN_BRIGHTNESS, ROTATION, EXPANSION, LN_DISPERSION, TWIST, TILT = range(6)
ARMS_COS, ARMS_SIN = 6, 7  # a bar or two arms: these, by twice the azimuth, add to LN_BRIGHTNESS
# The rows of a table of clouds: place in cells, moment 0 at its peak, line, and shape on the sky.
X, Y, PEAK, VELOCITY, WIDTH, XX, XY, YY = range(8)
N_CLOUD_ROWS = 8

PIVOT = 0.6  # of `reach`: the turnover does not change the speed at this radius
REACH_SIGMA = 3.9  # a cloud is cut off beyond this


class Layout(NamedTuple):
    """The rings, and the clouds on them."""

    profile: Ints  # that each coefficient belongs to
    basis: Doubles  # (rings, coefficients)
    radius: Doubles
    area: Doubles  # that each cloud of a ring stands for, in cells
    ends: Ints  # the clouds of ring k are those from ends[k] up to ends[k + 1]
    cosine: Singles  # of each cloud's azimuth, from the receding side
    sine: Singles
    reach: float


class Grid(NamedTuple):
    """The voxels, stored as (y, x, velocity), and the resolution with which they are seen."""

    ny: int
    nx: int
    velocity: Singles  # rising, nearly evenly; a whole number of packs
    origin: Doubles  # the x and y, in cells, of X0 = Y0 = 0
    cells_per_pixel: float
    to_cells: Doubles  # (2, 2), from east and north
    beam: Doubles  # its covariance xx, xy, yy, in cells
    channel_variance: float


@inline
def _profile(layout: Layout, values: Singles, ring: int, profile: int) -> float:
    total = 0.0
    for index in range(layout.profile.size):
        if layout.profile[index] == profile:
            total += layout.basis[ring, index] * values[N_SCALARS + index]
    return total


@inline
def _in_cells(grid: Grid, east: float, north: float) -> tuple[float, float]:
    matrix = grid.to_cells
    return matrix[0, 0] * east + matrix[0, 1] * north, matrix[1, 0] * east + matrix[1, 1] * north


@kernel
def _place_ring(layout: Layout, grid: Grid, values: Singles, ring: int, clouds: Singles) -> None:
    radius, turnover = layout.radius[ring], math.exp(values[LN_TURNOVER])
    pa = values[PA] + _profile(layout, values, ring, TWIST)
    inc = values[INC] + _profile(layout, values, ring, TILT)
    major_x, major_y = _in_cells(grid, math.sin(pa), math.cos(pa))
    minor_x, minor_y = _in_cells(grid, math.cos(pa), -math.sin(pa))
    height = math.exp(values[LN_HEIGHT]) * math.sin(inc)
    xx = grid.beam[0] + height * height * minor_x * minor_x
    xy = grid.beam[1] + height * height * minor_x * minor_y
    yy = grid.beam[2] + height * height * minor_y * minor_y
    peak = math.exp(_profile(layout, values, ring, LN_BRIGHTNESS)) * layout.area[ring]
    peak /= 2.0 * math.pi * math.sqrt(xx * yy - xy * xy)
    rise = math.tanh(radius / turnover) / math.tanh(PIVOT * layout.reach / turnover)
    projection = math.sin(inc) / math.sin(values[INC])
    rotation = _profile(layout, values, ring, ROTATION) * rise * projection
    expansion = _profile(layout, values, ring, EXPANSION) * projection
    dispersion = math.exp(_profile(layout, values, ring, LN_DISPERSION))
    width = math.sqrt(dispersion**2 + grid.channel_variance)
    lag_width = math.sqrt((dispersion * values[LAG_WIDTH]) ** 2 + grid.channel_variance)
    arms_cos = _profile(layout, values, ring, ARMS_COS)
    arms_sin = _profile(layout, values, ring, ARMS_SIN)
    x0 = grid.origin[0] + grid.cells_per_pixel * values[X0]
    y0 = grid.origin[1] + grid.cells_per_pixel * values[Y0]
    across, n_clouds = radius * math.cos(inc), layout.cosine.size
    for i in range(layout.ends[ring], layout.ends[ring + 1]):
        cosine, sine = layout.cosine[i], layout.sine[i]
        slant = values[LOPSIDED_MAJOR] * cosine + values[LOPSIDED_MINOR] * sine
        arms = arms_cos * (cosine * cosine - sine * sine) + arms_sin * 2.0 * cosine * sine
        bright = peak * (1.0 + slant * radius / layout.reach) * exp(f32(arms))
        for j in (i, n_clouds + i):
            clouds[X, j] = x0 + radius * cosine * major_x + across * sine * minor_x
            clouds[Y, j] = y0 + radius * cosine * major_y + across * sine * minor_y
            clouds[XX, j], clouds[XY, j], clouds[YY, j] = xx, xy, yy
        j, at_rest = n_clouds + i, values[VSYS] + expansion * sine
        clouds[PEAK, j] = bright * values[LAG_SHARE]
        clouds[PEAK, i] = bright - clouds[PEAK, j]
        clouds[VELOCITY, i] = at_rest + rotation * cosine
        clouds[VELOCITY, j] = at_rest + rotation * cosine * values[LAG_SPEED]
        clouds[WIDTH, i], clouds[WIDTH, j] = width, lag_width


@kernel
def place_clouds(layout: Layout, grid: Grid, values: Singles, clouds: Singles) -> None:
    """Fill a table with the disc's clouds, and then as many for the lagging layer."""
    for ring in range(layout.radius.size):
        _place_ring(layout, grid, values, ring, clouds)


@inline
def _span(middle: float, variance: float, length: int) -> tuple[int, int]:
    reach = REACH_SIGMA * math.sqrt(variance)
    return max(math.ceil(middle - reach), 0), min(math.floor(middle + reach) + 1, length)


@kernel
def add_clouds(grid: Grid, clouds: Singles, n_clouds: int, cube: Singles) -> None:
    """Add the first clouds of a table to a flat cube.

    From one cell to the next a Gaussian changes by a factor that itself changes by a constant
    factor, so a cloud needs three exponentials on the sky however many cells it covers.
    """
    n_channels = grid.velocity.size
    per_kms = (n_channels - 1) / (grid.velocity[n_channels - 1] - grid.velocity[0])
    xx = xy = yy = a = b = c = bend_x = bend_xy = bend_y = 0.0
    for i in range(n_clouds):
        if clouds[PEAK, i] == 0.0:
            continue
        if clouds[XX, i] != xx or clouds[XY, i] != xy or clouds[YY, i] != yy:
            xx, xy, yy = clouds[XX, i], clouds[XY, i], clouds[YY, i]
            determinant = xx * yy - xy * xy
            a, b, c = yy / determinant, -xy / determinant, xx / determinant
            bend_x, bend_xy, bend_y = math.exp(-a), math.exp(-b), math.exp(-c)
        x_first, x_last = _span(clouds[X, i], xx, grid.nx)
        y_first, y_last = _span(clouds[Y, i], yy, grid.ny)
        if x_first >= x_last or y_first >= y_last:
            continue
        dx, dy = x_first - clouds[X, i], y_first - clouds[Y, i]
        corner = math.exp(-0.5 * (a * dx * dx + c * dy * dy) - b * dx * dy)
        first_along = math.exp(-a * (dx + 0.5) - b * dy)
        first_up = math.exp(-c * (dy + 0.5) - b * dx)
        centre, inverse = clouds[VELOCITY, i], f32(1.0) / clouds[WIDTH, i]
        n_packs = math.ceil(2.0 * REACH_SIGMA * clouds[WIDTH, i] * per_kms / PACK_LANES)
        n_lanes = min(n_packs * PACK_LANES, n_channels)
        first = int((centre - grid.velocity[0]) * per_kms + 1.0) - n_lanes // 2
        first = min(max(first, 0), n_channels - n_lanes)
        height = clouds[PEAK, i] * inverse * f32(1.0 / math.sqrt(2.0 * math.pi))
        # The floors on `line` and `share` keep their product clear of slow subnormal numbers.
        for lane in each_pack(n_lanes):
            offset = (load(grid.velocity, first + lane) - centre) * inverse
            line = height * exp(at_least(f32(-0.5) * offset * offset, -20.0))
            row_start, row_along, up = corner, first_along, first_up
            for y in range(y_first, y_last):
                at = (y * grid.nx + x_first) * n_channels + first + lane
                share, along = row_start, row_along
                for _ in range(x_last - x_first):
                    store(load(cube, at) + f32(max(share, 1e-9)) * line, cube, at)
                    share, along, at = share * along, along * bend_x, at + n_channels
                row_start, row_along, up = row_start * up, row_along * bend_xy, up * bend_y
