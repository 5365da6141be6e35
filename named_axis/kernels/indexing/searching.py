"""Finding values. The axes that a kernel does not search are batched, and broadcast.

A list of positions has a fixed size, and is filled up with -1. One that does not fit is invalid.
"""

import math
from functools import partial
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from named_axis.kernels.elementwise.masks import invalid_unless
from named_axis.kernels.folding import in_every_copy
from named_axis.kernels.holding import held
from named_axis.kernels.integers import as_fill, as_index
from named_axis.kernels.precision import (
    DType,
    cast_all,
    is_inexact,
    result_dtype,
    widen,
    working_dtype,
)
from named_axis.kernels.reductions.ordering import argsort
from named_axis.kernels.varying import vary_alike, vary_like


def _merged(x: Array, count: int) -> Array:
    """``x`` with its last ``count`` axes as one."""
    first = x.ndim - count
    return x.reshape(*x.shape[:first], math.prod(x.shape[first:]))


def searchsorted(x: Array, values: Array, *, right: bool) -> Array:
    def search(row: Array, value: Array) -> Array:
        return jnp.searchsorted(row, value, side="right" if right else "left")

    x, values = cast_all(result_dtype(x, values), *lax.stop_gradient((x, values)))
    x = lax.expand_dims(x, range(values.ndim + 1 - x.ndim))
    found: Array = jnp.vectorize(search, signature="(n),()->()")(x, values)
    return vary_like(found.astype(int), x)


def ascends(x: Any, axis: int, dtype: DType) -> Any:
    """Whether each value of an array, NumPy's or JAX's, is at most the next. NaN is the largest.

    Floats of ``dtype`` may fall by a rounding error, as a parallel ``cumsum`` does.
    """
    leading = (slice(None),) * axis
    before, after = x[*leading, :-1], x[*leading, 1:]
    in_order = (before <= after) | (after != after)
    if not is_inexact(dtype):
        return in_order
    error = float(max(jnp.finfo(dtype).eps, 8 * jnp.finfo(working_dtype(dtype)).eps))
    return in_order | (before * (1 - error) <= after) | (before <= after * (1 - error))


def checked_searchsorted(x: Array, values: Array, *, right: bool) -> Array:
    """As ``searchsorted``, but invalid in a row that is not sorted."""
    is_sorted = ascends(lax.stop_gradient(x), x.ndim - 1, x.dtype).all(-1)
    return invalid_unless(searchsorted(x, values, right=right), is_sorted)


def isin(x: Array, values: Array) -> Array:
    """By bisection. ``jnp.isin`` compares every pair, and flattens ``x``, which may be sharded."""
    if values.size == 0:
        return jnp.zeros_like(x, bool)
    x, values = cast_all(result_dtype(x, values), *lax.stop_gradient((x, values)))
    ordered = jnp.sort(values.ravel())
    return x == ordered.at[searchsorted(ordered, x, right=False)].get(mode="clip")


def _true_positions(mask: Array, size: int) -> Array:
    def of_row(row: Array) -> Array:
        slots = jnp.where(row, jnp.cumsum(row, dtype=int) - 1, size)
        return jnp.full(size, -1, int).at[slots].set(jnp.arange(row.size), mode="drop")

    found: Array = jnp.vectorize(of_row, signature="(n)->(k)")(mask)
    return found


def _take(x: Array, positions: Array, fill: Array, axis: int) -> Array:
    """The values at some positions along an axis, and ``fill`` for each -1."""
    dtype = x.dtype
    if x.shape[axis] == 0:
        x = jnp.pad(x, [(0, int(each == axis)) for each in range(x.ndim)])
    x = x.astype(working_dtype(dtype))  # The gradient is a sum.
    taken = jnp.take_along_axis(x, jnp.maximum(positions, 0), axis, mode="promise_in_bounds")
    return jnp.where(positions >= 0, taken, as_fill(fill, dtype).astype(x.dtype)).astype(dtype)


def compress(x: Array, mask: Array, fill: Array, *, axes: tuple[int], size: int) -> Array:
    (axis,) = axes
    positions = _true_positions(jnp.moveaxis(mask, axis, -1), size)
    kept = _take(x, jnp.moveaxis(positions, -1, axis), fill, axis)
    return invalid_unless(kept, mask.sum(axis, keepdims=True) <= size)


