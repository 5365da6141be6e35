"""Making and applying masks."""

import jax.numpy as jnp
from jax import Array, lax

from named_axis.kernels.precision import DType, cast_all, invalid, result_dtype, widen


def is_true(x: Array) -> Array:
    return x != 0


def any_true(x: Array, *, axes: tuple[int, ...]) -> Array:
    return jnp.any(x, axes)


def all_true(x: Array, *, axes: tuple[int, ...]) -> Array:
    return jnp.all(x, axes)


def where(condition: Array, a: Array, b: Array) -> Array:
    dtype, (a, b) = widen(a, b, inexact=False)
    return jnp.where(condition, a, b).astype(dtype)


def masked_fill(x: Array, mask: Array, value: Array) -> Array:
    return where(mask, value, x)


def as_index(index: Array) -> Array:
    """An index in a dtype that can be compared with any extent."""
    return index.astype(jnp.int32) if index.dtype.itemsize <= 4 else index


def coordinates(shape: tuple[int, ...], axis: int) -> Array:
    """The position along one axis, ready to broadcast against ``shape``."""
    return lax.broadcasted_iota(int, [n if i == axis else 1 for i, n in enumerate(shape)], axis)


def one_hot(labels: Array, *, classes: int, dtype: DType) -> Array:
    """A last axis that is 1 at the label. A label out of range gives invalid values."""
    labels = as_index(labels)[..., None]
    hot = labels == coordinates((*labels.shape[:-1], classes), labels.ndim - 1)
    return jnp.where((labels >= 0) & (labels < classes), hot.astype(dtype), invalid(dtype))


def causal_mask(scores: Array, offset: Array, prefix: Array, *, axes: tuple[int, int]) -> Array:
    """``-inf`` for each key past its query plus ``offset``, except the first ``prefix`` keys."""
    query, key = (coordinates(scores.shape, axis) for axis in axes)
    (scores,) = cast_all(result_dtype(scores, inexact=True), scores)
    return jnp.where((key <= query + offset) | (key < prefix), scores, -jnp.inf)
