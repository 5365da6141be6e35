"""Making and applying masks."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from named_axis.kernels.autodiff.backward import as_diagonal_map
from named_axis.kernels.autodiff.derivatives import derivative
from named_axis.kernels.integers import as_fill, as_index, in_range
from named_axis.kernels.precision import DType, cast_all, invalid, result_dtype, widen


def is_true(x: Array) -> Array:
    return x != 0


def _nan_unless_valid(t: Array, y: Array, x: Array, valid: Array) -> Array:
    return t * jnp.where(valid, 1, jnp.nan).astype(t.dtype)


@derivative(_nan_unless_valid, None)
def nan_gradient_unless(x: Array, valid: Array) -> Array:
    """``x`` unchanged, with a gradient of NaN where it is not ``valid``."""
    return x


@derivative(_nan_unless_valid, None)
def invalid_unless(x: Array, valid: Array) -> Array:
    """``x`` where ``valid``. Elsewhere the value is invalid, and the gradient is NaN."""
    return jnp.where(valid, x, invalid(x.dtype))


def _nan_unless_valid_or_unused(t: Array, valid: Array) -> Array:
    return jnp.where(valid | (t == 0), t, jnp.nan)


@derivative(lambda t, y, x, valid: as_diagonal_map(_nan_unless_valid_or_unused, t, valid), None)
def checked_read(x: Array, valid: Array) -> Array:
    """As ``invalid_unless``, but a value that is masked out afterwards leaves the gradient alone.

    Reading at a padding label, and then masking what was read, is common.
    """
    return jnp.where(valid, x, invalid(x.dtype))


def invalid_unless_binary(x: Array, mask: Array) -> Array:
    """``x``, or invalid throughout if the mask holds anything but 0 and 1."""
    if jnp.issubdtype(x.dtype, jax.dtypes.prng_key):
        return x  # No key is invalid.
    return invalid_unless(x, ((mask == 0) | (mask == 1)).all())


def where(condition: Array, a: Array, b: Array) -> Array:
    dtype = result_dtype(a, b)
    _, (a, b) = widen(as_fill(a, dtype), as_fill(b, dtype), inexact=False)
    return jnp.where(condition, a, b).astype(dtype)


def masked_fill(x: Array, mask: Array, value: Array) -> Array:
    return where(mask, value, x)


def coordinates(shape: tuple[int, ...], axis: int) -> Array:
    """The position along one axis, ready to broadcast against ``shape``."""
    return lax.broadcasted_iota(int, [n if i == axis else 1 for i, n in enumerate(shape)], axis)


def one_hot(labels: Array, *, classes: int, dtype: DType) -> Array:
    """A last axis that is 1 at the label. A label out of range gives invalid values."""
    labels = as_index(labels)[..., None]
    hot = labels == coordinates((*labels.shape[:-1], classes), labels.ndim - 1)
    return invalid_unless(hot.astype(dtype), in_range(labels, classes))


def last_visible(query: Array, offset: Array, keys: int) -> Array:
    """The last key that each query sees. The offset is capped, so that the sum cannot overflow."""
    return query + jnp.minimum(as_index(offset), keys)


def causal_mask(
    scores: Array, offset: Array, prefix: Array | None, *, axes: tuple[int, int]
) -> Array:
    """``-inf`` for each key past its query plus ``offset``, except the first ``prefix`` keys."""
    query, key = (coordinates(scores.shape, axis) for axis in axes)
    (scores,) = cast_all(result_dtype(scores, inexact=True), scores)
    visible = key <= last_visible(query, offset, scores.shape[axes[1]])
    if prefix is None:
        return jnp.where(visible, scores, -jnp.inf)
    masked = jnp.where(visible | (key < as_index(prefix)), scores, -jnp.inf)
    return invalid_unless(masked, in_range(prefix, scores.shape[axes[1]] + 1))
