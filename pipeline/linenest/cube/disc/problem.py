"""One thick disc, its data and its priors, as the samplers take them."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from linenest.arrays import Floats, Indices
from linenest.cube.disc.model import Renderer, ThickDisc
from linenest.cube.disc.weights import Weights
from linenest.options.fitting import FitOptions
from linenest.rings.model.priors import Parameters
from linenest.rings.model.problem import SEARCH_ONLY, run_sampler
from linenest_kernels.models.disc.likelihood import Disc
from linenest_kernels.models.disc.model import LN_BRIGHTNESS

# How far one search may dim the part of a disc that lies within some range of its peak.
_LN_FADING, _LN_BRIGHT_RANGE = 0.3, 3.0


@dataclass(frozen=True, eq=False)
class Problem:
    disc: ThickDisc
    renderer: Renderer
    weights: Weights
    parameters: Parameters

    def for_kernels(self, starts: Floats, chosen: Indices, mapping: Floats) -> Disc:
        """Return the model whose parameters are the `chosen` values, which move all by `mapping`.

        Values are measured from the first row of `starts`.
        """
        parameters = self.parameters
        starts = parameters.inside(starts)
        offset = starts[0] - mapping @ starts[0, chosen]
        return Disc(
            n_shared=chosen.size,
            block_size=0,
            lower=parameters.lower[chosen],
            upper=parameters.upper[chosen],
            layout=self.renderer.layout,
            grid=self.renderer.grid,
            spectra=self.weights.spectra,
            temper=self.weights.temper,
            offset=offset,
            mapping=np.ascontiguousarray(mapping),
            steps=parameters.step[chosen],
            prior_rows=parameters.rows @ mapping,
            prior_targets=parameters.targets - parameters.rows @ offset,
            starts=np.ascontiguousarray(starts[:, chosen]),
        )

    def search(self, starts: Floats | None = None) -> tuple[Problem, float]:
        """Return the problem at its best fit from some rows of values, and that ln L."""
        starts = self.disc.values[None] if starts is None else starts
        free = self.parameters.free
        bounded = replace(self, parameters=self._where_weights_hold())
        model = bounded.for_kernels(starts, free, np.eye(starts.shape[1])[:, free])
        fits = run_sampler(model, FitOptions(), SEARCH_ONLY)
        best = self.disc.with_values(model.offset + model.mapping @ fits.best[0, 0])
        return replace(self, disc=best), float(fits.ln_likelihood[0, 0])

    def _where_weights_hold(self) -> Parameters:
        """Return the priors, with a floor under the brightness if the weights rest on this disc.

        Such weights let each spectrum add some of this disc's own line. A fit that could fade
        would leave the data to those lines, and be free to take any geometry there.
        """
        if not self.weights.spectra.modes.size:
            return self.parameters
        lower, places = self.parameters.lower.copy(), self.disc.places(LN_BRIGHTNESS)
        levels = self.parameters.inside(self.disc.values)[places]
        is_bright = levels > levels.max() - _LN_BRIGHT_RANGE
        lower[places[is_bright]] = levels[is_bright] - _LN_FADING
        return replace(self.parameters, lower=lower)
