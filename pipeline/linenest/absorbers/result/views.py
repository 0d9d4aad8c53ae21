"""A stored system, rebuilt for plots and for chain files without its input."""

from __future__ import annotations

import functools
from dataclasses import dataclass, replace

import numpy as np

from linenest.absorbers.infer.posterior import percentiles, thin
from linenest.absorbers.model.voigt import Model
from linenest.absorbers.options import Pair
from linenest.absorbers.prepare.continuum import Continuum
from linenest.absorbers.prepare.region import Region
from linenest.absorbers.prepare.system import MARGIN_KMS, System
from linenest.absorbers.prepare.transitions import Choice
from linenest.absorbers.result.systems import Systems
from linenest.arrays import Floats, Indices, Records
from linenest.atomic.instrument import width_at
from linenest.atomic.lines import Transition
from linenest.constants import C_KMS
from linenest.io.resolution import Resolution

_N_BAND = 200  # samples
_WINGS_KMS = 2000.0  # how far from a region a line may still dim it


@dataclass(frozen=True)
class Panel:
    """One used line in one arm. Arrays are by fitted pixel, and fluxes are over the continuum."""

    line: str
    ion: str
    arm: int
    z: float  # of zero velocity: the system's, unless this ion lies at another
    window_kms: Pair
    fwhm_kms: float
    wave_aa: Floats
    velocity_kms: Floats
    flux: Floats
    error: Floats
    continuum: Floats  # in the input's unit
    model: Floats  # the best fit, with all absorption
    own: Floats  # what this line of the system lets through, alone
    blends: Floats  # what the fit's other lines let through, of this ion or another
    neighbours: Floats  # what absorption outside the system lets through
    components: Floats  # (components, pixels): each one's share of `own`
    centres_kms: Floats
    phases: tuple[str, ...]  # of each component; empty texts if there are none
    gaps: Indices  # the pixels before which some are masked or missing
    band: Floats | None  # (2, pixels): the model's 16th and 84th percentiles


@dataclass(frozen=True)
class Chain:
    """By stored sample."""

    ln_likelihood: Floats
    n_components: Floats
    components: Floats  # (samples, most components, 3): log N, z and b of the first ion, or NaN
    continuum: Floats  # its mean level
    fwhm_kms: Floats
    fillers: Floats  # (samples, --fillers, 3): log N, observed wavelength and b


