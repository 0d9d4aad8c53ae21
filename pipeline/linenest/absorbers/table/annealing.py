"""The native sampler for a table model, which may have hundreds of parameters.

A Student-t about the mode is the first guess at the posterior. If its importance weights are even,
that is all. If not, it is annealed into the posterior by waste-free sequential Monte Carlo (Dau &
Chopin 2022) with Hamiltonian moves, which follow the ridges of saturated and blended lines. The
loops are Python's, so that a fit can be watched and interrupted.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import linalg, special

from linenest.absorbers.infer.posterior import LEAST_ESS, thin
from linenest.absorbers.table.likelihood import Group
from linenest.arrays import Floats, Indices

_N_CHAINS, _N_MOVES = 32, 12  # at each temperature
_N_FIRST = 2000  # importance draws
_KEPT = 0.5  # the share of effective samples that a step in temperature leaves
_ACCEPTED, _PATH, _MOST_LEAPS = 0.7, 1.5, 12  # of a move; its path is in units of the spread
_MOST_ANNEALED = 400  # parameters. More would take hundreds of steps, and get Laplace's evidence.
_MOST_ROUNDS = 4  # of moves on the posterior itself
_MOST_STEPS, _MAX_STEP = 100, 2.0  # of a climb; the second in any coordinate
Report = Callable[[float], object]


class Mode(NamedTuple):
    position: Floats
    ln_density: float
    curvature: Floats

    @property
    def ln_evidence(self) -> float:
        """Laplace's estimate."""
        return self.ln_density - 0.5 * float(np.linalg.slogdet(self.curvature / math.tau)[1])


class Draws(NamedTuple):
    points: Floats  # as rows, of equal weight
    ln_evidence: float
    ln_evidence_err: float
    ess: float


def climb(group: Group, position: Floats, prior_power: float = 1.0, report: Report = float) -> Mode:
    """Ascend by Levenberg and Marquardt's method. With little of the prior, it is the best fit.

    `report` is told what share of the most steps is taken.
    """
    height, gradient, curvature = group.expand(position, prior_power)
    damping = 1e-2
    for n_steps in range(_MOST_STEPS if group.size else 0):
        report(n_steps / _MOST_STEPS)
        damped = curvature + damping * np.diag(np.diag(curvature))
        step = linalg.cho_solve((_factor(damped), True), gradient, check_finite=False)
        promise = 0.5 * float(step @ gradient)
        if not promise > 0.01 * min(1.0, 1e-4 / damping):
            break
        trial = np.clip(position + np.clip(step, -_MAX_STEP, _MAX_STEP), -16.0, 16.0)
        there = group.expand(trial, prior_power)
        if (gain := there[0] - height) > 0.0:
            position, (height, gradient, curvature) = trial, there
            damping *= 0.2 if gain > 0.6 * promise else 0.7 if gain > 0.25 * promise else 2.0
        elif promise < 0.01:
            break
        else:
            damping = max(4.0 * damping, 1e-6)
    return Mode(position, height, curvature)


def _factor(curvature: Floats) -> Floats:
    """Return the lower Cholesky factor of a matrix that rounding may have left indefinite."""
    for ridge in (0.0, 1e-6, 1e-4, 1e-2):
        factor, failure = linalg.lapack.dpotrf(
            curvature + ridge * np.diag(np.diag(curvature)), lower=1
        )
        if not failure:
            return np.asarray(factor)
    return np.diag(np.sqrt(np.abs(np.diag(curvature))))


