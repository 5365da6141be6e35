"""Linear systems and inverses. An axis that only ``b`` has shares one factorisation."""

from __future__ import annotations

from typing import Any, NamedTuple

from named_axis.checks.arguments import as_flag
from named_axis.checks.values import require_non_negative
from named_axis.core.apply import Kernel, apply, apply_many
from named_axis.core.axes import (
    Axes,
    Names,
    Shape,
    View,
    minus,
    positions,
    require_within,
    union,
    view,
)
from named_axis.core.base import Operand, Tensor, operand_shape, shape_of
from named_axis.core.errors import AxisError
from named_axis.core.registry import register
from named_axis.kernels.linalg import systems as kernels
from named_axis.linalg._matrix import Matrix, as_matrix, as_square, raise_if_failed, stored_as


class System(NamedTuple):
    """A matrix and its right-hand sides, laid out for a kernel."""

    views: tuple[View, View]
    computed: Names
    """The axes of the solution as the kernel returns it."""
    stored: Names
    """The same, in the order of ``b``."""


def _as_system(op: str, matrix: Matrix, b: Tensor) -> System:
    shape = shape_of(op, b)
    a_shape, batch, row, col = matrix
    if col in shape:
        fix = (
            f"rename() it, and {col!r} will be the axis of the unknowns."
            if row in shape
            else f"rename() it to {row!r}, or pass {(col, row)} to solve the transposed system."
        )
        raise AxisError(
            f"{op} needs b to have the row axis {row!r} of {a_shape}, and not its column axis, "
            f"but {shape} has {col!r}. So {fix}"
        )
    positions(op, shape, (row,), a_shape)
    union(op, a_shape, shape)
    sides = minus(shape, a_shape)
    views = matrix.view, view(shape, (*batch, row, *sides))
    in_place = (col if name == row else name for name in shape)
    return System(views, (*batch, col, *sides), (*minus(batch, shape), *in_place))


def _require_invertible(op: str, singular: Tensor) -> None:
    raise_if_failed(op, singular, "singular", "For the least-squares answer, use lstsq or pinv.")


def _solve(op: str, kernel: Kernel, a: Tensor, b: Tensor, axes: Axes, **static: Any) -> Tensor:
    matrix = as_square(op, a, axes)
    system = _as_system(op, matrix, b)
    names = system.computed, matrix.batch
    x, singular = apply_many(kernel, names, a, b, views=system.views, **static)
    _require_invertible(op, singular)
    return stored_as(x, system.stored)


def _tolerance_views(op: str, matrix: Matrix, **tolerances: Operand | None) -> list[View]:
    """Check tolerances, each of which may have batch axes, and line them up with the batch."""
    batch = Shape({name: matrix.shape[name] for name in matrix.batch})
    views = []
    for name, tolerance in tolerances.items():
        shape = operand_shape(op, tolerance)
        require_within(op, name, shape, batch)
        if tolerance is not None:
            require_non_negative(op, **{name: tolerance})
        views.append(view(shape, batch) if shape else None)
    return views


def _transposed(matrix: Matrix) -> Names:
    """The stored order with rows and columns swapped, in which an array holds its inverse."""
    swap = {matrix.row: matrix.col, matrix.col: matrix.row}
    return tuple(swap.get(name, name) for name in matrix.shape)


def inverse(op: str, a: Tensor, matrix: Matrix) -> Tensor:
    names = (*matrix.batch, matrix.col, matrix.row), matrix.batch
    result, singular = apply_many(kernels.inv, names, a, views=(matrix.view,))
    _require_invertible(op, singular)
    return stored_as(result, _transposed(matrix))


@register(namespace="linalg")
def solve(a: Tensor, b: Tensor, axes: Axes) -> Tensor:
    """The ``x`` for which ``a.contract(x, col)`` is ``b``.

    A singular matrix raises ``numpy.linalg.LinAlgError``, or under ``jit`` gives NaN.

    Args:
        a: Square matrices.
        b: ``row``, and any others but ``col``. Those that ``a`` lacks are more right-hand sides.
        axes: The names ``(row, col)``.

    Returns:
        The axes that only the batch of ``a`` has, then those of ``b`` with ``col`` for ``row``.

    Example:
        >>> a = Tensor([[2.0, 0.0], [1.0, 1.0]], ("equation", "unknown"))
        >>> x = na.linalg.solve(a, Tensor([2.0, 4.0], "equation"), ("equation", "unknown"))
        >>> x.names, x.to_list()
        (('unknown',), [1.0, 3.0])
    """
    return _solve("solve", kernels.solve, a, b, axes)


