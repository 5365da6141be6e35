"""Elementwise activations. Each gives its limit, in value and gradient, at either infinity."""

import math

import jax.numpy as jnp
from jax import Array

from named_axis.kernels.derivatives import derivative
from named_axis.kernels.precision import floating

_GELU_SCALE = math.sqrt(2 / math.pi)
_GELU_CUBIC = 0.044715
_GELU_SATURATED = 10.0  # Beyond this the tanh is exactly 1, in float64 too.


def _gelu_tanh(x: Array) -> Array:
    return jnp.tanh(_GELU_SCALE * x * (1 + _GELU_CUBIC * x * x))


def _gelu_rule(t: Array, y: Array, x: Array) -> Array:
    x = jnp.clip(x, -_GELU_SATURATED, _GELU_SATURATED)
    tanh = _gelu_tanh(x)
    inner_slope = _GELU_SCALE * (1 + 3 * _GELU_CUBIC * x * x)
    return t * (0.5 * (1 + tanh) * (1 + x * (1 - tanh) * inner_slope))


@floating
@derivative(_gelu_rule)
def gelu(x: Array) -> Array:
    x = jnp.maximum(x, -_GELU_SATURATED)
    return 0.5 * x * (1 + _gelu_tanh(x))
