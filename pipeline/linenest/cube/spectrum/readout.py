"""From the kernels' results to records in the cube's units, with their flags."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from linenest.arrays import Floats
from linenest.cube.options import ProfileOptions
from linenest.cube.spectrum.model import Axis, Scaled, baseline_terms
from linenest.cube.spectrum.records import Flag
from linenest.lines.model import LineModel, unit_powers
from linenest_kernels.models.spectrum.model import Spectra
from linenest_kernels.models.spectrum.shapes.protocol import CENTRE, LN_SIGMA, PEAK
from linenest_kernels.models.spectrum.summary import Summaries
from linenest_kernels.sampler.workspace import Fits

_MIN_ESS = 25.0  # below it an error is itself uncertain by over 20%


def fill_records(
    records: NDArray[np.void],
    batch: Spectra,
    fits: Fits,
    summaries: Summaries,
    axis: Axis,
    scaled: Scaled,
    options: ProfileOptions,
) -> None:
    """Write a batch's results into blank records."""
    rows, chosen, failed = np.arange(len(records)), summaries.chosen, fits.failure != 0
    n_models = fits.ln_likelihood.shape[1]
    best = fits.best[rows, chosen]
    records["failure"], records["objection"] = fits.failure, summaries.objection
    records["n_gauss"] = np.where(failed, -1, chosen)
    span = np.where(failed, np.nan, scaled.span)  # which blanks all that a failed fit would give
    records["rms"] = summaries.rms * span
    terms = np.pad(baseline_terms(best, scaled), [(0, 0), (0, 2)])
    terms[failed] = np.nan
    n_powers = records["baseline"].shape[1]
    records["baseline"], records["ripple"] = terms[:, :n_powers], terms[:, n_powers : n_powers + 2]

    # The likelihood is a density, so it changes with the unit of flux and with the weights.
    ln_weights = np.log(np.where(scaled.weight > 0, scaled.weight, 1.0)).sum(axis=1)
    shift = ((batch.n_channels * np.log(span) - ln_weights) / batch.noise.temper)[:, None]
    records["bic"][:, :n_models] = summaries.bic + 2.0 * shift
    records["ln_likelihood"][:, :n_models] = fits.ln_likelihood - shift
    records["ln_evidence"][:, :n_models] = fits.ln_evidence - shift
    records["ln_evidence_err"][:, :n_models] = fits.ln_evidence_err
    records["method"][:, :n_models] = fits.method
    raise_flag(records, Flag.FAILED, failed)
    has_line = (chosen > 0) & ~failed
    if not has_line.any():
        return

    line, blocks = options.line_model, blocks_of(best, batch)
    is_kept = (np.arange(n_models - 1) < chosen[:, None]) & has_line[:, None]
    is_narrow = (blocks[..., LN_SIGMA] < 0.0) & (line.blur_kms == 0)
    if options.min_peak_snr is not None:
        is_kept &= blocks[..., PEAK] >= options.min_peak_snr * summaries.rms[:, None]
        is_kept &= ~is_narrow
        records["n_gauss"][has_line] = is_kept.sum(axis=1)[has_line]
    by_velocity = np.argsort(np.where(is_kept, blocks[..., CENTRE], np.inf), axis=1)
    for name, values in _measured(line, blocks, summaries.errors[:, :-1], axis, span).items():
        records[name] = np.take_along_axis(np.where(is_kept, values, np.nan), by_velocity, axis=1)

    has_line = is_kept.any(axis=1)
    single = blocks_of(fits.best[:, 1], batch)[:, :1]
    for name, values in _measured(line, single, summaries.single_errors[:, :1], axis, span).items():
        records[f"single_{name}"] = np.where(has_line, values[:, 0], np.nan)
    total_errors = _errors(line, summaries.errors[:, -1:], axis, span)
    for name in ("intensity", *line.totals):
        records[f"total_{name}_err"] = np.where(has_line, total_errors[f"{name}_err"][:, 0], np.nan)
    for name, values in line.total({name: records[name] for name in line.parameters}).items():
        records[f"total_{name}"] = values
    records["snr"][has_line] = summaries.top[has_line] / summaries.rms[has_line]

    raise_flag(records, Flag.NARROW, np.any(is_kept & is_narrow, axis=1))
    raise_flag(records, Flag.AT_EDGE, np.any(is_kept & _is_at_edge(blocks, batch), axis=1))
    raise_flag(records, Flag.AT_MAX_COMPONENTS, has_line & (chosen == n_models - 1))
    raise_flag(records, Flag.POORLY_SAMPLED, has_line & (fits.ess[rows, chosen] < _MIN_ESS))


def blocks_of(points: Floats, batch: Spectra) -> Floats:
    """Return the components' parameters in rows of points, shape (points, components, block)."""
    return points[:, batch.n_shared :].reshape(len(points), -1, batch.block_size)


def in_physical_units(
    line: LineModel, blocks: Floats, axis: Axis, span: Floats
) -> dict[str, Floats]:
    """Return each of the line's quantities, shape (spectra, components)."""
    values = dict(zip(line.parameters, np.moveaxis(blocks, -1, 0), strict=True))
    values["peak"] = values["peak"] * span[:, None]
    values["velocity"] = values["velocity"] * axis.channel_kms + axis.middle_kms
    values["dispersion"] = np.exp(values["dispersion"]) * axis.channel_kms
    return values | line.derive(values)


def _measured(
    line: LineModel, blocks: Floats, errors: Floats, axis: Axis, span: Floats
) -> dict[str, Floats]:
    values = in_physical_units(line, blocks, axis, span) | _errors(line, errors, axis, span)
    blank_unmeasured(line, values)
    return values


def blank_unmeasured(line: LineModel, values: Any) -> None:
    """Blank, in place, the values and errors that only the prior decides."""
    for name, is_unmeasured in line.unmeasured(values).items():
        for field in (name, f"{name}_err"):
            values[field] = np.where(is_unmeasured, np.nan, values[field])


def _errors(line: LineModel, errors: Floats, axis: Axis, span: Floats) -> dict[str, Floats]:
    by_name = {}
    for column, name in enumerate((*line.parameters, *line.derived)):
        of_flux, of_kms = unit_powers(name)
        unit = span[:, None] ** of_flux * axis.channel_kms**of_kms
        by_name[f"{name}_err"] = errors[..., column] * unit
    return by_name


def _is_at_edge(blocks: Floats, batch: Spectra) -> NDArray[np.bool_]:
    lower, upper = blocks_of(batch.lower, batch), blocks_of(batch.upper, batch)
    reach = 2.0 * np.exp(blocks[..., LN_SIGMA])
    centre, (first, last) = blocks[..., CENTRE], (batch.x[:, [0, -1]] + [-0.5, 0.5]).T[..., None]
    off_band = (centre - reach < first) | (centre + reach > last)
    least, most = lower[..., CENTRE], upper[..., CENTRE]
    off_band |= (least > first + 1) & (centre < least + 0.01 * (most - least))  # in a window
    return np.asarray(off_band | np.any(blocks > upper - 0.01 * (upper - lower), axis=2))


def raise_flag(records: NDArray[np.void], flag: Flag, where: NDArray[np.bool_]) -> None:
    records["flags"][where] |= np.uint16(flag)
