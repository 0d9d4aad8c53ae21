"""Opening and checking a cube, and measuring its noise, before any of its spectra is fitted."""

from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from threadpoolctl import threadpool_limits

from linenest.cube.noise.level import correlation_factor
from linenest.cube.noise.measure import CubeNoise, measure_cube_noise
from linenest.cube.options import CubeFitOptions
from linenest.cube.profile.fit import require_enough_channels
from linenest.errors import naming
from linenest.io.cube import Cube, open_cube
from linenest.io.mask import Mask, open_mask
from linenest.notices import print_notes

Given = TypeVar("Given", bound=CubeFitOptions)

SUSPECT_CORRELATION_FACTOR = 5.0  # twice Hanning-smoothed noise has 3.7


def opened_cube(source: Any, options: CubeFitOptions, scratch: Path | None) -> Cube:
    """Open a cube that has enough channels for these options."""
    cube = open_cube(source, scratch=scratch, **options.for_reading())
    with naming(cube.name):
        require_enough_channels(cube.shape[0], with_order(options, options.baseline_order or 0))
    return cube


def open_inputs(
    source: Any, mask_source: Any, options: CubeFitOptions, scratch: Path | None
) -> tuple[Cube, Mask | None]:
    """Open a cube and its mask. Unpacked copies go when these are closed or dropped."""
    cube = opened_cube(source, options, scratch)
    return cube, None if mask_source is None else open_mask(mask_source, cube, scratch=scratch)


def prepare_fits(cube: Cube, options: Given, *, quiet: bool) -> tuple[Given, CubeNoise, list[str]]:
    """Return the options with their baseline order, the noise and the notes."""
    given_rho = None if options.rho is None else np.array(options.rho, float)
    with threadpool_limits(1):  # threads would change the last digits, which all shards must share
        noise = measure_cube_noise(cube, options.baseline_order, given_rho)
    notes = list(cube.notes)
    if given_rho is None and (k := correlation_factor(noise.rho)) >= SUSPECT_CORRELATION_FACTOR:
        notes.append(
            f"The noise seems correlated over {k:.1f} channels. If the cube was not smoothed or "
            "oversampled that much, it has too few channels free of lines: give --rho."
        )
    if noise.baseline_order and options.baseline_order is None:
        notes.append(
            "The empty spectra slope, as after imperfect continuum subtraction, so each baseline "
            "is a straight line. --baseline-order 0 keeps them level."
        )
    options = with_order(options, noise.baseline_order)
    print_notes(notes, quiet=quiet)
    return options, noise, notes


def with_order(options: Given, baseline_order: int) -> Given:
    """Return the options with their baseline order settled."""
    return options.model_copy(update={"baseline_order": baseline_order})
