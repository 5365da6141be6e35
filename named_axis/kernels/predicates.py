"""Predicates for runtime checks."""

from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from named_axis.kernels.integers import equal
from named_axis.kernels.precision import DType
from named_axis.kernels.reductions.sums import flat_coordinates


def widened(x: Any) -> Array:
    """``x`` without a gradient, in at least 32 bits, so that it compares with Python's numbers."""
    values: Array = lax.stop_gradient(x)
    if values.dtype.itemsize >= 4 or values.dtype == bool:
        return values
    return values.astype(jnp.float32 if jnp.issubdtype(values.dtype, jnp.floating) else jnp.int32)


def at_first_false(holds: Array, values: Array) -> Array:
    """The value at the first false element. Reductions find it, as any sharding allows them."""
    if not values.ndim:
        return values
    place = flat_coordinates(holds.shape, tuple(range(holds.ndim)))
    first = jnp.where(holds, holds.size, place).min()
    return jnp.where(place == first, values, jnp.zeros((), values.dtype)).sum()


def fits(x: Array, dtype: DType) -> Array:
    """Whether each value is within the range of an integer dtype."""
    if not jnp.issubdtype(x.dtype, jnp.floating):
        return equal(x.astype(dtype), x)
    limits = jnp.iinfo(dtype)
    return (jnp.trunc(x) >= float(limits.min)) & (x < float(limits.max + 1))
