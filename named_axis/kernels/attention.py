"""Scaled dot-product attention: whole, in tiles or blocks of queries, or by cuDNN."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from named_axis.kernels import attention_decoding, cudnn, lowering, masks
from named_axis.kernels.attention_scores import Rows, kept, scores_from
from named_axis.kernels.attention_tiles import Span, in_tiles
from named_axis.kernels.contraction import Groups, loop_constant, matrix_product, wide_product
from named_axis.kernels.draws import dropout
from named_axis.kernels.masks import coordinates
from named_axis.kernels.precision import DType, cast_all, product_dtype, result_dtype, working_dtype
from named_axis.kernels.softmax import softmax_or_zero

_CAUSAL_SPANS = 4
"""A causal pass is cut into this many spans of queries, each with only the keys that it sees."""

_SHORTEST_SPAN = 128
"""Of tiles. Skipping fewer keys would not repay another loop."""

_FEWEST_QUERIES = 256
"""With fewer in a block, an accelerator would spend its time reading the keys and values."""


class _Dropout(NamedTuple):
    rate: Array
    key: Array


def _fold_in(drop: _Dropout | None, number: Array | int) -> _Dropout | None:
    """The same dropout with a key of its own, for one block or span."""
    return None if drop is None else drop._replace(key=jax.random.fold_in(drop.key, number))


class _Layout(NamedTuple):
    """What is known before tracing, and lets a form skip work."""

    on_diagonal: bool
    """Whether query ``i`` sees no key after ``i``."""
    inner_heads: int = 0
    """How many of the last batch axes come after the key axis, as ``k`` and ``v`` are stored."""


def _weights(products: Array, rows: Rows, drop: _Dropout | None) -> Array:
    scores = scores_from(products, rows, jnp.arange(products.shape[-1]))
    weights = softmax_or_zero(scores, axes=(scores.ndim - 1,))
    return weights if drop is None else dropout(weights, drop.rate, drop.key)


def _whole(rows: Rows, k: Array, v: Array, drop: _Dropout | None) -> Array:
    """The reference: all the scores at once."""
    batch = k.ndim - 2
    if k.dtype == working_dtype(k.dtype):
        products = matrix_product(rows.q, k, batch, 1, inner_last=True)
    else:
        products = wide_product(rows.q, k, batch)
    return wide_product(_weights(products, rows, drop), v, batch)


def _across_heads(
    rows: Rows, k: Array, v: Array, drop: _Dropout | None, *, inner_heads: int
) -> Array:
    """All the scores at once, with no copy of the keys or the values."""
    *batch, features, keys = k.shape
    stack = math.prod(batch[:-inner_heads]), math.prod(batch[-inner_heads:])
    queries = rows.q.shape[:-1]
    products = attention_decoding.query_key_products(
        rows.q.reshape(*stack, -1, features), k.reshape(*stack, features, keys)
    )
    weights = _weights(products.reshape(*queries, keys), rows, drop)
    y = attention_decoding.weighted_values(
        weights.reshape(*stack, -1, keys), v.reshape(*stack, keys, -1)
    )
    return y.reshape(*queries, *v.shape[len(batch) + 1 :])


def _cut(x: Array | None, start: int, stop: int, axis: int) -> Array | None:
    """A range along an axis, unless ``x`` is the same all along it."""
    if x is None or x.shape[axis] == 1:
        return x
    return lax.slice_in_dim(x, start, stop, axis=axis)


def _some_queries(rows: Rows, start: int, stop: int) -> Rows:
    return rows._replace(
        q=lax.slice_in_dim(rows.q, start, stop, axis=-2),
        mask=_cut(rows.mask, start, stop, -2),
        bias=_cut(rows.bias, start, stop, -2),
        last_visible=_cut(rows.last_visible, start, stop, -2),
    )


def _first_keys(rows: Rows, count: int) -> Rows:
    return rows._replace(mask=_cut(rows.mask, 0, count, -1), bias=_cut(rows.bias, 0, count, -1))


def _in_blocks(rows: Rows, k: Array, v: Array, drop: _Dropout | None, *, block: int) -> Array:
    """A block of queries at a time. The backward pass computes the scores again."""
    axis = rows.q.ndim - 2
    queries = rows.q.shape[axis]
    count, left_over = divmod(queries, block)
    if count == 0:
        return _whole(rows, k, v, drop)
    in_full_blocks = _some_queries(rows, 0, count * block)
    blocks = {
        name: jnp.moveaxis(x.reshape(*x.shape[:-2], count, block, x.shape[-1]), axis, 0)
        for name, x in in_full_blocks._asdict().items()
        if x is not None and x.shape[-2] != 1
    }
    read_k = loop_constant(k)
    read_v = loop_constant(v)

    @partial(jax.checkpoint, prevent_cse=False)
    def attend(numbered: tuple[dict[str, Array], Array]) -> Array:
        fields, number = numbered
        some_rows = in_full_blocks._replace(**fields)
        return _whole(some_rows, read_k(), read_v(), _fold_in(drop, number))

    stacked = jnp.moveaxis(lax.map(attend, (blocks, jnp.arange(count))), 0, axis)
    pieces = [lax.collapse(stacked, axis, axis + 2)]
    if left_over:
        pieces.append(_whole(_some_queries(rows, count * block, queries), k, v, drop))
    return jnp.concatenate(pieces, axis)


def _scores_per_query(q: Array, k: Array) -> int:
    """A batch axis that ``jax.export`` leaves free counts as one."""
    return math.prod(filter(lowering.is_static, q.shape[:-2])) * k.shape[-1]


def _in_large_blocks(rows: Rows, k: Array, v: Array, drop: _Dropout | None, *, block: int) -> Array:
    """In blocks of about ``block`` scores."""
    multiple = max(block // (_scores_per_query(rows.q, k) * _FEWEST_QUERIES), 1)
    return _in_blocks(rows, k, v, drop, block=multiple * _FEWEST_QUERIES)


def _causal_spans(queries: int, multiple: int) -> list[Span]:
    """Spans of a multiple of this many queries, each with the keys up to its last query."""
    size = multiple * math.ceil(queries / (multiple * _CAUSAL_SPANS))
    stops = {start: min(start + size, queries) for start in range(0, queries, size)}
    return [Span(range(start, stop), range(stop)) for start, stop in stops.items()]


def _in_spans(rows: Rows, k: Array, v: Array, drop: _Dropout | None, *, block: int) -> Array:
    """Causal attention a span of queries at a time, each in blocks."""
    pieces = []
    for queries, keys in _causal_spans(rows.q.shape[-2], block):
        span = _first_keys(_some_queries(rows, queries.start, queries.stop), keys.stop)
        seen_k = lax.slice_in_dim(k, 0, keys.stop, axis=-1)
        seen_v = lax.slice_in_dim(v, 0, keys.stop, axis=k.ndim - 2)
        pieces.append(_in_blocks(span, seen_k, seen_v, _fold_in(drop, queries.start), block=block))
    return jnp.concatenate(pieces, rows.q.ndim - 2)


def _tiled(rows: Rows, k: Array, v: Array, drop: None, *, on_diagonal: bool, block: int) -> Array:
    queries = rows.q.shape[-2]
    spans = [Span(range(queries), range(k.shape[-1]))]
    if on_diagonal:
        spans = _causal_spans(queries, min(_SHORTEST_SPAN, block))
    return in_tiles(rows, k, v, spans=spans, block=block)


def _attend(rows: Rows, k: Array, v: Array, drop: _Dropout | None, layout: _Layout) -> Array:
    on_diagonal, inner_heads = layout
    batch = k.ndim - 2
    queries = rows.q.shape[-2]
    keys = k.shape[-1]
    scores = queries * _scores_per_query(rows.q, k)
    can_cut = lowering.known_above(queries * keys, 0)
    can_fold = rows.scale is None and all(lowering.known_above(x.size, 0) for x in (rows.q, k, v))
    return lowering.choose(
        lowering.ATTENTION_ACROSS_HEADS.offer(
            partial(_across_heads, inner_heads=inner_heads),
            valid=can_fold and inner_heads > 0,
            heads=math.prod(k.shape[batch - inner_heads : batch]),
            queries=math.prod(rows.q.shape[batch:-1]),
            keys=keys,
        ),
        lowering.ATTENTION_TILES.offer(
            partial(_tiled, on_diagonal=on_diagonal),
            valid=can_fold and drop is None,
            queries=math.prod(rows.q.shape[batch:-1]),
            keys=keys,
            scores=scores,
        ),
        lowering.ATTENTION_SPANS.offer(
            _in_spans, valid=can_cut and on_diagonal, queries=queries, keys=keys
        ),
        lowering.ATTENTION_BLOCKS.offer(_in_blocks, valid=can_cut, queries=queries, keys=keys),
        lowering.LARGE_ATTENTION_BLOCKS.offer(
            _in_large_blocks, valid=lowering.known_above(scores, 0), queries=queries, scores=scores
        ),
        reference=_whole,
        operands=(rows, k, v, drop),
    )


def _composed(
    rows: Rows, k: Array, v: Array, drop: _Dropout | None, *, layout: _Layout, dtype: DType
) -> Array:
    """Attention with its products in ``dtype``, and all else in float32 or wider."""
    wide = working_dtype(dtype)
    q, k, v = cast_all(dtype, rows.q, k, v)
    bias, scale = cast_all(wide, rows.bias, rows.scale)
    if rows.scale is None:
        scale = 1 / jnp.sqrt(jnp.maximum(jnp.asarray(q.shape[-1], wide), 1))
    if dtype == wide:
        rows = rows._replace(q=q * scale, bias=bias, scale=None)
    else:  # Scaled queries would have to be rounded again.
        rows = rows._replace(q=q, bias=bias, scale=lax.broadcast_to_rank(scale, q.ndim))
    return _attend(rows, k, v, drop, layout)


def _like_cudnn(operands: cudnn.Operands, *, causal: bool, scale: float) -> Array:
    """What cuDNN computes, in a form that has every derivative."""
    q, k, v, keep = operands
    last_visible = coordinates(q.shape, q.ndim - 2) if causal else None
    rows = Rows(q, keep, None, last_visible, jnp.asarray(scale))
    return _composed(rows, k.mT, v, None, layout=_Layout(causal), dtype=q.dtype).astype(q.dtype)


def _fused(rows: Rows, k: Array, v: Array, drop: None, *, causal: bool) -> Array:
    """By cuDNN. ``causal`` is for its own causal mask, which then is the only one."""
    q = rows.q
    scale = 1 / math.sqrt(q.shape[-1])
    if rows.scale is not None:  # cuDNN needs its scale before tracing.
        q = (q.astype(jnp.float32) * rows.scale.astype(jnp.float32)).astype(q.dtype)
        scale = 1.0
    keep = None if causal else kept(rows, jnp.arange(k.shape[-1]))
    return cudnn.attention(
        cudnn.Operands(q, k.mT, v, keep), _like_cudnn, causal=causal, scale=scale
    )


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
    inner_heads: int = 0,
) -> Array:
    """Attend with ``q`` as ``(*batch, *group, query, feature)``.

    ``k`` is ``(*batch, feature, key)`` and ``v`` is ``(*batch, key, *value)``. The mask, the bias
    and the causal offset broadcast against the scores, ``(*batch, *group, query, key)``. Causal
    attention without an offset has as many queries as keys. ``inner_heads`` is as in ``_Layout``,
    and changes no result.
    """
    dtype = result_dtype(q, k, v, inexact=True)
    batch = groups.batch
    q = jnp.broadcast_to(q, k.shape[:batch] + q.shape[batch:])
    on_diagonal = causal and offset is None
    last_visible = None
    if causal:
        last_visible = coordinates(q.shape, q.ndim - 2)
        if offset is not None:
            last_visible = masks.last_visible(last_visible, offset, k.shape[-1])
    mask = None if mask is None else lax.broadcast_to_rank(mask, q.ndim)
    bias = None if bias is None else lax.broadcast_to_rank(bias, q.ndim)
    drop = None if rate is None or key is None else _Dropout(rate, key)

    layout = _Layout(on_diagonal, inner_heads)
    wide = working_dtype(dtype)
    narrow = product_dtype(dtype)

    def composed_in(products: DType) -> Callable[..., Array]:
        return lambda *xs: _composed(*xs, layout=layout, dtype=products).astype(dtype)

    only_causal = on_diagonal and mask is None
    y = lowering.choose(
        lowering.CUDNN_ATTENTION.offer(
            partial(_fused, causal=only_causal),
            valid=bias is None and drop is None and cudnn.accepts(q, k, v),
            masked=(causal or mask is not None) and not only_causal,
            queries=q.shape[-2],
            keys=k.shape[-1],
        ),
        lowering.WIDENED_ATTENTION.offer(composed_in(wide), valid=narrow != wide),
        reference=composed_in(narrow),
        operands=(Rows(q, mask, bias, last_visible, scale), k, v, drop),
    )
    return y.transpose(groups.order)
