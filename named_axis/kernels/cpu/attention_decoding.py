"""The products of a few queries, with keys and values that are stored as ``(key, head, feature)``.

XLA would copy those to put the heads first, which takes longer than the products. Here every head's
queries meet every head's keys where they lie, and the pairs of unlike heads are dropped.

The derivatives are those of the plain products, so that a NaN stays within its head.
"""

import jax.numpy as jnp
from jax import Array

from named_axis.kernels.autodiff.derivatives import derivative


@derivative(lambda t, y, q, k: t @ k, lambda t, y, q, k: q @ t)
def query_key_products(q: Array, k: Array) -> Array:
    """``(batch, head, query, feature) @ (batch, head, feature, key)``."""
    batch, heads, queries, features = q.shape
    stored = k.transpose(0, 3, 1, 2).reshape(batch, -1, features)
    pairs = stored @ q.reshape(batch, -1, features).mT
    pairs = pairs.reshape(batch, -1, heads, heads, queries)
    return jnp.transpose(jnp.diagonal(pairs, 0, 2, 3), (0, 3, 2, 1))


@derivative(lambda t, y, weights, v: t @ v, lambda t, y, weights, v: weights @ t)
def weighted_values(weights: Array, v: Array) -> Array:
    """``(batch, head, query, key) @ (batch, head, key, value)``."""
    batch, heads, queries, keys = weights.shape
    stored = v.transpose(0, 2, 1, 3).reshape(batch, keys, -1)
    pairs = weights.reshape(batch, -1, keys) @ stored
    pairs = pairs.reshape(batch, heads, queries, heads, -1)
    return jnp.transpose(jnp.diagonal(pairs, 0, 1, 3), (0, 3, 1, 2))
