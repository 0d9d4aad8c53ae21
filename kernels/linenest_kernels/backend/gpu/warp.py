"""A warp as the team of one fit."""

from typing import Any, ClassVar

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.cuda.target import CUDATargetContext, CUDATypingContext

from linenest_kernels.backend import fastmath
from linenest_kernels.backend.primitives import INDEX, Hardware, hardware

_ALL_THREADS = INDEX(-1)
_BUTTERFLY = INDEX(3)  # the mode of a shuffle


class Warp(Hardware):
    """A block is one warp, so a thread's rank is its index in the block."""

    n_threads = 32
    pack = wide_pack = types.float32
    # These are as exact as the CPU's series.
    instructions: ClassVar[dict[Any, Any]] = {
        fastmath.bare_exp2: lambda builder, x: _call(builder, "__nv_exp2f", x.type, x),
        fastmath.log: lambda builder, x: _call(builder, "__nv_fast_logf", x.type, x),
    }

    def rank(self, builder: Any) -> Any:
        # Read anew for each loop. Else the first address of every loop is found once, at the
        # start, and they overflow the registers.
        read = ir.InlineAsm(ir.FunctionType(INDEX, []), "mov.u32 $0, %tid.x;", "=r", True)
        return builder.call(read, [])

    def stride(self, builder: Any) -> Any:
        # Given a constant, the compiler would unroll loops that make only two or three passes.
        return _call(builder, "llvm.nvvm.read.ptx.sreg.ntid.x", INDEX)

    def barrier(self, builder: Any) -> None:
        _call(builder, "llvm.nvvm.bar.warp.sync", ir.VoidType(), _ALL_THREADS)

    def exchange(self, builder: Any, word: Any, flipped: Any) -> Any:
        answer = ir.LiteralStructType((INDEX, ir.IntType(1)))
        arguments = _ALL_THREADS, _BUTTERFLY, word, flipped, INDEX(self.n_threads - 1)
        return builder.extract_value(
            _call(builder, "llvm.nvvm.shfl.sync.i32", answer, *arguments), 0
        )


def _call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, kind, name)
    return builder.call(function, arguments)


for _context in (CUDATypingContext, CUDATargetContext):
    hardware.register(_context, lambda _: Warp())
