"""The thick disc as a cube uses it: when it is fitted, and the reference field that it gives."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import h5py
import numpy as np

from linenest.cube.cubelets import Box
from linenest.cube.disc.cutout import Observation
from linenest.cube.disc.exclusion import EXCLUDED
from linenest.cube.disc.fit import fit_disc, load_kernels
from linenest.cube.disc.model import ThickDisc
from linenest.cube.disc.quality import UNRESOLVED
from linenest.cube.disc.results import DiscFit
from linenest.cube.disc.start import Gas
from linenest.cube.kinematics.iteration import MAX_PIXELS, REACH, Kinematics
from linenest.cube.kinematics.reference import Reference
from linenest.cube.kinematics.ring_step import field_on
from linenest.cube.kinematics.source import Source
from linenest.cube.options import ClassifyOptions
from linenest.cube.result.header import CubeHeader
from linenest.cube.result.patch import Grid
from linenest.cube.result.voxels import read_voxels
from linenest.io.cube import Cube
from linenest.rings.field import Frame

# Past these the beam, or the depth of the line of sight, biases a ring fit.
SMALL_BEAMS, INCLINED_DEG = 14.0, 72.0
_JUDGED_BEAMS = 7.0  # a source this long shows in its velocities whether it is a disc
# With wings this broad, most gas does not follow the rotation. Rings then do better, since they are
# fitted to one component of each spectrum.
_CROWDED_WIDENING = 2.4
_NOT_A_DISC = "No rotating disc", "No clear rotation"


def with_thick_disc(
    flat: Kinematics,
    file: h5py.File,
    source: Source,
    find_cube: Callable[[], Cube | None],
    options: ClassifyOptions,
    *,
    quiet: bool,
) -> Kinematics:
    """Return the better of what the ring fit found and what a thick disc does."""
    header, rings, is_asked = CubeHeader.read(file), flat.rings, options.disc == "3d"
    length = _length_beams(source, header)
    is_better = (
        is_asked or not rings.trustworthy or length < SMALL_BEAMS or rings.inc > INCLINED_DEG
    )
    is_cloud = rings.reason.startswith(_NOT_A_DISC) and length > _JUDGED_BEAMS and not is_asked
    if is_cloud or not is_better:
        return flat
    if (cube := find_cube()) is None:
        note = (
            "The cube was not found, so no thick disc was fitted, though this galaxy needs one. "
            "Say where the cube is with --cube."
        )
        return noting(flat, note)

    load_kernels(options, quiet=quiet)
    fit = _fit(file, header, source, cube, options)
    is_crowded = fit.disc is not None and fit.disc.widening > _CROWDED_WIDENING
    # Bright gas at another velocity can draw the disc away from the line that the rings follow.
    is_crowded |= fit.scatter_kms > 2 * math.hypot(rings.scatter_kms, header.channel_kms)
    if is_crowded and rings.trustworthy and length > _JUDGED_BEAMS and not is_asked:
        return flat
    if fit.disc is not None:
        reference = _reference_of(fit.disc, header, source, cube.shape[1:])
        grid = Grid.over(reference.grid.box, MAX_PIXELS)
        return noting(
            Kinematics(fit, reference, flat.changes_kms, True, grid), _beam_note(header, fit.disc)
        )
    if is_asked or not rings.trustworthy or fit.reason.startswith((EXCLUDED, UNRESOLVED)):
        return Kinematics(fit, changes_kms=flat.changes_kms)
    return noting(flat, f"A thick disc was tried, and is not used. {fit.reason}")


def _fit(
    file: h5py.File, header: CubeHeader, source: Source, cube: Cube, options: ClassifyOptions
) -> DiscFit:
    patch, member, (_, ny, nx) = source.patch, source.member, cube.shape
    _, row, column = np.nonzero(member)
    y, x = patch.grid.pixels[:, row, column].astype(float)
    velocity_kms, dispersion_kms, intensity = (
        each[member].astype(float) for each in (patch.velocity, patch.dispersion, patch.intensity)
    )
    gas = Gas(x, y, velocity_kms, dispersion_kms, intensity * patch.grid.step**2)
    image = Grid(Box(0, ny, 0, nx))
    footprint = patch.grid.onto(image, source.footprint, False)
    frame = Frame.of(field_on(header, image, np.zeros((1, 1))), footprint)
    read = partial(read_voxels, file, cube)
    # An interferometer's noise is correlated over a beam, and white noise smoothed by one over two.
    areas = (0.5, 1.0) if header.pixels_per_beam is None and frame.has_beam else (1.0,)
    seen = Observation(header.velocity_kms, header.channel_kms, (ny, nx), read, areas)
    return fit_disc(gas, footprint, frame, seen, options)


def _length_beams(source: Source, header: CubeHeader) -> float:
    """Return the length of the evenly filled ellipse that has the source's second moments."""
    pixels = source.patch.grid.pixels[:, source.footprint]
    variance = np.linalg.eigvalsh(np.cov(pixels, ddof=0))[1]
    beam_pixels = header.pixels_per_beam or header.pixels_per_independent_beam
    return 4 * math.sqrt(variance / max(beam_pixels * 4 * math.log(2) / math.pi, 1))


def _reference_of(
    disc: ThickDisc, header: CubeHeader, source: Source, shape: tuple[int, ...]
) -> Reference:
    """Return the disc as the beam sees it, and a little past its gas as a thin one."""
    reach_arcsec = REACH * disc.radius_holding(0.97) + disc.frame.beam_arcsec
    grid = Grid(disc.box(shape, max(reach_arcsec, disc.reach_arcsec), 2))
    intensity, velocity_kms, smearing_kms = disc.moments(grid.box)
    is_empty = np.isnan(velocity_kms)
    y, x = grid.pixels[:, is_empty].astype(float)
    thin_kms, radius_arcsec, _ = disc.view(disc.values, x, y, smeared=False)
    velocity_kms[is_empty] = np.where(radius_arcsec <= reach_arcsec, thin_kms, np.nan)
    smearing_kms[is_empty] = 0 * velocity_kms[is_empty]
    typical_kms = float(np.median(source.patch.dispersion[source.member]))
    return Reference(
        grid,
        velocity_kms,
        smearing_kms,
        intensity > 0.02 * intensity.max(),
        max(min(disc.dispersion_kms * disc.widening, typical_kms), header.channel_kms),
        disc.vsys_kms,
        source.foregrounds,
        layered=disc if disc.lags else None,
    )


def _beam_note(header: CubeHeader, disc: ThickDisc) -> str:
    if header.pixels_per_beam is not None:
        return ""
    taken = (
        f"from the noise's correlation, as {disc.frame.beam_pixels:.1f} pixels wide"
        if disc.frame.pixels_per_beam > 1
        else "as one pixel, since the noise of neighbouring pixels is hardly correlated"
    )
    return f"The beam is unknown, so it is taken {taken}. Give it to `linenest cube` with --beam."


def noting(kinematics: Kinematics, note: str) -> Kinematics:
    rings = kinematics.rings
    return replace(kinematics, rings=replace(rings, notes=(*rings.notes, *filter(None, [note]))))
