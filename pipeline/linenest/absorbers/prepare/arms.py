"""The spectra of one fit, each with the resolution that the user or its file gives."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from linenest.absorbers.options import AbsorberOptions
from linenest.absorbers.prepare.counts import as_counted
from linenest.arrays import Floats
from linenest.constants import C_KMS, FWHM_PER_SIGMA
from linenest.errors import InputError
from linenest.io.resolution import Resolution
from linenest.io.spectrum import Spectrum, read_arms


def read_with(
    options: AbsorberOptions, source: Any, target: str = "", *, as_vpfit: bool = False
) -> tuple[Spectrum, ...]:
    """Return the arms of one or several spectra, read as the options say."""
    how: dict[str, Any] = {"error_file": options.error_file, "medium": options.medium}
    return read_arms(source, options.columns, target or options.target, as_vpfit=as_vpfit, **how)


def with_resolutions(arms: Sequence[Spectrum], options: AbsorberOptions) -> list[Spectrum]:
    """Return the arms ready to fit: with their resolutions, and with errors that suit counts."""
    return [as_counted(arm, _blur_pixels(arm)) for arm in _resolved(arms, options)]


def _blur_pixels(arm: Spectrum) -> float:
    """Return the sigma of the line-spread function, in the middle of an arm."""
    pair_aa = arm.wave_aa[len(arm.wave_aa) // 2 - 1 :][:2]
    fwhm_kms = float(resolution_of(arm).fwhm_kms(pair_aa)[0])
    return fwhm_kms / (FWHM_PER_SIGMA * C_KMS * math.log(pair_aa[1] / pair_aa[0]))


def _resolved(arms: Sequence[Spectrum], options: AbsorberOptions) -> list[Spectrum]:
    """Give each arm the user's resolution, if there is one."""
    given: Sequence[Any] = options.fwhm or options.resolving_power or options.lsf
    if options.fwhm_range:
        given = options.fwhm_range[:1]
    if not given:
        return list(arms)
    files = [arm.name.partition("[")[0] if arm.name.endswith("]") else arm.name for arm in arms]
    distinct = list(dict.fromkeys(files))
    if len(given) == 1:
        given = [given[0]] * len(arms)
    elif len(given) == len(distinct):
        given = [given[distinct.index(file)] for file in files]
    elif len(given) != len(arms):
        raise InputError(
            f"{len(given)} resolutions are given for {', '.join(arm.name for arm in arms)}. "
            "Give one for all, or one for each."
        )
    return [
        replace(arm, resolution=_as_resolution(value, arm, options))
        for arm, value in zip(arms, given, strict=True)
    ]


def without_copies(arms: Sequence[Spectrum]) -> list[Spectrum]:
    """Keep each arm once. Its pixels would count twice, and shrink every error."""
    if len(arms) == 1:
        return list(arms)
    kept: dict[str, Spectrum] = {}
    for arm in arms:
        if first := kept.get(checksum := arm.checksum()):
            note = f"{arm.name} repeats the data of {first.name}, which count once."
            arm = replace(first, notes=(*first.notes, note))
        kept[checksum] = arm
    return list(kept.values())


def _as_resolution(given: Any, arm: Spectrum, options: AbsorberOptions) -> Resolution:
    if options.lsf:
        from linenest.io.resolution_table import read_resolution

        return read_resolution(given, arm.wave_aa, arm.aperture)
    fwhm_kms = C_KMS / given if options.resolving_power else given
    return Resolution.constant(fwhm_kms, "fitted" if options.fwhm_range else "given")


def resolution_of(arm: Spectrum) -> Resolution:
    if arm.resolution is None:
        raise InputError(
            f"{arm.name}: no resolution is given, and it is never guessed. Give --fwhm in km/s, "
            "--resolving-power or --lsf; a catalogue may have a column fwhm_kms."
        )
    return arm.resolution


def within(wave_aa: Floats, intervals_aa: Sequence[tuple[float, float]]) -> Any:
    """Return which wavelengths lie in any of the intervals."""
    inside = np.zeros(len(wave_aa), bool)
    if intervals_aa and len(wave_aa):
        listed = wave_aa.tolist() if len(wave_aa) < 20 else [wave_aa.min(), wave_aa.max()]
        blue_aa, red_aa = min(listed), max(listed)
        for low, high in intervals_aa:
            if not (high < blue_aa or red_aa < low):
                inside |= (low <= wave_aa) & (wave_aa <= high)
    return inside


def good_pixels(arm: Spectrum, first: int, last: int, options: AbsorberOptions) -> Any:
    """Return the indices, in a range, of the pixels that have data and are not excluded."""
    is_good = np.isfinite(arm.error[first:last])
    if arm.continuum is not None:
        is_good &= arm.continuum[first:last] > 0
    if options.exclude:
        is_good &= ~within(arm.wave_aa[first:last], options.exclude)
    return first + is_good.nonzero()[0]
