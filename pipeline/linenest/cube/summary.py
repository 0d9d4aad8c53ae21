"""The few lines that a cube run ends with."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from linenest.cube.noise import correlation_factor
from linenest.cube.records import Flag
from linenest.cube.stored import labelled
from linenest.samplers.protocol import Failure

if TYPE_CHECKING:
    from linenest.cube.results import CubeResult

_NOT_FITTED = {
    Flag.OUTSIDE_MASK: "outside the mask",
    Flag.BLANK: "blank",
    Flag.CONSTANT: "constant",
}
_WORTH_A_LOOK = {
    Flag.AT_MAX_COMPONENTS: "at --max-components",
    Flag.AT_EDGE: "at the edge of the band or a prior",
    Flag.NARROW: "narrower than a channel",
    Flag.POORLY_SAMPLED: "poorly sampled",
    Flag.INFINITE: "with infinite values",
}
_FAILURES = {
    Failure.HUNG: "the sampler hung",
    Failure.RAISED: "the sampler raised an error",
    Failure.STOPPED: "the sampler's process stopped",
}


def summarise(result: CubeResult) -> str:
    """Return a heading and labelled lines."""
    n_gauss, flags, failure = result.n_gauss, result["maps/flags"], result["maps/failure"]

    def flagged(labels: dict[Flag, str]) -> str:
        return _counts({text: np.count_nonzero(flags & int(bit)) for bit, text in labels.items()})

    n_with = {n: np.count_nonzero(n_gauss == n) for n in range(result.options.max_components + 1)}
    lines = {
        "Velocity": _velocity(result),
        "Noise": _noise(result),
        "Components": _counts({f"with {n or 'none'}": count for n, count in n_with.items()}),
        "Not fitted": flagged(_NOT_FITTED),
        "Failed": _counts(
            {f"as {text}": np.count_nonzero(failure == code) for code, text in _FAILURES.items()}
        ),
        "Flagged": flagged(_WORTH_A_LOOK),
        **_totals(result),
        "Cold, warm": _classes(result.options.cold_below),
        "Result": str(result.stored.path or ""),
    }
    ny, nx = n_gauss.shape
    heading = f"{result.name}: {nx} x {ny} pixels, {len(result.header.velocity_kms)} channels"
    return labelled(heading, lines)


def _counts(counts: dict[str, int | np.integer]) -> str:
    return ", ".join(f"{count:,} {text}" for text, count in counts.items() if count)


def _velocity(result: CubeResult) -> str:
    header = result.header
    return (
        f"{header.velocity_kms.min():.1f} to {header.velocity_kms.max():.1f} km/s, "
        f"{header.convention} convention, frame {header.frame or 'not stated'}"
    )


def _noise(result: CubeResult) -> str:
    header, rms = result.header, result["maps/rms"]
    rms = rms[np.isfinite(rms)]
    level = f"median rms {np.median(rms):.3g} {header.unit}".strip() + "; " if rms.size else ""
    return (
        f"{level}{correlation_factor(header.rho):.2f} channels and "
        f"{header.pixels_per_independent_beam:.1f} pixels per independent value"
    )


def _totals(result: CubeResult) -> dict[str, str]:
    table = result.totals
    table = table[table["name"] != "single"]
    lines = {}
    for label, column in (("Flux", "flux"), ("HI mass", "hi_mass")):
        if column in table.colnames:
            rows = table.iterrows("name", column, f"{column}_err")
            parts = [f"{name} {value:.4g} +- {error:.3g}" for name, value, error in rows]
            lines[label] = f"{', '.join(parts)} ({table[column].unit})"
    return lines


def _classes(cold_below_kms: float | None) -> str:
    if cold_below_kms is None:
        return "the narrowest and widest of two or more components; not thermal phases"
    return f"dispersion under and over {cold_below_kms:g} km/s"
