"""Rows that are sorted by group, each times the weight of its group."""

import math
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from named_axis.kernels.elementwise.masks import coordinates, invalid_unless
from named_axis.kernels.integers import as_index, in_range
from named_axis.kernels.precision import cast_all, is_inexact, result_dtype
from named_axis.kernels.sizes import is_static
from named_axis.kernels.tuning import tunable_product


@tunable_product
def grouped_dot(x: Array, weight: Array, sizes: Array, *, inner_last: bool) -> Array:
    """Every row times every group's matrix, kept where the row is in the group.

    This is ``lax.ragged_dot``, which ``vmap`` takes only if every operand is mapped.
    """
    ends = jnp.cumsum(sizes)[:, None, None]
    row = jnp.arange(x.shape[0], dtype=sizes.dtype)[None, :, None]
    is_member = (row >= ends - sizes[:, None, None]) & (row < ends)
    products = jnp.where(is_member, x[None], 0) @ (weight.mT if inner_last else weight)
    return jnp.where(is_member, products, 0).sum(0, x.dtype)


def has_static_sizes(x: Array, weight: Array, sizes: Array, **_: Any) -> bool:
    return is_static(x.shape[0], *sizes.shape)


def _checked_product(x: Array, weight: Array, sizes: Array, *, inner_last: bool) -> Array:
    """The product of ``(row, inner)`` with a stack of matrices, or invalid if the sizes are."""
    rows = x.shape[0]
    sizes = as_index(sizes)
    valid = (in_range(sizes, rows + 1) & in_range(jnp.cumsum(sizes), rows + 1)).all()
    # With every row in the first group, a NaN in each reaches the result and both gradients.
    x = invalid_unless(x, valid)
    sizes = jnp.where(valid, sizes, jnp.where(coordinates(sizes.shape, 0) == 0, rows, 0))
    product = grouped_dot(x, weight, sizes.astype(jnp.int32), inner_last=inner_last)
    return product if is_inexact(product.dtype) else invalid_unless(product, valid)


def _of_one_example(
    x: Array, weight: Array, sizes: Array, *, inner: int, inner_last: bool
) -> Array:
    rows = x.shape[0]
    groups, *matrix = weight.shape
    columns = matrix[: len(matrix) - inner] if inner_last else matrix[inner:]
    depth = math.prod(x.shape[1:])
    width = math.prod(columns)
    if 0 in (rows, groups, depth, width):
        return jnp.zeros((rows, *columns), x.dtype)
    weight = weight.reshape((groups, width, depth) if inner_last else (groups, depth, width))
    product = _checked_product(x.reshape(rows, depth), weight, sizes, inner_last=inner_last)
    return product.reshape(rows, *columns)


def contract(
    x: Array,
    weight: Array,
    sizes: Array,
    *,
    batch_axes: tuple[tuple[int | None, int | None], ...],
    inner: int,
    inner_last: bool,
    order: tuple[int, ...],
) -> Array:
    """``x`` is ``(*batch, row, *inner)``, and ``order`` permutes ``(*batch, row, *columns)``.

    For each batch axis, ``batch_axes`` has 0 or None: whether the weight and the sizes have it.
    After those, the weight is ``(group, *inner, *columns)``, or has ``inner`` last.
    """
    x, weight = cast_all(result_dtype(x, weight), x, weight)
    function: Any = partial(_of_one_example, inner=inner, inner_last=inner_last)
    for in_axes in reversed(batch_axes):
        function = jax.vmap(function, (0, *in_axes))
    product: Array = function(x, weight, sizes)
    return product.transpose(order)
