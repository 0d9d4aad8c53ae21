"""All that is settled about a cube before its first fit. It depends on no process or order."""

from __future__ import annotations

import json
from dataclasses import dataclass, replace

import numpy as np

from linenest.cube.cubelets import Box, plan_cubelets
from linenest.cube.inputs import prepare_fits, settled
from linenest.cube.job import CubeJob
from linenest.cube.kinematics.classify import check_options, given_field
from linenest.cube.kinematics.reference import GivenField
from linenest.cube.noise.model import CubeNoise, SpectralNoise
from linenest.cube.options import CubeOptions
from linenest.cube.result.flux_scale import flux_notes
from linenest.cube.result.header import CubeHeader
from linenest.errors import InputError, naming
from linenest.io.cube import Cube
from linenest.io.mask import Mask
from linenest.runner import TaskArrays

_NOISE_ARRAYS = ("rho_y", "rho_x")


@dataclass(frozen=True, eq=False)
class CubePlan:
    noise: CubeNoise
    cubelets: list[Box]
    sizes: list[int]  # pixels to fit in each cubelet
    checksums: dict[str, str | None]
    notes: list[str]

    def job(self, cube: Cube, mask: Mask | None, options: CubeOptions, *, quiet: bool) -> CubeJob:
        options = settled(options, cube, self.noise)
        return CubeJob(cube, mask, self.noise, self.cubelets, options, quiet)

    def to_arrays(self) -> TaskArrays:
        """Return the plan in the form that a journal keeps."""
        noise = dict(vars(self.noise))
        arrays = noise.pop("spectral").to_arrays() | {
            name: noise.pop(name) for name in _NOISE_ARRAYS
        }
        rest = {"noise": noise, "checksums": self.checksums, "notes": self.notes}
        lists = {"cubelets": self.cubelets, "sizes": self.sizes, "rest": json.dumps(rest)}
        return dict(arrays) | {name: np.array(values) for name, values in lists.items()}

    @classmethod
    def from_arrays(cls, arrays: TaskArrays) -> CubePlan:
        rest = json.loads(arrays["rest"].item())
        on_sky = rest.pop("noise") | {name: arrays[name] for name in _NOISE_ARRAYS}
        noise = CubeNoise(SpectralNoise.from_arrays(arrays), **on_sky)
        cubelets = list(map(Box._make, arrays["cubelets"].tolist()))
        return cls(noise, cubelets, arrays["sizes"].tolist(), **rest)


def plan_cube(
    cube: Cube, mask: Mask | None, options: CubeOptions, *, quiet: bool
) -> tuple[CubePlan, GivenField | None]:
    """Check the options against a cube, measure its noise and cut it up."""
    with naming(cube.name):
        check_options(options, cube, cube.shape[1:])
    cube = replace(cube, notes=(*cube.notes, *flux_notes(cube)))
    options, noise, notes = prepare_fits(cube, options, quiet=quiet)
    given = given_field(options, CubeHeader.of(cube, noise), cube.shape[1:], quiet=quiet)
    region = _region(cube, options)
    chosen = np.zeros(cube.shape[1:], bool)
    chosen[region.slices] = True if mask is None else mask.footprint[region.slices]
    if not chosen.any():
        raise InputError(
            f"{cube.name}: the region {options.region} holds no pixel to fit. Give X0 X1 Y0 Y1 "
            f"within {cube.shape[2]} x {cube.shape[1]} pixels, and within the mask if there is one."
        )
    line_share = noise.line_share if mask is None else 1.0
    boxes = plan_cubelets(chosen, cube.shape[0], line_share, options)
    cubelets = [box.overlap(region) for box in boxes]
    sizes = [int(chosen[box.slices].sum()) for box in cubelets]
    checksums = {"input": cube.checksum(), "mask": mask.checksum() if mask else None}
    if cube.noise is not None and options.noise is not None:
        checksums["noise_checksum"] = cube.noise.checksum()
    return CubePlan(noise, cubelets, sizes, checksums, notes), given


def _region(cube: Cube, options: CubeOptions) -> Box:
    x0, x1, y0, y1 = options.region or (0, cube.shape[2], 0, cube.shape[1])
    return Box(y0, y1, x0, x1)
