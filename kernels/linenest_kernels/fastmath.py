"""Single-precision `exp` and `log` made of arithmetic alone, so that loops over them vectorise."""

from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from linenest_kernels.jit import inline

f32 = np.float32
LN_2 = f32(np.log(2.0))
LOG2_E = f32(1.0 / np.log(2.0))
_MANTISSA_BITS = 23
_ROOT_HALF_BITS = 0x3F3504F3


def _bit_cast(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.bitcast(arguments[0], context.get_value_type(signature.return_type))


def _from_bits(context: Any, bits: Any) -> Any:
    return types.float32(types.int32), _bit_cast


def _to_bits(context: Any, value: Any) -> Any:
    return types.int32(types.float32), _bit_cast


from_bits: Any = intrinsic(_from_bits)
to_bits: Any = intrinsic(_to_bits)


@inline
def exp2(x: f32) -> f32:
    """Return 2**x to 3e-6, for x below 127. It stops at 2**-80, clear of slow subnormals."""
    x = x if x > f32(-80.0) else f32(-80.0)
    biased = np.int32(x + f32(127.5))
    rest = x - f32(np.int32(biased - 127))
    series = f32(0.0559064316) + rest * f32(0.00958285115)
    series = f32(0.693124192) + rest * (f32(0.240240987) + rest * series)
    return f32((f32(1.0) + rest * series) * from_bits(np.int32(biased << _MANTISSA_BITS)))


@inline
def exp(x: f32) -> f32:
    """Return e**x to 1e-5, held between about 1e-24 and 1e24."""
    return exp2((x if x < f32(55.0) else f32(55.0)) * LOG2_E)


@inline
def split_exponent(x: f32) -> tuple[f32, np.int32]:
    """Return m near 1 and the integer e for which a positive x is m * 2**e."""
    bits = to_bits(x)
    exponent = np.int32(np.int32(bits - _ROOT_HALF_BITS) >> _MANTISSA_BITS)
    return from_bits(np.int32(bits - np.int32(exponent << _MANTISSA_BITS))), exponent


@inline
def log(x: f32) -> f32:
    """Return ln x to single precision, for positive x."""
    mantissa, exponent = split_exponent(x)
    ratio = (mantissa - f32(1.0)) / (mantissa + f32(1.0))
    square = ratio * ratio
    series = f32(2.0) + square * (f32(2 / 3) + square * (f32(2 / 5) + square * f32(2 / 7)))
    return f32(ratio * series + f32(exponent) * LN_2)
