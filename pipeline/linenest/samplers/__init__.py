"""The samplers, behind one protocol."""

from linenest.options.fitting import FitOptions
from linenest.samplers.protocol import Sampler


def make_sampler(options: FitOptions) -> Sampler:
    from linenest.samplers.native import NativeSampler

    return NativeSampler(options)
