"""Loops that the threads on one fit share: one thread on a CPU, a warp of 32 on a GPU.

All threads of a team run the same code on the same arrays. So that they never race:

- arrays are written only inside an `each...` or `alone` loop. The team waits at both
  ends of such a loop. No pass may touch what another pass writes;
- such a loop has no `break`, and holds neither another nor a `team_` call;
- a variable that it sets is partial, until `team_sum`, `team_max` or `team_best` joins the parts.

A model that breaks these rules still runs on a CPU.
"""

import math
from collections.abc import Callable
from typing import Any, TypeVar

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model

from linenest_kernels.backend.jit import inline
from linenest_kernels.backend.primitives import (
    INDEX,
    Hardware,
    PackType,
    hardware,
    lanes_of,
    primitive,
)

Number = TypeVar("Number")


def serial(*limits: int) -> range:
    """Count upward as `range` does, on every thread. No index is negative, which spares tests."""
    return range(*limits)


def each(*limits: int) -> range:
    """Share out `range(last)` or `range(first, last)` among the team."""
    return range(*limits)


def each_pack(*limits: int) -> range:
    """As `each`, giving the first lane of every pack that holds one of those lanes."""
    return range(*limits)


def each_wide(*limits: int) -> range:
    """As `each_pack`, for wide packs."""
    return range(*limits)


def alone() -> range:
    """Make one pass, on one thread."""
    return range(1)


def team_sum(part: Number) -> Number:
    """Return the sum over the team, and over the lanes of a pack."""
    return part


def team_max(part: Number) -> Number:
    """Return the highest value in the team, and in the lanes of a pack. None may be NaN."""
    return part


@inline
def team_best(value: Any, index: int) -> int:
    """Return the lowest index among the threads that have the highest value."""
    return int(-team_max(-float(index) if value == team_max(value) else -math.inf))


@inline
def put(array: Any, index: Any, value: Any) -> None:
    """Write one value that the whole team holds."""
    for _ in alone():
        array[index] = value


class _Counter(types.SimpleIteratorType):  # type: ignore[misc, name-defined]
    def __init__(self, is_shared: bool) -> None:
        super().__init__(f"Counter({is_shared})", types.intp)
        self.is_shared = is_shared


@register_model(_Counter)
class _CounterModel(models.StructModel):
    def __init__(self, manager: Any, counter: _Counter) -> None:
        ahead = types.EphemeralPointer(types.int32)
        members = [("ahead", ahead), ("last", types.int32), ("step", types.int32)]
        super().__init__(manager, counter, members)  # type: ignore[no-untyped-call]


def _define_loop(function: Callable[..., range]) -> None:
    def start(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        given = [
            context.cast(builder, value, kind, types.int32)
            for value, kind in zip(arguments, signature.args, strict=True)
        ] or [INDEX(1)]
        first, last, step = [*([INDEX(0)] if len(given) == 1 else []), *given, INDEX(1)][:3]
        if signature.return_type.is_shared:
            team = hardware(context)
            width = lanes_of({each_pack: team.pack, each_wide: team.wide_pack}.get(function))
            first = builder.add(builder.and_(first, INDEX(-width)), team.rank(builder))
            step = (
                INDEX(1) if function is alone else builder.mul(INDEX(width), team.stride(builder))
            )
            team.barrier(builder)
        counter = context.make_helper(builder, signature.return_type)
        counter.ahead = cgutils.alloca_once_value(builder, first)
        counter.last, counter.step = last, step
        return counter._getvalue()

    primitive(function, lambda *_: _Counter(is_shared=function is not serial), start)


@lower_builtin("iternext", _Counter)  # type: ignore[untyped-decorator]
def _advance(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    counter = context.make_helper(builder, signature.args[0], arguments[0])
    index = builder.load(counter.ahead)
    result = context.make_helper(builder, signature.return_type)
    result.first = builder.zext(index, context.get_value_type(types.intp))
    result.second = is_valid = builder.icmp_signed("<", index, counter.last)
    builder.store(builder.add(index, counter.step, flags=["nuw", "nsw"]), counter.ahead)
    if signature.args[0].is_shared and hardware(context).n_threads > 1:
        with builder.if_then(builder.not_(is_valid)):
            hardware(context).barrier(builder)
    return result._getvalue()


def _add(builder: Any, first: Any, second: Any) -> Any:
    return (builder.add if isinstance(first.type, ir.IntType) else builder.fadd)(first, second)


def _higher(builder: Any, first: Any, second: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", first, second), first, second)


def _define_join(function: Callable[..., Any], join: Callable[..., Any]) -> None:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        (value,), (kind,), team = arguments, signature.args, hardware(context)
        if isinstance(kind, PackType):
            for distance in _halvings(kind.n_lanes):
                order = [lane ^ distance for lane in range(kind.n_lanes)]
                mask = ir.VectorType(INDEX, kind.n_lanes)(order)
                value = join(builder, value, builder.shuffle_vector(value, value, mask))
            return builder.extract_element(value, INDEX(0))
        for distance in _halvings(team.n_threads):
            value = join(builder, value, _exchange(team, builder, value, kind, INDEX(distance)))
        if team.n_threads > 1:
            # All take the first thread's bits, or a last place could send them different ways.
            value = _exchange(team, builder, value, kind, team.rank(builder))
        return value

    primitive(function, lambda _, part: types.float32 if lanes_of(part) > 1 else part, generate)


def _exchange(team: Hardware, builder: Any, value: Any, kind: Any, flipped: Any) -> Any:
    n_words = kind.bitwidth // INDEX.width
    words = builder.bitcast(value, ir.VectorType(INDEX, n_words))
    for i in map(INDEX, range(n_words)):
        other = team.exchange(builder, builder.extract_element(words, i), flipped)
        words = builder.insert_element(words, other, i)
    return builder.bitcast(words, value.type)


def _halvings(count: int) -> list[int]:
    return [count >> shift for shift in range(1, count.bit_length())]


for _loop in (serial, each, each_pack, each_wide, alone):
    _define_loop(_loop)
_define_join(team_sum, _add)
_define_join(team_max, _higher)
