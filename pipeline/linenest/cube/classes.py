"""From stored components to their classes, the class maps and the totals. Nothing is refitted."""

from enum import IntFlag

import h5py
import numpy as np
from numpy.typing import NDArray

from linenest.cube.baseline import Floats
from linenest.cube.cubelets import BLOCK_PIXELS, blocks
from linenest.cube.layout import create_map, write_part
from linenest.cube.noise import Bools
from linenest.cube.options import ClassOptions
from linenest.cube.totals import write_totals
from linenest.io.hdf5 import describe_codes

MAP_NAMES = tuple(
    name + suffix for name in ("intensity", "velocity", "dispersion") for suffix in ("", "_err")
)
PART_PIXELS = 4 * BLOCK_PIXELS


class ComponentClass(IntFlag):
    """Bits of `/components/class`. Each has its maps, under its name in lower case."""

    COLD = 1
    WARM = 2


def classify(file: h5py.File, options: ClassOptions) -> None:
    """Write or replace the classes, their maps and the totals in an open cube result."""
    shape = file["components/velocity"].shape
    classes = create_map(file, "components/class", shape, "u1")
    describe_codes(classes, ComponentClass)
    groups = {kind: str(kind.name).lower() for kind in ComponentClass}
    maps = {
        (kind, name): create_map(file, f"maps/{group}/{name}", shape[1:])
        for kind, group in groups.items()
        for name in MAP_NAMES
    }
    total = create_map(file, "maps/total/intensity", shape[1:])
    for box in blocks(shape[1:], PART_PIXELS):
        where = box.slices
        if not (file["maps/n_gauss"][where] > 0).any():
            continue
        components = {
            name: file[f"components/{name}"][(..., *where)].astype(float) for name in MAP_NAMES
        }
        classes[(..., *where)] = codes = class_by_dispersion(
            components["dispersion"], options.cold_below
        )
        total_err = file["maps/total/intensity_err"][where]
        present = np.isfinite(components["intensity"])
        write_part(total, where, _sum(components["intensity"], present))
        for kind in ComponentClass:
            for name, values in combine(components, codes & int(kind) > 0, total_err).items():
                write_part(maps[kind, name], where, values)
    write_totals(file, list(groups.values()), options.distance)


def class_by_dispersion(dispersion_kms: Floats, cold_below_kms: float | None) -> NDArray[np.uint8]:
    """Return the cold and warm bits for dispersions of shape (M, ...), NaN where absent."""
    present = np.isfinite(dispersion_kms)
    if cold_below_kms is not None:
        cold, warm = dispersion_kms < cold_below_kms, dispersion_kms >= cold_below_kms
    else:
        n_present = present.sum(axis=0)
        rank = dispersion_kms.argsort(axis=0, kind="stable").argsort(axis=0)  # NaN comes last
        cold, warm = ((n_present >= 2) & (rank == place) for place in (0, n_present - 1))
    codes: NDArray[np.uint8] = cold * int(ComponentClass.COLD) + warm * int(ComponentClass.WARM)
    return codes.astype(np.uint8)


def combine(components: dict[str, Floats], member: Bools, total_err: Floats) -> dict[str, Floats]:
    """Return a class's maps: its members' summed intensity and intensity-weighted means.

    Errors are propagated as if independent, except that a class which holds all of a pixel's
    components takes `total_err`, the error of their sum with their covariance.
    """
    intensity, intensity_err = components["intensity"], components["intensity_err"]
    total = _sum(intensity, member)
    holds_all = (member.sum(axis=0) > 1) & (member == np.isfinite(intensity)).all(axis=0)
    maps = {
        "intensity": total,
        "intensity_err": np.where(holds_all, total_err, np.sqrt(_sum(intensity_err**2, member))),
    }
    weight = intensity / total
    for name in ("velocity", "dispersion"):
        values = components[name]
        maps[name] = _sum(weight * values, member)
        from_values = weight * components[f"{name}_err"]
        from_weights = (values - maps[name]) * intensity_err / total
        maps[f"{name}_err"] = np.sqrt(_sum(from_values**2 + from_weights**2, member))
    return maps


def _sum(values: Floats, member: Bools) -> Floats:
    return np.where(member.any(axis=0), values.sum(axis=0, where=member), np.nan)
