"""Triangles and diagonals. ``axes`` are the positions of the rows and of the columns."""

import jax.numpy as jnp
from jax import Array

from named_axis.kernels import integers
from named_axis.kernels.autodiff.derivatives import derivative
from named_axis.kernels.elementwise.masks import coordinates
from named_axis.kernels.precision import numeric


def _diagonals(shape: tuple[int, ...], axes: tuple[int, int]) -> Array:
    """The diagonal that each element is on: 0 for the main one, and positive above it."""
    row, col = axes
    return coordinates(shape, col) - coordinates(shape, row)


def triangle(x: Array, diagonal: Array, *, axes: tuple[int, int], upper: bool) -> Array:
    is_inside = integers.greater_equal if upper else integers.less_equal
    inside: Array = is_inside(_diagonals(x.shape, axes), diagonal)
    return jnp.where(inside, x, jnp.zeros((), x.dtype))


def _on_diagonal(t: Array, axes: tuple[int, int], offset: int) -> Array:
    """A tangent with zeros off a diagonal. Transposed, it fuses, where a gather would scatter."""
    return jnp.where(_diagonals(t.shape, axes) == offset, t, 0)


@derivative(lambda t, y, x, axes: _on_diagonal(t, axes, 0).sum(max(axes)))
def diagonal(x: Array, *, axes: tuple[int, int]) -> Array:
    """The diagonal of two axes, in place of the earlier one."""
    return jnp.moveaxis(jnp.diagonal(x, 0, *axes), -1, min(axes))


@numeric
@derivative(lambda t, y, x, axes, offset: _on_diagonal(t, axes, offset).sum(axes))
def trace(x: Array, *, axes: tuple[int, int], offset: int) -> Array:
    diagonal: Array = jnp.diagonal(x, offset, *axes)
    return diagonal.sum(-1)


def diag_embed(x: Array, *, axis: int, offset: int) -> Array:
    """Square matrices, with their rows at ``axis`` and their columns next."""
    padded = jnp.pad(x, [(0, abs(offset) if each == axis else 0) for each in range(x.ndim)])
    # Above the main diagonal it is the row that counts from 0, and below it the column.
    values = jnp.expand_dims(padded, axis + 1 if offset >= 0 else axis)
    shape = (*padded.shape[: axis + 1], *padded.shape[axis:])
    return jnp.where(_diagonals(shape, (axis, axis + 1)) == offset, values, jnp.zeros((), x.dtype))
