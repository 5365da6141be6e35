"""The grouped product on an accelerator."""

import jax.numpy as jnp
from jax import Array, lax

from named_axis.kernels.precision import working_dtype
from named_axis.kernels.products.grouped import grouped_dot, has_static_sizes
from named_axis.kernels.products.grouped_primitive import LEFT, WEIGHT, ragged_dot, transformable
from named_axis.kernels.tuning import ACCELERATORS


@grouped_dot.form(ACCELERATORS)
def by_ragged_dot(x: Array, weight: Array, sizes: Array, *, inner_last: bool) -> Array:
    """XLA's own op, which a backend is free to run without the rows of other groups."""
    return transformable(ragged_dot, x, weight, sizes, inner_last)


def _tiles(sizes: Array, rows: int) -> tuple[Array, Array]:
    """Cut each group into tiles of one height: the group of each tile, and the rows in it.

    Padding has distinct rows past the end. A group needs less than a tile of it, and the height is
    the mean size of a group, so the tiles hold fewer than twice the rows.
    """
    groups = len(sizes)
    height = -(-rows // groups)
    count = (rows + groups * (height - 1)) // height
    tiles = -(-sizes // height)
    ends, tile_ends = jnp.cumsum(sizes), jnp.cumsum(tiles)
    tile = jnp.arange(count, dtype=sizes.dtype)
    group = (tile_ends[None, :-1] <= tile[:, None]).sum(1, sizes.dtype)
    padding_before = (tile_ends - tiles) * height - (ends - sizes)
    slot = jnp.arange(count * height, dtype=sizes.dtype).reshape(count, height)
    row = slot - padding_before[group, None]
    return group, jnp.where(row < ends[group, None], row, rows + slot)


def _run(a: Array, b: Array, sizes: Array, makes: int, precision: str | None) -> Array:
    group, row = _tiles(sizes, len(a))
    each_tile = (0,), (0,)

    def tiled(x: Array) -> Array:
        return x.at[row].get(mode="fill", fill_value=0)

    if makes == WEIGHT:
        dtype = working_dtype(a.dtype)
        parts = lax.dot_general(tiled(a), tiled(b), (((1,), (1,)), each_tile), precision, dtype)
        zeros = jnp.zeros((len(sizes), *parts.shape[1:]), dtype)
        return zeros.at[group].add(parts, indices_are_sorted=True).astype(a.dtype)
    summed = (2,), (2 if makes == LEFT else 1,)
    products = lax.dot_general(tiled(a), b[group], (summed, each_tile), precision)
    zeros = jnp.zeros((len(a), products.shape[2]), a.dtype)
    return zeros.at[row].set(products, mode="drop", unique_indices=True)


@grouped_dot.form(
    "cuda",
    when=lambda x, weight, sizes, inner_last: len(sizes) > 2,
    valid=has_static_sizes,
    unsharded=True,
    priority=1,
)
def in_padded_tiles(x: Array, weight: Array, sizes: Array, *, inner_last: bool) -> Array:
    """One batched product. XLA expands ``ragged_dot`` to every row times every group's weight."""
    return transformable(_run, x, weight, sizes, inner_last)
