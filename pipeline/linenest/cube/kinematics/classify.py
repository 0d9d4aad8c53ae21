"""All that follows the decomposition: the ring step, the classes and their tables. No refit."""

import math
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np

from linenest.cube.disc.exclusion import EXCLUDED, why_rings_exclude
from linenest.cube.disc.quality import UNRESOLVED
from linenest.cube.disc.results import DiscFit, disc_of_rings, write_disc
from linenest.cube.galaxy.aperture import Aperture
from linenest.cube.galaxy.write import in_physical_units, write_galaxy
from linenest.cube.kinematics.classes import write_classes
from linenest.cube.kinematics.disc_step import noting, with_thick_disc
from linenest.cube.kinematics.iteration import Kinematics, follow_given, iterate, why_no_rings
from linenest.cube.kinematics.radial import blank_profiles, radial_profiles
from linenest.cube.kinematics.reference import GivenField, read_given_field
from linenest.cube.kinematics.ring_step import field_on
from linenest.cube.kinematics.source import Source, find_source
from linenest.cube.options import ClassifyOptions, ClassOptions
from linenest.cube.result.flux_scale import flux_scale
from linenest.cube.result.header import CubeHeader
from linenest.cube.result.structures import write_structures
from linenest.cube.spectrum.layout import redshift_of
from linenest.errors import InputError
from linenest.io.cube import Cube, CubeFacts
from linenest.io.hdf5 import printable, write_array
from linenest.notices import print_notes
from linenest.options.fitting import FitOptions
from linenest.rings.field import Frame
from linenest.rings.fit import load_kernels
from linenest.rings.initial_fit import fit_plane
from linenest.rings.options import UNITS, Prior


def check_options(options: ClassOptions, cube: CubeFacts, shape: tuple[int, ...]) -> None:
    """Refuse, before any work, what cannot apply to this cube."""
    flux_scale(cube, options.distance)
    ends = {"x0": (0, shape[1] - 1), "y0": (0, shape[0] - 1)}
    ends["vsys"] = cube.velocity_kms.min(), cube.velocity_kms.max()
    for name, value in options.stated().items():
        low, high = ends.get(name, (value, value))
        if abs(value - (low + high) / 2) > high - low:
            raise InputError(
                f"{name} = {value:g} is far outside the cube, which runs from {low:g} to {high:g} "
                f"{UNITS[name]}. Correct --fix or --prior."
            )


def given_field(
    options: ClassOptions, header: CubeHeader, shape: tuple[int, ...], *, quiet: bool
) -> GivenField | None:
    """Return the user's reference field, if the options name one."""
    if options.reference in ("auto", "none"):
        return None
    given = read_given_field(options.reference, header, shape)
    print_notes(given.notes, quiet=quiet)
    return given


def find_kinematics(
    file: h5py.File,
    options: ClassifyOptions,
    given: GivenField | None,
    find_cube: Callable[[], Cube | None],
    *,
    quiet: bool,
) -> Kinematics:
    """Do the ring step on the components in an open result. It writes nothing.

    `find_cube` is called only if a thick disc is to be fitted.
    """
    header, shape = CubeHeader.read(file), file["maps/n_gauss"].shape
    if options.reference == "none":
        return Kinematics.none(shape, "None was asked for (--reference none).")
    source = find_source(file, header, options.stated())
    if source is None:
        return Kinematics.none(shape, "No line was found.")

    options = _towards_receding_side(options, source, header) if options.pa_either_side else options
    return replace(_fit_source(file, source, options, given, find_cube, quiet=quiet), source=source)


def _towards_receding_side(
    options: ClassifyOptions, source: Source, header: CubeHeader
) -> ClassifyOptions:
    """Return the options with any position angle turned to the end of its axis that recedes."""
    patch, footprint = source.patch, source.footprint
    velocity_kms = patch.mean(patch.velocity, source.member)
    y, x = np.nonzero(footprint)
    sky = Frame.of(field_on(header, patch.grid, velocity_kms), footprint).to_sky(x, y)
    receding = math.atan2(*fit_plane(sky, velocity_kms[footprint].astype(float))[0])
    if (
        "pa" not in (priors := options.priors())
        or math.cos(math.radians(priors["pa"].middle) - receding) >= 0
    ):
        return options
    low, high, mean, sigma = priors["pa"]
    return options.with_priors({"pa": Prior(low + 180, high + 180, mean + 180, sigma)})


