"""Placing a table's lines in a band: the velocities, the redshift, and the channels to fit."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from linenest.arrays import Bools, Floats, Reals
from linenest.constants import C_KMS
from linenest.cube.options import CubeFitOptions, SpectrumOptions
from linenest.cube.sums import summed_spectra
from linenest.errors import InputError, naming
from linenest.io.cube import Cube
from linenest.io.quality import BlankedVolume
from linenest.io.units import air_to_vacuum
from linenest.lines import LINES, MULTIPLETS
from linenest.lines.doppler import ratio_of, seen_at, velocity_of
from linenest.lines.redshift import Match, best_match
from linenest.options.line_table import FARTHEST_CENTRE, Line, LineTable

Sums = Callable[[slice], Iterable[tuple[Reals, Reals]]]
"""Gives spectra of some channels in which to look for the lines, each with its relative noise."""

OPTICAL_WINDOW_KMS = 2500.0
_LEAST_WINDOW_CHANNELS, _LEAST_GAP_CHANNELS = 15, 5
_LEAST_WINDOW_SIGMAS = 12.0  # of the instrument
_NEARBY_KMS = 300.0  # lines are sought this far from their rest frequency with no --z
_SAME_LINE_KMS = 10.0
_FOREIGN_REACH = 0.24  # in windows
_MOST_BLUESHIFT, _LEAST_SHIFT = 1.005, 1 / 30  # observed over emitted frequency


@dataclass(frozen=True, eq=False)
class Band:
    """The channels of a cube or a spectrum, as they were given."""

    velocity_kms: Floats
    convention: str
    rest_hz: float | None
    kind: str  # `velocity`, `frequency`, or for wavelengths `air` or `vacuum`
    unit: str

    def frequency_hz(self, medium: str | None) -> Floats:
        """Return each channel's frequency. A `medium` overrules the file's."""
        frequency_hz: Floats = self.rest_hz * ratio_of(self.velocity_kms, self.convention)
        if self.kind in ("air", "vacuum") and medium not in (None, self.kind):
            wave_aa = C_KMS * 1e13 / frequency_hz
            frequency_hz *= (air_to_vacuum(wave_aa) / wave_aa) ** (-1 if medium == "air" else 1)
        return frequency_hz

    def about(self, reference_hz: float | None, medium: str | None) -> Floats:
        """Return the channels' velocities about another frequency."""
        if (
            reference_hz is None
            or self.rest_hz is None
            or (reference_hz == self.rest_hz and not medium)
        ):
            return self.velocity_kms
        return np.asarray(velocity_of(self.frequency_hz(medium) / reference_hz, self.convention))


def place_lines(
    band: Band, options: SpectrumOptions, sums: Sums
) -> tuple[dict[str, Any], list[str]]:
    """Return the options that the data settle, and notes on them."""
    table, z, notes = options.unplaced_table(), options.z, list[str]()
    if options.line in LINES:
        if z is None and not (options.instrument_kms or options.medium or options.window):
            return {"line_table": None}, []
        if band.rest_hz is None and z is not None:
            raise InputError("--z needs the line's rest frequency. Give --rest-frequency.")
        line_hz = band.rest_hz
    else:
        line_hz = table.lines[0].frequency_hz
        band = replace(band, rest_hz=band.rest_hz or line_hz)
    centre_kms = 0.0
    if table.is_optical and z is None:
        shift = _find_shift(band, table, options, sums, notes)
        if band.kind == "velocity":  # the user has chosen the zero
            centre_kms = round(velocity_of(shift, band.convention), 1)
        else:
            z = round(1 / shift - 1, 5)
    reference_hz = line_hz and line_hz / (1 + (z or 0))
    velocity_kms = band.about(reference_hz, options.medium)
    window_kms = options.window or (OPTICAL_WINDOW_KMS if table.is_optical else None)
    if not window_kms:
        centre_kms = float(np.median(velocity_kms))
    nearest = int(np.abs(velocity_kms[1:] - centre_kms).argmin())
    channel_kms = abs(float(velocity_kms[nearest + 1] - velocity_kms[nearest]))
    table = table.model_copy(
        update={
            "reference_hz": reference_hz,
            "convention": band.convention,
            "channel_kms": channel_kms,
            "per_frequency": bool(re.search("(?i)jy|hz|^m?k$", band.unit)),
            "centre_kms": centre_kms,
            "window_kms": window_kms
            and max(
                window_kms,
                _LEAST_WINDOW_CHANNELS * channel_kms,
                _LEAST_WINDOW_SIGMAS * options.instrument_kms,
            ),
        }
    )
    settled: dict[str, Any] = {"z": z}
    if options.line not in LINES:
        _require_main_line(band, table, options, velocity_kms, notes)
    if window_kms:
        table = _with_windows(table, velocity_kms, notes)
        if table.is_optical and options.z is not None:
            notes += _doubts_on_redshift(band, table, options, sums)
        # A continuum differs from pixel to pixel, so no prior can be measured for it.
        if table.is_optical or len(table.windows_kms) > 1:
            settled["baseline"] = "zero" if options.baseline == "zero" else "free"
            if options.baseline_order is None:
                # Starlight is curved, and over a straight line that would pass for a broad one.
                settled["baseline_order"] = 2 if table.is_optical else 1
    if options.is_thick(table) and any(line.limits for line in table.lines):
        raise InputError("--opacity on needs a table whose ratios are all fixed.")
    return settled | {"line_table": table}, notes