def repeat(x: Array, counts: Array, *, axes: tuple[int], size: int) -> Array:
    """Each position as often as its count says, then zeros. A negative count is invalid."""
    (axis,) = axes
    counts = as_index(jnp.moveaxis(counts, axis, -1))

    def of_row(row: Array) -> Array:
        # A slot reads the position after those whose runs have ended.
        ends = jnp.cumsum(jnp.clip(row, 0, size))
        ended = jnp.cumsum(jnp.zeros(size, int).at[ends].add(1, mode="drop"))
        return jnp.where(ended < row.size, ended, -1)

    positions = jnp.vectorize(of_row, signature="(n)->(k)")(counts)
    fits = jnp.clip(counts, 0, size + 1).sum(-1) <= size
    valid = jnp.expand_dims(fits & (counts >= 0).all(-1), axis)
    x = invalid_unless(x, valid)
    y = _take(x, jnp.moveaxis(positions, -1, axis), jnp.zeros((), x.dtype), axis)
    return invalid_unless(y, valid)


def nonzero(x: Array, *, searched: int, size: int) -> list[Array]:
    """The coordinates, along each of the last ``searched`` axes, of the values that are not 0."""
    hits = _merged(x.astype(bool), searched)
    flat = _true_positions(hits, size)
    fits = hits.sum(-1, keepdims=True) <= size
    coordinates = []
    for axis in range(x.ndim - searched, x.ndim):
        stride = math.prod(x.shape[axis + 1 :])
        coordinates.append(jnp.where(flat < 0, -1, flat // stride % x.shape[axis]))
    return [invalid_unless(each, fits) for each in coordinates]


def _distinct_rows(rows: Array, size: int) -> tuple[Array, Array, Array]:
    """Where each distinct row first is, which of them each row is, and how often each occurs."""
    if len(rows) == 0:
        return jnp.full(size, -1, int), jnp.zeros(0, int), jnp.zeros(size, int)
    if rows.size == 0:  # Rows without elements are all equal.
        rows = jnp.zeros((len(rows), 1))
    if rows.shape[1] == 1:
        order = argsort(rows[:, 0], axes=(0,), descending=False)
    else:
        order = jnp.lexsort(rows.T[::-1]).astype(int)
    ordered = rows[order]
    is_new = jnp.pad((ordered[1:] != ordered[:-1]).any(1), (1, 0), constant_values=True)
    ranks = jnp.cumsum(is_new, dtype=int) - 1
    first = jnp.full(size, -1, int).at[jnp.where(is_new, ranks, size)].set(order, mode="drop")
    inverse = jnp.zeros_like(ranks).at[order].set(ranks, unique_indices=True)
    return first, inverse, jnp.zeros(size, int).at[ranks].add(1, mode="drop")


def unique(x: Array, fill: Array, *, searched: int, within: int, size: int) -> list[Array]:
    """Values, first positions, inverse and counts. The axes are batch, searched, then within."""
    batch = x.ndim - searched - within
    rows = jnp.moveaxis(_merged(jnp.moveaxis(_merged(x, within), -1, batch), searched), -1, -2)
    search = jnp.vectorize(partial(_distinct_rows, size=size), signature="(n,m)->(k),(n),(k)")
    first, inverse, counts = vary_like(search(held(lax.stop_gradient(rows))), x)
    fits = (inverse < size).all(-1, keepdims=True)
    values = invalid_unless(_take(rows, first[..., None], fill, batch), fits[..., None])
    return [
        values.reshape(*first.shape, *x.shape[batch + searched :]),
        invalid_unless(first, fits),
        inverse.reshape(x.shape[: batch + searched]),
        invalid_unless(counts, fits),
    ]


def _multiply_add(a: Array, count: Array, b: Array) -> Array:
    """``a * count + b``, rounded once for a small whole ``count``, whether or not XLA fuses it."""
    limits = jnp.finfo(a.dtype)
    head = lax.reduce_precision(a, limits.nexp, limits.nmant // 2)
    total = b + head * count
    added = total - b
    error = (b - (total - added)) + (head * count - added)
    return total + (error + (a - head) * count)


def even_edges(
    x: Array, low: Array | None, high: Array | None, *, searched: int, bins: int
) -> Array:
    """The edges of equal bins. Without bounds, they span the last ``searched`` axes of ``x``."""
    _, (x, low, high) = widen(_merged(x, searched), low, high)
    if low is None or high is None:
        if x.shape[-1] == 0:
            x = jnp.broadcast_to(jnp.arange(2, dtype=x.dtype), (*x.shape[:-1], 2))
        has_nan = jnp.isnan(x).any(-1, keepdims=True)
        low = jnp.where(has_nan, jnp.nan, x.min(-1, keepdims=True))
        high = jnp.where(has_nan, jnp.nan, x.max(-1, keepdims=True))
    margin = jnp.where(low == high, 0.5, 0).astype(x.dtype)
    low = low - margin
    high = high + margin
    # XLA would multiply by the reciprocal of a constant, and reorder sums of constants.
    low, high, count = held(lax.stop_gradient((low, high, jnp.full_like(high - low, bins))))
    steps = lax.expand_dims(jnp.arange(bins + 1), range(low.ndim - 1))
    from_low = steps < (bins + 1) // 2  # As PyTorch rounds them, for values that lie on an edge.
    steps = jnp.where(from_low, steps, steps - bins).astype(x.dtype)
    return _multiply_add((high - low) / count, steps, jnp.where(from_low, low, high))


def _bins_of(row: Array, edges: Array) -> Array:
    """The last bin whose lower edge each value reaches, or else the first.

    Arithmetic is right to within one bin if the edges are nearly even, and they decide the rest.
    """
    last = edges.shape[0] - 2

    def estimate(x: Array) -> Array:
        return (x - edges[0]) * ((last + 1) / (edges[-1] - edges[0]))

    def by_arithmetic() -> Array:
        guess = jnp.clip(estimate(row).astype(int), 0, last)
        lower, upper = (
            each.at[guess].get(mode="promise_in_bounds", wrap_negative_indices=False)
            for each in (edges[:-1], edges[1:])
        )
        return jnp.clip(guess - (row < lower).astype(int) + (row >= upper).astype(int), 0, last)

    def by_bisection() -> Array:
        return jnp.maximum(searchsorted(edges[:-1], row, right=True) - 1, 0)

    errors = jnp.abs(estimate(edges) - jnp.arange(last + 2).astype(edges.dtype))
    bins: Array = lax.cond(in_every_copy((errors < 0.5).all()), by_arithmetic, by_bisection)
    return bins


def histogram(
    x: Array, weight: Array | None, edges: Array, *, searched: int, density: bool, spans: bool
) -> Array:
    """Count over the last ``searched`` axes. A NaN in ``x`` or an edge reaches every bin.

    ``spans`` says that the edges are the extremes of ``x``, which XLA may round differently here.
    """
    _, (x, weight) = widen(lax.stop_gradient(x), weight)
    _, (x, weight, edges) = widen(x, weight, lax.stop_gradient(edges))
    bins = edges.shape[-1] - 1
    # Counted in ints, because a float32 stops growing at 2 ** 24.
    amounts = jnp.broadcast_to(1 if weight is None else weight, x.shape)

    def of_row(row: Array, amounts: Array, edges: Array) -> Array:
        slots = _bins_of(row, edges)
        if not spans:
            slots = jnp.where((row >= edges[0]) & (row <= edges[-1]), slots, bins)
        totals = jnp.zeros(bins, amounts.dtype).at[slots].add(amounts, mode="drop")
        totals = totals.astype(row.dtype)
        if density:
            totals = totals / totals.sum() / jnp.diff(edges)
        return invalid_unless(totals, ~jnp.isnan(row).any() & (edges[:-1] <= edges[1:]).all())

    operands = vary_alike((_merged(x, searched), _merged(amounts, searched), edges))
    counts: Array = jnp.vectorize(of_row, signature="(n),(n),(e)->(b)")(*operands)
    return counts
