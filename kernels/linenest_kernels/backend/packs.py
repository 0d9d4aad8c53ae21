"""Packs: the single-precision values of neighbouring lanes, worked on as one number.

A loop over `team.each_pack` keeps its values in registers however deep its inner loops go, which
no loop that the compiler vectorises does. On a GPU a thread's pack is one plain float32.
A pack takes arithmetic, `abs`, `math.sqrt`, the functions here and those of `fastmath`.
Cast any scalar that meets a pack to float32, or a GPU would work in double precision.

A wide pack, in a loop over `team.each_wide`, fills several registers, whose sums do not wait on
each other. It comes from `load_wide` or `splat_wide`, and does not mix with the usual ones.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from linenest_kernels.backend.jit import Singles
from linenest_kernels.backend.primitives import (
    INDEX,
    PackType,
    hardware,
    lanes_of,
    primitive,
)

Pack = np.float32


def load(array: Singles, *index: int) -> Pack:
    """Return the pack that starts at an index, none of it negative, of a contiguous array."""
    return Pack(array[index])


def load_wide(array: Singles, *index: int) -> Pack:
    return Pack(array[index])


def store(pack: Pack, array: Singles, *index: int) -> None:
    array[index] = pack


def splat(value: float | Pack) -> Pack:
    """Return a pack with one value in all its lanes."""
    return Pack(value)


def splat_wide(value: float | Pack) -> Pack:
    return Pack(value)


def at_least(value: Pack, floor: float | Pack) -> Pack:
    """Return the higher of the two; `floor` for a NaN. It takes scalars too, as do the next."""
    return Pack(value if value > floor else floor)


def at_most(value: Pack, ceiling: float | Pack) -> Pack:
    return Pack(value if value < ceiling else ceiling)


def if_negative(test: Pack, then: float | Pack, otherwise: float | Pack) -> Pack:
    return Pack(then if test < 0 else otherwise)


def any_negative(pack: Pack) -> bool:
    return bool(pack < 0)


def _widen(context: Any, builder: Any, value: Any, given: Any, wanted: Any) -> Any:
    """Convert a number or a pack to `wanted`, which is a pack or float32."""
    if isinstance(given, PackType):
        return value
    value = context.cast(builder, value, given, types.float32)
    if not isinstance(wanted, PackType):
        return value
    one = builder.insert_element(context.get_value_type(wanted)(ir.Undefined), value, INDEX(0))
    return builder.shuffle_vector(one, one, ir.VectorType(INDEX, wanted.n_lanes)(0))


def _pack_among(kinds: Any, otherwise: Any) -> Any:
    return next((kind for kind in kinds if isinstance(kind, PackType)), otherwise)


def lanewise(
    function: Any, emit: Callable[..., Any], n_results: int = 1, *, is_ours: bool = True
) -> None:
    """Compile `function` by `emit(builder, *values)`, whose values are all packs or all float32.

    A function that is not ours is left alone for scalars.
    """

    def result_type(_: Any, *kinds: Any) -> Any:
        kind = _pack_among(kinds, types.float32 if is_ours else None)
        return kind if n_results == 1 else types.UniTuple(kind, n_results)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        wanted = _pack_among(signature.args, types.float32)
        pairs = zip(arguments, signature.args, strict=True)
        values = [_widen(context, builder, *pair, wanted) for pair in pairs]
        result = hardware(context).instructions.get(function, emit)(builder, *values)
        if n_results == 1:
            return result
        return context.make_tuple(builder, signature.return_type, result)

    if is_ours:
        primitive(function, result_type, generate)
    else:
        patterns = (PackType,), (PackType, PackType), (PackType, types.Number)
        primitive(function, result_type, generate, (*patterns, (types.Number, PackType)))


def _address(context: Any, builder: Any, kinds: Any, arguments: Any, pack: Any) -> Any:
    array = context.make_array(kinds[0])(context, builder, arguments[0])
    pairs = zip(arguments[1:], kinds[1:], strict=True)
    index = [context.cast(builder, *pair, types.intp) for pair in pairs]
    pointer = cgutils.get_item_pointer(context, builder, kinds[0], array, index, wraparound=False)
    return builder.bitcast(pointer, context.get_value_type(pack).as_pointer())


def _holds_packs(array: Any, *index: Any) -> bool:
    return bool(array == types.Array(types.float32, len(index), "C"))


def _load(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    address = _address(context, builder, signature.args, arguments, signature.return_type)
    return builder.load(address, align=4)


def _store(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    kind = _pack_among(signature.args, hardware(context).pack)
    pack = _widen(context, builder, arguments[0], signature.args[0], kind)
    address = _address(context, builder, signature.args[1:], arguments[1:], kind)
    builder.store(pack, address, align=4)
    return context.get_dummy_value()


def _splat(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return _widen(context, builder, arguments[0], signature.args[0], signature.return_type)


def _any_negative(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    (pack,) = arguments
    flags = ir.IntType(lanes_of(signature.args[0]))
    below = builder.bitcast(builder.fcmp_ordered("<", pack, pack.type(0.0)), flags)
    return builder.icmp_unsigned("!=", below, flags(0))


def _calling(name: str) -> Callable[..., Any]:
    def emit(builder: Any, pack: Any) -> Any:
        kind = ir.FunctionType(pack.type, [pack.type])
        full_name = f"llvm.{name}.v{pack.type.count}f32"
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, full_name), [pack])

    return emit


primitive(load, lambda team, *place: team.pack if _holds_packs(*place) else None, _load)
primitive(load_wide, lambda team, *at: team.wide_pack if _holds_packs(*at) else None, _load)
primitive(store, lambda _, pack, *place: types.none if _holds_packs(*place) else None, _store)
primitive(splat, lambda team, _: team.pack, _splat)
primitive(splat_wide, lambda team, _: team.wide_pack, _splat)
primitive(any_negative, lambda team, x: types.boolean if x == team.pack else None, _any_negative)
lanewise(at_least, lambda b, x, y: b.select(b.fcmp_ordered(">", x, y), x, y))
lanewise(at_most, lambda b, x, y: b.select(b.fcmp_ordered("<", x, y), x, y))
lanewise(if_negative, lambda b, x, y, z: b.select(b.fcmp_ordered("<", x, x.type(0.0)), y, z))
for _emit, _functions in (
    (ir.IRBuilder.fadd, (operator.add, operator.iadd)),
    (ir.IRBuilder.fsub, (operator.sub, operator.isub)),
    (ir.IRBuilder.fmul, (operator.mul, operator.imul)),
    (ir.IRBuilder.fdiv, (operator.truediv,)),
    (ir.IRBuilder.fneg, (operator.neg,)),
    (_calling("fabs"), (abs,)),
    (_calling("sqrt"), (math.sqrt,)),
):
    for _function in _functions:
        lanewise(_function, _emit, is_ours=False)
