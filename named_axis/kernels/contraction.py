"""The ordinary sum of products."""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from named_axis.kernels.lowering import on_one_device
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
    leading = tuple(range(batch))
    if not on_one_device():
        summed = tuple(range(a.ndim - inner, a.ndim)), tuple(range(batch, batch + inner))
        return lax.dot_general(a, b, (summed, (leading, leading)))
    shared, rows = a.shape[:batch], a.shape[batch : a.ndim - inner]
    depth, columns = math.prod(a.shape[a.ndim - inner :]), b.shape[batch + inner :]
    a, width = a.reshape(*shared, math.prod(rows), depth), math.prod(columns)
    if inner_last:  # Undo the view before folding it, or XLA would copy the weight to transpose it.
        b = jnp.moveaxis(b, range(batch, batch + inner), range(-inner, 0))
    b = b.reshape(*shared, *((width, depth) if inner_last else (depth, width)))
    if inner_last and a.shape[:-1] == (1,):
        # One row, as in decoding. With the weight on the right, JAX 0.12 is up to 5 times slower.
        return lax.dot(b, a[0]).reshape((*shared, *rows, *columns))
    product = lax.dot_general(a, b, (((batch + 1,), (batch + inner_last,)), (leading, leading)))
    return product.reshape((*shared, *rows, *columns))


def contract(a: Array, b: Array, *, groups: Groups) -> Array:
    a, b = cast_all(result_dtype(a, b), a, b)
    return matrix_product(a, b, groups.batch, groups.inner, groups.inner_last).transpose(
        groups.order
    )


def diagonal(x: Array, *, axes: tuple[int, int]) -> Array:
    return jnp.moveaxis(jnp.diagonal(x, 0, *axes), -1, min(axes))
