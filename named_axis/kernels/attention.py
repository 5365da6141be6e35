"""Scaled dot-product attention: whole, in blocks of queries when it is long, or by cuDNN."""

import math
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from named_axis.kernels import cudnn
from named_axis.kernels.contraction import Groups, matrix_product
from named_axis.kernels.draws import dropout
from named_axis.kernels.lowering import known_above
from named_axis.kernels.masks import coordinates
from named_axis.kernels.precision import cast_all, result_dtype, working_dtype
from named_axis.kernels.softmax import softmax_or_zero

_LONG = 2**19
"""Past this many pairs of a query and a key, the scores are not held whole."""

_BLOCK = 256
_CAUSAL_SPANS = 4
"""A causal pass is cut into this many spans of queries, each with only the keys that it sees."""


class _Rows(NamedTuple):
    """What has an entry for each query, on the axis before the last, or one for all of them."""

    q: Array
    mask: Array | None
    bias: Array | None
    last_visible: Array | None


def _attend(
    rows: _Rows, k: Array, v: Array, rate: Array | None, key: Array | None, batch: int
) -> Array:
    scores = matrix_product(rows.q, k, batch, 1)
    last = scores.ndim - 1
    if rows.bias is not None:
        scores += rows.bias
    if (keep := _kept(rows, k.shape[-1])) is not None:
        scores = jnp.where(keep, scores, -jnp.inf)
    weights = softmax_or_zero(scores, axes=(last,))
    if rate is not None and key is not None:
        weights = dropout(weights, rate, key)
    return matrix_product(weights, v, batch, 1)


def _kept(rows: _Rows, keys: int) -> Array | None:
    """The mask and the causal limit as one."""
    if rows.last_visible is None:
        return rows.mask
    last = rows.q.ndim - 1
    visible = coordinates((*[1] * last, keys), last) <= rows.last_visible
    return visible if rows.mask is None else visible & rows.mask


def _cut(rows: _Rows, start: int, stop: int, axis: int) -> _Rows:
    """A range along the queries' axis, -2, or the keys', -1."""

    def cut(x: Array | None) -> Array | None:
        is_shared = x is None or x.shape[axis] == 1
        return x if x is None or is_shared else lax.slice_in_dim(x, start, stop, axis=axis)

    q = rows.q if axis == -1 else lax.slice_in_dim(rows.q, start, stop, axis=axis)
    return _Rows(q, *map(cut, rows[1:]))


def _in_blocks(
    rows: _Rows, k: Array, v: Array, rate: Array | None, key: Array | None, batch: int
) -> Array:
    """The same a block of queries at a time. The backward pass computes the scores again."""
    queries, axis = rows.q.shape[-2], rows.q.ndim - 2
    count = queries // _BLOCK
    whole = _cut(rows, 0, count * _BLOCK, -2)
    blocks = {
        name: jnp.moveaxis(x.reshape(*x.shape[:-2], count, _BLOCK, x.shape[-1]), axis, 0)
        for name, x in whole._asdict().items()
        if x is not None and x.shape[-2] != 1
    }

    @partial(jax.checkpoint, prevent_cse=False)
    def block(sliced: tuple[dict[str, Array], Array]) -> Array:
        own_key = None if key is None else jax.random.fold_in(key, sliced[1])
        return _attend(whole._replace(**sliced[0]), k, v, rate, own_key, batch)

    stacked = jnp.moveaxis(lax.map(block, (blocks, jnp.arange(count))), 0, axis)
    pieces = [lax.collapse(stacked, axis, axis + 2)]
    if queries % _BLOCK:
        pieces.append(_attend(_cut(rows, count * _BLOCK, queries, -2), k, v, rate, key, batch))
    return jnp.concatenate(pieces, axis)


def _in_spans(
    rows: _Rows, k: Array, v: Array, rate: Array | None, key: Array | None, batch: int
) -> Array:
    """Causal attention in blocks, which skips most of the keys that are hidden."""
    queries, pieces = rows.q.shape[-2], []
    size = _BLOCK * math.ceil(queries / (_BLOCK * _CAUSAL_SPANS))
    for start in range(0, queries, size):
        stop = min(start + size, queries)
        span = _cut(_cut(rows, start, stop, -2), 0, stop, -1)
        seen = lax.slice_in_dim(k, 0, stop, axis=-1), lax.slice_in_dim(v, 0, stop, axis=batch)
        own_key = None if key is None else jax.random.fold_in(key, start)
        attend = _in_blocks if stop - start >= _BLOCK else _attend
        pieces.append(attend(span, *seen, rate, own_key, batch))
    return jnp.concatenate(pieces, rows.q.ndim - 2)


def unless_misused(q: Array, mask: Array) -> Array:
    return jnp.where(((mask == 0) | (mask == 1)).all(), q, jnp.nan)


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
    causal: bool,
) -> Array:
    """Attend with ``q`` as ``(*batch, *group, query, feature)``.

    ``k`` is ``(*batch, feature, key)`` and ``v`` is ``(*batch, key, *value)``. The mask, the bias
    and the causal offset broadcast against the scores, ``(*batch, *group, query, key)``. Causal
    attention without an offset has as many queries as keys.
    """
    dtype, batch, last = result_dtype(q, k, v, inexact=True), groups.batch, q.ndim - 1
    q = jnp.broadcast_to(q, k.shape[:batch] + q.shape[batch:])
    queries, keys, on_diagonal = q.shape[-2], k.shape[-1], causal and offset is None
    limit = coordinates(q.shape, last - 1) + (0 if offset is None else offset) if causal else None
    mask, bias = (x if x is None else lax.broadcast_to_rank(x, q.ndim) for x in (mask, bias))

    def composed(q: Array, k: Array, v: Array) -> Array:
        q, k, v, wide_bias, factor = cast_all(working_dtype(dtype), q, k, v, bias, scale)
        if scale is None:
            factor = 1 / jnp.sqrt(jnp.maximum(jnp.asarray(q.shape[-1], q.dtype), 1))
        attend = _attend
        if known_above(queries, _BLOCK) and known_above(queries * keys, _LONG):
            attend = _in_spans if on_diagonal else _in_blocks
        return attend(_Rows(q * factor, mask, wide_bias, limit), k, v, rate, key, batch).astype(
            dtype
        )

    def fused(q: Array, k: Array, v: Array) -> Array:
        keep = None if on_diagonal and mask is None else _kept(_Rows(q, mask, None, limit), keys)
        return cudnn.attention(q, k, v, keep, scale, batch, on_diagonal and mask is None)

    y: Array
    if bias is None and rate is None and cudnn.accepts(fused, q, k, v, batch):
        y = lax.platform_dependent(q, k, v, cuda=fused, default=composed)
    else:
        y = composed(q, k, v)
    return y.transpose(groups.order)
