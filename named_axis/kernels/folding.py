"""Folding several axes into one, without gathering any of them.

A folded axis can be sharded only as its outermost part was, and an Auto mesh does not tell which
part that should be. So where an operand may be sharded, all but one of the axes are mapped over.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
from jax import Array
from jax.custom_batching import custom_vmap

from named_axis.kernels.shards import may_be_sharded, most_shards
from named_axis.kernels.sizes import known_above
from named_axis.kernels.tuning import is_portable


def over_rows(f: Callable[..., Array], rank: int, *arrays: Array) -> Array:
    """``f``, which takes and returns rows, on arrays whose first ``rank`` axes are the rows."""
    if rank > 1 and may_be_sharded(arrays):
        return jax.vmap(partial(over_rows, f, rank - 1))(*arrays)
    rows = arrays[0].shape[:rank]
    result = f(*(array.reshape(math.prod(rows), *array.shape[rank:]) for array in arrays))
    return result.reshape(*rows, *result.shape[1:]) if rows else result[0]


def over_matrices(
    f: Callable[[Array, Array, int], Any], a: Array, b: Array, batch: int, inner: int
) -> Any:
    """``f(a, b, batch)``, which folds the batch, the rows and the columns into an axis each.

    The operands are ``(*batch, *rows, *inner)`` and ``(*batch, *inner, *columns)``, and each result
    is ``(*batch, *rows, *columns)``.
    """
    rows = a.ndim - batch - inner
    columns = b.ndim - batch - inner
    if max(batch, rows, columns) <= 1 or not may_be_sharded((a, b)):
        return f(a, b, batch)
    in_axes: tuple[int | None, int | None]
    if batch > 1:
        in_axes, out_axis, extent = (0, 0), 0, a.shape[0]
        batch -= 1
    elif rows > 1:
        in_axes, out_axis, extent = (batch, None), batch, a.shape[batch]
    else:
        in_axes, out_axis, extent = (None, batch + inner), batch + rows, b.shape[batch + inner]
    with copies(copies.value * extent if known_above(extent, 1) else copies.value):
        rest = partial(over_matrices, f, batch=batch, inner=inner)
        return jax.vmap(rest, in_axes, out_axis)(a, b)


copies = jax.make_user_context(1)
"""How many products run at once within ``over_matrices``. A bound on memory is for them all."""


def in_every_copy(condition: Array) -> Array:
    """Under ``vmap``, whether it holds throughout. Otherwise a ``cond`` would run both branches."""
    return condition if is_portable.value else _all_if_mapped(condition)


@custom_vmap
def _all_if_mapped(condition: Array) -> Array:
    return condition


@_all_if_mapped.def_vmap
def _all_of_mapped(size: int, is_mapped: Any, condition: Array) -> tuple[Array, bool]:
    return _all_if_mapped(condition.all()), False


def shards(x: Array, axis: int) -> int:
    """A number of equal parts of an axis such that, if it is sharded, no part spans two devices.

    A step of a loop that takes a piece of every part keeps every device busy with its own data.
    """
    extent = x.shape[axis]
    return math.gcd(extent, most_shards(x)) if known_above(extent, 0) else 1


def parted(x: Array, axis: int, parts: int) -> Array:
    """``x`` with an axis made into two, of which the first has the extent ``parts``."""
    return x.reshape(*x.shape[:axis], parts, x.shape[axis] // parts, *x.shape[axis + 1 :])
