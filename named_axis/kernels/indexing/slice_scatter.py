"""Overwriting a run of positions."""

import jax.numpy as jnp
from jax import Array, lax

from named_axis.kernels.integers import as_fill, as_index


def slice_scatter(x: Array, src: Array, start: Array, *, axis: int) -> Array:
    """A write that does not fit is dropped, where ``dynamic_update_slice`` would shift it."""
    start = as_index(start)
    length = src.shape[axis]
    fits = (start >= 0) & (start <= x.shape[axis] - length)
    old = lax.dynamic_slice_in_dim(x, start, length, axis, allow_negative_indices=False)
    new = jnp.where(fits, as_fill(src, x.dtype).astype(x.dtype), old)
    return lax.dynamic_update_slice_in_dim(x, new, start, axis, allow_negative_indices=False)
