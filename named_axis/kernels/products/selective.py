"""Products of ``(batch, m, k)`` and ``(batch, k, n)`` whose sum picks a term, like max-plus."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_derivatives import zero_from_primal

from named_axis.kernels.precision import is_inexact
from named_axis.kernels.tuning import tunable
from named_axis.kernels.varying import vary_alike

Binary = Callable[[Array, Array], Array]


class TypedSemiring(NamedTuple):
    """A semiring in one dtype. ``add(total, term)`` has to keep ``total`` if ``term`` is NaN.

    An infinite zero meeting the other infinity, or 0 times infinity, then drops out by itself.
    """

    add: Binary
    mul: Binary
    zero: Any


def larger(total: Array, term: Array) -> Array:
    """One instruction, where ``jnp.maximum`` needs several to honour NaN."""
    return jnp.where(term > total, term, total)


def smaller(total: Array, term: Array) -> Array:
    return jnp.where(term < total, term, total)


def zeros(semiring: TypedSemiring, a: Array, b: Array) -> Array:
    """The product of no terms."""
    return jnp.full((*a.shape[:2], b.shape[2]), semiring.zero, a.dtype)


def _terms(a: Array, b: Array, semiring: TypedSemiring) -> Array:
    """Every term, along axis 2, with the zero in place of NaN."""
    terms = semiring.mul(a[..., None], b[:, None])
    return jnp.where(jnp.isnan(terms), np.asarray(semiring.zero, a.dtype), terms)


@tunable
def best_terms(a: Array, b: Array, *, semiring: TypedSemiring) -> Array:
    """The best of the terms that are not NaN."""
    zero = np.asarray(semiring.zero, a.dtype)
    total: Array = lax.reduce(_terms(a, b, semiring), zero, semiring.add, (2,))
    return total


@tunable
def best_terms_and_winners(a: Array, b: Array, *, semiring: TypedSemiring) -> tuple[Array, Array]:
    """``best_terms``, and the first ``k`` that has each."""
    add = semiring.add  # JAX caches a reducer, which must not keep alive what `mul` closes over.

    def better(own: tuple[Array, Array], other: tuple[Array, Array]) -> tuple[Array, Array]:
        (term, k), (other_term, other_k) = own, other
        best = add(term, other_term)
        loses = (best != term) | ((other_term == term) & (other_k < k))
        return best, jnp.where(loses, other_k, k)

    terms = _terms(a, b, semiring)
    places = lax.broadcasted_iota(int, terms.shape, 2)
    start = jnp.asarray(semiring.zero, a.dtype), jnp.zeros((), int)
    total, winner = lax.reduce(*vary_alike(((terms, places), start)), better, (2,))
    return total, winner


def has_nan(x: Array, axis: int) -> Array:
    return jnp.isnan(jnp.abs(x).sum(axis, keepdims=True))  # XLA sums far faster than it ORs.


def _first_nan(x: Array, axis: int) -> Array:
    places = lax.broadcasted_iota(int, x.shape, axis)
    return jnp.where(jnp.isnan(x), places, x.shape[axis]).min(axis, keepdims=True)


@tunable
def values(a: Array, b: Array, *, semiring: TypedSemiring) -> Array:
    """The product of operands that have no gradient. A NaN reaches its whole row or column."""
    total = best_terms(a, b, semiring=semiring)
    if not is_inexact(a.dtype):
        return total
    return jnp.where(has_nan(a, 2) | has_nan(b, 1), jnp.nan, total)


def _values_and_winners(a: Array, b: Array, semiring: TypedSemiring) -> tuple[Array, Array]:
    """``values``, and the first winning ``k``. The first NaN beats every number."""
    total, winner = best_terms_and_winners(a, b, semiring=semiring)
    winner = jnp.where(total == semiring.zero, 0, winner)
    if not is_inexact(a.dtype):
        return total, winner
    nan = has_nan(a, 2) | has_nan(b, 1)
    winner = lax.cond(
        nan.any(),
        lambda: jnp.where(nan, jnp.minimum(_first_nan(a, 2), _first_nan(b, 1)), winner),
        lambda: winner,
    )
    return jnp.where(nan, jnp.nan, total), winner


@partial(jax.custom_jvp, nondiff_argnums=(2, 3))
def product(
    a: Array, b: Array, semiring: TypedSemiring, winners: bool
) -> tuple[Array, Array | None]:
    """The product and, if asked, the first winning ``k``. Only that term gets a gradient."""
    a, b = lax.stop_gradient((a, b))
    if winners:
        return _values_and_winners(a, b, semiring)
    return values(a, b, semiring=semiring), None


@product.defjvp
def _product_jvp(
    semiring: TypedSemiring,
    winners: bool,
    primals: tuple[Array, Array],
    tangents: tuple[Array, Array],
) -> tuple[Any, Any]:
    result: Any = product(*primals, semiring, True)
    total, winner = result

    def winning_term(a: Array, b: Array) -> Array:
        left = jnp.take_along_axis(a, winner, 2, mode="clip")
        right = jnp.take_along_axis(b, winner, 1, mode="clip")
        # The zero annihilates an infinite factor, which must not reach the gradient.
        lost = (total == semiring.zero) & jnp.isnan(semiring.mul(left, right))
        return semiring.mul(jnp.where(lost, 0, left), jnp.where(lost, 0, right))

    tangent = jax.jvp(winning_term, primals, tangents)[1]
    if not winners:
        return (total, None), (tangent, None)
    return (total, winner), (tangent, zero_from_primal(winner))
