"""Scaled dot-product attention."""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from named_axis.kernels.elementwise.masks import coordinates, invalid_unless
from named_axis.kernels.integers import as_index
from named_axis.kernels.precision import DType, cast_all, product_dtype, result_dtype, working_dtype
from named_axis.kernels.products.attention_scores import (
    Rows,
    Structure,
    masked_scores,
    with_seen_keys,
    within_window,
    zero_unseen,
)
from named_axis.kernels.products.contraction import Groups, matrix_product, wide_product
from named_axis.kernels.random.dropout import dropout
from named_axis.kernels.reductions.softmax import softmax_or_zero
from named_axis.kernels.tuning import tunable


class Dropout(NamedTuple):
    rate: Array
    key: Array


class Table(NamedTuple):
    """How a mask or a bias is stored that lacks some of the merged query and key axes.

    Each field has a pair for each of those axes: the table's extent, which may be 1, and its own.
    """

    queries: tuple[tuple[int, int], ...]
    keys: tuple[tuple[int, int], ...]


def _table_index(axes: tuple[tuple[int, int], ...]) -> Array:
    """A table's row for each query, or its column for each key."""
    stored, whole = zip(*axes, strict=True)
    return jnp.broadcast_to(jnp.arange(math.prod(stored)).reshape(stored), whole).ravel()


def softmax_weights(products: Array, rows: Rows, drop: Dropout | None) -> Array:
    scores = masked_scores(products, rows, jnp.arange(products.shape[-1]))
    weights = softmax_or_zero(scores, axes=(scores.ndim - 1,))
    return weights if drop is None else dropout(weights, drop.rate, drop.key)


def _query_key_products(q: Array, k: Array) -> Array:
    """In float32 or wider."""
    batch = k.ndim - 2
    if k.dtype == working_dtype(k.dtype):
        return matrix_product(q, k.mT, batch, 1, inner_last=True)
    return wide_product(q, k, batch)


@tunable
def attend_scaled(
    rows: Rows, k: Array, v: Array, drop: Dropout | None, *, structure: Structure
) -> Array:
    """Attention on operands that have been cast and scaled. The result is float32 or wider."""
    rows, k, v = zero_unseen(rows, k, v)
    weights = softmax_weights(_query_key_products(rows.q, k), rows, drop)
    return wide_product(weights, v, k.ndim - 2)


def _scaled(rows: Rows, dtype: DType) -> Rows:
    """With the queries in ``dtype`` and the other floats in float32 or wider, and with a scale."""
    wide = working_dtype(dtype)
    (q,) = cast_all(dtype, rows.q)
    bias, scale, softcap = cast_all(wide, rows.bias, rows.scale, rows.softcap)
    if rows.scale is None:
        scale = 1 / jnp.sqrt(jnp.maximum(jnp.asarray(q.shape[-1], wide), 1))
    if softcap is not None:  # Elsewhere 0 often means no cap, but here it would level the scores.
        softcap = invalid_unless(softcap, softcap > 0)
    rows = rows._replace(bias=bias, softcap=softcap)
    if dtype == wide:
        return rows._replace(q=q * scale, scale=None)
    # Scaled queries would have to be rounded again.
    return rows._replace(q=q, scale=lax.broadcast_to_rank(scale, q.ndim))


def attend_in(
    dtype: DType, rows: Rows, k: Array, v: Array, drop: Dropout | None, structure: Structure
) -> Array:
    """Attention with its products in ``dtype``, and all else in float32 or wider."""
    rows, k, v = within_window(_scaled(rows, dtype), k, v, structure.window)
    k, v = cast_all(dtype, k, v)
    return attend_scaled(with_seen_keys(rows, k, structure), k, v, drop, structure=structure)


@tunable
def attend(
    rows: Rows, k: Array, v: Array, drop: Dropout | None, *, structure: Structure, dtype: DType
) -> Array:
    """Attention in float32 or wider, rounded to ``dtype``."""
    return attend_in(working_dtype(dtype), rows, k, v, drop, structure).astype(dtype)


