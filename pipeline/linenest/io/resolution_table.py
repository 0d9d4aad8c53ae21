"""A user's table of the resolution: a line-spread function, or its width against wavelength."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Hashable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from linenest.arrays import Floats
from linenest.constants import C_KMS
from linenest.errors import InputError
from linenest.io.resolution import Resolution, TabulatedResolution
from linenest.io.spectra.cache import stamp_of
from linenest.io.spectra.columns import WAVELENGTH_NAMES, named_unit_aa, recognise
from linenest.io.tables import number_table, text_table
from linenest.io.tables.number_table import NumberTable
from linenest.paths import PathLike, expanded, file_of

ForSpectrum = Callable[[Floats], Resolution]
"""Gives the resolution on a spectrum's pixels."""

_NAMES = {
    "wavelength": WAVELENGTH_NAMES,
    "velocity": r"(d?v|vel(ocity)?)(_?(offset|kms|km/s))*|offset_kms",
    "pixel": r"((rel|offset)_?)?pix(els?)?(_?offset)?",
    "lsf": r"lsf|kernel|weight|response|profile",
    "fwhm": r"fwhm(_\w+)?",
    "power": r"r|resolving_?power|spec_res",
}
_WAVE = re.compile(r"(?i)(\d{3,5}\.?\d*) ?[(\[]?(?:aa?|å)?[)\]]?")  # as a name, such as 1150A
_PIXEL_SIZE = re.compile(r"pixel_aa\s*[:=]\s*(\d*\.?\d+(?:e-?\d+)?)", re.IGNORECASE)
_COS_PIXELS_AA = {1650.0: (0.00997, 0.01223, 0.0803), 3300.0: (0.033, 0.037, 0.040, 0.39)}
"""Pixel sizes of the far and near ultraviolet gratings, for tables that start below each key."""
_STEPS_PER_SAMPLE, _MAX_STEPS, _MAX_FUNCTIONS = 4, 2000, 1000
_FWHM_RANGE_KMS = (0.05, 5000.0)


def read_resolution(path: PathLike, wave_aa: Floats, aperture: str = "") -> Resolution:
    """Return the resolution in a text table, for a spectrum whose pixels lie at `wave_aa`.

    Of a table with a column for each aperture, the path may end in one, as in `lsf.txt[0.2x0.2]`.
    Otherwise `aperture` is taken, the spectrum's own.
    """
    file = file_of(path) or expanded(path)
    chosen = str(expanded(path)).removeprefix(str(file)).strip("[]")
    resolution = _read(file, chosen or aperture, stamp_of(file) or object())(wave_aa)
    low, high = resolution.node_fwhm_kms.min(), resolution.node_fwhm_kms.max()
    if not _FWHM_RANGE_KMS[0] <= low <= high <= _FWHM_RANGE_KMS[1]:
        raise InputError(
            f"{file} gives a FWHM of {low:.3g} to {high:.3g} km/s. Check the names and units of "
            "its columns."
        )
    return resolution


@functools.lru_cache(maxsize=8)
def _read(path: Path, aperture: str, _stamp: Hashable) -> ForSpectrum:
    """Read a table, unless it was read before under the same stamp."""
    table = NumberTable.find(text_table.read_lines(path, number_table.MAX_BYTES), str(path))
    if table and (by_column := _by_column(table, aperture)):
        return by_column
    names, places = _header(table) if table else ([], {})
    if table and "lsf" in places and (kind := {"velocity", "pixel"} & set(places)):
        axis = "velocity" if "velocity" in kind else "pixel"
        offsets, values = _columns(table, [places[axis], places["lsf"]])
        return _shapes(table, None, offsets, values[None], is_in_pixels=axis == "pixel")
    if table and "wavelength" in places and (kind := {"fwhm", "power"} & set(places)):
        return _widths(table, names, places["wavelength"], places[min(kind)], min(kind))
    if table and not places and len(table.first_row) > 1:
        # STScI's form: wavelengths in the first row, and under each its function, pixel by pixel.
        values = _columns(table, [at for at, cell in enumerate(table.first_row) if cell])
        nodes_aa, functions = values[:, 0], values[:, 1:]
        if functions.shape[1] % 2 and (nodes_aa > 100).all() and functions.max() < 100:
            offsets = np.arange(functions.shape[1], dtype=float) - functions.shape[1] // 2
            return _shapes(table, nodes_aa, offsets, functions, is_in_pixels=True)
    raise InputError(
        f"{path} is not a table of the resolution. Name its columns `velocity lsf`, `pixel lsf`, "
        "`wavelength fwhm_kms` or `wavelength R`, or give a table of COS or STIS as STScI has it."
    )


