"""The iteration of Oh et al. (2019), section 2.2: fit rings, pick the bulk, and fit again."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace

import h5py
import numpy as np
from scipy import ndimage

from linenest.arrays import Bools, Reals
from linenest.cube.cubelets import BLOCK_PIXELS, Box, blocks
from linenest.cube.kinematics.reference import GivenField, Reference, gradient_smearing
from linenest.cube.kinematics.ring_step import (
    RingFitter,
    beam_covariance_pixels,
    field_on,
    model_maps,
)
from linenest.cube.kinematics.source import Source
from linenest.cube.options import ClassifyOptions
from linenest.cube.result.header import CubeHeader
from linenest.cube.result.patch import Grid, Patch, bounding_box, sum_members
from linenest.rings.field import Field
from linenest.rings.foreground import could_be_foreground
from linenest.rings.quality import Picking, why_poor, why_unresolved
from linenest.rings.results import RingFit
from linenest.runner.run import thread_pool

MAX_PIXELS = 384**2
REACH = 1.25  # of the reference, over the radius of the gas that was fitted
STILL_GROWING = 1.1


@dataclass(frozen=True, eq=False)
class Kinematics:
    """What the ring step found, in the pixels of the whole image."""

    rings: RingFit
    reference: Reference | None = None  # None if there is no trustworthy bulk field
    changes_kms: list[float] = field(default_factory=list)
    settled: bool = False
    grid: Grid | None = None  # on which the rings were fitted
    source: Source | None = None

    @classmethod
    def none(cls, shape: tuple[int, int], reason: str) -> Kinematics:
        return cls(RingFit.blank(shape, reason))


@dataclass(frozen=True, eq=False)
class _Field:
    """A velocity field that rings are fitted to."""

    velocity_kms: Reals
    error_kms: Reals
    intensity: Reals
    dispersion_kms: float

    @property
    def n_pixels(self) -> int:
        return int(np.isfinite(self.velocity_kms).sum())

    def on(self, header: CubeHeader, grid: Grid) -> Field:
        return replace(
            field_on(header, grid, self.velocity_kms),
            error_kms=self.error_kms.astype(float),
            intensity=self.intensity.astype(float),
            dispersion_kms=self.dispersion_kms,
            is_one_source=True,
        )


def why_no_rings(source: Source, header: CubeHeader, options: ClassifyOptions) -> str:
    """Return why the size or the shape of a source rules out a ring fit, or nothing."""
    grid = source.patch.grid
    seen = _start(source, grid, header.channel_kms).on(header, grid)
    return why_unresolved(seen, source.footprint, options.stated())


def iterate(
    file: h5py.File, header: CubeHeader, source: Source, options: ClassifyOptions
) -> Kinematics:
    """Return the rings and the reference field on which the bulk field settles."""
    shape = file["maps/n_gauss"].shape
    patch = Patch.read(file, _grid_around(source, header, shape))
    if source.patch.has_moments:
        patch = patch.with_moments(file, header.channel_kms)
    fitter = RingFitter(header, patch.grid, options)
    current = start = _start(source, patch.grid, header.channel_kms)
    has_choice = patch.present.sum(axis=0) > 1
    hint, is_steady, settled = None, False, False
    first_ln_odds, changes_kms = math.nan, list[float]()
    while not settled and len(changes_kms) < options.max_iterations:
        # Only a fit that may be the last needs its posterior.
        is_sampled = is_steady or len(changes_kms) == options.max_iterations - 1
        share = float(np.isfinite(current.velocity_kms[np.isfinite(start.velocity_kms)]).mean())
        seen = current.on(header, patch.grid)
        picking = None if hint is None else Picking(first_ln_odds, share)
        hint = fitter.fit(seen, hint, quick=not is_sampled, picked_from=picking)
        first_ln_odds = hint.ln_odds_rotation if picking is None else first_ln_odds
        rings = fitter.on_image(hint, shape)
        if rings.disc is None:
            return Kinematics.none(shape, rings.reason)
        reference = _reference_of(rings, patch.grid, current.dispersion_kms, source)
        previous, current = current, _bulk(patch, reference, header, options)
        if not current.n_pixels:
            return Kinematics.none(shape, rings.reason or why_poor(1.0, 0.0, 0.0))
        change = np.abs(current.velocity_kms - previous.velocity_kms)[has_choice]
        changes_kms.append(float(np.nanmean(change)) if np.isfinite(change).any() else 0.0)
        is_steady = changes_kms[-1] < header.channel_kms
        is_steady &= current.n_pixels <= STILL_GROWING * previous.n_pixels
        settled = is_steady and is_sampled
    if rings.reason:
        refused = replace(
            RingFit.blank(shape, rings.reason), ln_odds_rotation=rings.ln_odds_rotation
        )
        return Kinematics(refused, changes_kms=changes_kms)
    whole = _reference_of(rings, Grid(patch.grid.box), reference.dispersion_kms, source)
    return Kinematics(rings, whole, changes_kms, settled, patch.grid)


def follow_given(
    file: h5py.File, header: CubeHeader, source: Source, given: GivenField, options: ClassifyOptions
) -> Kinematics:
    """Keep the user's field as the reference, and fit rings once to the bulk that it picks."""
    shape, covered = given.velocity_kms.shape, np.isfinite(given.velocity_kms)
    box = bounding_box(covered)
    patch = Patch.read(file, Grid.over(box, MAX_PIXELS))
    velocity_kms = given.velocity_kms[box.slices]
    smearing_kms = gradient_smearing(velocity_kms, beam_covariance_pixels(header, shape))
    width_kms = _typical_width(source.patch, source.member, header.channel_kms)
    reference = Reference(
        Grid(box),
        velocity_kms,
        smearing_kms,
        covered[box.slices],
        width_kms,
        math.nan,
        source.foregrounds,
    )
    bulk = _bulk(patch, reference.part(patch.grid), header, options)
    fitter = RingFitter(header, patch.grid, options)
    rings = fitter.on_image(fitter.fit(bulk.on(header, patch.grid), None, quick=False), shape)
    vsys_kms = rings.vsys
    if not rings.trustworthy:
        rings = RingFit.blank(shape, rings.reason)
        vsys_kms = float(np.mean(np.nanpercentile(velocity_kms, [2, 98])))
    return Kinematics(rings, replace(reference, vsys_kms=vsys_kms), [], True, patch.grid)


