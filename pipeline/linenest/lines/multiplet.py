"""Lines that share a velocity and a dispersion, as a table lists them."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from linenest.arrays import Floats
from linenest.constants import C_KMS
from linenest.lines.doppler import ratio_of, seen_at
from linenest.lines.model import LineModel, Pattern, Values
from linenest.options.line_table import FARTHEST_CENTRE, LineTable

TAU_LIMITS, _USUAL_TAU = (0.01, 40.0), 2.0
USUAL_RATIOS = {
    "NII_Halpha": (("NII6583",), ("Halpha",)),
    "SII_Halpha": (("SII6716", "SII6731"), ("Halpha",)),
    "SII6716_SII6731": (("SII6716",), ("SII6731",)),
    "OIII_Hbeta": (("OIII5007",), ("Hbeta",)),
}
"""Ratios that are stored for any table with lines of these names."""
_ROOT_TWO_PI = math.sqrt(2 * math.pi)
_GROUP_GAP = 0.02  # of the pattern's span: closer lines are one group
# A line is integrated over a channel as a comb of Gaussians. With teeth this wide, in units of
# their spacing, the comb is right to 0.3% of its peak.
_LEAST_TOOTH_SIGMA, _MOST_TEETH = 0.75, 8
_LEAST_SIGMA = 0.15  # of the instrument's: a narrower line widens it by under 1%
_COLDEST_KMS = 10.0  # ionised gas has this, however coarse the instrument
_MAX_PEAK = 4.0  # of the spectrum's range; narrow hyperfine lines fall short of their group's sum


class _Gaussians(NamedTuple):
    """The Gaussians of the profile, by increasing velocity."""

    scale: Floats  # a channel at velocity v sees the gas that has v * scale + shift
    shift_kms: Floats
    height: Floats
    line: np.ndarray  # its row in the table


class MultipletLine(LineModel):
    """`peak` is the height of the main line or, with an opacity, of the strongest group."""

    reach_sigmas = 5.0

    def __init__(self, table: LineTable, instrument_kms: float, is_thick: bool) -> None:
        """`instrument_kms` is the sigma of the line-spread function, or 0 to leave it in."""
        self.table, self.is_thick, lines = table, is_thick, table.lines
        self.noun = "multiplet" if len(lines) > 1 else "Gaussian"
        self.windows_kms = table.windows_kms
        self._names = [line.name for line in lines]
        free = [line for line in lines if line.limits]
        self._ratios = [f"lines/{line.name}/ratio" for line in free]
        self.extras = dict(zip(self._ratios, (line.limits or (0, 0) for line in free), strict=True))
        self._typical = dict(zip(self._ratios, (line.weight for line in free), strict=True))
        if is_thick:
            self.extras, self._typical = {"tau": TAU_LIMITS}, {"tau": _USUAL_TAU}
        self._flux, self._ratios_of = _fluxes(table)

        self._n_teeth, self._instrument_kms = 1, instrument_kms
        if instrument_kms:
            needed = math.ceil(_LEAST_TOOTH_SIGMA * table.channel_kms / instrument_kms)
            self._n_teeth = min(needed, _MOST_TEETH)
            self.blur_kms = math.hypot(instrument_kms, table.channel_kms / self._n_teeth / 12**0.5)
        self._gaussians = gaussians = self._lay_out()
        offsets_kms = (table.centre_kms - gaussians.shift_kms) / gaussians.scale - table.centre_kms
        self._offsets_kms, self.span_kms = offsets_kms, (offsets_kms.min(), offsets_kms.max())
        gap_kms = max(_GROUP_GAP * np.ptp(offsets_kms), table.channel_kms * (self._n_teeth > 1))
        self._group_starts = np.flatnonzero(np.diff(offsets_kms, prepend=-np.inf) > gap_kms)
        strongest = float(np.add.reduceat(gaussians.height, self._group_starts).max())
        area = float(np.sum(gaussians.height / gaussians.scale))
        unit = area if is_thick else self._flux[0] or strongest
        self._core = strongest / unit if is_thick else 0.0
        self._flux, gaussians.height[:] = self._flux / unit, gaussians.height / unit

        self._sums = {"intensity": (np.zeros(len(lines)), np.zeros(len(lines)))}
        np.add.at(self._sums["intensity"][0], gaussians.line, gaussians.height / gaussians.scale)
        if free:
            self._sums |= self._lines_and_ratios()
        self.derived = ("intensity", "amplitude") if is_thick else tuple(self._sums)
        self.totals = () if is_thick else self.derived[1:]

    def _lay_out(self) -> _Gaussians:
        table, centre_kms, convention = self.table, self.table.centre_kms, self.table.convention
        over_main = np.array([line.frequency_hz for line in table.lines])
        over_main /= over_main[0]
        # A line's place is linear in the main line's, but for the relativistic convention.
        before, at, after = (seen_at(centre_kms + k, over_main, convention) for k in (-1, 0, 1))
        scale = 2 / (after - before)
        height = self._flux.copy()
        if table.is_optical:
            # Weights are fluxes, and at one velocity width a redder line spans more wavelength.
            height *= over_main ** (-1 if table.per_frequency else 1)
        teeth = ((np.arange(self._n_teeth) + 0.5) / self._n_teeth - 0.5) * table.channel_kms
        line = np.repeat(np.flatnonzero(height), self._n_teeth)
        at = at[line] + np.resize(teeth, len(line))
        order = np.argsort(at, kind="stable")
        line, at = line[order], at[order]
        shift_kms = centre_kms - at * scale[line]
        return _Gaussians(scale[line], shift_kms, height[line] / self._n_teeth, line)

    def _lines_and_ratios(self) -> dict[str, tuple[Floats, Floats]]:
        """Return each line's share of the numerator and any denominator of the derived values."""

        def of(*names: str) -> Floats:
            return np.asarray(self._flux * np.isin(self._names, names))

        sums = {
            f"lines/{name}/intensity": (of(name), of()) for name in self._names if of(name).any()
        }
        for name, (above, below) in USUAL_RATIOS.items():
            if {*above, *below} <= set(self._names):
                sums[f"ratios/{name}"] = of(*above), of(*below)
        return sums

    def typical(self) -> dict[str, float]:
        return dict(self._typical)

    def profile(self, offset_kms: Any, values: Values) -> Any:
        inverse, total = 1 / self._observed(values), 0
        for scale, shift_kms, height, line in zip(
            *map(np.ndarray.tolist, self._gaussians), strict=True
        ):
            apart_kms = offset_kms * scale + (values["velocity"] * (scale - 1) + shift_kms)
            squared = np.minimum(np.square(apart_kms * inverse), 150)  # subnormals are slow
            total = total + height * self._ratio(line, values) * np.exp(-0.5 * squared)
        if not self.is_thick:
            return total
        return np.expm1(-values["tau"] * total) / np.expm1(-values["tau"] * self._core)

    def as_one_line(self, velocity_kms: Any, values: Values) -> Any:
        from scipy.special import ndtr

        half_kms, offset_kms = self.table.channel_kms / 2, velocity_kms - values["velocity"]
        above, below = (
            ndtr((offset_kms + end) / values["dispersion"]) for end in (half_kms, -half_kms)
        )
        return self.derive(values)["intensity"] * (above - below) / self.table.channel_kms

    def derive(self, values: Values) -> dict[str, Any]:
        sigma_kms = self._observed(values)
        if self.is_thick:
            from scipy import ndimage

            tau, (table, grid) = values["tau"], self._saturation
            amplitude = -values["peak"] / np.expm1(-tau * self._core)
            places = (np.log(sigma_kms) - grid[0]) / grid[1], (np.log(tau) - grid[2]) / grid[3]
            at = np.nan_to_num(np.broadcast_arrays(*places))
            kept = ndimage.map_coordinates(table, at.reshape(2, -1), order=1, mode="nearest")
            thin = _ROOT_TWO_PI * sigma_kms * amplitude * tau
            return {"intensity": thin * np.exp(kept.reshape(at.shape[1:])), "amplitude": amplitude}
        return self._from_areas(self._areas(values))

    def total(self, values: Values) -> dict[str, Any]:
        if not self.totals:
            return {}
        is_empty = np.isnan(values["peak"]).all(axis=-1)
        areas = [np.where(is_empty, np.nan, np.nansum(a, axis=-1)) for a in self._areas(values)]
        found = self._from_areas(areas)
        return {name: found[name] for name in self.totals}

    def _areas(self, values: Values) -> list[Any]:
        """Return each line's area, but for its fixed factor."""
        area = _ROOT_TWO_PI * values["peak"] * self._observed(values)
        return [area * self._ratio(line, values) for line in range(len(self._names))]

    def _from_areas(self, areas: list[Any]) -> dict[str, Any]:
        def summed(shares: Floats) -> Any:
            return sum(shares[line] * areas[line] for line in np.flatnonzero(shares))

        with np.errstate(divide="ignore", invalid="ignore"):
            return {
                name: summed(above) / summed(below) if below.any() else summed(above)
                for name, (above, below) in self._sums.items()
            }

    def _ratio(self, line: int, values: Values) -> Any:
        return math.prod(values[self._ratios[k]] for k in self._ratios_of[line])

    def _observed(self, values: Values) -> Any:
        return np.sqrt(np.square(values["dispersion"]) + self.blur_kms**2)

    def unmeasured(self, values: Values) -> dict[str, Any]:
        # A thin line shows only T times tau.
        return {"amplitude": values["tau"] < 2 * values["tau_err"]} if self.is_thick else {}

    def line_names(self) -> dict[str, float]:
        rows = np.unique(self._gaussians.line) if self.table.is_optical or self.totals else ()
        return {self._names[i]: self._offsets_kms[self._gaussians.line == i].mean() for i in rows}

    def wavelength_aa(self, velocity_kms: Any) -> Any:
        if not (self.table.is_optical and (reference_hz := self.table.reference_hz)):
            return None
        return C_KMS * 1e13 / (reference_hz * ratio_of(velocity_kms, self.table.convention))

    def flux_per_kms(self) -> tuple[float, str] | None:
        if not (self.table.is_optical and (reference_hz := self.table.reference_hz)):
            return None
        per_frequency = self.table.per_frequency
        return (reference_hz / C_KMS, "Hz") if per_frequency else (1e13 / reference_hz, "Angstrom")

    @property
    def pattern(self) -> Pattern:
        scale, shift_kms, height, line = self._gaussians
        height = height * [self._ratio(row, self._typical) for row in line] / (self._core or 1)
        sums = np.add.reduceat([height * scale, height * shift_kms, height], self._group_starts, 1)
        return Pattern(sums[0] / sums[2], sums[1] / sums[2], sums[2])

    def limits(self, x: Floats, channel_kms: float, middle_kms: float) -> list[tuple[float, float]]:
        _, centre, (least, most), *extras = super().limits(x, channel_kms, middle_kms)
        if self._instrument_kms:
            for_comb = (_LEAST_TOOTH_SIGMA * channel_kms / self._n_teeth) ** 2
            for_comb = math.sqrt(max(for_comb - self._instrument_kms**2, 0))
            least = math.log(
                max(min(_LEAST_SIGMA * self.blur_kms, _COLDEST_KMS), for_comb) / channel_kms
            )
        if window_kms := self.table.window_kms:
            ends = (
                self.table.centre_kms
                - middle_kms
                + FARTHEST_CENTRE * window_kms * np.array([-1, 1])
            )
            centre = max(centre[0], ends[0] / channel_kms), min(centre[1], ends[1] / channel_kms)
            most = math.log(window_kms / 3 / channel_kms)
        return [(0.0, _MAX_PEAK), centre, (least, max(most, least + 1)), *extras]

    def kernel_shape(self, channel_kms: float, middle_kms: float) -> Any:
        from linenest_kernels.models.spectrum.shapes.multiplet import Multiplet

        def in_channels(scale: Floats, shift_kms: Floats, height: Floats) -> list[Floats]:
            return [scale, (shift_kms + (scale - 1) * middle_kms) / channel_kms, height]

        gaussians, (scale, shift_kms, height) = self._gaussians, self.pattern
        first = self._group_starts
        stop = np.append(first[1:], len(gaussians.line))
        apart_kms = np.abs(gaussians.shift_kms - np.repeat(shift_kms, stop - first))
        half_span = np.maximum.reduceat(apart_kms, first) / channel_kms + 0.5
        groups = in_channels(scale, shift_kms, height / np.sum(height**2))
        sums = np.array(list(self._sums.values()))[..., gaussians.line] / self._n_teeth
        table, (ln_kms, *steps) = (
            self._saturation if self.is_thick else (np.zeros((2, 2)), (1.0,) * 4)
        )
        room = (self.table.window_kms or 0) * np.abs(1 / scale - 1).max()
        return Multiplet(
            lines=np.stack(in_channels(*gaussians[:3]), axis=1).astype(np.float32),
            ratios_of=np.array([sum(1 << k for k in self._ratios_of[i]) for i in gaussians.line]),
            groups=np.stack([*groups, half_span, stop], axis=1).astype(np.float32),
            starts=np.array(list(self._typical.values()), float),
            sums=np.ascontiguousarray(sums),
            saturation=table,
            grid=(ln_kms - math.log(channel_kms), steps[0], steps[1], steps[2]),
            span=float(np.abs(self.span_kms).max() + room) / channel_kms + 1,
            blur=self.blur_kms / channel_kms,
            core=float(self._core),
        )

    @functools.cached_property
    def _saturation(self) -> tuple[Floats, tuple[float, ...]]:
        """Return ln of the area over the thin one, on a grid of ln sigma and ln tau, and the grid.

        The integral of f(phi) is the sum over lines of that of each one's Gaussian times
        f(phi) / phi, so every line brings its own nodes.
        """
        offsets_kms, height = self._offsets_kms, self._gaussians.height
        span_kms = max(float(np.ptp(offsets_kms)), 1e-3)
        ln_sigma = np.log(span_kms * np.geomspace(2e-4, 5, 96))
        ln_tau = np.log(np.geomspace(*TAU_LIMITS, 64))
        nodes = np.linspace(-5, 5, 21)
        weights = np.outer(height, np.exp(-0.5 * nodes**2)).ravel()
        table = np.empty((len(ln_sigma), len(ln_tau)))
        for row, sigma_kms in enumerate(np.exp(ln_sigma)):
            at = offsets_kms / sigma_kms
            squared = np.square(np.add.outer(at, nodes).reshape(-1, 1) - at)
            depth = np.outer(
                np.exp(ln_tau), (np.exp(-0.5 * np.minimum(squared, 150)) * height).sum(1)
            )
            table[row] = np.log((-np.expm1(-depth) / depth * weights).sum(1) / weights.sum())
        grid = ln_sigma[0], ln_sigma[1] - ln_sigma[0], ln_tau[0], ln_tau[1] - ln_tau[0]
        return table, tuple(map(float, grid))


def _fluxes(table: LineTable) -> tuple[Floats, list[list[int]]]:
    """Return each line's fixed factor, and which of the free ratios multiply it."""
    by_name = {line.name: line for line in table.lines}
    free = [line.name for line in table.lines if line.limits]
    factors, ratios_of = np.ones(len(table.lines)), []
    for row, line in enumerate(table.lines):
        chain = [line]
        while parent := chain[-1].relative_to:
            chain.append(by_name[parent])
        factors[row] = math.prod(link.weight for link in chain if not link.limits)
        ratios_of.append([free.index(link.name) for link in chain if link.limits])
    return factors, ratios_of


@functools.lru_cache(16)
def multiplet_line(table: LineTable, instrument_kms: float, is_thick: bool) -> MultipletLine:
    return MultipletLine(table, instrument_kms, is_thick)
