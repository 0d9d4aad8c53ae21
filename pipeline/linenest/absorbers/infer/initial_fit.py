"""A first model of everything in the fitted pixels, built one source at a time without sampling.

A source is a component, absorption by a fitted ion outside the window, or an unrelated single
line. Each step takes whichever raises Laplace's evidence the most.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from linenest.absorbers.model.voigt import Model, compiled
from linenest.absorbers.options import AbsorberOptions, Pair
from linenest.absorbers.prepare.system import aim_kms
from linenest.arrays import Floats
from linenest_kernels.backend.cache import run_compiled
from linenest_kernels.models.voigt.initial_fit import B_KMS, LOGN, SNR, VELOCITY, settle
from linenest_kernels.models.voigt.model import SOURCE_SIZE
from linenest_kernels.sampler.workspace import Settings, Workspace, new_workspace

MOST_COMPONENTS = 30
_COMPONENT_SNR, _NEIGHBOUR_SNR = 2.3, 3.0  # a weaker dip cannot pay for a source
_SAME_ION_KMS = 1000.0  # between absorbers of a fitted ion, so near to one of its systems
_PRIOR_SPACING_KMS = 3000.0  # between unrelated lines, until the surroundings show it
_FOREST_SPACING_KMS = 300.0  # whose lines blend, so that counting dips misses most
_LONE_SHARE = 0.5  # of the dips around: the rest are the partners of others, as in a doublet
_LEAST_GAIN = 3.0  # in ln L: Laplace overrates a source that the data barely see
_AIM_SHARE, _AIM_SIGMA = 0.85, 0.1  # of systems, and of the window: how near to z they lie
# Components cluster, so among other lines one far from the rest is more readily unrelated.
GROUP_KMS, _ISOLATED_SHARE = 100.0, 0.1
_MANY_LINES = 5
_HOPELESS = 12.0  # in ln Z


@dataclass(frozen=True)
class InitialFit:
    """One mode of one model."""

    model: Model
    theta: Floats
    ln_evidence: float  # with the chance of there being such neighbours
    ln_likelihood: float
    dips: Floats  # the best that remains in the window, and then in each of the zones

    @property
    def n_components(self) -> int:
        return (len(self.theta) - self.model.kernel.n_shared) // self.model.layout.size

    @property
    def score(self) -> float:
        """The logarithm of the posterior, under the default prior on the number."""
        return self.ln_evidence - self.n_components * math.log(2.0)

    @property
    def sources(self) -> Floats:
        return np.asarray(self.model.sources(self.theta[None])[0])

    @property
    def limits_kms(self) -> list[Pair]:
        kernel = self.model.kernel
        places = range(self.model.n_nuisances + 1, kernel.n_shared, SOURCE_SIZE)
        return [(kernel.lower[at], kernel.upper[at]) for at in places]


def new_work(model: Model, size: int) -> Workspace:
    return new_workspace(
        Settings(max_proposals=1, max_batches=0, max_levels=0), size, model.kernel.rows_shape(size)
    )


class InitialFitter:
    def __init__(self, model: Model, options: AbsorberOptions) -> None:
        system = model.system
        self.model = model
        # With one transition, a line in the window cannot be told from a component.
        has_singles = len(system.used) > 1
        zones = [zone for zone in model.zones if zone.ion or has_singles]
        self.zones = zones if options.finds_neighbours else []
        self.most_fillers = min(12 + 2 * len(system.regions), 24)
        n_dips = 1.0 + _LONE_SHARE * float(np.mean([region.n_dips for region in system.regions]))
        searched_kms = float(np.mean([region.searched_kms for region in system.regions]))
        # Lines come in groups, so each that is found makes the next likelier (a Polya process).
        self._single_kms = (_PRIOR_SPACING_KMS + searched_kms) / n_dips
        self._single_kms += sum(
            zone.high_kms - zone.low_kms for zone in model.zones if not zone.ion
        )
        self._is_crowded = any(region.n_dips for region in system.regions)
        if self._is_crowded and system.in_forest.all():
            self._single_kms = _FOREST_SPACING_KMS
        self._dips = np.zeros((1 + len(self.zones), B_KMS + 1))
        self._dips[:, :3] = [
            (0.0, *system.window_kms),
            *((1.0, zone.low_kms, zone.high_kms) for zone in self.zones),
        ]
        self._work = new_work(model, model.kernel.n_shared + 4 * model.layout.size)

    def settle(self, model: Model, theta: Floats, n_starts: int = 0) -> InitialFit:
        """Climb from `theta`, or from that many places for the component that it ends with."""
        kernel, theta, dips = model.kernel, np.array(theta), self._dips.copy()
        if len(theta) > len(self._work.local.theta):
            self._work = new_work(model, 2 * len(theta))
        work, m = self._work, (len(theta) - kernel.n_shared) // kernel.block_size
        arguments = theta, np.empty((n_starts, len(theta))), dips, work.stream, work.local
        ln_z, ln_l = run_compiled(compiled(settle), kernel, m, *arguments, work.scratch)
        fit = InitialFit(model, theta, ln_z + math.lgamma(m + 1.0), ln_l, dips)
        if not self.zones:
            return fit
        ln_chance, n_singles = (
            _n_isolated(fit) * math.log(_ISOLATED_SHARE) if self._is_crowded else 0.0,
            0,
        )
        for low, high in fit.limits_kms:
            is_single = not model.zone_of(0.5 * (low + high)).ion
            n_singles += is_single
            rate = n_singles / self._single_kms if is_single else 1.0 / _SAME_ION_KMS
            ln_chance += math.log(rate * (high - low))
        return replace(fit, ln_evidence=fit.ln_evidence + ln_chance)

    def blank(self) -> InitialFit:
        return self.settle(self.model, self.model.kernel.guess, 1)

    def with_component(self, fit: InitialFit, n_starts: int) -> InitialFit:
        theta = np.append(fit.theta, np.zeros(fit.model.layout.size))
        return self.settle(fit.model, theta, n_starts)

    def with_neighbour(self, fit: InitialFit, index: int) -> InitialFit:
        """Add a filler at the dip of one zone, free to move by its own width."""
        zone, dip = self.zones[index], fit.dips[1 + index]
        reach_kms = 1.5 * max(dip[B_KMS], self.model.system.fwhm_kms[1])
        place_kms, at = dip[VELOCITY], fit.model.kernel.n_shared
        limits = max(place_kms - reach_kms, zone.low_kms), min(place_kms + reach_kms, zone.high_kms)
        model = fit.model.with_fillers([*fit.limits_kms, limits])
        block = model.filler_prior.to_blocks(dip[LOGN:])
        return self.settle(model, np.concatenate([fit.theta[:at], block, fit.theta[at:]]))

    def without_neighbour(self, fit: InitialFit, index: int) -> InitialFit:
        limits, at = fit.limits_kms, fit.model.n_nuisances + SOURCE_SIZE * index
        model = fit.model.with_fillers(limits[:index] + limits[index + 1 :])
        return self.settle(model, np.delete(fit.theta, slice(at, at + SOURCE_SIZE)))

    def without_component(self, fit: InitialFit, index: int) -> InitialFit:
        size = fit.model.layout.size
        at = fit.model.kernel.n_shared + size * index
        return self.settle(fit.model, np.delete(fit.theta, slice(at, at + size)))

    def _best_zones(self, fit: InitialFit, least_snr: float) -> list[int]:
        """Return the zones with the deepest dip for a single line, and for a fitted ion."""
        snr, best = fit.dips[1:, SNR], {}
        for index in np.argsort(snr).tolist():
            if snr[index] > least_snr:
                best[bool(self.zones[index].ion)] = index
        return list(best.values())

    def _step(self, fit: InitialFit) -> InitialFit:
        """Return the best fit with one more source, or the same."""
        best, gain = fit, 0.0
        may_grow = fit.n_components < MOST_COMPONENTS
        if may_grow and fit.dips[0, SNR] > _COMPONENT_SNR:
            grown = self.with_component(fit, 2)
            best, gain = _better(best, grown), grown.ln_likelihood - fit.ln_likelihood
        with_component = best
        # A line gains about half its squared S/N, and a box underrates it by a little.
        least_snr = max(_NEIGHBOUR_SNR, math.sqrt(1.3 * max(gain, 0.0)))
        has_room = fit.model.kernel.n_fillers < self.most_fillers
        for index in self._best_zones(fit, least_snr) if has_room else ():
            best = _better(best, self.with_neighbour(fit, index))
        if best is not with_component and may_grow and fit.n_components:
            best = _better(best, self.with_component(fit, 6))
        return best

    def complete(self, fit: InitialFit) -> InitialFit:
        """Add sources while they pay, and drop or convert those that later ones made needless."""
        for _ in range(3):
            while (grown := self._step(fit)) is not fit:
                fit = grown
            if (pruned := self._prune(fit)) is fit:
                break
            fit = pruned
        if self.zones and len(fit.model.system.used) >= _MANY_LINES:
            for index in reversed(range(fit.model.kernel.n_fillers)):
                fewer = self.without_neighbour(fit, index)
                fit = fewer if _only_reshapes(fit, index, fewer) else fit
        return fit

    def _prune(self, fit: InitialFit) -> InitialFit:
        if not self.zones or not fit.model.kernel.n_fillers:
            return fit
        for index in reversed(range(fit.model.kernel.n_fillers)):
            fewer = self.without_neighbour(fit, index)
            if fewer.dips[0, SNR] > _COMPONENT_SNR and fewer.n_components < MOST_COMPONENTS:
                fewer = _better(fewer, self.with_component(fewer, 3))
            fit = _better(fit, fewer, 0.1)
        for index in reversed(range(fit.n_components)):
            fit = _better(fit, self.without_component(fit, index), 0.1)
        return fit

    def ln_rival(self, fit: InitialFit) -> float:
        """Return ln Z with unrelated lines in the components' place, less the fit's.

        It is -inf if no line is there or worth adding, since that is the model with no absorber.
        """
        best = self.settle(fit.model, fit.theta[: fit.model.kernel.n_shared])
        most_cost = fit.ln_likelihood - fit.score + _HOPELESS
        for _ in range(self.most_fillers):
            singles = [k for k in self._best_zones(best, _NEIGHBOUR_SNR) if not self.zones[k].ion]
            if not singles or best.ln_likelihood - best.score > most_cost:
                break
            if (more := _better(best, self.with_neighbour(best, singles[0]))) is best:
                break
            best = more
        return best.ln_evidence - fit.ln_evidence if best.model.kernel.n_fillers else -math.inf


def _only_reshapes(fit: InitialFit, index: int, without: InitialFit) -> bool:
    """Whether a neighbour lies within a line that has no absorption to spare without it.

    It then mends the local resolution or wavelengths, and takes column from the system to do so.
    Only where many other lines hold the components is the lack of an excess a sign of that.
    """
    system, best = without.model.system, without.model.predict(without.theta[None])
    error = system.pixels["error"] * system.by_region(
        [region.error_scale for region in system.regions]
    )
    centre = int(np.argmin(fit.model.fillers_alone(fit.theta)[index]))
    is_absorbed = 1.0 - best.passed[0] > error
    run = np.cumsum(~is_absorbed)
    in_line = is_absorbed & (run == run[centre])
    excess = ((best.continuum[0] * best.passed[0] - system.pixels["flux"]) / error)[in_line]
    return bool(is_absorbed[centre] and excess.sum() < _NEIGHBOUR_SNR * math.sqrt(len(excess)))


def _n_isolated(fit: InitialFit) -> int:
    """Return how many times the components part into groups."""
    if fit.n_components < 2:
        return 0
    gaps_kms = np.diff(np.sort(fit.sources[:, 0, 1]))
    return int(np.sum(gaps_kms > max(GROUP_KMS, fit.model.system.fwhm_kms[1] * 2.0)))


def ln_aim(fit: InitialFit) -> float:
    """Return the prior density of where the system's column lies, over that of an even one.

    A system is expected near its stated redshift. Noise and unrelated lines may lie anywhere.
    """
    logn, velocity_kms, _ = fit.sources[:, 0].T
    low, high = window_kms = fit.model.system.window_kms
    offsets = (velocity_kms - aim_kms(window_kms)) / (_AIM_SIGMA * (high - low))
    peak = np.average(np.exp(-0.5 * offsets**2), weights=10.0**logn)
    return math.log(_AIM_SHARE * peak / (math.sqrt(2.0 * math.pi) * _AIM_SIGMA) + 1.0 - _AIM_SHARE)


def _better(first: InitialFit, second: InitialFit, by: float = 0.0) -> InitialFit:
    is_idle = len(second.theta) > len(first.theta) and (
        second.ln_likelihood < first.ln_likelihood + _LEAST_GAIN
    )
    return second if second.score > first.score + by and not is_idle else first
