"""What the figures of a galaxy read from a cube's result."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from linenest.arrays import Floats, Indices, Reals
from linenest.cube.cubelets import Box
from linenest.cube.disc.model import ThickDisc
from linenest.cube.noise.baseline import evaluate_baseline
from linenest.cube.result.header import CubeHeader
from linenest.cube.result.patch import Grid, bounding_box
from linenest.errors import InputError
from linenest.io.cube import Cube
from linenest.plotting.sky_axes import SkyView
from linenest.rings.initial_fit import fit_plane
from linenest.rings.rest_frame import RestFrame
from linenest.rings.results import DiscResult, RingFit

_MAX_PIXELS = 256**2
_MODEL_BLOCK_PIXELS = 64


@dataclass(frozen=True, eq=False)
class ShownGalaxy:
    result: DiscResult[Any]
    header: CubeHeader
    disc: ThickDisc | None

    @cached_property
    def rings(self) -> RingFit:
        return self.result.rings

    @cached_property
    def row(self) -> dict[str, Any]:
        return dict(self.result.read_table("galaxy")[0])

    @property
    def has_curve(self) -> bool:
        return self.rings.trustworthy and len(self.rings.table) > 0

    @cached_property
    def group(self) -> str:
        """The path of the cleanest velocity field's maps."""
        with self.result.stored.open() as file:
            has_bulk = file["maps/reference"].attrs["origin"] != "none"
        return "maps/bulk" if has_bulk else "maps/single"

    @cached_property
    def grid(self) -> Grid:
        """The galaxy's part of the image, with a margin."""
        pixels = self.rings.galaxy if self.has_curve else self.result["maps/n_gauss"] > 0
        if not pixels.any():
            raise InputError(f"{self.result.name} has no line, so there is no galaxy to draw.")
        box = bounding_box(pixels)
        margin = math.ceil(0.15 * max(box.shape) + math.sqrt(self.header.pixels_per_beam or 1))
        return Grid.over(box.grown(margin, pixels.shape), _MAX_PIXELS)

    @cached_property
    def view(self) -> SkyView:
        return SkyView(*self.grid.slices, self.header.wcs, self.header.beam)

    def map(self, path: str) -> Reals:
        with self.result.stored.open() as file:
            return self.grid.read(file[path])

    @cached_property
    def axis(self) -> tuple[Floats, float]:
        """The centre as x and y, and the position angle. With no rings they are the gas's."""
        if self.has_curve:
            return np.array([self.rings.x0, self.rings.y0]), self.rings.pa
        intensity, velocity_kms = (self.map(f"{self.group}/{n}") for n in ("intensity", "velocity"))
        bright = intensity >= np.nanmedian(intensity)
        places = self.grid.pixels[::-1, bright].astype(float)
        gradient = fit_plane(self.view.to_sky @ places, velocity_kms[bright].astype(float))[0]
        centre = np.average(places, axis=1, weights=intensity[bright])
        return centre, math.degrees(math.atan2(*gradient)) % 360

    @cached_property
    def stretch(self) -> float:
        """The km/s of the rings' table, and of `/galaxy`, for one along the spectral axis."""
        is_converted = math.isfinite(self.rings.redshift)
        return RestFrame.at(self.rings.vsys, self.header.convention if is_converted else "").stretch

    @cached_property
    def span_kms(self) -> tuple[float, float]:
        """The velocities of the galaxy, with a margin, as far as the band reaches."""
        velocity_kms, width_kms = (
            self.map(f"{self.group}/{n}") for n in ("velocity", "dispersion")
        )
        low, high = np.nanpercentile(velocity_kms, [1, 99])
        margin = 0.2 * (high - low) + 4 * np.nanmedian(width_kms) + 2 * self.header.channel_kms
        axis_kms = self.header.velocity_kms
        return max(low - margin, axis_kms.min()), min(high + margin, axis_kms.max())

    @property
    def velocity_label(self) -> str:
        return f"Velocity (km/s, {self.header.convention})"

    def at_pixels(self, path: str, y: Indices, x: Indices) -> NDArray[Any]:
        with self.result.stored.open() as file:
            part = file[path][..., y.min() : y.max() + 1, x.min() : x.max() + 1]
        return np.asarray(part[..., y - y.min(), x - x.min()])

    def spectra(self, cube: Cube, y: Indices, x: Indices) -> Reals:
        """Return some pixels' spectra less their baselines, shape (channels, pixels)."""
        basis = self.header.noise.basis
        terms = np.vstack([self.at_pixels(name, y, x) for name in ("baseline", "ripple")])
        baseline = evaluate_baseline(np.nan_to_num(terms[: len(basis)].T), basis)
        usable = np.isfinite(self.header.noise.channel)[:, None]
        return np.where(usable, cube.read_pixels(y, x) - baseline.T, np.nan)

    def model_spectra(self, y: Indices, x: Indices) -> Reals | None:
        """Return the same of the disc, if there is one."""
        if self.disc is None:
            return None
        spectra = np.zeros((self.header.velocity_kms.size, x.size), np.float32)
        block = y // _MODEL_BLOCK_PIXELS * (x.max() + 1) + x // _MODEL_BLOCK_PIXELS
        for at in (block == each for each in np.unique(block)):
            box = Box(y[at].min(), y[at].max() + 1, x[at].min(), x[at].max() + 1)
            part = self.disc.cube(self.header.velocity_kms, box)
            spectra[:, at] = part[:, y[at] - box.y0, x[at] - box.x0]
        return spectra


def with_error(value: float, error: float) -> str:
    """Return a value to the two figures of its error."""
    if not math.isfinite(value):
        return "not measured"
    if not error > 0:
        return f"{value:.4g}"
    if (power := math.floor(math.log10(max(abs(value), error)))) >= 5:
        return f"({with_error(value / 10**power, error / 10**power)})e{power}"
    places = max(1 - math.floor(math.log10(error)), 0)
    return f"{value:.{places}f} ± {error:.{places}f}"