def _title(options: SpectrumOptions) -> str:
    return MULTIPLETS.get(options.line) or Path(options.line).name


def _spell(frequencies_hz: Any, is_optical: bool) -> str:
    values = (
        C_KMS * 1e13 / np.array(frequencies_hz) if is_optical else np.array(frequencies_hz) / 1e9
    )
    ends = dict.fromkeys(
        f"{value:.{6 if is_optical else 8}g}" for value in (values.min(), values.max())
    )
    return f"{' to '.join(ends)} {'Angstrom' if is_optical else 'GHz'}"


def _best_match(
    frequency_hz: Floats, table: LineTable, sums: Sums, channels: slice
) -> Match | None:
    heights = table.usual_fluxes()
    rows = [row for row, height in enumerate(heights) if height or not row]
    lines = np.array([(table.lines[row].frequency_hz, heights[row]) for row in rows]).T
    matches = (
        best_match(frequency_hz[channels], flux, sigma, lines[0], lines[1], _MOST_BLUESHIFT)
        for flux, sigma in sums(channels)
    )
    return max(filter(None, matches), default=None)


def _doubts_on_redshift(
    band: Band, table: LineTable, options: SpectrumOptions, sums: Sums
) -> list[str]:
    """Say if the windows show the lines where no component can lie."""
    assert table.window_kms
    assert table.reference_hz
    _, channels, _ = channels_to_fit(band, options.model_copy(update={"line_table": table}))
    match = _best_match(band.frequency_hz(options.medium), table, sums, channels)
    if match is None or match.n_lines < 2:
        return []
    ratio = match.shift * table.lines[0].frequency_hz / table.reference_hz
    apart_kms, limit_kms = velocity_of(ratio, table.convention), FARTHEST_CENTRE * table.window_kms
    if abs(apart_kms) <= limit_kms:
        return []
    note = (
        f"The summed spectrum puts {_title(options)} at z = {1 / match.shift - 1:.5f}, which is "
        f"{apart_kms:+.0f} km/s from --z, and components are sought only within {limit_kms:.0f}. "
        "Unless that is another object, the fits are wrong: correct --z, or leave it out."
    )
    return [note]


def _find_shift(
    band: Band, table: LineTable, options: SpectrumOptions, sums: Sums, notes: list[str]
) -> float:
    """Return the observed frequency of the lines over their own."""
    frequency_hz = band.frequency_hz(options.medium)
    lines_hz = np.array([line.frequency_hz for line in table.lines])
    if (
        frequency_hz.min() > _MOST_BLUESHIFT * lines_hz[0]
        or frequency_hz.max() < _LEAST_SHIFT * lines_hz[0]
    ):
        raise InputError(
            f"the band, {_spell(frequency_hz, True)}, holds none of the lines of {_title(options)} "
            f"at any likely redshift: they lie at {_spell(lines_hz, True)}. Check --line."
        )
    match = _best_match(frequency_hz, table, sums, slice(0, len(frequency_hz)))
    if match is None:
        if band.kind == "velocity":
            return 1.0
        raise InputError(
            f"the summed spectrum shows none of the lines of {_title(options)}, so their redshift "
            "is not known. Give --z."
        )
    if band.kind != "velocity":
        doubt = " Only one line was seen, and it could be another: check it." * (match.n_lines < 2)
        notes.append(
            f"The summed spectrum puts {_title(options)} at z = {1 / match.shift - 1:.5f}; --z "
            f"overrides that.{doubt}"
        )
    return match.shift


def _require_main_line(
    band: Band, table: LineTable, options: SpectrumOptions, velocity_kms: Floats, notes: list[str]
) -> None:
    assert band.rest_hz
    lines_hz = np.array([line.frequency_hz for line in table.lines])
    margin = _SAME_LINE_KMS / C_KMS
    is_tuned = lines_hz.min() * (1 - margin) < band.rest_hz < lines_hz.max() * (1 + margin)
    moved_kms = C_KMS * (1 - band.rest_hz / lines_hz[0])
    if not table.is_optical and options.z is None and abs(moved_kms) > 0.05 * table.channel_kms:
        notes.append(
            f"Velocities are those of the main line at {_spell(lines_hz[0], False)}. They are "
            f"{moved_kms:+.3g} km/s from those about the header's {_spell(band.rest_hz, False)}."
        )
    if is_tuned and options.z is None and not table.window_kms:
        return
    centre_kms, slack_kms = (table.centre_kms, 0.0) if table.window_kms else (0.0, _NEARBY_KMS)
    if velocity_kms.min() - slack_kms < centre_kms < velocity_kms.max() + slack_kms:
        return
    observed_hz, frequency_hz = lines_hz / (1 + (options.z or 0)), band.frequency_hz(options.medium)
    holds_some = np.any((observed_hz > frequency_hz.min()) & (observed_hz < frequency_hz.max()))
    raise InputError(
        f"the band, {_spell(frequency_hz, table.is_optical)}, "
        f"{'lacks the main line' if holds_some else 'holds none of the lines'} of "
        f"{_title(options)}, which at z = {options.z or 0:g} lies at "
        f"{_spell(observed_hz[0], table.is_optical)}. Check --line, or give the redshift as --z."
    )


