"""A model with an exact evidence, which can be told to misbehave. One class, so one compilation."""

import math
from typing import NamedTuple

import numpy as np
from numba import types

from linenest_kernels.backend.jit import implements
from linenest_kernels.sampler.protocol import ln_likelihood, n_parameters, select

SOUND, WALLED, SLOW, ALWAYS_NAN, RAISES, EXITS, CRASHES, SLEEPS = range(8)
LOWER, UPPER = (-2.0, 0.0, -8.0), (4.0, 3.0, 2.0)  # a shared parameter, then a block of two
CENTRE, SIGMA = 1.0, 0.2

_exit = types.ExternalFunction("exit", types.void(types.intc))  # all that Fortran's STOP does
_kill_self = types.ExternalFunction("raise", types.intc(types.intc))
_sleep_us = types.ExternalFunction("usleep", types.intc(types.intc))


class Bell(NamedTuple):
    n_shared: int
    block_size: int
    lower: np.ndarray
    upper: np.ndarray
    habit: int


class Bells(NamedTuple):
    n_shared: int
    block_size: int
    lower: np.ndarray
    upper: np.ndarray
    habits: np.ndarray

    def rows_shape(self, size):
        return 1, 1


def bells(*habits, n_shared=1, block_size=2):
    limits = np.array(LOWER[: n_shared + block_size]), np.array(UPPER[: n_shared + block_size])
    return Bells(n_shared, block_size, *limits, np.array(habits))


@implements(select, Bells)
def _select(batch, index):
    return Bell(batch.n_shared, batch.block_size, batch.lower, batch.upper, batch.habits[index])


@implements(ln_likelihood, Bell)
def _ln_likelihood(model, m, theta, out, scratch):
    """An unnormalised Gaussian in every parameter. Most faults strike in mid-run, at its peak."""
    out[0] = 0.0
    for i in range(n_parameters(model, m)):
        out[0] -= 0.5 * ((theta[i, 0] - CENTRE) / SIGMA) ** 2
    if model.habit == ALWAYS_NAN:
        out[0] = math.nan
    elif model.habit == WALLED and not 0.0 < theta[0, 0] < CENTRE:
        out[0] = -math.inf if theta[0, 0] > CENTRE else math.nan
    elif model.habit == SLOW:
        _sleep_us(1000)
    elif out[0] > -0.5:
        if model.habit == RAISES:
            raise ValueError("the bell cracked")
        if model.habit == EXITS:
            _exit(0)
        if model.habit == CRASHES:
            _kill_self(9)
        while model.habit == SLEEPS:
            _sleep_us(100_000)
