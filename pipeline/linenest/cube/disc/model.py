"""A thick disc: its radial profiles, its place on the sky, and the cube and maps that it gives."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import ndimage

from linenest.arrays import Floats, Indices, Reals, Singles
from linenest.cube.cubelets import Box, blocks
from linenest.rings.field import Frame
from linenest_kernels.backend.cache import cached_jit, run_compiled
from linenest_kernels.backend.jit import OPTIONS
from linenest_kernels.backend.primitives import PACK_LANES
from linenest_kernels.models.disc import model as kernel
from linenest_kernels.models.disc.model import (
    EXPANSION,
    INC,
    LAG_SHARE,
    LAG_SPEED,
    LAG_WIDTH,
    LN_BRIGHTNESS,
    LN_DISPERSION,
    LN_TURNOVER,
    N_SCALARS,
    PA,
    ROTATION,
    TILT,
    TWIST,
    VSYS,
    X0,
    Y0,
)

N_RADII = 257
RADII = np.linspace(0, 1, N_RADII)  # at which the profiles are tabulated, over the disc's reach
# Between clouds, in units of their own sigma. A row of Gaussians this far apart is flat to 1%.
_SPACING = 1.95
_MAX_SPEED_PER_WIDTH = 40.0
_GOLDEN = (math.sqrt(5) - 1) / 2
_BLOCK_PIXELS = 256
_PIXEL_VARIANCE = 1 / 12


@functools.cache
def _compiled(function: Callable[..., None]) -> Any:
    return cached_jit(function, nogil=True, **OPTIONS)


def with_a_beam(frame: Frame) -> Frame:
    """Return a frame whose beam, if it has none, is the pixel."""
    if frame.has_beam:
        return frame
    return replace(frame, beam_covariance=frame.matrix @ frame.matrix.T * _PIXEL_VARIANCE)


class Voxels(NamedTuple):
    """Cells of `step` pixels, the first at pixel (x, y), by rising channels in whole packs."""

    x: float
    y: float
    step: int
    shape: tuple[int, int]
    velocity_kms: Floats
    channel_kms: float
    smoothing_pixels2: float = 0.0  # the variance that was added to the beam's

    @property
    def cube_shape(self) -> tuple[int, int, int]:
        return *self.shape, self.velocity_kms.size


def in_whole_packs(velocity_kms: Floats, channel_kms: float) -> Floats:
    """Return a rising axis with as many channels added as the kernels need."""
    added = np.arange(1, -velocity_kms.size % PACK_LANES + 1)
    return np.append(velocity_kms, velocity_kms[-1] + channel_kms * added)


class Renderer(NamedTuple):
    """A disc's clouds and some voxels, as the kernels take them."""

    layout: kernel.Layout
    grid: kernel.Grid

    def clouds(self, values: Floats) -> Singles:
        table = np.empty((kernel.N_CLOUD_ROWS, 2 * self.layout.cosine.size), np.float32)
        run_compiled(_compiled(kernel.place_clouds), *self, values.astype(np.float32), table)
        return table

    def add(self, clouds: Singles) -> Singles:
        """Return the cube of some clouds, shape (ny, nx, channels)."""
        grid, table = self.grid, np.ascontiguousarray(clouds)
        cube = np.zeros((grid.ny, grid.nx, grid.velocity.size), np.float32)
        run_compiled(_compiled(kernel.add_clouds), grid, table, table.shape[1], cube.ravel())
        return cube

    def cube(self, values: Floats) -> Singles:
        return self.add(self.clouds(values))

    def places(self) -> Floats:
        """Return each cloud's place along the major and the minor axis of the disc's own plane."""
        radius = np.repeat(self.layout.radius, np.diff(self.layout.ends))
        return np.tile(radius * np.array([self.layout.cosine, self.layout.sine]), 2)


