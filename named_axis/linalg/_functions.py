"""Determinants, norms, powers and the exponential of matrices, and the cross product."""

from __future__ import annotations

import math

import jax.numpy as jnp

from named_axis.checks.arguments import as_int
from named_axis.core.apply import apply, apply_many, relabel
from named_axis.core.axes import Axes, as_name, positions, union, view
from named_axis.core.base import Tensor, shape_of
from named_axis.core.errors import AxisError, quoted
from named_axis.core.registry import register
from named_axis.kernels.linalg import determinants
from named_axis.kernels.linalg import functions as kernels
from named_axis.kernels.precision import numeric
from named_axis.linalg._matrix import as_matrix, as_square, stored_as
from named_axis.linalg._systems import inverse

_ORDERS = ("fro", "nuc", 1, -1, 2, -2, math.inf, -math.inf)


@register(namespace="linalg")
def det(a: Tensor, axes: Axes) -> Tensor:
    """The determinant over ``(row, col)``. Its gradient is the cofactors, even if it is 0."""
    matrix = as_square("det", a, axes)
    return apply(determinants.det, matrix.batch, a, views=(matrix.view,))


@register(namespace="linalg")
def slogdet(a: Tensor, axes: Axes) -> tuple[Tensor, Tensor]:
    """The sign of the determinant and the logarithm of its magnitude, which does not overflow.

    The arguments are those of ``inv``.

    Returns:
        Two Tensors with the other axes of ``a``. A singular matrix gives 0 and ``-inf``, and a
        complex one has a sign of magnitude 1.
    """
    matrix = as_square("slogdet", a, axes)
    names = matrix.batch, matrix.batch
    sign, magnitude = apply_many(determinants.slogdet, names, a, views=(matrix.view,))
    return sign, magnitude


@register(namespace="linalg")
def matrix_norm(a: Tensor, axes: Axes, *, ord: float | str = "fro") -> Tensor:
    """A norm of each matrix. For that of a vector, use ``norm``.

    Args:
        a: Matrices of any shape.
        axes: The names ``(row, col)``.
        ord: ``"fro"`` for the root of the sum of squares, ``"nuc"`` for the sum of the singular
            values, 2 for the largest of those, 1 for the largest sum of a column's magnitudes, or
            ``inf`` for that of a row's. -2, -1 and ``-inf`` take the smallest.

    Returns:
        Real numbers, with the other axes of ``a``. Ties share the gradient.
    """
    matrix = as_matrix("matrix_norm", a, axes)
    if not isinstance(ord, str | int | float) or ord not in _ORDERS:
        raise ValueError(f"matrix_norm needs ord to be one of {quoted(_ORDERS)}, but got {ord!r}.")
    return apply(kernels.matrix_norm, matrix.batch, a, views=(matrix.view,), order=ord)


@register(namespace="linalg")
def matrix_power(a: Tensor, axes: Axes, n: int) -> Tensor:
    """The product of ``n`` copies of a matrix, by repeated squaring.

    The rows lie along ``row`` for any ``n``.

    Args:
        a: Square matrices.
        axes: The names ``(row, col)``.
        n: A Python int. A negative one takes powers of the inverse, and fails as ``inv`` does.
    """
    op = "matrix_power"
    matrix = as_square(op, a, axes)
    n = as_int(op, "n", n)
    base = relabel(inverse(op, a, matrix), a.names) if n < 0 else a
    kernel = numeric(jnp.linalg.matrix_power)
    power = apply(kernel, matrix.names, base, views=(matrix.view,), n=abs(n))
    return stored_as(power, a.names)


@register(namespace="linalg")
def matrix_exp(a: Tensor, axes: Axes) -> Tensor:
    """The matrix exponential: the sum of ``matrix_power(a, axes, n) / n!``.

    Args:
        a: Square matrices. One whose 1-norm exceeds 6.5e7 gives NaN.
        axes: The names ``(row, col)``.
    """
    matrix = as_square("matrix_exp", a, axes)
    return stored_as(apply(kernels.matrix_exp, matrix.names, a, views=(matrix.view,)), a.names)


@register(namespace="linalg")
def cross(a: Tensor, b: Tensor, axis: str) -> Tensor:
    """The cross product of vectors in three dimensions.

    The axes of ``a`` come first.

    Args:
        b: ``axis``, and any others. Those that it shares with ``a`` are batched.
        axis: The axis along which the vectors run, of extent 3.
    """
    op = "cross"
    axis = as_name(op, axis)
    left, right = shape_of(op, a), shape_of(op, b)
    (position,) = positions(op, left, (axis,), right)
    positions(op, right, (axis,), left)
    shape = union(op, left, right)
    if shape[axis] != 3:
        raise AxisError(f"cross needs {axis!r} to have the extent 3, but got {left} and {right}.")
    views = view(left, shape), view(right, shape)
    return apply(numeric(jnp.cross), tuple(shape), a, b, views=views, axis=position)
