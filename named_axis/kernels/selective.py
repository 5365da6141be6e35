"""Products of ``(batch, m, k)`` and ``(batch, k, n)`` whose sum picks a term, like max-plus."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from named_axis.kernels.lowering import known_above
from named_axis.kernels.precision import is_inexact
from named_axis.kernels.tiles import BLOCK, in_tiles, over_blocks

Binary = Callable[[Array, Array], Array]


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


def _absorb(algebra: Algebra, total: Array, a: Array, b: Array) -> Array:
    for i in range(a.shape[2]):
        total = algebra.add(total, algebra.mul(a[:, :, i : i + 1], b[:, i : i + 1]))
    return total


def _zeros(algebra: Algebra, a: Array, b: Array) -> Array:
    return jnp.full((*a.shape[:2], b.shape[2]), algebra.zero, a.dtype)


def _tile(algebra: Algebra, a: Array, b: Array) -> Array:
    return over_blocks(partial(_absorb, algebra), _zeros(algebra, a, b), a, b)


def _tile_with_winners(algebra: Algebra, a: Array, b: Array) -> tuple[Array, Array]:
    """Find the totals, then pass over the terms again, backwards, so the first match stays."""
    total = _tile(algebra, a, b)

    def step(winner: Array, a: Array, b: Array) -> Array:
        # Counted from the latest term, the positions within a block are constants.
        size = a.shape[2]
        winner += size
        for i in range(size):
            term = algebra.mul(a[:, :, i : i + 1], b[:, i : i + 1])
            winner = jnp.where(term == total, size - 1 - i, winner)
        return winner

    winner = over_blocks(
        step, jnp.full(total.shape, -1 - a.shape[2], int), a[..., ::-1], b[:, ::-1]
    )
    return total, jnp.where(total == algebra.zero, 0, winner)


def _by_vector(algebra: Algebra, a: Array, b: Array) -> Array:
    """One pass over the matrix ``a`` folds it to a sixteenth, with its NaNs. XLA reduces that."""
    runs = a.shape[2] // BLOCK**2
    whole = runs * BLOCK**2
    left, right = (x[..., :whole].reshape(*x.shape[:2], runs, BLOCK, BLOCK) for x in (a, b.mT))
    total = jnp.full((*a.shape[:2], runs, BLOCK), algebra.zero, a.dtype)
    for i in range(BLOCK):
        part = left[:, :, :, i]
        total = algebra.add(total, algebra.mul(part, right[:, :, :, i]))
        total = jnp.where(jnp.isnan(part), part, total)
    total = lax.collapse(total, 2)
    best = (jnp.max if algebra.add is larger else jnp.min)(total, 2, keepdims=True)
    best = jnp.where(_has_nan(total, 2) | _has_nan(b, 1), jnp.nan, best)
    if whole == a.shape[2]:
        return best
    rest = values(a[..., whole:], b[:, whole:], algebra)
    return jnp.where(jnp.isnan(rest), rest, algebra.add(best, rest))


def _has_nan(x: Array, axis: int) -> Array:
    return jnp.isnan(jnp.abs(x).sum(axis, keepdims=True))  # XLA sums far faster than it ORs.


def _first_nan(x: Array, axis: int) -> Array:
    places = lax.broadcasted_iota(int, x.shape, axis)
    return jnp.where(jnp.isnan(x), places, x.shape[axis]).min(axis, keepdims=True)


def values(a: Array, b: Array, algebra: Algebra) -> Array:
    """The product, with no gradient."""
    a, b = lax.stop_gradient((a, b))
    if not is_inexact(a.dtype):
        return in_tiles(partial(_tile, algebra), a, b)  # type: ignore[no-any-return]
    if b.shape[2] == 1 and known_above(a.shape[2], BLOCK**2) and algebra.add in (larger, smaller):
        return _by_vector(algebra, a, b)
    total = in_tiles(partial(_tile, algebra), a, b)
    return jnp.where(_has_nan(a, 2) | _has_nan(b, 1), jnp.nan, total)


def _values_and_winners(a: Array, b: Array, algebra: Algebra) -> tuple[Array, Array]:
    total, winner = in_tiles(partial(_tile_with_winners, algebra), *lax.stop_gradient((a, b)))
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
        left, right = (
            jnp.take_along_axis(x, winner, axis, mode="clip") for x, axis in ((a, 2), (b, 1))
        )
        # Beside the zero, an infinite factor is annihilated, and is no slope.
        lost = (total == algebra.zero) & jnp.isnan(algebra.mul(left, right))
        return algebra.mul(jnp.where(lost, 0, left), jnp.where(lost, 0, right))

    tangent = jax.jvp(winning_term, primals, tangents)[1]
    if not winners:
        return (total, None), (tangent, None)
    return (total, winner), (tangent, np.zeros(total.shape, jax.dtypes.float0))