def _with_windows(table: LineTable, velocity_kms: Floats, notes: list[str]) -> LineTable:
    """Add the windows about the lines, and drop the free lines that the band lacks."""
    assert table.window_kms
    over_main = np.array([line.frequency_hz for line in table.lines])
    over_main /= over_main[0]
    low, middle, high = (
        seen_at(table.centre_kms + k * table.window_kms, over_main, table.convention)
        for k in (-1, 0, 1)
    )
    in_band = (middle > velocity_kms.min()) & (middle < velocity_kms.max())
    # A row with no weight is another element's line, which would bend the baseline.
    is_foreign = np.array([not line.weight for line in table.lines])
    is_foreign[0] = False
    ascending, wanted = np.sort(velocity_kms), in_band & ~is_foreign
    reach = np.abs(2 * (ascending[:, None] - middle) / (high - low))
    nearest = reach[:, wanted].min(axis=1)
    is_taken = (reach[:, is_foreign] < _FOREIGN_REACH).any(axis=1) & (nearest > 0.5)
    (channels,) = np.nonzero((nearest <= 1) & ~is_taken)
    runs = np.split(channels, np.flatnonzero(np.diff(channels) > _LEAST_GAP_CHANNELS) + 1)
    runs = [run for run in runs if nearest[run].min() < 0.5]
    half_kms = 0.25 * float(np.diff(ascending).min())
    windows = [(ascending[run[0]] - half_kms, ascending[run[-1]] + half_kms) for run in runs]
    kept = list(_seen_lines(table.lines, wanted)) if table.is_optical else list(table.lines)
    if lost := [line.name for line in table.lines if line.weight and line not in kept]:
        notes.append(f"The band lacks {', '.join(lost)}, so the fit leaves that out.")
    windows_kms = tuple((float(low), float(high)) for low, high in windows)
    return table.model_copy(update={"lines": tuple(kept), "windows_kms": windows_kms})


def _seen_lines(lines: tuple[Line, ...], in_band: Bools) -> Iterator[Line]:
    """Yield the lines in the band, and those that they are relative to."""
    wanted = {line.name for line, is_in in zip(lines, in_band, strict=True) if is_in}
    for _ in lines:
        wanted |= {line.relative_to for line in lines if line.name in wanted and line.relative_to}
    return (line for line in lines if line.name in wanted)


def channels_to_fit(band: Band, options: SpectrumOptions) -> tuple[Floats, slice, list[range]]:
    """Return the velocities and the channels from the first window to the last, and within those
    the channels of each window."""
    table = options.line_table
    velocity_kms = band.about(table.reference_hz if table else None, options.medium)
    ends = [
        np.flatnonzero((velocity_kms >= low) & (velocity_kms <= high))[[0, -1]].tolist()
        for low, high in (table.windows_kms if table else ())
    ] or [[0, len(velocity_kms) - 1]]
    first, stop = min(ends)[0], max(ends)[1] + 1
    runs = [range(low - first, high + 1 - first) for low, high in sorted(ends)]
    return velocity_kms[first:stop], slice(first, stop), runs


def band_of(cube: Cube) -> Band:
    return Band(
        cube.velocity_kms, cube.convention, cube.rest_frequency_hz, cube.axis_kind, cube.unit
    )


def place_in_cube(cube: Cube, options: CubeFitOptions) -> Cube:
    """Return the part of a cube that is fitted. It carries the options that this settles."""
    with naming(cube.name):
        settled, notes = place_lines(band_of(cube), options, partial(summed_spectra, cube))
    cube = replace(cube, settled=settled, notes=(*cube.notes, *notes))
    return fitted_part(cube, options.model_copy(update=settled))


def fitted_part(cube: Cube, options: CubeFitOptions) -> Cube:
    """Return the channels of a cube that settled options fit, on the lines' own velocities."""
    from linenest.io.fits.spectral_axis import AIR_NOTE, FAR_NOTE

    if options.line_table is None:
        return cube
    velocity_kms, channels, runs = channels_to_fit(band_of(cube), options)
    volume = cube.volume.channels(channels.start, channels.stop)
    if len(runs) > 1:
        volume = replace(BlankedVolume.of(volume), runs=tuple(runs))
    noise = cube.noise and replace(
        cube.noise, lookup=(cube.noise.lookup[0][channels], *cube.noise.lookup[1:])
    )
    outdated = [FAR_NOTE] * (options.z is not None) + [AIR_NOTE] * (options.medium == "vacuum")
    return replace(
        cube,
        velocity_kms=velocity_kms,
        rest_frequency_hz=options.line_table.reference_hz,
        volume=volume,
        noise=noise,
        first_channel=channels.start,
        notes=tuple(note for note in cube.notes if note not in outdated),
    )