def _by_column(table: NumberTable, aperture: str) -> ForSpectrum | None:
    """Read pixel offsets beside a function for each wavelength (COS) or each aperture (STIS)."""
    if _pixel_column(table.first_row) is not None:  # wavelengths with no unit look like data
        table = replace(table, first=table.first + 1)
    for number, splits in table.headers():
        for names in splits:
            if len(names) != len(table.first_row) or (axis := _pixel_column(names)) is None:
                continue
            slits = {slit: at for at, name in enumerate(names) if (slit := _slit(name))}
            waves = {
                at: float(m[1]) for at, name in enumerate(names) if (m := _WAVE.fullmatch(name))
            }
            if not (slits or waves):
                continue
            table.require_no_data_below(number)
            places = [_slit_column(table.label, names, slits, aperture)] if slits else list(waves)
            offsets, *functions = _columns(table, [axis, *places])
            if offsets.min() >= 0:  # they are the rows' numbers
                offsets = offsets - np.median(offsets)
            nodes_aa = None if slits else np.array(list(waves.values()))
            return _shapes(table, nodes_aa, offsets, np.array(functions), is_in_pixels=True)
    return None


def _pixel_column(names: list[str]) -> int | None:
    return next(iter(recognise(names, _NAMES).get("pixel", ())), None)


def _slit_column(label: str, names: list[str], slits: dict[Any, int], aperture: str) -> int:
    if _slit(aperture) in slits or (len(slits) == 1 and not aperture):
        return slits.get(_slit(aperture), min(slits.values()))
    titles = [names[at] for at in slits.values()]
    raise InputError(
        f"{label} has a column for each of the apertures {', '.join(titles)}"
        f"{f', but none for {aperture}' if aperture else ''}. Choose one, as in --lsf "
        f"'{Path(label).name}[{titles[0]}]'."
    )


def _slit(name: str) -> tuple[float, ...] | None:
    """Return an aperture's two sides in arcsec, so that `52X2E1` and `52x2.0` are the same."""
    sides = re.match(r"(\d*\.?\d+)x(\d*\.?\d+)", name.strip().lower())
    return tuple(map(float, sides.groups())) if sides else None


def _header(table: NumberTable) -> tuple[list[str], dict[str, int]]:
    for number, splits in table.headers():
        for names in splits:
            places = {kind: found[0] for kind, found in recognise(names, _NAMES).items()}
            if len(places) > 1 and len(names) <= len(table.first_row):
                table.require_no_data_below(number)
                return table.with_units(names, number), places
    return [], {}


def _columns(table: NumberTable, places: list[int]) -> Floats:
    values = np.array(table.columns(places))
    if not np.isfinite(values).all():
        raise InputError(f"{table.label} has a blank or NaN. Give a number, or remove the row.")
    return values


def _increasing(table: NumberTable, values: Floats) -> NDArray[np.intp]:
    order = np.argsort(values)
    if (np.diff(values[order]) == 0).any():
        raise InputError(f"{table.label} has a wavelength or offset twice. Give each once.")
    return order


def _widths(table: NumberTable, names: list[str], axis: int, width: int, kind: str) -> ForSpectrum:
    nodes_aa, values = _columns(table, [axis, width])
    nodes_aa = nodes_aa * (named_unit_aa(names[axis]) or 1.0)
    if (values <= 0).any() or (nodes_aa <= 0).any():
        raise InputError(f"{table.label} has a value of 0 or less. Remove its row.")
    unit = re.sub(r"fwhm|[\W_]", "", names[width].lower())
    if kind == "power":
        values = C_KMS / values
    elif unit not in ("", "kms", "kms1"):
        if not (size_aa := named_unit_aa(unit)):
            raise InputError(f"{table.label} has the column {names[width]}. Give km/s or Angstrom.")
        values = C_KMS * values * size_aa / nodes_aa
    order = _increasing(table, nodes_aa)
    resolution = Resolution(Path(table.label).name, nodes_aa[order], values[order])
    return lambda wave_aa: _covering(resolution, wave_aa, table.label)


