"""A system as VPFIT takes it: a summary in the form of fort.26, and the pixels that were fitted."""

import re
from pathlib import Path
from string import ascii_lowercase

import numpy as np

from linenest.absorbers.result.results import AbsorberResult
from linenest.absorbers.result.views import Panel
from linenest.arrays import Records
from linenest.constants import FWHM_PER_SIGMA

_GAP_PIXELS = 20  # a longer run of missing pixels ends a region
_LABELS = [first + second for first in "abcdefghij" for second in ascii_lowercase[:10]]


def vpfit_names(result: AbsorberResult, system: int) -> list[str]:
    """Return the summary's name, then a name for the pixels of each spectrum."""
    arms = np.unique(result.part("pixels", system)["arm"])
    return [f"system_{system}.f26", *(_data_name(system, arm) for arm in arms)]


def write_vpfit(result: AbsorberResult, system: int, folder: Path) -> None:
    panels, text = result.panels(system), []
    for arm in sorted({panel.arm for panel in panels}):
        text += _write_pixels([p for p in panels if p.arm == arm], folder / _data_name(system, arm))
    text += _component_lines(result.part("components", system))
    (folder / f"system_{system}.f26").write_text("".join(f"{line}\n" for line in text))


def _data_name(system: int, arm: int) -> str:
    return f"system_{system}_data{arm}.txt"


def _write_pixels(panels: list[Panel], path: Path) -> list[str]:
    """Write wavelength, flux, error and continuum; return a line for each region.

    Absorption that is not the system's own is put in the continuum.
    """
    columns = np.hstack(
        [
            [p.wave_aa, p.flux, p.error, p.neighbours, np.full(len(p.flux), p.fwhm_kms)]
            for p in panels
        ]
    )
    columns = columns[:, np.unique(columns[0], return_index=True)[1]]
    np.savetxt(path, columns[:4].T, ["%.5f", "%.5g", "%.5g", "%.5g"])
    steps = np.diff(np.log(columns[0]))
    regions = np.split(columns, np.flatnonzero(steps > _GAP_PIXELS * np.median(steps)) + 1, axis=1)
    return [
        f"%% {path.name} 1 {wave_aa[0]:.4f} {wave_aa[-1]:.4f} "
        f"vsig={fwhm_kms.mean() / FWHM_PER_SIGMA:.4f}"
        for wave_aa, *_, fwhm_kms in regions
    ]


def _component_lines(components: Records) -> list[str]:
    """A redshift that ions share has a label: in lower case at first, then in upper case."""
    redshifts, lines = components["z"].tolist(), []
    for index, row in enumerate(components):
        first = redshifts.index(row["z"])
        label = _LABELS[sorted(set(redshifts)).index(row["z"])] * (redshifts.count(row["z"]) > 1)
        ion = re.sub(r"^([A-Z])(?![a-z])", r"\1 ", row["ion"].decode())  # C IV, but MgII
        lines.append(
            f" {ion:7} {row['z']:.7f}{label if index == first else label.upper():2} "
            f"{row['z_err']:.7f} {row['b']:8.3f} {row['b_err']:7.3f} {row['logn']:7.3f} "
            f"{row['logn_err']:6.3f} 0"
        )
    return lines
