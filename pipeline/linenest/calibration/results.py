"""A calibration's result: its tables, and what they say in a few lines."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from linenest.calibration.injections import MEASURED
from linenest.calibration.options import CalibrateOptions
from linenest.calibration.targets import COVERAGE_RANGE, HIGHEST_RATES, line_label
from linenest.cube.noise.level import correlation_factor
from linenest.cube.result.header import CubeHeader
from linenest.notices import labelled
from linenest.results.base import Result
from linenest.results.file import ResultFile

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_SIGNIFICANT = 2.5  # errors past a target; some twenty rates are held against theirs


class CalibrationResult(Result[CalibrateOptions]):
    """How the decomposition fared on known lines in a cube's own noise."""

    kind, options_class, exports = "calibration", CalibrateOptions, ("tables",)

    def __init__(self, stored: ResultFile) -> None:
        super().__init__(stored)
        self.rates = self.read_table("rates")
        """False lines, false extra components and failed fits."""
        self.recovery = self.read_table("recovery")
        """The rate of right N, by S/N, width and separation."""
        self.coverage = self.read_table("coverage")
        """How often the truth lies within one error bar, by width."""
        self.spatial = self.read_table("spatial")
        """What the spatial fit gains on three layers of extended gas; empty if it was not tried."""
        self.trials = self.read_table("trials")
        with stored.open() as file:
            self.header = CubeHeader.read(file)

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

    def _figure(self) -> Figure:
        from linenest.calibration.plots import plot_calibration

        false_rates = [self.rate(name) for name in HIGHEST_RATES]
        return plot_calibration(self.name, self.recovery, false_rates, self.coverage)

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
            "Spatial": "\n".join(self._spatial_lines()),
            "Failed": f"{n_failed:,} fits" if n_failed else "",
            "Verdict": "; ".join(self.misses())
            or "no target is missed by more than chance explains",
            "Result": str(self.stored.path or ""),
        }
        n_injected = len(self.trials) - len(noise)
        return labelled(f"{self.name}: {n_injected:,} injections into its own noise", lines)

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

    def _spatial_lines(self) -> list[str]:
        if not len(self.spatial):
            return ["not tried: no patch of empty sky has room for it"] * self.options.fits_jointly
        return [f"{'alone > together':22}{'found in':>14}{'map error':>16}{'coverage':>10}"] + [
            f"{row['layer'] + ' layer':22}{row['found_alone']:7.0%} >{row['found_joint']:5.0%}"
            f"{row['error_alone']:9.2f} >{row['error_joint']:5.2f}{row['coverage_joint']:10.0%}"
            for row in self.spatial
        ]

    def _coverage_lines(self) -> list[str]:
        return [
            f"{line_label(row['kind'], row['sigma_channels']):22}"
            + "".join(f"{_percent(row[name], row[f'{name}_err']):>10}" for name in MEASURED)
            for row in self.coverage
        ]


def _percent(rate: float, error: float) -> str:
    return f"{100 * rate:.0f}+-{100 * error:.0f}%"
