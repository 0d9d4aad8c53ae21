"""The fate of mock systems that go through the whole search, from the continuum to the fit."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from linenest.absorbers.infer.solve import Target
from linenest.arrays import Floats
from linenest.finder.detect.find import Finder, System
from linenest.finder.detect.sightline import Sightline
from linenest.finder.detect.species import doublet, position_kms, shift_kms
from linenest.finder.options import SearchOptions
from linenest.finder.records import Row
from linenest.finder.survey import path
from linenest.finder.survey.inject import Mock, absorb, draw_mocks, inject, sparse_batches
from linenest.finder.survey.quasar import fit_system
from linenest.io.spectrum import Spectrum

_MATCH_KMS = 100.0  # beyond the window of a system that is found
_SNR_REACH_KMS = 1500.0


def try_mocks(
    arms: Sequence[Spectrum],
    z_qso: float,
    sightline: Sightline,
    real: list[System],
    ion: str,
    path_z: Floats,
    options: SearchOptions,
    seed: list[int],
) -> list[Row]:
    """Return a row of /injections for each of some systems spread evenly along a path."""
    n = options.completeness
    if not (n and path_z.size):
        return []
    rng = np.random.default_rng(seed)
    z = path.redshift_along(path_z, (np.arange(n) + rng.random(n)) / n, options.omega_matter)
    rows, each_dx = [], path.lengths(path_z, options.omega_matter).sum() / n
    for batch in sparse_batches(draw_mocks(ion, z, options.injected_ew, rng)):
        injected = inject(arms, batch, rng)
        found = Finder(
            Sightline.of(injected, z_qso, options.ion),
            options.min_odds,
            options.link_kms,
            options.ion,
        ).blind_systems()
        for mock in batch:
            row = _describe(mock, arms, sightline) | {"dX": each_dx, "fate": "missed"}
            at_kms = float(shift_kms(mock.z))
            if any(_is_linked(other, ion, at_kms, options.link_kms) for other in real):
                row["fate"] = (
                    "merged"  # with a real system, so it would not have added to the count
                )
            elif system := next((other for other in found if _holds(other, ion, at_kms)), None):
                target = Target(int(rng.integers(2**31)), "", "", ion, system.z)
                row |= _fate_in_fit(fit_system(injected, system, target, z_qso, options.of_fits()))
            rows.append(row)
    return sorted(rows, key=lambda row: row["z"])


def _is_linked(system: System, ion: str, at_kms: float, link_kms: float) -> bool:
    is_near = system.low_kms - link_kms < at_kms < system.high_kms + link_kms
    return system.doublet.ion == ion and is_near and not system.is_guided


def _holds(system: System, ion: str, at_kms: float) -> bool:
    low_kms, high_kms = system.window_kms
    return system.doublet.ion == ion and low_kms - _MATCH_KMS < at_kms < high_kms + _MATCH_KMS


def _fate_in_fit(parts: Row | None) -> Row:
    row = parts["absorbers"][0] if parts else {}
    if row.get("status", "failed") == "failed":
        return {"fate": "unconfirmed"}
    return {"fate": "recovered", "recovered": True, "z_found": row["z"], "ew_found": row["ew_rest"]}


def _describe(mock: Mock, arms: Sequence[Spectrum], sightline: Sightline) -> Row:
    """Return a system's truth, the S/N per pixel about it and the S/N of its weaker line."""
    pixels, squares = sightline.pixels, 0.0
    for index, arm in enumerate(arms):
        of_arm = pixels[pixels["arm"] == index]
        depth = 1.0 - absorb(arm, mock, slice(1, 2))[0]
        squares += (
            of_arm["weight"]
            @ np.interp(of_arm["position_kms"], position_kms(arm.wave_aa), depth) ** 2
        )
    away_kms = np.abs(pixels["position_kms"] - doublet(mock.ion).position_kms(mock.z))
    return {
        "z": mock.z,
        "logn": mock.logn,
        "dv90": mock.dv90_kms,
        "ew_rest": absorb(arms[0], mock)[1],
        "snr": math.sqrt(np.median(pixels["weight"][away_kms < _SNR_REACH_KMS])),
        "snr_weak": math.sqrt(squares),
    }
