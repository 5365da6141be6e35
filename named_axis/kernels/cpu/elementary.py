"""Elementary functions for which XLA calls the C library, one element at a time."""

import math

import jax.numpy as jnp
from jax import Array

from named_axis.kernels.elementwise.elementary import polar_angle, tangent
from named_axis.kernels.sizes import known_above


def _is_float32(x: Array, *others: Array) -> bool:
    return bool(x.dtype == jnp.float32)


def _is_long(*operands: Array) -> bool:
    return any(known_above(x.size, 2**10) for x in operands)


@tangent.form("cpu", when=_is_long, valid=_is_float32)
def tan_by_quotient(x: Array) -> Array:
    """The sine and the cosine together cost less, and their quotient is within 2 ulps."""
    return jnp.sin(x) / jnp.cos(x)


@polar_angle.form("cpu", when=_is_long, valid=_is_float32)
def atan2_by_atan(y: Array, x: Array) -> Array:
    """The ``atan`` of a quotient costs less, and is within 4 ulps."""
    slope = jnp.where(jnp.isinf(y) & jnp.isinf(x), 1, jnp.abs(y / x))
    acute = jnp.arctan(jnp.where((y == 0) & (x == 0), 0, slope))
    return jnp.copysign(jnp.where(jnp.signbit(x), math.pi - acute, acute), y)