@register(namespace="linalg")
def solve_triangular(
    a: Tensor, b: Tensor, axes: Axes, *, upper: bool, unitriangular: bool = False
) -> Tensor:
    """As ``solve``, reading only one triangle of ``a``.

    Other arguments are those of ``solve``.

    Args:
        a: Square matrices. One with a zero on its diagonal is singular.
        upper: Whether to read the triangle where ``row <= col``, and not the other.
        unitriangular: Whether to take the diagonal as ones.
    """
    op = "solve_triangular"
    upper = as_flag(op, "upper", upper)
    unit = as_flag(op, "unitriangular", unitriangular)
    return _solve(op, kernels.solve_triangular, a, b, axes, upper=upper, unitriangular=unit)


@register(namespace="linalg")
def cholesky_solve(factor: Tensor, b: Tensor, axes: Axes, *, upper: bool = False) -> Tensor:
    """As ``solve``, for the matrix whose Cholesky factor is given.

    Other arguments are those of ``solve``.

    Args:
        factor: What ``cholesky`` returns. Its other triangle is not read.
        upper: Whether the factor is the upper one.
    """
    op = "cholesky_solve"
    return _solve(op, kernels.cholesky_solve, factor, b, axes, upper=as_flag(op, "upper", upper))


@register(namespace="linalg")
def lstsq(a: Tensor, b: Tensor, axes: Axes, *, rcond: Operand | None = None) -> Tensor:
    """The shortest ``x`` that brings ``a.contract(x, col)`` nearest to ``b``.

    It returns the solution alone, with the axes that ``solve`` gives.

    Args:
        a: Matrices of any shape and rank.
        b: ``row``, and any others but ``col``.
        axes: The names ``(row, col)``.
        rcond: As ``rtol`` in ``pinv``.

    Example:
        >>> a = Tensor([[1.0, 0.0], [1.0, 1.0], [1.0, 2.0]], ("point", "term"))
        >>> line = na.linalg.lstsq(a, Tensor([1.0, 3.0, 5.0], "point"), ("point", "term"))
        >>> line.round().to_list()
        [1.0, 2.0]
    """
    matrix = as_matrix("lstsq", a, axes)
    system = _as_system("lstsq", matrix, b)
    views = (*system.views, *_tolerance_views("lstsq", matrix, rcond=rcond))
    return stored_as(apply(kernels.lstsq, system.computed, a, b, rcond, views=views), system.stored)


@register(namespace="linalg")
def inv(a: Tensor, axes: Axes) -> Tensor:
    """The inverse: ``inv(a, axes).contract(b, row)`` is ``solve(a, b, axes)``.

    A singular matrix raises ``numpy.linalg.LinAlgError``, or under ``jit`` gives NaN.

    The rows of the inverse lie along ``col``, and its columns along ``row``.

    Args:
        a: Square matrices.
        axes: The names ``(row, col)``.

    Example:
        >>> a = Tensor([[1.0, 2.0], [0.0, 1.0]], ("i", "j"))
        >>> na.linalg.inv(a, ("i", "j")).to_numpy("j", "i").tolist()
        [[1.0, -2.0], [0.0, 1.0]]
    """
    return inverse("inv", a, as_square("inv", a, axes))


@register(namespace="linalg")
def pinv(
    a: Tensor, axes: Axes, *, atol: Operand | None = None, rtol: Operand | None = None
) -> Tensor:
    """The pseudoinverse: ``pinv(a, axes).contract(b, row)`` is ``lstsq(a, b, axes)``.

    A singular value counts as zero unless it exceeds both ``atol`` and ``rtol`` times the largest.
    The axes have the roles that ``inv`` gives them.

    Args:
        a: Matrices of any shape and rank.
        axes: The names ``(row, col)``.
        atol: A number, or a Tensor with batch axes of ``a``. By default 0.
        rtol: Likewise. By default the dtype's epsilon times the larger extent, or 0 if ``atol``
            is positive.
    """
    matrix = as_matrix("pinv", a, axes)
    views = (matrix.view, *_tolerance_views("pinv", matrix, atol=atol, rtol=rtol))
    names = (*matrix.batch, matrix.col, matrix.row)
    return stored_as(apply(kernels.pinv, names, a, atol, rtol, views=views), _transposed(matrix))


@register(namespace="linalg", differentiable=False)
def matrix_rank(
    a: Tensor, axes: Axes, *, atol: Operand | None = None, rtol: Operand | None = None
) -> Tensor:
    """How many singular values ``pinv`` would keep.

    A matrix that is not finite raises ``numpy.linalg.LinAlgError``, or under ``jit`` gives the
    lowest int. The arguments are those of ``pinv``.
    """
    op = "matrix_rank"
    matrix = as_matrix(op, a, axes)
    views = (matrix.view, *_tolerance_views(op, matrix, atol=atol, rtol=rtol))
    names = matrix.batch, matrix.batch
    rank, failed = apply_many(kernels.matrix_rank, names, a, atol, rtol, views=views)
    raise_if_failed(op, failed, "not finite", "Replace its NaNs and infinities first.")
    return rank
