"""The search for the likeliest account of the fitted pixels, with the system and without it.

An account is a set of components and of neighbours, which are interlopers or lines of known ions.
Accounts are compared by Laplace's evidence under the prior of `model.population`. They only choose
what is sampled: no odds from here enter a result.
"""

from __future__ import annotations

import functools
import math
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from linenest.absorbers.entries import call
from linenest.absorbers.model import population
from linenest.absorbers.model.grid import Zone
from linenest.absorbers.model.voigt import Model, Prediction
from linenest.absorbers.options import MOST_COMPONENTS, AbsorberOptions, Pair
from linenest.absorbers.prepare.system import aim_kms
from linenest.absorbers.records import P_DETECTED
from linenest.arrays import Bools, Floats
from linenest.constants import C_KMS
from linenest.samplers.native import workspace_for
from linenest_kernels.models.voigt.initial_fit import B_KMS, LOGN, SNR, VELOCITY, settle
from linenest_kernels.models.voigt.model import SOURCE_SIZE
from linenest_kernels.sampler.workspace import Settings, Workspace

_LEAST_GAIN = 3.0  # in ln L: Laplace overrates a source that the data barely see
_LEAST_SNR = math.sqrt(2.0 * _LEAST_GAIN)
SATURATED_DEPTH = 3.0  # the pixels cannot tell a greater optical depth from this
SEEN_SNR = 3.0  # at which a line shows
_CLIMBS_ONLY = Settings(max_proposals=1, max_batches=0, max_levels=0)
LN_DECISIVE = math.log(P_DETECTED / (1.0 - P_DETECTED))


@dataclass(frozen=True)
class InitialFit:
    """One mode of one account."""

    model: Model
    theta: Floats
    ln_even: float  # the posterior if components, and neighbours, lay anywhere within their limits
    ln_likelihood: float
    dips: Floats  # the best that remains in the window, and then in each of the zones
    is_clumped: bool
    has_zones: bool

    @property
    def n_components(self) -> int:
        return (len(self.theta) - self.model.kernel.n_shared) // self.model.layout.size

    @functools.cached_property
    def ln_posterior(self) -> float:
        ln_z = self.ln_even + self.ln_neighbours_prior
        if self.n_components and self.is_clumped:
            ln_z += float(self.model.ln_clumping(self.sources[None])[0])
        return ln_z

    @functools.cached_property
    def ln_neighbours_prior(self) -> float:
        """ln of the prior probability that there are neighbours within the fillers' limits."""
        model, members = self.model, defaultdict(list)
        if not (self.has_zones and model.kernel.n_fillers):
            return 0.0
        for index, place_kms in enumerate(self.neighbours[:, 1].tolist()):
            members[model.zone_of(place_kms)].append(index)
        ln_prior, line = 0.0, model.system.strongest[0]
        for zone, own in members.items():
            ln_prior += float(population.ln_clumps_density(self.neighbours[own], zone.rate, line))
        return ln_prior + sum(math.log(high - low) for low, high in model.filler_limits_kms)

    @functools.cached_property
    def sources(self) -> Floats:
        return np.asarray(self.model.sources(self.theta[None])[0])

    @functools.cached_property
    def neighbours(self) -> Floats:
        return np.asarray(self.model.fillers(self.theta[None])[0])

    @property
    def merit(self) -> float:
        """An account with the system is kept, to be sampled, unless it is decisively worse."""
        return self.ln_posterior + LN_DECISIVE * bool(self.n_components)

    @functools.cached_property
    def best(self) -> Prediction:
        return self.model.predict(self.theta[None])

    @property
    def core_kms(self) -> Pair:
        """The range of the strongest component near z, or else anywhere, or the window."""
        system = self.model.system
        if not self.n_components:
            return system.window_kms
        aim, sources = aim_kms(system.window_kms), self.sources[:, 0].tolist()
        _, velocity_kms, b_kms = max(
            sources, key=lambda source: (abs(source[1] - aim) < population.GAP_KMS, source[0])
        )
        reach_kms = math.hypot(1.2 * b_kms, 0.7 * system.fwhm_kms[1])
        return velocity_kms - reach_kms, velocity_kms + reach_kms

    def passed_by(self, components: list[int]) -> Floats:
        """Return what some of the components let through together, by pixel."""
        return np.asarray(self.alone[components].prod(axis=0))

    @functools.cached_property
    def alone(self) -> Floats:
        """What each component lets through, shape (components, pixels)."""
        return self.model.sources_alone(self.theta, self.sources[:, None])

    def snrs(self, passed: Floats, span_kms: Pair) -> Floats:
        """Return the S/N in each used line of one source, given what it alone lets through."""
        total, system = self.best.passed[0], self.model.system
        signal = (1.0 - passed) * total / np.maximum(passed, total + 1e-9)
        signal *= self.model.kernel.precision
        return np.asarray(np.sqrt(_within(system.used_kms, span_kms) @ signal**2))

    def is_confirmed(self, passed: Floats, span_kms: Pair) -> bool:
        """Whether a source shows in two lines."""
        return bool(np.count_nonzero(self.snrs(passed, span_kms) > SEEN_SNR) > 1)

    def interlopers_kms(self) -> Floats:
        """Return each interloper's velocity in each used line, or NaN for another neighbour."""
        system, wave_aa = self.model.system, []
        for place_kms in self.neighbours[:, 1].tolist():
            zone = self.model.zone_of(place_kms)
            wave_aa.append(math.nan if zone.ion else zone.wave_aa(place_kms))
        return np.array([system.velocity_kms(line, np.array(wave_aa)) for line in system.used]).T