def _grid_around(source: Source, header: CubeHeader, shape: tuple[int, int]) -> Grid:
    """Return a grid with room for the disc to grow past what was found connected."""
    y, x = source.patch.grid.pixels[:, source.footprint]
    box = Box(int(y.min()), int(y.max()) + 1, int(x.min()), int(x.max()) + 1)
    margin = max(box.shape) // 3 + math.ceil(3 * math.sqrt(header.pixels_per_independent_beam))
    return Grid.over(box.grown(margin, shape), MAX_PIXELS)


def _start(source: Source, grid: Grid, channel_kms: float) -> _Field:
    """Return moment 1 of the source's components, which for most pixels is the single Gaussian.

    Their spread counts as error, so that pixels with only one line decide the first fit.
    """
    patch, member = source.patch, source.member
    velocity_kms = patch.mean(patch.velocity, member)
    variance = patch.mean(patch.velocity_err**2 + (patch.velocity - velocity_kms) ** 2, member)
    maps = velocity_kms, np.sqrt(variance), sum_members(patch.intensity, member)
    velocity_kms, error_kms, intensity = (patch.grid.onto(grid, each, np.nan) for each in maps)
    return _Field(velocity_kms, error_kms, intensity, _typical_width(patch, member, channel_kms))


def _bulk(
    patch: Patch, reference: Reference, header: CubeHeader, options: ClassifyOptions
) -> _Field:
    classes = reference.classes(patch.lines, options)
    bulk, foreground = classes["bulk"], classes["foreground"]
    # Foreground gas is found near any model, and would only confirm it.
    doubtful = bulk & could_be_foreground(reference.foregrounds, patch.lines)
    # Isolated noise peaks near the model's velocity would add rings where there is no gas.
    islands = ndimage.label(bulk.any(axis=0), np.ones((3, 3)))[0]
    least_pixels = max(header.pixels_per_independent_beam / patch.grid.step**2, 2)
    fitted = bulk & ~doubtful & (np.bincount(islands.ravel()) >= least_pixels)[islands]
    # A line blended with the foreground says little about the disc.
    error_kms = np.where(foreground, reference.dispersion_kms, 0.0) + patch.velocity_err
    galaxy = (bulk | classes["non_circular"]) & ~classes["high_velocity"] & ~foreground
    return _Field(
        velocity_kms=sum_members(patch.velocity, fitted),
        error_kms=sum_members(error_kms, fitted),
        intensity=sum_members(patch.intensity, galaxy),
        dispersion_kms=_typical_width(patch, bulk & ~foreground, header.channel_kms),
    )


def _typical_width(patch: Patch, member: Bools, channel_kms: float) -> float:
    return max(float(np.median(patch.dispersion[member])) if member.any() else 0.0, channel_kms)


def _reference_of(rings: RingFit, grid: Grid, dispersion_kms: float, source: Source) -> Reference:
    """Return the ring model on a grid, out to a little past the gas that was fitted."""
    y, x = np.nonzero(rings.galaxy)
    every = 1 + x.size // MAX_PIXELS
    x, y = x[::every], y[::every]
    # Only gas that is clear of any foreground's velocities shows how far the disc reaches.
    for foreground in source.foregrounds:
        if (is_clear := ~foreground.spans(rings.model_field(x, y, smeared=False))).mean() > 0.3:
            x, y = x[is_clear], y[is_clear]
    edge_arcsec = float(np.percentile(rings.polar(x, y)[0], 97))
    assert rings.disc is not None
    reach_arcsec = REACH * edge_arcsec + rings.disc.frame.beam_arcsec
    rows, columns = (np.r_[part] for part in grid.slices)
    velocity_kms, smearing_kms = np.empty((2, rows.size, columns.size), np.float32)
    in_disc = np.empty(velocity_kms.shape, bool)

    def fill(part: Box) -> None:
        at = part.slices
        pixels = np.array(np.meshgrid(rows[at[0]], columns[at[1]], indexing="ij"))
        maps = model_maps(rings, pixels, edge_arcsec, reach_arcsec)
        velocity_kms[at], smearing_kms[at], in_disc[at] = maps

    with thread_pool() as pool:
        list(pool.map(fill, blocks(in_disc.shape, 2 * BLOCK_PIXELS)))
    return Reference(
        grid, velocity_kms, smearing_kms, in_disc, dispersion_kms, rings.vsys, source.foregrounds
    )
