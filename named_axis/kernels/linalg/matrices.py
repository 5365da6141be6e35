"""Helpers for the linear algebra kernels."""

from functools import partial

import jax.numpy as jnp
from jax import Array, lax

from named_axis.kernels.autodiff.derivatives import derivative
from named_axis.kernels.tuning import tunable, tunable_product

MATRIX = (-2, -1)


def adjoint(a: Array) -> Array:
    return jnp.conj(a.mT)


@tunable_product
def product(a: Array, b: Array) -> Array:
    """A matrix product that an accelerator does not round to fewer bits."""
    return jnp.matmul(a, b, precision=lax.Precision.HIGHEST)


@tunable
def diagonal(a: Array) -> Array:
    values: Array = jnp.diagonal(a, axis1=-2, axis2=-1)
    return values


def has_zero_on_diagonal(a: Array) -> Array:
    return (diagonal(a) == 0).any(-1)


@tunable
def lu_factors(a: Array) -> tuple[Array, Array, Array]:
    """``lax.linalg.lu``, where it is not differentiated."""
    factors, pivots, order = lax.linalg.lu(a)
    return factors, pivots, order


@tunable
def lu_solve(factors: Array, order: Array, b: Array, *, transposed: bool) -> Array:
    """Solve with what ``lu_factors`` returns. SciPy's form loops to find ``order`` again."""
    divide = partial(lax.linalg.triangular_solve, factors, left_side=True, transpose_a=transposed)
    by_lower = partial(divide, lower=True, unit_diagonal=True)
    by_upper = partial(divide, lower=False)
    rows = partial(jnp.take_along_axis, axis=-2, mode="promise_in_bounds")
    if transposed:
        return rows(by_lower(by_upper(b)), jnp.argsort(order)[..., None])
    return by_upper(by_lower(rows(b, order[..., None])))


def is_finite(a: Array) -> Array:
    return jnp.isfinite(a).all(MATRIX)


def _for_each_matrix(flags: Array, x: Array) -> Array:
    return lax.expand_dims(flags, range(flags.ndim, x.ndim))


def nan_where(failed: Array, x: Array) -> Array:
    """``x``, with NaN for each matrix that ``failed``. Multiplying makes its gradient NaN too."""
    return x * jnp.where(_for_each_matrix(failed, x), jnp.nan, 1).astype(x.dtype)


@derivative(lambda t, y, a: t)
def zero_unless_finite(a: Array) -> Array:
    """Zero each matrix that is not finite. Given an infinity, LAPACK's SVD may never return."""
    return jnp.where(_for_each_matrix(is_finite(a), a), a, 0)


@derivative(lambda t, y, a, upper: (t + adjoint(t)) / 2)
def hermitian(a: Array, *, upper: bool) -> Array:
    """The Hermitian matrix that has one triangle of ``a``. PyTorch's gradient is Hermitian too."""
    rows, columns = (lax.broadcasted_iota(int, a.shape, a.ndim + axis) for axis in MATRIX)
    return jnp.where(rows <= columns if upper else rows >= columns, a, adjoint(a))