@dataclass(frozen=True, eq=False)
class ThickDisc:
    """The centre counts in pixels from `frame.origin`, and velocities from `zero_kms`."""

    frame: Frame
    zero_kms: float
    reach_arcsec: float
    """There is no gas beyond this radius."""
    profile: Indices
    """The radial profile that each coefficient belongs to."""
    basis: Floats
    """Shape (coefficients, N_RADII)."""
    values: Floats

    def with_values(self, values: Floats) -> ThickDisc:
        return replace(self, values=values)

    def places(self, *profiles: int) -> Indices:
        """Return where the coefficients of some profiles are among the values."""
        return N_SCALARS + np.flatnonzero(np.isin(self.profile, profiles))

    def design(self, radius_arcsec: Floats) -> Floats:
        """Return every coefficient's function at some radii; beyond the reach they are level."""
        place = np.minimum(radius_arcsec / self.reach_arcsec, 1) * (N_RADII - 1)
        below = np.minimum(place.astype(int), N_RADII - 2)
        return np.asarray(self.basis[:, below] + (place - below) * np.diff(self.basis)[:, below])

    def curve(self, profile: int, radius_arcsec: Floats, rows: Floats | None = None) -> Floats:
        """Return a profile at some radii, for this disc or for each of some rows of values."""
        rows, places = self.values if rows is None else rows, self.places(profile)
        only = replace(self, basis=self.basis[places - N_SCALARS])
        curve = rows[..., places] @ only.design(radius_arcsec)
        if profile == ROTATION:
            turnover = np.exp(rows[..., [LN_TURNOVER]])
            curve *= np.tanh(radius_arcsec / turnover)
            curve /= np.tanh(kernel.PIVOT * self.reach_arcsec / turnover)
        return np.asarray(curve)

    def angles(self, radius_arcsec: Floats, rows: Floats | None = None) -> tuple[Floats, Floats]:
        """Return the position angle and the inclination in radians, as `curve` does."""
        rows = self.values if rows is None else rows
        pa = rows[..., [PA]] + self.curve(TWIST, radius_arcsec, rows)
        return pa, rows[..., [INC]] + self.curve(TILT, radius_arcsec, rows)

    def radius_holding(self, share: float) -> float:
        """Return the radius in arcsec within which a share of the gas lies."""
        radii = RADII * self.reach_arcsec
        enclosed = np.cumsum(radii * np.exp(self.curve(LN_BRIGHTNESS, radii)))
        return float(np.interp(share * enclosed[-1], enclosed, radii))

    @property
    def centre(self) -> Floats:
        """Its x and y in the cube."""
        return np.asarray(self.frame.origin + self.values[[X0, Y0]])

    @property
    def vsys_kms(self) -> float:
        return self.zero_kms + float(self.values[VSYS])

    @property
    def rotation_kms(self) -> float:
        """The highest speed along the line of sight, where there is gas."""
        radii = RADII * self.radius_holding(0.95)
        return float(np.abs(self.curve(ROTATION, radii)).max())

    @property
    def dispersion_kms(self) -> float:
        """The dispersion at the radius that holds half of the gas."""
        return math.exp(self.curve(LN_DISPERSION, np.array([self.radius_holding(0.5)]))[0])

    @property
    def lags(self) -> bool:
        """Whether it has a second layer that turns more slowly."""
        return bool(self.values[LAG_SHARE] > 0 and self.values[LAG_SPEED] < 1)

    @property
    def widening(self) -> float:
        """The factor by which a broad layer, which turns with the disc, raises the dispersion."""
        share, width = self.values[[LAG_SHARE, LAG_WIDTH]]
        return 1.0 if self.lags else math.sqrt(1 + share * (width**2 - 1))

    def box(self, shape: tuple[int, ...], radius_arcsec: float, margin_beams: float) -> Box:
        """Return the pixels of an image that the disc covers within a radius, with a margin."""
        radii, azimuth = RADII[::16] * radius_arcsec, np.linspace(0, math.tau, 33)[:, None]
        pa, inc = self.angles(radii)
        in_plane = radii * (np.cos(azimuth) + 1j * np.sin(azimuth) * np.cos(inc))
        sky = (in_plane * np.exp(1j * pa)).ravel()
        x, y = self.centre[:, None] + np.linalg.solve(self.frame.matrix, [sky.imag, sky.real])
        box = Box(round(y.min()), round(y.max()) + 1, round(x.min()), round(x.max()) + 1)
        return box.grown(math.ceil(margin_beams * self.frame.beam_pixels), shape)

    def renderer(self, voxels: Voxels) -> Renderer:
        """Lay out enough clouds for this disc, or one like it, to be smooth in some voxels."""
        frame, step = self.frame, voxels.step
        to_cells = np.linalg.inv(frame.matrix) / step
        beam = to_cells @ frame.beam_covariance @ to_cells.T
        beam += np.eye(2) * voxels.smoothing_pixels2 / step**2
        grid = kernel.Grid(
            ny=int(voxels.shape[0]),
            nx=int(voxels.shape[1]),
            velocity=(voxels.velocity_kms - self.zero_kms).astype(np.float32),
            origin=(frame.origin - (voxels.x, voxels.y)) / step,
            cells_per_pixel=1 / step,
            to_cells=np.ascontiguousarray(to_cells),
            beam=beam[[0, 0, 1], [0, 1, 1]],
            channel_variance=float(voxels.channel_kms) ** 2 / 12,
        )
        cell_arcsec = step * frame.pixel_arcsec
        sigma_arcsec = math.sqrt(np.linalg.eigvalsh(beam)[0]) * cell_arcsec
        width_kms = math.sqrt(self.dispersion_kms**2 + grid.channel_variance)
        width_kms = max(width_kms, self.rotation_kms / _MAX_SPEED_PER_WIDTH)
        return Renderer(self._layout(sigma_arcsec, width_kms, cell_arcsec), grid)

    def cube(self, velocity_kms: Reals, box: Box) -> Singles:
        """Return the disc as the telescope sees it in a box, shape (channels, ny, nx)."""
        cube = np.zeros((velocity_kms.size, *box.shape), np.float32)
        channel_kms = float(np.median(np.abs(np.diff(velocity_kms))))
        widest_kms = self.dispersion_kms * self.values[LAG_WIDTH] + channel_kms
        near = np.abs(velocity_kms - self.vsys_kms) < 1.5 * self.rotation_kms + 6 * widest_kms
        channels = np.flatnonzero(near)[np.argsort(velocity_kms[near])]
        if channels.size:
            axis_kms = in_whole_packs(velocity_kms[channels].astype(float), channel_kms)
            voxels = Voxels(box.x0, box.y0, 1, box.shape, axis_kms, channel_kms)
            spectra = self.renderer(voxels).cube(self.values)
            cube[channels] = np.moveaxis(spectra[..., : channels.size], 2, 0)
        return cube

    def moments(self, box: Box) -> Singles:
        """Return moment 0, the mean velocity, and the dispersion from beam smearing alone.

        A lagging layer is left out, and the last two are NaN where there is no gas.
        """
        # Lines of one known width give the moments on few channels, however narrow the real ones.
        scale_kms = self.rotation_kms + self.dispersion_kms
        offset_kms, width_kms = np.linspace(-2.4, 2.4, 2 * PACK_LANES) * scale_kms, scale_kms / 5
        values = self.values.copy()
        values[LAG_SHARE] = 0
        sums = np.empty((3, *box.shape))
        for part in blocks(box.shape, _BLOCK_PIXELS):
            corner = box.x0 + part.x0, box.y0 + part.y0
            renderer = self.renderer(Voxels(*corner, 1, part.shape, self.vsys_kms + offset_kms, 0))
            clouds = renderer.clouds(values)
            clouds[kernel.WIDTH] = width_kms
            powers = offset_kms[:, None] ** np.arange(3)
            sums[:, *part.slices] = np.moveaxis(renderer.add(clouds) @ powers, 2, 0)
        total = sums[0] * (offset_kms[1] - offset_kms[0])
        typical = math.exp(self.curve(LN_BRIGHTNESS, np.array([self.radius_holding(0.5)]))[0])
        mean, square = sums[1:] / np.where(total > 1e-4 * typical, sums[0], np.nan)
        smearing_kms = np.sqrt((square - mean**2 - width_kms**2).clip(0))
        return np.array([total, self.vsys_kms + mean, smearing_kms], np.float32)

    def lagging_share(self, box: Box, velocity_kms: Reals, dispersion_kms: Reals) -> Floats:
        """Return the share of some lines, each (M, ny, nx), that is due to the lagging layer."""
        reach_kms = 1.2 * self.rotation_kms + 4 * self.dispersion_kms
        step_kms = max(self.dispersion_kms / 2, reach_kms / 64)
        axis_kms = self.vsys_kms + np.arange(-reach_kms, reach_kms, step_kms)
        values = self.values.copy()
        values[LAG_SHARE] = 1
        layer = self.values[LAG_SHARE] * self.with_values(values).cube(axis_kms, box)
        both = self.cube(axis_kms, box)
        shares = layer / (both + 1e-6 * both.max() + np.finfo(np.float32).tiny)
        nodes, weights = np.polynomial.hermite_e.hermegauss(7)
        total = np.zeros(velocity_kms.shape)
        for node, weight in zip(nodes, weights / weights.sum(), strict=True):
            place = np.nan_to_num(velocity_kms + node * dispersion_kms - axis_kms[0]) / step_kms
            channel = place.round().astype(int).clip(0, axis_kms.size - 1)
            total += weight * np.take_along_axis(shares, channel, 0)
        return total

    def view(self, values: Floats, x: Floats, y: Floats, *, smeared: bool) -> Floats:
        """Return the velocity at some pixels, and their radius and azimuth in the midplane."""
        disc = self.with_values(values)
        east, north = np.tensordot(self.frame.matrix, [x - disc.centre[0], y - disc.centre[1]], 1)

        def in_plane(radius_arcsec: Floats) -> Any:
            pa, inc = disc.angles(radius_arcsec)
            turned = (north + 1j * east) * np.exp(-1j * pa)
            return turned.real + 1j * turned.imag / np.maximum(np.abs(np.cos(inc)), 1e-3)

        # Bisection, because iterating on the radius diverges in a strong warp.
        ring = np.full(x.shape, self.reach_arcsec / 2)
        for level in range(2, 12 if values[self.places(TWIST, TILT)].any() else 2):
            ring += np.sign(np.abs(in_plane(ring)) - ring) * self.reach_arcsec / 2**level
        place = in_plane(ring)
        radius, azimuth = np.abs(place), np.angle(place)
        inside = np.minimum(radius, disc.radius_holding(0.98))
        motion = disc.curve(ROTATION, inside) * np.cos(azimuth)
        motion += disc.curve(EXPANSION, inside) * np.sin(azimuth)
        velocity = disc.vsys_kms + motion * np.sin(disc.angles(inside)[1]) / math.sin(values[INC])
        if smeared and x.size:
            box = disc.box((int(y.max()) + 2, int(x.max()) + 2), self.reach_arcsec, 2)
            if min(box.shape) > 0:
                places = [y - box.y0, x - box.x0]
                mean = ndimage.map_coordinates(disc.moments(box)[1], places, order=1, cval=np.nan)
                velocity = np.where(np.isnan(mean), velocity, mean)
        return np.array([velocity, radius, np.degrees(azimuth)])

    def _layout(self, sigma_arcsec: float, width_kms: float, cell_arcsec: float) -> kernel.Layout:
        """Return clouds for a beam of some sigma, and lines of some width."""
        reach, speed = self.reach_arcsec, self.rotation_kms / width_kms
        # Rings crowd where the curve is steep, and near the centre, where a fit may make it so.
        slope = np.gradient(self.curve(ROTATION, RADII * reach), RADII) / width_kms
        slope = np.hypot(ndimage.gaussian_filter1d(slope, 4), 0.45 * speed / (RADII + 0.1))
        density = np.hypot(max(reach / sigma_arcsec, 16), slope) / _SPACING
        counted = np.append(0, np.cumsum(density[1:] + density[:-1]) / (2 * N_RADII - 2))
        n_rings = math.ceil(counted[-1])
        radius = np.interp((np.arange(n_rings) + 0.5) * counted[-1] / n_rings, counted, RADII)
        width = counted[-1] / n_rings / np.interp(radius, RADII, density)
        width[0] *= 11 / 12  # the midpoint rule's end correction (Euler-Maclaurin)
        around = np.hypot(radius * reach / sigma_arcsec, speed * np.sqrt(np.tanh(radius / 0.15)))
        counts = np.maximum(np.ceil(math.tau * around / _SPACING), 8).astype(np.int64)
        turns = [(np.arange(n) + ring * _GOLDEN) / n for ring, n in enumerate(counts)]
        azimuth = math.tau * np.concatenate(turns)
        return kernel.Layout(
            profile=self.profile.astype(np.int64),
            basis=np.ascontiguousarray(self.design(radius * reach).T),
            radius=radius * reach,
            area=math.tau * radius * width * (reach / cell_arcsec) ** 2 / counts,
            ends=np.append(0, np.cumsum(counts)),
            cosine=np.cos(azimuth).astype(np.float32),
            sine=np.sin(azimuth).astype(np.float32),
            reach=float(reach),
        )
