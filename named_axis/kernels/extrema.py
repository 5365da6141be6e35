"""Elementwise maxima and minima that keep NaN, whatever XLA fuses them with.

On the CPU, JAX 0.10 hands a reduction of 4,096 elements or more to YNNPACK, together with the
arithmetic before it. There ``jnp.maximum``, ``jnp.minimum`` and ``jnp.clip`` drop a NaN in the
first operand, and XLA moves a constant to the second. A compare and a select mean the same
everywhere, so kernels use these for any float that may be NaN.

At a tie they return the second operand, and so differentiate as it. Against a constant, the test
for NaN folds away.
"""

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike


def maximum(a: Array, b: ArrayLike) -> Array:
    return jnp.where((a <= b) | jnp.isnan(b), b, a)


def minimum(a: Array, b: ArrayLike) -> Array:
    return jnp.where((a >= b) | jnp.isnan(b), b, a)


def clip(x: Array, low: ArrayLike, high: ArrayLike) -> Array:
    return minimum(maximum(x, low), high)
