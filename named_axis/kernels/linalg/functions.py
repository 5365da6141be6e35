"""Norms and the exponential of matrices."""

import math

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import expm

from named_axis.kernels.linalg.factorisations import svdvals
from named_axis.kernels.linalg.matrices import MATRIX, nan_where, product
from named_axis.kernels.precision import floating
from named_axis.kernels.reductions import moments
from named_axis.kernels.reductions.ordering import shared_extreme

PADE_NORM = 3.9
"""The 1-norm up to which JAX's Pade approximants are exact to rounding, in either precision."""

MAX_SQUARINGS = 24


def _norm(x: Array, p: float, *axes: int) -> Array:
    positions = tuple(x.ndim + axis for axis in axes)
    return moments.norm(x, jnp.asarray(p, x.dtype), axes=positions, special=p)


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
