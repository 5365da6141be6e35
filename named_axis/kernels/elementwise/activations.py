"""Elementwise activations. Each gives its limit, in value and gradient, at either infinity."""

import math

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from named_axis.kernels.autodiff.derivatives import derivative
from named_axis.kernels.elementwise.arithmetic import absolute, sign
from named_axis.kernels.extrema import clip, maximum, minimum
from named_axis.kernels.precision import floating, numeric

_GELU_SCALE = math.sqrt(2 / math.pi)
_GELU_CUBIC = 0.044715
_GELU_SATURATED = 10.0  # Beyond this the tanh is exactly 1, in float64 too.
_MISH_SATURATED = 20.0  # Likewise.
_SATURATED = 1e3  # Beyond this exp(-x) is exactly 0, in float64 too.
_SELU_ALPHA = 1.6732632423543772
_SELU_SCALE = 1.0507009873554805


@numeric
def relu(x: Array) -> Array:
    return jnp.where(x <= 0, 0, x)


@floating
def leaky_relu(x: Array, slope: Array) -> Array:
    # Masking the product's operand avoids 0 * inf, and so NaN, in the value and the gradients.
    unscaled = (x > 0) | ((slope == 0) & jnp.isinf(x))
    return jnp.where(x > 0, x, slope * jnp.where(unscaled, 0, x))


def _silu_rule(t: Array, y: Array, x: Array) -> Array:
    x = clip(x, -_SATURATED, _SATURATED)
    gate = lax.logistic(x)
    return t * (gate * (1 + x * (1 - gate)))


@floating
@derivative(_silu_rule)
def silu(x: Array) -> Array:
    return maximum(x, -_SATURATED) * lax.logistic(x)


def _gelu_tanh(x: Array) -> Array:
    return jnp.tanh(_GELU_SCALE * x * (1 + _GELU_CUBIC * x * x))


def _gelu_rule(t: Array, y: Array, x: Array) -> Array:
    x = clip(x, -_GELU_SATURATED, _GELU_SATURATED)
    tanh = _gelu_tanh(x)
    inner_slope = _GELU_SCALE * (1 + 3 * _GELU_CUBIC * x * x)
    return t * (0.5 * (1 + tanh) * (1 + x * (1 - tanh) * inner_slope))


@floating
@derivative(_gelu_rule)
def gelu(x: Array) -> Array:
    x = maximum(x, -_GELU_SATURATED)
    return 0.5 * x * (1 + _gelu_tanh(x))


def _normal_cdf(x: Array) -> Array:
    return 0.5 * (1 + lax.erf(x * math.sqrt(0.5)))


def _gelu_exact_rule(t: Array, y: Array, x: Array) -> Array:
    x = clip(x, -_SATURATED, _SATURATED)
    return t * (_normal_cdf(x) + x * jnp.exp(-0.5 * x * x) / math.sqrt(2 * math.pi))


@floating
@derivative(_gelu_exact_rule)
def gelu_exact(x: Array) -> Array:
    return jnp.where(x < -_GELU_SATURATED, 0, x * _normal_cdf(x))


@derivative(lambda t, y, x: t * lax.logistic(x))
def log1p_exp(x: Array) -> Array:
    """``ln(1 + exp(x))``, accurate everywhere."""
    return maximum(x, 0) + jnp.log1p(jnp.exp(-jnp.abs(x)))


@floating
def softplus(x: Array, beta: Array, threshold: Array) -> Array:
    return jnp.where(beta * x > threshold, x, log1p_exp(beta * x) / beta)


@floating
def log_sigmoid(x: Array) -> Array:
    return -log1p_exp(-x)


def _tanh_of_softplus(x: Array) -> Array:
    """``tanh(ln(1 + exp(x)))`` is a rational function of ``exp(x)``."""
    power = jnp.exp(minimum(x, _MISH_SATURATED))
    numerator = power * (power + 2)
    return jnp.where(x > _MISH_SATURATED, 1, numerator / (numerator + 2))


def _mish_rule(t: Array, y: Array, x: Array) -> Array:
    x = clip(x, -_SATURATED, _SATURATED)
    tanh = _tanh_of_softplus(x)
    return t * (tanh + x * lax.logistic(x) * (1 - tanh * tanh))


@floating
@derivative(_mish_rule)
def mish(x: Array) -> Array:
    return maximum(x, -_SATURATED) * _tanh_of_softplus(x)


# JAX's derivative is expm1(x) + 1, which loses all precision for a very negative x.
@derivative(lambda t, y, x: t * jnp.exp(x))
def _expm1(x: Array) -> Array:
    return jnp.expm1(x)


def _exponential_unit(x: Array, alpha: ArrayLike, rate: ArrayLike) -> Array:
    return jnp.where(x > 0, x, alpha * _expm1(jnp.where(x > 0, 0, x) * rate))


@floating
def elu(x: Array, alpha: Array) -> Array:
    return _exponential_unit(x, alpha, 1)


@floating
def celu(x: Array, alpha: Array) -> Array:
    return _exponential_unit(x, alpha, 1 / alpha)


@floating
def selu(x: Array) -> Array:
    return _SELU_SCALE * _exponential_unit(x, _SELU_ALPHA, 1)


@floating
def hardsigmoid(x: Array) -> Array:
    return jnp.where(x <= -3, 0, jnp.where(x >= 3, 1, (x + 3) / 6))


@floating
def hardswish(x: Array) -> Array:
    inside = jnp.where(jnp.abs(x) >= 3, 0, x)
    return jnp.where(x >= 3, x, inside * (inside + 3) / 6)


@numeric
def hardshrink(x: Array, lambd: Array) -> Array:
    return jnp.where(jnp.abs(x) <= lambd, 0, x)


@numeric
def softshrink(x: Array, lambd: Array) -> Array:
    return jnp.where(jnp.abs(x) <= lambd, 0, x - sign(x) * lambd)


@numeric
def threshold(x: Array, threshold: Array, value: Array) -> Array:
    return jnp.where(x <= threshold, value, x)


@floating
@derivative(lambda t, y, x: t * jnp.square(1 / (1 + absolute(x))))
def softsign(x: Array) -> Array:
    return jnp.where(jnp.isinf(x), sign(x), x / (1 + jnp.abs(x)))


@floating
def tanhshrink(x: Array) -> Array:
    return x - jnp.tanh(x)


@floating
@derivative(lambda t, y, x: t)
def sign_straight_through(x: Array) -> Array:
    """1 above zero and -1 elsewhere, with the gradient of the identity."""
    return jnp.where(x > 0, 1, -1).astype(x.dtype)


@floating
def glu(x: Array, *, axes: tuple[int]) -> Array:
    value, gate = jnp.split(x, 2, axes[0])
    return value * lax.logistic(gate)