def _covering(resolution: Resolution, wave_aa: Floats, label: str) -> Resolution:
    """Refuse a table that is for another arm, or in another unit."""
    first, last = resolution.nodes_aa[[0, -1]]
    if first < last and (last < 0.8 * wave_aa[0] or first > 1.25 * wave_aa[-1]):
        raise InputError(
            f"{label} covers {first:.0f} to {last:.0f} Angstrom, and the spectrum "
            f"{wave_aa[0]:.0f} to {wave_aa[-1]:.0f}. Give the table for these wavelengths."
        )
    return resolution


def _shapes(
    table: NumberTable,
    nodes_aa: Floats | None,
    offsets: Floats,
    functions: Floats,
    *,
    is_in_pixels: bool,
) -> ForSpectrum:
    step, integrals = _integrate(table, offsets, functions)
    stated = _PIXEL_SIZE.search("\n".join(table.above))
    origin = Path(table.label).name

    def for_spectrum(wave_aa: Floats) -> Resolution:
        if nodes_aa is None:  # one function, but a pixel's size in km/s may change along the arm
            nodes = np.geomspace(wave_aa[0], wave_aa[-1], 16 if is_in_pixels else 1)
            rows = np.repeat(integrals, nodes.size, axis=0)
        else:
            order = _increasing(table, nodes_aa)
            nodes, rows = nodes_aa[order], integrals[order]
        step_kms = np.full(nodes.size, step)
        if is_in_pixels:
            pixel_aa = float(stated[1]) if stated else _pixel_aa(wave_aa, nodes)
            if nodes_aa is not None and not stated:
                _require_unbinned(table.label, nodes[0], float(np.median(pixel_aa)))
            step_kms *= C_KMS * pixel_aa / nodes
        resolution = TabulatedResolution.of(origin, nodes, step_kms, rows)
        return _covering(resolution, wave_aa, table.label)

    return for_spectrum


def _integrate(table: NumberTable, offsets: Floats, functions: Floats) -> tuple[float, Floats]:
    """Return a step, and each function's integral on such steps either side of offset 0."""
    from scipy.interpolate import CubicSpline

    order = _increasing(table, offsets)
    offsets, functions = offsets[order], functions[:, order]
    if len(functions) > _MAX_FUNCTIONS:
        raise InputError(f"{table.label} has over {_MAX_FUNCTIONS} functions. Thin them out.")
    if offsets.size < 3 or not offsets[0] < 0 < offsets[-1] or (functions.sum(axis=1) <= 0).any():
        raise InputError(
            f"{table.label} needs a positive function at 3 or more offsets, on both sides of 0. "
            "Count the offsets from the line's centre."
        )
    reach = float(np.abs(offsets).max())
    n_steps = min(int(np.ceil(_STEPS_PER_SAMPLE * reach / np.diff(offsets).min())), _MAX_STEPS)
    grid = np.clip(np.linspace(-reach, reach, 2 * n_steps + 1), offsets[0], offsets[-1])
    return reach / n_steps, CubicSpline(offsets, functions, axis=1).antiderivative()(grid)


def _pixel_aa(wave_aa: Floats, nodes_aa: Floats) -> Floats:
    """Return the size of the spectrum's pixels near each node, which gaps do not affect."""
    steps = np.diff(wave_aa)
    places = np.minimum(np.searchsorted(wave_aa, nodes_aa), steps.size - 1)
    return np.array([np.median(steps[max(at - 10, 0) : at + 11]) for at in places])


def _require_unbinned(label: str, first_aa: float, pixel_aa: float) -> None:
    """COS's tables count the detector's pixels, which a coadd has often binned."""
    sizes = next((sizes for last_aa, sizes in _COS_PIXELS_AA.items() if first_aa < last_aa), None)
    if sizes and not np.isclose(pixel_aa, sizes, rtol=0.1).any():
        raise InputError(
            f"{label} counts the pixels of the detector, but the spectrum's, of {pixel_aa:.4f} "
            "Angstrom, are those of no COS grating. Start the table with a line that gives their "
            "size, such as `# pixel_aa = 0.00997` for G130M."
        )
