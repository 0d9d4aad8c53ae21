"""The few lines that describe an absorber result."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from linenest.absorbers.records import Flag

if TYPE_CHECKING:
    from linenest.absorbers.results import AbsorberResult

_ADVICE = {
    Flag.LOGN_AT_LIMIT: "a log N reaches the edge of its prior (--logn-range)",
    Flag.B_AT_LIMIT: "a b reaches the edge of its prior (--b-range)",
    Flag.AT_WINDOW_EDGE: "a component runs across the window's edge (--window)",
    Flag.AT_MAX_COMPONENTS: "the likeliest number of components is the most allowed "
    "(--max-components)",
    Flag.POOR_FIT: "the model does not fit: look for blends (--fillers, --exclude) or errors that "
    "are too small (--error-scale)",
    Flag.GAP_IN_WINDOW: "part of the window has no data in any line",
    Flag.FEW_SAMPLES: "the posterior rests on few independent samples (--effort)",
    Flag.REGION_GROWN: "the fitted range was grown to hold the absorption",
    Flag.FWHM_AT_LIMIT: "the resolution reaches the edge of its prior (--fwhm-range)",
    Flag.PIXELS_REJECTED: "pixels far below zero or above the continuum were left out",
}
_MAX_FAILURES_SHOWN = 3


def summarise(result: AbsorberResult) -> str:
    is_survey = result.provenance.kind == "survey"
    return "\n".join(_of_survey(result) if is_survey else _of_system(result))


def headline(row: Any, limit_b_kms: float) -> str:
    """Return what was found in one row of `/absorbers`."""
    what = f"{row['ion'].decode()} at z = {row['z']:.6f}"
    if row["status"] == b"upper_limit":
        if np.isnan(row["logn_total"]):
            return f"{what}: not detected; the data are too noisy to give a limit"
        assumed = f"3 sigma, b = {limit_b_kms:g} km/s"
        return f"{what}: not detected; log N < {row['logn_total']:.2f} ({assumed})"
    logn, low, high = (row[f"logn_total{end}"] for end in ("", "_lo", "_hi"))
    amount = f"log N = {logn:.3f} -{logn - low:.3f} +{high - logn:.3f}"
    return f"{what}: {amount}" + (
        f"; saturated, so trust only log N > {low:.2f}" * int(row["saturated"])
    )


def _of_system(result: AbsorberResult) -> list[str]:
    row, lines = result["absorbers"][0], result["lines"]
    used, width = lines[lines["used"]], f"Rest equivalent width of {row['ew_line'].decode()}"
    numbers = [f"{m}: {p:.2f}" for m, p in enumerate(result["models/probability"][0]) if p >= 0.005]
    text = [f"{result.provenance.input_name}, {headline(row, result.options.limit_b)}"]
    if row["status"] == b"detected":
        text.append(
            f"{width}: {row['ew_rest']:.4f} +- {row['ew_rest_err']:.4f} A; "
            f"dv90: {row['dv90']:.0f} km/s"
        )
    else:
        text.append(f"{width}: < {row['ew_rest']:.4f} A")
    text.append(f"Probability of each number of components: {', '.join(numbers)}")
    text += map(_describe_component, result["components"])
    text.append(
        f"Fitted {b', '.join(used['line']).decode()} "
        f"({b'; '.join(np.unique(used['source'])).decode()}), in vacuum: "
        f"chi2 = {row['chi2']:.1f} on {row['n_pixels']} pixels"
    )
    return text + [f"Note: {_ADVICE[flag]}." for flag in Flag(int(row["flags"]))]


def _describe_component(row: Any) -> str:
    return (
        f"  z = {row['z']:.6f} +- {row['z_err']:.6f}   log N = {row['logn']:.3f} +- "
        f"{row['logn_err']:.3f}   b = {row['b']:.1f} +- {row['b_err']:.1f} km/s"
    )


def _of_survey(result: AbsorberResult) -> list[str]:
    rows = result["absorbers"]
    n_detected, n_limits, n_failed = (
        np.count_nonzero(rows["status"] == status)
        for status in (b"detected", b"upper_limit", b"failed")
    )
    n_saturated = np.count_nonzero(rows["saturated"])
    found = f"{n_detected} detected ({n_saturated} saturated), {n_limits} upper limits"
    text = [f"{result.provenance.input_name}: {len(rows)} systems: {found}, {n_failed} failed"]
    for flag, advice in _ADVICE.items():
        if count := np.count_nonzero(rows["flags"] & int(flag)):
            text.append(f"In {count}, {advice}.")
    for row in rows[rows["status"] == b"failed"][:_MAX_FAILURES_SHOWN]:
        text.append(f"Row {row['id'].decode()} failed: {row['message'].decode()}")  # noqa: PERF401
    if n_failed > _MAX_FAILURES_SHOWN:
        text.append("The column `message` of /absorbers explains the other failures.")
    return text
