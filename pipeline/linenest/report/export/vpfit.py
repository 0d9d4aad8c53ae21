"""A system as VPFIT takes it: a summary in the form of fort.26, and the pixels that were fitted."""

import math
import re
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path
from string import ascii_lowercase

import numpy as np

from linenest.absorbers.result.models import stored_model
from linenest.absorbers.result.results import AbsorberResult
from linenest.absorbers.table.components import (
    LEVEL,
    QUANTITIES,
    THERMAL,
    Component,
    TableModel,
    applies,
    leads,
)
from linenest.absorbers.table.vpfit import REMARK, REMARKED
from linenest.arrays import Floats, Records
from linenest.constants import C_KMS, FWHM_PER_SIGMA

_FIXED = "SZ"
# VPFIT gives labels that begin after v a meaning of their own.
_LABELS = [a + b for a in ascii_lowercase[:22] for b in ascii_lowercase if a + b != _FIXED.lower()]
_MARGIN_FWHM, _MARGIN_PIXELS = 5.0, 10
_BAD = -1.0  # the error of a pixel that is not to be fitted


def vpfit_names(result: AbsorberResult, system: int) -> list[str]:
    """Return the summary's name, then a name for the pixels of each spectrum."""
    arms = np.unique(result.part("pixels", system)["arm"])
    return [f"system_{system}.f26", *(_data_name(system, arm) for arm in arms)]


def write_vpfit(result: AbsorberResult, system: int, folder: Path) -> None:
    model = stored_model(result, system, for_input=False)
    pixels, text = result.part("pixels", system).copy(), []
    for number, each in enumerate(model.ranges, 1):
        is_own = (each.wave_min <= pixels["wave"]) & (pixels["wave"] <= each.wave_max)
        is_own &= pixels["arm"] == each.arm
        sigma_kms = pixels["fwhm_kms"][is_own].mean() / FWHM_PER_SIGMA
        text.append(
            f"%% {_data_name(system, each.arm)} 1 {each.wave_min:.4f} {each.wave_max:.4f} "
            f"vsig={sigma_kms:.4f}"
        )
        for row in model.rows:  # VPFIT will multiply the continuum by this again
            if row.ion == LEVEL and applies(row, number, each):
                is_own &= pixels["region"] == number - 1
                lever = pixels["wave"][is_own] / row.wave_aa - 1.0
                pixels["continuum"][is_own] /= row.logn + row.b * lever
    for arm in np.unique(pixels["arm"]).tolist():
        columns = _in_place(pixels[pixels["arm"] == arm], model, arm)
        np.savetxt(folder / _data_name(system, arm), columns, ["%.6f", "%.6g", "%.6g", "%.6g"])
    text += [*component_lines(model.rows), *["! f-values: morton"] * model.is_morton]
    (folder / f"system_{system}.f26").write_text("".join(f"{line}\n" for line in text))


def _data_name(system: int, arm: int) -> str:
    return f"system_{system}_data{arm}.txt"


def _in_place(pixels: Records, model: TableModel, arm: int) -> Floats:
    """Return rows of wavelength, flux, error and continuum.

    VPFIT convolves pixel by pixel. So flagged rows stand for the pixels that were left out, and
    form a margin about each region.
    """
    pixels = pixels[np.unique(pixels["wave"], return_index=True)[1]]
    wave_aa, step = pixels["wave"], np.log(pixels["wave_high"] / pixels["wave_low"])
    margins = np.ceil(_MARGIN_FWHM * pixels["fwhm_kms"] / (C_KMS * step)) + _MARGIN_PIXELS

    def beyond(i: int, sign: int) -> Floats:
        return np.asarray(wave_aa[i] * np.exp(sign * step[i] * np.arange(1, margins[i] + 1)))

    added = [beyond(0, -1), beyond(-1, 1)]
    n_steps = np.rint(2.0 * np.diff(np.log(wave_aa)) / (step[1:] + step[:-1])).astype(int)
    for i in np.flatnonzero(n_steps > 1).tolist():
        blue_aa, red_aa = wave_aa[i : i + 2]
        is_inside = any(
            each.arm == arm and each.wave_min < blue_aa and red_aa < each.wave_max
            for each in model.ranges
        )
        if is_inside or n_steps[i] < margins[i] + margins[i + 1] + 3:
            added.append(np.geomspace(blue_aa, red_aa, n_steps[i] + 1)[1:-1])
        else:
            added += [beyond(i, 1), beyond(i + 1, -1)]
    continuum = np.interp(flagged_aa := np.concatenate(added), wave_aa, pixels["continuum"])
    flagged = [flagged_aa, continuum, np.full(len(continuum), _BAD), continuum]
    fitted = [pixels[name] for name in ("wave", "flux", "error", "continuum")]
    columns = np.hstack([fitted, flagged]).T
    return np.asarray(columns[np.argsort(columns[:, 0])])


def component_lines(rows: Sequence[Component]) -> Iterator[str]:
    """A tie has a label: in lower case in its first row, and then in upper case."""
    labels = {name: [""] * len(rows) for name in QUANTITIES}
    n_ties = 0
    for name in QUANTITIES:
        followed = np.array(leads(rows, name))
        for tied in (np.flatnonzero(followed == lead).tolist() for lead in np.unique(followed)):
            is_determined = name == "b" and set(THERMAL) <= set(rows[tied[0]].fixed)
            if is_determined or any(name in rows[k].fixed for k in tied):
                for k in tied:
                    labels[name][k] = _FIXED
            elif len(tied) > 1 or (name == "b" and rows[tied[0]].is_thermal):
                label, n_ties = _LABELS[n_ties % len(_LABELS)], n_ties + 1
                for k in tied:
                    labels[name][k] = label if k == tied[0] else label.upper()
    for k, row in enumerate(rows):
        ion = re.sub(r"^([A-Z])(?![a-z])", r"\1 ", row.ion)  # C IV, but MgII
        text = f" {ion:7}"
        for name, digits in (("z", 8), ("b", 3), ("logn", 4)):
            value, error = getattr(row, name), row.errors.get(name, 0.0)
            text += f" {value:8.{digits}f}{labels[name][k]:2} {error:7.{digits}f}"
        heat = _heat(row) if labels["b"][k].islower() else ""
        yield f"{text} {row.region}{heat}{_remark(row)}"


def _heat(lead: Component) -> str:
    """Return the turbulent b and the temperature of a tie. One that is fixed has no error."""
    if not lead.is_thermal:
        return " [ 0.000 0.000 1.000E+00 0.000E+00"  # which asks VPFIT for one b in all ions
    kelvin, turbulent = lead.heat()
    turbulent_err, kelvin_err = (
        0.0 if name in lead.fixed else np.fmax(lead.errors.get(name, math.nan), 0.001)
        for name in ("b_turb", "temperature")
    )
    return f" [ {turbulent:.3f} {turbulent_err:.3f} {kelvin:.3E} {kelvin_err:.3E}"


def _remark(row: Component) -> str:
    blank = Component("", 0.0)
    words = [
        f"{name}={shlex.quote(' '.join(text.split()))}"
        for name in REMARKED
        if (text := str(getattr(row, name))) != str(getattr(blank, name))
    ]
    return f" {REMARK} {' '.join(words)}" * bool(words)
