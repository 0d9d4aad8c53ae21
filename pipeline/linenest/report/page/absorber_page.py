"""A catalogue's part of the page: its table, and the fit behind each row."""

from __future__ import annotations

import itertools
import re
from dataclasses import replace
from typing import Any

import numpy as np
from astropy.table import Table

from linenest.absorbers.records import Flag
from linenest.absorbers.result.results import AbsorberResult
from linenest.absorbers.result.summary import ADVICE, headlines
from linenest.absorbers.result.views import Panel
from linenest.arrays import Bools, Reals, Records
from linenest.plotting.figures import COLOURS
from linenest.report.page.content import Content, flag_words, leading
from linenest.report.page.packing import to_bits, to_step

_SYSTEMS_PER_BLOCK = 25
_LEADING = (
    *("system", "ion", "z", "logn_total", "status", "flags"),
    *("id", "n_components", "ew_rest", "dv90", "spectrum"),
)
_GRAVEST = Flag.POOR_FIT, Flag.FEW_SAMPLES, Flag.AT_MAX_COMPONENTS, Flag.CONTAMINATED
_AT_MOST = flag_words(Flag.AT_MAX_COMPONENTS)
_SATURATED = "even the weakest line is saturated, so quote the range of log N unless it is damped"
_NOT_OF_A_SEARCH = re.compile(r" \(--(\w+-range|window|tie|max-components)\)")
_STEPS_PER_ERROR = 8
_BY_PIXEL = "velocity_kms", "flux", "error", "model", "own", "blends", "neighbours", "components"
_MEASURED = ("z_err", "logn", "logn_err", "b", "b_err")


def add_absorbers(result: AbsorberResult, content: Content, _: None) -> None:
    table = result.absorbers
    status = list(table["status"])
    facts = {
        "Systems": f"{len(result):,}",
        **({"Rows, one for each ion": f"{len(table):,}"} if len(table) > len(result) else {}),
        "Detected": f"{status.count('detected'):,}",
        "Ambiguous": f"{status.count('ambiguous'):,}",
        "Saturated": f"{np.count_nonzero(_is_saturated(table)):,}",
        "Upper limits": f"{status.count('upper_limit'):,}",
        "Failed": f"{status.count('failed'):,}",
    }
    content.facts = facts if result.is_catalogue else {}
    if not len(table):
        return
    content.explorer = "absorbers"
    table = table[: content.add_table("absorbers", _for_reading(result, table), listed=False)]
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
    content.add_block("systems", {"blockOf": block_of, "meanings": _meanings(result, table)})


def _is_saturated(table: Table) -> Bools:
    return np.asarray(table["saturated"] & (table["status"] != "upper_limit"))


def _for_reading(result: AbsorberResult, table: Table) -> Table:
    """Return the table with flags in words, limits marked, and each row's spectrum."""
    flags, is_limit = np.asarray(table["flags"]), table["status"] == "upper_limit"
    has = {flag_words(flag): flags & flag > 0 for flag in dict.fromkeys([*_GRAVEST, *Flag])}
    has["saturated"] = _is_saturated(table)
    raised = np.transpose(list(has.values()))
    systems = result.columns("systems", "spectrum", "z")[table["system"]]
    changed = {
        "status": np.strings.replace(table["status"], "_", " "),
        "flags": [", ".join(itertools.compress(has, row)) for row in raised],
        "flags_order": -raised.astype(int) @ 2 ** np.arange(len(has))[::-1],
        "logn_total_mark": np.select(
            [is_limit, has["saturated"] & ~has["damped"]], ["<", "sat."], ""
        ),
        "n_components": np.where(table["status"] == "failed", np.nan, table["n_components"]),
        "spectrum": np.strings.decode(systems["spectrum"], "utf-8"),
        "z_given": systems["z"],
    }
    shown = Table(dict(table.columns) | changed, copy=False)
    shown.remove_column("saturated")
    if np.all(table["id"] == table["system"].astype(str)):
        shown.remove_column("id")
    return leading(shown, _LEADING)


def _meanings(result: AbsorberResult, table: Table) -> dict[str, str]:
    """Return what each flag in a table means."""
    flags = Flag(int(np.bitwise_or.reduce(table["flags"])))
    meanings = {flag_words(flag): ADVICE[flag] for flag in flags}
    if result.kind == "search":
        meanings = {flag: _NOT_OF_A_SEARCH.sub("", text) for flag, text in meanings.items()}
    return meanings | ({"saturated": _SATURATED} if table["saturated"].any() else {})


