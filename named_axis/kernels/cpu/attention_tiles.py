"""Attention for the CPU: a loop over heads and queries, whose scores stay in the cache.

A tile is some queries of some heads, with all the keys that those queries may see. The backward
pass computes each tile's scores again, from the maximum and the sum that the softmax saved.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from named_axis.kernels.autodiff.backward import with_backward
from named_axis.kernels.cpu.attention import can_fold, can_skip_keys, causal_spans, queries_per_head
from named_axis.kernels.products.attention import Dropout, attend_scaled
from named_axis.kernels.products.attention_blocks import scores_per_query
from named_axis.kernels.products.attention_scores import (
    Rows,
    Structure,
    look_up,
    masked_scores,
    seen_per_key,
)
from named_axis.kernels.tuning import recomputed
from named_axis.kernels.varying import vary_like

Carry = TypeVar("Carry")

_FEWEST_QUERIES = 128
"""With fewer in a tile, its time would go on reading the keys and adding to their gradients."""

_SHORTEST_SPAN = 128
"""Skipping fewer keys would save less time than another loop takes."""


class _Span(NamedTuple):
    """Queries that share a loop, and the keys that they may see."""

    queries: range
    keys: range
    window: int | None


class _Slice(NamedTuple):
    """Part of an array. Along an axis of extent 1, which broadcasts, it is all of the array."""

    starts: tuple[Array | int, ...]
    sizes: tuple[int, ...]

    def _starts_in(self, x: Array) -> list[Array]:
        axes = zip(self.starts, self.sizes, x.shape, strict=True)
        return [jnp.int32(0 if extent <= size else start) for start, size, extent in axes]

    def read(self, x: Array) -> Array:
        sizes = tuple(map(min, self.sizes, x.shape))
        return lax.dynamic_slice(x, self._starts_in(x), sizes, allow_negative_indices=False)

    def write(self, x: Array, part: Array) -> Array:
        """``x`` with ``part`` in the slice. ``part`` may have its axes folded."""
        part = part.reshape(tuple(map(min, self.sizes, x.shape)))
        return lax.dynamic_update_slice(x, part, self._starts_in(x), allow_negative_indices=False)

    def add(self, x: Array, part: Array) -> Array:
        held = self.read(x)
        return self.write(x, held + part.reshape(held.shape))


class _TableRows(NamedTuple):
    """The rows of a table that some heads' queries read."""

    positions: tuple[Array, ...]

    def read(self, x: Array) -> Array:
        return x[self.positions]

    def add(self, x: Array, part: Array) -> Array:
        return x.at[self.positions].add(part)


class _Tile(NamedTuple):
    scores: _Slice
    """Its place among all the scores, ``(*batch, *group, query, key)``."""
    batch: int
    """The number of batch axes."""
    repeats: Array | None
    """How many of its first queries were in the tile before. A last tile overlaps, to be full."""

    def per_query(self, x: Array) -> _Slice:
        """Its part of an array that is ``(*batch, *group, query, any)``."""
        starts, sizes = self.scores
        return _Slice((*starts[:-1], 0), (*sizes[:-1], x.shape[-1]))

    def per_key(self, x: Array) -> _Slice:
        """Its part of an array that is ``(*batch, key, any)``."""
        starts, sizes = self.scores
        return _Slice(
            (*starts[: self.batch], starts[-1], 0), (*sizes[: self.batch], sizes[-1], x.shape[-1])
        )

    def key_positions(self) -> Array:
        return self.scores.starts[-1] + jnp.arange(self.scores.sizes[-1])

    def _stack(self) -> tuple[int, ...]:
        count = math.prod(self.scores.sizes[: self.batch])
        return () if count == 1 else (count,)

    def folded(self, part: Array) -> Array:
        """A part with the scores' axes as a matrix or a stack of them, with groups among the rows.

        The whole step works on these, as XLA does not vectorise a loop with a reshape within it.
        """
        part = jnp.broadcast_to(part, (*self.scores.sizes[:-1], part.shape[-1]))
        return part.reshape(*self._stack(), -1, part.shape[-1])

    def read_queries(self, x: Array) -> Array:
        return self.folded(self.per_query(x).read(x))

    def read_keys(self, x: Array, seen: Array | None = None) -> Array:
        """A tile is copied anyway, so zeros for the keys that are not ``seen`` cost little."""
        part = self.per_key(x).read(x).reshape(*self._stack(), -1, x.shape[-1])
        return part if seen is None else jnp.where(self.read_keys(seen), part, 0)

    def place_in(self, rows: Rows, name: str) -> _Slice | _TableRows:
        """Its part of a field of ``rows``."""
        if name not in rows.tables():
            return self.scores
        axes = zip(*self.scores, getattr(rows, name).shape[:-2], strict=False)
        heads = [jnp.arange(1) if n == 1 else start + jnp.arange(size) for start, size, n in axes]
        return _TableRows(jnp.ix_(*heads, self.scores.read(rows.tables()[name][0]).ravel()))

    def as_scores(self, rows: Rows, name: str, part: Array) -> Array:
        """Such a part, with a column for each key if it is of a table, and folded."""
        if name in rows.tables():
            part = look_up(part, self.scores.read(rows.tables()[name][1]), -1)
        return self.folded(part)

    def read_rows(self, rows: Rows) -> Rows:
        fields = {
            name: self.as_scores(rows, name, self.place_in(rows, name).read(x))
            for name, x in rows.with_expanded().modifiers().items()
        }
        return rows.with_expanded(q=self.read_queries(rows.q), **fields)


