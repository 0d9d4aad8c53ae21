"""An NVIDIA card as a `Device`.

Each thread has its own stream and buffers, so that one's kernels run while others read and write,
and so that one's last slow fits do not leave the card idle.
"""

import functools
import itertools
import threading
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import cuda

from linenest.samplers.devices import Call
from linenest_kernels.backend.cache import classes_in
from linenest_kernels.backend.gpu.launch import (
    TEAMS_PER_PROCESSOR,
    Plan,
    bind,
    blocking_event,
    kernel_for,
)
from linenest_kernels.backend.gpu.layout import WORD_BYTES, Kept, Layout, Region, view_of
from linenest_kernels.backend.gpu.warp import Warp

# Of the free memory, for one thread's samples and again for its workspaces. Up to 16 threads feed
# a card, and the spectra and results are small beside these.
_MEMORY_SHARE = 1 / 48

_THIS_THREAD = threading.local()
_THREAD_NUMBERS = itertools.count()

# The other threads' launches fill the card.
warnings.filterwarnings("ignore", message=r".*Grid size \d+ will likely result in GPU under")


def thread_card(rank_in_node: int | None) -> "Card":
    """Return this thread's card: its rank's under MPI, and otherwise the next in turn."""
    if not hasattr(_THIS_THREAD, "card"):
        turn = next(_THREAD_NUMBERS) if rank_in_node is None else rank_in_node
        _THIS_THREAD.card = Card(turn % len(cuda.gpus))
    card: Card = _THIS_THREAD.card
    return card


@functools.cache
def _room_bytes(number: int) -> int:
    """Measured when the card is first opened, before any thread has taken its share."""
    return int(_MEMORY_SHARE * cuda.current_context(number).get_memory_info().free)


class Card:
    def __init__(self, number: int) -> None:
        cuda.select_device(number)
        self.sample_bytes = _room_bytes(number)
        self._most_teams = cuda.gpus[number].MULTIPROCESSOR_COUNT * TEAMS_PER_PROCESSOR
        self._number, self._stream, self._finished = number, cuda.stream(), blocking_event()
        self._buffers: dict[Region | None, Any] = {}

    def load(self, call: Call, announce: Callable[[], None]) -> None:
        kernel_for(_lay_out(call, 0)[0], announce)

    def new_samples(self, shape: tuple[int, ...]) -> Any:
        return Kept(shape, np.dtype(np.float32))

    def run(self, call: Call, n_items: int) -> None:
        if not n_items:
            return
        plan, layout, n_inputs = _lay_out(call, n_items)
        kernel, stream = kernel_for(plan, lambda: None), self._stream
        bind(kernel, self._number)
        n_fitting = self.sample_bytes // max(plan.team_words * WORD_BYTES, 1)
        n_teams = max(min(n_items, self._most_teams, n_fitting), 1)
        n_words = layout.n_words[Region.STAGED]
        host, staged = self._buffer(None, n_words), self._buffer(Region.STAGED, n_words)
        kept = self._buffer(Region.KEPT, layout.n_words[Region.KEPT])
        teams = self._buffer(Region.TEAM, n_teams * plan.team_words)

        for offset, array in layout.staged:
            view_of(host, offset, array.dtype, array.shape)[...] = array
        staged[:n_words].copy_to_device(host[:n_words], stream=stream)
        kernel[n_teams, Warp.n_threads, stream](staged, kept, teams, tuple(layout.numbers))
        outputs = layout.staged[n_inputs:]
        written = slice(outputs[0][0], n_words)
        staged[written].copy_to_host(host[written], stream=stream)
        self._finished.record(stream)
        self._finished.synchronize()
        for offset, array in outputs:
            array[...] = view_of(host, offset, array.dtype, array.shape)

    def _buffer(self, region: Region | None, n_words: int) -> Any:
        """Return a region's buffer, or the host's. It is kept, as freeing it stalls the card."""
        if region not in self._buffers or self._buffers[region].size < n_words:
            self._buffers.pop(region, None)
            allocate = cuda.pinned_array if region is None else cuda.device_array
            try:
                self._buffers[region] = allocate(n_words + n_words // 4 + 1, np.uint64)
            except cuda.cudadrv.driver.CudaAPIError as error:
                raise MemoryError(
                    f"The GPU could not give {n_words * WORD_BYTES / 2**20:.0f} MB more ({error}). "
                    "Run one rank to a card, with nothing else on it, or lower --workers."
                ) from error
        return self._buffers[region]


def _lay_out(call: Call, n_items: int) -> tuple[Plan, Layout, int]:
    """Return the plan and the layout of a call, and how many staged arrays are only read."""
    layout = Layout()
    work = layout.place_workspace(call.work)
    queue, count, inputs = layout.place_arguments((np.zeros(1, np.int64), n_items, call.inputs))
    n_inputs = len(layout.staged)
    arguments = queue, count, (*inputs, layout.place_arguments(call.output))
    sizes = layout.n_words[Region.TEAM], len(layout.numbers)
    return Plan(call.entry, classes_in(call.inputs), work, arguments, *sizes), layout, n_inputs
