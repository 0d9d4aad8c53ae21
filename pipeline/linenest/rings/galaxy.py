"""The pixels of a velocity field that are fitted: the galaxy, less what does not follow it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from linenest.arrays import Bools, Floats, Indices
from linenest.rings.field import Frame
from linenest.rings.foreground import Foreground, Lines, could_be_foreground, rim_of
from linenest.rings.initial_fit import InitialDisc, fit_initial_disc, half_span, robust_rms
from linenest.rings.source import DIRECTIONS, Finder

MIN_PIXELS = 20
# A field has no line widths or channels. These shares of its range of velocities stand for them.
_WIDTH, _CHANNEL = 0.06, 0.01


@dataclass(frozen=True, eq=False)
class Galaxy:
    pixels: Bools
    initial: InitialDisc
    share_followed: float = 1.0
    """The share of the pixels in its outline, but for foreground gas, that follow the disc."""
    foregrounds: tuple[Foreground, ...] = ()


@dataclass(frozen=True, eq=False)
class _Search:
    velocity_kms: Floats
    sky: Floats  # (2, ny, nx)
    tolerance: float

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


def find_galaxy(
    velocity_kms: Floats,
    frame: Frame,
    known: Mapping[str, float],
    *,
    is_warped: bool,
    is_one_source: bool,
    start: InitialDisc | None = None,
) -> Galaxy:
    """Return the source that the finder chooses, grown and trimmed around an initial disc.

    `velocity_kms` must have at least MIN_PIXELS that are not NaN. `known` may hold the galaxy's
    `x0`, `y0` and `vsys`, which then rule out other sources.
    """
    valid, lag = np.isfinite(velocity_kms), round(frame.beam_pixels)
    y, x = np.indices(valid.shape).reshape(2, -1)
    sky = frame.to_sky(x, y).reshape(2, *valid.shape)
    search = _Search(velocity_kms, sky, 0.5 if is_warped else 0.25)
    span_kms = float(np.ptp(np.percentile(velocity_kms[valid], [0.1, 99.9])))
    smooth = _enough(_smooth_pixels(velocity_kms, lag, 0.1 * span_kms), valid)
    seed, candidates, foregrounds = smooth, valid, list[Foreground]()
    if not is_one_source:
        ones = np.ones((1, *valid.shape))
        lines = Lines(ones, velocity_kms[None], _WIDTH * span_kms * ones)
        rim = rim_of(valid)
        source = Finder(
            lines._replace(velocity=np.where(smooth, lines.velocity, np.nan)),
            searched=valid,
            channel_kms=_CHANNEL * span_kms,
            pixels_per_beam=frame.pixels_per_beam,
            known=known,
            is_masked=rim[1:-1, 1:-1].sum() > 0.5 * rim.sum(),
        ).find()
        assert source is not None
        seed, foregrounds = _enough(source.footprint, smooth), source.foregrounds
        candidates = _enough(valid & ~could_be_foreground(foregrounds, lines)[0], valid)
    initial = search.fit(seed, start)
    following = search.following(initial, seed)

    pixels = seed
    for _ in range(2):
        pixels = _enough(_grow(search, initial, following, candidates, seed, lag), pixels)
        initial = search.fit(pixels, initial)
        following = search.following(initial, pixels)
    radius = initial.in_plane(sky)[1]
    rings = (radius / frame.beam_arcsec).astype(np.intp)
    pixels = _enough(_trim(pixels, candidates, rings), pixels)
    within = pixels | candidates & (radius <= np.percentile(radius[pixels], 80))
    return Galaxy(pixels, initial, float(pixels[within].mean()), tuple(foregrounds))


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
    for dy, dx in DIRECTIONS:
        ahead, behind = (_shifted(velocity_kms, step * dy, step * dx) for step in (lag, -lag))
        bend = np.abs(0.5 * (ahead + behind) - velocity_kms)
        votes += (bend <= limit_kms).astype(int) - (bend > limit_kms)
    return np.asarray(np.isfinite(velocity_kms) & (votes >= 0))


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