class _Operands(NamedTuple):
    rows: Rows
    k: Array
    """As ``(*batch, key, feature)``."""
    v: Array
    """As ``(*batch, key, value)``."""
    seen: Array | None = None
    """As ``(*batch, key, 1)``."""


def _tile_sizes(heads: Sequence[int], span: _Span, block: int) -> tuple[int, ...]:
    """The extents of a tile of about ``block`` scores. Those of ``heads`` are divided exactly."""
    keys = len(span.keys)
    most_queries = block // keys
    if span.window is not None:  # Each query more is a key more that the others do not see.
        most_queries = min(block // span.window, span.window // 4)
    most_queries = max(most_queries, min(_FEWEST_QUERIES, block))
    pieces = math.ceil(len(span.queries) / most_queries)
    queries = math.ceil(len(span.queries) / pieces)
    if span.window is not None:
        keys = min(keys, queries + span.window - 1)
    sizes = [queries, keys]
    for extent in reversed(heads):
        capacity = min(max(block // math.prod(sizes), 1), extent)
        sizes.insert(0, next(size for size in range(capacity, 0, -1) if extent % size == 0))
    return tuple(sizes)


def _over_tiles(
    step: Callable[[_Tile, Carry], Carry],
    carry: Carry,
    operands: _Operands,
    span: _Span,
    block: int,
) -> Carry:
    heads = operands.rows.q.shape[:-2]
    first_visible = None if span.window is None else operands.rows.first_visible
    alike = list(heads)
    if first_visible is not None:  # Heads whose windows start at different keys share no tile.
        alike = [n if own == 1 else 1 for n, own in zip(heads, first_visible.shape, strict=False)]
    sizes = _tile_sizes(alike, span, block)
    *head_sizes, queries, keys = sizes
    counts = [extent // size for extent, size in zip(heads, head_sizes, strict=True)]
    counts.append(math.ceil(len(span.queries) / queries))

    @recomputed  # For a second derivative.
    def numbered_step(number: Array, carry: Carry) -> Carry:
        places = [
            lax.rem(lax.div(number, math.prod(counts[axis + 1 :])), count) * sizes[axis]
            for axis, count in enumerate(counts)
        ]
        first_new = span.queries.start + places[-1]
        first = jnp.minimum(first_new, span.queries.stop - queries)
        repeats = first_new - first if len(span.queries) % queries else None
        first_key: Array | int = span.keys.start
        if first_visible is not None:
            corner = _Slice((*places[:-1], first, 0), (1,) * len(sizes)).read(first_visible)
            first_key = jnp.clip(corner.squeeze(), span.keys.start, span.keys.stop - keys)
        scores = _Slice((*places[:-1], first, first_key), sizes)
        return step(_Tile(scores, operands.k.ndim - 2, repeats), carry)

    result: Carry = lax.fori_loop(0, math.prod(counts), numbered_step, carry)
    return result


def _dot(a: Array, b: Array, a_axis: int, b_axis: int) -> Array:
    """The product of two matrices, or stacks of them, over one of the last two axes of each."""
    stack = tuple(range(a.ndim - 2))
    return lax.dot_general(a, b, (((a.ndim + a_axis,), (b.ndim + b_axis,)), (stack, stack)))


class _Results(NamedTuple):
    y: Array
    peak: Array
    """Of each query's scores. Added to the log of the total, a large one would round that away."""
    total: Array


def _forward(spans: Sequence[_Span], block: int, operands: _Operands) -> tuple[Array, _Results]:
    def step(tile: _Tile, results: _Results) -> _Results:
        rows = tile.read_rows(operands.rows)
        products = _dot(rows.q, tile.read_keys(operands.k, operands.seen), -1, -1)
        scores = masked_scores(products, rows, tile.key_positions())
        peak = lax.stop_gradient(scores).max(-1, keepdims=True)
        peak = jnp.where(peak == -jnp.inf, 0, peak)
        weights = jnp.exp(scores - peak)
        total = weights.sum(-1, keepdims=True)
        total = jnp.where(total == 0, 1, total)
        y = weights @ tile.read_keys(operands.v, operands.seen) * (1 / total)
        parts = zip(results, (y, peak, total), strict=True)
        return _Results(*(tile.per_query(x).write(x, part) for x, part in parts))

    queries = operands.rows.q.shape[:-1]
    widths = operands.v.shape[-1], 1, 1
    results = _Results(*(jnp.zeros((*queries, width), operands.v.dtype) for width in widths))
    results = vary_like(results, operands)
    for span in spans:
        results = _over_tiles(step, results, operands, span, block)
    return results.y, results


class _Grads(NamedTuple):
    q: Array
    k: Array
    v: Array
    terms: dict[str, Array]
    """Of the bias and the soft cap, where there are any."""


def _backward(
    spans: Sequence[_Span], block: int, operands: _Operands, saved: _Results, y_grad: Array
) -> _Operands:
    y_grad *= 1 / saved.total  # In place of the weights, which are many more.
    mean_grad = (y_grad * saved.y).sum(-1, keepdims=True)
    whole = operands.rows
    terms = {name: x for name in ("bias", "softcap") if (x := getattr(whole, name)) is not None}

    def step(tile: _Tile, grads: _Grads) -> _Grads:
        rows = tile.read_rows(operands.rows)
        k = tile.read_keys(operands.k, operands.seen)
        v = tile.read_keys(operands.v, operands.seen)
        cotangent = tile.read_queries(y_grad)
        mean = tile.read_queries(mean_grad)
        if tile.repeats is not None:
            is_new = tile.folded(jnp.arange(tile.scores.sizes[-2])[:, None] >= tile.repeats)
            cotangent = jnp.where(is_new, cotangent, 0)
            mean = jnp.where(is_new, mean, 0)

        def to_scores(products: Array, parts: dict[str, Array]) -> Array:
            folded = {name: tile.as_scores(whole, name, part) for name, part in parts.items()}
            return masked_scores(products, rows._replace(**folded), tile.key_positions())

        places = {name: tile.place_in(whole, name) for name in terms}
        parts = {name: places[name].read(x) for name, x in terms.items()}
        scores, pullback = jax.vjp(to_scores, _dot(rows.q, k, -1, -1), parts)
        weights = jnp.exp(scores - tile.read_queries(saved.peak))
        products_grad, parts_grad = pullback(weights * (_dot(cotangent, v, -1, -1) - mean))
        return _Grads(
            q=tile.per_query(grads.q).add(grads.q, products_grad @ k),
            k=tile.per_key(grads.k).add(grads.k, _dot(products_grad, rows.q, -2, -2)),
            v=tile.per_key(grads.v).add(grads.v, _dot(weights, cotangent, -2, -2)),
            terms={name: places[name].add(x, parts_grad[name]) for name, x in grads.terms.items()},
        )

    grads = _Grads(operands.rows.q, operands.k, operands.v, terms)
    grads = vary_like(jax.tree.map(jnp.zeros_like, grads), operands)
    for span in spans:
        grads = _over_tiles(step, grads, operands, span, block)
    return _Operands(Rows(grads.q, **grads.terms), grads.k, grads.v)


def _can_tile(rows: Rows, k: Array, v: Array, drop: Dropout | None, **_: Any) -> bool:
    return drop is None and can_fold(rows, k, v)


def _is_large(rows: Rows, k: Array, *_: Any, **__: Any) -> bool:
    """With fewer keys, it is faster to keep the scores than to compute them again."""
    scores = rows.q.shape[-2] * scores_per_query(rows.q, k)
    return queries_per_head(rows, k) >= 64 and k.shape[-1] > 128 and scores >= 2**18


@attend_scaled.form("cpu", valid=_can_tile, when=_is_large, unsharded=True, block=2**19, priority=2)
def in_tiles(
    rows: Rows, k: Array, v: Array, drop: None, *, structure: Structure, block: int
) -> Array:
    """Tiles of about ``block`` scores stay in the cache."""
    queries = rows.q.shape[-2]
    spans = [_Span(range(queries), range(k.shape[-1]), structure.window)]
    if can_skip_keys(rows, k, structure=structure):
        ranges = causal_spans(queries, min(_SHORTEST_SPAN, block))
        spans = [_Span(each, range(each.stop), structure.window) for each in ranges]
    operands = _Operands(rows._replace(seen=None), k.mT, v.reshape(*v.shape[: k.ndim - 1], -1))
    if (seen := seen_per_key(rows, k)) is not None:
        operands = operands._replace(seen=seen[..., None])
    y = with_backward(partial(_forward, spans, block), partial(_backward, spans, block), operands)
    return jnp.reshape(y, (*rows.q.shape[:-1], *v.shape[k.ndim - 1 :]))
