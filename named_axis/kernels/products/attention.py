"""Scaled dot-product attention: whole, in tiles or blocks of queries, or by cuDNN."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from named_axis.kernels import lowering
from named_axis.kernels.cpu import attention_decoding
from named_axis.kernels.cpu.attention_tiles import Span, in_tiles
from named_axis.kernels.elementwise.masks import coordinates, invalid_unless
from named_axis.kernels.gpu import cudnn
from named_axis.kernels.integers import as_index
from named_axis.kernels.precision import DType, cast_all, product_dtype, result_dtype, working_dtype
from named_axis.kernels.products import attention_blocks as blocks
from named_axis.kernels.products.attention_blocks import Dropout
from named_axis.kernels.products.attention_scores import Rows, kept
from named_axis.kernels.products.contraction import Groups, wide_product
from named_axis.kernels.sizes import known_above

_SHORTEST_SPAN = 128
"""Of tiles. Skipping fewer keys would not repay another loop."""


class _Layout(NamedTuple):
    """What is known before tracing, and lets a form skip work."""

    on_diagonal: bool
    """Whether query ``i`` sees no key after ``i``."""
    window: int | None = None
    """As in ``Span``."""
    inner_heads: int = 0
    """How many of the last batch axes come after the key axis, as ``k`` and ``v`` are stored."""


def _across_heads(
    rows: Rows, k: Array, v: Array, drop: Dropout | None, *, inner_heads: int
) -> Array:
    """All the scores at once, with no copy of the keys or the values."""
    *batch, features, keys = k.shape
    stack = math.prod(batch[:-inner_heads]), math.prod(batch[-inner_heads:])
    queries = rows.q.shape[:-1]
    products = attention_decoding.query_key_products(
        rows.q.reshape(*stack, -1, features), k.reshape(*stack, features, keys)
    )
    weights = blocks.weights_from(products.reshape(*queries, keys), rows, drop)
    y = attention_decoding.weighted_values(
        weights.reshape(*stack, -1, keys), v.reshape(*stack, keys, -1)
    )
    return y.reshape(*queries, *v.shape[len(batch) + 1 :])


def _tiled(
    rows: Rows, k: Array, v: Array, drop: None, *, in_spans: bool, window: int | None, block: int
) -> Array:
    queries = rows.q.shape[-2]
    spans = [Span(range(queries), range(k.shape[-1]))]
    if in_spans:
        spans = blocks.causal_spans(queries, min(_SHORTEST_SPAN, block))
    spans = [span._replace(window=window) for span in spans]
    return in_tiles(rows, k, v, spans=spans, block=block)


def _attend(rows: Rows, k: Array, v: Array, drop: Dropout | None, layout: _Layout) -> Array:
    on_diagonal, window, inner_heads = layout
    batch = k.ndim - 2
    queries = rows.q.shape[-2]
    keys = k.shape[-1]
    scores = queries * blocks.scores_per_query(rows.q, k)
    can_cut = known_above(queries * keys, 0)
    can_fold = rows.scale is None and all(known_above(x.size, 0) for x in (rows.q, k, v))
    is_narrow = window is not None and known_above(keys, window * blocks.CAUSAL_SPANS)
    in_spans = on_diagonal and not is_narrow  # A narrow window leaves spans nothing to skip.
    return lowering.choose(
        lowering.ATTENTION_ACROSS_HEADS.offer(
            partial(_across_heads, inner_heads=inner_heads),
            valid=can_fold and inner_heads > 0,
            heads=math.prod(k.shape[batch - inner_heads : batch]),
            queries=math.prod(rows.q.shape[batch:-1]),
            keys=keys,
        ),
        lowering.ATTENTION_TILES.offer(
            partial(_tiled, in_spans=in_spans, window=window),
            valid=can_fold and drop is None,
            queries=math.prod(rows.q.shape[batch:-1]),
            keys=keys,
            scores=scores,
        ),
        lowering.ATTENTION_SPANS.offer(
            partial(blocks.in_spans, window=window),
            valid=can_cut and in_spans,
            queries=queries,
            keys=keys,
        ),
        lowering.ATTENTION_BLOCKS.offer(
            partial(blocks.in_blocks, window=window), valid=can_cut, queries=queries, keys=keys
        ),
        lowering.LARGE_ATTENTION_BLOCKS.offer(
            partial(blocks.in_large_blocks, window=window),
            valid=known_above(scores, 0),
            queries=queries,
            scores=scores,
        ),
        reference=blocks.whole,
        operands=(rows, k, v, drop),
    )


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


def _composed(
    rows: Rows, k: Array, v: Array, drop: Dropout | None, *, layout: _Layout, dtype: DType
) -> Array:
    """Attention with its products in ``dtype``, and all else in float32 or wider."""
    rows, k, v = blocks.within_window(_scaled(rows, dtype), k, v, layout.window)
    k, v = cast_all(dtype, k, v)
    return _attend(rows, k, v, drop, layout)


def _with_weights(
    rows: Rows, k: Array, v: Array, drop: Dropout | None, *, dtype: DType
) -> tuple[Array, Array]:
    """As ``_composed``, and the weights too."""
    rows = _scaled(rows, dtype)
    k, v = cast_all(dtype, k, v)
    weights = blocks.weights_from(blocks.query_key_products(rows.q, k), rows, drop)
    return wide_product(weights, v, k.ndim - 2), weights


def _like_cudnn(operands: cudnn.Operands, options: cudnn.Options) -> Array:
    """What cuDNN computes, in a form that has every derivative."""
    q, k, v, keep = operands
    causal, window, scale = options
    position = coordinates(q.shape, q.ndim - 2)
    rows = Rows(
        q,
        keep,
        first_visible=None if window is None else position - (window - 1),
        last_visible=position if causal else None,
        scale=jnp.asarray(scale),
    )
    layout = _Layout(causal, window)
    return _composed(rows, k.mT, v, None, layout=layout, dtype=q.dtype).astype(q.dtype)


def _fused(
    rows: Rows, k: Array, v: Array, drop: None, *, causal: bool, window: int | None
) -> Array:
    """By cuDNN. ``causal`` is for its own causal mask and window, which then are the only ones."""
    q = rows.q
    keys = k.shape[-1]
    scale = 1 / math.sqrt(q.shape[-1])
    if rows.scale is not None:  # cuDNN needs its scale before tracing.
        q = (q.astype(jnp.float32) * rows.scale.astype(jnp.float32)).astype(q.dtype)
        scale = 1.0
    keep = None if causal else kept(rows, jnp.arange(keys))
    if not causal or (window is not None and window >= keys):
        window = None
    options = cudnn.Options(causal, window, scale)
    return cudnn.attention(cudnn.Operands(q, k.mT, v, keep), _like_cudnn, options)


def _by_best_form(
    rows: Rows, k: Array, v: Array, drop: Dropout | None, layout: _Layout, dtype: DType
) -> Array:
    wide = working_dtype(dtype)
    narrow = product_dtype(dtype)

    def composed_in(products: DType) -> Callable[..., Array]:
        return lambda *xs: _composed(*xs, layout=layout, dtype=products).astype(dtype)

    has_mask = rows.mask is not None or rows.query_segment is not None
    has_traced_window = rows.first_visible is not None and layout.window is None
    only_causal = layout.on_diagonal and not has_mask and not has_traced_window
    has_plain_scores = rows.bias is None and rows.softcap is None
    return lowering.choose(
        lowering.CUDNN_ATTENTION.offer(
            partial(_fused, causal=only_causal, window=layout.window),
            valid=has_plain_scores and drop is None and cudnn.accepts(rows.q, k, v),
            masked=(has_mask or rows.last_visible is not None) and not only_causal,
            queries=rows.q.shape[-2],
            keys=k.shape[-1],
        ),
        lowering.WIDENED_ATTENTION.offer(composed_in(wide), valid=narrow != wide),
        reference=composed_in(narrow),
        operands=(rows, k, v, drop),
    )


def _limit(q: Array, keys: int, offset: Array | None, shift: Array | int) -> Array:
    """The key ``query + offset + shift``, without overflow. One far outside is brought nearer."""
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
    need_weights: bool = False,
) -> tuple[Array, ...]:
    """Attend with ``q`` as ``(*batch, *group, query, feature)``. Give the result, and any weights.

    ``k`` is ``(*batch, feature, key)`` and ``v`` is ``(*batch, key, *value)``. The mask, the bias,
    the offset and the segments broadcast against the scores, ``(*batch, *group, query, key)``.
    A query sees ``left`` keys before its own, and ``right`` after it, which is None if ``causal``.
    Without an offset, either needs as many queries as keys. ``window`` and ``inner_heads`` are as
    in ``_Layout``, and change no result.
    """
    dtype = result_dtype(q, k, v, inexact=True)
    batch = groups.batch
    keys = k.shape[-1]
    q = jnp.broadcast_to(q, k.shape[:batch] + q.shape[batch:])
    rows = Rows(q, mask, bias, softcap=softcap)
    if causal:
        rows = rows._replace(last_visible=_limit(q, keys, offset, 0))
    if right is not None:
        rows = rows._replace(last_visible=_limit(q, keys, offset, as_index(right)))
    if left is not None:
        rows = rows._replace(first_visible=_limit(q, keys, offset, -as_index(left)))
    if query_segment is not None and key_segment is not None:
        segments = cast_all(result_dtype(query_segment, key_segment), query_segment, key_segment)
        rows = rows._replace(query_segment=segments[0], key_segment=segments[1])
    full_rank = {name: lax.broadcast_to_rank(x, q.ndim) for name, x in rows.beside_q().items()}
    rows = rows._replace(**full_rank, scale=scale)
    drop = None if rate is None or key is None else Dropout(rate, key)

    results: tuple[Array, ...]
    if need_weights:
        y, weights = _with_weights(rows, k, v, drop, dtype=product_dtype(dtype))
        results = y.astype(dtype).transpose(groups.order), weights.astype(dtype)
    else:
        layout = _Layout(causal and offset is None, window, inner_heads)
        results = (_by_best_form(rows, k, v, drop, layout, dtype).transpose(groups.order),)
    if left is None or window is not None:
        return results
    is_valid = left >= 0 if right is None else (left >= 0) & (right >= 0)  # Traced, so unchecked.
    return tuple(invalid_unless(x, is_valid) for x in results)
