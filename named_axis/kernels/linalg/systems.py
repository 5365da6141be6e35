"""Linear systems. A kernel that can meet a singular matrix also returns which ones were.

Their NaN goes into the right-hand side, which is copied for LAPACK anyway.
"""

import math
from collections.abc import Callable
from functools import partial

import jax.numpy as jnp
from jax import Array, lax

from named_axis.kernels import extrema
from named_axis.kernels.autodiff.derivatives import derivative
from named_axis.kernels.linalg.matrices import (
    adjoint,
    has_zero_on_diagonal,
    is_finite,
    lu_factors,
    lu_solve,
    nan_where,
    product,
    zero_unless_finite,
)
from named_axis.kernels.precision import floating, invalid, widen
from named_axis.kernels.varying import vary_like


def _as_columns(solver: Callable[[Array], Array], a: Array, b: Array) -> Array:
    """Solve for ``b`` of shape ``(*batch, row, *sides)``, with all of ``sides`` as one matrix."""
    batch = a.shape[:-2]
    rows, *sides = b.shape[len(batch) :]
    b = jnp.broadcast_to(b, (*batch, rows, *sides))
    x = solver(b.reshape(*batch, rows, math.prod(sides)))
    return x.reshape(*batch, a.shape[-1], *sides)


@floating
def solve(a: Array, b: Array) -> tuple[Array, Array]:
    """As ``jnp.linalg.solve``, but it also reads from the pivots which matrices are singular."""
    factors, _, order = lu_factors(lax.stop_gradient(a))
    singular = has_zero_on_diagonal(factors)

    def substitute(_: object, b: Array, transposed: bool = False) -> Array:
        return lu_solve(factors, order, nan_where(singular, b), transposed=transposed)

    def solver(b: Array) -> Array:
        transposed = partial(substitute, transposed=True)
        x: Array = lax.custom_linear_solve(partial(product, a), b, substitute, transposed)
        return x

    return _as_columns(solver, a, b), singular


def inv(a: Array) -> tuple[Array, Array]:
    identity = jnp.broadcast_to(jnp.eye(a.shape[-1], dtype=a.dtype), a.shape)
    return solve(a, vary_like(identity, a))


@floating
def solve_triangular(
    a: Array, b: Array, *, upper: bool, unitriangular: bool
) -> tuple[Array, Array]:
    solver = partial(
        lax.linalg.triangular_solve, a, left_side=True, lower=not upper, unit_diagonal=unitriangular
    )
    singular = has_zero_on_diagonal(a) & (not unitriangular)
    return _as_columns(lambda b: solver(nan_where(singular, b)), a, b), singular


@derivative(lambda t, y, a: t)
def _lower_triangle(a: Array) -> Array:
    """In PyTorch, the zeros of a Cholesky factor get a gradient too."""
    return jnp.tril(a)


@floating
def cholesky_solve(factor: Array, b: Array, *, upper: bool) -> tuple[Array, Array]:
    lower = _lower_triangle(adjoint(factor) if upper else factor)
    singular = has_zero_on_diagonal(lower)

    def multiply(x: Array) -> Array:
        return product(lower, product(adjoint(lower), x))

    def substitute(_: object, b: Array) -> Array:
        divide = partial(lax.linalg.triangular_solve, lower, left_side=True, lower=True)
        return divide(divide(nan_where(singular, b)), transpose_a=True, conjugate_a=True)

    def transposed(_: object, b: Array) -> Array:
        return jnp.conj(substitute(None, jnp.conj(b)))

    def solver(b: Array) -> Array:
        x: Array = lax.custom_linear_solve(multiply, b, substitute, transposed)
        return x

    return _as_columns(solver, lower, b), singular


def _tolerances(a: Array, atol: Array | None, rtol: Array | None) -> tuple[Array, Array]:
    """Both tolerances, with PyTorch's defaults."""
    limits = jnp.finfo(a.dtype)
    atol = jnp.asarray(0 if atol is None else atol, limits.dtype)
    if rtol is None:
        size = jnp.maximum(*a.shape[-2:]).astype(limits.dtype)
        rtol = jnp.where(atol > 0, 0, size * limits.eps)
    return atol, rtol.astype(limits.dtype)


def _is_negligible(values: Array, atol: Array, rtol: Array) -> Array:
    return values <= extrema.maximum(atol, rtol * values.max(-1, initial=0))[..., None]


def _pinv_rule(t: Array, inverse: Array, a: Array, *_: Array) -> Array:
    """The derivative at a constant rank. Unlike the SVD's, it allows equal singular values."""
    if a.shape[-2] < a.shape[-1]:  # So that the square products are the small ones.
        return _pinv_rule(t.mT, inverse.mT, a.mT).mT
    left = product(product(inverse, adjoint(inverse)), adjoint(t))
    right = product(adjoint(product(inverse, t)), inverse)
    within = product(inverse, t) + product(left, a)
    return left + right - product(within, inverse) - product(product(inverse, a), right)


@derivative(_pinv_rule, None, None)
def _pinv(a: Array, atol: Array, rtol: Array) -> Array:
    u, values, vh = jnp.linalg.svd(zero_unless_finite(a), full_matrices=False)
    reciprocals = jnp.where(_is_negligible(values, atol, rtol), 0, 1 / values).astype(a.dtype)
    inverse = product(adjoint(vh) * reciprocals[..., None, :], adjoint(u))
    return nan_where(~is_finite(a), inverse)


def pinv(a: Array, atol: Array | None, rtol: Array | None) -> Array:
    dtype, (a,) = widen(a)
    return _pinv(a, *_tolerances(a, atol, rtol)).astype(dtype)


def lstsq(a: Array, b: Array, rcond: Array | None) -> Array:
    dtype, (a, b) = widen(a, b)
    inverse = _pinv(a, *_tolerances(a, None, rcond))
    return _as_columns(partial(product, inverse), a, b).astype(dtype)


def matrix_rank(a: Array, atol: Array | None, rtol: Array | None) -> tuple[Array, Array]:
    """The ranks, and which matrices have none because they are not finite."""
    _, (a,) = widen(lax.stop_gradient(a))
    values = jnp.linalg.svdvals(zero_unless_finite(a))
    rank = jnp.count_nonzero(~_is_negligible(values, *_tolerances(a, atol, rtol)), -1)
    finite = is_finite(a)
    return jnp.where(finite, rank, invalid(rank.dtype)), ~finite