class _Path:
    """The densities between the first guess and the posterior, in coordinates that whiten it."""

    def __init__(self, group: Group, mode: Mode, rng: np.random.Generator) -> None:
        self.group, self.centre, self.rng, size = group, mode.position, rng, group.size
        factor, self.dof = _factor(mode.curvature), 4.0 + size
        self.root = linalg.solve_triangular(factor, np.eye(size), lower=True)
        self._ln_norm = math.lgamma(0.5 * (self.dof + size)) - math.lgamma(0.5 * self.dof)
        self._ln_norm += np.log(np.diag(factor)).sum() - 0.5 * size * math.log(math.pi * self.dof)
        self.metric, self.stride = np.eye(size), size**-0.25

    def guesses(self, n: int) -> Floats:
        spread = np.sqrt(self.dof / self.rng.chisquare(self.dof, (n, 1)))
        return np.asarray(self.rng.standard_normal((n, self.group.size)) * spread)

    def positions(self, points: Floats) -> Floats:
        return np.asarray(self.centre + points @ self.root)

    def at(self, points: Floats, beta: float) -> tuple[Floats, Floats, Floats]:
        """Return ln of the posterior over the guess, and ln of the density with its gradient."""
        ln_p, gradient = self.group.density(self.positions(points), with_gradient=beta > 0.0)
        power, spread = self.dof + self.group.size, self.dof + np.sum(points * points, axis=1)
        ln_q = self._ln_norm - 0.5 * power * np.log(spread / self.dof)
        gradient = beta * gradient @ self.root.T - (1.0 - beta) * power * points / spread[:, None]
        return ln_p - ln_q, ln_q + beta * (ln_p - ln_q), gradient

    def adapt(self, points: Floats, beta: float) -> None:
        """Set the metric midway between the spread of some points and their mean curvature."""
        size = self.group.size
        some = self.positions(points[thin(len(points), 8 if size < 300 else 2)])
        curvature = sum(self.group.expand(position)[2] for position in some) / len(some)
        factor = _factor(beta * self.root @ curvature @ self.root.T + (1.0 - beta) * np.eye(size))
        trust = len(points) / (len(points) + 4.0 * size)
        scatter = (points - points.mean(axis=0)) @ factor / math.sqrt(len(points))
        _, spreads, axes = np.linalg.svd(scatter, full_matrices=False)
        stretch = (trust * spreads**2 + 1.0 - trust) ** 0.25 - 1.0
        widened = np.eye(size) + axes.T * stretch @ axes
        self.metric = linalg.solve_triangular(factor.T, widened).T

    def walk(
        self, points: Floats, beta: float, n_moves: int, report: Report = float
    ) -> tuple[Floats, Floats]:
        """Return the points after each move, shape (moves, chains, size), and their ln ratios."""
        rng, here, visited, ratios = self.rng, self.at(points, beta), [], []
        for n_done in range(n_moves):
            report(n_done / n_moves)
            # Chains in a narrow neck need short leaps, so each draws its own.
            stride = self.stride * np.exp(rng.uniform(-1.0, 0.5, (len(points), 1)))
            momentum = rng.standard_normal(points.shape)
            energy = 0.5 * np.sum(momentum**2, axis=1) - here[1]
            moved, there, kick = points, here, 0.5 * stride * (here[2] @ self.metric.T)
            for _ in range(min(math.ceil(_PATH / self.stride), _MOST_LEAPS)):
                momentum = np.clip(momentum + kick, -1e3, 1e3)
                moved = moved + stride * momentum @ self.metric
                there = self.at(moved, beta)
                kick = 0.5 * stride * np.nan_to_num(there[2] @ self.metric.T)
                momentum = momentum + kick
            gain = energy - 0.5 * np.sum(momentum**2, axis=1) + there[1]
            is_taken = gain > -rng.exponential(size=len(points))
            points = np.where(is_taken[:, None], moved, points)
            for old, new in zip(here, there, strict=True):
                old[is_taken] = new[is_taken]
            self.stride = min(self.stride * math.exp(is_taken.mean() - _ACCEPTED), _PATH)
            visited.append(points)
            ratios.append(here[0].copy())
        return np.array(visited), np.array(ratios)


def _effective(ln_weight: Floats) -> float:
    weight = special.softmax(ln_weight.ravel())
    return 1.0 / float(weight @ weight)


