"""Running a product of ``(batch, m, k)`` and ``(batch, k, n)`` in tiles, to bound its memory."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from named_axis.kernels import lowering
from named_axis.kernels.folding import copies, parted, shards
from named_axis.kernels.sizes import is_static, known_above
from named_axis.kernels.varying import vary_like

Carry = TypeVar("Carry")
_Product = Callable[[Array, Array], Any]

_BATCH, _ROWS, _COLUMNS = range(3)
_TILE_COLUMNS = 256  # XLA's fusion is touchy: wide tiles can be several times slower.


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


def _split(f: _Product, axis: int, most: int) -> _Product:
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


def _tiled(f: _Product, a: Array, b: Array, *, block: int) -> Any:
    """The backward pass computes each tile again, so it holds the intermediates of one."""
    f = jax.checkpoint(f)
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


def _tiled_by_terms(f: _Product, a: Array, b: Array, *, block: int) -> Any:
    """In tiles of about ``block`` terms."""
    return _tiled(f, a, b, block=max(block // a.shape[2], 1))


def in_tiles(f: _Product, a: Array, b: Array, *, fused: bool = False) -> Any:
    """``f(a, b)``, which gives arrays of ``(batch, m, n)``, a tile at a time.

    ``fused`` says that ``f`` reduces its terms as it makes them, and has no backward pass.
    """
    terms = a.size * b.shape[_COLUMNS] * copies.value
    large = lowering.FUSED_TILES if fused else lowering.HELD_TILES
    return lowering.choose(
        lowering.SELECTION_TILES.offer(partial(_tiled, f), valid=fused),
        lowering.TILES.offer(partial(_tiled, f)),
        large.offer(partial(_tiled_by_terms, f), valid=is_static(terms), terms=terms),
        reference=f,
        operands=(a, b),
    )


def _after_a_sort(x: Array) -> Array:
    """``x`` unchanged, but computed from a sort of two ints that XLA cannot leave out."""
    flags = jnp.resize(x, (2,)).astype(bool)
    lower, upper = lax.sort(flags.astype(int))
    return jnp.where(lower <= upper, x, jnp.zeros_like(x))


def _fold_blocks(
    step: Callable[[Carry, Array, Array], Carry], carry: Carry, a: Array, b: Array, *, block: int
) -> Carry:
    batch, m, k = a.shape

    def loop_step(carry: Carry, pair: tuple[Array, Array]) -> tuple[Carry, None]:
        left, right = pair
        right = lowering.choose(
            lowering.THREADED_LOOP.offer(_after_a_sort, elements=batch * m * b.shape[2]),
            reference=lambda x: x,
            operands=(right,),
        )
        return step(carry, left, right), None

    def scan(count: int, size: int) -> Carry:
        left = a[:, :, : count * size].reshape(batch, m, count, size).transpose(2, 0, 1, 3)
        right = b[:, : count * size].reshape(batch, count, size, b.shape[2]).swapaxes(0, 1)
        body = jax.checkpoint(loop_step, prevent_cse=False)
        return lax.scan(body, vary_like(carry, (a, b)), (left, right))[0]

    if not is_static(k):
        return scan(k, 1)
    done = 0
    if (count := k // block) > 2:  # Fewer are unrolled, like the short one at the end.
        carry = scan(count, block)
        done = count * block
    for start in range(done, k, block):
        carry = step(carry, a[:, :, start : start + block], b[:, start : start + block])
    return carry


def over_blocks(
    step: Callable[[Carry, Array, Array], Carry], carry: Carry, a: Array, b: Array
) -> Carry:
    """Fold ``step(carry, a_block, b_block)`` along ``k``, in order. Blocks may be of any size."""
    if not is_static(a.shape[2]):  # A step needs to know its size.
        return _fold_blocks(step, carry, a, b, block=1)
    return lowering.choose(
        lowering.TERM_BLOCKS.offer(partial(_fold_blocks, step)),
        reference=step,
        operands=(carry, a, b),
    )
