"""The products of a few queries, with keys and values that are stored as ``(key, head, feature)``.

Every head's queries are multiplied by every head's keys, and the pairs of unlike heads are dropped.
The derivatives are those of the plain products, so that a NaN stays within its head.
"""

import math
from typing import Any

import jax.numpy as jnp
from jax import Array

from named_axis.kernels.autodiff.derivatives import derivative
from named_axis.kernels.cpu.attention import can_fold, queries_per_head
from named_axis.kernels.products.attention import Dropout, Structure, attend_scaled, softmax_weights
from named_axis.kernels.products.attention_scores import Rows


@derivative(lambda t, y, q, k: t @ k, lambda t, y, q, k: q @ t)
def _query_key_products(q: Array, k: Array) -> Array:
    """``(batch, head, query, feature) @ (batch, head, feature, key)``."""
    batch, heads, queries, features = q.shape
    stored = k.transpose(0, 3, 1, 2).reshape(batch, -1, features)
    pairs = stored @ q.reshape(batch, -1, features).mT
    pairs = pairs.reshape(batch, -1, heads, heads, queries)
    return jnp.transpose(jnp.diagonal(pairs, 0, 2, 3), (0, 3, 2, 1))


@derivative(lambda t, y, weights, v: t @ v, lambda t, y, weights, v: weights @ t)
def _weighted_values(weights: Array, v: Array) -> Array:
    """``(batch, head, query, key) @ (batch, head, key, value)``."""
    batch, heads, queries, keys = weights.shape
    stored = v.transpose(0, 2, 1, 3).reshape(batch, keys, -1)
    pairs = weights.reshape(batch, -1, keys) @ stored
    pairs = pairs.reshape(batch, heads, queries, heads, -1)
    return jnp.transpose(jnp.diagonal(pairs, 0, 1, 3), (0, 3, 1, 2))


def _has_inner_heads(rows: Rows, k: Array, v: Array, _: Any, *, structure: Structure) -> bool:
    return structure.inner_heads > 0 and can_fold(rows, k, v)


def _is_decoding(rows: Rows, k: Array, *_: Any, structure: Structure) -> bool:
    heads = math.prod(k.shape[-2 - structure.inner_heads : -2])
    return heads > 1 and heads * queries_per_head(rows, k) <= 32 and k.shape[-1] >= 64


@attend_scaled.form("cpu", valid=_has_inner_heads, when=_is_decoding, unsharded=True, priority=3)
def across_heads(
    rows: Rows, k: Array, v: Array, drop: Dropout | None, *, structure: Structure
) -> Array:
    """XLA would copy the keys and values to put the heads first, which is slower than this."""
    *batch, features, keys = k.shape
    stack = math.prod(batch[: -structure.inner_heads]), math.prod(batch[-structure.inner_heads :])
    queries = rows.q.shape[:-1]
    q = rows.q.reshape(*stack, -1, features)
    products = _query_key_products(q, k.reshape(*stack, features, keys))
    weights = softmax_weights(products.reshape(*queries, keys), rows, drop)
    y = _weighted_values(weights.reshape(*stack, -1, keys), v.reshape(*stack, keys, -1))
    return y.reshape(*queries, *v.shape[len(batch) + 1 :])
