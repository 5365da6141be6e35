"""Random draws from a JAX key."""

import math
from collections.abc import Callable, Iterable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from named_axis.kernels import lowering
from named_axis.kernels.precision import widen


def filling(
    sample: Callable[..., Array], key: Array, extents: Iterable[int], *options: Any
) -> Array:
    """``sample(key, extents, *options)``."""
    shape = tuple(extents)

    def reference(key: Array) -> Array:
        return sample(key, shape, *options)

    def flat(key: Array) -> Array:
        return sample(key, (math.prod(shape),), *options).reshape(shape)

    return lowering.choose(lowering.FLAT_DRAW.offer(flat), reference=reference, operands=(key,))


def between(unit: Array, low: Array, high: Array) -> Array:
    """Stretch draws from ``[0, 1)``, as ``jax.random.uniform`` does."""
    low, high = low.astype(unit.dtype), high.astype(unit.dtype)
    return unit * (high - low) + low


def below(x: Array, low: Array, high: Array) -> Array:
    """Keep draws below ``high``, which rounding may have reached."""
    return jnp.minimum(x, jnp.nextafter(high.astype(x.dtype), low.astype(x.dtype)))


def dropout(x: Array, rate: Array, key: Array) -> Array:
    """Zero each element with probability ``rate``, and scale the rest to keep the mean."""
    dtype, (x,) = widen(x)
    keep = 1 - rate.astype(x.dtype)
    dropped = filling(jax.random.uniform, key, x.shape, keep.dtype) >= keep  # Not if it is NaN.
    return jnp.where(dropped, 0, x / jnp.where(keep == 0, 1, keep)).astype(dtype)
