"""The one CUDA kernel: its teams take fits from a queue, and run a kernel of the CPU on each."""

import hashlib
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import numba.cuda
import numpy as np
from numba import types
from numba.extending import intrinsic

from linenest_kernels.backend.cache import cache_folder
from linenest_kernels.backend.cache.compiling import LONGEST_COMPILATION_S
from linenest_kernels.backend.gpu.layout import SHARED_WORDS, Given
from linenest_kernels.backend.gpu.warp import Warp
from linenest_kernels.backend.team import alone, team_sum
from linenest_kernels.system.locks import file_lock

cuda: Any = numba.cuda  # which a type checker takes for the simulator

TEAMS_PER_PROCESSOR = 16  # leaves each thread 128 registers


class Plan(NamedTuple):
    """All that is compiled into a launch. The trees come from a `Layout`."""

    entry: Callable[..., None]  # takes first, last, the workspace and the arguments
    classes: tuple[type, ...]  # with whose sources the machine code is cached
    work: Any
    arguments: Any  # the queue, the number of fits, then the entry's
    team_words: int
    n_numbers: int


_PLANS: dict[int, Plan] = {}  # by a digest, which unlike a plan can be a constant of a kernel
_KERNELS: dict[int, Any] = {}
_BOUND: set[tuple[Any, int]] = set()  # kernels, and the cards that they are loaded on
_COMPILING = threading.Lock()
_BLOCKING_SYNC, _DISABLE_TIMING = 1, 2  # the driver's flags of an event


def kernel_for(plan: Plan, announce: Callable[[], None]) -> Any:
    """Return the kernel of a plan: from memory, from the cache, or else announced and compiled."""
    text = repr((plan.entry.__name__, *plan[1:]))
    digest = int(hashlib.sha256(text.encode()).hexdigest()[:15], 16)
    with _COMPILING:
        if digest not in _KERNELS:
            _PLANS[digest] = plan
            _KERNELS[digest] = _compile(digest, announce)
        return _KERNELS[digest]


def bind(kernel: Any, card: int) -> None:
    """Load a kernel on this thread's card.

    Left to itself, numba-cuda does so at the first launch, and fails if two threads launch at once.
    """
    with _COMPILING:
        if (kernel, card) not in _BOUND:
            for overload in kernel.overloads.values():
                overload.bind()
            _BOUND.add((kernel, card))


def blocking_event() -> Any:
    """Return an event on which a thread waits asleep. Waiting on a stream keeps a core busy."""
    driver = cuda.cudadrv.driver
    return driver.Event(driver.driver.cuEventCreate(_BLOCKING_SYNC | _DISABLE_TIMING))


def _compile(digest: int, announce: Callable[[], None]) -> Any:
    plan, config = _PLANS[digest], numba.config
    words = types.uint64[::1]
    signature = types.void(words, words, words, types.UniTuple(types.int64, plan.n_numbers))
    name = f"gpu-{cache_folder(kernel_for).name}-{digest:x}"
    folder = cache_folder(plan.entry, *plan.classes) / name
    folder.mkdir(parents=True, exist_ok=True)
    with file_lock(folder / "compile.lock", stale_after_s=LONGEST_COMPILATION_S):
        if not any(folder.rglob("*.nbc")):
            announce()
        users, config.CACHE_DIR = config.CACHE_DIR, str(folder)  # type: ignore[attr-defined]
        try:
            return cuda.jit(
                signature,
                cache=True,
                fastmath=True,  # on a card this leaves the tests for NaN and infinity alone
                launch_bounds=(Warp.n_threads, TEAMS_PER_PROCESSOR),
                lto=False,  # there is nothing to link, and it would optimise everything twice
            )(_launched(digest))
        finally:
            config.CACHE_DIR = users  # type: ignore[attr-defined]


def _launched(digest: int) -> Callable[..., None]:
    entry, team_words = _PLANS[digest].entry, _PLANS[digest].team_words

    def launched(staged: Any, kept: Any, teams: Any, numbers: Any) -> None:
        shared = cuda.shared.array(SHARED_WORDS, np.uint64)
        regions = staged, kept, teams[cuda.blockIdx.x * team_words :], shared
        work, (queue, n_fits, arguments) = assemble(digest, regions, numbers)
        while True:
            index = 0
            for _ in alone():
                index = cuda.atomic.add(queue, 0, 1)
            index = team_sum(index)
            if index >= n_fits:
                break
            entry(index, index + 1, work, *arguments)

    return launched


def _type_of(node: Any) -> Any:
    if isinstance(node, tuple):
        named = type(node) if hasattr(node, "_fields") else None
        return types.BaseTuple.from_types([_type_of(branch) for branch in node], named)
    element = numba.from_dtype(np.dtype(node.dtype))
    return element if isinstance(node, Given) else types.Array(element, len(node.shape), "C")


def _assemble(_: Any, digest: Any, regions: Any, numbers: Any) -> Any:
    """Build a plan's workspace and arguments, as views of the regions."""
    plan = _PLANS[digest.literal_value]
    tree = plan.work, plan.arguments

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def number(node: int | Given) -> Any:
            if isinstance(node, Given):
                return builder.extract_value(values[2], node.position)
            return context.get_constant(types.intp, node)

        def build(node: Any) -> Any:
            kind = _type_of(node)
            if isinstance(node, tuple):
                return context.make_tuple(builder, kind, [build(branch) for branch in node])
            if kind == types.float64:
                return builder.bitcast(number(node), context.get_value_type(kind))
            if isinstance(node, Given):
                return context.cast(builder, number(node), types.int64, kind)
            region = builder.extract_value(values[1], int(node.region))
            words = context.make_array(regions[node.region])(context, builder, region).data
            array = context.make_array(kind)(context, builder)
            data = builder.bitcast(builder.gep(words, [number(node.offset_words)]), array.data.type)
            shape, strides = list(map(number, node.shape)), [number(np.dtype(node.dtype).itemsize)]
            for length in shape[:0:-1]:
                strides.insert(0, builder.mul(strides[0], length))
            context.populate_array(
                array, data=data, shape=shape, strides=strides, itemsize=strides[-1], meminfo=None
            )
            return array._getvalue()

        return build(tree)

    return _type_of(tree)(digest, regions, numbers), generate


assemble: Any = intrinsic(prefer_literal=True)(_assemble)
