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
from linenest.arrays import Floats, Records
from linenest.atomic.instrument import width_at
from linenest.atomic.lines import Transition
from linenest.constants import C_KMS
from linenest.io.resolution import Resolution

_N_BAND = 200  # samples


@dataclass(frozen=True)
class Panel:
    """One used line in one arm. Arrays are by fitted pixel, and fluxes are over the continuum."""

    line: str
    ion: str
    arm: int
    window_kms: Pair
    fwhm_kms: float
    wave_aa: Floats
    velocity_kms: Floats
    flux: Floats
    error: Floats
    continuum: Floats  # in the input's unit
    model: Floats  # the best fit, with all absorption
    neighbours: Floats  # what absorption outside the system lets through
    components: Floats  # (components, pixels): each of this ion's alone
    centres_kms: Floats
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
    def __init__(self, result: Systems, index: int) -> None:
        self.result, self.index, self.options = result, index, result.options
        self.row, self.rows = result.part("systems", index), result.part("absorbers", index)
        self.ions = [row["ion"].decode() for row in self.rows if row["status"] != b"failed"]
        self.pixels = result.part("pixels", index)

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
        sources, owner = sources.reshape(-1, len(self.ions), 3), np.repeat(numbers, numbers)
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

    def panels(self, *, band: bool) -> list[Panel]:
        panels, table = [], self.result.part("components", self.index)
        plain = self.options.model_copy(update={"fillers": 0, "continuum": 1.0})
        for index, ion in enumerate(self.ions):
            system = self._system([ion], self.pixels["continuum"], np.ones(len(self.pixels)))
            components = self.sources(table[table["ion"] == ion.encode()])
            alone, spread = np.empty((0, len(self.pixels))), None
            if len(components) or band:
                model = Model.of(system, plain).flat()
                alone = model.predict(components).passed
                spread = self._spread(model, index) if band else None
            for line in system.used:
                panels += self._panels_of(system, line, components[:, 1], alone, spread)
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
        system: System,
        line: Transition,
        centres_kms: Floats,
        alone: Floats,
        spread: Floats | None,
    ) -> list[Panel]:
        pixels, (low, high), panels = system.pixels, system.window_kms, []
        velocity_kms = system.velocity_kms(line, pixels["wave"])
        model = pixels["model"] / pixels["continuum"]
        ends_kms = np.array(
            [velocity_kms[pixels["region"] == k][[0, -1]] for k in set(pixels["region"])]
        )
        margins_kms = np.minimum(low - ends_kms[:, 0], ends_kms[:, 1] - high)
        lengths_kms = 0.5 * (np.diff(ends_kms) - (high - low))
        margin_kms = max(min(margins_kms.max(), lengths_kms.min()), MARGIN_KMS)
        for region in np.unique(pixels["region"][system.near(line, (low - 50.0, high + 50.0))]):
            shown = (pixels["region"] == region) & system.near(
                line, (low - margin_kms, high + margin_kms)
            )
            seen = pixels[shown]
            band = None if spread is None else model[shown] + spread[:, shown] * seen["neighbours"]
            panels.append(
                Panel(
                    line=line.name,
                    ion=line.ion,
                    arm=int(seen["arm"][0]),
                    window_kms=system.window_kms,
                    fwhm_kms=float(seen["fwhm_kms"].mean()),
                    wave_aa=seen["wave"],
                    velocity_kms=velocity_kms[shown],
                    **{name: seen[name] for name in ("flux", "error", "continuum", "neighbours")},
                    model=model[shown],
                    components=alone[:, shown],
                    centres_kms=centres_kms,
                    band=band,
                )
            )
        return panels

    def chain(self) -> Chain:
        model, shared = self._sampled()
        numbers = self.result.part("samples/n_components", self.index)
        ln_l, continuum = np.empty((2, len(numbers)))
        components = np.full((len(numbers), self.options.max_components, 3), np.nan)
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
