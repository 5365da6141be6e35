"""Determinants, norms, powers and the exponential of matrices, and the cross product."""

import math

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import expm

from named_axis.kernels.autodiff.derivatives import derivative
from named_axis.kernels.linalg.factorisations import svdvals
from named_axis.kernels.linalg.matrices import MATRIX, diagonal, lu_solve, nan_where, product
from named_axis.kernels.precision import floating
from named_axis.kernels.reductions import sums
from named_axis.kernels.reductions.ordering import shared_extreme

CLOSED_FORM = (2, 3)
"""The sizes at which JAX's determinant is a polynomial, whose derivatives are right everywhere."""

PADE_NORM = 3.9
"""The 1-norm up to which JAX's Pade approximants are exact to rounding, in either precision."""

MAX_SQUARINGS = 24


def _det_from_lu(factors: Array, pivots: Array) -> Array:
    unswapped = lax.broadcasted_iota(pivots.dtype, pivots.shape, pivots.ndim - 1)
    total = diagonal(factors).prod(-1)
    return jnp.where((pivots != unswapped).sum(-1) % 2 == 1, -total, total)


def _det_rule(t: Array, y: Array, a: Array) -> Array:
    """Jacobi's formula. The adjugate is continuous, so a zero pivot can be perturbed slightly."""
    factors, pivots, order = lax.linalg.lu(a)
    identity = jnp.broadcast_to(jnp.eye(a.shape[-1], dtype=bool), a.shape)
    scale = jnp.abs(lax.stop_gradient(diagonal(factors)))[..., None]
    smallest = jnp.min(scale, MATRIX, keepdims=True, where=scale > 0, initial=1)
    nudge = (smallest * jnp.finfo(a.dtype).eps).astype(a.dtype)
    factors += jnp.where(identity & (factors == 0), nudge, 0)
    inverse = lu_solve(factors, order, identity.astype(a.dtype))
    adjugate = _det_from_lu(factors, pivots)[..., None, None] * inverse
    return (adjugate.mT * t).sum(MATRIX)


@derivative(_det_rule)
def _det(a: Array) -> Array:
    factors, pivots, _ = lax.linalg.lu(a)
    return _det_from_lu(factors, pivots)


@floating
def det(a: Array) -> Array:
    determinant: Array = jnp.linalg.det(a) if a.shape[-1] in CLOSED_FORM else _det(a)
    return determinant


@floating
def slogdet(a: Array) -> tuple[Array, Array]:
    sign, magnitude = jnp.linalg.slogdet(a)
    failed = jnp.isnan(a).any(MATRIX)
    return nan_where(failed, sign), nan_where(failed, magnitude)


def _norm(x: Array, p: float, *axes: int) -> Array:
    positions = tuple(x.ndim + axis for axis in axes)
    return sums.norm(x, jnp.asarray(p, x.dtype), axes=positions, special=p)


@floating
def matrix_norm(a: Array, *, order: float | str) -> Array:
    if isinstance(order, str):
        return _norm(a, 2, *MATRIX) if order == "fro" else svdvals(a).sum(-1)
    sizes = svdvals(a) if abs(order) == 2 else _norm(a, 1, -2 if abs(order) == 1 else -1)
    if sizes.shape[-1]:  # Unlike a norm, an extreme passes a gradient to a singular value of 0.
        return shared_extreme(sizes, axes=(sizes.ndim - 1,), largest=order > 0)
    return _norm(sizes, math.copysign(math.inf, order), -1)


@floating
def matrix_exp(a: Array) -> Array:
    """JAX's Pade approximant, scaled and squared here.

    JAX's own scaling halves the matrix once too few, and loses precision.
    """
    if 0 in a.shape[-2:]:
        return a
    norm = jnp.abs(lax.stop_gradient(a)).sum(-2).max(-1)
    halvings = jnp.maximum(jnp.frexp(norm / PADE_NORM)[1], 0)
    too_large = halvings > MAX_SQUARINGS
    halvings = jnp.minimum(halvings, MAX_SQUARINGS)[..., None, None]
    most = halvings.max(initial=0)

    @jax.checkpoint
    def step(x: Array, i: Array) -> tuple[Array, None]:
        def square(x: Array) -> Array:
            unfinished = jnp.where(i < halvings, x, 0)  # Another square might overflow.
            return jnp.where(i < halvings, product(unfinished, unfinished), x)

        return lax.cond(i < most, square, lambda x: x, x), None

    root = expm(a / (1 << halvings).astype(a.dtype), max_squarings=0)
    result, _ = lax.scan(step, root, jnp.arange(MAX_SQUARINGS, dtype=halvings.dtype))
    return nan_where(too_large, result)
