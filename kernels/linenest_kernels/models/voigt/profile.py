"""The Voigt function, to second order in the damping parameter a.

H(a, u) = exp(-u^2) (1 + a^2 (1 - 2 u^2)) + a H1(u), where H1 = 2 (2 u F(u) - 1) / sqrt(pi) and F
is Dawson's integral. H1 is a minimax fit, good to 5e-5 of H.
"""

import numpy as np

from linenest_kernels.backend.fastmath import LOG2_E, exp2, f32
from linenest_kernels.backend.jit import Singles, inline, kernel
from linenest_kernels.models.voigt.model import PAD

C_KMS = 299792.458
_KNEE = f32(7.0)
_P1, _P2, _P3, _P4 = f32(0.0806023329), f32(0.0969505622), f32(0.157084961), f32(-0.358749895)
_P5, _P6, _P7, _P8 = f32(3.61534226), f32(-10.9436879), f32(17.186076), f32(-6.97304501)
_CORE_0, _CORE_1 = f32(-3.98815465), f32(0.590976645)


@inline
def _in_frequency(offset_kms: f32) -> f32:
    """Return c (1 - nu / nu_0) at an offset of c ln(nu_0 / nu)."""
    return offset_kms * (
        f32(1.0) + offset_kms * (f32(-0.5 / C_KMS) + offset_kms * f32(1 / 6 / C_KMS**2))
    )


@inline
def _wing(t: f32) -> f32:
    square = t * t
    low = _P1 + t * _P2 + square * (_P3 + t * _P4)
    return t * (low + square * square * (_P5 + t * _P6 + square * (_P7 + t * _P8)))


@inline
def _wing_slope(t: f32) -> f32:
    high = f32(5) * _P5 + t * (f32(6) * _P6 + t * (f32(7) * _P7 + t * f32(8) * _P8))
    return _P1 + t * (f32(2) * _P2 + t * (f32(3) * _P3 + t * (f32(4) * _P4 + t * high)))


@inline
def depth_at(offset_kms: f32, sharpness: f32, peak: f32, a: f32) -> f32:
    """Return `peak` H(a, u) at an offset from the line's centre, for a `sharpness` of 1 / b."""
    u, damped = _in_frequency(offset_kms) * sharpness, peak * a
    level, tilt, x = peak + damped * (_CORE_0 + a), damped * (_CORE_1 - f32(2.0) * a), u * u
    return exp2(-LOG2_E * x) * (level + tilt * x) + damped * _wing(_KNEE / (x + _KNEE))


@inline
def core_depth_at(offset_kms: f32, sharpness: f32, peak: f32) -> f32:
    """As `depth_at`, for a line whose damping cannot be seen."""
    u = _in_frequency(offset_kms) * sharpness
    return peak * exp2(-LOG2_E * u * u)


@kernel
def add_depth(depth: Singles, first_kms: f32, step_kms: f32, b_kms: f32, peak: f32, a: f32) -> None:
    """Add `peak` H(a, u) at even steps from an offset of `first_kms` from the line's centre."""
    sharpness = f32(1.0) / b_kms
    for i in range(depth.size):
        depth[i] += depth_at(first_kms + step_kms * f32(np.int32(i)), sharpness, peak, a)


@kernel
def depth_slopes(
    transmission: Singles,
    first_kms: f32,
    step_kms: f32,
    b_kms: f32,
    peak: f32,
    a: f32,
    out: Singles,
) -> None:
    """Write the slopes of the absorption by ln N, velocity and ln b, in 3 rows."""
    sharpness, damped, n = f32(1.0) / b_kms, peak * a, transmission.size
    by_column, by_velocity = out[0, PAD : PAD + n], out[1, PAD : PAD + n]
    by_width = out[2, PAD : PAD + n]
    for i in range(n):
        u = _in_frequency(first_kms + step_kms * f32(np.int32(i))) * sharpness
        x = u * u
        core, t = exp2(-LOG2_E * x), _KNEE / (x + _KNEE)
        fitted = _CORE_0 + _CORE_1 * x
        wing = damped * (core * fitted + _wing(t))
        slope = damped * (core * (_CORE_1 - fitted) - _wing_slope(t) * t * t / _KNEE) - peak * core
        depth = peak * core + wing
        by_column[i] = transmission[i] * depth
        by_velocity[i] = transmission[i] * f32(-2.0) * u * sharpness * slope
        by_width[i] = -transmission[i] * (depth + wing + f32(2.0) * x * slope)
