"""From joint fits to records in the cube's units."""

import numpy as np
from numpy.lib import recfunctions

from linenest.arrays import Bools, Floats, Records
from linenest.cube.spatial.continuity import PixelFits, own_covariance
from linenest.cube.spatial.field import Field, take_rows
from linenest.cube.spectrum.readout import in_physical_units, raise_flag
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
    return np.dtype([*((name, lone[name]) for name in names), ("pooling", "f4")])


def joint_records(found: PixelFits, rows: Bools) -> Records:
    """Return the records of some of the fits, in `joint_dtype`."""
    field, fits, whole = found.field, take_rows(found.fits, rows), found.covariance[rows]
    lone = field.sky.lone[field.sky.locate(found.pixels[rows])[:2]]
    records: Records = recfunctions.require_fields(lone, joint_dtype(lone.dtype, field.line))
    present, theta = fits.present, fits.theta
    by_velocity = np.argsort(np.where(present, theta[..., CENTRE], np.inf), axis=1)
    values, slopes = _values_and_slopes(field, fits, whole)
    n_components, block_size = theta.shape[1:]
    covariance = whole.reshape(len(theta), *theta.shape[1:], *theta.shape[1:])
    for name, slope in slopes.items():
        variance = np.einsum("nka,nkakb,nkb->nk", slope, covariance, slope)
        for key, each in (name, values[name]), (f"{name}_err", np.sqrt(np.abs(variance))):
            records[key] = np.take_along_axis(np.where(present, each, np.nan), by_velocity, axis=1)
    slope = slopes["intensity"].reshape(len(theta), n_components * block_size)
    alone, following = own_covariance(fits)
    alone[...] = np.linalg.solve(np.eye(alone.shape[1]) - _ALMOST_ALL * following, alone)
    variance, own = (
        np.abs(np.einsum("ni,nij,nj->n", slope, each, slope)) for each in (whole, alone)
    )
    variance[~present.any(axis=1)] = np.nan
    records["total_intensity_err"], records["pooling"] = (
        np.sqrt(variance),
        np.maximum(own / variance, 1),
    )
    records["n_gauss"] = present.sum(axis=1)
    top = lines_of(records, field.line, field.sky.noise.velocity_kms).max(axis=1)
    records["snr"] = np.where(present.any(axis=1), top / lone["rms"], np.nan)
    # Where a spectrum alone showed no line, its brightest component stands for the single one.
    brightest = np.arange(len(lone)), np.nan_to_num(records["intensity"]).argmax(axis=1)
    has_single = (lone["n_gauss"] > 0) & present.any(axis=1)
    for name in field.line.fields:
        single = f"single_{name}"
        records[single] = np.where(has_single, lone[single], records[name][brightest])
    shift = fits.level - field.lone_level[fits.spectrum]
    flat = np.linalg.lstsq(field.axis.basis.T, np.ones(len(field.axis.x)), rcond=None)[0]
    records["baseline"] += np.outer(shift * field.sky.unit, flat[: lone["baseline"].shape[1]])

    reach, x = 2 * np.exp(theta[..., LN_SIGMA]), field.axis.x
    off_band = np.abs(theta[..., CENTRE]) + reach > x[-1] + 0.5
    records["flags"] &= np.uint16(0xFFFF ^ _OF_COMPONENTS)
    records["flags"][present.any(axis=1)] &= np.uint16(0xFFFF ^ Flag.SKIPPED_EMPTY)
    narrow, full = theta[..., LN_SIGMA] < 0, np.all(present, axis=1, keepdims=True)
    for flag, where in (
        (Flag.NARROW, narrow),
        (Flag.AT_EDGE, off_band),
        (Flag.AT_MAX_COMPONENTS, full),
    ):
        raise_flag(records, flag, np.any(present & where, axis=1))
    return records


def _values_and_slopes(
    field: Field, fits: Refits, covariance: Floats
) -> tuple[dict[str, Floats], dict[str, Floats]]:
    """Return the line's quantities, and their derivatives by each parameter of the block."""

    def physical(theta: Floats) -> dict[str, Floats]:
        return in_physical_units(field.line, theta, field.axis, np.full(len(theta), field.sky.unit))

    values, is_varied = physical(fits.theta), np.eye(fits.theta.shape[2])
    error = np.sqrt(np.einsum("nii->ni", np.abs(covariance))).reshape(fits.theta.shape)
    step = np.where(error > 0, _SMALL_STEP * error, 1.0)
    moved = [physical(fits.theta + step * which) for which in is_varied]
    slopes = {
        name: np.stack([each[name] - values[name] for each in moved], axis=-1) / step
        for name in field.line.quantities
    }
    return values, {name: slope * fits.present[..., None] for name, slope in slopes.items()}
