"""A slow reference sampler: nested sampling from the prior, with thousands of live points.

It shares the likelihood with the other samplers, and nothing else. The moves are those of
differential evolution, in the logit of each parameter's place in its prior.
"""

import numpy as np
from scipy import special

from linenest.samplers.devices import CPU, Call
from linenest_kernels.sampler.protocol import LANES, ln_likelihood, ln_prior, select
from linenest_kernels.sampler.workspace import new_scratch


def _ln_densities(first, last, scratch, batch, m, theta, out):
    model = select(batch, 0)
    for index in range(first, last):
        ln_likelihood(model, m, theta[index], out[index], scratch)
        ln_prior(model, m, theta[index], out[index], scratch)


class Population:
    """Particles of the first model of a batch, as the columns of `position`."""

    def __init__(self, batch, m, n_particles, rng):
        self.batch, self.m, self.rng, self.n_shared = batch, m, rng, batch.n_shared
        own = np.r_[: self.n_shared, np.tile(self.n_shared + np.arange(batch.block_size), m)]
        self.lower, upper = (np.float32(side[0, own, None]) for side in (batch.lower, batch.upper))
        self.width, self.scratch = upper - self.lower, new_scratch(99, batch.rows_shape(99))
        self.position = np.float32(rng.logistic(size=(own.size, n_particles)))
        self.ln_l, self.ln_prior = self.evaluate(self.position)

    def to_theta(self, position):
        place = 1 / (1 + np.exp(-np.clip(position, -15, 15)))
        return self.lower + self.width * place, place

    def evaluate(self, position):
        theta, place = self.to_theta(position)
        packed = np.ascontiguousarray(theta.reshape(len(theta), -1, LANES).transpose(1, 0, 2))
        out = np.zeros((len(packed), LANES))
        CPU.run(Call(_ln_densities, self.scratch, (self.batch, self.m, packed), out), len(packed))
        ln_prior = 2 * np.log(place) - position + 2 * np.minimum(position + 15, 0)
        return np.fmax(out.ravel(), -1e30), ln_prior.sum(axis=0)

    def keep(self, columns):
        self.position = self.position.take(columns, axis=1)
        self.ln_l, self.ln_prior = self.ln_l[columns], self.ln_prior[columns]

    def blocks(self, position):
        return position[self.n_shared :].reshape(self.m, self.batch.block_size, -1)

    def move(self, contour, key):
        """Make six moves within a contour, with the blocks in order of their parameter `key`."""
        rng, count, blocks = self.rng, self.ln_l.size, self.blocks(self.position)
        blocks[:] = np.take_along_axis(blocks, blocks[:, key].argsort(axis=0)[:, None], axis=0)
        others = self.position.copy()
        for turn in range(6):
            step = np.subtract(*(np.roll(others, k, 1) for k in rng.integers(1, count, 2)))
            length = np.minimum(np.exp(3.5 * rng.random(count, np.float32) - 3), 1)
            if turn % 3 == 2:  # one block alone, by a whole step, which lets a faint one roam
                step[: self.n_shared], moved = 0, rng.integers(self.m, size=count)
                self.blocks(step)[:] *= np.arange(self.m)[:, None, None] == moved
                length = np.minimum(4 * length, 1)
            trial = self.position + length * step
            ln_l, ln_prior = self.evaluate(trial)
            is_likely = ln_prior - self.ln_prior > -rng.standard_exponential(count)
            in_order = (np.diff(self.blocks(trial)[:, key], axis=0) >= 0).all(axis=0)
            (taken,) = np.nonzero(in_order & is_likely & (ln_l >= contour))
            self.position[:, taken] = trial[:, taken]
            self.ln_l[taken], self.ln_prior[taken] = ln_l[taken], ln_prior[taken]


def nest(batch, m, seed, n_live=4096, n_rounds=3, n_samples=4000):
    """Return ln Z, samples of equal weight as columns, and their ln L."""
    rng = np.random.default_rng([seed, m])
    live, dead, ln_z, level = Population(batch, m, n_live, rng), [], -np.inf, 0
    while live.ln_l.max() - level * np.log(2) > ln_z - 4:
        lower, upper = np.split(np.argsort(live.ln_l), 2)
        ln_weight = live.ln_l[lower] - level * np.log(2) - np.log(n_live)
        dead.append(np.vstack([ln_weight, live.ln_l[lower], live.position[:, lower]]))
        ln_z, contour = np.logaddexp(ln_z, special.logsumexp(ln_weight)), live.ln_l[upper[0]]
        live.keep(rng.permutation(np.repeat(upper, 2)))
        for turn in range(n_rounds * m):
            live.move(contour, turn % 3)
        level += 1
    dead = np.hstack(dead)
    picked = dead[:, rng.choice(dead.shape[1], n_samples, p=special.softmax(dead[0]))]
    return ln_z, live.to_theta(picked[2:])[0], picked[1]
