"""Scaled dot-product attention."""

import jax.numpy as jnp
from jax import Array

from named_axis.kernels.contraction import Groups, matrix_product
from named_axis.kernels.draws import dropout
from named_axis.kernels.masks import coordinates
from named_axis.kernels.precision import cast_all, result_dtype, working_dtype
from named_axis.kernels.softmax import softmax_or_zero


def attention(
    q: Array,
    k: Array,
    v: Array,
    mask: Array | None,
    bias: Array | None,
    offset: Array | None,
    scale: Array | None,
    rate: Array | None,
    key: Array | None,
    *,
    groups: Groups,
) -> Array:
    """Attend with ``q`` as ``(*batch, *group, query, feature)``.

    ``k`` is ``(*batch, feature, key)`` and ``v`` is ``(*batch, key, *value)``. The mask, the bias
    and the causal offset broadcast against the scores, ``(*batch, *group, query, key)``.
    """
    dtype = result_dtype(q, k, v, inexact=True)
    q, k, v, bias, scale = cast_all(working_dtype(dtype), q, k, v, bias, scale)
    q = jnp.broadcast_to(q, k.shape[: groups.batch] + q.shape[groups.batch :])
    if scale is None:
        scale = 1 / jnp.sqrt(jnp.maximum(jnp.asarray(q.shape[-1], q.dtype), 1))
    scores = matrix_product(q * scale, k, groups.batch, 1)
    last = scores.ndim - 1
    if bias is not None:
        scores += bias
    if mask is not None:
        scores = jnp.where(mask, scores, -jnp.inf)
    if offset is not None:
        visible = coordinates(scores.shape, last) <= coordinates(scores.shape, last - 1) + offset
        scores = jnp.where(visible, scores, -jnp.inf)
    weights = softmax_or_zero(scores, axes=(last,))
    if rate is not None and key is not None:
        weights = dropout(weights, rate, key)
    return matrix_product(weights, v, groups.batch, 1).transpose(groups.order).astype(dtype)
