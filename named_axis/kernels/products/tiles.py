"""Running a product of ``(batch, m, k)`` and ``(batch, k, n)`` in tiles, for the tuned forms."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from named_axis.kernels.folding import copies, parted, shards
from named_axis.kernels.sizes import is_static, known_above
from named_axis.kernels.tuning import recomputed

Result = TypeVar("Result")
_Product = Callable[[Array, Array], Result]

_BATCH, _ROWS, _COLUMNS = range(3)
_TILE_COLUMNS = 256  # XLA can fuse wider tiles badly, which makes them several times slower.


def _cut(x: Array, axis: int, count: int) -> Array:
    """``count`` equal pieces of an axis, on a new leading one. The last row fills any gap."""
    size = -(-x.shape[axis] // count)
    # jnp.pad would take the edges of the other axes too, and so move data between shards.
    last = lax.index_in_dim(x, -1, axis)
    x = jnp.concatenate([x, jnp.repeat(last, count * size - x.shape[axis], axis)], axis)
    return jnp.moveaxis(x.reshape(*x.shape[:axis], count, size, *x.shape[axis + 1 :]), axis, 0)


def _joined(pieces: Array, axis: int, extent: int) -> Array:
    """The reverse of ``_cut``."""
    whole = lax.collapse(jnp.moveaxis(pieces, 0, axis), axis, axis + 2)
    return lax.slice_in_dim(whole, 0, extent, axis=axis)


def _split(f: _Product[Result], axis: int, most: int) -> _Product[Result]:
    """``f``, run on pieces of about ``most`` along an axis of its result, each from every shard."""

    def in_pieces(a: Array, b: Array) -> Any:
        operand = b if axis == _COLUMNS else a
        parts = shards(operand, axis)
        extent = operand.shape[axis] // parts
        if not known_above(operand.shape[axis], most):
            return f(a, b)
        count = -(-extent // max(most // parts, 1))

        def cut(x: Array) -> Array:
            if parts == 1:
                return _cut(x, axis, count)
            return lax.collapse(_cut(parted(x, axis, parts), axis + 1, count), axis + 1, axis + 3)

        def joined(y: Array) -> Array:
            if parts == 1:
                return _joined(y, axis, extent)
            return lax.collapse(
                _joined(parted(y, axis + 1, parts), axis + 1, extent), axis, axis + 2
            )

        if axis == _ROWS:
            pieces = lax.map(lambda rows: f(rows, b), cut(a))
        elif axis == _COLUMNS:
            pieces = lax.map(lambda columns: f(a, columns), cut(b))
        else:
            pieces = lax.map(lambda pair: f(*pair), (cut(a), cut(b)))
        return jax.tree.map(joined, pieces)

    return in_pieces


def in_tiles(f: _Product[Result], a: Array, b: Array, *, block: int) -> Result:
    """``f(a, b)``, which returns arrays of ``(batch, m, n)``, in tiles of ``block`` elements.

    The backward pass computes each tile again, so it holds the intermediates of only one.
    """
    f = recomputed(f, prevent_cse=True)
    block = max(block // copies.value, 1)
    m, n = a.shape[_ROWS], b.shape[_COLUMNS]
    if not is_static(m, n):
        return f(a, b)
    columns = min(max(_TILE_COLUMNS, block // m), n, block)
    rows = min(block // columns, m)
    f = _split(f, _COLUMNS, columns)
    f = _split(f, _ROWS, rows)
    f = _split(f, _BATCH, block // (rows * columns))
    return f(a, b)