def new_work(model: Model, size: int) -> Workspace:
    """Return scratch arrays for climbs. Their size is rounded up, so that like fits share them."""
    size = max(1 << (size - 1).bit_length(), 16)
    return workspace_for(_CLIMBS_ONLY, size, model.kernel.rows_shape(size))


class InitialFitter:
    def __init__(self, model: Model, options: AbsorberOptions) -> None:
        system = model.system
        self.model, self._is_clumped = model, options.preset.clumps_components
        self.zones = model.zones if options.finds_neighbours else []
        self.most_fillers = min(12 + 2 * len(system.regions), 24)
        self._dips = np.zeros((1 + len(self.zones), B_KMS + 1))
        self._dips[:, :3] = [
            (0.0, *system.window_kms),
            *((1.0, zone.low_kms, zone.high_kms) for zone in self.zones),
        ]
        self._work = new_work(model, model.kernel.n_shared + 4 * model.layout.size)
        self._stream = np.zeros_like(self._work.stream)

    def settle(self, model: Model, theta: Floats, n_starts: int = 0) -> InitialFit:
        """Climb from `theta`, or from that many places for the component that it ends with."""
        kernel, theta, dips = model.kernel, np.array(theta), self._dips.copy()
        if len(theta) > len(self._work.local.theta):
            self._work = new_work(model, len(theta))
        work, m = self._work, (len(theta) - kernel.n_shared) // kernel.block_size
        arguments = theta, np.empty((n_starts, len(theta))), dips, self._stream, work.local
        ln_z, ln_l = call(settle, kernel, m, *arguments, work.scratch)
        ln_z += math.lgamma(m + 1.0)
        if m:
            ln_z += math.log1p(-population.FOLLOWED) + (m - 1) * math.log(population.FOLLOWED)
        return InitialFit(model, theta, ln_z, ln_l, dips, self._is_clumped, bool(self.zones))

    def blank(self) -> InitialFit:
        return self.settle(self.model, self.model.kernel.guess, 1)

    def with_component(self, fit: InitialFit, n_starts: int) -> InitialFit:
        return self.settle(
            fit.model, np.concatenate([fit.theta, np.zeros(fit.model.layout.size)]), n_starts
        )

    def with_neighbour(self, fit: InitialFit, index: int) -> InitialFit:
        """Add a filler at the dip of one zone."""
        zone, dip = self.zones[index], fit.dips[1 + index]
        limits, at = self._limits_kms(zone, dip[VELOCITY], dip[B_KMS]), fit.model.kernel.n_shared
        model = fit.model.with_fillers([*fit.model.filler_limits_kms, limits])
        block = model.filler_prior.to_blocks(dip[LOGN:])
        return self.settle(model, np.concatenate([fit.theta[:at], block, fit.theta[at:]]))

    def without(
        self,
        fit: InitialFit,
        neighbours: Collection[int] = (),
        components: Collection[int] = (),
        added: Floats | None = None,
    ) -> InitialFit:
        """Drop some sources, and perhaps add components, as rows of log N, velocity and b."""
        model, size = fit.model, fit.model.layout.size
        dropped = [
            *(
                model.n_nuisances + SOURCE_SIZE * k + i
                for k in neighbours
                for i in range(SOURCE_SIZE)
            ),
            *(model.kernel.n_shared + size * k + i for k in components for i in range(size)),
        ]
        if len(neighbours):
            limits = enumerate(model.filler_limits_kms)
            model = model.with_fillers([span for k, span in limits if k not in neighbours])
        theta = fit.theta[[k for k in range(len(fit.theta)) if k not in dropped]]
        if added is not None:
            theta = np.append(theta, model.layout.started_at(added))
        return self.settle(model, theta)

    def search(self) -> InitialFit:
        """Return the likeliest account that adding, dropping and relabelling sources leads to."""
        blank = self.blank()
        fit, system = self._grow(blank), self.model.system
        if system.is_damped and system.ions[0] == "HI" and not fit.n_components:
            # A window that is black throughout shows no dip to start from.
            damped = np.array([[20.5, aim_kms(system.window_kms), 30.0]])
            fit = _preferred(fit, self._grow(self.without(blank, added=damped)))
        if fit.model.kernel.n_fillers and not fit.n_components:
            # Neighbours may have taken the system's lines, one at a time.
            first = self.more_components(blank, 2)
            fit = fit if first is blank else _preferred(fit, self._grow(first))
        for _ in range(2 if self.zones else 0):
            before, fit = fit, self._release(self.claim(self._prune(fit)))
            if fit is before:
                break
            fit = self._grow(fit)
        return self._claim_cores(fit) if self.zones else fit

    def rival(self, fit: InitialFit) -> InitialFit:
        """Return the likeliest account with neighbours in the place of the system."""
        rival = self.without(fit, components=range(fit.n_components))
        # No account fits much better than `fit`, so one whose prior costs more cannot catch up.
        most_cost = fit.ln_likelihood - fit.ln_posterior + 2.0 * LN_DECISIVE
        while rival.ln_likelihood - rival.ln_posterior < most_cost:
            if (more := self._more_neighbours(rival, rival)) is rival:
                break
            rival = more
        return rival

    def more_components(self, fit: InitialFit, n_starts: int) -> InitialFit:
        """Try one more where a dip remains, or where a black trough could hide one."""
        if fit.n_components < MOST_COMPONENTS and (
            fit.dips[0, SNR] > _LEAST_SNR
            or (fit.n_components and fit.best.passed.min() < math.exp(-SATURATED_DEPTH))
        ):
            return _better(fit, self.with_component(fit, n_starts))
        return fit

    def _more_neighbours(self, fit: InitialFit, best: InitialFit) -> InitialFit:
        """Try the deepest dip for an interloper and for each ion, if it may improve on `best`."""
        if fit.model.kernel.n_fillers >= self.most_fillers:
            return best
        # A line gains about half its squared S/N, and a box underrates it.
        least_snr = math.sqrt(1.3 * max(best.ln_likelihood - fit.ln_likelihood, 2.0 * _LEAST_GAIN))
        by_snr = sorted((snr, k) for k, snr in enumerate(fit.dips[1:, SNR].tolist()))
        deepest = {self.zones[k].ion: k for snr, k in by_snr if snr > least_snr}
        for index in deepest.values():
            if (more := _better(fit, self.with_neighbour(fit, index))) is not fit:
                best = max(best, more, key=lambda other: other.ln_posterior)
        return best

    def _grow(self, fit: InitialFit) -> InitialFit:
        """Add the source that pays most, until none does."""
        while True:
            grown = self.more_components(fit, 2)
            best = self._more_neighbours(fit, grown)
            if best is not grown and fit.n_components:  # or the component was badly started
                best = max(best, self.more_components(fit, 6), key=lambda it: it.ln_posterior)
            if best is fit:
                return fit
            fit = best

    def _prune(self, fit: InitialFit) -> InitialFit:
        """Drop the sources that later ones made needless, or make a neighbour a component."""
        if not fit.model.kernel.n_fillers:
            return fit
        for index in reversed(range(fit.model.kernel.n_fillers)):
            fit = _preferred(fit, self.more_components(self.without(fit, [index]), 3))
        for index in reversed(range(fit.n_components)):
            fit = _preferred(fit, self.without(fit, components=[index]))
        return fit

    def claim(self, fit: InitialFit) -> InitialFit:
        """Try components in the place of all the interlopers that share a velocity."""
        if fit.model.kernel.n_fillers < 2:
            return fit
        velocity_kms, window_kms = fit.interlopers_kms(), fit.model.system.window_kms
        for span in population.clumps(velocity_kms[_within(velocity_kms, window_kms)]):
            velocity_kms = fit.interlopers_kms()
            is_member = _within(velocity_kms, span) & _within(velocity_kms, window_kms)
            members = np.flatnonzero(is_member.any(axis=1)).tolist()
            if len(members) < 2:
                continue
            # Those in the strongest line become components. The rest should be their other lines.
            sources = fit.neighbours[is_member[:, 0]][: MOST_COMPONENTS - fit.n_components]
            sources[:, 1] = velocity_kms[is_member[:, 0], 0][: len(sources)]
            trial = self.without(fit, members, added=sources)
            while (more := self.more_components(trial, 3)) is not trial:
                trial = more
            if trial.n_components > fit.n_components:
                fit = _preferred(fit, self._prune(self._grow(trial)))
        return self._claim_flanks(fit)

    def _claim_cores(self, fit: InitialFit) -> InitialFit:
        """Try more components in the place of the interlopers that lie on the system's lines.

        An unresolved saturated blend is too deep in its weaker lines for one broad component.
        """
        if not (fit.n_components and fit.model.kernel.n_fillers):
            return fit
        _, centres_kms, b_kms = fit.sources[:, 0].T
        reach_kms = np.hypot(b_kms, 0.5 * fit.model.system.fwhm_kms[1])
        is_near = np.abs(fit.interlopers_kms()[..., None] - centres_kms) < reach_kms
        if not (members := np.flatnonzero(is_near.any(axis=(1, 2))).tolist()):
            return fit
        trial = self.without(fit, members)
        while trial.n_components < MOST_COMPONENTS:  # such a misfit shows as no dip
            if (more := _better(trial, self.with_component(trial, 6))) is trial:
                break
            trial = more
        return _preferred(fit, self._grow(trial))

    def _claim_flanks(self, fit: InitialFit) -> InitialFit:
        """Try one broad component in the place of interlopers on both sides of the strongest."""
        if not fit.n_components or fit.model.kernel.n_fillers < 2:
            return fit
        velocity_kms, centre_kms = fit.interlopers_kms()[:, 0], 0.5 * sum(fit.core_kms)
        members = np.flatnonzero(_within(velocity_kms, fit.model.system.window_kms))
        apart_kms = velocity_kms[members] - centre_kms
        if not apart_kms.min(initial=0.0) < 0.0 < apart_kms.max(initial=0.0):
            return fit
        logn = math.log10(2.0 * np.sum(10.0 ** fit.neighbours[members, 0]))  # the core hid half
        b_kms = min(np.abs(apart_kms).mean(), 0.8 * fit.model.layout.priors[0].b_range_kms[1])
        broad = np.array([[logn, centre_kms, b_kms]])
        return _preferred(fit, self._grow(self.without(fit, members.tolist(), added=broad)))

    def _release(self, fit: InitialFit) -> InitialFit:
        """Try neighbours in the place of each clump that lies away from z and shows in one line."""
        aim = aim_kms(fit.model.system.window_kms)
        for span in population.clumps(fit.sources[:, 0, 1]) if fit.n_components else ():
            members = np.flatnonzero(_within(fit.sources[:, 0, 1], span)).tolist()
            if not members or span[0] < aim < span[1]:
                continue
            if fit.is_confirmed(fit.passed_by(members), span):
                continue
            trial = self._as_interlopers(fit, members, span)
            while (more := self._more_neighbours(trial, trial)) is not trial:
                trial = more
            if trial.ln_likelihood > fit.ln_likelihood - 2.0 * LN_DECISIVE:
                fit = _preferred(fit, self._prune(trial))
        return fit

    def _as_interlopers(self, fit: InitialFit, members: list[int], span_kms: Pair) -> InitialFit:
        """Turn components into interlopers, in the line that shows them best."""
        model, system = fit.model, fit.model.system
        line = system.used[int(np.argmax(fit.snrs(fit.passed_by(members), span_kms)))]
        centre_aa, limits, added = line.wavelength_aa * (1.0 + system.z), [], []
        shift_dex = math.log10(line.area_kms_cm2 / system.strongest[0].area_kms_cm2)
        for logn, velocity_kms, b_kms in fit.sources[members, system.ions.index(line.ion)].tolist():
            for zone in self.zones:
                place_kms = velocity_kms + C_KMS * math.log(centre_aa / zone.zero_aa)
                if not zone.ion and zone.low_kms < place_kms < zone.high_kms:
                    limits.append(self._limits_kms(zone, place_kms, b_kms))
                    added.append((logn + shift_dex, place_kms, b_kms))
                    break
        blocks = model.filler_prior.to_blocks(np.reshape(added, (-1, SOURCE_SIZE))).ravel()
        shared, components = np.split(fit.theta, [model.kernel.n_shared])
        kept = np.delete(components.reshape(fit.n_components, -1), members, axis=0).ravel()
        model = model.with_fillers([*model.filler_limits_kms, *limits])
        return self.settle(model, np.concatenate([shared, blocks, kept]))

    def _limits_kms(self, zone: Zone, place_kms: float, b_kms: float) -> Pair:
        """A filler is free to move by its own width."""
        reach_kms = 1.5 * max(b_kms, self.model.system.fwhm_kms[1])
        return max(place_kms - reach_kms, zone.low_kms), min(place_kms + reach_kms, zone.high_kms)


def _within(values: Floats, span: Pair) -> Bools:
    return np.asarray((span[0] <= values) & (values <= span[1]))


def _better(fit: InitialFit, larger: InitialFit) -> InitialFit:
    gains = larger.ln_likelihood > fit.ln_likelihood + _LEAST_GAIN
    return larger if gains and larger.ln_posterior > fit.ln_posterior else fit


def _preferred(fit: InitialFit, other: InitialFit) -> InitialFit:
    return other if other.merit > fit.merit + 0.1 else fit