def _fit(result: AbsorberResult, system: int) -> dict[str, Any]:
    rows, components = result.part("absorbers", system), result.part("components", system)
    meanings = {}
    if np.any(rows["flags"] & Flag.AT_MAX_COMPONENTS):
        most = result.options.max_components
        likeliest = _likeliest(result.part("models/probability", system))
        cap = f"--max-components is {most}"
        if result.kind == "search" and likeliest < most:
            most = likeliest
            cap = "a search tries no more than the spectrum resolves; linenest absorber tries more"
        meanings[_AT_MOST] = f"the likeliest number, {most}, is the most tried, as {cap}"
    # Ions that share a component show it in one colour.
    colours = np.unique(components["z"].round(7), return_inverse=True)[1]
    has_phases = len(set(components["phase"])) > 1
    charts = {}
    for fit, probability in _probabilities(result, system, rows).items():
        n_listed = len(set(colours[np.isin(components["ion"], rows["ion"][rows["fit"] == fit])]))
        reason = _why_fewer(n_listed, probability)
        charts[fit] = {"probability": to_bits(probability, 8), "reason": reason}
    if colours.max(initial=0) >= len(COLOURS):  # then only an ion's own can be told apart
        colours = np.tril(components["ion"] == components["ion"][:, None], -1).sum(axis=1)
    return {
        "z": f"{result.part('systems', system)['z']:.6f}",
        "findings": headlines(result, system),
        "meanings": meanings,
        "charts": charts,
        "components": [
            {
                "ion": row["ion"].decode(),
                "phase": row["phase"].decode() * has_phases,
                "colour": colour,
                "z": repr(float(row["z"])),  # float32 would round it more than its error does
                "values": to_bits([row[name] for name in _MEASURED], 16),
            }
            for row, colour in zip(components, colours, strict=True)
        ],
        "panels": list(map(_curves, _joined(result.panels(system)))),
    }


def _probabilities(result: AbsorberResult, system: int, rows: Records) -> dict[int, Reals]:
    """Return, for each of a system's fits that chose its number of components, that posterior.

    The first fit's is stored. The others' are counted in the samples, whose log N is 0 in each
    place that a fit leaves empty. Those of a fit that is kept take the system as real.
    """
    if result.was_given:
        return {}
    found = {0: result.part("models/probability", system)}
    rows = rows[rows["status"] != b"failed"]
    if others := set(rows["fit"][rows["flags"] & Flag.FOLLOWS == 0].tolist()) - {0}:
        numbers = result.part("samples/n_components", system)
        is_filled = result.part("samples/components", system)["logn"].reshape(-1, len(rows)) > 0
        sample = np.repeat(np.arange(len(numbers)), numbers)
        for fit in others:
            is_own = rows["fit"] == fit
            counts = np.bincount(sample[is_filled[:, is_own].any(axis=1)], minlength=len(numbers))
            shares = np.bincount(counts, minlength=len(found[0])) / len(numbers)
            p_real = rows["p_detect"][is_own].max() if counts.all() else 1.0
            found[fit] = np.r_[1.0 - p_real + shares[0], p_real * shares[1:]]
    return found


def _likeliest(probability: Reals) -> int:
    return 1 + int(np.nan_to_num(probability[1:]).argmax())


def _why_fewer(n_listed: int, probability: Reals) -> str:
    """Say why the list of components differs from the chart of their number, if it does."""
    likeliest = _likeliest(probability)
    if not n_listed:
        is_puzzling = probability[likeliest] > probability[0]
        return "No component is listed, as no ion is likely enough to be there." * bool(is_puzzling)
    if n_listed < likeliest:
        return (
            f"The likeliest fit has {likeliest} components, of which the data place only "
            f"{n_listed}. The rest are faint and roam from sample to sample; the total holds them."
        )
    is_doubtful = probability[0] > probability[likeliest]
    return "These are the components if the absorption is the system's own." * bool(is_doubtful)


def _joined(panels: list[Panel]) -> list[Panel]:
    """Make one panel of a line that was fitted in several separate ranges of one spectrum."""
    joined = panels[:1]
    for panel in panels[1:]:
        last = joined[-1]
        is_same = (panel.line, panel.arm) == (last.line, last.arm)
        if is_same and panel.velocity_kms[0] > last.velocity_kms[-1]:
            both: Any = {n: np.hstack([getattr(last, n), getattr(panel, n)]) for n in _BY_PIXEL}
            gaps = np.r_[last.gaps, len(last.flux) + np.r_[0, panel.gaps]]
            joined[-1] = replace(last, gaps=gaps, **both)
        else:
            joined.append(panel)
    return joined


def _curves(panel: Panel) -> dict[str, Any]:
    """Velocities go as steps and models as depths, since most of those are alike or zero."""
    step = np.median(panel.error) / _STEPS_PER_ERROR
    velocity_kms = to_step(panel.velocity_kms, panel.fwhm_kms / 200 or 0.01)
    depths = 1 - np.vstack(
        [panel.model, panel.own, panel.blends, panel.neighbours, panel.components]
    )
    return {
        "line": panel.line,
        "ion": panel.ion,
        "window": np.array(panel.window_kms),
        "centres": to_bits(panel.centres_kms, 16),
        "gaps": panel.gaps.tolist(),
        "steps": np.diff(velocity_kms, prepend=np.float32(0)),
        "flux": to_step(panel.flux, step),
        "error": to_bits(panel.error, 5),
        "depths": to_step(depths, min(step, 0.004)),
    }
