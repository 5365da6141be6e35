"""Elementwise arithmetic."""

import math

import jax.numpy as jnp
from jax import Array, lax

from named_axis.kernels import integers
from named_axis.kernels.autodiff.derivatives import derivative, gate
from named_axis.kernels.elementwise.masks import invalid_unless
from named_axis.kernels.extrema import maximum, minimum
from named_axis.kernels.precision import floating, is_inexact, is_integer, numeric, result_dtype


# JAX squares the divisor, which overflows long before the gradient does; so would XLA for y / b.
@floating
@derivative(lambda t, y, a, b: t / b, lambda t, y, a, b: -t * (y * (1 / b)))
def div(a: Array, b: Array) -> Array:
    return a / b


@numeric
def floor_divide(a: Array, b: Array) -> Array:
    if not is_inexact(a.dtype):
        return _invalid_at_zero(a // b, b)
    return lax.stop_gradient(jnp.where(b == 0, a / b, a // b))


@numeric
def remainder(a: Array, b: Array) -> Array:
    return _invalid_at_zero(jnp.remainder(a, b), b)


@numeric
def fmod(a: Array, b: Array) -> Array:
    return _invalid_at_zero(jnp.fmod(a, b), b)


def _invalid_at_zero(y: Array, divisor: Array) -> Array:
    """JAX gives an ordinary number for an integer that is divided by zero."""
    return invalid_unless(y, divisor != 0) if is_integer(y.dtype) else y


def _base_rule(t: Array, y: Array, base: Array, exponent: Array) -> Array:
    varies = (exponent != 0) | (base != 0)
    slope = exponent * _power(jnp.where(varies, base, 1), exponent - 1)
    return gate(varies, t, slope)


def _exponent_rule(t: Array, y: Array, base: Array, exponent: Array) -> Array:
    varies = ((base != 0) | (exponent.real < 0)) & ((y != 0) | jnp.isfinite(base))
    return gate(varies, t, y * jnp.log(jnp.where(varies, base, 1)))


@derivative(_base_rule, _exponent_rule)
def _power(base: Array, exponent: Array) -> Array:
    if not jnp.issubdtype(base.dtype, jnp.signedinteger):
        return jnp.power(base, exponent)
    # A negative power of an integer truncates to 0, unless that integer is 1 or -1.
    return jnp.where((exponent < 0) & (jnp.abs(base) != 1), 0, jnp.power(base, jnp.abs(exponent)))


power = numeric(_power)


def _complex_sign_rule(t: Array, y: Array, z: Array) -> Array:
    turn = gate(z != 0, t, 1 / jnp.where(z == 0, 1, z)).imag
    return 1j * y * turn.astype(y.dtype)


@derivative(_complex_sign_rule)
def _complex_sign(z: Array) -> Array:
    """``z / |z|``. JAX gives it a zero derivative, which is right only for real numbers."""
    return jnp.sign(z)


def sign(x: Array) -> Array:
    """-1, 0 or 1. A real NaN gives 0, as in PyTorch."""
    if jnp.iscomplexobj(x):
        return _complex_sign(x)
    return x if x.dtype == bool else (x > 0).astype(x.dtype) - (x < 0).astype(x.dtype)


@derivative(lambda t, y, x: (t * jnp.conj(sign(x))).real)
def absolute(x: Array) -> Array:
    """The magnitude, with no gradient at zero."""
    return jnp.abs(x)


def _round_integers(x: Array, step: int) -> Array:
    """To the nearest multiple of ``step``, and a half to the even one."""
    if step > jnp.iinfo(x.dtype).max:  # No multiple but 0 is in range.
        return invalid_unless(jnp.zeros_like(x), jnp.abs(x.astype(float)) <= step / 2)
    multiple, rest = jnp.divmod(x, x.dtype.type(step))
    rounds_up = (rest > step // 2) | ((rest == step // 2) & (multiple % 2 == 1))
    return (multiple + rounds_up.astype(x.dtype)) * jnp.asarray(step, x.dtype)


@numeric
def round_to(x: Array, *, decimals: int) -> Array:
    if is_integer(x.dtype):
        return x if decimals >= 0 else _round_integers(x, 10**-decimals)
    if not decimals:
        return jnp.round(x)
    scale = 10.0 ** abs(decimals)
    rounded = jnp.round(x * scale) / scale if decimals > 0 else jnp.round(x / scale) * scale
    return rounded.astype(x.dtype)


@floating
@derivative(lambda t, y, x: t * (jnp.where(jnp.isinf(x), 0, x) * y * -2))
def erf_derivative(x: Array) -> Array:
    return 2 / math.sqrt(math.pi) * jnp.exp(-x * x)


@floating
def inverse_sqrt(x: Array, epsilon: Array) -> Array:
    return lax.rsqrt(x + epsilon)


def _extremum_tangent(t: Array, own: Array, other: Array, largest: bool, at_tie: float) -> Array:
    """The part of the tangent that ``own`` gets: all if it wins, and ``at_tie`` of it at a tie."""
    loses = own < other if largest else own > other
    if not at_tie:
        return jnp.where(loses | (own == other), 0, t)
    return jnp.where(loses, 0, jnp.where(own == other, at_tie * t, t))


@numeric
@derivative(
    lambda t, y, a, b, largest, left_share: _extremum_tangent(t, a, b, largest, left_share),
    lambda t, y, a, b, largest, left_share: _extremum_tangent(t, b, a, largest, 1 - left_share),
)
def _extremum(a: Array, b: Array, *, largest: bool, left_share: float) -> Array:
    return maximum(a, b) if largest else minimum(a, b)


def extremum(a: Array, b: Array, *, largest: bool, left_share: float) -> Array:
    """The larger or smaller operand. ``left_share`` is the gradient of ``a`` at a tie."""
    if is_integer(result_dtype(a, b)):
        return integers.extremum(a, b, largest=largest)
    return _extremum(a, b, largest=largest, left_share=left_share)


def step(x: Array, threshold: Array) -> Array:
    return integers.greater_equal(x, threshold).astype(x.dtype)
