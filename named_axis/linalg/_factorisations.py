"""Factorisations, in their reduced forms. The caller names the axis that joins the factors."""

from __future__ import annotations

from named_axis.checks.arguments import as_flag
from named_axis.core.apply import apply, apply_many
from named_axis.core.axes import Axes, Names, as_name, distinct
from named_axis.core.base import Tensor
from named_axis.core.registry import register
from named_axis.kernels.linalg import factorisations as kernels
from named_axis.linalg._matrix import Matrix, as_matrix, as_square, raise_if_failed, stored_as


def _factor_names(op: str, matrix: Matrix, *factors: Names) -> list[Names]:
    """The axes of each factor: the batch, and then its own."""
    own = [[as_name(op, name) for name in names] for names in factors]
    return [distinct(op, (*matrix.batch, *names), matrix.shape) for names in own]


@register(namespace="linalg")
def cholesky(a: Tensor, axes: Axes, *, upper: bool = False) -> Tensor:
    """The lower triangular matrix that, times its conjugate transpose, is ``a``.

    A matrix that is not positive definite raises ``numpy.linalg.LinAlgError``, or under ``jit``
    gives NaN.

    Args:
        a: Hermitian matrices. Only the triangle that the factor fills is read, but the gradient
            is Hermitian.
        axes: The names ``(row, col)``.
        upper: Whether to return the conjugate transpose, which is upper triangular.
    """
    op = "cholesky"
    matrix = as_square(op, a, axes)
    upper = as_flag(op, "upper", upper)
    names = matrix.names, matrix.batch
    factor, failed = apply_many(kernels.cholesky, names, a, views=(matrix.view,), upper=upper)
    fix = "If rounding is the cause, add a little to its diagonal, or use float64."
    raise_if_failed(op, failed, "not positive definite", fix)
    return stored_as(factor, a.names)


@register(namespace="linalg")
def eigh(a: Tensor, axes: Axes, new: str, *, upper: bool = False) -> tuple[Tensor, Tensor]:
    """The eigenvalues of a Hermitian matrix, ascending, and its orthonormal eigenvectors.

    Args:
        a: Hermitian matrices. Only one triangle is read, but the gradient is Hermitian.
        axes: The names ``(row, col)``.
        new: The name of the axis that counts the eigenvalues.
        upper: Whether to read the triangle where ``row <= col``, as PyTorch's ``UPLO="U"`` does.

    Returns:
        Real values along ``new``, and vectors along ``(row, new)``, each after the batch. A vector
        has any sign or phase, and no finite gradient if eigenvalues repeat.

    Example:
        >>> a = Tensor([[2.0, 1.0], [1.0, 2.0]], ("i", "j"))
        >>> values, vectors = na.linalg.eigh(a, ("i", "j"), "mode")
        >>> values.round().to_list(), vectors.shape
        ([1.0, 3.0], Shape(i=2, mode=2))
    """
    matrix = as_square("eigh", a, axes)
    upper = as_flag("eigh", "upper", upper)
    names = _factor_names("eigh", matrix, (new,), (matrix.row, new))
    values, vectors = apply_many(kernels.eigh, names, a, views=(matrix.view,), upper=upper)
    return values, vectors


@register(namespace="linalg")
def eigvalsh(a: Tensor, axes: Axes, new: str, *, upper: bool = False) -> Tensor:
    """The eigenvalues that ``eigh`` gives. Their gradient is finite even if they repeat.

    The arguments are those of ``eigh``.
    """
    matrix = as_square("eigvalsh", a, axes)
    upper = as_flag("eigvalsh", "upper", upper)
    (names,) = _factor_names("eigvalsh", matrix, (new,))
    return apply(kernels.eigvalsh, names, a, views=(matrix.view,), upper=upper)


@register(namespace="linalg")
def eig(a: Tensor, axes: Axes, new: str) -> tuple[Tensor, Tensor]:
    """The eigenvalues of any square matrix, in no set order, and its right eigenvectors.

    JAX cannot compute these on a TPU.

    Args:
        a: Square matrices.
        axes: The names ``(row, col)``.
        new: The name of the axis that counts the eigenvalues.

    Returns:
        Values along ``new``, and vectors along ``(row, new)``, each after the batch. Both are
        complex. A vector has length 1 and any phase.
    """
    matrix = as_square("eig", a, axes)
    names = _factor_names("eig", matrix, (new,), (matrix.row, new))
    values, vectors = apply_many(kernels.eig, names, a, views=(matrix.view,))
    return values, vectors


