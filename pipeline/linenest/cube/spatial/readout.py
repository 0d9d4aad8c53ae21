"""From joint fits to records in the cube's units."""

import numpy as np
from numpy.lib import recfunctions

from linenest.arrays import Bools, Floats, Records
from linenest.cube.spatial.continuity import PixelFits, own_covariance
from linenest.cube.spatial.field import Field, take_rows
from linenest.cube.spectrum.readout import blank_unmeasured, in_physical_units, raise_flag
from linenest.cube.spectrum.records import Flag, lines_of
from linenest.lines.model import LineModel
from linenest_kernels.models.spatial.refit import Refits
from linenest_kernels.models.spectrum.shapes.protocol import CENTRE, LN_SIGMA

_OF_COMPONENTS = Flag.NARROW | Flag.AT_EDGE | Flag.AT_MAX_COMPONENTS | Flag.POORLY_SAMPLED
_ALMOST_ALL = 0.99  # of a prior is taken back; the rest keeps a blend from being singular
_SMALL_STEP = 1e-3  # of a parameter's error, for numerical derivatives


def joint_dtype(lone: np.dtype[np.void], line: LineModel) -> np.dtype[np.void]:
    """Return the fields of a record that a joint fit changes, and its `pooling`."""
    names = ["n_gauss", "flags", "snr", "baseline", "total_intensity_err", *line.fields]
    names += [f"single_{name}" for name in line.fields]
    names += [f"total_{name}{suffix}" for name in line.totals for suffix in ("", "_err")]
    return np.dtype([*((name, lone[name]) for name in names), ("pooling", "f4")])


def joint_records(found: PixelFits, rows: Bools) -> Records:
    """Return the records of some of the fits, in `joint_dtype`."""
    field, fits, covariance = found.field, take_rows(found.fits, rows), found.covariance[rows]
    line, lone = field.line, field.sky.lone[field.sky.locate(found.pixels[rows])[:2]]
    records: Records = recfunctions.require_fields(lone, joint_dtype(lone.dtype, line))
    values, slopes = _values_and_slopes(field, fits, covariance)
    by_velocity = np.argsort(values["velocity"], axis=1)  # blanks go last
    for name, slope in slopes.items():
        error = np.sqrt(_variance(slope, covariance)) + 0 * values[name]
        for key, each in (name, values[name]), (f"{name}_err", error):
            if name in line.quantities:
                records[key] = np.take_along_axis(each, by_velocity, axis=1)
            elif key != "total_intensity":
                records[key] = each[:, 0]
    blank_unmeasured(line, records)
    alone, following = own_covariance(fits)
    alone[...] = np.linalg.solve(np.eye(alone.shape[1]) - _ALMOST_ALL * following, alone)
    variance = _variance(slopes["total_intensity"], alone)[:, 0]
    records["pooling"] = np.maximum(variance / records["total_intensity_err"].astype(float) ** 2, 1)

    records["n_gauss"] = fits.present.sum(axis=1)
    has_line = records["n_gauss"] > 0
    top = lines_of(records, line, field.sky.noise.velocity_kms).max(axis=1)
    records["snr"] = np.where(has_line, top / lone["rms"], np.nan)
    # Where a spectrum alone showed no line, its brightest component stands for the single one.
    brightest = np.arange(len(lone)), np.nan_to_num(records["intensity"]).argmax(axis=1)
    has_single = has_line & (lone["n_gauss"] > 0)
    for name in line.fields:
        single = f"single_{name}"
        records[single] = np.where(has_single, lone[single], records[name][brightest])
    flat = np.linalg.lstsq(field.axis.basis.T, np.ones(len(field.axis.x)), rcond=None)[0]
    shift = (fits.level - field.lone_level[fits.spectrum]) * field.sky.unit
    if not field.sky.noise.baseline.width[0]:  # the level is fixed, but for a continuum source
        shift *= lone["flags"] & int(Flag.OWN_BASELINE) != 0
    records["baseline"] += np.outer(shift, flat[: lone["baseline"].shape[1]])
    _flag(records, field, fits)
    return records


def _flag(records: Records, field: Field, fits: Refits) -> None:
    records["flags"] &= np.uint16(0xFFFF ^ _OF_COMPONENTS)
    records["flags"][records["n_gauss"] > 0] &= np.uint16(0xFFFF ^ Flag.SKIPPED_EMPTY)
    centre, ln_sigma = fits.theta[..., CENTRE], fits.theta[..., LN_SIGMA]
    room = np.minimum(centre - field.voxels.lower[CENTRE], field.voxels.upper[CENTRE] - centre)
    for flag, where in (
        (Flag.NARROW, (ln_sigma < 0) & (field.line.blur_kms == 0)),
        (Flag.AT_EDGE, room < 2 * np.exp(ln_sigma)),
        (Flag.AT_MAX_COMPONENTS, np.all(fits.present, axis=1, keepdims=True)),
    ):
        raise_flag(records, flag, np.any(fits.present & where, axis=1))


def _variance(slope: Floats, covariance: Floats) -> Floats:
    return np.asarray(np.abs((slope @ covariance * slope).sum(axis=2)))


def _values_and_slopes(
    field: Field, fits: Refits, covariance: Floats
) -> tuple[dict[str, Floats], dict[str, Floats]]:
    """Return the line's quantities (fits, components) and their totals (fits, 1).

    Their derivatives come with them, along one more axis for all the parameters.
    """
    line, unit = field.line, np.full(len(covariance), field.sky.unit)
    theta = np.where(fits.present[..., None], fits.theta, np.nan)

    def physical(shift: Floats) -> dict[str, Floats]:
        values = in_physical_units(line, theta + shift.reshape(theta.shape), field.axis, unit)
        totals = {"intensity": np.nansum(values["intensity"], axis=1)} | line.total(values)
        blank = np.where(fits.present.any(axis=1), 0, np.nan)
        return values | {f"total_{name}": (each + blank)[:, None] for name, each in totals.items()}

    error = np.sqrt(np.abs(np.einsum("nii->ni", covariance)))
    step = np.where(error > 0, _SMALL_STEP * error, 1.0)
    values, moved = physical(0 * step), [physical(step * each) for each in np.eye(step.shape[1])]
    slopes = {
        name: np.nan_to_num(np.stack([each[name] - values[name] for each in moved], axis=-1))
        / step[:, None]
        for name in values
    }
    return values, slopes
