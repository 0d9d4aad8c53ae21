"""The reference density: Student-t tiles, each shaped by the posterior's local curvature."""

import math

from linenest_kernels.fastmath import exp, f32, log
from linenest_kernels.jit import Singles, kernel
from linenest_kernels.linalg import cholesky, solve
from linenest_kernels.model import Model, Scratch, n_parameters
from linenest_kernels.optimise import expand
from linenest_kernels.workspace import TILE_DOF, Local, Tiles

FAINT = 6.0  # curvature in a block's strength below which the data barely see the block
_FAINT_PRECISION = 2.5  # in ln(S/N)
_PRIOR_PRECISION = 0.5  # of the tile that best covers the logistic prior
_SLACK = 0.65  # on a tile's precision: one too wide costs a little, one too narrow much
_STIFFNESS_OF_TILE, _STIFFNESS_OF_STEP = 0.3, 3.0


@kernel
def _factorise(model: Model, m: int, stiffness: float, local: Local) -> None:
    """Factor the curvature at `local.here`, raised so that a tile stays on a curved ridge.

    A ridge of width w that bends on a scale of one leaves its tangent after a length sqrt(w),
    so `stiffness` adds about the square root of the curvature, not a multiple of it.
    """
    size, curvature = n_parameters(model, m), local.here.curvature
    for i in range(size):
        for j in range(i + 1):
            local.factor[i, j] = curvature[i, j]
        strength = i if i < model.n_shared else i - (i - model.n_shared) % model.block_size
        signal_to_noise = math.sqrt(curvature[strength, strength] + 100.0)
        local.factor[i, i] += stiffness * curvature[i, i] / signal_to_noise
    cholesky(local.factor, size)


@kernel
def _free_faint_blocks(model: Model, m: int, local: Local) -> None:
    """Give each block that the data barely see the freedom of its prior, at a like S/N."""
    here, size, along = local.here, n_parameters(model, m), local.step
    for block in range(m):
        first, last = n_parameters(model, block), n_parameters(model, block + 1)
        seen = here.curvature[first, first]
        if seen < FAINT:
            # The gradient of ln(S/N): a wider line, say, must be fainter to stay unseen.
            for i in range(first, last):
                ratio = here.curvature[i, first] / max(seen - 1.0, 0.5)
                along[i] = 1.0 if i == first else min(max(ratio, -0.7), 0.7)
            for i in range(first, last):
                for j in range(size):
                    inside = first <= j < last
                    value = _FAINT_PRECISION * along[i] * along[j] if inside else 0.0
                    here.curvature[max(i, j), min(i, j)] = value
                here.curvature[i, i] += 0.0 if i == first else _PRIOR_PRECISION
                here.gradient[i] = 0.0


@kernel
def lay_tile(
    model: Model, m: int, at_mode: bool, index: int, tiles: Tiles, local: Local, scratch: Scratch
) -> float:
    """Lay a tile at `local.here.position`, and return the Laplace estimate of its ln mass."""
    size, here = n_parameters(model, m), local.here
    height, _ = expand(model, m, 1.0, here, local, scratch)
    _free_faint_blocks(model, m, local)
    if not at_mode:
        # Step across the ridge to its crest, but not along it, back to a mode already covered.
        _factorise(model, m, _STIFFNESS_OF_STEP, local)
        solve(local.factor, size, here.gradient)
        for i in range(size):
            here.position[i] += min(max(here.gradient[i], -1.0), 1.0)
    _factorise(model, m, 0.0 if at_mode else _STIFFNESS_OF_TILE, local)
    ln_volume, shrink = 0.0, math.sqrt(_SLACK)
    for i in range(size):
        tiles.mean[index, i] = here.position[i]
        ln_volume += math.log(local.factor[i, i] / shrink)
        for j in range(i):
            tiles.factor[index, i, j] = local.factor[i, j] * shrink
        tiles.factor[index, i, i] = local.factor[i, i] / shrink
    tiles.ln_norm[index] = (
        math.lgamma(0.5 * (TILE_DOF + size))
        - math.lgamma(0.5 * TILE_DOF)
        - 0.5 * size * math.log(math.pi * TILE_DOF)
        - ln_volume
    )
    return height + ln_volume + 0.5 * size * math.log(2.0 * math.pi * _SLACK)


@kernel
def place(
    tiles: Tiles, index: int, size: int, normals: Singles, first: int, last: int, out: Singles
) -> None:
    """Turn the lanes `first` to `last` of standard normal draws into draws from one tile."""
    factor, n_lanes = tiles.factor[index], last - first
    # The first row of `out` holds each draw's scale until it is needed for its own values.
    scale = out[0, first:last]
    for lane in range(n_lanes):
        total = f32(0.0)
        for k in range(TILE_DOF):
            total += normals[size + k, first:last][lane] ** 2
        scale[lane] = f32(math.sqrt(f32(TILE_DOF) / total))
    for i in range(size - 1, -1, -1):
        row, normal = out[i, first:last], normals[i, first:last]
        inverse = factor[i, i]
        if i == 0:
            for lane in range(n_lanes):
                row[lane] *= normal[lane] * inverse
        else:
            for lane in range(n_lanes):
                row[lane] = scale[lane] * normal[lane] * inverse
        for j in range(i + 1, size):
            known, coefficient = out[j, first:last], factor[j, i] * inverse
            for lane in range(n_lanes):
                row[lane] -= coefficient * known[lane]
    for i in range(size):
        row, mean = out[i, first:last], tiles.mean[index, i]
        for lane in range(n_lanes):
            row[lane] += mean


@kernel
def add_cover(
    tiles: Tiles,
    index: int,
    size: int,
    points: Singles,
    ln_target: Singles,
    cover: Singles,
    lanes: Singles,
) -> None:
    """Add one tile's density over the target, times its number of batches, to `cover`."""
    factor, mean, n_lanes = tiles.factor[index], tiles.mean[index], cover.size
    radius, whitened = lanes[0], lanes[1]
    for lane in range(n_lanes):
        radius[lane] = TILE_DOF
    for i in range(size):
        own, diagonal, centre = points[i], f32(1.0) / factor[i, i], mean[i]
        for lane in range(n_lanes):
            whitened[lane] = diagonal * (own[lane] - centre)
        # Three rows a pass: the loop is bound by its stores.
        for j in range(i + 1, size, 3):
            k, n = min(j + 1, size - 1), min(j + 2, size - 1)
            a, b, c = points[j], points[k], points[n]
            fa = factor[j, i]
            fb = factor[k, i] if k > j else f32(0.0)
            fc = factor[n, i] if n > k else f32(0.0)
            ma, mb, mc = mean[j], mean[k], mean[n]
            for lane in range(n_lanes):
                whitened[lane] += fa * (a[lane] - ma) + fb * (b[lane] - mb) + fc * (c[lane] - mc)
        for lane in range(n_lanes):
            radius[lane] += whitened[lane] * whitened[lane]
    power = f32(0.5 * (TILE_DOF + size))
    ln_norm = f32(
        tiles.ln_norm[index] + math.log(tiles.n_batches[index]) + power * math.log(TILE_DOF)
    )
    for lane in range(n_lanes):
        cover[lane] += exp(ln_norm - power * log(radius[lane]) - ln_target[lane])
