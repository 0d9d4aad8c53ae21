"""From stored components and a reference field to the classes, their maps and the totals."""

from collections.abc import Iterator
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from linenest.arrays import Bools, Reals
from linenest.cube.cubelets import BLOCK_PIXELS, Box, blocks
from linenest.cube.kinematics.reference import Reference
from linenest.cube.options import ClassifyOptions
from linenest.cube.result.catalogue import ComponentClass
from linenest.cube.result.patch import Grid, sum_members
from linenest.cube.result.totals import write_totals
from linenest.cube.spectrum.layout import create_map, write_maps
from linenest.cube.spectrum.records import Flag
from linenest.io.hdf5 import describe_codes
from linenest.rings.foreground import Lines

MAP_NAMES = tuple(
    name + suffix for name in ("intensity", "velocity", "dispersion") for suffix in ("", "_err")
)
PART_PIXELS = 4 * BLOCK_PIXELS
# Clumps within a beam change its smearing, and real lines are not quite Gaussian. These are the
# shares of the smearing and of the dispersion that are allowed for the two.
_SMEARING_SLACK, _WIDTH_SLACK = 0.6, 0.3
_DRIFT_SLACK = 0.1  # of the smearing
_CONCENTRIC = 0.15  # of the dispersion; centres that scatter less are those of one line
_WIDTH_SIGMAS = 2.0
_MOST_LAGGING = 0.4  # share of a bulk component that a lagging layer may account for


DERIVED_PATHS = {
    *(f"maps/{name.lower()}" for name in ComponentClass.__members__),
    *("maps/reference", "maps/beam_smearing", "components/class", "totals", "rings"),
    "galaxy",  # the profile is replaced too, but may lend its sums to the next
    *("components/structure", "structures"),
}
_KINEMATIC = ["bulk", "non_circular", "high_velocity"]


def write_classes(
    file: h5py.File, reference: Reference | None, options: ClassifyOptions, *, is_smeared: bool
) -> None:
    """Write the classes, their maps and the totals. With no reference, its classes stay blank.

    `is_smeared` says that rotation which has no model could explain any difference of widths.
    """
    shape = file["components/velocity"].shape
    codes = create_map(file, "components/class", shape, "u1")
    describe_codes(codes, ComponentClass)
    codes.attrs["by_model"] = options.preset.classes_by_model
    names = [*_KINEMATIC, "cold", "warm", *(n for n in ("cool", "hot") if getattr(options, n))]
    names += ["foreground"] if reference and reference.foregrounds else []
    paths = [f"{group}/{name}" for group in names for name in MAP_NAMES]
    paths += ["total/intensity", "reference", "beam_smearing"]
    maps = {path: create_map(file, f"maps/{path}", shape[1:]) for path in paths} | {"class": codes}
    for box in blocks(shape[1:], PART_PIXELS):
        derived = _derive(file, box, reference, options, is_smeared)
        write_maps(((maps[path], values) for path, values in derived), box)
    summed = [name for name in names if reference or name not in _KINEMATIC]
    write_totals(file, summed, options.distance, reference.vsys_kms if reference else None)


def _derive(
    file: h5py.File,
    box: Box,
    reference: Reference | None,
    options: ClassifyOptions,
    is_smeared: bool,
) -> Iterator[tuple[str, NDArray[Any]]]:
    """Yield one box's maps that are not blank."""
    where, part = box.slices, reference and reference.part(Grid(box))
    if part:
        yield "reference", part.velocity_kms
        yield "beam_smearing", part.smearing_kms
    if not (file["maps/n_gauss"][where] > 0).any():
        return
    components = {
        name: file[f"components/{name}"][(..., *where)].astype(float) for name in MAP_NAMES
    }
    intensity = components["intensity"]
    lines = Lines(intensity, components["velocity"], components["dispersion"])
    members = part.classes(lines, options) if part else {}
    in_front = components
    if part and part.foregrounds:
        # A blend's intensity is shared between the foreground and the galaxy's classes.
        blend = members["foreground"] & members["bulk"]
        share = part.foreground_share(lines, members["foreground"] & ~blend)
        in_front = components | {"intensity": share * intensity}
        components = components | {"intensity": intensity * (1 - blend * share)}
    if part and options.preset.classes_by_model:
        accounted = accounted_for(components, members, part, options)
        members["bulk"] = accounted
        members |= {name: members[name] & ~accounted for name in ("non_circular", "high_velocity")}
    # Foreground lines are narrow, and would pass for the galaxy's cold gas.
    galaxy_kms = np.where(members.get("foreground", False), np.nan, components["dispersion"])
    smearing_kms = np.nan_to_num(part.smearing_kms) if part else np.inf if is_smeared else 0.0
    members |= class_by_dispersion(components | {"dispersion": galaxy_kms}, smearing_kms, options)
    # Emission on the two sides of a dip is one line that was cut, not two kinds of gas.
    is_whole = file["maps/flags"][where] & int(Flag.BESIDE_ABSORPTION) == 0
    members = {
        name: member & (is_whole | (name == "foreground")) for name, member in members.items()
    }
    bits = [member * int(ComponentClass[name.upper()]) for name, member in members.items()]
    yield "class", np.sum(bits, axis=0)
    yield "total/intensity", sum_members(intensity, np.isfinite(intensity))
    total_err = file["maps/total/intensity_err"][where]
    for group, member in members.items():
        if member.any():
            own = in_front if group == "foreground" else components
            for name, values in combine(own, member, total_err).items():
                yield f"{group}/{name}", values


