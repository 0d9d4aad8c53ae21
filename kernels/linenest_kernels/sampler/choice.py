"""The one rule that chooses the number of components, from any sampler's fits."""

import math

from linenest_kernels.backend.jit import kernel
from linenest_kernels.sampler.protocol import Model, Scratch, criterion
from linenest_kernels.sampler.workspace import Fits


@kernel
def choose(model: Model, fits: Fits, index: int, by_evidence: bool, scratch: Scratch) -> int:
    """Return the best number of components among those that the criterion allows, or -1."""
    chosen, least = -1, math.inf
    for m in range(fits.ln_likelihood.shape[1]):
        if math.isnan(fits.ln_likelihood[index, m]):
            continue
        score = criterion(model, m, fits.best[index, m], fits.ln_likelihood[index, m], scratch)
        if by_evidence and score < math.inf:
            score = -fits.ln_evidence[index, m]
        if score < least:
            chosen, least = m, score
    return chosen