def _visible_key(q: Array, keys: int, offset: Array | None, shift: Array | int) -> Array:
    """The key ``query + offset + shift``, without overflow. One far outside is clipped."""
    queries = q.shape[-2]
    start = as_index(jnp.asarray(0 if offset is None else offset))
    step = jnp.asarray(shift, start.dtype)
    limits = jnp.iinfo(start.dtype)
    start = jnp.clip(start, limits.min - jnp.minimum(step, 0), limits.max - jnp.maximum(step, 0))
    return coordinates(q.shape, q.ndim - 2) + jnp.clip(start + step, -queries, keys)


def attention(
    q: Array,
    k: Array,
    v: Array,
    mask: Array | None,
    bias: Array | None,
    offset: Array | None,
    query_segment: Array | None,
    key_segment: Array | None,
    left: Array | None,
    right: Array | None,
    scale: Array | None,
    softcap: Array | None,
    rate: Array | None,
    key: Array | None,
    *,
    groups: Groups,
    causal: bool,
    window: int | None = None,
    inner_heads: int = 0,
    covers_keys: bool = False,
    need_weights: bool = False,
    mask_table: Table | None = None,
    bias_table: Table | None = None,
) -> tuple[Array, ...]:
    """Attend with ``q`` as ``(*batch, *group, query, feature)``. Return the result and any weights.

    ``k`` is ``(*batch, feature, key)`` and ``v`` is ``(*batch, key, *value)``. The mask, the bias,
    the offset and the segments broadcast against the scores, ``(*batch, *group, query, key)``,
    but for the last two axes of a mask or a bias that has a ``Table``.
    A query sees ``left`` keys before its own, and ``right`` after it, which is None if ``causal``.
    Without an offset, either needs as many queries as keys. ``window``, ``inner_heads`` and
    ``covers_keys`` are as in ``Structure``, and change no result.
    """
    dtype = result_dtype(q, k, v, inexact=True)
    batch = groups.batch
    keys = k.shape[-1]
    q = jnp.broadcast_to(q, k.shape[:batch] + q.shape[batch:])
    rows = Rows(q, mask, bias, scale=scale, softcap=softcap)
    if causal:
        rows = rows._replace(last_visible=_visible_key(q, keys, offset, 0))
    if right is not None:
        rows = rows._replace(last_visible=_visible_key(q, keys, offset, as_index(right)))
    if left is not None:
        rows = rows._replace(first_visible=_visible_key(q, keys, offset, -as_index(left)))
    if query_segment is not None and key_segment is not None:
        segments = cast_all(result_dtype(query_segment, key_segment), query_segment, key_segment)
        rows = rows._replace(query_segment=segments[0], key_segment=segments[1])
    for name, table in (("mask", mask_table), ("bias", bias_table)):
        if table is not None:
            i, j = map(_table_index, table)
            rows = rows._replace(**{f"{name}_rows": i[:, None], f"{name}_columns": j})
    full_rank = {name: lax.broadcast_to_rank(x, q.ndim) for name, x in rows.modifiers().items()}
    rows = rows._replace(**full_rank)
    drop = None if rate is None or key is None else Dropout(rate, key)
    structure = Structure(causal and offset is None, window, inner_heads, covers_keys)

    results: tuple[Array, ...]
    if need_weights:
        rows = _scaled(rows, product_dtype(dtype))
        k, v = cast_all(product_dtype(dtype), k, v)
        rows, k, v = zero_unseen(with_seen_keys(rows, k, structure), k, v)
        weights = softmax_weights(_query_key_products(rows.q, k), rows, drop)
        y = wide_product(weights, v, batch)
        results = y.astype(dtype).transpose(groups.order), weights.astype(dtype)
    else:
        y = attend(rows, k, v, drop, structure=structure, dtype=dtype)
        results = (y.transpose(groups.order),)
    if left is None or window is not None:
        return results
    is_valid = left >= 0 if right is None else (left >= 0) & (right >= 0)  # Traced, so unchecked.
    return tuple(invalid_unless(x, is_valid) for x in results)
