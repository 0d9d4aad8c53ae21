"""What a search prints."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from linenest.absorbers.records import Flag
from linenest.absorbers.result.systems import Systems
from linenest.finder.detect.species import N_WRONG_SPACINGS, doublet
from linenest.finder.options import SearchOptions
from linenest.finder.survey.statistics import counted, half_complete_aa
from linenest.notices import labelled
from linenest.runner.failures import describe_failed_rows

_MAX_NAMED = 3


def summarise(result: Systems, options: SearchOptions) -> str:
    sightlines, found = result["sightlines"], result["absorbers"]
    entries = sightlines[:: len(options.ion)]
    is_failed = entries["status"] == b"failed"
    failures = describe_failed_rows(entries, "id")
    forest_ions = [ion.encode() for ion in options.ion if doublet(ion).is_in_forest]
    lines = {ion: _of_ion(result, options, ion.encode()) for ion in options.ion}
    lines |= {
        "Repeats": _some(
            sightlines["id"][sightlines["status"] == b"repeat"],
            "no path, as a better spectrum has it",
        ),
        "Troughs": _some(entries["id"][entries["bal"]], "broad absorption, left out of the path"),
        "Redshifts": _some(entries["id"][entries["z_doubtful"]], "doubtful"),
        "Crowded": _some(
            found["id"][
                ((found["flags"] & Flag.CONTAMINATED) > 0) & ~np.isin(found["ion"], forest_ions)
            ],
            "systems among the lines of a forest or of the air; check z_qso",
        ),
        "Not fitted": _some(
            found["id"][found["status"] == b"failed"], "see `message` in /absorbers"
        ),
        "Passed over": _some(result["other_files"], "not spectra"),
        "Failed": "\n".join(
            failures[:_MAX_NAMED]
            + ["... see `message` in /sightlines"] * (len(failures) > _MAX_NAMED)
        ),
    }
    heading = f"{len(found)} systems in {np.sum(~is_failed)} sightlines, {np.sum(is_failed)} failed"
    return labelled(f"{result.name}: {heading}", lines)


def _of_ion(result: Systems, options: SearchOptions, ion: bytes) -> str:
    sightlines, found, wrong = (
        rows[rows["ion"] == ion]
        for rows in map(result.__getitem__, ("sightlines", "absorbers", "false_positives"))
    )
    n_ambiguous = np.count_nonzero(found["status"] == b"ambiguous")
    text = (
        f"{len(found)} systems ({found['proximate'].sum()} proximate, {n_ambiguous} ambiguous); "
        f"{found['in_sample'].sum()} in the sample over dX = {sightlines['dX'].sum():.1f}, "
        f"of which about {wrong['in_sample'].sum() / N_WRONG_SPACINGS:g} false"
    )
    if options.completeness:
        mocks = counted(result["injections"])
        mocks = mocks[mocks["ion"] == ion]
        if mocks.size:
            half_aa = half_complete_aa(mocks, options.injected_ew)
            text += f"\n{mocks['recovered'].sum()} of {mocks.size} mock systems recovered"
            text += f"; half complete at {half_aa:.2g} A" * bool(np.isfinite(half_aa))
    return text


def _some(names: NDArray[np.bytes_], what: str) -> str:
    ids = [name.decode() for name in dict.fromkeys(names.tolist())]
    more = f" and {len(ids) - _MAX_NAMED} more" if len(ids) > _MAX_NAMED else ""
    return f"{', '.join(ids[:_MAX_NAMED])}{more}: {what}" if ids else ""
