"""Opening and checking a cube, and measuring its noise, before any of its spectra is fitted."""

import math
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from threadpoolctl import threadpool_limits

from linenest.arrays import Reals
from linenest.cube.band import place_in_cube
from linenest.cube.job import load_kernels
from linenest.cube.noise.blanks import excluded_channels
from linenest.cube.noise.given import POWERS, with_noise
from linenest.cube.noise.level import correlation_factor
from linenest.cube.noise.look import first_look
from linenest.cube.noise.measure import measure_cube_noise
from linenest.cube.noise.model import CubeNoise, SpectralNoise
from linenest.cube.noise.sample import Sample
from linenest.cube.options import CubeFitOptions
from linenest.cube.profile.fit import require_enough_channels
from linenest.cube.spectrum.decompose import decompose
from linenest.cube.spectrum.records import lines_of
from linenest.errors import naming
from linenest.io.cube import Cube, open_cube
from linenest.io.mask import Mask, open_mask
from linenest.io.quality import with_quality
from linenest.notices import print_notes

Given = TypeVar("Given", bound=CubeFitOptions)

SUSPECT_CORRELATION_FACTOR = 5.0  # twice Hanning-smoothed noise has 3.7
_NOTABLE_FACTOR = 1.2  # between the given noise and the measured one


def open_inputs(
    source: Any, mask_source: Any, options: CubeFitOptions, scratch: Path | None
) -> tuple[Cube, Mask | None]:
    """Open the channels to fit of a cube, with its noise, and its mask.

    Unpacked copies go when these are closed or dropped.
    """
    options = options.model_copy(update={"line_table": None})  # it may be another cube's
    whole = open_cube(source, scratch=scratch, **options.for_reading())
    whole = with_quality(with_noise(whole, source, options, scratch), source, scratch)
    cube = place_in_cube(whole, options)
    with naming(cube.name):
        require_enough_channels(cube.shape[0], options.model_copy(update=cube.settled))
    if mask_source is None:
        return cube, None
    mask = open_mask(mask_source, whole, scratch=scratch)
    channels = mask.lookup[0][cube.first_channel :][: cube.shape[0]]
    cube = replace(cube, notes=(*cube.notes, *mask.notes))
    return cube, replace(mask, lookup=(channels, *mask.lookup[1:]))


def prepare_fits(cube: Cube, options: Given, *, quiet: bool) -> tuple[Given, CubeNoise, list[str]]:
    """Return the settled options, the noise and the notes."""
    options = options.model_copy(update=cube.settled)

    def fit_lines(sample: Sample, noise: SpectralNoise) -> Reals:
        quick = options.model_copy(update={"sampler": "native", "effort": 0.25, "seed": 0})
        load_kernels(quick.model_copy(update={"device": "cpu"}), quiet=quiet)
        look, keys = first_look(sample.flux, noise, sample.sigma), np.arange(len(sample.flux))
        records = decompose(look, keys, noise, quick, skip_empty=True)
        return lines_of(records, options.line_model, noise.velocity_kms)

    with threadpool_limits(1):  # threads would change the last digits, which all shards must share
        noise = measure_cube_noise(cube, options, fit_lines)
    notes = [*cube.notes, *_notes(cube, options, noise)]
    print_notes(notes, quiet=quiet)
    return settled(options, cube, noise), noise, notes


def _notes(cube: Cube, options: CubeFitOptions, cube_noise: CubeNoise) -> Iterator[str]:
    noise = cube_noise.spectral
    if noise.masked_rms:
        level = f"{noise.masked_rms:.3g} {cube.unit}".strip()
        how = "the one given" if cube.noise else f"{level}, as measured under the emission"
        yield (
            "The cube is zero or blank outside its emission, as if masked or clipped, so the "
            f"baseline is taken to be zero and the noise to be {how}. Wings are lost, a low clip "
            "adds flux, and errors are rough: give the cube as observed, with any mask as --mask."
        )
    elif cube_noise.zero_share:
        yield (
            f"About {100 * cube_noise.zero_share:.2g}% of the values are exact zeros that noise "
            "would not give. They are left out, like blanks."
        )
    if cube_noise.n_spikes:
        yield (
            "A spike at one velocity over most of the sky is taken for interference, and left out. "
            "The summary's line Channels says where."
        )
    unused = [name for name in cube.image.siblings if name in POWERS or name.startswith("WEIGHT")]
    if cube.noise is None and unused and options.preset.weighs_channels:
        yield (
            f"The extension {unused[0]} is not used, since it has no positive value or is not "
            "known to be a noise. The noise is measured instead; --noise gives an rms."
        )
    if cube.noise is not None:
        is_off = abs(math.log(noise.given_factor)) > math.log(_NOTABLE_FACTOR)
        scaled = f", times {noise.given_factor:.3g} to match the data" if is_off else ""
        yield f"The noise is taken from {Path(cube.noise.name).name}{scaled}."
    for low, high in options.exclude:
        if not excluded_channels(noise.velocity_kms, [(low, high)]).any():
            yield (
                f"--exclude {low:g} {high:g} holds no channel: the band runs from "
                f"{noise.velocity_kms.min():.1f} to {noise.velocity_kms.max():.1f} km/s."
            )
    if options.rho is None and (k := correlation_factor(noise.rho)) >= SUSPECT_CORRELATION_FACTOR:
        yield (
            f"The noise seems correlated over {k:.1f} channels. If the cube was not smoothed or "
            "oversampled that much, it has too few channels free of lines: give --rho."
        )


def settled(options: Given, cube: Cube, noise: CubeNoise) -> Given:
    """Return the options with all that the data decide: the lines' place, and the baseline."""
    order = noise.spectral.baseline.order
    return options.model_copy(update=cube.settled | {"baseline_order": order})
