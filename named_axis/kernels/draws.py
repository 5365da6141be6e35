"""Random draws from a JAX key."""

import jax
import jax.numpy as jnp
from jax import Array

from named_axis.kernels.precision import widen


def between(unit: Array, low: Array, high: Array) -> Array:
    """Stretch draws from ``[0, 1)``, as ``jax.random.uniform`` does."""
    low, high = low.astype(unit.dtype), high.astype(unit.dtype)
    return unit * (high - low) + low


def below(x: Array, low: Array, high: Array) -> Array:
    return jnp.minimum(x, jnp.nextafter(high.astype(x.dtype), low.astype(x.dtype)))


def categorical(logits: Array, key: Array, *, axis: int) -> Array:
    _, (logits,) = widen(logits)
    return jax.random.categorical(key, logits, axis)


def dropout(x: Array, rate: Array, key: Array) -> Array:
    dtype, (x,) = widen(x)
    keep = 1 - rate.astype(x.dtype)
    kept = jax.random.bernoulli(key, keep, x.shape)
    return jnp.where(kept, x / jnp.where(keep == 0, 1, keep), 0).astype(dtype)
