"""The default sampler: a mode search, then importance and nested sampling, all compiled."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from linenest.options.fitting import FitOptions
from linenest.samplers.protocol import Batch
from linenest_kernels.cache import cached_jit, ensure_compiled, run_compiled
from linenest_kernels.fit import fit_range
from linenest_kernels.jit import OPTIONS, Ints
from linenest_kernels.workspace import Fits, Settings, new_fits, new_workspace


@functools.cache
def _compiled_for(batch_class: type) -> Any:
    return cached_jit(fit_range, batch_class, nogil=True, **OPTIONS)


def _scaled(settings: Settings, effort: float) -> Settings:
    root = math.sqrt(effort)
    return settings._replace(
        n_starts=math.ceil(settings.n_starts * root),
        n_parents=math.ceil(settings.n_parents * root),
        n_modes=math.ceil(settings.n_modes * root),
        target_ess=settings.target_ess * effort,
        rival_ess=settings.rival_ess * effort,
        max_tiles=math.ceil(settings.max_tiles * root),
        max_batches=math.ceil(settings.max_batches * effort),
        live_batches=math.ceil(settings.live_batches * root),
        n_steps=math.ceil(settings.n_steps * root),
    )


@dataclass(frozen=True)
class NativeSampler:
    options: FitOptions

    def warm_up(self, batch: Batch, announce: Callable[[], None]) -> None:
        arguments = self._arguments(batch, np.zeros(0, np.int64), Settings(), 1)
        ensure_compiled(_compiled_for(type(batch)), arguments, announce)

    def fit(self, batch: Batch, keys: Ints, settings: Settings, n_samples: int) -> Fits:
        arguments = self._arguments(batch, keys, settings, n_samples)
        run_compiled(_compiled_for(type(batch)), *arguments)
        return arguments[-1]

    def _arguments(
        self, batch: Batch, keys: Ints, settings: Settings, n_samples: int
    ) -> tuple[Batch, Ints, int, int, Settings, Any, Fits]:
        settings = _scaled(settings, self.options.effort)._replace(seed=self.options.seed)
        size = batch.n_shared + settings.max_components * batch.block_size
        work = new_workspace(settings, size, batch.rows_shape(size))
        fits = new_fits(len(keys), settings.max_components, size, n_samples)
        return batch, np.array(keys, np.int64), 0, len(keys), settings, work, fits
