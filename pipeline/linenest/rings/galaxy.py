"""Finding the galaxy in a field that may also hold a companion, foreground gas and noise."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy import ndimage, sparse

from linenest.arrays import Bools, Floats, Indices
from linenest.rings.field import Frame
from linenest.rings.initial_fit import (
    InitialDisc,
    fit_initial_disc,
    fit_plane,
    half_span,
    robust_rms,
)

MIN_PIXELS = 20
_DIRECTIONS = ((0, 1), (1, 0), (1, 1), (1, -1))


@dataclass(frozen=True, eq=False)
class Galaxy:
    pixels: Bools
    initial: InitialDisc
    share_followed: float = 1.0
    """The share of the pixels in its outline, but for foreground gas, that follow the disc."""
    fills_frame: bool = False
    foreground_kms: float | None = None


@dataclass(frozen=True, eq=False)
class _Search:
    velocity_kms: Floats
    sky: Floats  # (2, ny, nx)
    tolerance: float
    known: Mapping[str, float]

    def fit(self, pixels: Bools, start: InitialDisc | None = None) -> InitialDisc:
        return fit_initial_disc(self.sky[:, pixels], self.velocity_kms[pixels], start)

    def residuals(self, initial: InitialDisc) -> Floats:
        return np.abs(self.velocity_kms - initial.velocity(self.sky))

    def following(self, initial: InitialDisc, fitted: Bools) -> Bools:
        """Return the pixels whose residuals from a disc are like those of the `fitted` ones."""
        residuals = self.residuals(initial)
        amplitude = half_span(initial.velocity(self.sky[:, fitted]))
        limit = max(self.tolerance * amplitude, min(5 * robust_rms(residuals[fitted]), amplitude))
        return residuals <= limit


def outside(
    known: Mapping[str, float], x: Indices, y: Indices, velocity_kms: Floats, slack: float = 0.25
) -> list[str]:
    """Return which of a known `x0`, `y0` and `vsys` miss a source by over `slack` of its extent."""
    return [
        name
        for name, values in (("x0", x), ("y0", y), ("vsys", velocity_kms))
        if name in known
        and abs(known[name] - (values.min() + values.max()) / 2) > (0.5 + slack) * np.ptp(values)
    ]


def find_galaxy(
    velocity_kms: Floats,
    frame: Frame,
    known: Mapping[str, float],
    *,
    is_warped: bool,
    start: InitialDisc | None = None,
) -> Galaxy:
    """Return the source, connected in position and velocity, that rotates most.

    `velocity_kms` must have at least MIN_PIXELS that are not NaN. `known` may hold the galaxy's
    `x0`, `y0` and `vsys`, which then rule out other sources.
    """
    valid, lag = np.isfinite(velocity_kms), round(frame.beam_pixels)
    y, x = np.indices(valid.shape).reshape(2, -1)
    sky = frame.to_sky(x, y).reshape(2, *valid.shape)
    search = _Search(velocity_kms, sky, 0.5 if is_warped else 0.25, known)
    span_kms = float(np.ptp(np.percentile(velocity_kms[valid], [0.1, 99.9])))
    smooth = _enough(_smooth_pixels(velocity_kms, lag, 0.1 * span_kms), valid)
    regions = _link(np.where(smooth, velocity_kms, np.nan), lag, 0.15 * span_kms)

    # Foreground gas joins the galaxy wherever their velocities cross, so the pixels at the
    # commonest velocity are set aside until there is a disc to test them against.
    band = _commonest_band(velocity_kms, smooth, 0.1 * span_kms)
    clear = _enough(smooth & ~band, smooth)
    seed = _enough(_most_rotating(search, regions, clear), clear)
    initial = search.fit(seed, start)
    seed, initial = _join_fragments(search, seed, clear, initial)
    following = search.following(initial, seed)
    joined = band & smooth & np.isin(regions, regions[seed])
    has_foreground = (joined & ~following).sum() > 0.3 * joined.sum() + 0.1 * seed.sum()
    candidates = _enough(valid & ~band, valid) if has_foreground else valid

    pixels = seed
    for _ in range(2):
        pixels = _enough(_grow(search, initial, following, candidates, seed, lag), pixels)
        initial = search.fit(pixels, initial)
        following = search.following(initial, pixels)
    radius = initial.in_plane(sky)[1]
    rings = (radius / frame.beam_arcsec).astype(np.intp)
    pixels = _enough(_trim(pixels, candidates, rings), pixels)
    within = pixels | candidates & (radius <= np.percentile(radius[pixels], 80))
    border = np.concatenate([side[[0, -1]].ravel() for side in (pixels, pixels.T)])
    return Galaxy(
        pixels,
        initial,
        share_followed=float(pixels[within].mean()),
        fills_frame=bool(border.mean() > 0.25),
        foreground_kms=float(np.median(velocity_kms[band])) if has_foreground else None,
    )


def _trim(pixels: Bools, candidates: Bools, rings: Indices) -> Bools:
    """Drop the outer rings that are nearly empty, unless most of their pixels follow the disc."""
    n_kept, n_candidates, area = (
        np.bincount(rings.ravel(), chosen.ravel()) for chosen in (pixels, candidates, rings >= 0)
    )
    filling = n_kept / area.clip(1)
    is_sound = (filling >= 0.25 * filling.max()) | (n_kept > 0.7 * n_candidates)
    return np.asarray(pixels & (rings <= np.flatnonzero(is_sound)[-1]))


def _enough(pixels: Bools, otherwise: Bools) -> Bools:
    return pixels if pixels.sum() >= MIN_PIXELS else otherwise


def _shifted(values: Floats, dy: int, dx: int) -> Floats:
    """Return the value at (y + dy, x + dx) for each pixel; NaN off the image."""
    reach, (ny, nx) = max(abs(dy), abs(dx)), values.shape
    padded = np.pad(values, reach, constant_values=np.nan)
    return padded[reach + dy : reach + dy + ny, reach + dx : reach + dx + nx]


def _smooth_pixels(velocity_kms: Floats, lag: int, limit_kms: float) -> Bools:
    """Return the pixels that mostly lie midway between their neighbours a beam away."""
    votes = np.zeros(velocity_kms.shape, int)
    for dy, dx in _DIRECTIONS:
        ahead, behind = (_shifted(velocity_kms, step * dy, step * dx) for step in (lag, -lag))
        bend = np.abs(0.5 * (ahead + behind) - velocity_kms)
        votes += (bend <= limit_kms).astype(int) - (bend > limit_kms)
    return np.asarray(np.isfinite(velocity_kms) & (votes >= 0))


def _link(velocity_kms: Floats, lag: int, limit_kms: float) -> Indices:
    """Label the regions whose pixels are linked by small steps in position and velocity."""
    size, nx = velocity_kms.size, velocity_kms.shape[1]
    # Only pixels beside a blank need to reach across a gap.
    at_edge = np.where(ndimage.binary_dilation(np.isnan(velocity_kms)), velocity_kms, np.nan)
    steps = [(velocity_kms, 0, 1), (velocity_kms, 1, 0)]
    steps += [(at_edge, far * dy, far * dx) for dy, dx in _DIRECTIONS for far in (lag, -lag)]
    pairs = []
    for here_kms, dy, dx in steps:
        linked = np.flatnonzero(np.abs(_shifted(velocity_kms, dy, dx) - here_kms) <= limit_kms)
        pairs.append([linked, linked + dy * nx + dx])
    first, second = np.hstack(pairs)
    graph = sparse.coo_array((np.ones(first.size, bool), (first, second)), (size, size))
    labels = sparse.csgraph.connected_components(graph, directed=False)[1]
    return np.asarray(labels, np.intp).reshape(velocity_kms.shape)


def _commonest_band(velocity_kms: Floats, pixels: Bools, widest_kms: float) -> Bools:
    ordered = np.sort(velocity_kms[pixels])
    count = ordered.size // 6
    widths = ordered[count:] - ordered[:-count]
    middle_kms = ordered[np.argmin(widths) + count // 2]
    return np.asarray(np.abs(velocity_kms - middle_kms) <= min(7 * widths.min(), widest_kms))


def _most_rotating(search: _Search, regions: Indices, pixels: Bools) -> Bools:
    sizes = np.bincount(regions[pixels])
    largest: list[Bools] = [regions == label for label in np.argsort(-sizes)[:8] if sizes[label]]

    def rank(region: Bools) -> tuple[bool, float]:
        (y, x), members = np.nonzero(region), region & pixels
        is_wanted = not outside(search.known, x, y, search.velocity_kms[region])
        rotation = fit_plane(search.sky[:, members], search.velocity_kms[members])[1]
        return is_wanted and bool(members.sum() >= MIN_PIXELS), rotation

    return pixels & max(largest, key=rank)


def _join_fragments(
    search: _Search, seed: Bools, everything: Bools, initial: InitialDisc
) -> tuple[Bools, InitialDisc]:
    """Widen the seed to all pixels if one patchy disc fits them nearly as well."""
    others = everything & ~seed
    if others.sum() < 0.2 * seed.sum():
        return seed, initial
    whole = search.fit(everything)
    residuals = search.residuals(whole)
    scatter_kms = robust_rms(search.residuals(initial)[seed]) + 0.01 * half_span(
        search.velocity_kms[seed]
    )
    if max(robust_rms(residuals[seed]), 0.5 * robust_rms(residuals[others])) < 2 * scatter_kms:
        return everything, whole
    return seed, initial


def _grow(
    search: _Search,
    initial: InitialDisc,
    following: Bools,
    candidates: Bools,
    seed: Bools,
    lag: int,
) -> Bools:
    """Return the large patches that follow the disc and touch the seed, and all within them."""
    # Noise follows the disc here and there by chance, but not over most of a neighbourhood.
    votes = np.where(following, 1.0, -1.0) * candidates
    solid = following & candidates & (ndimage.uniform_filter(votes, 4 * lag + 1) > 0)
    patches = ndimage.label(ndimage.maximum_filter(solid, lag + 1))[0]
    sizes = np.bincount(patches[solid & seed], minlength=patches.max() + 1)
    core: Bools = solid & (sizes > 0.15 * sizes.max())[patches]
    if not core.any():
        return core
    radius, residuals = initial.in_plane(search.sky)[1], search.residuals(initial)
    # Pixels at the velocity of the foreground must follow the disc closely.
    fitting = following & (candidates | (residuals < 2 * robust_rms(residuals[core])))
    return np.asarray(core | fitting & (radius <= np.percentile(radius[core], 90)))
