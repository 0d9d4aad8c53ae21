"""Run `linenest ARGUMENTS` on Numba's CUDA simulator, with the kernels as plain Python.

A warp is three real threads here. Each runs as far as the next barrier before another moves, the
card's memory starts as NaN, and a write outside a shared loop raises, so that races show.
"""

# ruff: noqa: E402

import os
import sys
import threading
from types import SimpleNamespace

os.environ["NUMBA_ENABLE_CUDASIM"] = "1"
# The simulator has no compiler, and so none of these.
sys.modules["numba.cuda.target"] = SimpleNamespace(
    CUDATargetContext=type("Target", (), {}), CUDATypingContext=type("Typing", (), {})
)

import numpy as np
from numba import cuda
from numba.cuda.simulator import kernel as simulator

from linenest.cli import main
from linenest.samplers import card
from linenest_kernels.backend import team
from linenest_kernels.backend.gpu import launch, layout, warp

N_THREADS = 3
TURNS = [threading.Semaphore(0) for _ in range(N_THREADS)]
PARTS = [None] * N_THREADS


class Member(threading.local):
    rank = 0
    is_in_loop = False


ME = Member()


def wait_for_turn():
    assert TURNS[ME.rank].acquire(timeout=60), "a thread never reached the barrier"


def pass_turn():
    TURNS[(ME.rank + 1) % N_THREADS].release()


def barrier():
    assert not ME.is_in_loop, "a barrier inside a shared loop"
    pass_turn()
    wait_for_turn()


def each(*limits):
    barrier()
    ME.is_in_loop = True
    yield from range(*limits)[ME.rank :: N_THREADS]
    ME.is_in_loop = False
    barrier()


def joining(join):
    def joined(part):
        PARTS[ME.rank] = part
        barrier()
        whole = join(PARTS)
        barrier()
        return whole

    return joined


class Guarded(np.ndarray):
    def __setitem__(self, index, value):
        assert ME.is_in_loop, "a write outside a shared loop"
        super().__setitem__(index, value)


def assemble(digest, regions, numbers):
    buffers = [region if isinstance(region, np.ndarray) else region._ary for region in regions]

    def build(node):
        if isinstance(node, layout.Place):
            offset, shape = build(node.offset_words), tuple(map(build, node.shape))
            return layout.view_of(buffers[node.region], offset, node.dtype, shape).view(Guarded)
        if isinstance(node, layout.Given):
            bits = np.int64(numbers[node.position])
            return bits.view(float) if node.dtype == "float64" else bits.astype(node.dtype).item()
        return node

    plan = launch._PLANS[digest]
    return layout.map_leaves(build, (plan.work, plan.arguments))


def in_turns(run):
    def run_in_turn(thread):
        ME.rank = thread.threadIdx.x
        if ME.rank:
            wait_for_turn()
        with np.errstate(all="ignore"):
            run(thread)
        if ME.rank < N_THREADS - 1:
            pass_turn()

    return run_in_turn


def poisoned(allocate):
    def allocate_nan(*arguments):
        array = allocate(*arguments)
        array[:] = np.iinfo(np.uint64).max
        return array

    return allocate_nan


def one_at_a_time(call, lock=threading.Lock()):  # noqa: B008
    def locked(kernel, *arguments):
        with lock:
            return call(kernel, *arguments)

    return locked


def install():
    """Stand in for what the compiler makes, and for what the simulator lacks."""
    stand_ins = {
        team.each: each,
        team.each_pack: each,
        team.each_wide: each,
        team.alone: lambda: each(1),
        team.team_sum: joining(sum),
        team.team_max: joining(max),
        launch.assemble: assemble,
    }
    for name, module in list(sys.modules.items()):
        if name.startswith("linenest_kernels"):
            for key, value in list(vars(module).items()):
                if callable(value) and not isinstance(value, type) and value in stand_ins:
                    setattr(module, key, stand_ins[value])
    warp.Warp.n_threads = N_THREADS
    thread, context, jit = simulator.BlockThread, type(cuda.current_context()), cuda.jit
    thread.run = in_turns(thread.run)
    thread.is_alive = lambda self: self.join(0.05) or threading.Thread.is_alive(self)  # no spinning
    simulator.FakeCUDAKernel.__call__ = one_at_a_time(simulator.FakeCUDAKernel.__call__)
    # While a kernel runs, the simulator replaces `cuda` in its module, for every thread.
    launch._compile = one_at_a_time(launch._compile)
    context.MULTIPROCESSOR_COUNT, launch.TEAMS_PER_PROCESSOR = 1, 2
    context.get_memory_info = lambda _: SimpleNamespace(free=2**27)
    cuda.jit = lambda signature, **_: jit(signature)
    context.compute_capability, card.blocking_event = (9, 0), cuda.event
    cuda.device_array = poisoned(cuda.device_array)


if __name__ == "__main__":
    import linenest.cube.spectrum.decompose  # noqa: F401 (and with it every kernel but the shape)
    import linenest_kernels.models.spectrum.shapes.gaussian  # noqa: F401

    install()
    main()
