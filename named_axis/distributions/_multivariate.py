"""The normal distribution of a vector."""

from __future__ import annotations

import math
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import solve_triangular

from named_axis.core.apply import apply_many
from named_axis.core.axes import Axes
from named_axis.core.base import Operand
from named_axis.kernels.linalg.factorisations import cholesky
from named_axis.kernels.linalg.matrices import MATRIX, diagonal, nan_where, product
from named_axis.kernels.precision import DType, widen
from named_axis.kernels.random.densities import LOG_SQRT_2PI
from named_axis.kernels.random.draws import draw
from named_axis.kernels.shards import may_be_sharded
from named_axis.linalg._matrix import as_square, raise_if_failed
from named_axis.tensor import Tensor

from ._base import Distribution, Extents, Parameter, as_tensor, one_of
from ._constraints import ANY_VECTOR, FACTOR, FINITE_VECTOR

# Vectors that share a factor are solved together, and the factor is never copied for each.
_solve_lower = partial(solve_triangular, lower=True)
_whitened = jnp.vectorize(_solve_lower, signature="(n,n),(n)->(n)")
_whitened_columns = jnp.vectorize(_solve_lower, signature="(n,n),(n,k)->(n,k)")


def _squared_distance(factor: Array, gaps: Array) -> Array:
    """With one factor for all vectors, they are solved as columns, and not transposed back."""
    if any(extent != 1 for extent in factor.shape[:-2]) or may_be_sharded(gaps):
        return jnp.square(_whitened(factor, gaps)).sum(-1)
    *batch, size = gaps.shape
    columns = _solve_lower(factor.reshape(size, size), gaps.reshape(math.prod(batch), size).T)
    return jnp.square(columns).sum(0).reshape(batch)


def _inverse(factor: Array) -> Array:
    identity = jnp.eye(factor.shape[-1], dtype=factor.dtype)
    return _solve_lower(factor, jnp.broadcast_to(identity, factor.shape))


def _log_volume(factor: Array) -> Array:
    """The log of the density's normaliser."""
    return (jnp.log(diagonal(factor)) + LOG_SQRT_2PI).sum(-1)


def _factor(matrix: Array, *, is_precision: bool) -> tuple[Array, Array]:
    """The lower factor of the covariance, and which matrices have none."""
    dtype, (matrix,) = widen(matrix)
    sizes = jnp.sqrt(diagonal(matrix))
    tolerance = max(1e-3, 2 * float(jnp.finfo(dtype).eps)) * sizes[..., None] * sizes[..., None, :]
    is_symmetric = (jnp.abs(matrix - matrix.mT) <= tolerance).all(MATRIX)
    if is_precision:
        factor, failed = cholesky(jnp.flip(matrix, MATRIX), upper=False)
        factor = jnp.tril(_inverse(jnp.flip(factor, MATRIX).mT))
    else:
        factor, failed = cholesky(matrix, upper=False)
    return nan_where(~is_symmetric, factor).astype(dtype), failed | ~is_symmetric


class MultivariateNormal(Distribution):
    """The normal distribution of vectors, from a mean and exactly one of three matrices.

    Args:
        loc: The mean: a scalar, or a Tensor with the axis ``row``.
        covariance_matrix: Symmetric and positive definite.
        precision_matrix: Its inverse.
        scale_tril: Its Cholesky factor: lower triangular, with a positive diagonal.
        axes: The matrix's names ``(row, col)``. Values and draws have ``row``.

    Example:
        >>> factor = Tensor([[1.0, 0.0], [1.0, 2.0]], ("i", "j"))
        >>> normal = na.distributions.MultivariateNormal(0, scale_tril=factor, axes=("i", "j"))
        >>> normal.variance.to_list()
        [1.0, 5.0]
    """

    loc = Parameter(FINITE_VECTOR)
    scale_tril = Parameter(FACTOR)
    covariance_matrix = Parameter(FACTOR, lambda loc, factor: product(factor, factor.mT))
    precision_matrix = Parameter(
        FACTOR, lambda loc, factor: product(_inverse(factor).mT, _inverse(factor))
    )
    _event_rank = 1

    def __init__(
        self,
        loc: Operand,
        covariance_matrix: Tensor | None = None,
        precision_matrix: Tensor | None = None,
        scale_tril: Tensor | None = None,
        *,
        axes: Axes,
    ) -> None:
        op = "MultivariateNormal"
        ((name, given),) = one_of(
            op,
            covariance_matrix=covariance_matrix,
            precision_matrix=precision_matrix,
            scale_tril=scale_tril,
        ).items()
        matrix = as_square(op, given, axes)
        if name != "scale_tril":
            names, is_precision = (matrix.names, matrix.batch), name == "precision_matrix"
            given, failed = apply_many(
                _factor, names, given, views=(matrix.view,), is_precision=is_precision
            )
            fix = "If rounding is the cause, add a little to its diagonal, or use float64."
            raise_if_failed(op, failed, "not symmetric and positive definite", fix)
        mean = as_tensor(op, "loc", loc)
        if not mean.names:
            mean = mean.expand(matrix.shape.pick(matrix.row))
        self._set((matrix.row, matrix.col), loc=mean, scale_tril=given)

    @staticmethod
    def _log_prob(x: Array, loc: Array, factor: Array) -> Array:
        return -_squared_distance(factor, x - loc) / 2 - _log_volume(factor)

    @staticmethod
    def _draw(key: Array, shape: Extents, dtype: DType, loc: Array, factor: Array) -> Array:
        z = draw(key, sample=jax.random.normal, shape=(*shape, loc.shape[-1]), dtype=loc.dtype)
        return loc + jnp.einsum("...j,...ij->...i", z, factor, precision=lax.Precision.HIGHEST)

    @staticmethod
    def _kl(loc: Array, factor: Array, q_loc: Array, q_factor: Array) -> Array:
        trace = jnp.square(_whitened_columns(q_factor, factor)).sum(MATRIX)
        at_mean = MultivariateNormal._log_prob(loc, q_loc, q_factor)
        return (trace - loc.shape[-1]) / 2 - _log_volume(factor) - at_mean

    _domain = staticmethod(lambda dtype: ANY_VECTOR)
    _entropy = staticmethod(lambda loc, factor: _log_volume(factor) + loc.shape[-1] / 2)
    _mean = _mode = staticmethod(lambda loc, factor: loc)
    _variance = staticmethod(lambda loc, factor: jnp.square(factor).sum(-1))
