"""The samplers, behind one protocol."""

from linenest.options.fitting import FitOptions
from linenest.samplers.protocol import Sampler


def make_sampler(options: FitOptions) -> Sampler:
    if options.sampler == "native":
        from linenest.samplers.native import NativeSampler

        return NativeSampler(options)

    from linenest.samplers.external import ExternalSampler

    return ExternalSampler(options)
