"""Attention with all its scores at once, or with those of a block of queries at a time."""

import math
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from named_axis.kernels.cpu.attention_tiles import Span
from named_axis.kernels.precision import working_dtype
from named_axis.kernels.products.attention_scores import Rows, scores_from
from named_axis.kernels.products.contraction import loop_constant, matrix_product, wide_product
from named_axis.kernels.random.draws import dropout
from named_axis.kernels.reductions.softmax import softmax_or_zero
from named_axis.kernels.sizes import is_static, known_above

CAUSAL_SPANS = 4
"""A causal pass is cut into this many spans of queries, each with only the keys that it sees."""

_FEWEST_QUERIES = 256
"""With fewer in a block, an accelerator would spend its time reading the keys and values."""


class Dropout(NamedTuple):
    rate: Array
    key: Array


def _fold_in(drop: Dropout | None, number: Array | int) -> Dropout | None:
    """The same dropout with a key of its own, for one block or span."""
    return None if drop is None else drop._replace(key=jax.random.fold_in(drop.key, number))


def weights_from(products: Array, rows: Rows, drop: Dropout | None) -> Array:
    scores = scores_from(products, rows, jnp.arange(products.shape[-1]))
    weights = softmax_or_zero(scores, axes=(scores.ndim - 1,))
    return weights if drop is None else dropout(weights, drop.rate, drop.key)


def query_key_products(q: Array, k: Array) -> Array:
    """In float32 or wider."""
    batch = k.ndim - 2
    if k.dtype == working_dtype(k.dtype):
        return matrix_product(q, k.mT, batch, 1, inner_last=True)
    return wide_product(q, k, batch)


def whole(rows: Rows, k: Array, v: Array, drop: Dropout | None) -> Array:
    """The reference: all the scores at once."""
    return wide_product(weights_from(query_key_products(rows.q, k), rows, drop), v, k.ndim - 2)


def _some_queries(rows: Rows, start: int, stop: int) -> Rows:
    def cut(x: Array) -> Array:
        return x if x.shape[-2] == 1 else lax.slice_in_dim(x, start, stop, axis=-2)

    some: Rows = jax.tree.map(cut, rows)
    return some


def _some_keys(
    rows: Rows, k: Array, v: Array, start: Array | int, count: int
) -> tuple[Rows, Array, Array]:
    """The operands for ``count`` keys, which are then numbered from 0."""

    def cut(x: Array, axis: int) -> Array:
        if x.shape[axis] == 1:
            return x
        if isinstance(start, int):
            return lax.slice_in_dim(x, start, start + count, axis=axis)
        return lax.dynamic_slice_in_dim(x, start, count, axis, allow_negative_indices=False)

    fields = {name: cut(x, x.ndim - 1) for name, x in rows.beside_q().items()}
    for name in ("first_visible", "last_visible"):
        if name in fields:
            fields[name] -= start
    return rows._replace(**fields), cut(k, k.ndim - 1), cut(v, k.ndim - 2)


def within_window(rows: Rows, k: Array, v: Array, window: int | None) -> tuple[Rows, Array, Array]:
    """The operands without the keys that lie outside the window of every query."""
    first = rows.first_visible
    queries = rows.q.shape[-2]
    keys = k.shape[-1]
    if window is None or first is None or any(extent != 1 for extent in first.shape[:-2]):
        return rows, k, v
    count = queries + window - 1
    if not (known_above(queries, 0) and known_above(keys, count)):
        return rows, k, v
    return _some_keys(rows, k, v, jnp.clip(first.min(), 0, keys - count), count)


def in_blocks(
    rows: Rows, k: Array, v: Array, drop: Dropout | None, *, window: int | None, block: int
) -> Array:
    """A block of queries at a time. The backward pass computes the scores again."""
    axis = rows.q.ndim - 2
    queries = rows.q.shape[axis]
    count, left_over = divmod(queries, block)
    if count == 0:
        return whole(rows, k, v, drop)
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
        return whole(*within_window(some_rows, read_k(), read_v(), window), _fold_in(drop, number))

    stacked = jnp.moveaxis(lax.map(attend, (blocks, jnp.arange(count))), 0, axis)
    pieces = [lax.collapse(stacked, axis, axis + 2)]
    if left_over:
        last_rows = _some_queries(rows, count * block, queries)
        pieces.append(whole(*within_window(last_rows, k, v, window), drop))
    return jnp.concatenate(pieces, axis)


def scores_per_query(q: Array, k: Array) -> int:
    """A batch axis that ``jax.export`` leaves free counts as one."""
    return math.prod(filter(is_static, q.shape[:-2])) * k.shape[-1]


def in_large_blocks(
    rows: Rows, k: Array, v: Array, drop: Dropout | None, *, window: int | None, block: int
) -> Array:
    """In blocks of about ``block`` scores."""
    multiple = max(block // (scores_per_query(rows.q, k) * _FEWEST_QUERIES), 1)
    return in_blocks(rows, k, v, drop, window=window, block=multiple * _FEWEST_QUERIES)


def causal_spans(queries: int, multiple: int) -> list[Span]:
    """Spans of a multiple of this many queries, each with the keys up to its last query."""
    size = multiple * math.ceil(queries / (multiple * CAUSAL_SPANS))
    stops = {start: min(start + size, queries) for start in range(0, queries, size)}
    return [Span(range(start, stop), range(stop)) for start, stop in stops.items()]


def in_spans(
    rows: Rows, k: Array, v: Array, drop: Dropout | None, *, window: int | None, block: int
) -> Array:
    """Causal attention a span of queries at a time, each in blocks."""
    pieces = []
    for queries, keys, _ in causal_spans(rows.q.shape[-2], block):
        span = _some_keys(_some_queries(rows, queries.start, queries.stop), k, v, 0, keys.stop)
        pieces.append(in_blocks(*span, _fold_in(drop, queries.start), window=window, block=block))
    return jnp.concatenate(pieces, rows.q.ndim - 2)
