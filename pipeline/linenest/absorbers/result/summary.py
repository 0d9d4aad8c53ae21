"""The few lines that describe an absorber result."""

from __future__ import annotations

from typing import Any

import numpy as np

from linenest.absorbers.records import FITTED, Flag
from linenest.absorbers.result import abundances
from linenest.absorbers.result.systems import Systems

ADVICE = {
    Flag.LOGN_AT_LIMIT: "a log N reaches the edge of its prior (--logn-range)",
    Flag.B_AT_LIMIT: "a b reaches the edge of its prior (--b-range)",
    Flag.AT_WINDOW_EDGE: "a component runs across the window's edge (--window)",
    Flag.AT_MAX_COMPONENTS: "the likeliest number of components is the most allowed "
    "(--max-components)",
    Flag.POOR_FIT: "chi2 is far too high or too low: look at the plot, and check the errors, the "
    "resolution (--fwhm), bad pixels (--exclude) and the ties (--tie)",
    Flag.GAP_IN_WINDOW: "part of the window has no data in any line",
    Flag.FEW_SAMPLES: "the posterior rests on few independent samples (--effort)",
    Flag.REGION_GROWN: "the fitted range was grown to hold the absorption",
    Flag.FWHM_AT_LIMIT: "the resolution reaches the edge of its prior (--fwhm-range)",
    Flag.PIXELS_REJECTED: "pixels that no line can explain were left out",
    Flag.CONTAMINATED: "every fitted line lies in the Lyman-alpha forest or a telluric band, whose "
    "own lines can imitate an absorber",
    Flag.FOLLOWS: "the components are those of the leading ions of its phase",
    Flag.DAMPED: "damping wings fix the column",
    Flag.BLENDED: "other absorption overlaps the system or may belong to it, and is not counted",
    Flag.SINGLE_LINE: "the fit rests on one transition, which could be an unrelated line",
}
_MAX_FAILURES_SHOWN = 3


def headline(row: Any, assumed: str) -> str:
    """Return what was found in a row of `/absorbers`. `assumed` is what a limit takes as given."""
    what = f"{row['ion'].decode()} at z = {row['z']:.6f}"
    if row["status"] == b"failed":
        return f"{what}: not fitted: {row['message'].decode()}"
    if row["status"] == b"upper_limit":
        if np.isnan(row["logn_total"]):
            return f"{what}: not detected; the data are too noisy to give a limit"
        return f"{what}: not detected; log N < {row['logn_total']:.2f} (3 sigma, {assumed})"
    logn, low, high = (row[f"logn_total{end}"] for end in ("", "_lo", "_hi"))
    amount = f"log N = {logn:.3f} -{logn - low:.3f} +{high - logn:.3f}"
    if row["flags"] & Flag.DAMPED:
        amount += ", from its damping wings"
    elif row["saturated"]:
        amount += f"; saturated, so quote the range, {low:.2f} to {high:.2f}"
    if row["status"] == b"ambiguous":
        return f"{what}: ambiguous (p_detect {row['p_detect']:.3f}); if it is real, {amount}"
    return f"{what}: {amount}"


def headlines(result: Systems, system: int) -> list[str]:
    """Return what was found of each of a system's ions."""
    rows, b_kms = result.part("absorbers", system), result.options.limit_b
    assumed = f"b = {b_kms:g} km/s" if b_kms else "anywhere in the window, for any likely b"
    # An ion has the components of others if it was fitted with them, or after those of its phase.
    found = rows[np.isin(rows["status"], FITTED)]
    is_tied = np.isin(rows["fit"], found["fit"]) | (rows["flags"] & int(Flag.FOLLOWS) > 0)
    return [
        headline(row, "tied components" if tied else assumed)
        for row, tied in zip(rows, is_tied, strict=True)
    ]