def accounted_for(
    components: dict[str, Reals],
    members: dict[str, Bools],
    reference: Reference,
    options: ClassifyOptions,
) -> Bools:
    """Return the bulk, with the other components that make up the same beam-smeared line.

    Those near the reference join, all together or else one by one, if the centres then scatter no
    more than the beam explains and their mean comes no farther from the reference.
    """
    intensity, error_kms = components["intensity"], components["velocity_err"]
    offset_kms = components["velocity"] - reference.velocity_kms
    limit_kms = options.bulk_within or np.hypot(reference.limit_kms(options), 2 * error_kms)
    is_near = members["non_circular"] & (np.abs(offset_kms) <= limit_kms)
    if reference.layered and not options.bulk_within:
        lines = components["velocity"], components["dispersion"]
        is_near &= reference.layered.lagging_share(reference.grid.box, *lines) < _MOST_LAGGING
    smearing_kms = np.nan_to_num(reference.smearing_kms)
    slack_kms = np.hypot(_SMEARING_SLACK * smearing_kms, _WIDTH_SLACK * reference.dispersion_kms)

    def mean(values: Reals, member: Bools) -> Reals:
        return sum_members(intensity * values, member) / sum_members(intensity, member)

    bulk = members["bulk"]
    rank = np.where(is_near, np.abs(offset_kms), np.inf).argsort(axis=0).argsort(axis=0)
    for joining in (is_near, *(is_near & (rank == place) for place in range(len(bulk)))):
        trial = bulk | joining
        centre_kms = mean(offset_kms, trial)
        scatter = mean((offset_kms - centre_kms) ** 2 - error_kms**2, trial)
        drift_kms = np.abs(centre_kms) - np.abs(mean(offset_kms, bulk))
        spread_kms = np.sqrt(mean((offset_kms - centre_kms) ** 2, trial))
        is_pulled = drift_kms > _DRIFT_SLACK * smearing_kms
        is_pulled &= spread_kms > _CONCENTRIC * reference.dispersion_kms
        is_apart = (scatter > (smearing_kms**2 + slack_kms**2)) | is_pulled
        bulk = np.where(is_apart, bulk, trial)
    return bulk


def class_by_dispersion(
    components: dict[str, Reals], smearing_kms: Reals | float, options: ClassifyOptions
) -> dict[str, Bools]:
    """Return the members of each class, for arrays of shape (M, ...) that are NaN where absent."""
    dispersion_kms, velocity_kms = components["dispersion"], components["velocity"]
    if options.cold_below is not None:
        cold, warm = dispersion_kms < options.cold_below, dispersion_kms >= options.cold_below
    else:
        n_present = np.isfinite(dispersion_kms).sum(axis=0)
        rank = dispersion_kms.argsort(axis=0, kind="stable").argsort(axis=0)  # NaN comes last
        cold, warm = ((n_present >= 2) & (rank == place) for place in (0, n_present - 1))
        if options.preset.classes_by_model:
            differ = _widths_differ(components, cold, warm, smearing_kms)
            cold, warm = cold & differ, warm & differ
    members = {"cold": cold, "warm": warm}
    for name in ("cool", "warm", "hot"):
        if limits := getattr(options, name):
            narrowest, widest, lowest, highest = (*limits, -np.inf, np.inf)[:4]
            members[name] = (dispersion_kms >= narrowest) & (dispersion_kms < widest)
            members[name] &= (velocity_kms >= lowest) & (velocity_kms < highest)
    return members


def _widths_differ(
    components: dict[str, Reals], narrow: Bools, wide: Bools, smearing_kms: Reals | float
) -> Bools:
    """Say where two components differ in width by more than their errors and the beam explain.

    The beam adds a known variance to the whole line. At most it gives all of that to the wider
    component, which then gains it divided by its share of the flux.
    """
    intensity, width_kms, error_kms = (
        components[name] for name in ("intensity", "dispersion", "dispersion_err")
    )
    least_kms = sum_members(width_kms, wide)
    least_kms -= _WIDTH_SIGMAS * np.sqrt(sum_members(error_kms**2, narrow | wide))
    share = sum_members(intensity, wide) / sum_members(intensity, np.isfinite(width_kms))
    return least_kms > np.sqrt(sum_members(width_kms, narrow) ** 2 + smearing_kms**2 / share)


def combine(components: dict[str, Reals], member: Bools, total_err: Reals) -> dict[str, Reals]:
    """Return a class's maps: its members' summed intensity and intensity-weighted means.

    Errors are propagated as if independent, except that a class which holds all of a pixel's
    components takes `total_err`, the error of their sum with their covariance.
    """
    intensity, intensity_err = components["intensity"], components["intensity_err"]
    total = sum_members(intensity, member)
    holds_all = (member.sum(axis=0) > 1) & (member == np.isfinite(intensity)).all(axis=0)
    maps = {
        "intensity": total,
        "intensity_err": np.where(
            holds_all, total_err, np.sqrt(sum_members(intensity_err**2, member))
        ),
    }
    weight = intensity / total
    for name in ("velocity", "dispersion"):
        values = components[name]
        maps[name] = sum_members(weight * values, member)
        from_values = weight * components[f"{name}_err"]
        from_weights = (values - maps[name]) * intensity_err / total
        maps[f"{name}_err"] = np.sqrt(sum_members(from_values**2 + from_weights**2, member))
    return maps
