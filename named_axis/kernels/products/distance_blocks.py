"""``cdist`` in blocks of rows, for the tuned forms."""

import jax.numpy as jnp
from jax import Array, lax

from named_axis.kernels.folding import copies, parted, shards
from named_axis.kernels.products.distances import lengths
from named_axis.kernels.sizes import known_above
from named_axis.kernels.tuning import recomputed


def has_more_differences(a: Array, b: Array, limit: int) -> bool:
    return known_above(a.shape[-2] * b.size * copies.value, limit)


def in_row_blocks(a: Array, b: Array, p: Array, *, special: float | None, block: int) -> Array:
    """``from_differences``, for as many rows at a time as have ``block`` differences."""

    def by_rows(a: Array, b: Array, at_once: int) -> Array:
        from_row = recomputed(
            lambda row: lengths(row[..., None, :], b.mT, p, special), prevent_cse=True
        )
        each_row = lax.map(from_row, jnp.moveaxis(a, -2, 0), batch_size=max(at_once, 1))
        return jnp.moveaxis(each_row, 0, -2)

    at_once = block // (b.size * copies.value)
    axis = a.ndim - 2
    if (parts := shards(a, axis)) == 1:
        return by_rows(a, b, at_once)
    # With a copy of b for each shard, its gradient is summed over them once, after the loop.
    each = jnp.repeat(jnp.expand_dims(b, axis), parts, axis)
    return lax.collapse(by_rows(parted(a, axis, parts), each, at_once // parts), axis, axis + 2)