class View:
    def __init__(self, result: Systems, index: int, fit: int | None = None) -> None:
        """`fit` picks one of the separate fits that a system of several phases is made of."""
        self.result, self.index, self.options = result, index, result.options
        self.row, self.rows = result.part("systems", index), result.part("absorbers", index)
        self.ions = [row["ion"].decode() for row in self.rows if row["status"] != b"failed"]
        self.pixels = result.part("pixels", index)
        is_held = self.rows["status"] != b"failed"
        self._is_own = (self.rows["fit"][is_held] == fit) | (fit is None)
        if fit is not None:
            self.ions = [ion for ion, is_own in zip(self.ions, self._is_own, strict=True) if is_own]
            self.pixels = self.pixels[self.pixels["fit"] == fit]
            self.pixels["region"] -= self.pixels["region"][0]

    def _fits(self) -> list[View]:
        """Return a view of each of the fits, or none if there is just one."""
        fits = np.unique(self.pixels["fit"]).tolist()
        return [View(self.result, self.index, fit) for fit in fits if len(fits) > 1]

    def _system(self, ions: list[str], unit: Floats, passed: Floats) -> System:
        pixels = self.pixels.copy()
        pixels["flux"] /= unit
        pixels["error"] /= unit
        cuts = np.flatnonzero(np.diff(pixels["region"])) + 1
        regions = tuple(
            Region(
                part,
                Resolution("stored", part["wave"], part["fwhm_kms"].astype(float)),
                replace(Continuum.fixed(len(part)), level=level),
            )
            for part, level in zip(np.split(pixels, cuts), np.split(passed, cuts), strict=True)
        )
        window_kms = float(self.row["vmin_kms"]), float(self.row["vmax_kms"])
        choices = tuple(choice for choice in self._choices if choice.line.ion in ions)
        return System(float(self.row["z"]), window_kms, MARGIN_KMS, tuple(ions), choices, regions)

    @functools.cached_property
    def _choices(self) -> list[Choice]:
        return [
            Choice(
                Transition(
                    row["line"].decode().split()[0], row["wavelength"], row["f"], row["gamma"], ""
                ),
                "" if row["used"] else "unused",
            )
            for row in self.result.part("lines", self.index)
        ]

    def sources(self, records: Records) -> Floats:
        """Return log N, velocity and b along the last axis."""
        velocity_kms = C_KMS * np.log((1.0 + records["z"]) / (1.0 + self.row["z"]))
        return np.stack([records["logn"], velocity_kms, records["b"]], axis=-1)

    @functools.cached_property
    def samples(self) -> dict[int, Floats]:
        """The sources of the samples with each number, shape (samples, number, ions, 3)."""
        numbers = self.result.part("samples/n_components", self.index)
        sources = self.sources(self.result.part("samples/components", self.index))
        sources, owner = sources.reshape(-1, len(self._is_own), 3), np.repeat(numbers, numbers)
        sources = sources[:, self._is_own]
        return {
            int(m): sources[owner == m].reshape(count, m, len(self.ions), 3)
            for m, count in zip(*np.unique(numbers, return_counts=True), strict=True)
        }

    def _sampled(self) -> tuple[Model, Floats]:
        """Return the model as it was sampled, neighbours fixed, and each sample's shared part."""
        ones, options = np.ones(len(self.pixels)), self.options
        unit = ones if options.levels else self.pixels["continuum"]
        passed = self.pixels["neighbours"] if options.finds_neighbours else ones
        system = self._system(self.ions, unit, passed)
        system = replace(system, fwhm_range_kms=options.fwhm_range)
        model = Model.of(system, options.model_copy(update={"tie": "z"})).flat()
        return model, self._shared[:, : model.kernel.n_shared]

    @functools.cached_property
    def _shared(self) -> Floats:
        shared = self.result.part("samples/shared", self.index)
        return np.array(shared.reshape(self.options.samples, -1), float)

    @functools.cached_property
    def _normalised(self) -> System:
        return self._system(self.ions, self.pixels["continuum"], np.ones(len(self.pixels)))

    def _model_of(self, system: System) -> Model:
        plain = {"fillers": 0, "continuum": 1.0, "tie": "z"}
        return Model.of(system, self.options.model_copy(update=plain)).flat()

    def _passed(self, line: Transition, rows: Records) -> tuple[Floats, Floats]:
        """Return what one line of some components lets through: of all together, and of each."""
        whole, sources = self._normalised, self.sources(rows)
        together, each = np.ones(len(self.pixels)), np.ones((len(rows), len(self.pixels)))
        apart_kms = whole.velocity_kms(line, self.pixels["wave"]) - sources[:, 1:2]
        is_close = np.abs(apart_kms) < _WINGS_KMS
        if not is_close.any():
            return together, each
        regions = np.unique(whole.pixels["region"][is_close.any(axis=0)])
        is_near, is_seen = np.isin(whole.pixels["region"], regions), is_close.any(axis=1)
        sources = sources[is_seen]
        model = self._model_of(
            replace(
                whole,
                window_kms=(sources[:, 1].min() - 1.0, sources[:, 1].max() + 1.0),
                ions=(line.ion,),
                choices=(Choice(line, ""),),
                regions=tuple(whole.regions[k] for k in regions),
            )
        )
        together[is_near] = model.predict(sources.reshape(1, -1)).passed[0]
        each[np.ix_(is_seen, is_near)] = model.predict(sources).passed
        return together, each

    def panels(self, *, band: bool) -> list[Panel]:
        if not self.ions:
            return []
        if fits := self._fits():
            panels = [panel for fit in fits for panel in fit.panels(band=band)]
            return sorted(panels, key=lambda panel: self.ions.index(panel.ion))
        whole, table, panels = self._normalised, self.result.part("components", self.index), []
        of_ion = {ion: table[table["ion"] == ion.encode()] for ion in self.ions}
        passed = {c.line: self._passed(c.line, of_ion[c.line.ion]) for c in whole.choices}
        for index, ion in enumerate(self.ions):
            rows, spread = of_ion[ion], None
            if band and len(rows):
                choices = tuple(c for c in whole.choices if c.line.ion == ion)
                alone = replace(whole, ions=(ion,), choices=choices)
                spread = self._spread(self._model_of(alone), index)
            for line in whole.used_of(ion):
                others = [together for other, (together, _) in passed.items() if other != line]
                blends = np.prod([np.ones(len(self.pixels)), *others], axis=0)
                panels += self._panels_of(line, rows, *passed[line], blends, spread)
        return panels

    def _spread(self, model: Model, ion: int) -> Floats:
        """Return how far the 16th and 84th percentiles of an ion's profile lie from its median."""
        step = max((self.options.samples or 1) // _N_BAND, 1)
        some = [
            each[thin(len(each), len(each) // step or 1), :, ion] for each in self.samples.values()
        ]
        passed = [model.predict(each.reshape(len(each), 3 * each.shape[1])).passed for each in some]
        low, middle, high = percentiles(np.vstack(passed))
        return np.array([low - middle, high - middle])

    def _panels_of(
        self,
        line: Transition,
        rows: Records,
        own: Floats,
        alone: Floats,
        blends: Floats,
        spread: Floats | None,
    ) -> list[Panel]:
        system = self._normalised
        pixels, (low, high), panels = system.pixels, system.window_kms, []
        seen_kms = self.sources(rows)[alone.min(axis=1) < 1.0, 1]
        if len(seen_kms) and not np.any(
            (low - MARGIN_KMS < seen_kms) & (seen_kms < high + MARGIN_KMS)
        ):
            system = replace(system, z=float(rows["z"][np.argmin(alone.sum(axis=1))]))
        has_phases = "phase" in (rows.dtype.names or ())
        phases = tuple(str(row["phase"].astype(str)) if has_phases else "" for row in rows)
        velocity_kms = system.velocity_kms(line, pixels["wave"])
        model = pixels["model"] / pixels["continuum"]
        ends_kms = np.array(
            [velocity_kms[pixels["region"] == k][[0, -1]] for k in set(pixels["region"])]
        )
        margins_kms = np.minimum(low - ends_kms[:, 0], ends_kms[:, 1] - high)
        lengths_kms = 0.5 * (np.diff(ends_kms) - (high - low))
        margin_kms = max(min(margins_kms.max(), lengths_kms.min()), MARGIN_KMS)
        # Only the FWHM of a tabulated line-spread function is stored. So where this line does the
        # absorbing, it takes up the difference from the stored model.
        others, depth = blends * pixels["neighbours"], 1.0 - own
        share = np.maximum(depth, 1e-3) * bool(len(rows))
        own = own + (model - own * others) * share / (share + np.abs(1.0 - others) + 1e-9)
        is_inner = system.near(line, (low - 50.0, high + 50.0))
        is_shown = np.isin(pixels["region"], pixels["region"][is_inner])
        is_shown &= system.near(line, (low - margin_kms, high + margin_kms))
        for arm in np.unique(pixels["arm"][is_inner]):
            (shown,) = np.nonzero(is_shown & (pixels["arm"] == arm))
            shown = shown[np.unique(pixels["wave"][shown], return_index=True)[1]]
            seen = pixels[shown]
            band = None if spread is None else model[shown] + spread[:, shown] * seen["neighbours"]
            width_aa = seen["wave_high"] - seen["wave_low"]
            is_gap = np.diff(seen["wave"]) > 0.75 * (width_aa[1:] + width_aa[:-1])
            panels.append(
                Panel(
                    line=line.name,
                    ion=line.ion,
                    arm=int(arm),
                    z=system.z,
                    window_kms=system.window_kms,
                    fwhm_kms=float(seen["fwhm_kms"].mean()),
                    wave_aa=seen["wave"],
                    velocity_kms=velocity_kms[shown],
                    **{name: seen[name] for name in ("flux", "error", "continuum", "neighbours")},
                    model=model[shown],
                    own=own[shown],
                    blends=blends[shown],
                    components=alone[:, shown],
                    centres_kms=system.velocity_kms(line, line.wavelength_aa * (1.0 + rows["z"])),
                    phases=phases,
                    gaps=1 + np.flatnonzero(is_gap),
                    band=band,
                )
            )
        return panels

    def chain(self) -> Chain:
        if fits := self._fits():
            return fits[0].chain()
        model, shared = self._sampled()
        numbers = self.result.part("samples/n_components", self.index)
        ln_l, continuum = np.empty((2, len(numbers)))
        components = np.full((len(numbers), max(self.options.max_components, *numbers), 3), np.nan)
        for m, sources in self.samples.items():
            has_m = numbers == m
            fit = model.predict(model.point(shared[has_m], sources))
            ln_l[has_m], continuum[has_m] = fit.ln_likelihood, fit.continuum.mean(axis=1)
            components[has_m, :m] = sources[:, :, 0]
        components[..., 1] = model.system.redshift(components[..., 1])
        fwhm_kms = np.full(len(numbers), self.row["fwhm_kms"])
        if self.options.fwhm_range:
            fwhm_kms = width_at(shared[:, model.n_nuisances - 1], self.options.fwhm_range)
        if not self.options.levels:
            continuum[:] = self.row["continuum"]
        fillers = model.fillers(shared)
        for filler in fillers.reshape(-1, 3):
            filler[1] = model.zone_of(filler[1]).wave_aa(filler[1])
        return Chain(ln_l, numbers, components, continuum, fwhm_kms, fillers)
