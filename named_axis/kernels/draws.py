"""Random draws from a JAX key."""

import math
from collections.abc import Callable, Iterable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from named_axis.kernels.lowering import on_one_device
from named_axis.kernels.precision import widen


def filling(
    sample: Callable[..., Array], key: Array, extents: Iterable[int], *options: Any
) -> Array:
    """``sample(key, extents)``. Drawn flat, the same values compile up to ten times faster."""
    shape = tuple(extents)
    if not on_one_device():
        return sample(key, shape, *options)
    return sample(key, (math.prod(shape),), *options).reshape(shape)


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
    kept = filling(jax.random.uniform, key, x.shape, keep.dtype) < keep
    return jnp.where(kept, x / jnp.where(keep == 0, 1, keep), 0).astype(dtype)
