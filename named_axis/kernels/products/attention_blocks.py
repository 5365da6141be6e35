"""The loop over blocks of queries, by which tuned forms of attention bound their memory."""

import math
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from named_axis.kernels.products.attention import Dropout, attend_scaled
from named_axis.kernels.products.attention_scores import Rows, Structure, within_window, zero_unseen
from named_axis.kernels.products.contraction import loop_constant
from named_axis.kernels.sizes import is_static
from named_axis.kernels.tuning import recomputed


def fold_in(drop: Dropout | None, number: Array | int) -> Dropout | None:
    """The same dropout with a key of its own, for one block or span."""
    return None if drop is None else drop._replace(key=jax.random.fold_in(drop.key, number))


def slice_queries(rows: Rows, start: int, stop: int) -> Rows:
    fields = rows.by_query().items()
    return rows._replace(**{name: lax.slice_in_dim(x, start, stop, axis=-2) for name, x in fields})


def map_query_blocks(
    rows: Rows, k: Array, v: Array, drop: Dropout | None, *, structure: Structure, block: int
) -> Array:
    """A block of queries at a time. The backward pass computes the scores again."""
    rows, k, v = zero_unseen(rows, k, v)
    whole = partial(attend_scaled.plain, structure=structure)
    window = structure.window
    axis = rows.q.ndim - 2
    queries = rows.q.shape[axis]
    count, left_over = divmod(queries, block)
    if count == 0:
        return whole(rows, k, v, drop)
    in_full_blocks = slice_queries(rows, 0, count * block)
    blocks = {
        name: jnp.moveaxis(x.reshape(*x.shape[:-2], count, block, x.shape[-1]), axis, 0)
        for name, x in in_full_blocks.by_query().items()
    }
    read_k = loop_constant(k)
    read_v = loop_constant(v)

    @recomputed
    def attend(numbered: tuple[dict[str, Array], Array]) -> Array:
        fields, number = numbered
        some_rows = in_full_blocks._replace(**fields)
        return whole(*within_window(some_rows, read_k(), read_v(), window), fold_in(drop, number))

    stacked = jnp.moveaxis(lax.map(attend, (blocks, jnp.arange(count))), 0, axis)
    pieces = [lax.collapse(stacked, axis, axis + 2)]
    if left_over:
        last_rows = slice_queries(rows, count * block, queries)
        pieces.append(whole(*within_window(last_rows, k, v, window), drop))
    return jnp.concatenate(pieces, axis)


def scores_per_query(q: Array, k: Array) -> int:
    """A batch axis that ``jax.export`` leaves free counts as one."""
    return math.prod(filter(is_static, q.shape[:-2])) * k.shape[-1]


def is_long(rows: Rows, k: Array, *_: Any, **__: Any) -> bool:
    """Whether a head has too many scores to hold them all."""
    queries = rows.q.shape[-2]
    return queries > 256 and queries * k.shape[-1] > 2**19
