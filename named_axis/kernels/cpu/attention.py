"""Long attention on the CPU, in blocks of queries."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from named_axis.kernels.products.attention import Dropout, attend_scaled
from named_axis.kernels.products.attention_blocks import (
    fold_in,
    is_long,
    map_query_blocks,
    slice_queries,
)
from named_axis.kernels.products.attention_scores import (
    Rows,
    Structure,
    seen_by_any,
    slice_keys,
    zero_unseen,
)
from named_axis.kernels.sizes import is_static, known_above

_CAUSAL_SPANS = 4
"""A causal pass is cut into this many spans of queries, each with only the keys that it sees."""


def _has_scores(rows: Rows, k: Array, *_: Any, **__: Any) -> bool:
    return known_above(rows.q.shape[-2] * k.shape[-1], 0)


@attend_scaled.form("cpu", valid=_has_scores, when=is_long, block=256)
def in_blocks(
    rows: Rows, k: Array, v: Array, drop: Dropout | None, *, structure: Structure, block: int
) -> Array:
    """With ``block`` queries at a time, the scores are never held whole."""
    return map_query_blocks(rows, k, v, drop, structure=structure, block=block)


def can_skip_keys(rows: Rows, k: Array, *_: Any, structure: Structure) -> bool:
    """Whether causal spans skip any keys. A narrow window has skipped them already."""
    window = structure.window
    is_narrow = window is not None and known_above(k.shape[-1], window * _CAUSAL_SPANS)
    return structure.on_diagonal and not is_narrow and _has_scores(rows, k)


def causal_spans(queries: int, multiple: int) -> list[range]:
    """Spans of a multiple of this many queries. Each sees the keys up to its last query."""
    size = multiple * math.ceil(queries / (multiple * _CAUSAL_SPANS))
    return [range(start, min(start + size, queries)) for start in range(0, queries, size)]


@attend_scaled.form("cpu", valid=can_skip_keys, when=is_long, block=256, priority=1)
def in_causal_spans(
    rows: Rows, k: Array, v: Array, drop: Dropout | None, *, structure: Structure, block: int
) -> Array:
    """As ``in_blocks``, for a span of queries at a time, which skips most of the hidden keys."""
    rows, k, v = zero_unseen(rows, k, v)
    pieces = []
    for span in causal_spans(rows.q.shape[-2], block):
        operands = slice_keys(slice_queries(rows, span.start, span.stop), k, v, 0, span.stop)
        span_drop = fold_in(drop, span.start)
        pieces.append(map_query_blocks(*operands, span_drop, structure=structure, block=block))
    return jnp.concatenate(pieces, rows.q.ndim - 2)


def _has_queries(rows: Rows, *, keys: int) -> bool:
    return is_static(rows.q.shape[-2]) and rows.q.shape[-2] > 0


def _has_many_pairs(rows: Rows, *, keys: int) -> bool:
    by_query = any(x.shape[-2] != 1 for x in rows.modifiers().values())
    return by_query and rows.q.shape[-2] > 256 and known_above(rows.q.shape[-2] * keys, 2**20)


@seen_by_any.form("cpu", valid=_has_queries, when=_has_many_pairs, block=256)
def seen_in_blocks(rows: Rows, *, keys: int, block: int) -> Array:
    """XLA would hold a bool for every pair of a query and a key."""
    queries = rows.q.shape[-2]
    rows = lax.stop_gradient(rows)

    def seen_from(start: Array) -> Array:
        def cut(x: Array) -> Array:  # The last block overlaps the one before.
            return lax.dynamic_slice_in_dim(x, start, min(block, x.shape[-2]), x.ndim - 2)

        return seen_by_any.plain(rows._replace(**jax.tree.map(cut, rows.by_query())), keys=keys)

    seen: Array = lax.map(seen_from, jnp.arange(0, queries, block))
    return seen.any(0)


def can_fold(rows: Rows, k: Array, v: Array) -> bool:
    """Whether the scale is in the queries, and every size is known and positive."""
    return rows.scale is None and all(known_above(x.size, 0) for x in (rows.q, k, v))


def queries_per_head(rows: Rows, k: Array) -> int:
    """How many queries share one head's keys."""
    return math.prod(rows.q.shape[k.ndim - 2 : -1])
