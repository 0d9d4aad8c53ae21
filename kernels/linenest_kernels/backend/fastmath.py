"""Single-precision `exp` and `log` made of arithmetic alone, for scalars and for packs."""

import math
from typing import Any

import numpy as np
from llvmlite import ir

from linenest_kernels.backend.jit import inline
from linenest_kernels.backend.packs import at_least, at_most, lanewise
from linenest_kernels.backend.primitives import INDEX

f32 = np.float32
LOG2_E = f32(1.0 / np.log(2.0))
BOX_PER_SIGMA = 2.8  # the width of the boxcar that best matches a Gaussian
_LEAST_EXPONENT = -80.0  # clear of slow subnormals
_MANTISSA_BITS = 23
_ROOT_HALF_BITS = 0x3F3504F3
_ROUNDER = 1.5 * 2**_MANTISSA_BITS + 127  # adding it leaves a biased exponent in the last bits
_EXP2_SERIES = 1.0, 0.693124192, 0.240240987, 0.0559064316, 0.00958285115
_LOG_SERIES = 2.0, 2 / 3, 2 / 5, 2 / 7


def bare_exp2(x: f32) -> f32:
    """Return 2**x to 3e-6, for x within 126 of zero."""
    return f32(2.0 ** float(x))


def log(x: f32) -> f32:
    """Return ln x to single precision, for positive x."""
    return f32(math.log(x))


def split_exponent(x: f32) -> tuple[f32, f32]:
    """Return m near 1 and the whole number e for which a positive x is m * 2**e."""
    exponent = math.frexp(float(x) * math.sqrt(0.5))[1]
    return f32(math.ldexp(x, -exponent)), f32(exponent)


@inline
def exp2(x: f32) -> f32:
    """Return 2**x to 3e-6, for x below 127. It stops at 2**-80."""
    return bare_exp2(at_least(x, _LEAST_EXPONENT))


@inline
def exp(x: f32) -> f32:
    """Return e**x to 1e-5, held between about 1e-24 and 1e24."""
    return exp2(at_most(x, 55.0) * LOG2_E)


def _bits(builder: Any, x: Any) -> Any:
    is_pack = isinstance(x.type, ir.VectorType)
    return builder.bitcast(x, ir.VectorType(INDEX, x.type.count) if is_pack else INDEX)


def _polynomial(builder: Any, x: Any, coefficients: tuple[float, ...]) -> Any:
    value = x.type(coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        value = builder.fadd(builder.fmul(value, x), x.type(coefficient))
    return value


def _bare_exp2(builder: Any, x: Any) -> Any:
    exact = ["nsz"]  # with any flag of its own, an instruction is not given leave to reassociate
    shifted = builder.fadd(x, x.type(_ROUNDER), flags=exact)
    rest = builder.fsub(x, builder.fsub(shifted, x.type(_ROUNDER), flags=exact), flags=exact)
    bits = _bits(builder, shifted)
    power = builder.bitcast(builder.shl(bits, bits.type(_MANTISSA_BITS)), x.type)
    return builder.fmul(_polynomial(builder, rest, _EXP2_SERIES), power)


def _split_exponent(builder: Any, x: Any) -> Any:
    bits = _bits(builder, x)
    shift = bits.type(_MANTISSA_BITS)
    exponent = builder.ashr(builder.sub(bits, bits.type(_ROOT_HALF_BITS)), shift)
    mantissa = builder.bitcast(builder.sub(bits, builder.shl(exponent, shift)), x.type)
    return mantissa, builder.sitofp(exponent, x.type)


def _log(builder: Any, x: Any) -> Any:
    mantissa, exponent = _split_exponent(builder, x)
    ratio = builder.fdiv(builder.fsub(mantissa, x.type(1.0)), builder.fadd(mantissa, x.type(1.0)))
    series = _polynomial(builder, builder.fmul(ratio, ratio), _LOG_SERIES)
    return builder.fadd(builder.fmul(ratio, series), builder.fmul(exponent, x.type(math.log(2.0))))


lanewise(bare_exp2, _bare_exp2)
lanewise(log, _log)
lanewise(split_exponent, _split_exponent, n_results=2)
