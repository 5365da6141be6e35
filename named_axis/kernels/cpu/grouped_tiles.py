"""Grouped products as a loop over tiles of rows, each of which lies in one group.

A tile's height is static, so each gets the least of a few heights that covers its rows. Empty
groups and rows past the last group cost nothing.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from named_axis.kernels.precision import working_dtype
from named_axis.kernels.products.grouped import grouped_dot, has_static_sizes
from named_axis.kernels.products.grouped_primitive import LEFT, WEIGHT, transformable
from named_axis.kernels.varying import vary_like

_HEIGHTS = 0.25, 0.5, 0.75, 1, 1.25, 1.5, 2, 4
"""As multiples of the mean size of a group."""


class _Tile(NamedTuple):
    group: Array
    start: Array
    is_member: Array
    """A column that tells which rows count. The others are in another tile or group."""

    def rows_of(self, x: Array) -> Array:
        height = len(self.is_member)
        return lax.dynamic_slice_in_dim(x, self.start, height, allow_negative_indices=False)


def _widened(x: Array) -> Array:
    return x.astype(working_dtype(x.dtype))


def _spans(sizes: Array, rows: int, longest: int) -> Array:
    """Each tile's group, first row and length, shortest first. Spare ones have the length 0."""
    ends = jnp.cumsum(sizes)
    counts = -(-sizes // longest)
    tile_ends = jnp.cumsum(counts)
    tile = jnp.arange(min(len(sizes) + rows // longest, rows), dtype=sizes.dtype)
    group = (tile_ends[None, :-1] <= tile[:, None]).sum(1, sizes.dtype)
    first = (ends - sizes - (tile_ends - counts) * longest)[group] + tile * longest
    length = jnp.clip(ends[group] - first, 0, longest)
    length, group, first = lax.sort((length, group, first))
    return jnp.stack([group, first, length])


def _over_tiles(
    update: Callable[[Array, _Tile], Array], result: Array, sizes: Array, rows: int
) -> Array:
    """Apply ``result = update(result, tile)`` for tiles that cover every group."""
    heights = sorted({min(math.ceil(share * rows / len(sizes)), rows) for share in _HEIGHTS})
    spans = _spans(sizes, rows, heights[-1])
    bounds = (spans[2:] <= jnp.asarray([0, *heights], sizes.dtype)[:, None]).sum(1)

    def step(height: int, i: Array, result: Array) -> Array:
        group, first, length = lax.dynamic_index_in_dim(spans, i, 1, keepdims=False)
        start = jnp.minimum(first, rows - height)
        offset = start - first + lax.broadcasted_iota(sizes.dtype, (height, 1), 0)
        return update(result, _Tile(group, start, (offset >= 0) & (offset < length)))

    # A loop for each height: in one loop with a switch, XLA would copy the result at every step.
    result = vary_like(result, sizes)
    for i, height in enumerate(heights):
        result = lax.fori_loop(bounds[i], bounds[i + 1], partial(step, height), result)
    return result


def _product(x: Array, weight: Array, sizes: Array, *, inner: int) -> Array:
    """Each row times its group's matrix, of which the axis ``inner`` is summed."""

    def update(result: Array, tile: _Tile) -> Array:
        matrix = lax.dynamic_index_in_dim(weight, tile.group, keepdims=False)
        numbers = ((1,), (inner,)), ((), ())
        rows = lax.dot_general(_widened(tile.rows_of(x)), _widened(matrix), numbers)
        rows = jnp.where(tile.is_member, rows.astype(x.dtype), tile.rows_of(result))
        return lax.dynamic_update_slice_in_dim(result, rows, tile.start, 0)

    columns = weight.shape[1 if inner else 2]
    return _over_tiles(update, jnp.zeros((len(x), columns), x.dtype), sizes, len(x))


def _outer(left: Array, right: Array, sizes: Array) -> Array:
    """For each group, the sum of the outer products of its rows."""

    def update(result: Array, tile: _Tile) -> Array:
        a, b = (jnp.where(tile.is_member, _widened(tile.rows_of(x)), 0) for x in (left, right))
        total = lax.dynamic_index_in_dim(result, tile.group) + (a.T @ b)[None]
        return lax.dynamic_update_slice_in_dim(result, total, tile.group, 0)

    zeros = jnp.zeros((len(sizes), left.shape[1], right.shape[1]), working_dtype(left.dtype))
    return _over_tiles(update, zeros, sizes, len(left)).astype(left.dtype)


def _run(a: Array, b: Array, sizes: Array, makes: int, precision: str | None) -> Array:
    if makes == WEIGHT:
        return _outer(a, b, sizes)
    return _product(a, b, sizes, inner=1 if makes == LEFT else 0)


@grouped_dot.form("cpu", valid=has_static_sizes, unsharded=True)
def in_row_tiles(x: Array, weight: Array, sizes: Array, *, inner_last: bool) -> Array:
    """On the CPU, ``lax.ragged_dot`` too multiplies every row by the weight of every group."""
    return transformable(_run, x, weight, sizes, inner_last)
