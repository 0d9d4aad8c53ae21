"""MultiNest and PolyChord: one run from the plain prior for each number of components."""

import functools
import logging
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from linenest.errors import InputError
from linenest.options.fitting import FitOptions
from linenest.samplers.child import borrowed_child
from linenest.samplers.protocol import Batch, Failure, Method
from linenest_kernels.backend.jit import Ints
from linenest_kernels.external.messages import Fault, Run
from linenest_kernels.sampler.workspace import Fits, Settings, new_fits

_LOGGER = logging.getLogger(__name__)

# MultiNest's ellipsoids miss parts of a curved posterior, which raises ln Z: by about 1 for two
# blended lines at the usual efficiency of 0.3. So each of their axes is enlarged by this factor.
_ENLARGEMENT = 1.7
_LEAST_EFFICIENCY = 0.01  # the time grows faster below it than the bias falls


@dataclass(frozen=True)
class ExternalSampler:
    options: FitOptions
    patience_s: float = 300.0  # a run that finds no better point for this long has hung

    def warm_up(self, batch: Batch, announce: Callable[[], None]) -> None:
        with borrowed_child(self.options.sampler) as child:
            child.load(batch, functools.cache(announce))

    def fit(self, batch: Batch, keys: Ints, settings: Settings, n_samples: int) -> Fits:
        library, most = self.options.sampler, settings.max_components
        size = batch.n_shared + most * batch.block_size
        self._require_enough_live_points(size)
        fits = new_fits(len(keys), most, size, n_samples)
        with borrowed_child(library) as child:
            child.load(batch, lambda: None)
            for row, key in enumerate(map(int, keys)):
                for m in range(settings.min_components, most + 1):
                    size = batch.n_shared + m * batch.block_size
                    answer = child.run(self._plan(row, key, m, size, n_samples))
                    if isinstance(answer, Fault):
                        _LOGGER.info("%s failed on fit %d, m = %d: %s", library, key, m, answer[1])
                        fits.failure[row] = Failure[answer.cause]
                        break
                    fits.method[row, m] = Method[library.upper()]
                    fits.best[row, m, :size] = answer.best
                    fits.samples[row, m, :size] = answer.samples
                    fits.ln_likelihood[row, m] = answer.ln_likelihood
                    fits.ln_evidence[row, m] = answer.ln_evidence
                    fits.ln_evidence_err[row, m] = answer.ln_evidence_err
                    fits.ess[row, m], fits.n_calls[row, m] = answer.ess, answer.n_calls
        return fits

    def _require_enough_live_points(self, size: int) -> None:
        live_points = self.options.live_points
        if live_points is not None and live_points < size + 2:
            raise InputError(
                f"--live-points {live_points} cannot span the {size} parameters of the largest "
                f"model. Give at least {size + 2}, or leave the option out."
            )

    def _plan(self, row: int, key: int, m: int, size: int, n_samples: int) -> Run:
        options, is_multinest = self.options, self.options.sampler == "multinest"
        (seed,) = np.random.SeedSequence(options.seed, spawn_key=(m, key % 2**64)).generate_state(1)
        return Run(
            row=row,
            n_components=m,
            seed=int(seed) >> 1,
            n_samples=n_samples,
            live_points=options.live_points or (400 if is_multinest else 25 * max(size, 1)),
            repeats=options.repeats or 5 * size,
            efficiency=max(_ENLARGEMENT**-size, _LEAST_EFFICIENCY),
            tolerance=options.tolerance or (0.5 if is_multinest else 0.001),
            patience_s=self.patience_s,
        )
