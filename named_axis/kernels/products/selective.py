"""Products of ``(batch, m, k)`` and ``(batch, k, n)`` whose sum picks a term, like max-plus."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_derivatives import zero_from_primal

from named_axis.kernels import lowering
from named_axis.kernels.precision import is_inexact
from named_axis.kernels.products.tiles import in_tiles, over_blocks
from named_axis.kernels.sizes import is_static

Binary = Callable[[Array, Array], Array]

_CHAIN = 4


class Algebra(NamedTuple):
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


def zeros(algebra: Algebra, a: Array, b: Array) -> Array:
    """The product of no terms."""
    return jnp.full((*a.shape[:2], b.shape[2]), algebra.zero, a.dtype)


def _broadcast_totals(algebra: Algebra, a: Array, b: Array) -> Array:
    """The reference: make every term, and reduce."""
    zero = np.asarray(algebra.zero, a.dtype)
    terms = algebra.mul(a[..., None], b[:, None])
    total: Array = lax.reduce(jnp.where(jnp.isnan(terms), zero, terms), zero, algebra.add, (2,))
    return total


def _broadcast_winners(algebra: Algebra, a: Array, b: Array, total: Array) -> Array:
    """The reference: the first term that equals the total, or -1."""
    wins = algebra.mul(a[..., None], b[:, None]) == total[:, :, None]
    terms = a.shape[2]
    first = jnp.where(wins, lax.broadcasted_iota(int, wins.shape, 2), terms).min(2)
    return jnp.where(first < terms, first, -1)


def _term(algebra: Algebra, a: Array, b: Array, i: int) -> Array:
    return algebra.mul(a[:, :, i : i + 1], b[:, i : i + 1])


def _running_totals(algebra: Algebra, a: Array, b: Array) -> Array:
    def step(total: Array, a: Array, b: Array) -> Array:
        # Short chains of comparisons overlap in the CPU. Selecting ``total`` again is harmless.
        terms = [_term(algebra, a, b, i) for i in range(a.shape[2])]
        chains = [terms[start : start + _CHAIN] for start in range(0, len(terms), _CHAIN)]
        return reduce(algebra.add, [reduce(algebra.add, chain, total) for chain in chains])

    return over_blocks(step, zeros(algebra, a, b), a, b)


def _running_winners(algebra: Algebra, a: Array, b: Array, total: Array) -> Array:
    """Pass over the terms again, backwards, so that the first match stays."""

    def step(winner: Array, a: Array, b: Array) -> Array:
        # Counted from the latest term, the positions within a block are constants.
        size = a.shape[2]
        winner += size
        for i in range(size):
            winner = jnp.where(_term(algebra, a, b, i) == total, size - 1 - i, winner)
        return winner

    unmatched = jnp.full(total.shape, -1 - a.shape[2], int)  # It counts up to -1.
    return over_blocks(step, unmatched, a[..., ::-1], b[:, ::-1])


def _tile(algebra: Algebra, a: Array, b: Array) -> Array:
    """The totals of the terms that are not NaN."""
    return lowering.choose(
        lowering.RUNNING_SELECTION.offer(partial(_running_totals, algebra)),
        reference=partial(_broadcast_totals, algebra),
        operands=(a, b),
    )


def _tile_with_winners(algebra: Algebra, a: Array, b: Array) -> tuple[Array, Array]:
    total = _tile(algebra, a, b)
    winner = lowering.choose(
        lowering.RUNNING_SELECTION.offer(partial(_running_winners, algebra)),
        reference=partial(_broadcast_winners, algebra),
        operands=(a, b, total),
    )
    return total, jnp.where(total == algebra.zero, 0, winner)


def _by_matrix(algebra: Algebra, a: Array, b: Array) -> Array:
    """The product of any operands. A NaN in either reaches its whole row or column."""
    total: Array = in_tiles(partial(_tile, algebra), a, b, fused=True)
    if not is_inexact(a.dtype):
        return total
    return jnp.where(_has_nan(a, 2) | _has_nan(b, 1), jnp.nan, total)


def _by_vector(algebra: Algebra, a: Array, b: Array, *, block: int) -> Array:
    """Fold each run of ``block**2`` terms to ``block``, with its NaNs. XLA reduces the rest."""
    runs, left_over = divmod(a.shape[2], block**2)
    if runs == 0:
        return _by_matrix(algebra, a, b)
    whole = runs * block**2
    left, right = (x[..., :whole].reshape(*x.shape[:2], runs, block, block) for x in (a, b.mT))
    total = jnp.full((*a.shape[:2], runs, block), algebra.zero, a.dtype)
    for i in range(block):
        part = left[:, :, :, i]
        total = algebra.add(total, algebra.mul(part, right[:, :, :, i]))
        total = jnp.where(jnp.isnan(part), part, total)
    total = lax.collapse(total, 2)
    extreme = jnp.max if algebra.add is larger else jnp.min
    best = extreme(total, 2, keepdims=True)
    best = jnp.where(_has_nan(total, 2) | _has_nan(b, 1), jnp.nan, best)
    if not left_over:
        return best
    rest = _by_matrix(algebra, a[..., whole:], b[:, whole:])
    return jnp.where(jnp.isnan(rest), rest, algebra.add(best, rest))


def _has_nan(x: Array, axis: int) -> Array:
    return jnp.isnan(jnp.abs(x).sum(axis, keepdims=True))  # XLA sums far faster than it ORs.


def _first_nan(x: Array, axis: int) -> Array:
    places = lax.broadcasted_iota(int, x.shape, axis)
    return jnp.where(jnp.isnan(x), places, x.shape[axis]).min(axis, keepdims=True)


def values(a: Array, b: Array, algebra: Algebra) -> Array:
    """The product, with no gradient."""
    terms = a.shape[2]
    compares_floats = is_inexact(a.dtype) and algebra.add in (larger, smaller)
    is_vector = b.shape[2] == 1 and is_static(terms)
    return lowering.choose(
        lowering.VECTOR_SELECTION.offer(
            partial(_by_vector, algebra), valid=compares_floats and is_vector, terms=terms
        ),
        reference=partial(_by_matrix, algebra),
        operands=lax.stop_gradient((a, b)),
    )


def _values_and_winners(a: Array, b: Array, algebra: Algebra) -> tuple[Array, Array]:
    """The product and the first winning ``k``, with no gradient. The first NaN beats all."""
    tile = partial(_tile_with_winners, algebra)
    total, winner = in_tiles(tile, *lax.stop_gradient((a, b)), fused=True)
    if not is_inexact(a.dtype):
        return total, winner
    nan = _has_nan(a, 2) | _has_nan(b, 1)
    winner = lax.cond(
        nan.any(),
        lambda: jnp.where(nan, jnp.minimum(_first_nan(a, 2), _first_nan(b, 1)), winner),
        lambda: winner,
    )
    return jnp.where(nan, jnp.nan, total), winner


@partial(jax.custom_jvp, nondiff_argnums=(2, 3))
def product(a: Array, b: Array, algebra: Algebra, winners: bool) -> tuple[Array, Array | None]:
    """The product and, if asked, the first winning ``k``. Only that term gets a gradient."""
    return _values_and_winners(a, b, algebra) if winners else (values(a, b, algebra), None)


@product.defjvp
def _product_jvp(
    algebra: Algebra, winners: bool, primals: tuple[Array, Array], tangents: tuple[Array, Array]
) -> tuple[Any, Any]:
    result: Any = product(*primals, algebra, True)
    total, winner = result

    def winning_term(a: Array, b: Array) -> Array:
        left = jnp.take_along_axis(a, winner, 2, mode="clip")
        right = jnp.take_along_axis(b, winner, 1, mode="clip")
        # Beside the zero, an infinite factor is annihilated, and is no slope.
        lost = (total == algebra.zero) & jnp.isnan(algebra.mul(left, right))
        return algebra.mul(jnp.where(lost, 0, left), jnp.where(lost, 0, right))

    tangent = jax.jvp(winning_term, primals, tangents)[1]
    if not winners:
        return (total, None), (tangent, None)
    return (total, winner), (tangent, zero_from_primal(winner))
