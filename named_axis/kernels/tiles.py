"""Running a product of ``(batch, m, k)`` and ``(batch, k, n)`` in tiles that stay in the cache."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, export, lax

Carry = TypeVar("Carry")

# XLA's fusion is touchy: blocks of 8, or tiles 1,024 wide, are several times slower.
BLOCK = 16
_TILE_COLUMNS = 256
_TILE_ELEMENTS = 2**18


def _cut(x: Array, axis: int, count: int) -> Array:
    """``count`` equal pieces of an axis, on a new leading one. The last row fills any gap."""
    size = -(-x.shape[axis] // count)
    widths = [(0, count * size - n if i == axis else 0) for i, n in enumerate(x.shape)]
    x = jnp.pad(x, widths, "edge")
    return jnp.moveaxis(x.reshape(*x.shape[:axis], count, size, *x.shape[axis + 1 :]), axis, 0)


def _split(f: Callable[[Array, Array], Any], axis: int, most: int) -> Callable[[Array, Array], Any]:
    """``f``, run on pieces of at most ``most`` along an axis of its result."""

    def in_pieces(a: Array, b: Array) -> Any:
        extent = (b if axis == 2 else a).shape[axis]
        if export.is_symbolic_dim(extent) or extent <= most:
            return f(a, b)
        count = -(-extent // most)
        cut = [None if axis == inner else _cut(x, axis, count) for x, inner in ((a, 2), (b, 1))]
        pieces = lax.map(
            lambda ab: f(a if ab[0] is None else ab[0], b if ab[1] is None else ab[1]), cut
        )

        def joined(y: Array) -> Array:
            whole = lax.collapse(jnp.moveaxis(y, 0, axis), axis, axis + 2)
            return lax.slice_in_dim(whole, 0, extent, axis=axis)

        return jax.tree.map(joined, pieces)

    return in_pieces


def in_tiles(f: Callable[[Array, Array], Any], a: Array, b: Array) -> Any:
    """``f(a, b)``, which gives arrays of ``(batch, m, n)``, a tile at a time.

    The backward pass computes each tile again, so it holds the intermediates of one.
    """
    f = jax.checkpoint(f)
    if any(map(export.is_symbolic_dim, (a.shape[1], b.shape[2]))):
        return f(a, b)
    columns = min(b.shape[2], max(_TILE_COLUMNS, _TILE_ELEMENTS // a.shape[1]))
    rows = min(a.shape[1], _TILE_ELEMENTS // columns)
    by_tile = _split(_split(f, 2, columns), 1, rows)
    return _split(by_tile, 0, max(_TILE_ELEMENTS // (rows * columns), 1))(a, b)


def over_blocks(
    step: Callable[[Carry, Array, Array], Carry], carry: Carry, a: Array, b: Array
) -> Carry:
    """Fold ``step(carry, a_block, b_block)`` along ``k``, in order. The last block may be short."""
    batch, m, k = a.shape
    size = 1 if export.is_symbolic_dim(k) else BLOCK
    whole = k // size
    if export.is_symbolic_dim(k) or whole > 2:
        left = a[:, :, : whole * size].reshape(batch, m, whole, size).transpose(2, 0, 1, 3)
        right = b[:, : whole * size].reshape(batch, whole, size, b.shape[2]).swapaxes(0, 1)
        body = jax.checkpoint(lambda carry, ab: (step(carry, *ab), None), prevent_cse=False)
        carry, done = lax.scan(body, carry, (left, right))[0], whole * size
    else:
        done = 0
    for start in range(done, k, BLOCK) if done != k else ():
        carry = step(carry, a[:, :, start : start + BLOCK], b[:, start : start + BLOCK])
    return carry
