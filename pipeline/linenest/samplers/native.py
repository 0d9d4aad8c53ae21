"""The default sampler: a mode search, then importance and nested sampling, all compiled."""

import functools
import math
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from linenest.options.fitting import FitOptions
from linenest.samplers.devices import CPU, Call, Device
from linenest.samplers.protocol import Batch
from linenest_kernels.backend.jit import Ints
from linenest_kernels.sampler.fit import fit_range
from linenest_kernels.sampler.workspace import Fits, Settings, Workspace, new_fits, new_workspace

_MOST_KEPT = 2**21  # numbers in the rows of a workspace


def workspace_for(
    settings: Settings, size: int, rows_shape: tuple[int, int], n_samples: int = 0
) -> Workspace:
    """Return scratch arrays. A thread reuses small ones, since short fits need them often."""
    if math.prod(rows_shape) > _MOST_KEPT:
        return new_workspace(settings, size, rows_shape, n_samples)
    return _kept(threading.get_ident(), settings, size, rows_shape, n_samples)


@functools.lru_cache(8)
def _kept(thread: int, *layout: Any) -> Workspace:
    return new_workspace(*layout)


def _scaled(settings: Settings, effort: float) -> Settings:
    root = math.sqrt(effort)
    return settings._replace(
        n_starts=math.ceil(settings.n_starts * root),
        n_parents=math.ceil(settings.n_parents * root),
        n_modes=math.ceil(settings.n_modes * root),
        target_ess=settings.target_ess * effort,
        rival_ess=settings.rival_ess * effort,
        max_proposals=math.ceil(settings.max_proposals * root),
        max_batches=math.ceil(settings.max_batches * effort),
        live_batches=math.ceil(settings.live_batches * root),
        n_steps=math.ceil(settings.n_steps * root),
    )


@dataclass(frozen=True)
class NativeSampler:
    options: FitOptions
    device: Device = CPU  # a card serves only the models that keep to the kernels' `team` rules
    keeps_samples: bool = False  # on the device, where only kernels can read them

    def warm_up(
        self, batch: Batch, announce: Callable[[], None], settings: Settings | None = None
    ) -> None:
        """A card's kernel is compiled for the size of its workspace, which `settings` give."""
        self.device.load(
            self._call(batch, np.zeros(0, np.int64), settings or Settings(), 1), announce
        )

    def fit(self, batch: Batch, keys: Ints, settings: Settings, n_samples: int) -> Fits:
        call = self._call(batch, keys, settings, n_samples)
        self.device.run(call, len(keys))
        fits: Fits = call.output
        return fits

    def _call(self, batch: Batch, keys: Ints, settings: Settings, n_samples: int) -> Call:
        settings = _scaled(settings, self.options.effort)._replace(seed=self.options.seed)
        size = batch.n_shared + settings.max_components * batch.block_size
        work = workspace_for(settings, size, batch.rows_shape(size), n_samples)
        fits = new_fits(
            len(keys), settings.max_components, size, 0 if self.keeps_samples else n_samples
        )
        if self.keeps_samples:
            fits = fits._replace(samples=self.device.new_samples((*fits.best.shape, n_samples)))
        inputs = batch, np.array(keys, np.int64), settings
        return Call(fit_range, work, inputs, fits)
