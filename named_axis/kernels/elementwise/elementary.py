"""Elementary functions, and those that work on the bits of a float."""

import math

import jax.numpy as jnp
from jax import Array, lax

from named_axis.kernels.autodiff.derivatives import derivative, gate
from named_axis.kernels.precision import cast_all, floating, is_inexact, result_dtype
from named_axis.kernels.tuning import tunable


@tunable
def tangent(x: Array) -> Array:
    return jnp.tan(x)


@floating
@derivative(lambda t, y, x: t * (1 + y * y))
def tan(x: Array) -> Array:
    return tangent(x)


@floating
@derivative(lambda t, y, x: t * (-0.5 * y**3))
def rsqrt(x: Array) -> Array:
    return lax.rsqrt(x)


def _whole_power_of_two(exponent: Array) -> tuple[Array, Array]:
    """The whole part ``n`` of an exponent, within the range of floats, and ``2 ** n`` exactly."""
    info = jnp.finfo(exponent.dtype)
    n = jnp.clip(exponent, info.minexp, info.maxexp - 1).astype(f"int{info.bits}")
    bits = (n + (info.maxexp - 1)) << info.nmant
    return n.astype(exponent.dtype), lax.bitcast_convert_type(bits, exponent.dtype)


# These two work in base e, which XLA vectorises. Whole powers are then made exact, or exp2(13)
# would not be 8192, and floor(log2(8192)) would be 12.
@floating
@derivative(lambda t, y, x: t * (y * math.log(2)))
def exp2(x: Array) -> Array:
    if jnp.iscomplexobj(x):
        return jnp.exp2(x)
    n, power = _whole_power_of_two(x)
    return jnp.exp((x - n) * math.log(2)) * power


@floating
@derivative(lambda t, y, x: t / (x * math.log(2)))
def log2(x: Array) -> Array:
    y = jnp.log(x) / math.log(2)
    if jnp.iscomplexobj(x):
        return y
    n, power = _whole_power_of_two(jnp.round(y))
    return jnp.where(x == power, n, y)


@tunable
def polar_angle(y: Array, x: Array) -> Array:
    return jnp.arctan2(y, x)


def _over_squared_norm(t: Array, numerator: Array, a: Array, b: Array) -> Array:
    squared = a * a + b * b
    varies = (squared != 0) & ~jnp.isinf(squared)
    return gate(varies, t, numerator / jnp.where(varies, squared, 1))


@floating
@derivative(
    lambda t, y, a, b: _over_squared_norm(t, b, a, b),
    lambda t, y, a, b: _over_squared_norm(t, -a, a, b),
)
def atan2(a: Array, b: Array) -> Array:
    return polar_angle(a, b)


def _hypot_tangent(t: Array, y: Array, own: Array) -> Array:
    return gate(y != 0, t, own / jnp.where(y == 0, 1, y))


@floating
@derivative(lambda t, y, a, b: _hypot_tangent(t, y, a), lambda t, y, a, b: _hypot_tangent(t, y, b))
def hypot(a: Array, b: Array) -> Array:
    return jnp.hypot(a, b)


def _logaddexp_tangent(t: Array, own: Array, other: Array) -> Array:
    """``-inf`` adds nothing, and gets no gradient. Equal infinities count as a tie."""
    both_infinite = jnp.isinf(own) & (own == other)
    return gate(own != -jnp.inf, t, lax.logistic(jnp.where(both_infinite, 0, own - other)))


@floating
@derivative(
    lambda t, y, a, b: _logaddexp_tangent(t, a, b), lambda t, y, a, b: _logaddexp_tangent(t, b, a)
)
def logaddexp(a: Array, b: Array) -> Array:
    return jnp.logaddexp(a, b)


@floating
def lerp(start: Array, end: Array, weight: Array) -> Array:
    """Interpolate from the nearer end, so that weights of 0 and 1 give the ends exactly."""
    near_start = jnp.abs(weight) < 0.5
    step = jnp.where(near_start, weight, weight - 1) * (end - start)
    return jnp.where(near_start, start, end) + step


@floating
@derivative(lambda t, y, x, sign: t * (jnp.sign(x) * jnp.sign(y)), None)
def copysign(x: Array, sign: Array) -> Array:
    return jnp.copysign(x, sign)


@derivative(lambda t, y, x, towards: jnp.where(x == towards, 0, t), None)
def _nextafter(x: Array, towards: Array) -> Array:
    return jnp.nextafter(x, towards)


def nextafter(x: Array, towards: Array) -> Array:
    """Step in the result's dtype: a float32 step would be lost in rounding to bfloat16."""
    return _nextafter(*cast_all(result_dtype(x, towards, inexact=True), x, towards))


def nan_to_num(x: Array, nan: Array, posinf: Array | None, neginf: Array | None) -> Array:
    """Unlike ``jnp.nan_to_num``, it does not replace a replacement that is itself infinite."""
    if jnp.iscomplexobj(x):
        return lax.complex(*(nan_to_num(part, nan, posinf, neginf) for part in (x.real, x.imag)))
    if not is_inexact(x.dtype):
        given = [each for each in (x, nan, posinf, neginf) if each is not None]
        return jnp.broadcast_arrays(*given)[0]
    info = jnp.finfo(x.dtype)
    high = info.max if posinf is None else posinf.astype(x.dtype)
    low = info.min if neginf is None else neginf.astype(x.dtype)
    bounded = jnp.where(x == jnp.inf, high, jnp.where(x == -jnp.inf, low, x))
    return jnp.where(jnp.isnan(x), nan.astype(x.dtype), bounded)


@floating
def isclose(a: Array, b: Array, rtol: Array, atol: Array, *, equal_nan: bool) -> Array:
    return jnp.isclose(a, b, rtol.real, atol.real, equal_nan)