def of_system(result: Systems) -> list[str]:
    rows, components = result["absorbers"], result["components"]
    text: list[str] = []
    has_phases = len(np.unique(components["phase"])) > 1
    each = (found for system in range(len(result)) for found in headlines(result, system))
    for row, found in zip(rows, each, strict=True):
        text.append(found if text else f"{result.name}, {found}")
        width = f"Rest equivalent width of {row['ew_line'].decode()}"
        if row["status"] in FITTED:
            spread = "" if np.isnan(row["dv90_err"]) else f" +- {row['dv90_err']:.0f}"
            text.append(
                f"{width}: {row['ew_rest']:.4f} +- {row['ew_rest_err']:.4f} A; "
                f"dv90: {row['dv90']:.0f}{spread} km/s"
            )
        elif row["status"] == b"upper_limit":
            text.append(f"{width}: < {row['ew_rest']:.4f} A")
        is_own = (components["ion"] == row["ion"]) & (components["system"] == row["system"])
        text += [
            _describe_component(found) + f"   {found['phase'].decode()}" * has_phases
            for found in components[is_own]
        ]
    text += abundances.describe(rows[rows["system"] == 0])
    numbers = [f"{m}: {p:.2f}" for m, p in enumerate(result["models/probability"][0]) if p >= 0.005]
    held = rows[rows["status"] != b"failed"]
    row, fits = held[0], held[np.unique(held["fit"], return_index=True)[1]]
    if result.was_given:
        error = np.fmax.reduce(result["models/ln_evidence_err"][0])
        spread = ", by Laplace's approximation" if np.isnan(error) else f" +- {error:.2f}"
        text.append(f"Evidence of the model: ln Z = {row['ln_evidence']:.2f}{spread}")
    else:
        of = f" of {_listed(rows['ion'][rows['fit'] == 0])}" * (len(fits) > 1)
        text.append(f"Probability of each number of components{of}: {', '.join(numbers)}")
    text += _describe_fit(result, fits)
    text += [f"Note: {row['message'].decode()}"] * bool(row["message"])
    for flag in Flag(int(np.bitwise_or.reduce(fits["flags"]))):
        of = f" ({_listed(held['ion'][held['flags'] & int(flag) > 0])})" * (len(fits) > 1)
        text.append(f"Note{of}: {ADVICE[flag]}.")
    return text


def _describe_fit(result: Systems, fits: Any) -> list[str]:
    """`fits` holds one row of `/absorbers` for each of the separate fits."""
    lines, system = result.part("lines"), result["systems"][0]
    used, unused = lines[lines["used"]], lines[~lines["used"]]
    fitted = (
        f"Fitted {_listed(used['line'])} ({b'; '.join(np.unique(used['source'])).decode()}): "
        f"chi2 = {fits['chi2'].sum():.1f} on {fits['n_pixels'].sum()} pixels, with the errors "
        f"scaled by {np.median(fits['error_scale']):.2f} at a line's width"
    )
    text = [fitted] + [
        f"Not fitted, as {reason.decode()}: {_listed(unused['line'][unused['reason'] == reason])}"
        for reason in np.unique(unused["reason"])
        if reason != b"outside the spectrum"
    ]
    shifts_kms = used["shift_kms"]
    text += [
        f"A spectrum was shifted by {shift:+.1f} km/s to match the others, in "
        f"{_listed(used['line'][shifts_kms == shift])}"
        for shift in np.unique(shifts_kms[shifts_kms != 0.0])
    ]
    levels = np.nan_to_num(used["zero_level"])
    text += [
        f"Black lines reach {level:.1%} of the continuum, which was taken as the zero level of "
        f"{_listed(used['line'][levels == level])}"
        for level in np.unique(levels[levels != 0.0])
    ]
    widths = dict.fromkeys(f"{system[end]:.3g}" for end in ("fwhm_min_kms", "fwhm_max_kms"))
    if n_neighbours := len(result["neighbours"]):
        text.append(f"Lines fitted beside the system, and not in its total: {n_neighbours}")
    return [*text, f"{_conventions(result)}; FWHM {' to '.join(widths)} km/s"]


def _conventions(result: Systems) -> str:
    systems = result.columns("systems", "medium", "resolution")
    distinct = (filter(None, np.unique(systems[name])) for name in ("medium", "resolution"))
    said = [_listed(values) or "none read" for values in distinct]
    return f"Input wavelengths: {said[0]}; resolution: {said[1]}"


def _listed(names: Any) -> str:
    return b", ".join(names).decode()


def _describe_component(row: Any) -> str:
    return (
        f"  z = {row['z']:.6f} +- {row['z_err']:.6f}   log N = {row['logn']:.3f} +- "
        f"{row['logn_err']:.3f}   b = {row['b']:.1f} +- {row['b_err']:.1f} km/s"
    )


def of_survey(result: Systems) -> list[str]:
    rows = result.columns("absorbers", "status", "saturated", "flags")
    n_detected, n_ambiguous, n_limits, n_failed = (
        np.count_nonzero(rows["status"] == status)
        for status in (*FITTED, b"upper_limit", b"failed")
    )
    n_saturated = np.count_nonzero(rows["saturated"] & (rows["status"] == b"detected"))
    found = f"{n_detected} detected ({n_saturated} saturated), {n_ambiguous} ambiguous, "
    found += f"{n_limits} upper limits"
    text = [f"{result.name}: {len(result)} systems: {found}, {n_failed} failed"]
    text.append(_conventions(result))
    for flag, advice in ADVICE.items():
        if count := np.count_nonzero(rows["flags"] & int(flag)):
            text.append(f"{count} flagged: {advice}.")
    for row in result.rows(
        "absorbers", np.flatnonzero(rows["status"] == b"failed")[:_MAX_FAILURES_SHOWN]
    ):
        text.append(f"Row {row['id'].decode()} failed: {row['message'].decode()}")  # noqa: PERF401
    if n_failed > _MAX_FAILURES_SHOWN:
        text.append("The column `message` of /absorbers explains the other failures.")
    return text
