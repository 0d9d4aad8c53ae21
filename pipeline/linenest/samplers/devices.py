"""Where compiled kernels run: on this core, or on a card."""

import functools
import math
import threading
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np

from linenest_kernels.backend.cache import cached_jit, classes_in, ensure_compiled, run_compiled
from linenest_kernels.backend.jit import OPTIONS

_CPU_SAMPLE_BYTES = 2**24


class Call(NamedTuple):
    """A call `entry(first, last, work, *inputs, output)`, in which the items are independent."""

    entry: Callable[..., None]
    work: Any  # scratch arrays, which need no starting values
    inputs: tuple[Any, ...]
    output: Any


class Device(Protocol):
    def load(self, call: Call, announce: Callable[[], None]) -> None:
        """Get ready for calls like this one, calling `announce` before any compilation."""

    def run(self, call: Call, n_items: int) -> None:
        """Fill in the call's output."""

    def new_samples(self, shape: tuple[int, ...]) -> Any:
        """Return a float32 array that only kernels may read, good until the next is asked for."""

    @property
    def sample_bytes(self) -> int:
        """How large that array should be at most."""


class Cpu(threading.local):
    sample_bytes = _CPU_SAMPLE_BYTES
    _samples = np.empty(0, np.float32)  # kept, since the system is slow to give fresh pages

    def load(self, call: Call, announce: Callable[[], None]) -> None:
        ensure_compiled(_dispatcher(call), _arguments(call, 0), announce)

    def run(self, call: Call, n_items: int) -> None:
        run_compiled(_dispatcher(call), *_arguments(call, n_items))

    def new_samples(self, shape: tuple[int, ...]) -> Any:
        if self._samples.size < math.prod(shape):
            self._samples = np.empty(math.prod(shape), np.float32)
        return self._samples[: math.prod(shape)].reshape(shape)


CPU = Cpu()


def _dispatcher(call: Call) -> Any:
    return _compiled(call.entry, *classes_in(call.inputs))


@functools.cache
def _compiled(entry: Callable[..., None], *classes: type) -> Any:
    return cached_jit(entry, *classes, nogil=True, **OPTIONS)


def _arguments(call: Call, n_items: int) -> tuple[Any, ...]:
    return 0, n_items, call.work, *call.inputs, call.output
