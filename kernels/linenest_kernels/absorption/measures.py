"""Measures of the optical depth of Gaussian components, with a column for each posterior sample.

`components` has shape (3, components, samples): the central depth, the velocity and 1 / b.
"""

from linenest_kernels.backend.fastmath import exp, f32, log
from linenest_kernels.backend.jit import Doubles, Singles, kernel
from linenest_kernels.backend.vectors import add_scaled, clear


@kernel
def _fill_depth(components: Singles, at_kms: Singles, depth: Singles) -> None:
    clear(depth)
    for k in range(components.shape[1]):
        peak, centre_kms, sharpness = components[0, k], components[1, k], components[2, k]
        for i in range(depth.size):
            apart = (at_kms[i] - centre_kms[i]) * sharpness[i]
            depth[i] += peak[i] * exp(-apart * apart)


def measure_extents(
    components: Singles, at_kms: Singles, black: float, depths: Singles, out: Doubles
) -> None:
    """Write the highest depth, and the range that holds the middle 90% of it up to `black`.

    Each sample has its own increasing velocities. `depths` is scratch, of their shape.
    """
    n_points, n_samples = at_kms.shape
    for point in range(n_points):
        _fill_depth(components, at_kms[point], depths[point])
    for i in range(n_samples):
        highest, before, below = depths[0, i], min(depths[0, i], black), 0.0
        depths[0, i] = 0.0
        for point in range(1, n_points):
            highest, depth = max(highest, depths[point, i]), min(depths[point, i], black)
            below += (depth + before) * (at_kms[point, i] - at_kms[point - 1, i])
            depths[point, i], before = below, depth
        out[0, i], out[1, i], point = highest, 0.0, 1
        for share, sign in ((0.05, -1.0), (0.95, 1.0)):
            while point < n_points - 1 and depths[point, i] < share * below:
                point += 1
            back = (depths[point, i] - share * below) / (
                depths[point, i] - depths[point - 1, i] + 1e-30
            )
            out[1, i] += sign * (
                at_kms[point, i] - back * (at_kms[point, i] - at_kms[point - 1, i])
            )


def sum_apparent_depths(
    components: Singles, at_kms: Doubles, blur: Doubles, floor: float, rows: Singles, out: Doubles
) -> None:
    """Add -ln of the blurred flux, or of `floor` if that is more, over evenly spaced velocities.

    `rows` is scratch, with one for each velocity and one more.
    """
    n_points, reach, spare = at_kms.size, blur.size // 2, rows[at_kms.size]
    for point in range(n_points):
        absorbed = rows[point]
        spare[:] = at_kms[point]
        _fill_depth(components, spare, absorbed)
        for i in range(absorbed.size):
            absorbed[i] = f32(1.0) - exp(-absorbed[i])
    stride = max(reach // 5, 1)  # half a sigma of the blur
    for point in range(0, n_points, stride):
        clear(spare)
        for other in range(max(point - reach, 0), min(point + reach + 1, n_points)):
            add_scaled(spare, f32(blur[other - point + reach]), rows[other])
        for i in range(out.size):
            out[i] -= stride * log(max(f32(1.0) - spare[i], f32(floor)))
