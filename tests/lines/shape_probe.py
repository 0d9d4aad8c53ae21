"""Calls every stub of a kernel shape once, so that a test can see what each gives."""

import math

import numpy as np

from linenest_kernels.backend.cache import cached_jit, run_compiled
from linenest_kernels.backend.jit import OPTIONS
from linenest_kernels.backend.packs import splat, store
from linenest_kernels.models.spectrum.shapes import protocol


def _probe(shape, block, x, theta, terms, packed, rows, derived):
    sigma = math.exp(block[protocol.LN_SIGMA])
    protocol.prepare(shape, theta, terms, 0, 0, splat(sigma))
    for i in range(0, x.size, 4):
        for k, pack in enumerate(protocol.four_profiles(shape, theta, terms, 0, 0, x, i)):
            store(pack, packed, i + k, 0)
    protocol.fill_profile(shape, block, x, rows[0])
    protocol.fill_slopes(shape, block, x, rows[-1], rows, 0, x.size)
    for which in range(derived.size):
        derived[which] = protocol.derived(shape, which, block, sigma)


_DISPATCHERS = {}


def probe(shape, block, x, n_derived):
    """Return the profile as the sampler sees it, the derivatives, and the derived values."""
    if type(shape) not in _DISPATCHERS:
        _DISPATCHERS[type(shape)] = cached_jit(_probe, type(shape), **OPTIONS)
    theta = np.repeat(np.float32(block)[:, None], 64, axis=1)
    packed, rows = np.zeros((len(x), 64), "f4"), np.ones((len(block) + 1, len(x)), "f4")
    derived, arguments = np.zeros(n_derived), (shape, block, np.float32(x), theta, 0 * theta)
    run_compiled(_DISPATCHERS[type(shape)], *arguments, packed, rows, derived)
    return packed[:, 0], rows[:-1], derived
