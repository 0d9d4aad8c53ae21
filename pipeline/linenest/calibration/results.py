"""A calibration's result: its tables, and what they say in a few lines."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from linenest.calibration.injections import MEASURED
from linenest.calibration.options import CalibrateOptions
from linenest.cube.noise.level import correlation_factor
from linenest.cube.result.header import CubeHeader
from linenest.io.hdf5 import ResultFile, read_table
from linenest.notices import labelled
from linenest.paths import PathLike
from linenest.runner.stored import StoredResult

if TYPE_CHECKING:
    from astropy.table import Table
    from matplotlib.figure import Figure

HIGHEST_RATES = {"false_line": 0.005, "false_extra": 0.02}
COVERAGE_RANGE = (0.63, 0.73)
_SIGNIFICANT = 2.5  # errors past a target; some twenty rates are held against theirs


@dataclass(frozen=True, eq=False)
class CalibrationResult(StoredResult):
    """How the decomposition fared on known lines in a cube's own noise."""

    header: CubeHeader
    options: CalibrateOptions
    rates: Table
    """False lines, false extra components and failed fits."""
    recovery: Table
    """The rate of right N, by S/N, width and separation."""
    coverage: Table
    """How often the truth lies within one error bar, by width."""
    trials: Table

    @classmethod
    def read(cls, stored: ResultFile) -> CalibrationResult:
        with stored.open() as file:
            options = CalibrateOptions.model_validate_json(file.attrs["options"])
            tables = (
                read_table(file, name) for name in ("rates", "recovery", "coverage", "trials")
            )
            return cls(stored, CubeHeader.read(file), options, *tables)

    def rate(self, name: str) -> tuple[float, float]:
        """Return `false_line`, `false_extra` or `failed`, and its error."""
        row = self.rates[list(self.rates["name"]).index(name)]
        return float(row["rate"]), float(row["rate_err"])

    def misses(self) -> list[str]:
        """Name each target that is missed by more than chance explains."""
        missed = [
            f"too many {name.replace('_', ' ')}s"
            for name, highest in HIGHEST_RATES.items()
            if self.rate(name)[0] - _SIGNIFICANT * self.rate(name)[1] > highest
        ]
        low, high = COVERAGE_RANGE
        for name in MEASURED:
            share, slack = self.coverage[name], _SIGNIFICANT * self.coverage[f"{name}_err"]
            for word, is_off in (("small", share + slack < low), ("large", share - slack > high)):
                if labels := [
                    line_label(*row)
                    for row in self.coverage[is_off].iterrows("kind", "sigma_channels")
                ]:
                    missed.append(f"{name} errors too {word} ({', '.join(labels)})")
        return missed

    def plot(self, path: PathLike | None = None) -> Figure:
        """Draw the rates; save the figure to `path` if any."""
        from linenest.calibration.plots import plot_calibration
        from linenest.plotting.figures import finish

        return finish(plot_calibration(self), path)

    def summary(self) -> str:
        """Return the rates, each beside its target."""
        noise = self.trials[self.trials["kind"] == "noise"]
        origin = "whole empty spectra"
        if not self.stored.attributes["whole_spectra"]:
            origin = (
                f"spectra with lines cut out ({noise['band_share'].mean():.0%} of the band left)"
            )
        k = correlation_factor(self.header.rho)
        n_failed = int(np.sum(self.trials["n_gauss"] < 0))
        low, high = COVERAGE_RANGE
        lines = {
            "Noise": f"{len(noise):,} {origin}; {k:.2f} channels per independent value",
            "False line": self._against_target("false_line", "empty spectra"),
            "False extra": self._against_target("false_extra", "single lines"),
            "Right N": "\n".join(self._recovery_lines()),
            "Coverage": "\n".join(
                [
                    f"of intensity, velocity, dispersion (target {low:.0%} to {high:.0%})",
                    *self._coverage_lines(),
                ]
            ),
            "Failed": f"{n_failed:,} fits" if n_failed else "",
            "Verdict": "; ".join(self.misses())
            or "no target is missed by more than chance explains",
            "Result": str(self.stored.path or ""),
        }
        n_injected = len(self.trials) - len(noise)
        return labelled(f"{self.name}: {n_injected:,} injections into its own noise", lines)

    __repr__ = summary

    def _against_target(self, name: str, of_what: str) -> str:
        rate, error = self.rate(name)
        return f"{rate:.2%} +- {error:.2%} of {of_what} (target at most {HIGHEST_RATES[name]:.1%})"

    def _recovery_lines(self) -> list[str]:
        levels = np.unique(self.recovery["peak_snr"])
        lines = [f"{'at peak S/N':22}" + "".join(f"{snr:10g}" for snr in levels)]
        table = self.recovery[np.argsort(self.recovery["kind"] != "single", kind="stable")]
        rows: dict[str, dict[float, str]] = {}
        for row in table:
            label = line_label(row["kind"], row["sigma_channels"], row["separation_sigma"])
            rows.setdefault(label, {})[row["peak_snr"]] = _percent(row["right"], row["right_err"])
        return lines + [
            f"{label:22}" + "".join(f"{cells.get(snr, ''):>10}" for snr in levels)
            for label, cells in rows.items()
        ]

    def _coverage_lines(self) -> list[str]:
        return [
            f"{line_label(row['kind'], row['sigma_channels']):22}"
            + "".join(f"{_percent(row[name], row[f'{name}_err']):>10}" for name in MEASURED)
            for row in self.coverage
        ]


def line_label(kind: str, sigma_channels: float, separation_sigma: float = 0) -> str:
    """Name a kind of injection."""
    if kind == "single":
        return f"sigma {sigma_channels:g} ch"
    if kind == "pair":
        return f"pair {separation_sigma:g} sigma apart" if separation_sigma else "resolved pair"
    return "narrow on broad"


def _percent(rate: float, error: float) -> str:
    return f"{100 * rate:.0f}+-{100 * error:.0f}%"
