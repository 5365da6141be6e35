"""Triangles and diagonals. A matrix is a pair of axes, ``(row, col)``, and the rest are batched."""

from __future__ import annotations

from named_axis.checks.arguments import as_int, require_integers
from named_axis.checks.values import comparable
from named_axis.core.apply import along, apply, reduce
from named_axis.core.axes import Axes, Names, as_name, as_names, positions, replaced, require_within
from named_axis.core.base import Operand, Tensor, operand_shape, shape_of
from named_axis.core.errors import AxisError
from named_axis.core.registry import register
from named_axis.kernels.shape import matrices as kernels


def as_row_and_col(op: str, axes: Axes) -> Names:
    """The two axes of a matrix."""
    names = as_names(op, axes)
    if len(names) != 2:
        raise AxisError(f"{op} needs two axes, (row, col), but got {names}.")
    return names


def _triangle(op: str, x: Tensor, axis: Axes, diagonal: Operand, upper: bool) -> Tensor:
    require_integers(op, diagonal=diagonal)
    require_within(op, "a diagonal", operand_shape(op, diagonal), shape_of(op, x))
    pair = as_row_and_col(op, axis)
    return along(op, kernels.triangle, pair, x, comparable(diagonal), upper=upper)


@register()
def tril(x: Tensor, axis: Axes, diagonal: Operand = 0) -> Tensor:
    """The lower triangle: ``x`` where ``col - row <= diagonal``, and 0 elsewhere.

    What is dropped gives 0 even if it is NaN.

    Args:
        x: The two axes, whose extents may differ, and any others.
        axis: The pair ``(row, col)``.
        diagonal: The last diagonal to keep: 0 is the main one, and 1 the next above it. An int,
            which may be traced, or an int Tensor with any of the axes of ``x``.

    Example:
        >>> Tensor([[1, 2], [3, 4]], ("row", "col")).tril(("row", "col")).to_list()
        [[1, 0], [3, 4]]
    """
    return _triangle("tril", x, axis, diagonal, upper=False)


@register()
def triu(x: Tensor, axis: Axes, diagonal: Operand = 0) -> Tensor:
    """The upper triangle: ``x`` where ``col - row >= diagonal``, and 0 elsewhere.

    What is dropped gives 0 even if it is NaN. ``diagonal`` is the first to keep. The arguments are
    those of ``tril``.
    """
    return _triangle("triu", x, axis, diagonal, upper=True)


@register()
def trace(x: Tensor, axis: Axes, *, offset: int = 0) -> Tensor:
    """The sum of a diagonal: of the values where ``col - row == offset``.

    Args:
        x: The two axes, whose extents may differ, and any others.
        axis: The pair ``(row, col)``.
        offset: A static int: 0 is the main diagonal, and 1 the next above it.
    """
    offset = as_int("trace", "offset", offset)
    return reduce("trace", kernels.trace, as_row_and_col("trace", axis), x, offset=offset)


@register()
def diag_embed(x: Tensor, axis: str, new: Axes, *, offset: int = 0) -> Tensor:
    """Square matrices that have the values along an axis on a diagonal, and 0 elsewhere.

    Args:
        axis: The axis to lay along the diagonal.
        new: The names ``(row, col)`` that take its place, each longer by ``abs(offset)``. One of
            them may be ``axis``.
        offset: A static int: 0 is the main diagonal, and 1 the next above it.
    """
    op = "diag_embed"
    shape = shape_of(op, x)
    old = (as_name(op, axis),)
    names = replaced(op, shape, old, as_row_and_col(op, new))
    (position,) = positions(op, shape, old)
    return apply(kernels.diag_embed, names, x, axis=position, offset=as_int(op, "offset", offset))