def _fit_source(
    file: h5py.File,
    source: Source,
    options: ClassifyOptions,
    given: GivenField | None,
    find_cube: Callable[[], Cube | None],
    *,
    quiet: bool,
) -> Kinematics:
    header, shape = CubeHeader.read(file), file["maps/n_gauss"].shape
    if given is not None:
        load_kernels(options, quiet=quiet)
        return follow_given(file, header, source, given, options)

    def by_rings(options: ClassifyOptions) -> Kinematics:
        if reason := why_no_rings(source, header, options):
            return Kinematics.none(shape, reason)
        load_kernels(options, quiet=quiet)
        return iterate(file, header, source, options)

    found = by_rings(options)
    if options.may_fit_disc:
        found = with_thick_disc(found, file, source, find_cube, options, quiet=quiet)
    # A thick disc has tested the user's priors already.
    if options.priors() and found.rings.trustworthy and not isinstance(found.rings, DiscFit):
        unbound = options.model_copy(update={"fix": (), "prior": (), "sampler": "native"})
        clash = why_rings_exclude(by_rings(unbound).rings, options.priors())
        return Kinematics.none(shape, clash.text) if clash.is_refused else noting(found, clash.text)
    return found


def write_derived(
    file: h5py.File,
    kinematics: Kinematics,
    options: ClassifyOptions,
    given: GivenField | None,
    find_cube: Callable[[], Cube | None],
    *,
    failed: bool = False,
) -> None:
    """Write the classes, their maps, the totals, `/rings`, `/profile` and `/galaxy`."""
    rings, reference = kinematics.rings, kinematics.reference
    unmodelled = "Edge-on", EXCLUDED, *[UNRESOLVED] * isinstance(rings, DiscFit)
    write_classes(file, reference, options, is_smeared=rings.reason.startswith(unmodelled))
    write_structures(file)
    profiles = blank_profiles(file.attrs["data_unit"], len(rings.table))
    if rings.trustworthy and reference and kinematics.grid:
        profiles = radial_profiles(file, rings, kinematics.grid, reference, options)
    group = file.create_group("rings")
    # A thick disc has its own brightness and dispersion, which are free of the beam.
    table = rings.table.copy()
    for name, column in profiles.columns.items():
        if name in rings.table.colnames:
            column[:] = table.columns.pop(name)
        table[name] = column
    rings = replace(rings, table=table)
    header = CubeHeader.read(file)
    converged = rings.converged and kinematics.settled
    physical = in_physical_units(rings, header, options.distance, redshift_of(file))
    physical = replace(physical, converged=converged)
    physical.write(group)
    if not isinstance(rings, DiscFit) and rings.trustworthy and reference:
        write_disc(group, disc_of_rings(rings, reference.dispersion_kms))
    write_array(group, "residuals", np.array(kinematics.changes_kms, float), "km/s")
    group.attrs.update(
        settled=kinematics.settled,
        failed=failed,
        sampling=options.model_dump_json(include=set(FitOptions.model_fields)),
    )
    attributes = file["maps/reference"].attrs
    attributes["origin"] = "none" if reference is None else "given" if given else "rings"
    foregrounds = kinematics.source.foregrounds if kinematics.source else []
    ranges_kms = [(each.low_kms, each.high_kms) for each in foregrounds]
    attributes["foreground_ranges_kms"] = np.reshape(ranges_kms, (-1, 2))
    if reference is not None:
        attributes["dispersion_kms"] = reference.dispersion_kms
        attributes["foreground_kms"] = [each.velocity_kms for each in reference.foregrounds]
    if given is not None:
        attributes.update(name=printable(Path(given.name).name), checksum=given.checksum)
    if source := kinematics.source:
        # A foreground is measured on the sky around the galaxy, and may hide a side of it.
        room = 0.6 if foregrounds else 0.15
        aperture = Aperture.around(file, header, source.patch, source.member, room=room)
        write_galaxy(file, physical, aperture, find_cube())
    else:
        write_galaxy(file, physical, None, None)
