"""A catalogue's part of the page: its table, and the fit behind each row."""

from __future__ import annotations

from typing import Any

import numpy as np

from linenest.absorbers.records import Flag
from linenest.absorbers.result.results import AbsorberResult
from linenest.absorbers.result.summary import ADVICE, headlines
from linenest.absorbers.result.views import Panel
from linenest.report.page.content import Content
from linenest.report.page.packing import to_bits, to_step

_SYSTEMS_PER_BLOCK = 25
_LEADING = ("system", "id", "ion", "status", "z", "logn_total", "n_components", "ew_rest", "dv90")
_STEPS_PER_ERROR = 8
_MEASURED = ("z_err", "logn", "logn_err", "b", "b_err")


def add_absorbers(result: AbsorberResult, content: Content, _: None) -> None:
    table = result.absorbers
    status = list(table["status"])
    facts = {
        "Systems": f"{len(result):,}",
        "Detected": f"{status.count('detected'):,}",
        "Ambiguous": f"{status.count('ambiguous'):,}",
        "Saturated": f"{np.count_nonzero(table['saturated']):,}",
        "Upper limits": f"{status.count('upper_limit'):,}",
        "Failed": f"{status.count('failed'):,}",
    }
    content.facts = facts if result.is_catalogue else {}
    if not len(table):
        return
    content.explorer = "absorbers"
    columns = [*_LEADING, *(name for name in table.colnames if name not in _LEADING)]
    table = table[columns][: content.add_table("absorbers", table[columns], listed=False)]
    detections_first = np.argsort(table["n_components"] <= 0, kind="stable")
    systems = list(dict.fromkeys(table["system"][detections_first].tolist()))

    block_of: dict[int, int] = {}
    result, largest_bytes = result.for_visiting(len(systems)), 0.0
    for block, first in enumerate(range(0, len(systems), _SYSTEMS_PER_BLOCK)):
        if (spare_bytes := content.spare_bytes) < largest_bytes:
            content.left_out.append(
                f"The page holds the fits of {first:,} of the {len(result):,} systems, detections "
                "first. --max-mb makes room for more, and `linenest plot --system N` draws any."
            )
            break
        some = systems[first : first + _SYSTEMS_PER_BLOCK]
        content.add_block(f"systems-{block}", {system: _fit(result, system) for system in some})
        block_of |= dict.fromkeys(some, block)
        largest_bytes = max(largest_bytes, spare_bytes - content.spare_bytes)
    content.add_block("systems", block_of)


def _fit(result: AbsorberResult, system: int) -> dict[str, Any]:
    rows, facts = result.part("absorbers", system), result.part("systems", system)
    flags = Flag(int(np.bitwise_or.reduce(rows["flags"])))
    return {
        "id": rows["id"][0].decode(),
        "spectrum": facts["spectrum"].decode(),
        "z": f"{facts['z']:.6f}",
        "findings": headlines(result, system),
        "advice": [ADVICE[flag] for flag in flags],
        "probability": to_bits(result.part("models/probability", system), 8),
        "components": [
            # float32 would round a redshift more than its error does.
            [row["ion"].decode(), repr(float(row["z"])), to_bits([row[n] for n in _MEASURED], 16)]
            for row in result.part("components", system)
        ],
        "panels": list(map(_curves, result.panels(system))),
    }


def _curves(panel: Panel) -> dict[str, Any]:
    """Velocities go as steps and models as depths, since most of those are alike or zero."""
    step = np.median(panel.error) / _STEPS_PER_ERROR
    velocity_kms = to_step(panel.velocity_kms, panel.fwhm_kms / 200 or 0.01)
    depths = 1 - np.vstack([panel.model, panel.neighbours, panel.components])
    return {
        "line": panel.line,
        "ion": panel.ion,
        "window": np.array(panel.window_kms),
        "centres": to_bits(panel.centres_kms, 16),
        "steps": np.diff(velocity_kms, prepend=np.float32(0)),
        "flux": to_step(panel.flux, step),
        "error": to_bits(panel.error, 5),
        "depths": to_step(depths, min(step, 0.004)),
    }
