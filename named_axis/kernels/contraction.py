"""The ordinary sum of products."""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from named_axis.kernels import lowering
from named_axis.kernels.precision import cast_all, result_dtype


class Groups(NamedTuple):
    """Operands come as ``(*batch, *rows, *inner)`` and ``(*batch, *inner, *columns)``."""

    batch: int
    inner: int
    order: tuple[int, ...]
    """The permutation from ``(*batch, *rows, *columns)`` to the result."""
    inner_last: bool = False
    """Whether the right operand is stored with ``inner`` last, as a layer's weight is."""


def matrix_product(a: Array, b: Array, batch: int, inner: int, inner_last: bool = False) -> Array:
    """The product of operands grouped as in ``Groups``, as ``(*batch, *rows, *columns)``."""
    batch_axes = tuple(range(batch))
    left_inner = tuple(range(a.ndim - inner, a.ndim))
    right_inner = tuple(range(batch, batch + inner))
    shared = a.shape[:batch]
    rows = a.shape[batch : a.ndim - inner]
    columns = b.shape[batch + inner :]
    height = math.prod(rows)
    depth = math.prod(a.shape[a.ndim - inner :])
    width = math.prod(columns)

    def reference(a: Array, b: Array) -> Array:
        return lax.dot_general(a, b, ((left_inner, right_inner), (batch_axes, batch_axes)))

    def as_stored(b: Array) -> Array:
        # Undo the view before folding it, or XLA would copy the weight to transpose it.
        return jnp.moveaxis(b, right_inner, range(-inner, 0)).reshape(*shared, width, depth)

    def folded(a: Array, b: Array) -> Array:
        a = a.reshape(*shared, height, depth)
        b = as_stored(b) if inner_last else b.reshape(*shared, depth, width)
        summed = (batch + 1,), (batch + 1 if inner_last else batch,)
        product = lax.dot_general(a, b, (summed, (batch_axes, batch_axes)))
        return product.reshape((*shared, *rows, *columns))

    def one_row(a: Array, b: Array) -> Array:
        row = a.reshape(depth)
        return lax.dot(as_stored(b), row).reshape((*rows, *columns))

    return lowering.choose(
        lowering.ROW_PRODUCT.offer(one_row, valid=inner_last and batch == 0 and height == 1),
        lowering.FOLDED_PRODUCT.offer(folded),
        reference=reference,
        operands=(a, b),
    )


def contract(a: Array, b: Array, *, groups: Groups) -> Array:
    """The product in the operands' common dtype, with its axes in the order of the result."""
    a, b = cast_all(result_dtype(a, b), a, b)
    product = matrix_product(a, b, groups.batch, groups.inner, groups.inner_last)
    return product.transpose(groups.order)


def diagonal(x: Array, *, axes: tuple[int, int]) -> Array:
    """The diagonal of two axes, in place of the earlier one."""
    return jnp.moveaxis(jnp.diagonal(x, 0, *axes), -1, min(axes))
