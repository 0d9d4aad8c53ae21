"""How the few functions that compile to bare instructions are made, and for which hardware.

Each is a plain Python function, whose body says what it means for one thread and one lane.
"""

import functools
from collections.abc import Callable
from typing import Any, ClassVar

from llvmlite import ir
from numba import types
from numba.core.typing.templates import AbstractTemplate, infer_global, signature
from numba.extending import lower_builtin, models, register_model

PACK_LANES = 16  # on a CPU: two vectors of AVX2, so that one hides the other's latency
WIDE_LANES = 64  # of a wide pack, for short loops with few values
INDEX = ir.IntType(32)


class PackType(types.Type):
    """Single-precision numbers, held in registers."""

    def __init__(self, n_lanes: int) -> None:
        self.n_lanes = n_lanes
        super().__init__(f"Pack{n_lanes}")


@register_model(PackType)
class _PackModel(models.PrimitiveModel):
    def __init__(self, manager: Any, pack: PackType) -> None:
        vector = ir.VectorType(ir.FloatType(), pack.n_lanes)
        super().__init__(manager, pack, vector)  # type: ignore[no-untyped-call]


class Hardware:
    """What works on one fit. This is a CPU: a team of one thread, with packs of many lanes."""

    n_threads = 1
    pack: Any = PackType(PACK_LANES)
    wide_pack: Any = PackType(WIDE_LANES)
    instructions: ClassVar[dict[Any, Any]] = {}  # its own for functions of `packs.lanewise`

    def rank(self, builder: Any) -> Any:
        """Return the thread's number in its team."""
        return INDEX(0)

    def stride(self, builder: Any) -> Any:
        """Return the size of the team, as a value of the compiled code."""
        return INDEX(1)

    def barrier(self, builder: Any) -> None:
        """Wait for the team, and see what it has written."""

    def exchange(self, builder: Any, word: Any, flipped: Any) -> Any:
        """Return the 32-bit `word` of the thread whose rank differs in the bits `flipped`."""
        raise NotImplementedError


def lanes_of(pack: Any) -> int:
    """Return the lanes of a pack's type, which on a GPU is a plain number's."""
    return getattr(pack, "n_lanes", 1)


@functools.singledispatch
def hardware(context: Any) -> Hardware:
    """Return what a typing or target context of Numba compiles for."""
    return Hardware()


def primitive(
    function: Any,
    result_type: Callable[..., Any],
    generate: Callable[..., Any],
    patterns: tuple[tuple[Any, ...], ...] = ((types.VarArg(types.Any),),),
) -> None:
    """Compile calls of `function` by `generate`, a lowering function of Numba.

    `result_type` takes the hardware and the arguments' types, and returns None to decline.
    """

    @infer_global(function)
    class Typing(AbstractTemplate):
        def generic(self, arguments: Any, keywords: Any) -> Any:
            plain = [types.unliteral(argument) for argument in arguments]
            result = result_type(hardware(self.context), *plain)
            return None if result is None else signature(result, *plain)

    for pattern in patterns:
        lower_builtin(function, *pattern)(generate)