def _resampled(ln_weight: Floats, n: int, rng: np.random.Generator) -> Indices:
    below = np.cumsum(special.softmax(ln_weight.ravel()))
    return np.searchsorted(below[:-1], (np.arange(n) + rng.random()) / n)


def _next_step(ln_ratio: Floats, most: float) -> float:
    low, step = most * 1e-12, most
    for _ in range(0 if _effective(most * ln_ratio) > _KEPT * ln_ratio.size else 12):
        middle = math.sqrt(low * step)
        is_even = _effective(middle * ln_ratio) > _KEPT * ln_ratio.size
        low, step = (middle, step) if is_even else (low, middle)
    return step


def anneal(
    group: Group,
    mode: Mode,
    n_samples: int,
    effort: float,
    rng: np.random.Generator,
    report: Report,
) -> Draws:
    """Return positions from the posterior. `report` is told what share of the work is done."""
    path, size = _Path(group, mode, rng), group.size
    n_chains, n_moves = (math.ceil(n * math.sqrt(effort)) for n in (_N_CHAINS, _N_MOVES))
    if size > _MOST_ANNEALED:
        visited = path.walk(
            0.3 * path.guesses(n_chains), 1.0, n_moves, lambda share: report(0.1 * share)
        )[0]
        draws = _explored(path, visited, n_samples, effort, lambda share: report(0.1 + 0.9 * share))
        return Draws(draws[0], mode.ln_evidence, math.nan, draws[1])
    points = path.guesses(max(math.ceil(_N_FIRST * effort), 2 * n_samples))
    # By move, and then by chain: only the chains are independent.
    ln_ratio = np.hstack([path.at(part, 0.0)[0] for part in np.array_split(points, 16)])[None]
    beta = ln_z = variance = 0.0
    while beta < 1.0:
        step = _next_step(ln_ratio, 1.0 - beta)
        ln_weight, is_direct, beta = step * ln_ratio, step == 1.0, min(beta + step + 1e-15, 1.0)
        ln_z += special.logsumexp(ln_weight) - math.log(ln_weight.size)
        by_chain = special.softmax(ln_weight).sum(axis=0)
        variance += float(np.var(by_chain, ddof=1)) * len(by_chain)
        if is_direct:
            drawn = path.positions(points[_resampled(ln_weight, n_samples, rng)])
            return Draws(drawn, ln_z, math.sqrt(variance), _effective(ln_weight))
        path.adapt(points[_resampled(ln_weight, n_chains * n_moves, rng)], beta)
        visited, ln_ratio = path.walk(points[_resampled(ln_weight, n_chains, rng)], beta, n_moves)
        points = visited.reshape(-1, size)
        report(0.6 * beta**0.4)
    draws = _explored(path, visited, n_samples, effort, lambda share: report(0.6 + 0.4 * share))
    return Draws(draws[0], ln_z, math.sqrt(variance), draws[1])


def _explored(
    path: _Path, visited: Floats, n_samples: int, effort: float, report: Report
) -> tuple[Floats, float]:
    """Move chains on the posterior until they agree. Return positions and how many count."""
    n_moves, n_chains, size = visited.shape
    n_moves, rounds = max(n_samples // n_chains + 1, 2 * n_moves), []
    for n_done in range(_MOST_ROUNDS):
        path.adapt(visited.reshape(-1, size), 1.0)
        told = functools.partial(lambda n, share: report((n + share) / _MOST_ROUNDS), n_done)
        rounds.append(visited := path.walk(visited[-1], 1.0, n_moves, told)[0])
        # Chains that need more rounds were also slow to settle.
        positions = path.positions(np.concatenate(rounds)[n_moves // 2 * bool(n_done) :])
        between = positions.mean(axis=0).var(axis=0, ddof=1) / positions.var(axis=(0, 1))
        if (ess := n_chains / float(np.percentile(between, 90))) > LEAST_ESS * effort:
            break
    positions = positions.swapaxes(0, 1).reshape(-1, size)
    return positions[thin(len(positions), n_samples)], min(ess, len(positions))
