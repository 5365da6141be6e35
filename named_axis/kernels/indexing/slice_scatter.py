"""Overwriting a run of positions."""

import jax.numpy as jnp
from jax import Array, dtypes, lax

from named_axis.kernels.elementwise.masks import invalid_unless
from named_axis.kernels.integers import as_fill, as_index, in_range
from named_axis.kernels.precision import broadcast_as
from named_axis.kernels.tuning import tunable


def slice_scatter(x: Array, src: Array, start: Array, *, axis: int) -> Array:
    """A window that does not fit is moved to the nearer end, and filled with invalid values."""
    length = src.shape[axis]
    shape = (*x.shape[:axis], length, *x.shape[axis + 1 :])
    new = broadcast_as(x.dtype, as_fill(src, x.dtype), shape)
    if not jnp.issubdtype(x.dtype, dtypes.prng_key):  # No key is invalid.
        new = invalid_unless(new, in_range(start, x.shape[axis] - length + 1))
    return overwritten(x, new, as_index(start), axis=axis)


@tunable
def overwritten(x: Array, new: Array, start: Array, *, axis: int) -> Array:
    return lax.dynamic_update_slice_in_dim(x, new, start, axis, allow_negative_indices=False)


@tunable
def step_index(index: Array, *, size: int) -> Array:
    """``index``, at which a loop slices a cache, in a step that reads ``size`` elements in all."""
    return index


def window_positions(src: Array, start: Array, *, axis: int) -> Array:
    """Where each position of ``src`` goes."""
    return as_index(start) + jnp.arange(src.shape[axis])
