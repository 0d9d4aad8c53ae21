"""Completeness in bins, and the incidence of absorbers that follows from it."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass

import numpy as np

from linenest.absorbers.records import table
from linenest.arrays import Floats, Records
from linenest.errors import InputError
from linenest.finder.detect.species import N_WRONG_SPACINGS

_EW_BIN_DEX, _Z_BIN = 0.2, 0.5
_SNR_EDGES = np.array([0.0, 2.5, 5.0, 10.0, 20.0, 40.0, 80.0, np.inf])
_FINEST_BIN_DEX, _LEAST_PER_BIN = 0.1, 25
_LEAST_COMPLETENESS = 0.15


@dataclass(frozen=True)
class Incidence:
    """Intervening systems per unit of absorption distance."""

    dndx: float
    dndx_err: float
    n_systems: int
    n_false: float  # expected among them
    path_dx: float
    completeness: float  # the count over the corrected count

    def __repr__(self) -> str:
        return (
            f"dN/dX = {self.dndx:.3g} +- {self.dndx_err:.2g} from {self.n_systems} systems "
            f"({self.n_false:.1f} false) over dX = {self.path_dx:.1f}, "
            f"{self.completeness:.0%} complete"
        )


def counted(injections: Records) -> Records:
    """Return the injections that lie on the path, and apart from real systems."""
    return np.compress((injections["dX"] > 0) & (injections["fate"] != b"merged"), injections)


def share_recovered(injections: Records) -> tuple[float, float]:
    """Return the share of the path on which some systems were recovered, and its error."""
    weight = injections["dX"] / injections["dX"].sum()
    share, n_effective = float(weight @ injections["recovered"]), 1.0 / float(weight @ weight)
    shrunk = (share * n_effective + 0.5) / (n_effective + 1.0)  # or 0 and 1 would have no error
    return share, math.sqrt(shrunk * (1.0 - shrunk) / (n_effective + 1.0))


def ew_edges(low_aa: float, high_aa: float) -> Floats:
    return np.geomspace(
        low_aa, high_aa, max(round(math.log10(high_aa / low_aa) / _EW_BIN_DEX), 1) + 1
    )


def half_complete_aa(injections: Records, ew_range_aa: tuple[float, float]) -> float:
    """Return the width at which a step would miss as many, or NaN if that is off the range."""
    missed = 1.0 - share_recovered(injections)[0]
    return (
        float(ew_range_aa[0] * (ew_range_aa[1] / ew_range_aa[0]) ** missed)
        if 0.1 < missed < 0.9
        else math.nan
    )


def tabulate_completeness(
    injections: Records, ew_range_aa: tuple[float, float]
) -> dict[str, Records]:
    """Return the share recovered by equivalent width, with redshift and with S/N."""
    injections, edges_aa = counted(injections), ew_edges(*ew_range_aa)
    z_edges = _Z_BIN * np.arange(-1.0, injections["z"].max(initial=0.0) / _Z_BIN + 2.0)
    return {
        "completeness": tabulate(injections, edges_aa, "z", z_edges),
        "completeness_by_snr": tabulate(injections, edges_aa, "snr", _SNR_EDGES),
    }


def tabulate(injections: Records, edges_aa: Floats, column: str, edges: Floats) -> Records:
    """Return a row for each ion, bin of `column` and bin of width that has injections."""
    ew_bins = np.digitize(injections["ew_rest"], edges_aa[1:-1])
    bins, rows = np.digitize(injections[column], edges[1:-1]), []
    for ion, i, j in itertools.product(*map(np.unique, (injections["ion"], bins, ew_bins))):
        mocks = injections[(injections["ion"] == ion) & (bins == i) & (ew_bins == j)]
        if mocks.size:
            limits = *edges[i : i + 2], *edges_aa[j : j + 2]
            rows.append(
                (
                    ion.decode(),
                    *limits,
                    mocks.size,
                    mocks["recovered"].sum(),
                    *share_recovered(mocks),
                )
            )
    kinds: dict[str, type] = {"ion": str}
    kinds |= dict.fromkeys((f"{column}_min", f"{column}_max", "ew_min", "ew_max"), float)
    kinds |= {
        "n_injected": int,
        "n_recovered": int,
        "completeness": float,
        "completeness_err": float,
    }
    return table(kinds, [dict(zip(kinds, row, strict=True)) for row in rows])


def incidence(
    found_aa: Floats,
    wrong_aa: Floats,
    injections: Records,
    path_dx: float,
    ew_range_aa: tuple[float, float],
) -> Incidence:
    """Correct the count in each bin of equivalent width for what is false and what is missed.

    `found_aa` and `wrong_aa` are the widths found at the true spacing and at the wrong ones.
    """
    low_aa, high_aa = ew_range_aa
    injections = injections[(injections["ew_rest"] >= low_aa) & (injections["ew_rest"] < high_aa)]
    if not injections.size:
        raise InputError(
            f"no system of {low_aa:g} to {high_aa:g} A was injected on that path. Search again "
            "with a larger --completeness, or with an --injected-ew that covers those widths."
        )
    span_dex = math.log10(injections["ew_rest"].max() / low_aa)
    n_bins = max(min(round(span_dex / _FINEST_BIN_DEX), injections.size // _LEAST_PER_BIN), 1)
    inner_aa = np.quantile(injections["ew_rest"], np.linspace(0.0, 1.0, n_bins + 1)[1:-1])
    edges_aa = np.array([low_aa, *inner_aa, high_aa])
    n_found = np.histogram(found_aa, edges_aa)[0]
    n_false = np.histogram(wrong_aa, edges_aa)[0] / N_WRONG_SPACINGS
    bins = np.digitize(injections["ew_rest"], inner_aa)
    share, error = np.transpose([share_recovered(injections[bins == i]) for i in range(n_bins)])
    if share.min() < _LEAST_COMPLETENESS:
        raise InputError(
            f"only {share.min():.0%} of the systems under {edges_aa[share.argmin() + 1]:.2g} A are "
            "recovered, which is too few to correct for. Give a larger ew_min."
        )
    corrected = (n_found - n_false) / share
    variance = np.sum((n_found + n_false / N_WRONG_SPACINGS + (corrected * error) ** 2) / share**2)
    n_real, total = float(np.sum(n_found - n_false)), float(corrected.sum())
    return Incidence(
        total / path_dx,
        math.sqrt(max(variance, share.mean() ** -2)) / path_dx,  # none found is not none there
        int(n_found.sum()),
        float(n_false.sum()),
        path_dx,
        n_real / total if n_real > 0 and total > 0 else float(share.mean()),
    )