@register(namespace="linalg")
def eigvals(a: Tensor, axes: Axes, new: str) -> Tensor:
    """The complex eigenvalues of any square matrix, in no set order.

    JAX cannot compute these on a TPU. The arguments are those of ``eig``.
    """
    matrix = as_square("eigvals", a, axes)
    (names,) = _factor_names("eigvals", matrix, (new,))
    return apply(kernels.eigvals, names, a, views=(matrix.view,))


@register(namespace="linalg")
def svd(a: Tensor, axes: Axes, new: str) -> tuple[Tensor, Tensor, Tensor]:
    """The singular value decomposition ``u, s, vh``: ``(u * s).contract(vh, new)`` is ``a``.

    Args:
        a: Matrices of any shape.
        axes: The names ``(row, col)``.
        new: The name of the axis that joins the factors, whose extent is the smaller of the two.

    Returns:
        ``u`` along ``(row, new)``, ``s`` descending along ``new``, and ``vh`` along ``(new, col)``,
        each after the batch. A pair of vectors has any sign or phase, and no finite gradient if
        singular values repeat.

    Example:
        >>> u, s, vh = na.linalg.svd(na.ones({"i": 3, "j": 2}), ("i", "j"), "rank")
        >>> u.shape, s.shape, vh.shape
        (Shape(i=3, rank=2), Shape(rank=2), Shape(rank=2, j=2))
    """
    matrix = as_matrix("svd", a, axes)
    names = _factor_names("svd", matrix, (matrix.row, new), (new,), (new, matrix.col))
    u, s, vh = apply_many(kernels.svd, names, a, views=(matrix.view,))
    return u, s, vh


@register(namespace="linalg")
def svdvals(a: Tensor, axes: Axes, new: str) -> Tensor:
    """The singular values, descending. Their gradient is finite even if they repeat.

    They lie along ``new``, after the batch. The arguments are those of ``svd``.
    """
    matrix = as_matrix("svdvals", a, axes)
    (names,) = _factor_names("svdvals", matrix, (new,))
    return apply(kernels.svdvals, names, a, views=(matrix.view,))


@register(namespace="linalg")
def qr(a: Tensor, axes: Axes, new: str) -> tuple[Tensor, Tensor]:
    """Orthonormal columns ``q`` and an upper triangular ``r``: ``q.contract(r, new)`` is ``a``.

    The arguments are those of ``svd``.

    Returns:
        ``q`` along ``(row, new)`` and ``r`` along ``(new, col)``, each after the batch. The
        diagonal of ``r`` has any signs.
    """
    matrix = as_matrix("qr", a, axes)
    names = _factor_names("qr", matrix, (matrix.row, new), (new, matrix.col))
    q, r = apply_many(kernels.qr, names, a, views=(matrix.view,))
    return q, r


@register(namespace="linalg")
def lu(a: Tensor, axes: Axes, new: str) -> tuple[Tensor, Tensor, Tensor]:
    """Elimination with pivoting: ``lower.contract(upper, new)`` has the rows of ``a`` in ``order``.

    The matrices may have any rank. The arguments are those of ``svd``.

    Returns:
        The ints ``order`` along ``row``, ``lower`` along ``(row, new)`` with ones on its diagonal,
        and ``upper`` along ``(new, col)``, each after the batch.

    Example:
        >>> a = Tensor([[1.0, 3.0], [2.0, 4.0]], ("i", "j"))
        >>> order, lower, upper = na.linalg.lu(a, ("i", "j"), "step")
        >>> order.to_list(), lower.contract(upper, "step").to_list()
        ([1, 0], [[2.0, 4.0], [1.0, 3.0]])
    """
    matrix = as_matrix("lu", a, axes)
    names = _factor_names("lu", matrix, (matrix.row,), (matrix.row, new), (new, matrix.col))
    order, lower, upper = apply_many(kernels.lu, names, a, views=(matrix.view,))
    return order, lower, upper
